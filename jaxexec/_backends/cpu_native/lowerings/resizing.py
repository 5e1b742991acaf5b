"""Nearest and bilinear resizing."""

from jaxexec.translators.image.interpolation import scaled_size

from .images import channels_last, in_format
from .table import Dim, Lazy, lowers, positive, require

_EXACT_FACTORS = (1, 2, 4, 8, 16, 32)  # their inverses are exact, so each pixel is repeated that many times


@lowers("nearest_interp bilinear_interp", "out_d", heavy=True, interp_method=["nearest", "bilinear"])
def resize(
    x: Lazy,
    out_size: list[Dim] | None,
    size_tensor: list[Dim] | None,
    scale_tensor: list[float] | None,
    data_format: str,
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
    image = channels_last(x, data_format).with_contiguous_rows()
    samples, height, width, channels = image.shape
    factors = [] if size_tensor else list(scale_tensor or scale)
    factors = factors * 2 if len(factors) == 1 else factors[:2]
    require(all(isinstance(factor, int | float) and factor > 0 for factor in factors), "its scale is not positive")
    scaled = [scaled_size(size, factor, scale_in_double) for size, factor in zip((height, width), factors)]
    counts = [positive(count) for count in size_tensor or out_size or scaled or (out_h, out_w)]
    require(len(counts) == 2, "its size is not that of an image")
    ratios = [1 / factor for factor in factors] if factors and scale_sets_ratio else [0, 0]
    if counts == [height, width]:
        return x
    shape = (samples, *counts, channels)
    if interp_method == "nearest" and not align_corners and counts == scaled and set(factors) <= set(_EXACT_FACTORS):
        down, across = map(int, factors)
        repeated = image.reshape(samples, height, 1, width, 1, channels)
        repeated = repeated.broadcast_to((samples, height, down, width, across, channels))
        return in_format(repeated.laid_out().reshape(shape), data_format)
    mode = "nearest" if interp_method == "nearest" else "bilinear" if align_corners or align_mode else "centered"
    if mode == "centered" and single_at_start:
        for count in counts:
            positive(count - 1)
    out = Lazy.computed_by("resize", shape, image, mode=mode, numbers=(*ratios, align_corners))
    return in_format(out, data_format)
