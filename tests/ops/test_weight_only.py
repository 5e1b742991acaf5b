"""The weight-only ops refuse the layouts that they do not know."""

import numpy as np
import pytest
from programs import Builder

import jaxexec


@pytest.mark.parametrize(
    ("shape", "attrs", "message"),
    [((64, 32), {"arch": 100}, "arch=100"), ((48, 32), {}, "tiles"), ((64, 32), {"algo": "w4a8"}, "w4a8")],
)
def test_an_unknown_layout_is_refused(shape, attrs, message):
    builder = Builder()
    outputs = {"out": builder.var(shape[::-1], "int8"), "scale": builder.var(shape[1:], "float16")}
    out = builder.op("weight_quantize", {"x": builder.input("x", shape, "float16")}, out=outputs, **attrs)
    with pytest.raises(jaxexec.Error, match=message):
        builder.runner(out.name)(x=np.ones(shape, "float16"))
