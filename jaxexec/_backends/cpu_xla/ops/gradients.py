"""Channels-last gradients in the forms that XLA runs fastest on a CPU. `cpu_xla/training.py` puts them in."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec._backends.cpu_xla.ops.convolution import conv2d, taps_of
from jaxexec._core.padding.gradients import zero_filled
from jaxexec._core.traits import WINDOW
from jaxexec._core.windows import Window
from jaxexec.rules import Array, Pads, rule
from jaxexec.translators._shared.axes import collapse
from jaxexec.translators._shared.barriers import materialize
from jaxexec.translators.image.convolution import explicit_padding


@rule(
    "cpu.conv2d_grad",
    outputs=("x_grad", "filter_grad"),
    autocast=("x", "filter", "out_grad"),
    padding=Pads(zero_filled("conv2d", data_format="NHWC"), f"{WINDOW} dilations groups"),
)
def conv2d_grad(
    x: Array,
    filter: Array,
    out_grad: Array,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    padding_algorithm: str = "EXPLICIT",
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
) -> tuple[Array, Array]:
    """For filters that are 1x1 or depthwise, or have few inputs."""
    if out_grad.size == 0:
        return jnp.zeros_like(x), jnp.zeros_like(filter)
    outputs, _, *window = filter.shape
    padding = explicit_padding(x.shape[1:3], window, strides, dilations, paddings, padding_algorithm)

    def padded(x: Array) -> Array:
        return jnp.pad(x, [(0, 0), *padding, (0, 0)])

    if groups == 1:
        seen, back = jax.vjp(lambda x: jnp.stack(taps_of(padded(x), window, strides, dilations), 3), x)
        (x_grad,) = back((out_grad @ filter.transpose(0, 2, 3, 1).reshape(outputs, -1)).reshape(seen.shape))
        rows = collapse(out_grad, 0, 3)
        if seen.shape[3] == 1:
            return x_grad, (rows.T @ collapse(seen, 0, 4)).reshape(filter.shape)
        planes = padded(x).transpose(3, 0, 1, 2)
        # Flat, or XLA would keep the channels last in memory.
        planes = materialize(planes.ravel()).reshape(planes.shape)
        columns = jnp.stack([tap for plane in planes for tap in taps_of(plane[..., None], window, strides, dilations)])
        return x_grad, (collapse(columns, 1) @ rows).T.reshape(filter.shape)

    # The input's gradient is the convolution of the result's, spread out by the strides, with the mirrored filter.
    margins = [(0, 0, 0)] * 4
    for axis, (size, (before, _), stride) in enumerate(zip(x.shape[1:3], padding, strides)):
        reach, spread = Window(window[axis], 1, dilations[axis]).reach - 1, (out_grad.shape[axis + 1] - 1) * stride + 1
        margins[axis + 1] = (reach - before, size + before - spread, stride - 1)
    spread_grad = lax.pad(out_grad, jnp.zeros((), out_grad.dtype), margins)
    x_grad = conv2d(spread_grad, filter[:, :, ::-1, ::-1].transpose(2, 3, 1, 0), dilations=dilations, groups=groups)
    sums = [(tap * out_grad).sum((0, 1, 2)) for tap in taps_of(materialize(padded(x)), window, strides, dilations)]
    return x_grad, jnp.stack(sums, 1).reshape(filter.shape)


@rule(
    "cpu.max_pool2d_grad",
    merging="never",
    padding=Pads(zero_filled("pool2d", {"x": -np.inf}, data_format="NHWC"), f"{WINDOW} kernel_size"),
)
def max_pool2d_grad(
    x: Array,
    out: Array,
    out_grad: Array,
    *,
    kernel_size: Sequence[int],
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    padding_algorithm: str = "EXPLICIT",
) -> Array:
    """The first of a window's largest elements gets its gradient."""
    if out_grad.size == 0:
        return jnp.zeros_like(x)
    padding = explicit_padding(x.shape[1:3], kernel_size, strides, (1, 1), paddings, padding_algorithm)
    padded = jnp.pad(x, [(0, 0), *padding, (0, 0)], constant_values=-jnp.inf)
    winner = jnp.full(out.shape, -1, np.int32)
    for number, tap in reversed(list(enumerate(taps_of(padded, kernel_size, strides, (1, 1))))):
        winner = jnp.where(tap == out, number, winner)
    winner, out_grad = materialize((winner, out_grad))
    # Cut into blocks of the strides, a window covers a block and parts of the next ones.
    reach = [-(-size // stride) for size, stride in zip(kernel_size, strides)]
    rows, columns = np.indices([count * stride for count, stride in zip(reach, strides)], np.int32)
    numbers = np.where((rows < kernel_size[0]) & (columns < kernel_size[1]), rows * kernel_size[1] + columns, -2)
    numbers = numbers.reshape(reach[0], strides[0], reach[1], strides[1])
    parts = []
    for i, j in np.ndindex(*reach):
        room = [(0, 0), (i, reach[0] - 1 - i), (j, reach[1] - 1 - j), (0, 0)]
        won, grad = (jnp.pad(side, room)[:, :, None, :, None] for side in (winner, out_grad))
        parts.append(jnp.where(won == numbers[i, :, j, :, None][:, None], grad, 0))
    total = collapse(collapse(sum(parts[1:], parts[0]), 3, 5), 1, 3)
    crop = [(-before, size + before - has, 0) for (before, _), size, has in zip(padding, x.shape[1:], total.shape[1:])]
    return lax.pad(total, jnp.zeros((), total.dtype), [(0, 0, 0), *crop, (0, 0, 0)])
