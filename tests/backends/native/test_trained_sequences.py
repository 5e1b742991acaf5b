"""Trained recurrent layers, CTC, cross entropy and dropout, beyond what the rows of `sequence_cases.py` compare."""

from dataclasses import replace

import numpy as np
import pytest
from calls import Call, Together, draws
from native_cases import FEEDS, dense, row
from native_fixtures import instruction_sets, kernels  # noqa: F401
from sequence_cases import ctc, lengths, trained
from test_indexing import SIZES, primitives_of
from test_lowerings import feed, traces

from jaxexec._backends.cpu_native.lowerings.table import LOWERINGS
from jaxexec._core.ir import Origin


def both(calls, **sizes):
    """As the rules compute them and as the kernels do, and the feed."""
    random = np.random.RandomState(0)
    drawn = [one for call in calls for one in draws(call, random)]
    for number, one in enumerate(drawn):  # each op then has a key of its own
        one.ops[:] = [replace(op, origin=Origin(op.name, number, index)) for index, op in enumerate(one.ops)]
    return (
        Together(drawn, FEEDS),
        Together(drawn, FEEDS, rewritten=True, native=True),
        list(feed(SIZES | sizes, random)),
    )


def with_results(grad):
    """The gradient's call, and one that gives the forward op's outputs and last states."""
    args = grad.args["reserve"].args
    return [grad, Call("native.rnn", results=(1, 0, len(args["pre_state"])), **args)]


@pytest.mark.parametrize(
    ("mode", "directions", "options"),
    [
        ("LSTM", 2, {"dropout_prob": 0.3, "sequence_length": lengths(14)}),
        ("GRU", 2, {"sequence_length": lengths(14), "hidden": 70}),
        ("RNN_RELU", 1, {"dropout_prob": 0.5, "seed": 3}),
    ],
)
def test_trained_layers_leave_xla_nothing_and_are_as_the_rules(mode, directions, options, instruction_sets):
    calls = with_results(trained(mode, 2, directions, native=False, **options))
    plain, native, arrays = both(calls, n=9)
    assert primitives_of(traces(native, arrays)) == ["ffi_call"]
    want = plain.run(arrays)
    for isa in instruction_sets():
        assert not plain.differences(both(calls, n=9)[1].run(arrays), want), isa


@pytest.mark.sweep
@pytest.mark.parametrize("op", ["native.rnn", "native.rnn_grad"])
def test_either_pass_of_a_trained_layer_may_be_left_to_xla(op, kernels, monkeypatch):
    plain, native, arrays = both([trained("GRU", 2, 1, native=False, dropout_prob=0.3)])
    monkeypatch.delitem(LOWERINGS, op)
    assert "scan" in primitives_of(traces(native, arrays))
    assert not plain.differences(native.run(arrays), plain.run(arrays))


def test_threads_that_share_each_step_of_a_large_layer_give_the_same(kernels):
    grad = trained("GRU", 1, 2, native=False, hidden=450)
    for matrix in grad.args["weight_list"][:4]:
        matrix.args["scale"] = 0.15
    plain, native, arrays = both(with_results(grad), h=3)
    assert not plain.differences(native.run(arrays), plain.run(arrays))


def test_bfloat16_reaches_the_products_over_all_steps(kernels, every_rewrite):
    if not kernels.dot_of("bfloat16"):
        pytest.skip("this CPU has no bfloat16")
    plain, _, arrays = both([trained("LSTM", 1, 1, native=False)])
    narrow = Together(plain.calls, FEEDS, rewritten=True, native=True, precision="bfloat16")
    with kernels.profiling() as timings:
        got = list(map(np.asarray, narrow.run(arrays)))
    assert {timing.kernel for timing in timings if timing.kernel.startswith("matmul")} == {"matmul_bfloat16"}
    for one, want in zip(got, plain.run(arrays), strict=True):
        assert np.linalg.norm(one - want) < 0.03 * np.linalg.norm(want)


def test_each_dropout_draws_from_the_key_of_its_own_op(kernels):
    plain, native, arrays = both([Call("dropout", results=(0, 1), x=dense(), p=0.5)] * 2)
    masks = native.run(arrays)
    assert primitives_of(traces(native, arrays)) == ["ffi_call"]
    assert not plain.differences(masks, plain.run(arrays))
    assert 0.4 < np.mean(masks[0] == masks[1]) < 0.6


@pytest.mark.sweep
def test_ctc_keeps_its_precision_over_many_frames(kernels):
    """The reference is the rule in float64."""
    call = ctc(37, 20.0, results=(1, 1))
    call.args["logits_length"] = np.int64([400, 399])
    _, native, arrays = both([call], h=400)
    call.args["logits"] = Call("cast", x=call.args["logits"], dtype=np.dtype("float64"))
    (loss, grad), (exact_loss, exact_grad) = native.run(arrays), both([call])[0].run(arrays)
    np.testing.assert_allclose(loss, exact_loss, rtol=1e-6)
    np.testing.assert_allclose(grad, exact_grad, atol=2e-4)


def with_args(call, **args):
    call.args |= args
    return call


@pytest.mark.parametrize("bad", [37, -2, 2**32 + 1])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: Call("cross_entropy_with_softmax", results=(0, 1), logits=row, label=x), "a label is out of range"),
        (lambda x: Call("nll_loss", x=row, label=x), "a label is out of range"),
        (lambda x: Call("embedding_grad", x=x, weight=np.ones((37, 37), "float32"), out_grad=row), "an index is out"),
        (lambda x: with_args(ctc(37), logits_length=x), "a length is out of range"),
        (lambda x: with_args(ctc(37), labels_length=x), "a length is out of range"),
        (lambda x: with_args(ctc(37), label=x[:, None], labels_length=np.int64([1, 1])), "out of range of the classes"),
    ],
)
def test_a_label_or_a_length_that_is_out_of_range_fails(make, message, bad, kernels):
    _, native, arrays = both([make(np.int64([1, bad]))])
    with pytest.raises(AssertionError, match=message):
        native.run(arrays)
