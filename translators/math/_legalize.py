"""Rows for `translators/arithmetic.py`."""

from jaxexec.formats.legalize.releases import before
from jaxexec.formats.source import Ref
from jaxexec.formats.table import Call, desc, pir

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
