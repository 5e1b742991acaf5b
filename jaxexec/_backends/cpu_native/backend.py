"""The backend's passes, and how it traces a segment."""

import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from jaxexec._backends.cpu_native import tracer
from jaxexec._backends.cpu_native.bundling import bundle_weights
from jaxexec._backends.cpu_native.library import library
from jaxexec._backends.cpu_native.passes import fold_affine, pack_weights
from jaxexec._backends.cpu_xla import training
from jaxexec._backends.cpu_xla.backend import CpuXla
from jaxexec._backends.interface import SegmentPolicy
from jaxexec._backends.pyramids import LAYOUT, PYRAMIDS
from jaxexec._core.ir import Region
from jaxexec._passes.exactness import EXACTNESS
from jaxexec._passes.manager import Pass
from jaxexec._passes.quantization import QUANTIZATION
from jaxexec._passes.rewrite import apply_rewrites


class CpuNative(CpuXla):
    """What no kernel covers is compiled as on XLA's own path."""

    def __init__(self) -> None:
        self.name = f"native kernels ({library().isa})"
        weakref.finalize(self, library().release_memory).atexit = False

    def passes(self) -> Sequence[Pass]:
        return [
            EXACTNESS,
            ("fold_affine", partial(apply_rewrites, [fold_affine])),
            QUANTIZATION,
            LAYOUT,
            ("training", partial(apply_rewrites, training.WITHOUT_KERNELS)),
            *PYRAMIDS,
            ("pack_weights", pack_weights),
            ("bundle_weights", bundle_weights),
        ]

    @contextmanager
    def timing(self) -> Iterator[dict[str, float]]:
        seconds: dict[str, float] = defaultdict(float)
        with library().profiling() as timings:
            yield seconds
        for timing in timings:
            seconds[timing.op] += timing.nanoseconds / 1e9

    def release_memory(self) -> None:
        library().release_memory()

    def may_fail(self, region: Region) -> bool:
        """The kernels ask for their memory as they run."""
        return tracer.has_heavy_op(region)

    def policy(self, region: Region) -> SegmentPolicy:
        return replace(super().policy(region), trace=tracer.trace)
