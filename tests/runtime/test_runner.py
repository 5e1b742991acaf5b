"""Every way to run a program is one: each gets the fast path, the repair after Ctrl-C, and prepared weights."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import jax
import jax.extend.core
import numpy as np
import pytest
from programs import Builder

import jaxexec
from jaxexec._backends.cpu_native.packing import Packed
from jaxexec._formats.saved_model import parse_program
from jaxexec._runtime.fast_path import FastPath
from jaxexec._runtime.schedule import Schedule
from jaxexec.inference.predictor import Engine, Predictor
from jaxexec.training._dynamic_functions import Function
from jaxexec.training._dynamic_programs import Subgraph


def dense_layer():
    b = Builder()
    b.op("feed", {"X": b.var((), name="feed")}, out={"Out": (x := b.input("x", (-1, 8)))}, col=0)
    return b, b.linear(x, 5)


def by_model(b, out):
    return (lambda model: lambda x: model(x)[0])(b.model(out))


def by_executor(b, out):
    return (lambda run: lambda x: run(x=x)[0])(b.runner(out))


def by_predictor(b, out):
    return (lambda predictor: lambda x: predictor.run([x])[0])(Predictor(Engine(b.model(out))))


def by_to_static(b, out):
    source = parse_program(b.message.SerializeToString())
    subgraph = Subgraph(source, ["x", *b.weights], [None] * 3, [out.name], [None], [True], [])
    function = Function(subgraph, [], (1, 2), jaxexec.Executor()._target)
    return lambda x: function.run([x, *b.weights.values()].__getitem__, None).outputs[0]


WAYS = pytest.mark.parametrize("way", [by_model, by_executor, by_predictor, by_to_static])


@WAYS
@pytest.mark.parametrize("rows", [[1] * 5, [4, 4, 2, 9, 1]])
def test_a_repeated_shape_takes_the_fast_path_and_with_native_kernels_any_does(way, rows):
    b, out = dense_layer()
    run, (weight, bias) = way(b, out), b.weights.values()
    inputs = [b.random.uniform(-1, 1, (count, 8)).astype("float32") for count in rows]
    with mock.patch.object(Schedule, "run", autospec=True, side_effect=Schedule.run) as by_steps:
        results = [run(x) for x in inputs]
    assert by_steps.call_count == (2 if rows[0] == 1 and way is not by_to_static else 1)  # it frees every axis
    np.testing.assert_allclose(np.concatenate(results), np.concatenate(inputs) @ weight + bias, atol=1e-5)


@WAYS
def test_an_interrupt_leaves_jax_usable(way):
    def interrupted(*_):
        jax.extend.core.set_current_trace(None).__enter__()  # as when Ctrl-C arrives inside one of JAX's ops
        raise KeyboardInterrupt

    b, out = dense_layer()
    run, x = way(b, out), np.ones((4, 8), "float32")
    with mock.patch.object(Schedule, "run", interrupted), pytest.raises(KeyboardInterrupt):
        run(x)
    assert jax.lax.neg(1) == -1
    assert run(x).shape == (4, 5)


def test_a_fast_path_follows_its_scope_and_keeps_no_weight_alive():
    b, out = dense_layer()
    program, executor, x = b.program(), jaxexec.Executor(), np.zeros((1, 8), "float32")
    (_, bias), scopes = b.weights, [b.scope(), b.scope()]
    for value in range(8):
        scope = scopes[value % 2]
        scope.var(bias).get_tensor().set(np.full(5 if value < 6 else 1, value, "float32"))
        np.testing.assert_array_equal(executor.run(program, {"x": x}, [out], scope=scope)[0], np.full((1, 5), value))
    held = weakref.ref(scope.find_var(next(iter(b.weights))).held)
    del scope, scopes
    gc.collect()
    assert held() is None


def test_a_result_shares_no_memory_with_a_feed_or_another_result():
    b = Builder()
    x = b.input("x", (1 << 16,))
    run, given = b.runner(*(b.op("scale", {"X": x}, scale=1.0) for _ in range(2))), jax.numpy.zeros(1 << 16, "float32")
    for feed in [given] * 4 + [np.asarray(given)] * 4:
        first, second = run(x=feed)
        first += 1
        assert not second.any() and not np.asarray(feed).any()


def test_a_step_takes_over_no_buffer_that_a_fast_path_is_reading():
    """XLA would deadlock, if each call got hold of one buffer first."""
    b = Builder()
    weight = b.weight(4)
    out = b.op("elementwise_mul", {"X": b.input("x", (4,)), "Y": weight})
    read, x, before = b.runner(out), np.ones(4, "float32"), b.weights[weight.name]
    b.op("scale", {"X": weight}, out={"Out": weight}, scale=2.0)
    step, own, survived = partial(jaxexec.Executor().run, b.program(), scope=read.scope), FastPath.__call__, []

    def call(path, feed, weights, key):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(step).result()
        survived.append(not any(weight.is_deleted() for weight in weights.values()))
        return own(path, feed, weights, key)

    step(), step(), read(x=x), read(x=x)
    with mock.patch.object(FastPath, "__call__", call):
        np.testing.assert_array_equal(read(x=x)[0], 4 * before)
    assert survived == [True]


def with_state():
    """A dense layer whose results add up in a variable."""
    b, out = dense_layer()
    total = b.weight(1, 5)
    b.op("elementwise_add", {"X": total, "Y": out}, out={"Out": total})
    return b, total


def test_a_program_that_writes_one_variable_still_packs_the_others():
    b, total = with_state()
    run, (weight, bias, start), x = b.runner(total), b.weights.values(), np.ones((1, 8), "float32")
    for count in 1, 2, 3:
        np.testing.assert_allclose(run(x=x)[0], start + count * (x @ weight + bias), atol=1e-5)
    assert [isinstance(run.scope.find_var(name).held, Packed) for name in b.weights] == [True, False, False]


def test_a_variable_that_is_set_before_every_step_is_no_longer_packed():
    b, total = with_state()
    run, (_, bias, want), x = b.runner(total), b.weights.values(), np.ones((1, 8), "float32")
    variable, packed = run.scope.find_var(next(iter(b.weights))), []
    for value in range(7):
        variable.get_tensor().set(np.full((8, 5), value, "float32"))
        want = want + 8 * value + bias
        np.testing.assert_allclose(run(x=x)[0], want, rtol=1e-5)
        packed.append(isinstance(variable.held, Packed))
    assert packed == [True] * 4 + [False] * 3
