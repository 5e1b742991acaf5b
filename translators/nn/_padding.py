"""Padding rules of layers."""

from typing import Any

import numpy as np

from jaxexec.rules import PaddingContext

from .._shared.padding import pointwise, with_fill


def per_channel(ctx: PaddingContext) -> Any:
    dims = ctx.dims()
    last = ctx["data_layout"] != "NCHW" if ctx.op.name == "affine_channel" else ctx["data_format"].endswith("C")
    ctx.fixed([dims[-1 if last else min(1, len(dims) - 1)]])
    return pointwise(ctx)


def softmax(ctx: PaddingContext) -> Any:
    dims = ctx.dims()
    return ctx.result(dims, x=with_fill(ctx, "x", [ctx.axis("axis", len(dims))], -np.inf))


def layer_norm(ctx: PaddingContext) -> Any:
    ctx.only("x")
    ctx.fixed(ctx.dims()[ctx["begin_norm_axis"] :])
    return ctx.result(ctx.dims())
