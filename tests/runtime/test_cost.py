"""Preparing costs no more than the program grows, and weights are not copied for each fetch list."""

import itertools
import sys

import numpy as np
import pytest
from programs import Builder, Var
from replay import assert_same
from table import floats

import jaxexec
from jaxexec._backends.cpu_xla import pieces


def integer(b, value):
    return b.op("fill_constant", {}, (1,), kind="int64", shape=[1], dtype=3, value=float(value))


def loop(b, x, steps, step):
    """The result of `x = step(x)` done `steps` times."""
    carried, count = b.op("assign", {"X": x}), integer(b, 0)
    again = b.op("less_than", {"X": count, "Y": steps}, kind="bool")
    outer = b.block
    inner = b.block = b.message.blocks.add(idx=len(b.message.blocks), parent_idx=outer.idx)
    b.op("assign", {"X": step(carried)}, out={"Out": carried})
    b.op("increment", {"X": count}, out={"Out": count}, step=1.0)
    b.op("less_than", {"X": count, "Y": steps}, out={"Out": again})
    b.block = outer
    b.op("while", {"Condition": again}, out={"Out": [carried]}, sub_block=inner.idx)
    return carried


def nested_loops(b, x, steps, depth):
    return loop(b, x, steps, lambda x: nested_loops(b, x, steps, depth - 1)) if depth else b.op("tanh", {"X": x})


def loops_in_a_row(b, x, steps, count):
    for _ in range(count):
        x = nested_loops(b, x, steps, 1)
    return x


def dense_layers(b, x, steps, count):
    for _ in range(count):
        x = b.op("tanh", {"X": b.linear(x, 4)})
    return x


def convolutions(b, x, steps, count):
    x = b.op("reshape2", {"X": x}, (1, 2, 2, 2), shape=[1, 2, 2, 2])
    for _ in range(count):
        x = b.op("elementwise_add", {"X": x, "Y": b.op("relu", {"X": b.conv(x, 2)})})
    return x


def counted_up(b, number, count):
    for _ in range(count):
        number = b.op("scale", {"X": number}, kind="int64", bias=1.0)
    return number


def window_after_a_long_sum(b, x, steps, count):
    """`x[steps : steps + 1]`, where the start has gone down and come up again."""
    start = counted_up(b, b.op("scale", {"X": steps}, kind="int64", bias=-float(count)), count)
    bounds = {"StartsTensor": start, "EndsTensor": counted_up(b, start, 1)}
    return b.op("slice", {"Input": x, **bounds}, (1, 4), axes=[0])


def build(network, size):
    b = Builder()
    return b, network(b, b.input("x", (2, 4)), b.input("steps", (1,), "int64"), size)


def calls_to_prepare(network, size):
    """The Python calls that the passes make. Unlike a time, their number is the same on any machine."""
    b, result = build(network, size)
    program, executor, calls = b.program(), jaxexec.Executor(jaxexec.CPUPlace()), itertools.count()
    sys.setprofile(lambda *_: next(calls))
    try:
        executor._prepared(program, {"x": None, "steps": None}, [result.name])
    finally:
        sys.setprofile(None)
    return next(calls)


@pytest.mark.parametrize(
    ("network", "size"),
    [(nested_loops, 6), (loops_in_a_row, 10), (dense_layers, 30), (convolutions, 20), (window_after_a_long_sum, 100)],
)
def test_four_times_the_program_takes_at_most_five_times_the_work(network, size):
    calls_to_prepare(network, 1)  # the first also pays for imports
    assert calls_to_prepare(network, 4 * size) <= 5 * calls_to_prepare(network, size)


def test_a_chain_may_be_longer_than_the_recursion_limit():
    b, result = build(window_after_a_long_sum, sys.getrecursionlimit() + 100)
    assert_same(b.runner(result)(x=floats(2, 4), steps=np.array([1]))[0], floats(2, 4)[1:])


def test_loops_run_at_the_greatest_depth_that_loads():
    b, result = build(nested_loops, 31)
    assert_same(b.runner(result)(x=floats(2, 4), steps=np.array([1]))[0], np.tanh(floats(2, 4)))


def prepared_weights(b, executor, scope, *fetches):
    return list(executor._prepared(b.program(), {"x": None}, fetches).inputs({"x": b.x}, scope, True).values())[:-1]


def wide_convolutions(count):
    b = Builder()
    layers, b.x = [b.input("x", (1, 48, 24, 24))], floats(1, 48, 24, 24)
    for _ in range(count):
        layers.append(b.op("tanh", {"X": b.conv(layers[-1], 48)}))
    return b, layers[1:]


def test_fetch_lists_share_the_prepared_weights():
    b, (first, last) = wide_convolutions(2)
    executor, scope = jaxexec.Executor(jaxexec.CPUPlace()), b.scope()
    alone, both = (prepared_weights(b, executor, scope, *fetches) for fetches in ([last], [first, last]))
    assert alone and set(map(id, alone)) == set(map(id, both))


def test_a_long_computation_is_compiled_in_pieces_that_give_the_same(monkeypatch, on_xla):
    b, result = build(dense_layers, 12)
    weight = next(iter(b.weights))
    b.op("scale", {"X": Var(weight, (4, 4))}, out={"Out": Var(weight, (4, 4))}, scale=0.5)
    feed = {"x": floats(2, 4), "steps": np.array([1])}
    monkeypatch.setattr(pieces, "LONGEST_WHOLE", 8)
    monkeypatch.setattr(pieces, "LONGEST_PIECE", 4)
    jit, eager = b.runner(result, place=jaxexec.CPUPlace()), b.runner(result, mode="eager")
    for _ in range(3):
        assert_same(jit(**feed)[0], eager(**feed)[0])
    (segment,) = jit.executor.prepare(b.program(), feed, [result], jit.scope).segments
    assert segment.hlo.count(" call(") == 3
