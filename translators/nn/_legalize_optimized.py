"""Rows for the ops that only Paddle Inference's passes write. Each becomes the ordinary ops that it replaced."""

from jaxexec._formats.epilogues import activation, follow, unfuse
from jaxexec._formats.onednn_int8 import ADVICE
from jaxexec._formats.source import Ref
from jaxexec._formats.table import Call, Refusal, Statement, desc, pir

for _short, _name in {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide"}.items():
    desc(f"fused_elementwise_{_short}", _name, adapt=unfuse)
    pir(f"fused_elementwise_{_short}", _name, adapt=unfuse)
desc("fused_softplus", "softplus", adapt=unfuse)
pir("fused_softplus", "softplus", adapt=unfuse)

# `onednn_int8.py` adds their arithmetic. With `bfloat16` they have none, and the ops between them compute in float32.
_CONVERSION = "Scale Shift Shift_in Shift_out is_negative_input output_format bfloat16"
desc("quantize dequantize requantize", "assign", outputs="Output", ignore=_CONVERSION, x="Input")


def _conversion_in_pir(call: Call) -> None:
    raise Refusal("oneDNN's int8 and bfloat16 are supported only in a .pdmodel. Use the model from before optimization")


pir("quantize dequantize requantize", "assign", adapt=_conversion_in_pir)


def _listed(call: Call, name: str) -> tuple[Ref, ...]:
    """Take a slot that holds any number of variables."""
    found = call.args.pop(name)
    return found if isinstance(found, tuple) else (found,)


def _transpose(call: Call) -> None:
    conversion = call.args.pop("scale", 1), call.args.pop("shift", 0), call.args.pop("output_data_type", "") or "fp32"
    if conversion != (1, 0, "fp32"):
        raise Refusal(f"it converts its result in a way that is not supported. {ADVICE}")
    if axes := call.args.pop("fused_squeeze2_axes", ()):
        call.args["x"] = call.emit("squeeze", x=call.args["x"], axis=axes)
    unfuse(call)


pir("fused_transpose", "transpose", perm="axis", ignore="data_format", adapt=_transpose)
desc("fused_transpose", "transpose", perm="axis", ignore="data_format", adapt=_transpose)


def _repeated_fc(call: Call) -> None:
    x, layers = call.args.pop("x"), zip(_listed(call, "w"), _listed(call, "bias"), strict=True)
    for w, bias in layers:
        x = call.emit("fc", input=x, w=w, bias=bias, activation_type="relu")
    call.args["x"] = x


def _squared_mat_sub(call: Call) -> None:
    """`scalar * ((x @ y) ** 2 - x ** 2 @ y ** 2)`"""
    x, y = call.args["x"], call.args["y"]
    call.args["x"] = call.emit("square", x=call.emit("matmul", x=x, y=y))
    call.args["y"] = call.emit("matmul", x=call.emit("square", x=x), y=call.emit("square", x=y))
    follow(call, ("scale", {"scale": call.args.pop("scalar", 1.0)}))


def _self_attention(call: Call) -> None:
    """The input is [batch, time, 3, head, width]."""
    packed = call.emit("transpose", x=call.args.pop("x"), perm=(2, 0, 3, 1, 4))
    q, k, v = (
        call.emit("slice", x=packed, axes=(0,), starts=(i,), ends=(i + 1,), decrease_axis=(0,)) for i in range(3)
    )
    scores = call.emit("scale", x=call.emit("matmul", x=q, y=k, transpose_y=True), scale=call.args.pop("alpha", 1.0))
    call.args |= {"x": call.emit("matmul", x=call.emit("softmax", x=scores), y=v), "perm": (0, 2, 1, 3)}


def _transpose_flatten_concat(call: Call) -> None:
    perm, axis = call.args.pop("trans_axis"), call.args.pop("flatten_axis")
    parts = [call.emit("transpose", x=x, perm=perm) for x in _listed(call, "x")]
    call.args["xs"] = tuple(call.emit("flatten_to_matrix", x=x, axis=axis) for x in parts)


desc("fusion_repeated_fc_relu", "assign", outputs="Out", adapt=_repeated_fc)
desc("fusion_squared_mat_sub", "subtract", outputs="Out", adapt=_squared_mat_sub)
desc("self_dp_attention", "transpose", ignore="head_number", adapt=_self_attention)
pir("self_dp_attention", "transpose", ignore="head_number", adapt=_self_attention)
desc("fusion_transpose_flatten_concat", "concat", axis="concat_axis", adapt=_transpose_flatten_concat)

_BINARY = {"elementwise_add": "add", "elementwise_mul": "multiply"}


def _elementwise_activation(call: Call) -> None:
    """The two functors are `binary(x, unary(y))` or `unary(binary(x, y))`, the outer one first."""
    if call.gradient:
        raise Refusal("its gradient is not supported. Build the program without fuse_elewise_add_act_ops")
    outer, inner = call.args.pop("functor_list")
    binary, unary = (outer, inner) if outer in _BINARY else (inner, outer)
    scale = call.args.pop("scale", 0.0)
    # This op has only the approximate GELU.
    ((rule, args),) = (
        [("scale", {"scale": scale})] if unary == "scale" else activation(unary.replace("gelu", "gelu_tanh"))
    )
    call.rule = _BINARY[binary]
    if outer == binary:
        call.args["y"] = between = call.emit(rule, x=call.args["y"], **args)
    else:
        between = call.emit(call.rule, **call.args)
        call.rule, call.args = rule, {"x": between, **args}
    call.after.append(Statement("assign", {"x": between}, [call.outputs.pop()], call.op.origin))


desc(
    "fused_elemwise_activation fused_elemwise_add_activation",
    "add",
    outputs="Out IntermediateOut",
    ignore="save_intermediate_out",
    adapt=_elementwise_activation,
)


def _projected(call: Call) -> None:
    call.args["input"] = call.emit("mul", x=call.args.pop("x"), y=call.args.pop("weight_x"))


_UNUSED = "use_seq Scale_data Shift_data"
desc("fusion_gru", "gru", outputs="Hidden", ignore=_UNUSED, weight="WeightH", adapt=_projected)
desc("fusion_lstm", "lstm", outputs="Hidden Cell", ignore=_UNUSED, weight="WeightH", adapt=_projected)


def _sequence_conv(call: Call) -> None:
    follow(call, ("add", {"y": call.args.pop("bias")}), ("relu", {}))


def _pooled(call: Call) -> None:
    pooltype = call.args.pop("pooltype", "SUM")
    parts = [call.emit("sequence_pool", x=x, pooltype=pooltype) for x in _listed(call, "x")]
    if cvm := call.args.pop("cvm", None):
        use_cvm = call.args.pop("use_cvm", True)
        parts = [call.emit("cvm", x=x, cvm=cvm, use_cvm=use_cvm) for x in parts]
    call.args["xs"] = tuple(parts)


def _expanded(call: Call) -> None:
    first, *others = _listed(call, "x")
    parts = (first, *(call.emit("sequence_expand_as", x=x, y=first) for x in others))
    call.args["input"] = call.emit("concat", xs=parts, axis=1)


desc("fusion_seqconv_eltadd_relu", "sequence_conv", outputs="Out", neutral={"contextStride": 1}, adapt=_sequence_conv)
desc("fusion_seqpool_concat fusion_seqpool_cvm_concat", "concat", fixed={"axis": 1}, adapt=_pooled)
desc(
    "fusion_seqexpand_concat_fc",
    "fc",
    outputs="Out",
    adapt=_expanded,
    w="FCWeight",
    bias="FCBias",
    activation_type="fc_activation",
)
