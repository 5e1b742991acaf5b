"""Max, average and power pooling over sliding or adaptive windows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import core, lax

from jaxexec._core.padding.shapes import SymbolicDim
from jaxexec._core.traits import WINDOW
from jaxexec._core.windows import Sizes, windows_over
from jaxexec.rules import Array, ChannelsLast, OpError, PaddingContext, Pads, Scalar, Vjp, rule

from .._shared.axes import collapse
from .._shared.padding import per_image
from .._shared.rounding import average, quotient
from . import _padding
from .convolution import spatial_axes

LOWEST = float(np.finfo(np.float32).min)
_WINDOW = f"{WINDOW} data_format ceil_mode exclusive"
_EVERY_POOL = f"{WINDOW} kernel_size ceil_mode exclusive pooling_type global_pooling adaptive"
_PER_IMAGE = Pads(per_image, f"{_EVERY_POOL} data_format")


def index_namespace(*sizes: Any) -> Any:
    """NumPy for tables of positions, unless a size is symbolic."""
    return np if all(isinstance(size, int | np.integer) for size in sizes) else jnp


def along(vector: Array, axis: int, rank: int) -> Array:
    """The vector, shaped to broadcast along `axis`."""
    return vector.reshape([-1 if other == axis else 1 for other in range(rank)])


def widen(x: Array) -> Array:
    """Sums and statistics are taken in float32 at least."""
    return x.astype(jnp.promote_types(x.dtype, np.float32))


@dataclass(frozen=True)
class Slide:
    """The windows along one axis: `count` of them, `stride` apart, the first starting `before` ahead of the data."""

    axis: int
    size: int
    width: int
    stride: int
    before: int
    count: int

    @property
    def after(self) -> int:
        return (self.count - 1) * self.stride + self.width - self.before - self.size

    def bounds(self, padded: bool = False) -> tuple[Array, Array]:
        # Paddle takes the leading padding for both ends, whatever the trailing one is.
        margin, xp = self.before if padded else 0, index_namespace(self.size, self.count)
        starts = xp.arange(self.count, dtype=np.int32) * self.stride - self.before
        return xp.maximum(starts, -margin), xp.minimum(starts + self.width, self.size + margin)


def slides(
    x: Array, axes: Sizes, window: Sizes, strides: Sizes, paddings: Sizes, padding_algorithm: str, ceil_mode: bool
) -> list[Slide]:
    sizes = [x.shape[axis] for axis in axes]
    windows = windows_over(sizes, window, strides, [1] * len(axes), paddings, padding_algorithm)
    found = []
    for axis, size, one in zip(axes, sizes, windows):
        count = one.rounded_up(ceil_mode).fitted(size, is_empty=x.size == 0).places(size)
        found.append(Slide(axis, size, one.size, one.stride, one.before, core.max_dim(count, 0)))
    return found


def _reduce_windows(x: Array, windows: Sequence[Slide], maximum: bool) -> Array:
    widths, strides, padding = [1] * x.ndim, [1] * x.ndim, [(0, 0)] * x.ndim
    for slide in windows:
        widths[slide.axis], strides[slide.axis] = slide.width, slide.stride
        padding[slide.axis] = (slide.before, core.max_dim(slide.after, 0))
    start, combine = (-np.inf, lax.max) if maximum else (0, lax.add)
    out = lax.reduce_window(x, np.array(start, x.dtype), combine, widths, strides, padding)
    for slide in windows:
        if out.shape[slide.axis] != slide.count:
            out = lax.slice_in_dim(out, 0, slide.count, axis=slide.axis)
    return out


def at_least_lowest(x: Array) -> Array:
    """Paddle starts each maximum from float32's lowest number, which is what a window of padding or of -inf gives."""
    if x.dtype not in (np.float32, np.float64):
        return x
    return jnp.where(x >= LOWEST, x, lax.stop_gradient(jnp.maximum(x, LOWEST)))  # those and NaN pass no gradient back


def _sliding_pool(x: Array, windows: Sequence[Slide], maximum: bool, exclusive: bool) -> Array:
    if maximum:
        return at_least_lowest(_reduce_windows(x, windows, True))
    counts: Scalar = 1
    for slide in windows:
        starts, ends = slide.bounds(padded=not exclusive)
        counts = counts * along(ends - starts, slide.axis, x.ndim)
    if isinstance(counts, np.ndarray) and np.unique(counts).size == 1:
        counts = counts.flat[0]
    total = _reduce_windows(widen(x), windows, False)
    return quotient(total, counts.astype(total.dtype)).astype(x.dtype)


