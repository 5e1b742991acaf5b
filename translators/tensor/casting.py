"""Changes of element type."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxexec._core.values import absolute
from jaxexec.rules import Array, DType, Rearranges, namespace, platform, rule


def converted(x: Array, dtype: DType) -> Array:
    """`x` as Paddle converts it on a CPU."""
    source, target = np.dtype(x.dtype), np.dtype(dtype)
    if source.kind == "O":  # symbolic sizes, which stay so while they are integers
        return x if target.kind == "i" else jnp.array(x.tolist()).astype(target)
    if source.kind == "c" and target.kind != "c":
        return x != 0 if target.kind == "b" else converted(x.real, target)
    if jnp.issubdtype(source, jnp.floating) and target.kind in "iu" and namespace(x) is jnp:
        # XLA would saturate. A CPU gives the least integer for what does not fit, and narrower types wrap around.
        whole = np.iinfo(jax.dtypes.canonicalize_dtype(np.int64 if target.itemsize == 8 else np.int32))
        x = jnp.where(absolute(x) < -float(whole.min), x.astype(whole.dtype), whole.min)
    if target.name.startswith("float8") and source != target:
        return _to_float8(x.astype(np.float32), target)
    return x.astype(target)


def _to_float8(x: Array, dtype: DType) -> Array:
    """Paddle saturates from one step past the largest value, and rounds whatever is less, even to NaN or infinity."""
    xp, info = namespace(x), jnp.finfo(dtype)
    largest, step = float(info.max), float(info.eps) * 2.0 ** (info.maxexp - 1)
    beyond = absolute(x) >= largest + step
    if dtype == jnp.float8_e4m3fn:
        beyond |= xp.isnan(x)
    narrow = xp.where(beyond, xp.copysign(np.float32(largest), x), x).astype(dtype)
    # XLA may drop a narrowing that is widened again.
    return narrow if xp is np else jax.lax.optimization_barrier(narrow)


def _chopped(x: Array, dtype: DType) -> Array:
    """The float32 `x` without the bits that `dtype` has no room for."""
    xp, info = namespace(x), jnp.finfo(dtype)
    fixed = x if xp is np else jax.lax.stop_gradient(x)
    kept = (fixed.view(np.int32) & np.int32(-1 << (23 - info.nmant))).view(np.float32)
    if dtype == np.float16:
        kept = xp.where(absolute(fixed) < 2.0**-14, xp.trunc(fixed * 2.0**24) * 2.0**-24, kept)
    return x - xp.where(xp.isfinite(fixed), fixed - kept, 0)


@rule(
    "cast",
    elementwise=True,
    integers=Rearranges("chops", in_order=True, dtype=lambda dtype: dtype in (np.int32, np.int64)),
)
def cast(x: Array, *, dtype: DType, chops: bool = False) -> Array:
    """With `chops`, a CPU rounds toward zero on the way to half precision, as Paddle 2 does there."""
    if chops and platform() == "cpu" and x.dtype in (np.float32, np.float64):
        x = _chopped(x.astype(np.float32), dtype)
    return converted(x, dtype)
