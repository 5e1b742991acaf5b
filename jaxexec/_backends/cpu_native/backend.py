"""The backend's passes, and how it traces a segment."""

import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from jaxexec._backends.cpu_native import coverage, tracer
from jaxexec._backends.cpu_native.attention import fuse_attention_gradients
from jaxexec._backends.cpu_native.bundling import bundle_weights
from jaxexec._backends.cpu_native.fused_activations import FUSED_ACTIVATIONS
from jaxexec._backends.cpu_native.histories import keep_histories
from jaxexec._backends.cpu_native.library import library, name_for
from jaxexec._backends.cpu_native.lowerings import lowering_of
from jaxexec._backends.cpu_native.passes import fold_affine, frozen_norm_grad, pack_weights, weight_only_in_float32
from jaxexec._backends.cpu_native.sparse_gradients import unpack_sparse_gradients
from jaxexec._backends.cpu_native.suppression import suppress_in_kernel
from jaxexec._backends.cpu_native.widening import widen_products
from jaxexec._backends.cpu_xla.backend import CpuXla
from jaxexec._backends.interface import InPlace, SegmentPolicy
from jaxexec._backends.pyramids import PYRAMIDS
from jaxexec._core.ir import Op, Region, Value
from jaxexec._passes.exactness import EXACTNESS
from jaxexec._passes.fold_batch_norm import NORM
from jaxexec._passes.integer_products import INTEGER_PRODUCTS
from jaxexec._passes.layout import LAYOUT
from jaxexec._passes.manager import Pass
from jaxexec._passes.precision import Permission
from jaxexec._passes.quantization import QUANTIZATION
from jaxexec._passes.rewrite import apply_rewrites
from jaxexec._passes.run_time_sizes import RUN_TIME_SIZES


class CpuNative(CpuXla):
    """What no kernel covers is compiled as on XLA's own path."""

    has_kernels = True

    def __init__(self, permission: Permission) -> None:
        library().settle()
        self.permission, self.name = permission, name_for(library().isa)
        self.settings = (*(dot.name for dot in library().dots), *["adders"] * library().has_adders)
        weakref.finalize(self, library().release_memory).atexit = False

    def passes(self) -> Sequence[Pass]:
        return [
            ("widening", widen_products),
            ("sparse_gradients", unpack_sparse_gradients),
            RUN_TIME_SIZES,
            EXACTNESS,
            QUANTIZATION,
            INTEGER_PRODUCTS,
            ("weight_only", partial(apply_rewrites, [weight_only_in_float32])),
            ("frozen_norms", partial(apply_rewrites, [frozen_norm_grad])),
            ("fold_affine", partial(apply_rewrites, [fold_affine])),
            ("suppression", partial(apply_rewrites, [suppress_in_kernel])),
            FUSED_ACTIVATIONS,
            ("attention", fuse_attention_gradients),
            ("histories", keep_histories),
            LAYOUT,
            *PYRAMIDS,
            ("pack_weights", partial(pack_weights, permission=self.permission)),
            ("bundle_weights", bundle_weights),
        ]

    def needs(self, region: Region) -> list[str]:
        dots = [getattr(op["packing"], "dot", None) for op in region.walk() if op.name == "native.pack"]
        if any(op.origin.runs_in.startswith("bfloat16") for op in region.walk()):
            dots.append(library().dot_of("bfloat16"))
        return sorted({dot.name for dot in dots if dot})

    def worth_preparing(self, region: Region, variables: Sequence[Value]) -> list[Value]:
        """Those that are packed or folded for a kernel."""
        readers = (op for op in region.walk() if NORM(op) or ((lowering := lowering_of(op)) and lowering.packs))
        read = {value for op in readers for value in op.operands}
        return [variable for variable in variables if variable in read]

    def is_for_kernels(self, op: Op) -> bool:
        return op.name in ("native.pack", "native.bundle")

    def half(self, precision: str) -> Any:
        """The kernels choose for each product, and XLA's own half precision is slower than float32."""
        return None

    @contextmanager
    def timing(self) -> Iterator[dict[str, float]]:
        seconds: dict[str, float] = defaultdict(float)
        with library().profiling() as timings:
            yield seconds
        for timing in timings:
            seconds[timing.op] += timing.nanoseconds / 1e9

    def idle_bytes(self) -> int:
        return super().idle_bytes() + library().idle_bytes()

    def release_memory(self) -> None:
        super().release_memory()
        library().release_memory()

    def may_fail(self, region: Region) -> bool:
        """The kernels ask for their memory as they run."""
        return coverage.has_heavy_op(region)

    def in_place(self, region: Region, replaced: Mapping[Value, Value]) -> InPlace | None:
        from jaxexec._backends.cpu_native.updates import updates_in  # which inference never needs

        return updates_in(region, replaced) if library().is_local else None

    def policy(self, region: Region) -> SegmentPolicy:
        return replace(
            super().policy(region),
            trace=tracer.trace,
            may_lend=partial(coverage.may_take_any_size, region),
            lendable=partial(coverage.only_for_kernels, region),
        )
