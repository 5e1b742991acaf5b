"""All that is particular to a kind of device. Each backend is a module or a folder behind one interface."""

from jaxexec._backends.interface import Backend
from jaxexec._core.registry import rules


def select_backend(platform: str) -> Backend:
    rules()  # a backend's own ops call the built-in rules
    if platform == "cpu":
        from jaxexec._backends.cpu_xla.backend import CpuXla

        return CpuXla()
    from jaxexec._backends.accelerator import Accelerator

    return Accelerator()
