"""How many threads to compute on: the cores that this process really has, and the limits that a user sets."""

import functools
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxexec.errors import Error

ROOT = Path("/")  # of /proc and /sys

_most_asked = 0  # by any executor so far


def checked_threads(threads: object) -> int | None:
    """An executor's `threads=`, or else JAXEXEC_THREADS."""
    global _most_asked
    if threads is None:
        return _from_environment()
    if isinstance(threads, bool) or not hasattr(threads, "__index__") or threads.__index__() < 1:
        raise Error(f"threads must be a whole number above 0, or None for all the cores, not {threads!r}")
    _most_asked = max(_most_asked, threads.__index__())
    return int(threads.__index__())


def _from_environment() -> int | None:
    text = os.environ.get("JAXEXEC_THREADS", "").strip()
    if text and not (text.isdecimal() and int(text)):
        raise Error(f"JAXEXEC_THREADS must be a whole number above 0, not {text!r}")
    return int(text) if text else None


def thread_count(asked: int | None = None) -> int:
    """What was asked for, or else one for each core; but no more than can run at once."""
    cpus = _allowed_cpus()
    # A machine of one core and two hardware threads is usually a virtual one, whose layout says little.
    return min(asked or _from_environment() or max(_physical_cores(cpus), 2), len(cpus), _quota() or len(cpus))


@contextmanager
def xla_pool_sized() -> Iterator[None]:
    """Around the start of XLA, which sizes its one pool of threads by this variable, and knows nothing of quotas."""
    cpus, limit = len(_allowed_cpus()), _from_environment()
    size = thread_count(max(limit, _most_asked) if limit else cpus)
    is_ours = size < cpus and not {"PJRT_NPROC", "NPROC"} & os.environ.keys()
    if is_ours:
        os.environ["PJRT_NPROC"] = str(size)
    try:
        yield
    finally:
        if is_ours:
            os.environ.pop("PJRT_NPROC", None)


def _allowed_cpus() -> frozenset[int]:
    return frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


@functools.cache
def _physical_cores(cpus: frozenset[int]) -> int:
    """The hardware threads of one core share its multipliers and its cache, so the kernels gain nothing from both."""
    try:
        return len({(ROOT / f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list").read_bytes() for n in cpus})
    except OSError:  # only Linux says which CPUs share a core
        import psutil

        return psutil.cpu_count(logical=False) or len(cpus)


@functools.cache
def _quota() -> int | None:
    """The CPUs' worth of time that the process's control groups allow, rounded up."""
    quotas = []
    for group in _control_groups():
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:  # in version 2, and in version 1
            with suppress(OSError, ValueError):  # the quota is "max" or -1 where there is none
                quota, period = (int(word) for name in names for word in (group / name).read_bytes().split())
                quotas += [math.ceil(quota / period)] * (quota > 0)
    return min(quotas, default=None)


def _control_groups() -> Iterator[Path]:
    """The folder of each, and those above it. A container may have its own mounted at the top, under no name."""
    with suppress(OSError):
        for line in os.fsdecode((ROOT / "proc/self/cgroup").read_bytes()).splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                top, own = ROOT / "sys/fs/cgroup" / ("cpu" if controllers else ""), Path(name.lstrip("/"))
                yield from (top / group for group in (own, *own.parents))
