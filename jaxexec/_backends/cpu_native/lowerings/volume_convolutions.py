"""Convolutions in three dimensions, as convolutions of images.

The slices that a window spans along the depth are *stacked* as the channels of one image, each group's side by side.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxexec._core.windows import windows_over

from .convolution import conv2d, conv2d_transpose, transposed_size
from .convolution_gradients import conv2d_grad, conv2d_transpose_grad
from .padding import padded
from .table import Dim, Lazy, Window, agree, fixed, lowers, positive, require
from .volumes import as_images, as_volume, channels_last, in_format


class _Layer(NamedTuple):
    depth: Window
    filter: Lazy  # for the stacked slices
    attributes: dict[str, Any]  # of the op on images

    @classmethod
    def of(
        cls,
        volume: Lazy,
        filter: Lazy,
        strides: list[int],
        paddings: list[int],
        padding_algorithm: str,
        dilations: list[int],
        groups: int,
    ) -> "_Layer":
        require(filter.ndim == 5 and len(strides) == len(dilations) == 3, "its filter is not that of a volume")
        is_plain = min(*strides, *dilations, groups) > 0 and len(paddings) in (3, 6) and min(paddings) >= 0
        require(is_plain, "its windows are not those of a volume")
        outputs, _, *window = map(fixed, filter.shape)
        depth, *_ = windows_over(volume.shape[1:4], window, strides, dilations, paddings, padding_algorithm)
        attributes = {
            "strides": strides[1:],
            "paddings": paddings[len(paddings) // 3 :],
            "padding_algorithm": padding_algorithm,
            "dilations": dilations[1:],
            "groups": groups,
            "data_format": "NHWC",
        }
        return cls(depth, filter.swapaxes(1, 2).reshape(outputs, -1, *window[1:]).shared(), attributes)

    def stacked(self, volume: Lazy) -> Lazy:
        """An image for each sample and each place of the window."""
        (samples, slices, *sizes, channels), depth, groups = volume.shape, self.depth, self.attributes["groups"]
        require(agree(channels * depth.size, self.filter.shape[1] * groups), "its filter does not fit its channels")
        places, margin = positive(depth.places(slices)), (fixed(depth.before), fixed(depth.after))
        volume = padded(volume, {1: margin}, 0, range(5)) if any(margin) else volume
        if depth.size == 1:
            return as_images(volume.narrowed(1, 0, places, depth.stride))
        volume = volume.with_contiguous_rows().shared()
        out = Lazy.dense((samples, places, *sizes, groups, self.filter.shape[1]))
        width = fixed(self.filter.shape[1]) // depth.size
        for tap in range(depth.size):
            seen = volume.narrowed(1, tap * depth.dilation, places, depth.stride)
            seen.reshape(*out.shape[:5], width).write_to(out.narrowed(5, tap * width, width))
        return out.reshape(samples * places, *sizes, -1)

    def unstacked(self, images: Lazy, samples: Dim, slices: Dim) -> Lazy:
        """The transpose of that: each slice is the sum of its copies."""
        pixels, channels = images.shape[1] * images.shape[2], fixed(images.shape[3])
        patches = images.with_contiguous_rows().reshape(samples, self.depth.places(slices), pixels, channels)
        shape = samples, slices, pixels, channels // self.depth.size
        out = Lazy.computed_by("fold", shape, patches, y=self.depth, groups=self.attributes["groups"])
        return out.reshape(samples, slices, *images.shape[1:3], shape[3])

    def unstacked_filter(self, grad: Lazy) -> Lazy:
        return grad.reshape(grad.shape[0], self.depth.size, -1, *grad.shape[2:]).swapaxes(1, 2)


@lowers("conv3d", heavy=True)
def conv3d(
    x: Lazy,
    filter: Lazy,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: str,
    dilations: list[int],
    groups: int,
    data_format: str,
) -> Lazy:
    volume = channels_last(x, data_format)
    layer = _Layer.of(volume, filter, strides, paddings, padding_algorithm, dilations, groups)
    out = conv2d(layer.stacked(volume), layer.filter, **layer.attributes)
    return in_format(as_volume(out, volume.shape[0], layer.depth.places(volume.shape[1])), data_format)


@lowers("conv3d_grad", heavy=True)
def conv3d_grad(
    x: Lazy,
    filter: Lazy,
    out_grad: Lazy,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: str,
    dilations: list[int],
    groups: int,
    data_format: str,
) -> Iterator[Lazy]:
    volume, grad = channels_last(x.shared(), data_format), channels_last(out_grad, data_format)
    layer = _Layer.of(volume, filter, strides, paddings, padding_algorithm, dilations, groups)
    grad = grad.shaped_as((volume.shape[0], layer.depth.places(volume.shape[1]), *grad.shape[2:]))
    found = conv2d_grad(layer.stacked(volume), layer.filter, as_images(grad), **layer.attributes)
    yield in_format(layer.unstacked(next(found), *volume.shape[:2]), data_format)
    yield layer.unstacked_filter(next(found))


@lowers("conv3d_transpose", heavy=True, padding_algorithm=["EXPLICIT", "VALID"])
def conv3d_transpose(
    x: Lazy,
    filter: Lazy,
    output_size: list[Dim],
    strides: list[int],
    paddings: list[int],
    output_padding: list[int],
    padding_algorithm: str,
    groups: int,
    dilations: list[int],
    data_format: str,
) -> Lazy:
    volume, output_size = channels_last(x, data_format), output_size or []
    layer = _Layer.of(volume, filter, strides, paddings, padding_algorithm, dilations, groups)
    require({len(output_size), len(output_padding)} <= {0, 3}, "its output's size is not that of a volume")
    slices = transposed_size(layer.depth, volume.shape[1], output_size, output_padding)
    sizes: dict[str, Any] = {"output_size": output_size[1:], "output_padding": output_padding[1:]}
    images = conv2d_transpose(as_images(volume), layer.filter, **sizes, **layer.attributes)
    return in_format(layer.unstacked(images, volume.shape[0], slices), data_format)


@lowers("conv3d_transpose_grad", "output_size output_padding", heavy=True, padding_algorithm=["EXPLICIT", "VALID"])
def conv3d_transpose_grad(
    x: Lazy,
    filter: Lazy,
    out_grad: Lazy,
    strides: list[int],
    paddings: list[int],
    padding_algorithm: str,
    dilations: list[int],
    groups: int,
    data_format: str,
) -> Iterator[Lazy]:
    volume, grad = channels_last(x.shared(), data_format), channels_last(out_grad, data_format)
    layer = _Layer.of(grad, filter, strides, paddings, padding_algorithm, dilations, groups)
    volume = volume.shaped_as((grad.shape[0], layer.depth.places(grad.shape[1]), *volume.shape[2:]))
    found = conv2d_transpose_grad(as_images(volume), layer.filter, layer.stacked(grad), **layer.attributes)
    yield in_format(as_volume(next(found), *volume.shape[:2]), data_format)
    yield layer.unstacked_filter(next(found))
