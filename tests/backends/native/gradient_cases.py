"""Calls that reach the gradients of elementwise, reducing and rearranging ops."""

from calls import Call, w
from native_cases import BOTH, END, conv, dense, heads, image, row, squashed, text


def kinked(x=text):
    """Multiples of a half, so that many lie on a kink or tie."""
    return Call("scale", x=Call("round", x=Call("scale", x=x, scale=4.0)), scale=0.5)


def of_op(name, x, **args):
    """The grad op, on a gradient that has the forward result's shape."""
    return Call(f"{name}_grad", x=x, out_grad=Call("tanh", x=Call(name, x=x, **args)), **args)


def part(start, end, **args):
    return of_op("slice", heads(), axes=(1,), starts=(start,), ends=(end,), **args)


AT = [text, kinked()]
AXES = {"axis": [(1,), (2, 3), (-1, 0), ()], "keepdim": BOTH}
PARTS = (conv(), image, conv(outputs=1))
GRADIENT_CASES = {
    "activation gradients": [
        *(Call(f"{name}_grad", x=AT, out_grad=squashed()) for name in ("hardswish", "swish", "silu", "mish")),
        Call("hardswish_grad", x=AT, out_grad=squashed(), offset=1.0, scale=3.0, threshold=2.0),
        Call("swish_grad", x=text, out_grad=squashed(), beta=0.3),
        Call("gelu_grad", x=Call("scale", x=squashed(), scale=7.0), out_grad=squashed(), approximate=True),
        Call("leaky_relu_grad", x=AT, out_grad=dense(outputs=37), negative_slope=0.1),
        Call("hardtanh_grad", x=AT, out_grad=dense(outputs=37), t_min=-1.0, t_max=0.5),
        Call("relu6_grad", out=AT, out_grad=dense(outputs=37), threshold=1.5),
        Call("hardsigmoid_grad", out=AT, out_grad=dense(outputs=37), slope=0.3),
    ],
    "broadcast gradients": [
        *(of_op(name, [image, conv()], **AXES) for name in ("sum", "mean")),
        Call(
            "divide_grad", results=(1, 1), x=squashed(), y=[w(37, low=0.5), w(low=0.5)], out=None, out_grad=squashed()
        ),
        Call("divide_grad", results=(1, 1), x=w(37), y=Call("exp", x=squashed()), out=squashed(), out_grad=squashed()),
        of_op("expand", Call("unsqueeze", x=row, axis=(1,)), shape=[(-1, 3, -1), (2, -1, 1, 37)]),
        Call("expand_as_grad", x=w(1, 37), out_grad=squashed()),
        of_op("tile", dense(), repeat_times=[(1, 1, 2), (2, 1, 1, 1), (3, 1), (1,)]),
        of_op("repeat_interleave", dense(), repeats=3, axis=[1, -1]),
    ],
    "layout gradients": [
        Call("flatten_to_matrix_grad", x=image, out_grad=Call("flatten_to_matrix", x=image)),
        Call("concat_grad", results=(3,), xs=PARTS, out_grad=conv(outputs=41), axis=[1, -3]),
        Call("concat_grad", results=(2,), xs=(text, text), out_grad=Call("concat", xs=(text, text), axis=1), axis=1),
        Call("stack_grad", results=(3,), xs=(text,) * 3, out_grad=heads(), axis=1),
        Call("unstack_grad", out_grad=(text, squashed()), axis=[0, -1]),
        of_op("slice", [conv(), image], axes=(1, 2), starts=[(2, 0), (-4, 1)], ends=[(17, END), (END, -1)]),
        of_op("slice", dense(), axes=(1,), starts=(-1,), ends=[(0,), (END,)], decrease_axis=(1,)),
        of_op("strided_slice", conv(), axes=(1, 3), starts=(1, 0), ends=(END, END), strides=[(2, 1), (1, 2), (1, 1)]),
        Call("add_n", inputs=tuple(part(n, n + 1, decrease_axis=(1,)) for n in (2, 0, 1))),
        Call("add_n", inputs=(part(2, 3), [part(0, 1), part(1, 3), part(2, 3), part(0, END)], heads())),
    ],
}
