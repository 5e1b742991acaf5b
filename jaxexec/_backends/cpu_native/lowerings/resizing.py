"""Resizing lines, images and volumes, and its gradient."""

from collections.abc import Sequence
from functools import partial

from jaxexec.translators.image.interpolation import scaled_size

from .table import Dim, Lazy, fixed, lowers, positive, require

_METHODS = ["nearest", "linear", "bilinear", "trilinear", "bicubic"]
_EXACT_FACTORS = (1, 2, 4, 8, 16, 32)  # their inverses are exact, so each pixel is repeated that many times
_FEW_CHANNELS = 4  # the kernel reads so few in any layout
_ALONE = -1  # in place of the distance between rows, says that each is resized alone


def _repeated(x: Lazy, factors: Sequence[int]) -> Lazy:
    """Each pixel of a channels-last tensor, that many times along each spatial axis."""
    samples, *sizes, channels = x.shape
    spread = x.reshape(samples, *(one for size in sizes for one in (size, 1)), channels)
    spread = spread.broadcast_to((samples, *(one for pair in zip(sizes, factors) for one in pair), channels))
    return spread.laid_out().reshape(samples, *(size * factor for size, factor in zip(sizes, factors)), channels)


def _resampled(kernel: str, x: Lazy, counts: Sequence[Dim], ratios: Sequence[float], mode: str, aligns: bool) -> Lazy:
    """The kernels take images. A line is an image of one row, and a volume is resized slice by slice, then across."""
    samples, *sizes, channels = x.shape

    def resized(image: Lazy, height: Dim, width: Dim, *steps: float) -> Lazy:
        image = (
            image if kernel == "resize" and image.shape[3] in range(_FEW_CHANNELS + 1) else image.with_contiguous_rows()
        )
        shape, numbers = (image.shape[0], height, width, image.shape[3]), (*steps, aligns, len(sizes) < 3)
        return Lazy.computed_by(kernel, shape, image, mode=mode, numbers=numbers)

    if len(sizes) == 2:
        return resized(x, counts[0], counts[1], *ratios)
    if len(sizes) == 3:
        x = resized(x.reshape(-1, *sizes[1:], channels), counts[1], counts[2], *ratios[1:])
    return resized(x.reshape(samples, 1, sizes[0], -1), 1, counts[0], _ALONE, ratios[0]).reshape(samples, *counts, -1)


def resize(
    out_grad: Lazy | None,
    x: Lazy,
    out_size: list[Dim] | None,
    size_tensor: list[Dim] | None,
    scale_tensor: list[float] | None,
    data_format: str,
    out_d: int,
    out_h: int,
    out_w: int,
    scale: list[float],
    interp_method: str,
    align_corners: bool,
    align_mode: int,
    scale_sets_ratio: bool,
    scale_in_double: bool,
    single_at_start: bool,
) -> Lazy:
    """Or with `out_grad`, the gradient of `x`."""
    require(3 <= x.ndim <= 5, "its input is not a batch of lines, images or volumes")
    order = range(x.ndim) if data_format.endswith("C") else [0, *range(2, x.ndim), 1]
    pixels = x.permuted(order)
    sizes = list(pixels.shape[1:-1])
    factors = [] if size_tensor else list(scale_tensor or scale)
    factors = factors * len(sizes) if len(factors) == 1 else factors[: len(sizes)]
    require(all(isinstance(factor, int | float) and factor > 0 for factor in factors), "its scale is not positive")
    scaled = [scaled_size(size, factor, scale_in_double) for size, factor in zip(sizes, factors)]
    counts = [positive(count) for count in size_tensor or out_size or scaled or (out_d, out_h, out_w)[-len(sizes) :]]
    require(len(counts) == len(sizes) and len(factors) in (0, len(sizes)), "its size does not fit its input")
    grad = out_grad and out_grad.permuted(order).shaped_as((pixels.shape[0], *counts, pixels.shape[-1]))
    if counts == sizes:
        return out_grad or x
    repeats = (
        interp_method == "nearest" and not align_corners and counts == scaled and set(factors) <= set(_EXACT_FACTORS)
    )
    if repeats and not grad:
        return _repeated(pixels.with_contiguous_rows(), list(map(int, factors))).unpermuted(order)
    if len(sizes) == 3 and not (counts == scaled and max(factors) >= 2):
        # A volume that keeps its size is copied, which neither of its two passes could know.
        for size in (*sizes, *counts):
            fixed(size)
    linear = "bilinear" if align_corners or align_mode else "centered"
    mode = interp_method if interp_method in ("nearest", "bicubic") else linear
    if mode in ("centered", "bicubic") and single_at_start and not align_corners:
        for count in counts:
            positive(count - 1)
    ratios = [1 / factor for factor in factors] if factors and scale_sets_ratio else [0] * len(sizes)
    if grad:
        return _resampled("resize_grad", grad, sizes, ratios, mode, align_corners).unpermuted(order)
    return _resampled("resize", pixels, counts, ratios, mode, align_corners).unpermuted(order)


for _method in _METHODS:
    lowers(f"{_method}_interp", heavy=True, interp_method=_METHODS)(partial(resize, None))
    lowers(f"{_method}_interp_grad", heavy=True, interp_method=_METHODS)(resize)
