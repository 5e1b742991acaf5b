"""Which CPUs can run an executable of XLA's.

XLA records what LLVM compiled for. But if the CPU that loads the code lacks a feature, it only logs that and goes on.
"""

import functools
import re
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxexec._compiler.target import uncounted

# XLA's TargetMachineOptionsProto: the triple, the CPU, and the length of the list of features.
_RECORD = re.compile(rb"(x86_64|aarch64|arm64)-[\w.-]+\x12.([\w.-]+)(?:\x1a([\x80-\xff]?[\0-\x7f]))?", re.DOTALL)
# An object file in ELF, Mach-O or COFF; or a call of YNNPACK, which XLA chooses by the CPU's features.
_MACHINE_CODE = re.compile(rb"\x7fELF|\xcf\xfa\xed\xfe|\.text|__ynn_fusion")
# Hints, and instructions that LLVM emits only by name, as for systems and cryptography. Hypervisors hide some.
_UNUSED = re.compile(
    r"(prefer-|fast-|xsave|sha|rd|cl|movdir).*|v?aes|v?pclmul(qdq)?|crypto|(wide)?kl|sm[34]|shstk|invpcid|fsgsbase|pku|"
    r"sgx|rtm|tsxldtrk|mwaitx|waitpkg|wbnoinvd|pconfig|ptwrite|serialize|uintr|enqcmd|hreset|lwp|usermsr|adx|prfchw|"
    r"avx512vp2intersect"
)
_SSE4A = re.compile(rb"[\x66\xf2\xf3][\x40-\x4f]?\x0f[\x2b\x78\x79]")  # its four instructions, which Intel's CPUs lack


class _Record(NamedTuple):
    needs: frozenset[str]
    features: slice  # of the serialized code


def needs_of(code: bytes, device: Any) -> frozenset[str] | None:
    """The features that serialized code needs, or None if it does not say. Calls of native kernels alone need none."""
    if device.platform != "cpu" or not _MACHINE_CODE.search(code):
        return frozenset()
    if not (record := _record(code)):
        return None
    return record.needs if _SSE4A.search(code) else record.needs - {"sse4a"}


def lacking(needs: frozenset[str], device: Any) -> frozenset[str]:
    return needs and needs - _features(device)


def claiming_only(needs: frozenset[str], code: bytes) -> bytes:
    """The code with every other feature turned off in its record, so that XLA does not warn of their absence."""
    if not (record := _record(code)):
        return code
    listed = code[record.features].decode().split(",")
    claimed = ",".join(one if one[1:] in needs else one.replace("+", "-") for one in listed)
    return code[: record.features.start] + claimed.encode() + code[record.features.stop :]


@functools.cache
def _features(device: Any) -> frozenset[str]:
    """As LLVM sees this CPU, which only something that it has compiled tells."""
    with uncounted(), jax.default_device(device):
        compiled = jax.jit(lambda x: x).lower(np.float32(0)).compile()
    record = _record(compiled.runtime_executable().serialize())  # type: ignore[union-attr]
    return record.needs if record else frozenset()


def _record(code: bytes) -> _Record | None:
    if not (found := _RECORD.search(code)):
        return None
    length = sum((byte & 127) << 7 * place for place, byte in enumerate(found[3] or b""))
    features = slice(found.end(), found.end() + length)
    names = {one[1:] for one in code[features].decode().split(",") if one.startswith("+")}
    # On ARM, LLVM lists only a few features, and takes the others from the name of the core.
    core = () if found[1] == b"x86_64" else (found[2].decode(),)
    return _Record(frozenset({name for name in names if not _UNUSED.fullmatch(name)}.union(core)), features)
