"""Without the native kernels, `precision=` rounds the operands of each op that declares `autocast`."""

import re

import numpy as np
import pytest
from programs import Builder
from replay import Replay
from table import floats

import jaxexec
from jaxexec._core.evaluate import evaluate
from jaxexec._core.ir import Op, Origin, Region, Type, Value
from jaxexec._core.registry import builtin
from jaxexec._passes.precision import HALVES, lower_precision


@pytest.mark.parametrize("precision", HALVES)
@pytest.mark.parametrize(("name", "operands"), [("fc", "input w bias"), ("linear_v2", "x weight bias")])
def test_a_dense_layer_runs_in_half_precision(name, operands, precision):
    arrays = x, weight, bias = floats(3, 4), floats(4, 5), floats(5)
    *params, out = (Value(word, Type(dtype=x.dtype)) for word in [*operands.split(), "out"])
    op = Op(builtin(name), {param.name: param for param in params}, ((out,),), Origin(name))
    region = lower_precision(Region(tuple(params), (op,), (out,)), HALVES[precision])
    with jaxexec.Executor()._target.active():
        got = np.asarray(evaluate(region, dict(zip(params, arrays)))[0])
    assert_rounded(got, x @ weight + bias, precision)


@pytest.mark.parametrize("precision", HALVES)
def test_the_option_reaches_fc(precision, mode):
    b, x = Builder(), floats(3, 4)
    weight, bias = b.weight(4, 5), b.weight(5)
    out = b.op("fc", {"Input": b.input("x", (-1, 4)), "W": weight, "Bias": bias}, (-1, 5), in_num_col_dims=1)
    (got,) = b.runner(out, mode=mode, precision=precision, native=False)(x=x)
    assert_rounded(got, x @ b.weights[weight.name] + b.weights[bias.name], precision)


def assert_rounded(got, want, precision):
    """The error is far above that of float32, and within that of the half type."""
    bound = {"bfloat16": 2e-2, "float16": 3e-3}[precision]
    assert got.dtype == np.float32 and 1e-5 < abs(got - want).max() / abs(want).max() < bound


PRODUCTS = [("recurrent", "lstm"), ("recurrent", "gru"), ("products", "bilinear"), ("fused_layers", "attention_layer")]


@pytest.mark.parametrize(("family", "name"), PRODUCTS)
def test_the_option_reaches_the_products_inside_a_larger_op(family, name):
    replay = Replay(family, name, "desc", precision="float16", native=False)
    plan = replay.executor.prepare(replay.program, replay.feed(), replay.record.fetch, replay.scope)
    assert re.search(r"dot_general.*\(tensor<[\dx]*f16>, tensor<[\dx]*f16>\)", plan.segments[0].stablehlo)
    assert_rounded(replay.run()[0], Replay(family, name, "desc").run()[0], "float16")
