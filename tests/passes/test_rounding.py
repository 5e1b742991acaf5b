"""Compiled code rounds after each op, as Paddle does. NumPy is the reference, bit for bit."""

import jax
import numpy as np
import pytest
from programs import Builder

SHIPPED = {"xla_backend_optimization_level": 3}
BINARY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}


def scale(b, x, factor=1.0, bias=0.0):
    return b.op("scale", {"X": x}, scale=factor, bias=bias)


def binary(b, name, x, y):
    return b.op(f"elementwise_{name}", {"X": x, "Y": y})


def reduce(b, name, x):
    return b.op(f"reduce_{name}", {"X": x}, (x.shape[0], 1), dim=[1], keep_dim=True)


def in_every_form(b, outputs, *inputs):
    """The results of a Model, and of its JAX function inside a jit that closes over the weights."""
    model = b.model(*outputs, compiler_options=SHIPPED)
    function, params = model.to_jax()
    yield model(*inputs)
    results = jax.jit(lambda *given: function(params, *given), compiler_options=SHIPPED)(*inputs)
    yield jax.tree.leaves(results)


@pytest.mark.parametrize("seed", range(3))
def test_chains_of_arithmetic_agree_with_numpy_in_every_bit(seed):
    b, random = Builder(seed), np.random.RandomState(seed)
    data = random.uniform(-3, 3, (8, 41)).astype("float32")
    column = random.uniform(1, 50, (8, 1)).astype("float32")
    x, y = b.input("x", (8, 41)), b.input("y", (8, 1))
    outputs, wanted = [], []
    for _ in range(25):
        var, value = x, data
        for _ in range(4):
            kind = random.choice(["scale", "weight", "input", "column"])
            name = random.choice(list(BINARY))
            if kind == "scale":
                factor, bias = np.float32(random.choice([1, -1, 0.3, 41])), np.float32(random.choice([0, 1, 1e-7, 3e6]))
                var, value = scale(b, var, float(factor), float(bias)), value * factor + bias
                continue
            other = b.weight(41, low=0.5, high=9) if kind == "weight" else x if kind == "input" else y
            var = binary(b, name, var, other)
            value = BINARY[name](value, {"x": data, "y": column, **b.weights}[other.name])
        outputs.append(var)
        wanted.append(value)
    for results in in_every_form(b, outputs, data, column):
        np.testing.assert_array_equal(np.stack(results), np.stack(wanted))


def test_formulas_that_rely_on_the_last_bit():
    b = Builder()
    ones, scores = b.input("ones", (4, 41)), b.input("scores", (4, 41))
    scaled = scale(b, scores, 0.3)
    formulas = [
        (b.op("log", {"X": scale(b, scale(b, ones, -1.0, 1.0), bias=1e-10)}), np.log(np.float32(1e-10))),
        (binary(b, "sub", ones, reduce(b, "mean", ones)), 0),
        (b.op("floor", {"X": binary(b, "div", scale(b, ones, 41.0), reduce(b, "sum", ones))}), 1),
        (reduce(b, "min", b.op("sqrt", {"X": binary(b, "sub", scaled, reduce(b, "min", scaled))})), 0),
        (b.op("softmax", {"X": scale(b, scale(b, ones, -1e12), 0.14433757)}), 1 / 41),
        (b.op("layer_norm", {"X": scale(b, ones, 7.0)}, out="Y", epsilon=1e-20), 0),
    ]
    inputs = np.ones((4, 41), "float32"), np.random.RandomState(0).randn(4, 41).astype("float32")
    for results in in_every_form(b, [var for var, _ in formulas], *inputs):
        for got, (_, want) in zip(results, formulas, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-6)
