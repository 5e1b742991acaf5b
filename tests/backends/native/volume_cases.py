"""Calls that reach the lowerings of convolutions and pools in three dimensions, and of their gradients."""

from calls import Call, w
from image_cases import finite
from image_gradient_cases import FINITE, TIED, gradient, layer_grad
from native_cases import BOTH, conv, image, last, planes, small


def volume(x, axis=2):
    """With five slices, of which some are equal. Only one has the outliers, whose copies could cancel in a sum."""
    y = Call("round", x=Call("scale", x=finite(x), scale=2.0))
    return Call("stack", xs=(y, x, Call("abs", x=y), Call("scale", x=y, scale=-0.7), y), axis=axis)


def as_depth(x):
    """Its depth is a size that varies."""
    return Call("transpose", x=volume(x), perm=(0, 1, 3, 2, 4))


ONES = {"strides": (1, 1, 1), "dilations": (1, 1, 1)}
STEPS = {
    "strides": [(1, 1, 1), (2, 1, 2), (3, 2, 1)],
    "paddings": [(1, 1, 1), (0, 0, 0), (0, 1, 2, 0, 1, 1), (2, 0, 1)],
}
WINDOW = STEPS | {"padding_algorithm": ["EXPLICIT", "EXPLICIT", "EXPLICIT", "SAME", "VALID"]}
DILATED = WINDOW | {"dilations": [(1, 1, 1), (1, 1, 1), (2, 1, 2)]}
TRANSPOSED = STEPS | {"dilations": [(1, 1, 1), (1, 1, 1), (2, 1, 1)]}
POOLING = WINDOW | {"kernel_size": [(3, 3, 3), (3, 3, 2), (4, 3, 3)], "ceil_mode": [False, False, True]}
SLICES_ALONE = {"strides": (1, 2, 2), "paddings": (0, 0, 0)}

LAYERS = [
    {"x": volume(image), "filter": [w(21, 19, 3, 3, 3), w(5, 19, 2, 1, 3)], **DILATED},
    {"x": as_depth(planes), "filter": w(17, 3, 3, 2, 3), "paddings": [(1, 1, 1), (0, 2, 1)], **ONES},
    {"x": volume(conv()), "filter": w(6, 21, 1, 3, 3), **DILATED},
    {"x": volume(small), "filter": w(12, 2, 3, 1, 2), "groups": 4, **DILATED},
    {"x": volume(small), "filter": [w(8, 1, 3, 3, 3), w(8, 1, 1, 3, 3)], "groups": 8, **DILATED},
    {"x": volume(last, 1), "filter": w(7, 6, 2, 2, 2), "paddings": (1, 0, 1), "data_format": "NDHWC", **ONES},
]
TRANSPOSED_LAYERS = [
    {"x": volume(FINITE), "filter": [w(19, 5, 3, 3, 2), w(19, 18, 2, 2, 2)], **TRANSPOSED},
    {"x": volume(finite(small)), "filter": w(8, 3, 3, 2, 2), "groups": [2, 8], **TRANSPOSED},
    {
        "x": as_depth(FINITE),
        "filter": w(19, 4, 3, 1, 2),
        "strides": (2, 1, 2),
        "dilations": (1, 1, 1),
        "paddings": (1, 0, 0),
        "output_padding": (1, 0, 1),
    },
]
POOLS = [
    {"x": volume(TIED), **POOLING},
    {"x": as_depth(TIED), "kernel_size": (2, 2, 2), "strides": (2, 2, 2), "paddings": (0, 0, 0), "ceil_mode": BOTH},
    {"x": volume(last, 1), "kernel_size": (1, 2, 2), "data_format": "NDHWC", **SLICES_ALONE},
    {"x": volume(TIED), "kernel_size": (1, 1, 1), "global_pooling": True, **SLICES_ALONE},
    *(
        {"x": volume(FINITE), "pooling_type": "avg", **how}
        for how in (
            {"exclusive": BOTH, **POOLING},
            {"kernel_size": (1, 1, 1), "global_pooling": True, **SLICES_ALONE},
            {"kernel_size": [(1, 1, 1), (2, 3, 5), (7, 1, 2)], "adaptive": True, **SLICES_ALONE},
        )
    ),
]
VOLUME_CASES = {
    "convolutions of volumes": [
        *(Call("conv3d", **layer) for layer in LAYERS),
        *(Call("conv3d_transpose", **layer) for layer in TRANSPOSED_LAYERS),
    ],
    "gradients of volumes": [
        *(layer_grad(name="conv3d", **layer) for layer in LAYERS),
        *(layer_grad(name="conv3d_transpose", **layer) for layer in TRANSPOSED_LAYERS),
    ],
    "pools of volumes": [call for pool in POOLS for call in (Call("pool3d", **pool), gradient("pool3d", **pool))],
}
