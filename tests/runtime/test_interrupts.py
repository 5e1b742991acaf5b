"""Signals during a long call of the native kernels."""

import contextlib
import signal

import jax
import numpy as np
import pytest
from programs import Builder

from jaxexec._compiler import executable

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="this system has no timer that signals")

SIDE = 512  # at which a call takes seconds


def network(size, is_mixed=False, **options):
    """XLA runs a call on the caller's thread, unless it has much to compute itself."""
    b = Builder()
    x = b.conv(b.input("x", (1, 1, *size)), 64, 1)
    for _ in range(150):
        x = b.conv(x, 64)
    x = b.conv(x, 1, 1)
    return b.model(b.op("asinh", {"X": x}) if is_mixed else x, **options)


def image(side):
    return np.random.default_rng(0).random((1, 1, side, side), "float32")


@contextlib.contextmanager
def signalled_in_calls(handler, monkeypatch):
    """Yields a list of what each call of an executable gave: its results, or its error."""
    own, outcomes = jax.stages.Compiled.__call__, []

    def run(*args):
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            outcomes.append(own(*args))
        except (RuntimeError, ValueError) as error:
            outcomes.append(error)
            raise
        return outcomes[-1]

    before = signal.signal(signal.SIGALRM, lambda *_: handler())
    try:
        with monkeypatch.context() as patch:
            patch.setattr(jax.stages.Compiled, "__call__", run)
            yield outcomes
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def assert_stopped(outcome):
    with pytest.raises((RuntimeError, ValueError), match="the call was interrupted"):
        if isinstance(outcome, Exception):
            raise outcome
        jax.block_until_ready(outcome)


def raising(error):
    def handler():
        raise error

    return handler


@pytest.mark.parametrize("threads", [1, None])
def test_a_handler_that_raises_stops_the_kernels_and_the_model_goes_on(threads, monkeypatch):
    model = network((-1, -1), threads=threads)
    (before,) = model(image(8))
    for error in KeyboardInterrupt(), RuntimeError("time is up"), ValueError("time is up"), SystemExit(1):
        with signalled_in_calls(raising(error), monkeypatch) as outcomes, pytest.raises(type(error)) as raised:
            model(image(SIDE))
        assert raised.value is error
        (outcome,) = outcomes  # so it was not tried again
        assert_stopped(outcome)
        np.testing.assert_array_equal(model(image(8))[0], before)


@pytest.mark.parametrize("is_mixed", [False, True])
def test_so_does_it_in_code_for_one_shape_on_any_thread(is_mixed, monkeypatch):
    model = network((SIDE, SIDE), is_mixed)
    with signalled_in_calls(raising(KeyboardInterrupt), monkeypatch) as outcomes, pytest.raises(KeyboardInterrupt):
        model(image(SIDE))
    assert_stopped(*outcomes)


def test_a_stopped_call_does_not_stop_the_next_ones_of_its_shape(monkeypatch):
    """From the third on, they take the fast path. The last ones must not be given a word that says to stop."""
    model, x = network((16, 16), is_mixed=True), image(16)
    (want,), *_ = (model(x) for _ in range(4))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(executable, "ready", lambda _: raising(KeyboardInterrupt)())
        model(x)
    for _ in range(2):
        np.testing.assert_array_equal(model(x)[0], want)


def test_a_handler_that_returns_runs_during_the_call_and_may_call_a_model(monkeypatch):
    model, seen = network((-1, -1), threads=1), []
    small, large = (model(image(side))[0] for side in (8, 192))

    def handler():
        if not seen:
            seen.append(len(outcomes))
            seen.append(model(image(8))[0])

    with signalled_in_calls(handler, monkeypatch) as outcomes:
        np.testing.assert_array_equal(model(image(192))[0], large)
    assert seen[0] == 0
    np.testing.assert_array_equal(seen[1], small)
