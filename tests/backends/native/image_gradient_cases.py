"""Calls that reach the lowerings of the gradients of convolutions, pools, resizing and borders."""

from calls import Call, w
from image_cases import MIRRORS, deformable, finite, points, regions, volume
from native_cases import (
    BOTH,
    DILATED,
    POOLING,
    RESIZING,
    WINDOW,
    conv,
    dense,
    image,
    last,
    planes,
    row,
    size,
    small,
    text,
    whole,
)

# Where a mean is NaN, so is its rule's gradient, though Paddle's and the kernel's do not read the input.
FINITE = finite(image)
WIDE = conv(FINITE, 38)
TIED = Call("round", x=image)


def gradient(name, results=(1,), **args):
    """Of a finite function of the op's result. The two calls share their lists, and so make the same choices."""
    return Call(f"{name}_grad", results=results, out_grad=finite(Call(name, **args)), **args)


def layer_grad(x, filter, name="conv2d", **args):
    """Of the input and the filter."""
    return gradient(name, results=(1, 1), x=x, filter=filter, **args)


def resize_grad(method, **args):
    return gradient(f"{method}_interp", interp_method=method, **args)


def gradient_of(call, count=1):
    """The same for a call, of its first operands."""
    return gradient(call.name, results=(1,) * count, **call.args)


def sampling_grad(x=FINITE, reach=1.3, **args):
    return gradient("grid_sample", results=(1, 1), x=x, grid=finite_grid(reach), **args)


def finite_grid(reach):
    """Its points are sixteenths, so no rounding moves one across a pixel, where the gradient jumps."""
    return Call("scale", x=Call("round", x=Call("scale", x=finite(points()), scale=16 * reach)), scale=1 / 16)


def indexed(x, **args):
    return Call("max_pool2d_with_index", results=(1, 1), x=x, **args)


def computed(*shape):
    """A filter that cannot be packed ahead."""
    return Call("multiply", x=w(*shape), y=Call("mean", x=Call("exp", x=finite(small))))


TRANSPOSED = {
    "strides": [(2, 2), (2, 3), (1, 1)],
    "paddings": [(0, 0), (1, 0), (0, 1, 1, 0)],
    "dilations": [(1, 1), (1, 1), (2, 1)],
}
SIGNAL = Call("unsqueeze", x=Call("transpose", x=finite(text), perm=(0, 2, 1)), axis=(3,))
# Some repeat, and some lie outside the image.
PLACES = whole(Call("round", x=image), "int32", 120.0)

