"""The ops of a ProgramDesc that oneDNN runs on int8 tensors, as ordinary float32 ops on levels.

A level is a whole number that stands for itself divided by a scale. The file declares no type for a tensor of levels,
and Paddle chooses each kernel by the type that arrives, so the types are followed from each `quantize` on. Each int8
variable has a float32 twin, which these ops read and write. The variable itself is a cast that only a fetch reads.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxexec._core.ir import Type
from jaxexec._formats.epilogues import RuleCall, follow
from jaxexec._formats.source import Ref, SourceOp
from jaxexec._formats.table import Call, Refusal, Statement

ADVICE = "Use the quantized model that this one was optimized from"
_FLOAT32, _INT8, _UINT8 = np.dtype("float32"), np.dtype("int8"), np.dtype("uint8")
_RELUS = ("relu", "relu6")


@dataclass(frozen=True)
class _Twin:
    ref: Ref
    dtype: np.dtype[Any]
    clipped: bool  # it comes straight from `clip(round(...))`, by which the passes know levels


_Twins = dict[str, _Twin]  # by variable


@dataclass(frozen=True)
class _Form:
    """What the int8 form of an op adds to its float form."""

    dtype: np.dtype[Any] | None  # of the result; None if it is not levels
    first: tuple[RuleCall, ...] = ()  # before all that is fused into the op
    last: tuple[RuleCall, ...] = ()  # after it, and before the rounding
    rounds: bool = True
    factors: tuple[np.dtype[Any], ...] = ()  # of a product's operands, apart from a weight


class Int8Variables:
    """Follows the int8 variables of one program, op by op."""

    def __init__(self) -> None:
        self.twins: _Twins = {}

    def adapt(self, call: Call, row: Callable[[Call], None]) -> None:
        """Adapt the call as its row says, and to the types of its operands."""
        op, written = call.op, {}
        reads_levels = any(name in self.twins for names in op.inputs.values() for name in names)
        if reads_levels and op.type not in _FORMS:
            raise Refusal(f"it reads one of oneDNN's int8 tensors, which is not supported for this op. {ADVICE}")
        if reads_levels or _expects_levels(op):
            written = self._on_levels(call, row, _FORMS[op.type](call, self.twins))
        else:
            row(call)
        for name in (name for names in op.outputs.values() for name in names if name):
            self.twins.pop(name, None)
        self.twins |= written

    def _on_levels(self, call: Call, row: Callable[[Call], None], form: _Form) -> _Twins:
        call.args = {name: self._twinned(arg) for name, arg in call.args.items()}
        results = {name: Ref(f"{name}@{call.temporary()}") for name in call.outputs[0] if name}
        call.outputs[0] = tuple(ref.name for ref in results.values())
        row(call)
        for name, dtype in zip(("input" if "input" in call.args else "x", "y"), form.factors):
            if _Twin(call.args[name], dtype, clipped=True) not in self.twins.values():
                call.args[name] = _prepared(call, call.args[name], *_rounding(dtype))
        fused = len(call.after)
        follow(call, *form.first)
        call.after = call.after[fused:] + call.after[:fused]
        written = {}
        for name, ref in results.items():
            rounding = _rounding(form.dtype) if form.dtype and form.rounds else ()
            for rule, args in (*form.last, *rounding):
                ref = _append(call, rule, ref, call.temporary(), args, Type(dtype=_FLOAT32))
            if form.dtype:
                dtype = _UINT8 if _ends_unsigned(call.op) else form.dtype
                written[name] = _Twin(ref, dtype, clipped=form.rounds)
                _append(call, "cast", ref, name, {"dtype": dtype}, Type(dtype=dtype))
            else:
                _append(call, "assign", ref, name, {})
        return written

    def _twinned(self, arg: Any) -> Any:
        if isinstance(arg, tuple):
            return tuple(map(self._twinned, arg))
        return self.twins[arg.name].ref if isinstance(arg, Ref) and arg.name in self.twins else arg


def _expects_levels(op: SourceOp) -> bool:
    """Whether an op that reads no known levels makes them, or would apply scales that are meant for them."""
    if op.type in ("quantize", "dequantize", "requantize"):
        return not op.attrs.get("bfloat16")
    if op.type == "fused_transpose":
        return op.attrs.get("output_data_type") in ("int8", "uint8")
    scaled = any(op.attrs.get(name, 1) != 1 for name in ("Scale_in", "Scale_x", "scale_x"))
    return scaled and op.type in _FORMS and "int8" in map(op.attrs.get, ("mkldnn_data_type", "onednn_data_type"))


def _ends_unsigned(op: SourceOp) -> bool:
    """A convolution saturates at the bounds of its residual's type, and only then calls a ReLU's result uint8."""
    return bool(op.inputs.get("ResidualData")) and op.attrs.get("fuse_activation") in _RELUS


def _append(call: Call, rule: str, x: Ref, name: str, args: dict[str, Any], declared: Type | None = None) -> Ref:
    call.after.append(Statement(rule, {"x": x, **args}, [(name,)], call.op.origin, type=declared))
    return Ref(name)


def _prepared(call: Call, x: Ref, *steps: RuleCall) -> Ref:
    """An operand after these elementwise steps."""
    declared = Type(dtype=_FLOAT32, shape=call.declared[x.name].type.shape if x.name in call.declared else None)
    for rule, args in steps:
        x = call.emit(rule, x=x, **args)
        call.before[-1] = replace(call.before[-1], type=declared)
    return x


def _rounding(dtype: np.dtype[Any]) -> tuple[RuleCall, ...]:
    bounds = np.iinfo(dtype)
    return ("round", {"half_to_even": True}), ("clip", {"min": float(bounds.min), "max": float(bounds.max)})


def _times(factor: Any) -> RuleCall:
    return "scale", {"scale": float(factor)}


def _shifted(shift: float) -> tuple[RuleCall, ...]:
    """oneDNN's zero points are integers."""
    return (("scale", {"bias": float(int(shift))}),) if int(shift) else ()


