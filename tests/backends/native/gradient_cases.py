"""Calls that reach the gradients of elementwise, reducing and rearranging ops."""

import numpy as np
from calls import Call, w
from native_cases import BOTH, END, below, conv, dense, heads, image, last, row, size, squashed, text, vector


def kinked(x=text):
    """Multiples of a half, so that many lie on a kink or tie."""
    return Call("scale", x=Call("round", x=Call("scale", x=x, scale=4.0)), scale=0.5)


def of_op(name, x, **args):
    """The grad op, on a gradient that has the forward result's shape."""
    return Call(f"{name}_grad", x=x, out_grad=Call("tanh", x=Call(name, x=x, **args)), **args)


def part(start, end, **args):
    return of_op("slice", heads(), axes=(1,), starts=(start,), ends=(end,), **args)


def formula(name, operands, results=(1,), **args):
    """The op and its gradient, which reads those of the op's operands and results."""
    forward = Call(name, **args)
    unread = {word: arg for word, arg in args.items() if word != "x" or "x" in operands.split()}
    unread |= {"out": forward} if "out" in operands.split() else {}
    return [forward, Call(f"{name}_grad", results=results, out_grad=squashed(), **unread)]


def shares(x=text):
    """From 0 to 1, and often just those."""
    return Call("hardsigmoid", x=Call("cast", x=below(9, x), dtype=np.dtype("float32")), slope=0.125, offset=0.0)


def text_part(length):
    return Call("slice", x=text, axes=(2,), starts=(0,), ends=(length,))


def bounded(x=image):
    return Call("tanh", x=x)


def columns(count):
    return Call("slice", x=text, axes=(2,), starts=(0,), ends=(count,))


