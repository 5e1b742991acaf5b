"""Rows for `translators/creation.py`."""

from jaxexec.formats.source import Ref
from jaxexec.formats.table import COPY, Call, desc, pir


def _exact_value(call: Call) -> None:
    # Paddle reads the text as a double, which has more digits than the float32 attribute.
    text = call.args.pop("str_value", "")
    if text and not isinstance(call.args.get("value"), Ref):
        call.args["value"] = complex(text) if "j" in text else float(text)


def typed_values(call: Call) -> None:
    """Before Paddle 2.6, and in places after it, each element type has an attribute of its own."""
    lists = [call.args.pop(f"{kind}_values", ()) for kind in ("bool", "fp16", "fp32", "fp64", "int32", "int64")]
    call.args["values"] = call.args.get("values") or next(filter(None, lists), ())


def _range(call: Call) -> None:
    call.args["like"] = call.args["start"]


SHAPE = "ShapeTensor ShapeTensorList shape"

desc("fill_constant", "full", shape=SHAPE, value="ValueTensor value", adapt=_exact_value)
desc("empty", "full", shape=SHAPE, fixed={"value": 0})
desc("fill_any_like", "full_like")
desc("fill_zeros_like fill_zeros_like2", "fill", fixed={"value": 0}, ignore="dtype")
desc("fill_any", "fill")
desc("fill_constant_batch_size_like", "full_batch_size_like", x="Input", adapt=_exact_value)
desc("fill", "assign_value", values="value")
desc("assign_value", adapt=typed_values)
desc("range", "arange", adapt=_range)
desc("linspace", number="Num")

pir("range_v2", "arange", fixed={"inclusive": True})
pir("full_with_tensor", "full")
pir("full_", "full_like", ignore="shape")
pir("empty", "full", operands="shape", fixed={"value": 0})
pir("empty_like", "full_like", fixed={"value": 0})
pir("assign_out_", COPY, operands="x target", inplace="target", ignore="target")
