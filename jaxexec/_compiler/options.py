"""XLA's options for a segment, chosen by what is in it."""

from __future__ import annotations

import functools
from typing import Any

import jax
import numpy as np

from jaxexec._compiler.target import Target, uncounted
from jaxexec._core.ir import Region

# Some releases drop optimization barriers before fusion unless this pass is off.
KEEP_BARRIERS = {"xla_disable_hlo_passes": "cse_barrier_expander"}
_WIDEST_VECTORS = {"xla_cpu_prefer_vector_width": 512}  # XLA stops at 256 bits where the processor has more
# A training step keeps its activations, and glibc maps a buffer of over 32 MB afresh for each call. Releases name the
# option differently.
_LEAST_MEMORY = {
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}


def convolves(region: Region) -> bool:
    return any(op.name.startswith(("cpu.conv", "cpu.winograd")) for op in region.walk())


def compiler_options(region: Region, target: Target) -> dict[str, Any]:
    if target.place.platform != "cpu":
        return {}
    trains = any(op.name.endswith("_grad") for op in region.walk())
    # Eigen is the faster for the narrow products between depthwise layers, and YNNPACK for wide ones.
    is_narrow = trains or any(op.name == "cpu.conv2d" and op.args.get("groups", 1) != 1 for op in region.walk())
    kinds = (["REDUCE"] if is_narrow else ["REDUCE", "INDIVIDUAL_DOT"]) if convolves(region) else ["INDIVIDUAL_DOT"]
    in_ynnpack = ",".join(f"LIBRARY_FUSION_TYPE_{kind}" for kind in kinds)
    options = KEEP_BARRIERS | _WIDEST_VECTORS | {"xla_cpu_experimental_ynn_fusion_type": in_ynnpack}
    return options | _LEAST_MEMORY if trains else options


def accepted(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if _is_accepted(name, value)}


@functools.cache
def _is_accepted(name: str, value: Any) -> bool:
    """XLA's option names change between releases, so each is tried on an empty computation."""
    with uncounted(), jax.default_device(jax.local_devices(backend="cpu")[0]):
        try:
            jax.jit(lambda x: x).lower(np.float32(0)).compile({name: value})
        except jax.errors.JaxRuntimeError:
            return False
    return True
