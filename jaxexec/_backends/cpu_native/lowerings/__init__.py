"""How each op becomes instructions. An op with no lowering here, or whose lowering declines, is traced for XLA."""

from jaxexec._backends.cpu_native.lowerings import (  # noqa: F401 (they fill the table)
    batch_norm,
    convolution,
    elementwise,
    gradients,
    image_gradients,
    layout,
    normalization,
    pooling,
    products,
    pyramids,
    recurrent,
    reductions,
    resizing,
)
from jaxexec._backends.cpu_native.lowerings.table import LOWERINGS, Lowering
from jaxexec._core.ir import Op


def lowering_of(op: Op) -> Lowering | None:
    return LOWERINGS.get(op.name)
