"""Random programs give the same results in jit and in eager mode. This guards the passes."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from networks import IMAGE_LAYERS, image_network
from programs import Builder
from table import floats

from jaxexec.testing import assert_jit_matches_eager

SHAPE = (2, 4, 4, 4)  # with axes of one size, a mix-up of layouts gives wrong values and no error
QUICK = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

LAYERS = {
    **{name: IMAGE_LAYERS[name] for name in ("normalized", "depthwise", "excite", "mean_pool", "softmax", "dilated")},
    "relu": lambda b, x: b.op("relu", {"X": x}),
    "copy": lambda b, x: b.op("assign", {"X": x}),
    "swap": lambda b, x: b.op("transpose2", {"X": x}, axis=[0, 3, 1, 2]),
    "flip": lambda b, x: b.op("flip", {"X": x}, axis=[1]),
    "flat": lambda b, x: b.op(
        "reshape2", {"X": b.op("reshape2", {"X": x}, (2, 64), shape=[0, -1])}, SHAPE, shape=[*SHAPE]
    ),
    "channel_softmax": lambda b, x: b.op("softmax", {"X": x}, axis=1),
}
BROADCASTS = [((1,), -1), ((4,), -1), ((4,), 1), ((4,), 2), ((4, 4), 1), ((4, 1, 1), -1), ((2, 1, 4, 1), -1)]

# A pick counts back from the newest variable, so most ops build on recent ones.
picks = st.integers(0, 2)
arithmetic = st.sampled_from(["elementwise_add", "elementwise_sub", "elementwise_mul", "elementwise_max"])
plain = st.one_of(
    st.tuples(st.just("layer"), st.sampled_from(list(LAYERS)), picks),
    st.tuples(st.just("broadcast"), arithmetic, picks, st.sampled_from(BROADCASTS)),
    st.tuples(st.just("reduced"), arithmetic, picks, st.sampled_from([[1], [2, 3], [0, 3]])),
    st.tuples(st.just("combine"), arithmetic, picks, picks),
    st.tuples(st.just("overwrite"), picks, picks),
)


def blocks(statements):
    body = st.lists(statements, min_size=1, max_size=3)
    return st.tuples(st.just("branch"), st.booleans(), picks, body) | st.tuples(
        st.just("loop"), st.booleans(), picks, body
    )


class Writer:
    """Each statement is a method's name and arguments. All variables have one shape."""

    def __init__(self):
        self.b = b = Builder()
        self.x, self.flag, self.steps = (
            b.input("x", SHAPE),
            b.input("flag", (1,), "bool"),
            b.input("steps", (1,), "int64"),
        )
        self.variables = [b.conv(self.x, 4)]

    def write(self, statements):
        for name, *arguments in statements:
            if made := getattr(self, name)(*arguments):
                self.variables.append(made)

    def pick(self, number):
        return self.variables[-1 - number % len(self.variables)]

    def layer(self, name, x):
        return LAYERS[name](self.b, self.pick(x))

    def broadcast(self, op, x, operand):
        return self.b.op(op, {"X": self.pick(x), "Y": self.b.weight(*operand[0])}, axis=operand[1])

    def reduced(self, op, x, axes):
        shape = [1 if axis in axes else size for axis, size in enumerate(SHAPE)]
        return self.b.op(
            op, {"X": self.pick(x), "Y": self.b.op("reduce_mean", {"X": self.pick(x)}, shape, dim=axes, keep_dim=True)}
        )

    def combine(self, op, x, y):
        return self.b.op(op, {"X": self.pick(x), "Y": self.pick(y)})

    def overwrite(self, source, target):
        self.b.op("tanh", {"X": self.pick(source)}, out={"Out": self.pick(target)})

    def sub_block(self, target, body, finish=lambda: None):
        """Writes a body that ends by overwriting an outer variable, and returns its number and that variable."""
        b, outer, count, written = self.b, self.b.block, len(self.variables), self.pick(target)
        inner = b.block = b.message.blocks.add(idx=len(b.message.blocks), parent_idx=outer.idx)
        self.write(body)
        b.op("tanh", {"X": self.pick(0)}, out={"Out": written})
        finish()
        b.block, self.variables = outer, self.variables[:count]
        return {"sub_block": inner.idx, "out": {"Out": [written]}}

    def branch(self, negated, target, body):
        flag = self.b.op("logical_not", {"X": self.flag}, kind="bool") if negated else self.flag
        self.b.op("conditional_block", {"Cond": flag}, is_scalar_condition=True, **self.sub_block(target, body))

    def loop(self, fed, target, body):
        b = self.b
        count, two = (b.op("fill_constant", {}, (1,), kind="int64", shape=[1], dtype=3, value=n) for n in (0.0, 2.0))
        operands = {"X": count, "Y": self.steps if fed else two}
        again = b.op("less_than", operands, kind="bool")

        def advance():
            b.op("increment", {"X": count}, out={"Out": count}, step=1.0)
            b.op("less_than", operands, out={"Out": again})

        b.op("while", {"Condition": again}, **self.sub_block(target, body, advance))


def check(statements, flag=True, steps=1):
    writer = Writer()
    writer.write(statements)
    # With x added, a result that cancels out is not held to its own rounding noise.
    outputs = [writer.b.op("elementwise_add", {"X": writer.pick(n), "Y": writer.x}) for n in (0, 2)]
    feed = {"x": floats(*SHAPE), "flag": np.array([flag]), "steps": np.array([steps])}
    assert_jit_matches_eager(writer.b.model(*outputs), feed)


@settings(QUICK, max_examples=25)
@given(st.lists(plain, min_size=4, max_size=8))
def test_broadcasts_layouts_and_writes_in_place(statements):
    check(statements)


@settings(QUICK, max_examples=20)
@given(
    st.lists(plain, max_size=2),
    blocks(plain | blocks(plain)),
    st.lists(plain, max_size=2),
    st.booleans(),
    st.integers(0, 3),
)
def test_branches_and_loops(before, block, after, flag, steps):
    check([*before, block, *after], flag, steps)


@pytest.mark.sweep
@settings(QUICK, max_examples=6)
@given(st.lists(st.sampled_from(list(IMAGE_LAYERS)), min_size=2, max_size=4))
def test_image_networks(layers):
    b, out = image_network(layers)
    assert_jit_matches_eager(b.model(out), {"x": floats(1, 3, 6, 5)})
