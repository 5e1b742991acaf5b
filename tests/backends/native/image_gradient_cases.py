"""Calls that reach the lowerings of the gradients of pools."""

from calls import Call
from image_cases import finite
from native_cases import BOTH, POOLING, conv, image, last, planes

# Where a mean is NaN, so is its rule's gradient, though Paddle's and the kernel's do not read the input.
FINITE = finite(image)
TIED = Call("round", x=image)


def gradient(name, results=(1,), **args):
    """Of a finite function of the op's result. The two calls share their lists, and so make the same choices."""
    return Call(f"{name}_grad", results=results, out_grad=finite(Call(name, **args)), **args)


IMAGE_GRADIENT_KERNELS = {
    "max_pool_grad": gradient("pool2d", x=image, kernel_size=(3, 3), strides=(2, 2), paddings=(1, 1)),
    "mean_pool_grad": gradient("pool2d", x=FINITE, kernel_size=(3, 2), pooling_type="avg"),
}
IMAGE_GRADIENT_CASES = {
    "pooling gradients": [
        gradient("pool2d", x=[TIED, planes, Call("relu", x=conv(outputs=70))], **POOLING),
        gradient("pool2d", x=last, data_format="NHWC", kernel_size=(2, 2), strides=(2, 2)),
        gradient("pool2d", x=TIED, kernel_size=(1, 1), global_pooling=True),
        gradient("pool2d", x=[FINITE, conv(FINITE, 70)], pooling_type="avg", exclusive=BOTH, **POOLING),
        gradient("pool2d", x=FINITE, pooling_type="avg", kernel_size=(1, 1), global_pooling=True),
        gradient("pool2d", x=FINITE, pooling_type="avg", kernel_size=[(1, 1), (3, 5), (1, 40)], adaptive=True),
    ],
}
