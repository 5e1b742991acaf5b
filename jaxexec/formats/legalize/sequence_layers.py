"""Rows for `translators/sequence_layers.py`."""

from jaxexec.formats.table import desc, pir

desc("sequence_softmax", ignore="data_format")
desc("sequence_conv", neutral={"contextStride": 1})  # Paddle has no other stride
pir("sequence_conv sequence_conv_grad", neutral={"context_stride": 1})
