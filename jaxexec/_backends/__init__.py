"""All that is particular to a kind of device. Each backend is a module or a folder behind one interface."""

import os
from collections.abc import Collection

from jaxexec._backends.interface import Backend
from jaxexec._core.registry import importing, translators
from jaxexec._passes.precision import Permission

_FLOAT32 = Permission()


def select_backend(
    platform: str, native: bool = False, capability: float = 0.0, permission: Permission = _FLOAT32
) -> Backend:
    """With `native`, the CPU gets the native kernels if they load. JAX can neither transform nor export those.

    capability: the compute capability of the NVIDIA GPU, if the code is for one card and is not transformed.
    """
    translators()  # a backend's own ops import from it
    with importing():
        return _select(platform, native, capability, permission)


def prefer_backends(names: Collection[str]) -> None:
    """There is code for these. Unless kernels are in use already, they take the instruction set of one of them."""
    from jaxexec._backends.cpu_native import library

    if os.environ.get("JAXEXEC_NATIVE") != "0" and (kernels := library.load()):
        kernels.settle(names)


def _select(platform: str, native: bool, capability: float, permission: Permission) -> Backend:
    if capability:
        from jaxexec._backends.cuda.backend import Cuda

        return Cuda(capability, permission.precision)
    if platform != "cpu":
        from jaxexec._backends.accelerator import Accelerator

        return Accelerator()
    from jaxexec._backends.cpu_native import library

    if native and os.environ.get("JAXEXEC_NATIVE") != "0" and library.load():
        from jaxexec._backends.cpu_native.backend import CpuNative

        return CpuNative(permission)
    from jaxexec._backends.cpu_xla.backend import CpuXla

    return CpuXla()
