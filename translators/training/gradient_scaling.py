"""What happens to gradients before the optimizer: clipping by norm, loss scaling, and merging sparse rows."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from jaxexec.rules import Array, Scalar, SelectedRows, rule

from .._shared.dtypes import number, widen
from ..math.arithmetic import on_values
from .optimizers import norm
from .updating import merge_repeated


@rule("clip_by_norm")
def clip_by_norm(x: Array | SelectedRows, *, max_norm: float) -> Array | SelectedRows:
    def clip(values: Array) -> Array:
        length = norm(widen(values))
        return (widen(values) * jnp.where(length <= max_norm, 1, max_norm / length)).astype(values.dtype)

    return on_values(merge_repeated(x) if isinstance(x, SelectedRows) else x, clip)


@rule("merge_selected_rows")
def merge_selected_rows(x: SelectedRows) -> SelectedRows:
    return merge_repeated(x)


@rule("get_tensor_from_selected_rows", host="the number of rows depends on the data")
def get_tensor_from_selected_rows(x: SelectedRows) -> Array:
    return x.values[x.rows < x.height]


@rule("check_finite_and_unscale", outputs=("out", "found_infinite"))
def check_finite_and_unscale(x: Sequence[Array], scale: Array) -> tuple[list[Array], Array]:
    outs, found = [], jnp.zeros((), bool)
    for tensor in x:
        wide = widen(tensor)
        # From the first tensor that is not finite on, Paddle multiplies by zero.
        found = found | ~jnp.isfinite(wide).all()
        outs.append((wide * jnp.where(found, 0, 1 / number(scale, wide.dtype))).astype(tensor.dtype))
    return outs, found.reshape(1)


@rule("update_loss_scaling", outputs=("out", "loss_scaling", "out_good_steps", "out_bad_steps"))
def update_loss_scaling(
    x: Sequence[Array],
    found_infinite: Array,
    prev_loss_scaling: Array,
    in_good_steps: Array,
    in_bad_steps: Array,
    stop_update: Scalar = False,
    *,
    incr_every_n_steps: int,
    decr_every_n_nan_or_inf: int,
    incr_ratio: float,
    decr_ratio: float,
) -> tuple[Any, ...]:
    found, scale = found_infinite.reshape(()), prev_loss_scaling
    good, bad = jnp.where(found, 0, in_good_steps + 1), jnp.where(found, in_bad_steps + 1, 0)
    grows = ~found & (good == incr_every_n_steps).reshape(())
    shrinks = found & (bad == decr_every_n_nan_or_inf).reshape(())
    grown = jnp.where(grows & jnp.isfinite(scale * incr_ratio), scale * incr_ratio, scale)
    news = (
        jnp.where(shrinks, jnp.maximum(scale * decr_ratio, 1), grown),
        jnp.where(grows, 0, good),
        jnp.where(shrinks, 0, bad),
    )
    stop, olds = number(stop_update, bool), (scale, in_good_steps, in_bad_steps)
    return [jnp.where(found, 0, tensor) for tensor in x], *(jnp.where(stop, old, new) for old, new in zip(olds, news))
