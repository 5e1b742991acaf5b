"""The backend's passes in order, and XLA's options for each segment."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from jaxexec._backends.cpu_xla import forms, training, tuning
from jaxexec._backends.cpu_xla.barriers import insert_barriers
from jaxexec._backends.cpu_xla.pieces import in_pieces
from jaxexec._backends.cpu_xla.workspace import idle_workspace_bytes, release_workspaces, with_workspace
from jaxexec._backends.interface import Backend, SegmentPolicy, Workspace
from jaxexec._backends.pyramids import PYRAMIDS
from jaxexec._core.ir import Region
from jaxexec._passes.fold_batch_norm import FOLD_BATCH_NORM
from jaxexec._passes.layout import LAYOUT
from jaxexec._passes.manager import Pass
from jaxexec._passes.precision import HALVES
from jaxexec._passes.quantization import QUANTIZATION
from jaxexec._passes.rewrite import apply_rewrites

_ALWAYS = {
    "xla_disable_hlo_passes": "cse_barrier_expander",  # in some releases it drops optimization barriers before fusion
    "xla_cpu_prefer_vector_width": 512,  # XLA stops at 256 bits where the processor has more
}
_SERIAL_LOOPS = {"xla_disable_hlo_passes": f"{_ALWAYS['xla_disable_hlo_passes']},cpu-parallel-task-assigner"}
# A training step keeps its activations, and glibc maps a buffer of over 32 MB afresh for each call. Releases name the
# option differently.
_LEAST_MEMORY = {
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}


def _in_ynnpack(kinds: Sequence[str]) -> dict[str, Any]:
    return {"xla_cpu_experimental_ynn_fusion_type": ",".join(f"LIBRARY_FUSION_TYPE_{kind}" for kind in kinds)}


class CpuXla(Backend):
    name = "XLA's CPU code"

    def passes(self) -> Sequence[Pass]:
        return [
            QUANTIZATION,
            FOLD_BATCH_NORM,
            LAYOUT,
            ("training", partial(apply_rewrites, training.REWRITES)),
            *PYRAMIDS,
            ("barriers", insert_barriers),
            ("forms", partial(apply_rewrites, forms.REWRITES)),
        ]

    def half(self, precision: str) -> Any:
        return HALVES.get(precision)

    def policy(self, region: Region) -> SegmentPolicy:
        convolutions = [op for op in region.walk() if op.name == "cpu.conv2d"]
        trains = region.has_gradients
        # Eigen is the faster for the narrow products between depthwise layers, and YNNPACK for wide ones.
        is_narrow = trains or any(op.args.get("groups", 1) != 1 for op in convolutions)
        kinds = (["REDUCE"] if is_narrow else ["REDUCE", "INDIVIDUAL_DOT"]) if convolutions else ["INDIVIDUAL_DOT"]
        options = _ALWAYS | _in_ynnpack(kinds) | (_LEAST_MEMORY if trains else {})
        # No option keeps its products and convolutions from using the whole pool.
        serial = _SERIAL_LOOPS | _in_ynnpack([kind for kind in kinds if kind != "REDUCE"])
        return SegmentPolicy(options, serial, bool(convolutions) and len(region.ops) > tuning.MIN_SLOW_OPS)

    def prepare(self, traced: Any, sharding: Any) -> tuple[Any, Workspace | None]:
        return with_workspace(in_pieces(traced, sharding), sharding)

    def idle_bytes(self) -> int:
        return idle_workspace_bytes()

    def release_memory(self) -> None:
        release_workspaces()
