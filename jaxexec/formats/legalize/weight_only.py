"""Rows for `translators/weight_only.py`."""

from jaxexec.formats.table import Call, desc, pir


def _by_release(call: Call) -> None:
    call.follow_release(rounds_scale=call.release >= (3, 0))


desc("weight_quantize", adapt=_by_release)
# The kernel writes the dtype of the scale, and fails if `out_dtype` is another.
desc("weight_dequantize", ignore="out_dtype")
pir("weight_dequantize", ignore="out_dtype")
pir("weight_only_linear", operands="x weight bias weight_scale")
