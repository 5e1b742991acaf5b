"""Rows for `higher_gradients.py`, and for the second-order ops that a first-order rule serves."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from jaxexec._formats.source import Ref
from jaxexec._formats.table import Call, Refusal, desc, pir

from ..image._legalize import settle_attributes
from ..math._legalize import open_interval


def _higher(kind: str, rule: str, outputs: str, then: Callable[[Call], None] | None = None, /, **row: Any) -> None:
    """A ProgramDesc row in which a gradient that nothing has written is zero."""

    def adapt(call: Call) -> None:
        for name, arg in call.args.items():
            if isinstance(arg, Ref) and name.endswith(("_grad_grad", "dx_grad", "dy_grad", "ddout_grad")):
                call.args[name] = replace(arg, optional=True)
        if then:
            then(call)

    desc(kind, rule, outputs=outputs, adapt=adapt, **row)


_DDX, _DDOUT = "grad_x@GRAD", "grad_out@GRAD"
_ARRIVING: dict[str, Any] = {"out_grad": "grad_out fwd_grad_out DOut", "x_grad_grad": f"{_DDX} DDX"}
_BOTH_ARRIVING: dict[str, Any] = _ARRIVING | {"y_grad_grad": "grad_y@GRAD DDY"}

for _name in ("celu", "elu", "log", "square"):
    _higher(f"{_name}_grad_grad", f"{_name}_double_grad", f"X@GRAD {_DDOUT}", **_ARRIVING)
for _name in ("softplus", "sin", "cos"):
    _higher(f"{_name}_double_grad", "", f"X@GRAD {_DDOUT}", **_ARRIVING)
for _name in ("sqrt", "rsqrt"):
    _higher(f"{_name}_grad_grad", f"{_name}_double_grad", f"Out@GRAD {_DDOUT}", x_grad="grad_x", x_grad_grad=_DDX)
_higher("pow_double_grad", "", f"X@GRAD {_DDOUT}", y="FactorTensor factor", **_ARRIVING)
_higher("tanh_grad_grad", "tanh_double_grad", f"Out@GRAD {_DDOUT}", **_ARRIVING)
_higher("sigmoid_grad_grad", "sigmoid_double_grad", "Out@GRAD fwd_grad_out@GRAD", **_ARRIVING)

_higher("elementwise_add_grad_grad", "add_double_grad", "DDOut", **_BOTH_ARRIVING)
_higher("elementwise_sub_grad_grad", "subtract_double_grad", "DDOut", **_BOTH_ARRIVING)
_higher("elementwise_mul_grad_grad", "multiply_double_grad", "X@GRAD Y@GRAD DDOut", **_BOTH_ARRIVING)
_higher("elementwise_div_grad_grad", "divide_double_grad", "Y@GRAD DOut DDOut", x_grad="DX", **_BOTH_ARRIVING)

_TRANSPOSES: dict[str, Any] = {"transpose_x": "trans_x", "transpose_y": "trans_y"}
_higher("matmul_v2_grad_grad", "matmul_double_grad", f"X@GRAD Y@GRAD {_DDOUT}", **_BOTH_ARRIVING, **_TRANSPOSES)
_higher("matmul_grad_grad", "scaled_matmul_double_grad", "DX DY DDOut", **_BOTH_ARRIVING)
_higher("mul_grad_grad", "mul_double_grad", "DX DY DDOut", **_BOTH_ARRIVING)

for _name, _kinds in {"conv2d": "conv2d depthwise_conv2d", "conv3d": "conv3d"}.items():
    _higher(
        " ".join(f"{kind}_grad_grad" for kind in _kinds.split()),
        f"{_name}_double_grad",
        f"Input@GRAD Filter@GRAD {_DDOUT}",
        settle_attributes,
        x="Input",
        out_grad="grad_out",
        x_grad_grad="grad_input@GRAD",
        filter_grad_grad="grad_filter@GRAD",
    )
pir("conv2d_grad_grad depthwise_conv2d_double_grad", "conv2d_double_grad", adapt=settle_attributes)
pir("conv3d_double_grad", adapt=settle_attributes)

_higher(
    "batch_norm_grad_grad",
    "batch_norm_double_grad",
    "DX DScale DDY",
    ignore="SavedMean SavedVariance momentum trainable_statistics",
    data_format="data_layout",
    mean="Mean OutMean",
    variance="Variance OutVariance",
    out_grad="DY",
    x_grad_grad="DDX",
    scale_grad_grad="DDScale",
    bias_grad_grad="DDBias",
)
pir(
    "batch_norm_double_grad",
    operands="x scale mean variance saved_mean saved_variance out_grad x_grad_grad scale_grad_grad bias_grad_grad",
    ignore="saved_mean saved_variance momentum trainable_statistics",
    data_format="data_format data_layout",
)


def _bias_like_scale(call: Call) -> None:
    call.args["bias"] = call.args.get("scale")  # only its shape matters


_higher(
    "instance_norm_double_grad",
    "",
    "x@GRAD fwd_scale@GRAD grad_y@GRAD",
    _bias_like_scale,
    scale="fwd_scale",
    out_grad="grad_y",
    x_grad_grad=_DDX,
    scale_grad_grad="grad_scale@GRAD",
    bias_grad_grad="grad_bias@GRAD",
)
pir("instance_norm_double_grad", adapt=_bias_like_scale)

# A grad op that masks its `out_grad` is its own gradient.
desc("relu_grad_grad", "relu_grad", outputs=_DDOUT, out_grad=_DDX)
desc("leaky_relu_grad_grad", "leaky_relu_grad", outputs=_DDOUT, out_grad=_DDX, negative_slope="alpha")
desc("abs_double_grad", "abs_grad", outputs=_DDOUT, out_grad=_DDX)
desc("clip_double_grad", "clip_grad", outputs=_DDOUT, out_grad=_DDX, min="Min min", max="Max max", adapt=open_interval)
for _name in ("relu", "leaky_relu", "abs"):
    pir(f"{_name}_double_grad", f"{_name}_grad")
pir("clip_double_grad", "clip_grad", adapt=open_interval)


def _average_only(call: Call) -> None:
    if call.args["pooling_type"] != "avg":
        raise Refusal("as in Paddle, only average pooling has a second-order gradient")


# The gradient of a linear op's gradient is the op itself. Paddle even pads with the same value, not with zeros.
desc("pool2d_double_grad", "pool2d", outputs=_DDOUT, x=_DDX, kernel_size="ksize", adapt=_average_only)
pir("pool2d_double_grad", "pool2d", operands="forward_x x kernel_size", ignore="forward_x", adapt=_average_only)
desc("pad3d_double_grad", "pad3d", outputs=_DDOUT, x=_DDX, pad_value="value")
pir("pad3d_double_grad", "pad3d")
pir("pad_double_grad", "pad")
desc("reshape2_grad_grad", "reshape_grad", outputs="DDOut", x="DOut", out_grad="DDX", ignore="shape inplace")
pir("reshape_double_grad", "reshape_grad")

_FORWARDS: dict[str, Any] = {"out_grad": "grad_out_forward", "x_grad_grad": "grad_x_grad_forward"}
_OF_FORWARDS = "grad_out_forward@GRAD grad_x_grad_forward@GRAD"
_higher(
    "sin_triple_grad cos_triple_grad",
    "",
    f"X@GRAD {_OF_FORWARDS}",
    dx_grad=_DDX,
    ddout_grad="grad_out_grad@GRAD",
    **_FORWARDS,
)
_higher(
    "tanh_triple_grad",
    "",
    f"Out@GRAD {_OF_FORWARDS}",
    out_grad_grad="grad_out_new@GRAD",
    out_grad_grad_grad="grad_out_grad@GRAD",
    **_FORWARDS,
)
_higher(
    "sigmoid_triple_grad",
    "",
    "Out@GRAD fwd_grad_out@GRAD grad_grad_x@GRAD",
    out_grad="fwd_grad_out",
    x_grad_grad="grad_grad_x",
    out_grad_grad=_DDOUT,
    out_grad_grad_grad="grad_grad_out@GRAD",
)
_THIRD: dict[str, Any] = {
    "out_grad": "grad_out DOut",
    "x_grad_grad": "grad_grad_x DDX",
    "dx_grad": f"{_DDX} D_DX",
    "ddout_grad": "grad_grad_out@GRAD D_DDOut",
}
_THIRD_OF_BOTH: dict[str, Any] = _THIRD | {"y_grad_grad": "grad_grad_y DDY", "dy_grad": "grad_y@GRAD D_DY"}
_higher("pow_triple_grad", "", f"X@GRAD {_DDOUT} grad_grad_x@GRAD", y="FactorTensor factor", **_THIRD)
_higher("elementwise_add_triple_grad", "add_triple_grad", "D_DDX D_DDY", ddout_grad="D_DDOut")
_higher("elementwise_mul_triple_grad", "multiply_triple_grad", "D_X D_Y D_DOut D_DDX D_DDY", **_THIRD_OF_BOTH)
_higher(
    "matmul_v2_triple_grad",
    "matmul_triple_grad",
    f"X@GRAD Y@GRAD {_DDOUT} grad_grad_x@GRAD grad_grad_y@GRAD",
    **_THIRD_OF_BOTH,
    **_TRANSPOSES,
)