def _scale(call: Call, name: str) -> np.float32:
    scale = np.float32(call.op.attrs.get(name, 1.0))
    if not 0 < scale < np.inf:
        raise Refusal(f"its {name} is {scale}, and must be positive and finite. {ADVICE}")
    return scale


def _dtype(call: Call, twins: _Twins, name: str) -> np.dtype[Any]:
    """The one type of the levels in an argument."""
    refs = call.args[name] if isinstance(call.args[name], tuple) else (call.args[name],)
    dtypes = {twins[ref.name].dtype if ref.name in twins else None for ref in refs}
    if (dtype := dtypes.pop()) is None or dtypes:
        raise Refusal(f"its {name} must be int8 or uint8 levels that come from a `quantize` in the program. {ADVICE}")
    return dtype


def _refuse(call: Call, names: str) -> None:
    for name in names.split():
        if call.args.get(name):
            raise Refusal(f"its {name} is not supported in int8. {ADVICE}")


def _quantize(call: Call, twins: _Twins) -> _Form:
    shift = call.op.attrs.get("Shift", 0.0)
    signed = call.op.attrs.get("is_negative_input") and not shift
    return _Form(_INT8 if signed else _UINT8, last=(_times(_scale(call, "Scale")), *_shifted(shift)))


def _dequantize(call: Call, twins: _Twins) -> _Form:
    if call.args["x"].name not in twins:
        call.args["x"] = call.emit("cast", x=call.args["x"], dtype=_FLOAT32)
    return _Form(None, last=(*_shifted(-call.op.attrs.get("Shift", 0.0)), _times(1 / _scale(call, "Scale"))))


def _requantize(call: Call, twins: _Twins) -> _Form:
    if call.op.attrs.get("Shift_in") or call.op.attrs.get("Shift_out"):
        raise Refusal(f"its shift is not supported. {ADVICE}")
    return _Form(_dtype(call, twins, "x"), last=(_times(1 / (_scale(call, "Scale_in") / _scale(call, "Scale_out"))),))


def _transpose(call: Call, twins: _Twins) -> _Form:
    """It may have taken in the `quantize` before it or the `dequantize` after it."""
    target, scale, shift = (call.args.pop(name, None) for name in ("output_data_type", "scale", "shift"))
    scaling = (_times(_scale(call, "scale")),) if scale not in (None, 1) else ()
    if target == "fp32":
        return _Form(None, last=(*_shifted(-(shift or 0)), *scaling))
    steps = (*scaling, *_shifted(shift or 0))
    return _Form(np.dtype(target or _dtype(call, twins, "x")), last=steps, rounds=bool(steps or target))


def _product(call: Call, first: RuleCall, unsigned: bool, *factors: np.dtype[Any]) -> _Form:
    if call.op.attrs.get("force_fp32_output"):
        return _Form(None, (first,), factors=factors)
    last = _times(1 / (1 / _scale(call, "Scale_out")))
    return _Form(_UINT8 if unsigned else _INT8, (first,), (last,), factors=factors)


