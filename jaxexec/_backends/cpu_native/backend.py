"""The backend's passes, and how it traces a segment."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from jaxexec._backends.cpu_native import tracer
from jaxexec._backends.cpu_native.bundling import bundle_weights
from jaxexec._backends.cpu_native.library import library
from jaxexec._backends.cpu_native.passes import fold_affine, pack_weights
from jaxexec._backends.interface import SegmentPolicy
from jaxexec._backends.pyramids import LAYOUT, PYRAMIDS
from jaxexec._core.ir import Region
from jaxexec._passes.manager import Pass
from jaxexec._passes.rewrite import apply_rewrites

_XLA_OPTIONS = {"xla_cpu_prefer_vector_width": 512}  # XLA stops at 256 bits where the processor has more


class CpuNative:
    @property
    def name(self) -> str:
        return f"native kernels ({library().isa})"

    def passes(self) -> Sequence[Pass]:
        return [
            ("fold_affine", partial(apply_rewrites, [fold_affine])),
            LAYOUT,
            *PYRAMIDS,
            ("pack_weights", pack_weights),
            ("bundle_weights", bundle_weights),
        ]

    def matmul_precision(self, precision: str) -> str | None:
        return None

    def release_memory(self) -> None:
        library().release_memory()

    def policy(self, region: Region) -> SegmentPolicy:
        return SegmentPolicy(_XLA_OPTIONS, trace=tracer.trace)

    def prepare(self, traced: Any, sharding: Any) -> tuple[Any, None]:
        return traced, None
