"""The passes that `mode="jit"` runs, in order."""

from __future__ import annotations

from jaxexec._backends.cpu_xla.dense import lay_out_dense_layers
from jaxexec._backends.cpu_xla.lowering import lower_for_cpu
from jaxexec._backends.cpu_xla.reassociate_convs import pool_before_widening
from jaxexec._backends.cpu_xla.training import lower_training
from jaxexec._backends.cpu_xla.upsampling import convolve_before_upsampling
from jaxexec._core.ir import Region, Value
from jaxexec._passes.constant_folding import fold_constants
from jaxexec._passes.dce import eliminate_dead_code
from jaxexec._passes.dynamic_slices import windows
from jaxexec._passes.fold_batch_norm import fold_affines
from jaxexec._passes.layout import channels_last


def optimize(region: Region, weights: frozenset[Value], platform: str) -> Region:
    """`weights` are the params that stay the same from run to run."""
    region = windows(fold_constants(region))
    region = fold_affines(region, weights)
    if platform == "cpu":  # an accelerator's XLA chooses layouts and calls its vendor's convolutions
        region = lower_training(eliminate_dead_code(channels_last(region)))
        region = pool_before_widening(convolve_before_upsampling(region, weights))
        region = lay_out_dense_layers(lower_for_cpu(eliminate_dead_code(region), weights), weights)
    return eliminate_dead_code(region)