def _weight(call: Call, name: str, axis: int, result_axis: int) -> RuleCall:
    """Put levels in the place of a float weight, and return the step that scales the sums back."""
    weight, scales = call.args[name], np.array(call.op.attrs.get("Scale_weights", (1.0,)), _FLOAT32)
    usable = np.isfinite(scales) & (scales != 0)  # a channel of zeros has no scale

    def by_channel(factors: np.ndarray, axis: int) -> RuleCall:
        if factors.size == 1:
            return _times(factors[0])
        # With the weight as an operand, all that is computed from the factors is hoisted with it.
        y = call.emit("assign_value", x=weight, shape=factors.shape, dtype=_FLOAT32, values=tuple(factors.tolist()))
        call.before[-1] = replace(call.before[-1], type=Type(dtype=_FLOAT32, shape=factors.shape))
        return "multiply", {"y": y, "axis": axis}

    call.args[name] = _prepared(call, weight, by_channel(np.where(usable, scales, 0), axis), *_rounding(_INT8))
    return by_channel(1 / _scale(call, "Scale_in") * (1 / np.where(usable, scales, np.inf)), result_axis)


def _convolution(call: Call, twins: _Twins) -> _Form:
    if "output_shift_scale" in call.args:
        raise Refusal(f"it has the Output_shift_scale of Quant2Int8MkldnnPass, which Paddle 2.6 ignores. {ADVICE}")
    dtype, axis = _dtype(call, twins, "x"), -1 if call.args.get("data_format") == "NHWC" else 1
    form = _product(call, _weight(call, "filter", 0, axis), call.args.get("fuse_activation") in _RELUS, dtype)
    if "residual_data" not in call.args:
        return form
    if not form.dtype:
        _refuse(call, "residual_data")
    form = replace(form, dtype=_dtype(call, twins, "residual_data"))
    residual = twins[call.args["residual_data"].name].ref
    call.args["residual_data"] = _prepared(call, residual, _times(1 / _scale(call, "Scale_in_eltwise")))
    return form


def _fc(call: Call, twins: _Twins) -> _Form:
    _refuse(call, "residual_data padding_weights")
    dtype, relu = _dtype(call, twins, "input"), call.args.get("activation_type") == "relu"
    form = _product(call, _weight(call, "w", 1, -1), relu, dtype)
    bias = call.args.pop("bias", None)  # the rule would add it before the sums are scaled
    return replace(form, first=(*form.first, ("add", {"y": bias}))) if bias else form


def _matmul(call: Call, twins: _Twins) -> _Form:
    _refuse(call, "residual_data" + " fused_transpose_out" * (not call.op.attrs.get("force_fp32_output")))
    factor = 1 / _scale(call, "Scale_x") * (call.args.pop("matmul_alpha", 1.0) / _scale(call, "Scale_y"))
    unsigned = call.args.get("fuse_activation") in _RELUS
    return _product(call, _times(factor), unsigned, _dtype(call, twins, "x"), _dtype(call, twins, "y"))


def _elementwise(call: Call, twins: _Twins) -> _Form:
    """The operands are scaled, and not the result, so a fused activation sees levels."""
    dtype, _ = (_dtype(call, twins, name) for name in "xy")
    x, y, out = (_scale(call, f"scale_{name}") for name in ("x", "y", "out"))
    # Paddle scales the y of a difference as that of a product.
    for name, factor in (("x", out / x), ("y", (out if call.rule == "add" else 1) / y)):
        call.args[name] = _prepared(call, twins[call.args[name].name].ref, _times(factor))
    return _Form(dtype)


def _moved(call: Call, twins: _Twins) -> _Form:
    return _Form(_dtype(call, twins, "xs" if "xs" in call.args else "x"), rounds=False)


def _averaged(call: Call, twins: _Twins) -> _Form:
    return _Form(_dtype(call, twins, "x"), rounds=call.args.get("pooling_type") != "max")


_FORMS: dict[str, Callable[[Call, _Twins], _Form]] = {
    kind: form
    for kinds, form in {
        "quantize": _quantize,
        "dequantize": _dequantize,
        "requantize": _requantize,
        "fused_transpose": _transpose,
        "fused_conv2d": _convolution,
        "fc": _fc,
        "fused_matmul": _matmul,
        "fused_elementwise_add fused_elementwise_sub fused_elementwise_mul": _elementwise,
        "concat nearest_interp nearest_interp_v2 reshape2 slice split transpose2": _moved,
        "pool2d": _averaged,
        "shape prior_box": lambda call, twins: _Form(None),
    }.items()
    for kind in kinds.split()
}
