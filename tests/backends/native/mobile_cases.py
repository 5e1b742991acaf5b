"""Calls that reach the lowerings that train mobile networks: those of batch norm and depthwise convolutions."""

from calls import Call, w
from native_cases import DILATED, affine, conv, conv_grad, image, last, norm, row, small, squashed, text

ACTIVATIONS = ["hardswish", "relu", "relu6", "leaky_relu", "swish"]


def bounded(x=None):
    """Huge values would cancel in a sum, to within their rounding."""
    return Call("tanh", x=x or conv())


def trained(x=None, channels=21, name="batch_norm", **args):
    return Call(name, x=bounded(x), mean=w(channels), variance=w(channels), **affine(channels), **args)


def branches(count):
    return Call("add", x=branches(count - 1), y=trained()) if count > 1 else trained()


def gradient(name, results=(1, 1, 1), **args):
    """The input spans every kink of the activations."""
    return Call(name, results=results, x=Call("scale", x=bounded(), scale=9.0), out_grad=bounded(), **args)


def norm_grad(**args):
    return gradient("native.batch_norm_grad", terms=w(3, 21), saved_variance=w(21), **args)


def affine_grad(**args):
    """Most terms of its sums have one sign, since a sum that cancels would have only its rounding left."""
    x, grad = Call("scale", x=bounded(), scale=9.0, bias=4.0), Call("abs", x=bounded())
    return Call("native.scalar_affine_grad", results=(1,) * 5, x=x, out_grad=grad, scale=w(1), **args)


MOBILE_KERNELS = {
    "batch_norm": trained(),
    "batch_norm_grad": norm_grad(results=(1,), activation="relu"),
    "batch_norm_sum": branches(3),
    "batch_norm_sums": norm_grad(activation="hardswish"),
    "batch_statistics": trained(),
    "depthwise_filter_grad": conv_grad(image, 1, 19, (3, 3), groups=19, paddings=(1, 1)),
    "depthwise_transposed": conv_grad(image, 1, 19, (3, 3), groups=19, paddings=(1, 1), strides=(2, 2)),
    "scalar_affine_grad": affine_grad(terms=w(2), activation="swish"),
}
MOBILE_CASES = {
    "batch norm": [
        trained(results=(1,) * 5, momentum=0.8),
        trained(row, 37, "native.batch_norm", results=(1, 1, 1, 1, 1, 0, 1)),
        trained(text, 37, epsilon=0.1, data_format="NHWC"),
        trained(Call("transpose", x=text, perm=(0, 2, 1)), 37),
        Call("hardswish", x=[branches(2), branches(6), Call("add", x=branches(2), y=branches(2))]),
        gradient("batch_norm_grad", saved_mean=w(21), saved_variance=w(21), scale=[w(21), None]),
        norm_grad(scale=[w(21), None], activation=ACTIVATIONS, negative_slope=0.1),
    ],
    "frozen batch norm": [
        norm(conv(), 21),
        norm(row, 37),
        gradient("batch_norm_inference_grad", mean=w(21), variance=w(21, low=0.1), scale=w(21), bias=w(21)),
    ],
    "learned numbers": [
        Call("native.scalar_affine", results=(1, 1), x=[bounded(), squashed()], scale=w(1), shift=w(1)),
        affine_grad(terms=w(2), outer_scale=[w(1), None], activation=ACTIVATIONS, negative_slope=0.1),
        affine_grad(),
    ],
    "depthwise gradients": [
        *(
            conv_grad(conv(), 1, 21, (side, side), groups=21, paddings=(side // 2,) * 2, strides=strides)
            for side, strides in ((1, [(1, 1), (2, 2)]), (3, [(1, 1), (2, 2)]), (5, [(2, 1), (1, 2)]), (7, (1, 1)))
        ),
        *(conv_grad(image, 1, 19, window, groups=19, **DILATED) for window in ((3, 3), (2, 4))),
        conv_grad(small, 1, 8, (3, 2), groups=8, strides=(4, 2), dilations=[(2, 2), (1, 3)], paddings=(3, 4)),
        conv_grad(last, 1, 6, (3, 3), groups=6, paddings=(1, 1), data_format="NHWC"),
    ],
}
