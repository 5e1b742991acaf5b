"""Giving large dense layers their weights in both layouts, so that each shape can use the faster one."""

import math

from jaxexec._backends.cpu_xla import tuning
from jaxexec._backends.cpu_xla.ops import dense  # noqa: F401 (registers its op)
from jaxexec._core.ir import Op, Value
from jaxexec._passes.rewrite import Match, RewriteBuilder, float32_shape, profitable, require, rewrite


@rewrite(Match("matmul", "transpose_y"))
def dense_in_both_layouts(b: RewriteBuilder, product: Op) -> Value:
    x, weight = product["x"], product["y"]
    require(isinstance(x, Value) and not b.is_fixed(x) and b.is_fixed(weight), "it does not multiply by a weight")
    size = 4 * math.prod(float32_shape(product, "y", 2))
    profitable(size >= tuning.MIN_DENSE_BYTES, "its weight fits in the cache")
    profitable(b.affords("dense", size, tuning.MAX_DENSE_COPY_BYTES), "transposed weights are at their limit")
    y, transposed = (weight, b.add("transpose", x=weight, perm=(1, 0)))[:: -1 if product["transpose_y"] else 1]
    return b.add("cpu.dense", x=x, y=y, y_transposed=transposed)
