"""Rows for `translators/activations.py` and `translators/softmax.py`."""

from jaxexec.formats.legalize.releases import before
from jaxexec.formats.table import desc, pir

desc("leaky_relu", negative_slope="alpha")
desc("brelu", "hardtanh")
desc("hard_sigmoid", "hardsigmoid")
desc("hard_swish", "hardswish")
desc("softshrink", threshold="lambda")
pir("mish mish_grad", threshold="lambda")
pir("soft_relu_grad", operands="x out out_grad", ignore="x")
desc("softmax", ignore="data_format")
pir("softmax", ignore="data_format")

_zero_at_threshold = before((3, 2), keep_threshold=False)
desc("hard_shrink", "hardshrink", adapt=_zero_at_threshold)
pir("hardshrink hardshrink_grad", adapt=_zero_at_threshold)
