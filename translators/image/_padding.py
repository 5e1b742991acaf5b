"""Padding rules of convolutions, pools and resizing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from jaxexec._core.evaluate import call
from jaxexec._core.padding.context import Padded, Site, items_of, pads
from jaxexec._core.padding.shapes import Dim, Size, Unpaddable, bound_of
from jaxexec._core.registry import rules
from jaxexec._core.traits import RESIZING, WINDOW
from jaxexec._core.values import Array

from .._shared.padding import divided, extreme, true_mean

_POOLING = f"{WINDOW} data_format"


def _spatial(site: Site) -> tuple[int, int]:
    """The axes of height and width. Only they and the batch may be padded."""
    site.only("x")
    dims = site.dims()
    last = site.op.name.startswith("tuned.") or site["data_format"].endswith("C")
    if len(dims) != 4:
        raise Unpaddable("its input is not an image")
    site.fixed([dims[3 if last else 1]])
    return (1, 2) if last else (2, 3)


def _image(site: Site, result: Any, sizes: Sequence[Dim]) -> Any:
    """The result with its height and width; those that are fixed are read off it."""
    dims = [site.dims()[0], *result.shape[1:]]
    for axis, size in zip(_spatial(site), sizes):
        dims[axis] = size if isinstance(size, Size) else dims[axis]
    return site.padding.padded(result, dims)


def _slid(site: Site, result: Any, window: Sequence[int]) -> Any:
    """The result of sliding a window."""
    paddings, sizes = site.integers("paddings"), []
    if len(paddings) not in (2, 4):
        raise Unpaddable("its paddings are not those of two axes")
    totals = [2 * padding for padding in paddings] if len(paddings) == 2 else [sum(paddings[:2]), sum(paddings[2:])]
    strides, dilations = (items_of(site.args.get(name, (1, 1))) for name in ("strides", "dilations"))
    for axis, width, stride, dilation, total in zip(_spatial(site), window, strides, dilations, totals):
        size = site.dims()[axis]
        if site["padding_algorithm"] == "SAME" or site.args.get("ceil_mode"):
            # Where the windows stand then depends on the remainder, which must be that of the bound.
            site.padding.algebra.require_equal(size % stride, bound_of(size) % stride)
            sizes.append((size - bound_of(size)) // stride + result.shape[axis])
        else:
            total *= site["padding_algorithm"] != "VALID"
            sizes.append((size + (total - dilation * (width - 1) - 1 + stride)) // stride)
    return _image(site, result, sizes)


@pads("conv2d tuned.conv2d tuned.winograd", f"{WINDOW} dilations groups data_format tile")
def convolution(site: Site) -> Any:
    shape = site.dims("filter")
    window = shape[:2] if site.op.name == "tuned.conv2d" else shape[2:]
    reads_margin = window != [1, 1] or any(site.integers("paddings"))
    result = site.run(x=site.padding.masked(site["x"], _spatial(site) if reads_margin else (), 0))[0]
    return _slid(site, result, [bound_of(width) for width in window])


@pads(
    "conv2d_transpose",
    "strides paddings output_padding groups dilations data_format",
    padding_algorithm=["EXPLICIT", "VALID"],
)
def transposed_convolution(site: Site) -> Any:
    result, dims = site.run(x=site.padding.masked(site["x"], _spatial(site), 0))[0], site.dims()
    strided = zip(_spatial(site), site.integers("strides"))
    return _image(
        site, result, [dims[a] * stride + (result.shape[a] - bound_of(dims[a]) * stride) for a, stride in strided]
    )


@pads("tuned.max_pool2d pool2d", f"{_POOLING} kernel_size ceil_mode exclusive")
def max_pool(site: Site) -> Any:
    result = site.run(x=site.padding.masked(site["x"], _spatial(site), extreme(site, lowest=True)))[0]
    return _slid(site, result, site.integers("kernel_size"))


@pads("pool2d", f"{_POOLING} kernel_size exclusive", pooling_type=["avg"])
def mean_pool(site: Site) -> Any:
    axes, dims, paddings = _spatial(site), site.dims(), site.integers("paddings")
    x, window = site.padding.masked(site["x"], axes, 0), site.integers("kernel_size")
    is_same = site["padding_algorithm"] == "SAME"
    if site["exclusive"] and (is_same or any(paddings)) and any(isinstance(dims[axis], Size) for axis in axes):
        if max(paddings) > min(window):
            raise Unpaddable("one of its windows may lie outside the image")
        shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
        real = site.padding.masked(Padded(jnp.ones(shape, x.dtype), tuple(dims)), axes, 0)
        totals, counts = _window_sums(site, x), _window_sums(site, real)  # the margin must not count either
        return _slid(site, divided(totals, counts).astype(x.dtype), window)
    if not site["exclusive"] and (is_same or (len(paddings) == 4 and paddings[::2] != paddings[1::2])):
        site.fixed(dims[1:])  # uneven padding changes the divisor of the last windows
    return _slid(site, site.run(x=x)[0], window)


def _window_sums(site: Site, x: Array) -> Array:
    """A power pool of degree 1 adds up each window."""
    args = {name: site.args[name] for name in (*_POOLING.split(), "kernel_size") if name in site.args}
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    return call(rules()["lp_pool2d"], args | {"x": wide, "norm_type": 1.0})[0]


@pads("pool2d", f"{_POOLING} ceil_mode exclusive pooling_type kernel_size", global_pooling=[True])
@pads("pool2d", f"{_POOLING} ceil_mode exclusive pooling_type", adaptive=[True], kernel_size=[(1, 1)])
def global_pool(site: Site) -> Any:
    axes = _spatial(site)
    if site["pooling_type"] == "avg":
        return _image(site, true_mean(site, axes, keepdim=True), [1, 1])
    return _image(site, site.run(x=site.padding.masked(site["x"], axes, extreme(site, lowest=True)))[0], [1, 1])


@pads("nearest_interp", f"{RESIZING} data_format", interp_method=["nearest"], align_corners=[False])
def nearest(site: Site) -> Any:
    axes, dims = _spatial(site), site.dims()
    wanted = items_of(site["size_tensor"]) or items_of(site["out_size"])
    if not any(isinstance(size, Size) for size in (*(dims[axis] for axis in axes), *wanted)):
        return per_image(site)
    scales = items_of(site["scale_tensor"]) or items_of(site["scale"])
    if bool(wanted) == bool(scales) or not all(scale >= 1 and scale % 1 == 0 for scale in scales):
        raise Unpaddable("which pixel is nearest depends on the size")
    result = site.run(size_tensor=[bound_of(size) for size in wanted] or None, out_size=None)[0]
    sizes = [dims[axis] * (result.shape[axis] // bound_of(dims[axis])) for axis in axes]
    for size, given in zip(sizes, wanted):
        site.same(size, given)
    return _image(site, result, sizes)


@pads("tuned.spread tuned.add_taps", "block")
def enlarge(site: Site) -> Any:
    axes = _spatial(site)
    result = site.run(x=site.padding.masked(site["x"], axes if site.op.name == "tuned.add_taps" else (), 0))[0]
    return _image(site, result, [site.dims()[axis] * factor for axis, factor in zip(axes, site.integers("block"))])


@pads("tuned.add_lateral", "gate")
def add_lateral(site: Site) -> Any:
    site.only("x", "y", "gate")
    site.fixed([site.dims()[3], site.dims("y")[3], *site.dims("gate")[1:]])
    batch = site.broadcast([site.dims(name)[:1] for name in ("x", "y", "gate")])
    sizes = [site.same(*pair) for pair in zip(site.dims()[1:3], site.dims("y")[1:3])]
    return site.result([*batch, *sizes, site.dims()[3]], y=site.padding.masked(site["y"], (1, 2), 0))


@pads("nearest_interp bilinear_interp bicubic_interp", f"{RESIZING} data_format interp_method align_corners antialias")
@pads("pool2d pool3d", f"{_POOLING} kernel_size ceil_mode exclusive pooling_type global_pooling adaptive")
@pads("conv2d_transpose conv3d", f"{WINDOW} output_size output_padding dilations groups data_format")
@pads("group_norm instance_norm", "scale bias epsilon groups data_format")
@pads("pixel_shuffle channel_shuffle", "upscale_factor groups data_format")
@pads("pad3d", "paddings mode pad_value data_format")
@pads("prelu", "data_format", mode=["element"])
def per_image(site: Site) -> Any:
    """Ops that treat each image of a batch alone, but would read its margins."""
    site.only("x")
    site.fixed(site.dims()[1:])
    result = site.run()[0]
    return site.padding.padded(result, [site.dims()[0], *result.shape[1:]])
