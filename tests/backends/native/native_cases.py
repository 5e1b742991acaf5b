"""Calls that reach every lowering. A list is a set of choices, of which each draw takes one."""

import numpy as np
from calls import Call, w

from jaxexec._core.ir import Type, Value

# The letters are sizes that each draw chooses, and that padding makes symbolic. 19 and 37 fill no vector evenly.
SHAPES = {
    "planes": ("n", 3, "h", "w"),
    "image": ("n", 19, "h", "w"),
    "last": ("n", "h", "w", 6),
    "small": ("n", 8, 6, 9),
    "text": ("n", "h", 37),
    "row": ("n", 37),
    "vector": (37,),
    "words": ("r", 12, "n", "l"),
}
FEEDS = [Value(name, Type(dtype=np.dtype("float32"), shape=(-1,) * len(shape))) for name, shape in SHAPES.items()]
planes, image, last, small, text, row, vector, words = FEEDS

BOTH, END = [False, True], 2**31 - 1
WINDOW = {
    "strides": [(1, 1), (2, 1), (2, 2), (1, 3)],
    "paddings": [(1, 1), (0, 0), (2, 2), (0, 1, 2, 0)],
    "padding_algorithm": ["EXPLICIT", "EXPLICIT", "EXPLICIT", "SAME", "VALID"],
}
DILATED = WINDOW | {"dilations": [(1, 1), (1, 1), (2, 1), (1, 2)]}
POOLING = WINDOW | {"kernel_size": [(3, 3), (2, 2), (3, 2), (1, 4)], "ceil_mode": [False, False, True]}
RESIZING = {"align_corners": BOTH, "align_mode": [0, 1], "scale_sets_ratio": BOTH, "single_at_start": BOTH}
UNARY = "exp sigmoid tanh sqrt abs square mish rounding.round relu silu relu6 swish gelu hardswish"
RESHAPES = ("reshape", "flatten", "squeeze", "unsqueeze")
BINARY = "add subtract multiply divide maximum minimum"


def conv(x=image, outputs=21, inputs=19):
    """An image that a kernel has just computed, so that what follows can fuse with it."""
    return Call("conv2d", x=x, filter=w(outputs, inputs, 1, 1))


def dense(x=text, outputs=24):
    return Call("matmul", x=x, y=w(37, outputs))


def size(x, axis):
    return Call("slice", x=Call("shape", x=x), axes=(0,), starts=(axis,), ends=(axis + 1,))


def heads():
    return Call("transpose", x=Call("reshape", x=Call("tanh", x=dense()), shape=(0, 0, 3, 8)), perm=(0, 2, 1, 3))


def scores():
    return Call("matmul", x=heads(), y=heads(), transpose_y=True)


def positions(heads):
    """Finite, since the kernel skips the keys that a causal mask hides, and XLA multiplies them by 0."""
    out = Call("tanh", x=dense(outputs=8 * heads))
    finite = Call("where", condition=Call("equal", x=out, y=out), x=out, y=np.ones((), "float32"))
    return Call("reshape", x=finite, shape=(0, 0, heads, 8))


def squashed():
    """Huge values would cancel in what follows, to within their rounding."""
    return Call("tanh", x=dense(outputs=37))


def whole(x=text, dtype="int64", spread=9.0):
    return Call("cast", x=Call("scale", x=x, scale=spread), dtype=np.dtype(dtype))


def below(size, x=text, dtype="int64"):
    """Indices for an axis of that size, whatever the outliers."""
    return Call("remainder", x=whole(x, dtype, 99.0), y=np.array(size, dtype))


def norm(x, channels):
    statistics = {"mean": w(channels), "variance": w(channels, low=0.1), "scale": [w(channels), None]}
    return Call("batch_norm_inference", x=x, bias=[w(channels), None], **statistics)


def affine(channels):
    return {"scale": [w(channels), None], "bias": [w(channels), None]}


def conv_grad(x, inputs, outputs, window, **args):
    """The gradient is finite: the kernel multiplies it by the padding's zeros, as Paddle does, and XLA may not."""
    args |= {"x": x, "filter": w(outputs, inputs, *window)}
    out = Call("tanh", x=Call("conv2d", **args))
    finite = Call("where", condition=Call("isfinite", x=out), x=out, y=np.ones((), "float32"))
    return Call("conv2d_grad", results=(1, 1), out_grad=finite, **args)


def recurrent(name, gates, **args):
    projected = Call("mul", x=words, y=w(12, gates * 11))
    return Call(name, input=projected, weight=w(11, gates * 11), is_reverse=BOTH, **args)


