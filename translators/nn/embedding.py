"""Looking up rows of a table. With `column`, the ids have a last axis of size 1 that the result lacks."""

import jax.numpy as jnp
import numpy as np

from jaxexec.rules import Array, Pads, Ragged, SelectedRows, check, dense, rule

from .._shared.padding import look_up
from ..tensor.indexing import in_range
from . import _padding

NO_PADDING = -1


def _rows(ids: Array, height: int, padding_idx: int) -> Array:
    """The padding id is not looked up, so it need not be in the table."""
    return in_range(ids if padding_idx == NO_PADDING else jnp.where(ids == padding_idx, 0, ids), height)


@rule("embedding", lod="x", padding=Pads(look_up, "padding_idx column"))
def embedding(x: Array, weight: Array | SelectedRows, *, padding_idx: int = NO_PADDING, column: bool = False) -> Array:
    ids = x.reshape(x.shape[:-1]) if column else x
    if isinstance(weight, SelectedRows):
        matches = ids[..., None] == weight.rows
        padded = (ids == padding_idx) & (padding_idx != NO_PADDING)
        check(matches.any(-1) | padded, "an id is out of range: the table has no such row")
        out = weight.values[matches.argmax(-1)]
    else:
        out = weight[_rows(ids, weight.shape[0], padding_idx)]
    return out if padding_idx == NO_PADDING else jnp.where((ids == padding_idx)[..., None], 0, out)


@rule(
    "embedding_grad",
    outputs=("weight_grad",),
    shape_only=("weight",),
    lod=False,
    padding=Pads(_padding.embedding_grad, "padding_idx sparse scaled"),
)
def embedding_grad(
    x: Array | Ragged,
    weight: Array | SelectedRows,
    out_grad: Array,
    *,
    padding_idx: int = NO_PADDING,
    sparse: bool = False,
    scaled: bool = False,
) -> Array | SelectedRows:
    """With `scaled`, each row's gradient is divided by how often the row was looked up."""
    height = weight.height if isinstance(weight, SelectedRows) else weight.shape[0]
    ids = dense(x)
    if isinstance(x, Ragged):
        used = jnp.arange(ids.shape[0], dtype=np.int32) < x.offsets[-1][-1]
        ids = jnp.where(used.reshape((-1,) + (1,) * (ids.ndim - 1)), ids, height)
    rows, values = ids.reshape(-1).astype(int), out_grad.reshape(ids.size, out_grad.shape[-1])
    if sparse:  # unlike the dense gradient, it has the rows of the padding id
        return SelectedRows(rows, values, height)
    rows = jnp.where(rows == padding_idx, height, rows)
    if scaled:
        values = values / jnp.bincount(rows, length=height + 1)[rows, None].astype(values.dtype)
    return jnp.zeros((height, values.shape[1]), values.dtype).at[rows].add(values, mode="drop")