IMAGE_GRADIENT_KERNELS = {
    "conv_transposed": layer_grad(image, w(5, 19, 3, 3), strides=(2, 2)),
    "filter_grad": layer_grad(image, w(5, 19, 3, 3)),
    "pack_filter": Call("conv2d", x=image, filter=computed(21, 19, 2, 3)),
    "pool_indices": indexed(image, kernel_size=(3, 3), strides=(2, 2)),
    "pool_indices_grad": Call("max_pool_with_index_grad", x=image, mask=PLACES, out_grad=conv(outputs=19)),
    "grid_sample_grad": sampling_grad(),
    "grid_grad": sampling_grad(),
    "displaced_taps_grad": gradient_of(deformable(2, x=WIDE), 4),
    "displacements_grad": gradient_of(deformable(2, x=WIDE), 4),
    "roi_align_grad": gradient_of(regions()),
    "pad_grad": gradient("pad2d", x=image, paddings=(1, 2, 3, 0), mode="reflect"),
    "resize_grad": resize_grad("bilinear", x=image, out_h=9, out_w=21),
    "winograd_filter_grad": layer_grad(conv(FINITE, 33), w(70, 33, 3, 3), paddings=(1, 1)),
    "max_pool_grad": gradient("pool2d", x=image, kernel_size=(3, 3), strides=(2, 2), paddings=(1, 1)),
    "mean_pool_grad": gradient("pool2d", x=FINITE, kernel_size=(3, 2), pooling_type="avg"),
}
NARROW_GRADIENT_ROWS = dict.fromkeys(
    ("filter_grad_bfloat16", "pack_filter_bfloat16"), (layer_grad(image, w(21, 19, 2, 3)), "bfloat16", "bfloat16")
)
IMAGE_GRADIENT_CASES = {
    "convolution gradients": [
        layer_grad(image, [w(5, 19, 3, 3), w(70, 19, 1, 1), w(16, 19, 2, 3)], **DILATED),
        layer_grad(planes, w(33, 3, 5, 2), **DILATED),
        layer_grad(last, w(8, 6, 3, 3), paddings=(1, 1), data_format="NHWC"),
        layer_grad(conv(outputs=40), [w(70, 40, 3, 3), w(33, 40, 5, 4), w(50, 40, 3, 3)], paddings=[(1, 1), (0, 2)]),
        layer_grad(conv(outputs=38), [w(36, 19, 3, 3), w(6, 19, 1, 1), w(2, 19, 3, 2)], groups=2, **WINDOW),
        layer_grad(planes, w(6, 1, 3, 3), groups=3, strides=[(1, 1), (2, 2)]),
        layer_grad(SIGNAL, w(20, 37, 3, 1), strides=[(2, 1), (1, 1)], paddings=(1, 0)),
    ],
    "gradients of wide windows and narrow groups": [
        layer_grad(small, [w(21, 8, 3, 9), w(5, 8, 6, 9)], paddings=[(0, 0), (2, 0)], strides=[(1, 1), (2, 3)]),
        layer_grad(Call("unsqueeze", x=text, axis=(1,)), w(20, 1, 3, 37), paddings=(2, 0)),
        layer_grad(small, [w(21, 8, 5, 6), w(3, 8, 6, 4)]),
        layer_grad(conv(outputs=24), w(24, 4, 3, 3), groups=6, **WINDOW),
        layer_grad(small, w(12, 2, 2, 3), groups=4, **WINDOW),
    ],
    "transposed gradients": [
        layer_grad(FINITE, [w(19, 5, 2, 2), w(19, 1, 3, 3), w(19, 18, 4, 1)], "conv2d_transpose", **TRANSPOSED),
        layer_grad(FINITE, [w(19, 1, 4, 4), w(19, 2, 3, 3)], "conv2d_transpose", groups=19, **TRANSPOSED),
        layer_grad(
            conv(FINITE, 38), w(38, 17, 3, 2), "conv2d_transpose", groups=2, strides=(2, 2), output_padding=(1, 0)
        ),
        layer_grad(SIGNAL, w(37, 4, 6, 1), "conv2d_transpose", strides=(3, 1), paddings=(2, 0)),
        Call("conv2d_transpose", x=image, filter=[computed(19, 5, 2, 2), computed(19, 30, 3, 3)], **TRANSPOSED),
        Call("conv2d_transpose", x=image, filter=w(19, 1, 4, 4), groups=19, **TRANSPOSED),
        Call("conv2d_transpose", x=last, filter=w(6, 5, 3, 3), groups=[2, 3], data_format="NHWC", **TRANSPOSED),
        Call("conv2d_transpose", x=SIGNAL, filter=computed(37, 4, 6, 1), strides=(3, 1), paddings=(2, 0)),
    ],
    "resizing gradients": [
        resize_grad("nearest", x=[image, conv(outputs=70)], scale=[(2.0,), (3.0, 2.0), (1.0,)], **RESIZING),
        resize_grad("bilinear", x=[image, planes], scale=[(2.0,), (1.0, 3.0)], **RESIZING),
        resize_grad("bilinear", x=small, scale=[(0.7,), (1.5, 0.4)], **RESIZING),
        resize_grad("nearest", x=last, out_h=[5, 1], out_w=23, data_format="NHWC", **RESIZING),
        resize_grad("bicubic", x=small, out_h=[4, 13], out_w=15, **RESIZING),
        resize_grad("linear", x=text, out_w=[50, 9], data_format="NCW", align_corners=BOTH),
        resize_grad("trilinear", x=volume(), scale=(2.0,), align_corners=BOTH),
    ],
    "sampling gradients": [
        sampling_grad([FINITE, conv(FINITE, 70)], align_corners=BOTH, mode=["bilinear", "nearest"]),
        sampling_grad(padding_mode="border", align_corners=BOTH),
        sampling_grad(reach=6.0, padding_mode="reflection", align_corners=BOTH),
        gradient(
            "affine_grid",
            input=Call("reshape", x=finite(dense(row, 6)), shape=(0, 2, 3)),
            output_shape=(1, 1, size(image, 2), 5),
            align_corners=BOTH,
        ),
        gradient_of(deformable(1, x=WIDE, paddings=(1, 1)), 4),
        gradient_of(deformable(2, x=WIDE, masked=False, strides=(2, 1), dilations=(1, 2)), 3),
        gradient_of(regions(spatial_scale=[1.0, 0.3], sampling_ratio=[-1, 2], aligned=BOTH)),
    ],
    "border gradients": [
        gradient("pad", x=conv(), paddings=[(0, 1, 0, 0, 2, 0, 1, 1), (0, 0, 1, -2, -1, 3, 0, 0)]),
        gradient(
            "pad2d", x=[conv(), planes], paddings=[(1, 2, 3, 0), (2, -1, -2, 4)], mode=[*MIRRORS, "constant", "edge"]
        ),
        gradient("pad3d", x=volume(conv()), paddings=(1, 2, 0, 3, 1, 1), mode=["constant", *MIRRORS]),
    ],
    "pooling with indices": [
        indexed(
            TIED, kernel_size=[(3, 3), (2, 3)], strides=[(2, 2), (1, 3)], paddings=[(1, 1), (0, 1)], ceil_mode=BOTH
        ),
        indexed(TIED, kernel_size=[(1, 1), (3, 5), (20, 2)], adaptive=True),
        IMAGE_GRADIENT_KERNELS["pool_indices_grad"],
    ],
    "pooling gradients": [
        gradient("pool2d", x=[TIED, planes, Call("relu", x=conv(outputs=70))], **POOLING),
        gradient("pool2d", x=last, data_format="NHWC", kernel_size=(2, 2), strides=(2, 2), ceil_mode=BOTH),
        gradient("pool2d", x=Call("round", x=conv(outputs=70)), kernel_size=(2, 3), strides=(2, 3), ceil_mode=True),
        gradient("pool2d", x=TIED, kernel_size=(1, 1), global_pooling=True),
        gradient("pool2d", x=[FINITE, conv(FINITE, 70)], pooling_type="avg", exclusive=BOTH, **POOLING),
        gradient("pool2d", x=FINITE, pooling_type="avg", kernel_size=(1, 1), global_pooling=True),
        gradient("pool2d", x=FINITE, pooling_type="avg", kernel_size=[(1, 1), (3, 5), (1, 40)], adaptive=True),
    ],
}