# One call for each kernel. Its instruction is also followed by every step, and damaged.
KERNELS = {
    "add_taps": Call("pyramid.add_taps", x=Call("transpose", x=conv(outputs=45), perm=(0, 2, 3, 1)), block=(2, 2)),
    "attention": Call("matmul", x=Call("softmax", x=scores()), y=heads()),
    "conv": Call("conv2d", x=image, filter=w(21, 19, 2, 3), paddings=(1, 1)),
    "convert": Call("cast", x=whole(), dtype=np.dtype("float32")),
    "cumsum": Call("cumsum", x=whole()),
    "conv_planar": Call("conv2d", x=image, filter=w(2, 19, 3, 3), paddings=(1, 1)),
    "depthwise": Call("conv2d", x=image, filter=w(19, 1, 3, 3), groups=19, paddings=(1, 1)),
    "float64": Call("add", x=Call("cast", x=text, dtype=np.dtype("float64")), y=np.float64([0.1])),
    "fold": Call("conv2d_transpose", x=image, filter=w(19, 5, 3, 3), strides=(2, 2)),
    "gather": Call("embedding", x=below(11, row), weight=w(11, 19)),
    "integer": Call("multiply", x=whole(), y=whole(vector)),
    "integer_division": below(7),
    "map": Call("tanh", x=text),
    "matmul": scores(),
    "moments": Call("layer_norm", results=(1, 1, 1), x=squashed(), begin_norm_axis=2),
    "normalize": Call("layer_norm", x=squashed(), begin_norm_axis=2),
    "pool": Call("pool2d", x=image, kernel_size=(3, 3), paddings=(1, 1)),
    "recurrent": recurrent("lstm", 4, bias=w(1, 44), use_peepholes=False),
    "reduce": Call("mean", x=conv(), axis=(2, 3)),
    "resize": Call("bilinear_interp", x=image, out_h=9, out_w=21, interp_method="bilinear"),
    "softmax": Call("softmax", x=text),
    "winograd": Call("conv2d", x=Call("tanh", x=conv(outputs=33)), filter=w(34, 33, 3, 3), paddings=(1, 1)),
    "winograd_whole": Call("conv2d", x=Call("tanh", x=conv(outputs=70)), filter=w(70, 70, 1, 6), paddings=(0, 4)),
}
SQUARE = Call("conv2d", x=image, filter=w(18, 19, 3, 3), paddings=(1, 1))
TWICE = Call("concat", xs=(image, image), axis=0)  # enough rows for a trained weight to be balanced
SIMILARITIES = Call("matmul", (-1,) * 4, x=small, y=small, transpose_y=True)
# The same for those that need a precision, and a dot product or none. `test_narrow.py` checks their values.
NARROW_ROWS = {
    "balance": (Call("matmul_grad", x=TWICE, y=w(17, 17), out_grad=TWICE), "float32", None),
    "conv_bfloat16": (KERNELS["conv"], "bfloat16", "bfloat16"),
    "conv_int8": (KERNELS["conv"], "int8", "int8"),
    "conv_paired": (KERNELS["conv"], "float32", None),
    "conv_widened": (dense(), "bfloat16", None),
    "matmul_bfloat16": (SIMILARITIES, "bfloat16", "bfloat16"),
    "winograd_int8": (SQUARE, "int8", "int8"),
    "winograd_bfloat16": (SQUARE, "bfloat16", "bfloat16"),
}
CASES = {
    "quantization": [
        Call(
            "quantization.levels", x=[image, conv()], factor=w(low=0.5), bound=[None, w(low=0.5)], lowest=-1, highest=2
        ),
        Call("quantization.values", x=[image, conv()], scale=w(), highest=127),
    ],
    "kernels": list(KERNELS.values()),
    "convolution": [
        Call("conv2d", x=image, filter=[w(n, 19, *k) for n, k in ((5, (3, 3)), (70, (1, 1)), (33, (2, 3)))], **DILATED),
        Call("conv2d", x=planes, filter=[w(16, 3, 3, 3), w(1, 3, 5, 2), w(9, 3, 1, 1)], **DILATED),
        Call("conv2d", x=last, filter=[w(4, 3, 3, 3), w(40, 3, 1, 1)], groups=2, data_format="NHWC", **WINDOW),
        Call("conv2d", x=planes, filter=w(6, 1, 3, 3), groups=3, **WINDOW),
        Call("conv2d", x=image, filter=w(18, 19, 3, 3), paddings=[(1, 1), (0, 0), (2, 0, 0, 3)]),
        Call("conv2d", x=[image, conv(outputs=19)], filter=[w(n, 19, 2, 5) for n in (1, 2, 3, 4, 7, 8)], **DILATED),
        norm(conv(), 21),
        norm(image, 19),
    ],
    "depthwise": [
        Call("conv2d", x=image, filter=[w(19, 1, k, k) for k in (3, 5, 7, 2, 3, 5, 1, 3)], groups=19, **DILATED),
        Call("conv2d", x=image, filter=[w(19, 1, k, k) for k in (3, 5, 7, 9)], groups=19, paddings=(3, 3)),
        Call("conv2d", x=image, filter=[w(19, 1, k, k) for k in (3, 5, 7)], groups=19, paddings=(2, 2), strides=(2, 2)),
        Call("conv2d", x=planes, filter=w(3, 1, 3, 3), groups=3, **DILATED),
    ],
    "transposed": [
        Call(
            "conv2d_transpose",
            x=image,
            filter=[w(19, 5, 2, 2), w(19, 1, 3, 3), w(19, 18, 4, 1)],
            strides=[(2, 2), (2, 3)],
            paddings=[(0, 0), (1, 0), (0, 1, 1, 0)],
            dilations=[(1, 1), (1, 1), (2, 1)],
            output_padding=[(), (), (1, 0), (1, 1)],
        ),
        Call(
            "conv2d_transpose",
            x=Call("unsqueeze", x=Call("transpose", x=text, perm=(0, 2, 1)), axis=(3,)),
            filter=[w(37, 4, 6, 1), w(37, 700, 3, 1)],
            strides=[(3, 1), (4, 1)],
            paddings=[(2, 0), (0, 0)],
        ),
        Call("conv2d_transpose", x=small, filter=w(8, 3, 3, 3), strides=(2, 2), output_size=(14, 19)),
        Call("conv2d_transpose", x=last, filter=w(6, 3, 2, 2), strides=(2, 2), data_format="NHWC"),
    ],
    "pooling": [
        Call("pool2d", x=[image, planes], pooling_type="max", **POOLING),
        Call("pool2d", x=[image, planes], pooling_type="avg", exclusive=BOTH, **POOLING),
        Call("pool2d", x=last, pooling_type=["avg", "max"], data_format="NHWC", kernel_size=(2, 2)),
        Call("pool2d", x=[image, conv()], pooling_type=["avg", "max"], kernel_size=(1, 1), global_pooling=True),
        Call("pool2d", x=small, pooling_type="avg", kernel_size=[(1, 1), (3, 3), (2, 9)], adaptive=True),
        *(
            Call(name, x=[image, conv()], axis=[(1,), (2, 3), (-1,), (0, 2), (1, 3), ()], keepdim=BOTH)
            for name in ("sum", "mean", "max")
        ),
    ],
    "resizing": [
        Call("nearest_interp", x=image, scale=[(2.0,), (4.0, 1.0), (3.0, 2.0)], interp_method="nearest", **RESIZING),
        Call("bilinear_interp", x=[image, planes], scale=[(2.0,), (1.0, 3.0)], **RESIZING),
        Call("bilinear_interp", x=small, scale=[(0.7,), (1.5, 0.4)], scale_in_double=BOTH, **RESIZING),
        Call("nearest_interp", x=last, out_h=[5, 1], out_w=23, interp_method="nearest", data_format="NHWC", **RESIZING),
        Call("bilinear_interp", x=small, size_tensor=(size(image, 2), size(image, 3)), **RESIZING),
    ],
    "products": [
        Call("matmul", x=[text, row, vector], y=[w(37, 70), w(37, 3), w(37, 1), w(37), w(37, 130)]),
        Call("matmul", x=[text, row], y=[w(18, 37), w(2, 37)], transpose_y=True),
        Call("matmul", x=text, y=[text, row], transpose_y=True),
        Call("matmul", x=text, y=text, transpose_x=True),
        Call("scaled_matmul", x=text, y=[text, w(18, 37)], transpose_y=True, alpha=[1.0, 0.3]),
        Call("scaled_matmul", x=small, y=[w(9, 4), w(3, 12), w(8, 9, 5)], head_number=3, alpha=[1.0, 2.0]),
        Call("scaled_matmul", x=small, y=w(12, 3), transpose_y=True, head_number=3),
        Call("matmul", x=vector, y=[vector, w(2, 37, 5)]),
        Call("matmul", x=small, y=[w(9, 4), w(8, 9, 17), w(2, 1, 1, 9, 2)]),
        Call("matmul", x=Call("softmax", x=scores()), y=heads()),
        Call("mul", x=small, y=w(54, 7), x_num_col_dims=2),
        Call("fc", input=text, w=w(37, 9), bias=[w(9), None], in_num_col_dims=2, activation_type=["", "relu"]),
        Call("linear_v2", x=text, weight=w(37, 37), bias=w(37), transpose_weight=BOTH),
    ],
    "attention": [
        Call(
            "matmul",
            x=Call("softmax", x=Call("add", x=Call("scale", x=scores(), scale=0.3), y=[w(3, 1, 1), scores()])),
            y=heads(),
        ),
        Call(
            "flash_attn",
            q=positions(6),
            k=positions(2),
            v=positions(2),
            attn_mask=[None, w(6, 1, 1), Call("mean", x=scores(), axis=(1,), keepdim=True)],
            causal=BOTH,
            from_start=BOTH,
            scale=[-1.0, 0.2],
            dropout=[0.0, 0.5],
            is_test=True,
        ),
    ],
    "normalization": [
        Call("softmax", x=[text, conv(), row], axis=[-1, 1, 0]),
        Call("layer_norm", x=[text, dense(outputs=37)], scale=[w(37), None], bias=[None, w(37)], begin_norm_axis=2),
        Call("layer_norm", x=small, scale=w(54), bias=w(54), begin_norm_axis=2, epsilon=0.01),
        Call("rms_norm", x=text, norm_weight=[w(37), None], norm_bias=[None, w(37)]),
        Call("group_norm", x=conv(), scale=[w(21), None], bias=w(21), groups=[3, 1, 7]),
        Call("group_norm", x=last, groups=2, data_format="NHWC"),
        Call("instance_norm", x=[image, conv(outputs=19)], scale=w(19), bias=[w(19), None]),
    ],
    "activations": [
        *(Call(name, x=[text, dense()]) for name in UNARY.split()),
        # A sum that cancels has few right digits, and its inverse would be large.
        *(Call(name, x=[text, Call("exp", x=squashed())]) for name in ("reciprocal", "rsqrt")),
        Call("gelu", x=text, approximate=True),
        Call("swish", x=text, beta=0.3),
        Call("relu6", x=dense(), threshold=1.5),
        Call("hardswish", x=[text, dense()], offset=1.0, scale=3.0, threshold=2.0),
        Call("hardsigmoid", x=[text, conv()], slope=0.7, offset=0.2),
        Call("leaky_relu", x=[text, conv()], negative_slope=0.1),
        Call("prelu", x=[image, conv(outputs=19)], alpha=w(19), mode="channel"),
        Call("prelu", x=last, alpha=w(1), data_format="NHWC"),
        Call("clip", x=[text, dense()], min=-0.5, max=[0.25, np.float32(3e38)]),
        Call("scale", x=[text, dense()], scale=[1.0, 0.3, w(1)], bias=[0.0, 2.0], bias_after_scale=BOTH),
        Call(
            "round",
            x=[text, Call("scale", x=Call("round", x=text), scale=0.5)],
            half_to_even=[True, False, False, True],
        ),
        Call("pow", x=dense(), y=2.0),
        Call("cast", x=dense(), dtype=np.dtype("float32")),
        Call("dropout", x=dense(), p=0.3, is_test=True, mode=["upscale_in_train", "downgrade_in_infer"]),
        Call("swiglu", x=dense(), y=[None, dense()]),
        Call("affine_channel", x=image, scale=w(19), bias=w(19), data_layout="NCHW"),
    ],
    "arithmetic": [
        *(Call(name, x=conv(outputs=19), y=[image, w(19, 1, 1), np.array(0.5, "float32")]) for name in BINARY.split()),
        *(Call(name, x=[w(37), vector, w(1)], y=[dense(outputs=37), text, text]) for name in BINARY.split()),
        Call("add", x=[image, conv(outputs=19)], y=w(19), axis=1),
        Call("multiply", x=Call("mean", x=image, axis=(1,), keepdim=True), y=[conv(), w(5, 1, 1)]),
        Call("add_n", inputs=(text, dense(outputs=37), text)),
    ],
    "layout": [
        Call("reshape", x=[conv(), image], shape=[(0, -1), (0, 0, -1), (-1,), (0, 1, -1)]),
        Call("reshape", x=heads(), shape=[(-1, 8), (0, 3, -1, 2, 4)]),
        Call("flatten", x=conv(), start_axis=[1, 2, 0], stop_axis=[-1, 3, 2]),
        Call("squeeze", x=Call("unsqueeze", x=conv(), axis=[(1,), (1, -1)]), axis=(1,)),
        Call("transpose", x=[conv(), image], perm=[(0, 2, 3, 1), (3, 1, 0, 2), (0, 1, 3, 2)]),
        Call("pixel_shuffle", x=conv(outputs=20), upscale_factor=2),
        Call("channel_shuffle", x=conv(), groups=[3, 7]),
        Call("slice", x=[conv(), image], axes=(1, 2), starts=[(2, 0), (-4, 1)], ends=[(17, END), (END, -1)]),
        Call("slice", x=dense(), axes=(1,), starts=[(0,), (-1,)], ends=[(1,), (END,)], decrease_axis=[(), (1,)]),
        Call("strided_slice", x=conv(), axes=(1, 3), starts=(1, 0), ends=(END, END), strides=[(2, 1), (3, 2)]),
        Call("unstack", results=(3,), x=heads(), axis=1),
        Call("split", results=(3,), x=conv(), sections=[(2, -1, 5), (7, 7, 7)], axis=1),
        Call("split_with_num", results=(2,), x=dense(), axis=-1, num=2),
        Call("expand", x=Call("unsqueeze", x=row, axis=(1,)), shape=[(-1, 3, -1), (2, -1, 1, 37)]),
        Call("tile", x=dense(), repeat_times=[(1, 1, 2), (2, 1, 1, 1), (3, 1)]),
        Call("concat", xs=[(conv(), image, conv(outputs=2)), (planes, image)], axis=1),
        Call("concat", xs=(dense(outputs=37), text), axis=[0, 1, -1]),
        Call("stack", xs=(dense(outputs=37), text), axis=[0, 2, -1]),
        Call(
            "pad3d",
            x=Call("unsqueeze", x=conv(), axis=(2,)),
            paddings=[(1, 2, 0, 1, 0, 0), (0, 0, 2, 0, 1, 1)],
            pad_value=[0.0, 1.5],
            data_format=["NCDHW", "NDHWC"],
        ),
    ],
    "pyramids": [
        Call(
            "pyramid.add_taps",
            x=Call("conv2d", x=last, filter=w(9 * 19, 6, 1, 1), data_format="NHWC"),
            block=[(2, 2), (1, 4), (8, 1)],
        ),
        Call(
            "pyramid.add_lateral",
            x=Call("conv2d", x=last, filter=w(5, 6, 1, 1), data_format="NHWC"),
            y=last,
            widening=w(20, 6, 1, 1),
            filter=w(5, 20, 3, 3),
            gate=[None, Call("reshape", x=Call("tanh", x=dense(row, 20)), shape=(0, 1, 1, 20))],
        ),
    ],
    "gradients": [
        *(
            Call(name, results=(1, 1), x=dense(outputs=37), y=[text, w(37), w(1, 1, 37)], out_grad=dense(outputs=37))
            for name in ("add_grad", "subtract_grad", "multiply_grad")
        ),
        Call("add_grad", results=(1, 1), x=image, y=w(19), out_grad=conv(outputs=19), axis=1),
        Call("gelu_grad", x=Call("scale", x=squashed(), scale=7.0), out_grad=squashed()),
        *(
            Call(f"{name}_grad", out=[text, squashed()], out_grad=dense(outputs=37))
            for name in ("relu", "tanh", "sigmoid")
        ),
        *(
            Call(f"{name}_grad", x=text, out_grad=Call("unsqueeze", x=dense(outputs=37), axis=(1,)))
            for name in RESHAPES
        ),
        Call("transpose_grad", out_grad=conv(), perm=[(0, 2, 3, 1), (1, 0, 3, 2)]),
    ],
    "updates": [
        Call(
            "set_value_with_tensor",
            x=[text, squashed(), Call("asinh", x=text)],
            values=[Call("tanh", x=dense(outputs=9)), w(9), w(1)],
            starts=(3,),
            ends=(21,),
            steps=(2,),
            axes=(2,),
        ),
        Call(
            "set_value_with_tensor",
            x=small,
            values=w(6, 9),
            starts=(-1,),
            ends=(0,),
            steps=(1,),
            axes=(1,),
            decrease_axes=(1,),
        ),
    ],
    "recurrent": [
        recurrent("gru", 3, bias=[w(1, 33), None], origin_mode=[False, True, True]),
        recurrent("lstm", 4, bias=w(1, 44), use_peepholes=False),
        recurrent("lstm", 4, bias=w(1, 77), use_peepholes=True),
    ],
}
