"""Dense layers whose weights are kept in both layouts."""

import pytest
from networks import text_network
from programs import Builder
from replay import assert_same
from table import floats, ints

import jaxexec
from jaxexec._backends.cpu_xla import tuning
from jaxexec._compiler import bucket_dispatch


@pytest.fixture(autouse=True)
def _small_weights_too(monkeypatch):
    monkeypatch.setattr(tuning, "MIN_DENSE_BYTES", 1)


def tied_layers(shape):
    """There and back through one weight, as in a language model whose head is its embedding."""
    b = Builder()
    weight = b.weight(5, 7)
    hidden = b.op("matmul_v2", {"X": b.input("x", shape), "Y": weight}, (*shape[:-1], 7))
    return b, weight, b.op("matmul_v2", {"X": hidden, "Y": weight}, shape, trans_y=True)


def has_weights_on_the_left(executor, rows):
    return f"f32[7,{rows}]" in executor._target.cache.values()[-1].compiled.as_text()


@pytest.mark.parametrize("shape", [(5,), (3, 5), (2, 16, 5), (33, 5), (2, 0, 5), (256, 5)])
def test_any_number_of_rows(shape):
    b, weight, out = tied_layers(shape)
    x, w = floats(*shape), b.weights[weight.name]
    assert_same(b.runner(out)(x=x)[0], x @ w @ w.T)


def test_both_layouts_follow_a_weight_that_is_set():
    b, weight, out = tied_layers((-1, 5))
    run, x, w = b.runner(out), floats(3, 5), floats(5, 7)
    run(x=x)
    run.scope.var(weight.name).get_tensor().set(w)
    assert_same(run(x=x)[0], x @ w @ w.T)
    assert has_weights_on_the_left(run.executor, 3)


def test_no_copy_is_made_past_the_limit(monkeypatch):
    monkeypatch.setattr(tuning, "MAX_DENSE_COPY_BYTES", 5 * 7 * 4 - 1)
    b, _, out = tied_layers((-1, 5))
    run = b.runner(out)
    run(x=floats(3, 5))
    assert not has_weights_on_the_left(run.executor, 3)


def test_a_wrong_width_raises():
    b, _, out = tied_layers((-1, -1))
    with pytest.raises(jaxexec.Error, match="matmul"):
        b.runner(out)(x=floats(5, 4))


def test_new_lengths_are_still_padded(monkeypatch):
    monkeypatch.setattr(bucket_dispatch, "MAX_EXACT_SHAPES", 1)
    b, features, _ = text_network()
    run, eager = b.runner(features), b.runner(features, mode="eager")
    for length in (3, 30, 17, 1):
        ids = ints(1, length, high=20)
        assert_same(run(ids=ids)[0], eager(ids=ids)[0])
    assert run.executor.cache_info().compiles == 2


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({"precision": "bfloat16"}, 2e-2), ({"place": [jaxexec.CPUPlace(0), jaxexec.CPUPlace(1)]}, 0)],
)
def test_with_other_options(options, tolerance):
    b, weight, out = tied_layers((-1, 5))
    x, w = floats(4, 5), b.weights[weight.name]
    assert_same(b.runner(out, **options)(x=x)[0], x @ w @ w.T, tolerance)
