"""Writing positions and click statistics into embeddings."""

import jax.numpy as jnp
import numpy as np

from jaxexec.rules import Array, OpError, Ragged, dense, rule

from .._shared.dtypes import as_type
from ..sequence.sequence_layout import Layout


@rule("add_position_encoding", lod=False)
def add_position_encoding(x: Array | Ragged, *, alpha: float = 1.0, beta: float = 1.0) -> Array | Ragged:
    """`x` is [batch, step, feature], or sequences of [row, feature]."""
    data = dense(x)
    half, odd = divmod(data.shape[-1], 2)
    if odd:
        raise OpError(f"it needs an even number of features, not {data.shape[-1]}")
    positions = Layout.of(x).position if isinstance(x, Ragged) else jnp.arange(data.shape[1], dtype=jnp.int32)
    angles = as_type(positions, np.float64)[:, None] / 10000.0 ** (np.linspace(0, 1, half) if half > 1 else 1)
    out = data * alpha + (jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], 1) * beta).astype(data.dtype)
    return x.with_data(out) if isinstance(x, Ragged) else out


@rule("add_position_encoding_grad")
def add_position_encoding_grad(out_grad: Array, *, alpha: float = 1.0) -> Array:
    return out_grad * alpha


@rule("cvm", lod="x")
def continuous_value_model(x: Array, cvm: Array, *, use_cvm: bool = True) -> Array:
    """The first two columns count shows and clicks. They become log shows and log click rate, or are dropped."""
    if not use_cvm:
        return x[:, 2:]
    shows, clicks = jnp.log(x[:, :1] + 1), jnp.log(x[:, 1:2] + 1)
    return jnp.concatenate([shows, clicks - shows, x[:, 2:]], 1)


@rule("cvm_grad", lod=False)
def cvm_grad(x: Array | Ragged, cvm: Array, out_grad: Array, *, use_cvm: bool = True) -> Array | Ragged:
    # In place of a gradient, the two columns get the new counts, which a parameter server adds up.
    counts = Layout.of(x).spread(cvm) if isinstance(x, Ragged) else cvm[: x.shape[0]]
    x_grad = jnp.concatenate([counts, out_grad[:, 2:] if use_cvm else out_grad], 1)
    return x.with_data(x_grad) if isinstance(x, Ragged) else x_grad
