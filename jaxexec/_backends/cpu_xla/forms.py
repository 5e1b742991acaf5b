"""Replacing channels-last image ops by the forms in `ops/`."""

from typing import Any

import numpy as np

from jaxexec._backends.cpu_xla.ops import convolution  # noqa: F401 (registers its ops)
from jaxexec._core.ir import Op, Value, type_of
from jaxexec._core.registry import builtin
from jaxexec._core.traits import WINDOW, each
from jaxexec._passes.rewrite import Match, RewriteBuilder, float32_shape, require, rewrite

SMALL_MAX_POOL = Match("pool2d", f"{WINDOW} exclusive", kernel_size=each(1, 2, 3), data_format=["NHWC"])


def arguments_for(name: str, op: Op) -> dict[str, Any]:
    """Those of the op's arguments that the rule `name` takes."""
    return {word: arg for word, arg in op.args.items() if word in builtin(name).params}


@rewrite(Match("conv2d", f"{WINDOW} dilations groups", data_format=["NHWC"]))
def conv_by_dots_or_taps(b: RewriteBuilder, conv: Op) -> Value:
    float32_shape(conv, "filter", 4)
    filter = b.add("transpose", x=conv["filter"], perm=(2, 3, 1, 0))
    return b.add("cpu.conv2d", **arguments_for("cpu.conv2d", conv) | {"filter": filter})


@rewrite(Match("conv2d_transpose", "strides", paddings=each(0), output_padding=each(0), data_format=["NHWC"]))
def transposed_conv_by_depth_to_space(b: RewriteBuilder, conv: Op) -> Value:
    """A transposed convolution whose windows tile its result is a 1x1 convolution and a pixel shuffle."""
    shape = float32_shape(conv, "filter", 4)
    require(conv["strides"] == shape[2:], "its windows overlap or leave gaps")
    filter = b.add("transpose", x=conv["filter"], perm=(0, 2, 3, 1))
    filter = b.add("reshape", x=filter, shape=(1, 1, shape[0], -1))
    return b.add("cpu.depth_to_space", x=b.add("cpu.conv2d", x=conv["x"], filter=filter), block=shape[2:])


@rewrite(SMALL_MAX_POOL)
def max_pool_by_taps(b: RewriteBuilder, pool: Op) -> Value:
    require(b.fixed, "it may be differentiated, and a maximum of taps would share its gradient among ties")
    require(type_of(pool.result).dtype == np.float32, "it is not in float32")
    return b.add("cpu.max_pool2d", **arguments_for("cpu.max_pool2d", pool))


REWRITES = (conv_by_dots_or_taps, transposed_conv_by_depth_to_space, max_pool_by_taps)
