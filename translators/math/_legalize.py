"""How each op of this family in a ProgramDesc or PIR file becomes a call of its rule."""

from typing import Any

from jaxexec._formats.releases import before, gradient_before
from jaxexec._formats.source import Ref
from jaxexec._formats.table import Call, desc, pir

desc("elementwise_add grad_add", "add")
desc("elementwise_sub minus", "subtract")
desc("elementwise_mul", "multiply")
pir("multiply_sr", "multiply")
desc("elementwise_div", "divide")
desc("elementwise_floordiv", "floor_divide")
desc("elementwise_mod", "remainder")
desc("elementwise_fmax", "fmax")
desc("elementwise_fmin", "fmin")
desc("elementwise_heaviside", "heaviside")
desc("atan2", x="X1", y="X2")
desc("pow", y="FactorTensor factor")
desc("scale", scale="ScaleTensor scale")
pir("scale_sr", "scale")
desc("increment", value="step")

_ties_go_to_y = before((3, 1), share_ties=False)


def _extremum(call: Call) -> None:
    (_ties_go_to_y if call.gradient else before((3, 1), keep_nan=False))(call)


desc("elementwise_max", "maximum", adapt=_extremum)
desc("elementwise_min", "minimum", adapt=_extremum)
pir("maximum minimum", adapt=_extremum)
pir("maximum_grad minimum_grad", adapt=_ties_go_to_y)


def _skip_unwritten(call: Call) -> None:
    terms = call.args.get("inputs", ())
    terms = terms if isinstance(terms, tuple) else (terms,)
    call.args["inputs"] = tuple(Ref(term.name, optional=True) for term in terms if term)


desc("sum", "add_n", inputs="X", adapt=_skip_unwritten)
pir("add_n add_n_array", "add_n", adapt=_skip_unwritten)

_coarse = before((3, 1), tolerance=1e-8)
desc("equal not_equal equal_all", adapt=_coarse)
pir("equal not_equal equal_all", adapt=_coarse)


def _tolerances_from_text(call: Call) -> None:
    call.args.update({name: float(value) for name, value in call.args.items() if isinstance(value, str)})


desc("isclose allclose", x="Input", y="Other", rtol="Rtol rtol", atol="Atol atol", adapt=_tolerances_from_text)
desc("isnan_v2", "isnan")
desc("isinf_v2", "isinf")
desc("isfinite_v2", "isfinite")


def _of_whole_tensor(call: Call) -> None:
    """The ops without `_v2` give one answer for all the elements."""
    each = call.emit(call.rule, **call.args)
    call.rule, call.args = "all" if call.rule == "isfinite" else "any", {"x": call.emit("reshape", x=each, shape=(-1,))}
    call.args["keepdim"] = True


desc("isnan isinf isfinite", adapt=_of_whole_tensor)

open_interval = gradient_before((3, 1), closed=False)
desc("clip", min="Min min", max="Max max", adapt=open_interval)
pir("clip_grad", adapt=open_interval)

_half_away_from_zero = before((3, 1), half_to_even=False)
desc("round", adapt=_half_away_from_zero)
pir("round", adapt=_half_away_from_zero)
pir("sqrt_sr", "sqrt")
pir("square_sr", "square")

pir("fft_c2r_grad", ignore="last_dim_size")

_AXES = "AxisTensorList AxisTensor dim"
_SHARED: dict[str, Any] = {"axis": _AXES, "keepdim": "keep_dim", "ignore": "in_dtype out_dtype"}

desc("reduce_sum", "sum", axis=_AXES, keepdim="keep_dim", dtype="out_dtype", ignore="in_dtype")
for _name in ("mean", "prod", "amax", "amin", "all", "any"):
    desc(f"reduce_{_name}", _name, **_SHARED)
pir("mean_all", "mean")
pir("mean_all_grad", "mean_grad")

# Each of several equal extremes used to get the whole gradient.
_whole_to_each = gradient_before((3, 1), share_ties=False)
desc("reduce_max", "max", adapt=_whole_to_each, **_SHARED)
desc("reduce_min", "min", adapt=_whole_to_each, **_SHARED)
pir("max_grad min_grad", adapt=_whole_to_each)

desc("frobenius_norm", axis="dim", ignore="in_dtype out_dtype")

desc("nanmedian", outputs="Out MedianIndex")


def _medians_operands(call: Call) -> None:
    """Before Paddle 3.2, the grad op did not have the forward result."""
    if "out_grad" not in call.args:
        call.args["medians"], call.args["out_grad"] = call.args.pop("out"), call.args["medians"]


pir("nanmedian_grad", adapt=_medians_operands)

_nan_at_zero = before((3, 1), infinite_at_zero=False)
desc("digamma", adapt=_nan_at_zero)
pir("digamma", adapt=_nan_at_zero)

_zero_outside = gradient_before((3, 1), nan_outside=False)
desc("logit", adapt=_zero_outside)
pir("logit_grad", adapt=_zero_outside)

desc("complex", real="X", imag="Y")

_zero_for_nan = before((3, 1), keep_nan=False)
desc("angle", adapt=_zero_for_nan)
pir("angle", adapt=_zero_for_nan)
