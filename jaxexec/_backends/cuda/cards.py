"""Compiling for a card that is absent. XLA needs only its description, which follows NVIDIA's published figures."""

import functools
import importlib
import importlib.util
import os
from dataclasses import dataclass
from typing import Any

from jaxexec._core.place import CUDAPlace
from jaxexec.errors import PlaceError

KIB, MIB, GIB = 2**10, 2**20, 2**30
PLUGINS = ("jax_plugins.xla_cuda13", "jax_plugins.xla_cuda12")
# Autotuning times kernels on the card, and Triton's products have no configuration without it.
XLA_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
_ATTENTION, _UNBUILT = "__cudnn$fmha", ".unbuilt"  # how the names of its custom calls start, and may be made to end


@dataclass(frozen=True)
class Card:
    title: str
    major: int  # of its compute capability
    multiprocessors: int
    lanes: int  # float32 units of each multiprocessor
    gigahertz: float
    memory: int
    bandwidth: float  # bytes a second
    l2_cache: int
    shared_memory: int  # of each multiprocessor; a block may ask for all but 1 KiB

    def description(self) -> str:
        """As XLA's `GpuTargetConfigProto`."""
        features = "feature_extension: ACCELERATED_FEATURES" * (self.major >= 9)
        sizes = {
            "core_count": self.multiprocessors,
            "fpus_per_core": self.lanes,
            "clock_rate_ghz": self.gigahertz,
            "device_memory_size": self.memory,
            "memory_bandwidth": int(self.bandwidth),
            "l2_cache_size": self.l2_cache,
            "shared_memory_per_core": self.shared_memory,
            "shared_memory_per_block_optin": self.shared_memory - KIB,
            "shared_memory_per_block": 48 * KIB,
            **dict.fromkeys(["registers_per_core_limit", "registers_per_block_limit"], 64 * KIB),
            "threads_per_warp": 32,
            "threads_per_block_limit": 1024,
            "threads_per_core_limit": 2048,
            "block_dim_limit_x": 2**31 - 1,
            **dict.fromkeys(["block_dim_limit_y", "block_dim_limit_z"], 2**16 - 1),
        }
        listed = " ".join(f"{name}: {size}" for name, size in sizes.items())
        return (
            f'platform_name: "CUDA" device_description_str: "{self.title}" dnn_version_info {{ major: 9 minor: 10 }} '
            f"gpu_device_info {{ cuda_compute_capability {{ major: {self.major} {features} }} {listed} }}"
        )


CARDS = {
    "a100": Card("NVIDIA A100-SXM4-80GB", 8, 108, 64, 1.41, 80 * GIB, 2.039e12, 40 * MIB, 164 * KIB),
    "h100": Card("NVIDIA H100 80GB HBM3", 9, 132, 128, 1.98, 80 * GIB, 3.35e12, 50 * MIB, 228 * KIB),
}


@dataclass(frozen=True, repr=False)
class AbsentCard(CUDAPlace):
    """A place that code can be compiled for, but that holds no array and runs nothing."""

    model: str = "h100"

    def __post_init__(self) -> None:
        if not isinstance(self.model, str) or self.model not in CARDS:
            raise PlaceError(f"target must be one of {', '.join(map(repr, CARDS))}, not {self.model!r}")

    def __repr__(self) -> str:
        return f"an absent {self.model.upper()}"

    @property
    def _capability(self) -> float:
        return float(CARDS[self.model].major)

    @property
    def device(self) -> Any:
        self._devices()  # JAX starts its backends first, or it would try to start the plugin's too
        return _device(self.model)


def leave_attention_unbuilt(lowered: Any) -> dict[str, Any]:
    """Rename the calls of cuDNN's attention in a `jax.stages.Lowered`, and give the options that it then needs.

    From JAX 0.12 on, XLA has cuDNN build that kernel as the last step of compiling, which takes NVIDIA's driver. A call
    that XLA does not know keeps its operands, layouts and results, so the code around it is the same.
    """
    from jax.extend.mlir import ir

    options = {}

    def rename(op: Any) -> Any:
        name = op.attributes["call_target_name"].value if op.name == "stablehlo.custom_call" else ""
        if name.startswith(_ATTENTION):
            op.attributes["call_target_name"] = ir.StringAttr.get(name.removesuffix(_UNBUILT) + _UNBUILT, op.context)
            options["xla_gpu_mock_custom_calls"] = True
        return ir.WalkResult.ADVANCE

    lowered.compiler_ir().operation.walk(rename)
    return options


@functools.cache
def _device(model: str) -> Any:
    from unittest import mock  # these two are slow to import

    from jax.experimental import topologies

    plugin = next((name for name in PLUGINS if _is_installed(name)), None)
    if not plugin:
        raise PlaceError(f'compiling for {model} needs JAX\'s CUDA plugin, but no card: pip install "jax[cuda12]"')
    describe = functools.partial(
        topologies.get_topology_desc, platform="cuda", topology="1x1x1", target_config=CARDS[model].description()
    )
    try:
        return describe().devices[0]
    except NotImplementedError:  # the plugin found no driver, and so did not register its compiler
        with mock.patch.dict(os.environ, JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1"):
            importlib.import_module(plugin).initialize()
        return describe().devices[0]


def _is_installed(plugin: str) -> bool:
    return bool(importlib.util.find_spec("jax_plugins") and importlib.util.find_spec(plugin))