TABLE, ROWS, PLACES = Call("add", x=w(5, 37), y=vector), np.int64([3, -1, 3, 0]), below(5, columns(9))
GRADIENT_KERNELS = {
    "ensure": Call("bce_loss", x=shares(), label=w(37)),
    "map_sum": Call("sum", x=conv(bounded(), outputs=150)),
}
OF_INPUT = "log log2 log10 log1p square abs sin cos tan atan erf logsigmoid tanh_shrink softsign"
WIDE, LARGE = dense(outputs=1100), conv(bounded(), outputs=150)
OF_RESULT = "exp expm1 sqrt rsqrt reciprocal selu soft_relu"
OTHER = Call("square", x=text)
MASK = Call("greater_than", x=text, y=w(37))
AT = [text, kinked()]
AXES = {"axis": [(1,), (2, 3), (-1, 0), ()], "keepdim": BOTH}
PARTS = (conv(), image, conv(outputs=1))
GRADIENT_CASES = {
    "formulas": [
        *(call for name in OF_INPUT.split() for call in formula(name, "x", x=AT)),
        *(call for name in OF_RESULT.split() for call in formula(name, "out", x=AT)),
        *(Call(f"{name}_grad", out_grad=squashed()) for name in ("floor", "ceil", "round")),
        *(call for name in ("hardshrink", "softshrink", "thresholded_relu") for call in formula(name, "x", x=AT)),
        *formula("stanh", "x", x=text),
        *formula("logit", "x", x=shares(), eps=[0.2, 0.0]),
        *formula("elu", "x out", x=AT, alpha=0.5),
        *formula("celu", "x", x=AT, alpha=2.0),
        *formula("softplus", "x", x=AT, beta=2.0, threshold=3.0),
        Call("sign", x=AT),
        Call("pow_grad", x=AT, out_grad=squashed(), y=[2.0, 0.0, 1.5, -1.0]),
        Call("clip_grad", x=kinked(), out_grad=squashed(), min=[0.0, w(1)], max=1.0, closed=BOTH),
    ],
    "formulas of several tensors": [
        *(
            Call(name, x=[text, vector, text], y=[OTHER, text, vector], keep_nan=False)
            for name in ("maximum", "minimum")
        ),
        *(
            Call(name, results=(1, 1), x=kinked(), y=[kinked(OTHER), w(37)], out_grad=squashed(), share_ties=BOTH)
            for name in ("maximum_grad", "minimum_grad")
        ),
        Call("divide_grad", results=(1, 1), x=bounded(), y=w(19, low=0.5), out=bounded(), out_grad=bounded(), axis=1),
        Call("elementwise_pow_grad", results=(1, 1), x=shares(), y=w(37, low=1), out_grad=squashed()),
        *(Call("elementwise_pow_grad", x=AT, y=np.float32(y), out_grad=squashed()) for y in ([2], 3, [0], [1.5])),
        Call("elementwise_pow_grad", results=(1, 1), x=shares(), y=np.float32([2]), out_grad=squashed()),
        Call("where_grad", results=(1, 1), condition=MASK, x=text, y=[text, w(1)], out_grad=squashed()),
        *formula("lerp", "x", (1, 1), x=squashed(), y=w(37), weight=w(1)),
        *formula("masked_fill", "x", (1, 1), x=text, mask=MASK, value=w()),
    ],
    "losses": [
        *GRADIENT_KERNELS.values(),
    ],
    "writing at indices": [
        Call("scatter", x=TABLE, index=ROWS, updates=w(4, 37), overwrite=BOTH),
        Call("scatter", x=below(9, vector), index=ROWS[:, None], updates=np.int64([2**40, 7, -3, 1])),
        Call("scatter_grad", results=(1, 1), index=ROWS, updates=w(4, 37), out_grad=TABLE),
        Call(
            "put_along_axis",
            x=text,
            indices=PLACES,
            values=[columns(9), w()],
            axis=2,
            reduce=["assign", "assign", "add"],
        ),
        Call(
            "put_along_axis_grad",
            results=(1, 1),
            x=text,
            indices=PLACES,
            values=columns(9),
            out=text,
            out_grad=squashed(),
            axis=-1,
            reduce=["assign", "add"],
        ),
        *(
            Call(name, x=TABLE, indices=indices, value=value, accumulate=BOTH, **args)
            for name, args in (("index_put", {}), ("index_put_grad", {"results": (1, 1), "out_grad": TABLE}))
            for indices, value in (
                ((ROWS,), w(37)),
                ((ROWS[:, None], np.int32([5, -1])), w(4, 2)),
                ((np.arange(5) % 2 == 0,), w(37)),
                ((Call("less_than", x=TABLE, y=w()),), w()),
            )
        ),
    ],
    "channels": [
        Call(
            "affine_channel_grad",
            results=(1, 1, 1),
            x=conv(outputs=19),
            scale=w(19),
            bias=w(19),
            out_grad=conv(outputs=19),
            data_layout="NCHW",
        ),
        Call(
            "temporal_shift",
            x=Call("concat", xs=(image, Call("abs", x=image), Call("exp", x=image)), axis=0),
            seg_num=3,
            shift_ratio=[0.25, 0.5, 0.01],
        ),
        Call(
            "temporal_shift_grad",
            out_grad=Call("concat", xs=(last, Call("abs", x=last)), axis=0),
            seg_num=2,
            data_format="NHWC",
        ),
    ],
    "scattering and products": [
        Call("index_add", x=text, index=np.int64([3, -1, 3]), add_value=columns(3), axis=2),
        Call("index_add_grad", results=(1, 1), index=np.int64([3, -1, 3]), add_value=columns(3), out_grad=text, axis=2),
        Call(
            "scatter_nd_add",
            x=w(5, 4),
            index=np.int32([[1, 2], [-1, 0], [1, 2]]),
            updates=Call("mean", x=columns(3), axis=(0, 1)),
        ),
        Call(
            "scatter_nd_add_grad",
            results=(1, 1),
            index=np.int32([[1], [-1]]),
            updates=w(2, 37),
            out_grad=TABLE,
        ),
        Call("masked_select_grad", x=[w(9, 37), w(37)], mask=np.arange(9)[:, None] == 4, out_grad=vector),
        Call("prod", x=last, axis=(-1,), keepdim=BOTH),
        Call(
            "prod_grad",
            x=last,
            out=Call("prod", x=last, axis=(3,)),
            out_grad=Call("mean", x=last, axis=(3,)),
            axis=(3,),
        ),
        Call("bce_loss", x=shares(), label=shares(OTHER)),
        # At 0 and 1 it multiplies by 1e12, which would show the rounding of a computed gradient.
        Call("bce_loss_grad", x=shares(), label=shares(OTHER), out_grad=text),
        *formula(
            "sigmoid_cross_entropy_with_logits",
            "x",
            x=AT,
            label=shares(OTHER),
            pos_weight=[None, w(37)],
            weigh_hinge=BOTH,
            ignore_index=[-100, 1],
        ),
        *formula("log_loss", "x", x=shares(), label=shares(OTHER), epsilon=0.01),
        *formula("kldiv_loss", "x", x=text, label=shares(OTHER), reduction="none", log_target=BOTH),
        Call("huber_loss", results=(1, 1), x=AT, y=kinked(OTHER), delta=0.5),
        Call("huber_loss_grad", results=(1, 1), residual=AT, out_grad=squashed(), delta=0.5),
        Call("hinge_loss", logits=AT, labels=shares()),
        Call("hinge_loss_grad", logits=AT, labels=shares(), loss_grad=squashed()),
        Call("accuracy", results=(1, 1, 1), indices=below(30, row), label=below(60, Call("max", x=row, axis=(1,)))),
        Call("squared_l2_norm", x=[text, bounded()]),
        Call("clip_by_norm", x=text, max_norm=[1.0, 1e4]),
        *(
            Call("p_norm_grad", x=text, out=(norm := Call("p_norm", x=text, **args)), out_grad=bounded(norm), **args)
            for args in ({"porder": 2.0, "axis": 1}, {"porder": 1.0, "keepdim": True}, {"asvector": True})
        ),
        Call("p_norm", x=text, porder=[1.0, 2.0], axis=[1, -1], keepdim=BOTH, asvector=[False, False, True]),
    ],
    "statistics": [
        *(
            call
            for name, args in (("logsumexp", {}), ("var", {"correction": [1.0, 0.0]}), ("std", {}))
            for along in [{"axis": [(1,), (2,), ()], "keepdim": BOTH, **args}]
            for call in (Call(name, x=bounded(text), **along), of_op(name, bounded(text), **along))
        ),
        Call("logsumexp", x=text, axis=[(1,), (2,)]),
        of_op("std", Call("relu", x=Call("scale", x=bounded(text), bias=-0.9)), axis=(0,)),
    ],
    "selecting gradients": [
        *(
            Call(
                "einsum_grad",
                results=(len(x),),
                x=x,
                out_grad=Call("einsum", x=x, equation=equation),
                equation=equation,
            )
            for equation, x in (
                ("bhik,bhjk->bhij", (heads(), heads())),
                ("...k,kj", (squashed(), w(37, 5))),
                ("bik,bkj->bj", (squashed(), w(1, 37, 4))),
                ("bik->kb", (squashed(),)),
            )
        ),
        Call("einsum", results=(1, 2, 2), x=(squashed(), w(37, 5)), equation="bik,kj->bij"),
        Call("topk_grad", x=text, indices=below(37, text_part(4)), out_grad=bounded(text_part(4)), k=4),
        Call("argsort_grad", x=text, indices=below(37), out_grad=squashed(), descending=True),
        Call(
            "set_value_with_tensor_grad",
            results=(1, 1),
            values=[text_part(9), w(9), w(1)],
            out_grad=squashed(),
            **{"starts": (3,), "ends": (21,), "steps": (2,), "axes": (2,)},
        ),
        Call("set_value_grad", out_grad=squashed()),
    ],
    "group gradients": [
        Call("group_norm", results=(1, 1, 1), x=bounded(conv()), groups=[3, 1]),
        Call("instance_norm", results=(1, 1, 1), x=bounded()),
        *(
            Call(f"{name}_grad", results=(1, 1, 1), x=bounded(conv()), out_grad=bounded(conv()), **args)
            for name, groups in (("group_norm", {"groups": [3, 1]}), ("instance_norm", {}))
            for args in [{"scale": w(21), "bias": w(21), **groups}]
        ),
        Call("group_norm_grad", x=bounded(last), out_grad=Call("sigmoid", x=last), groups=2, data_format="NHWC"),
    ],
    "activation gradients": [
        *(Call(f"{name}_grad", x=AT, out_grad=squashed()) for name in ("hardswish", "swish", "silu", "mish")),
        Call("hardswish_grad", x=AT, out_grad=squashed(), offset=1.0, scale=3.0, threshold=2.0),
        Call("swish_grad", x=text, out_grad=squashed(), beta=0.3),
        Call("gelu_grad", x=Call("scale", x=squashed(), scale=7.0), out_grad=squashed(), approximate=True),
        Call("leaky_relu_grad", x=AT, out_grad=dense(outputs=37), negative_slope=0.1),
        Call("hardtanh_grad", x=AT, out_grad=dense(outputs=37), t_min=-1.0, t_max=0.5),
        Call("relu6_grad", out=AT, out_grad=dense(outputs=37), threshold=1.5),
        Call("hardsigmoid_grad", out=AT, out_grad=dense(outputs=37), slope=0.3),
        Call("prelu_grad", results=(1, 1), x=kinked(image), alpha=w(19), out_grad=bounded(), mode="channel"),
        Call("prelu_grad", results=(1, 1), x=AT, alpha=w(1), out_grad=squashed()),
        Call("swiglu_grad", results=(1, 1), x=text, y=squashed(), out_grad=squashed()),
        Call("swiglu_grad", x=bounded(dense(outputs=74)), out_grad=squashed()),
    ],
    "broadcast gradients": [
        Call(
            "multiply_grad",
            results=(1, 1),
            x=Call("transpose", x=last, perm=(0, 3, 1, 2)),
            y=Call("mean", x=image, axis=(1,), keepdim=True),
            out_grad=Call("expand", x=w(6, 1, 1), shape=(size(last, 0), 6, size(last, 1), size(last, 2))),
        ),
        *(
            Call("multiply_grad", results=(1, 1), x=[bounded(), bounded(conv(outputs=19))], y=y, out_grad=grad)
            for y in (w(1), w(19, 1, 1), Call("mean", x=bounded(), axis=(2, 3), keepdim=True))
            for grad in (bounded(), bounded(conv(outputs=19)))
        ),
        Call("multiply_grad", results=(1, 1), x=bounded(WIDE), y=[w(1100), w(1)], out_grad=Call("sigmoid", x=WIDE)),
        *(Call(name, x=Call("multiply", x=bounded(), y=w(19, 1, 1)), **AXES) for name in ("sum", "mean")),
        Call(
            "sqrt",
            x=Call(
                "mean",
                x=Call("sigmoid", x=Call("subtract", x=w(1100), y=Call("max", x=text, axis=(2,), keepdim=True))),
                axis=(2,),
            ),
        ),
        Call("add_grad", results=(1, 1), x=LARGE, y=w(1), out_grad=LARGE),
        *(
            Call(f"{name}_grad", x=x, out=Call(name, x=x, axis=axis), out_grad=w(), axis=axis, share_ties=BOTH)
            for name, x, axis in (("max", kinked(), ()), ("amin", text, (0, 1, 2)))
        ),
        *(
            Call(f"{name}_grad", x=x, out=(out := Call(name, x=x, axis=(1,))), out_grad=bounded(out), axis=(1,))
            for name, x in (("min", kinked()), ("amax", kinked(image)))
        ),
        *(of_op(name, [image, conv()], **AXES) for name in ("sum", "mean")),
        Call(
            "divide_grad", results=(1, 1), x=squashed(), y=[w(37, low=0.5), w(low=0.5)], out=None, out_grad=squashed()
        ),
        Call("divide_grad", results=(1, 1), x=w(37), y=Call("exp", x=squashed()), out=squashed(), out_grad=squashed()),
        of_op("expand", Call("unsqueeze", x=row, axis=(1,)), shape=[(-1, 3, -1), (2, -1, 1, 37)]),
        Call("expand_as_grad", x=w(1), out_grad=Call("mean", x=squashed(), axis=(0, 1)), target_shape=(37,)),
        of_op("tile", dense(), repeat_times=[(1, 1, 2), (2, 1, 1, 1), (3, 1), (1,)]),
        of_op("repeat_interleave", dense(), repeats=3, axis=[1, -1]),
    ],
    "layout gradients": [
        Call("flatten_to_matrix_grad", x=image, out_grad=Call("flatten_to_matrix", x=image)),
        Call("concat_grad", results=(3,), xs=PARTS, out_grad=conv(outputs=41), axis=[1, -3]),
        Call("concat_grad", results=(2,), xs=(text, text), out_grad=Call("concat", xs=(text, text), axis=1), axis=1),
        Call("stack_grad", results=(3,), xs=(text,) * 3, out_grad=heads(), axis=1),
        Call("channel_shuffle_grad", out_grad=conv(), groups=[3, 7]),
        Call("channel_shuffle_grad", out_grad=[conv(outputs=2 * n) for n in (3, 8, 29)], groups=2),
        Call("channel_shuffle", x=[conv(outputs=2 * n) for n in (3, 8, 29)], groups=2),
        Call("pixel_unshuffle_grad", out_grad=conv(outputs=20), downscale_factor=2),
        *(
            Call(name, **{operand: Call("pixel_shuffle", x=conv(outputs=20), upscale_factor=2), factor: 2})
            for name, operand, factor in (
                ("pixel_shuffle_grad", "out_grad", "upscale_factor"),
                ("pixel_unshuffle", "x", "downscale_factor"),
            )
        ),
        *(Call(f"{name}_grad", out_grad=dense(), diagonal=[0, 2]) for name in ("tril", "triu")),
        Call("cumsum_grad", x=text, out_grad=squashed(), axis=[1, -1], exclusive=BOTH),
        Call("roll_grad", x=image, out_grad=image, shifts=(2, -3), axis=(1, 3)),
        Call("unstack_grad", out_grad=(text, squashed()), axis=[0, -1]),
        of_op("slice", [conv(), image], axes=(1, 2), starts=[(2, 0), (-4, 1)], ends=[(17, END), (END, -1)]),
        of_op("slice", dense(), axes=(1,), starts=(-1,), ends=[(0,), (END,)], decrease_axis=(1,)),
        of_op("strided_slice", conv(), axes=(1, 3), starts=(1, 0), ends=(END, END), strides=[(2, 1), (1, 2), (1, 1)]),
        Call("add_n", inputs=tuple(part(n, n + 1, decrease_axis=(1,)) for n in (2, 0, 1))),
        Call("transpose_grad", out_grad=Call("add_n", inputs=(part(2, 3), part(0, 1))), perm=(2, 0, 3, 1)),
        Call("add_n", inputs=(part(2, 3), [part(0, 1), part(1, 3), part(2, 3), part(0, END)], heads())),
    ],
}
