"""The passes that `mode="jit"` runs, in order."""

from __future__ import annotations

from jaxexec.ir import Region, Value
from jaxexec.passes.affine import fold_affines
from jaxexec.passes.dense import lay_out_dense_layers
from jaxexec.passes.fold import fold
from jaxexec.passes.laterals import pool_before_widening
from jaxexec.passes.layout import channels_last
from jaxexec.passes.lowering import lower_for_cpu
from jaxexec.passes.prune import prune
from jaxexec.passes.training import lower_training
from jaxexec.passes.upsampling import convolve_before_upsampling
from jaxexec.passes.windows import windows


def optimize(region: Region, weights: frozenset[Value], platform: str) -> Region:
    """`weights` are the params that stay the same from run to run."""
    region = windows(fold(region))
    region = fold_affines(region, weights)
    if platform == "cpu":  # an accelerator's XLA chooses layouts and calls its vendor's convolutions
        region = lower_training(prune(channels_last(region)))
        region = pool_before_widening(convolve_before_upsampling(region, weights))
        region = lay_out_dense_layers(lower_for_cpu(prune(region), weights), weights)
    return prune(region)