class Spans(NamedTuple):
    """Windows along one axis, which may differ in length. None is longer than `width`."""

    starts: Array
    ends: Array
    width: int

    @classmethod
    def adaptive(cls, size: int, count: int) -> Spans:
        steps = index_namespace(size).arange(count + 1, dtype=np.int32) * size
        return cls(steps[:-1] // count, (steps[1:] + count - 1) // count, size // count + 2 * (size % count != 0))

    def take(self, x: Array, axis: int) -> tuple[Array, Array]:
        """Each window's elements, along a new axis after `axis`, and which of them lie inside it."""
        positions = self.starts[:, None] + index_namespace(self.width).arange(self.width, dtype=np.int32)
        inside = (positions < self.ends[:, None]).reshape(*positions.shape, *[1] * (x.ndim - axis - 1))
        return jnp.take(x, positions, axis, mode="clip"), inside

    def mean(self, x: Array, axis: int) -> Array:
        taken, inside = self.take(x, axis)
        return quotient(taken.sum(axis + 1, where=inside), inside.sum(1).astype(x.dtype))


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _first_max(x: Array, axis: int) -> Array:
    """The maximum, whose gradient goes to the first of equal elements alone."""
    return x.max(axis)


@_first_max.defjvp
def _first_max_jvp(axis: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (tangent,) = primals, tangents
    chosen = jax.nn.one_hot(x.argmax(axis), x.shape[axis], dtype=bool, axis=axis)
    return _first_max(x, axis), jnp.where(chosen, tangent, 0).sum(axis)


def adaptive_counts(
    sizes: Sequence[int], kernel_size: Sequence[int], global_pooling: bool, adaptive: bool
) -> Sequence[int]:
    """How many windows share each axis. Empty if the windows slide."""
    if global_pooling:  # sets the kernel to the input's size, which an adaptive pool then takes for its result's
        return sizes if adaptive else [1] * len(sizes)
    return kernel_size if adaptive else ()


def _adaptive_mean(x: Array, axes: Sequence[int], counts: Sequence[int]) -> Array:
    if all(count == 1 for count in counts):
        return average(x, axes, keepdims=True)
    for axis, count in zip(axes, counts, strict=True):
        size = x.shape[axis]
        if size % count == 0:
            x = average(x.reshape(*x.shape[:axis], count, size // count, *x.shape[axis + 1 :]), [axis + 1])
        else:
            x = Spans.adaptive(size, count).mean(x, axis)
    return x


def _padded_adaptive_mean(ctx: PaddingContext) -> Any:
    """The windows follow from the true size, and none is wider than the bound allows."""
    ctx.without_lod("x")
    x: Array = jnp.asarray(ctx.padding.plain(ctx["x"]))
    dims = ctx.dims()
    for axis, count in zip(spatial_axes(x.ndim, ctx["data_format"]), ctx.integers("kernel_size"), strict=True):
        if isinstance(dims[axis], SymbolicDim):
            spans = Spans.adaptive(ctx.padding.read(dims[axis]), count)
            x = spans._replace(width=x.shape[axis] // count + 2).mean(widen(x), axis).astype(x.dtype)
        else:
            x = _adaptive_mean(x, [axis], [count])
        dims[axis] = count
    return ctx.padding.padded(x, dims)


@rule("pool3d", grad=Vjp("x out out_grad"), padding=_PER_IMAGE)
@rule(
    "pool2d",
    grad=Vjp("x out out_grad kernel_size"),
    padding=[
        Pads(_padding.max_pool, f"{_WINDOW} kernel_size"),
        Pads(_padding.mean_pool, f"{_WINDOW} kernel_size", pooling_type=["avg"]),
        Pads(_padding.global_pool, f"{_WINDOW} pooling_type", adaptive=[True], kernel_size=[(1, 1)]),
        Pads(_padding.global_pool, f"{_WINDOW} pooling_type kernel_size", global_pooling=[True]),
        Pads(_padded_adaptive_mean, f"{_WINDOW} kernel_size", adaptive=[True], pooling_type=["avg"]),
        _PER_IMAGE,
    ],
    layout=ChannelsLast(_EVERY_POOL, preferred=True),
    exact_rank=True,
)
def pool(
    x: Array,
    kernel_size: Sequence[int],
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: str = "NCHW",
    pooling_type: str = "max",
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT",
) -> Array:
    if pooling_type not in ("max", "avg"):
        raise OpError(f"its pooling_type must be 'max' or 'avg', not {pooling_type!r}")
    axes, maximum = spatial_axes(x.ndim, data_format), pooling_type == "max"
    counts = adaptive_counts([x.shape[axis] for axis in axes], kernel_size, global_pooling, adaptive)
    if counts and not maximum:
        return _adaptive_mean(x, axes, counts)
    if adaptive:  # Paddle's maximum does not adapt here: the result's size is also the width of a sliding window
        axis_windows = zip(axes, counts, strides, strict=True)
        windows = [Slide(axis, x.shape[axis], count, stride, 0, count) for axis, count, stride in axis_windows]
        return _sliding_pool(x, windows, True, True)
    if global_pooling:
        return jnp.expand_dims(at_least_lowest(_first_max(collapse(x, axes[0], axes[-1] + 1), axes[0])), axes)
    windows = slides(x, axes, kernel_size, strides, paddings, padding_algorithm, ceil_mode)
    return _sliding_pool(x, windows, maximum, exclusive)


@rule(
    "lp_pool2d",
    grad=Vjp("x out out_grad kernel_size"),
    padding=Pads(per_image, f"{WINDOW} kernel_size ceil_mode data_format norm_type"),
)
def lp_pool2d(
    x: Array,
    kernel_size: Sequence[int],
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    padding_algorithm: str = "EXPLICIT",
    norm_type: float = 2.0,
) -> Array:
    windows = slides(x, spatial_axes(x.ndim, data_format), kernel_size, strides, paddings, padding_algorithm, ceil_mode)
    if norm_type == np.inf:
        return _sliding_pool(x, windows, True, True)
    return (_reduce_windows(widen(x) ** norm_type, windows, False) ** (1 / norm_type)).astype(x.dtype)


@rule("spp", grad=Vjp("x out out_grad"))
def spp(x: Array, *, pyramid_height: int, pooling_type: str = "max") -> Array:
    """Spatial pyramid pooling: grids of 1, 2, 4... bins a side, flattened and joined."""
    levels = []
    for bins in (2**level for level in range(pyramid_height)):
        windows = []
        for axis in (2, 3):
            size, width = x.shape[axis], (x.shape[axis] + bins - 1) // bins
            windows.append(Slide(axis, size, width, width, (width * bins - size + 1) // 2, bins))
        levels.append(collapse(_sliding_pool(x, windows, pooling_type == "max", True), 1))
    return jnp.concatenate(levels, 1)
