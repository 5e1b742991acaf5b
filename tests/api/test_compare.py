import os

import numpy as np
import pytest
from networks import image_network
from programs import Builder
from saved_models import MODELS, recorded
from table import floats

import jaxexec
from jaxexec import demo
from jaxexec._api.comparison.report import differences
from jaxexec._core.values import Ragged
from jaxexec._passes import fold_batch_norm
from jaxexec.cli import main

FEED = {"x": floats(1, 3, 6, 6)}


@pytest.fixture
def faulty_fold(monkeypatch):
    """The pass that folds a batch norm into its convolution forgets the norm's bias."""
    step = fold_batch_norm._step

    def forgetful(*args):
        found = step(*args)
        return found and (found[0], {name: arg for name, arg in found[1].items() if name != "bias"})

    monkeypatch.setattr(fold_batch_norm, "_step", forgetful)


def index_of(builder, op_type):
    return [op.type for op in builder.block.ops].index(op_type)


def test_a_sound_model_agrees(form):
    model = jaxexec.load(MODELS / form / "branching")
    report = jaxexec.compare(model, recorded(form)[0])
    assert report.ok and report.first_mismatch is None and str(report).startswith("jit and eager agree")
    assert list(report.outputs) == [output.name for output in model.outputs]
    assert list(report.seconds) == ["jit", "eager"] and min(report.seconds.values()) > 0


def test_a_fault_in_a_pass_is_traced_to_its_op(faulty_fold):
    b, out = image_network(["exponential", "residual", "normalized", "exponential", "residual", "softmax"])
    model = b.model(out)
    found = jaxexec.compare(model, FEED).first_mismatch
    assert (found.type, found.block, found.index) == ("batch_norm", 0, index_of(b, "batch_norm"))
    assert found.difference.error > 0.1


def test_hooks_would_hide_that_fault(faulty_fold):
    b, out = image_network(["normalized"])
    model = b.model(out, native=False)  # the native backend folds a batch norm that stands alone too
    model.register_output_hook(lambda op, values: None)
    np.testing.assert_allclose(model(**FEED)[0], b.model(out, mode="eager")(**FEED)[0], atol=1e-5)
    with pytest.raises(AssertionError, match=r"(?s)DIFFER.*first mismatch: batch_norm \(block 0"):
        jaxexec.testing.assert_jit_matches_eager(model, FEED)


def test_a_variable_that_is_overwritten_later_is_probed_where_it_went_wrong(faulty_fold):
    b, out = image_network(["normalized"])
    for _ in range(3):
        b.op("scale", {"X": out}, out={"Out": out}, scale=2.0)
    assert jaxexec.compare(b.model(out), FEED).first_mismatch.type == "batch_norm"


def test_state_is_compared_and_left_as_it_was():
    b = Builder()
    total = b.weight(3)
    b.op("elementwise_add", {"X": total, "Y": b.input("x", (3,))}, out={"Out": total})
    scope = b.scope()
    report = jaxexec.compare(b.program(), {"x": floats(3)}, scope=scope)
    assert report.ok and list(report.outputs) == [total.name]
    np.testing.assert_array_equal(scope.find_var(total.name).get_tensor(), b.weights[total.name])


def test_both_sides_draw_the_same_numbers_and_leave_the_stream_alone():
    b = Builder()
    model = b.model(b.op("dropout", {"X": b.input("x", (64,))}, dropout_prob=0.5, is_test=False))
    jaxexec.seed(3)
    (expected,) = model(floats(64))
    jaxexec.seed(3)
    assert jaxexec.compare(model, {"x": floats(64)}).ok
    np.testing.assert_array_equal(model(floats(64))[0], expected)


ONE = np.ones(2, "float32")


@pytest.mark.parametrize(
    ("got", "wanted", "verdict"),
    [
        (ONE + np.float32(5e-5), ONE, True),
        (ONE + np.float32(5e-4), ONE, "largest error 0.0005"),
        (ONE * np.nan, ONE * np.nan, True),
        (ONE * np.inf, ONE * np.inf, True),
        (ONE * np.nan, ONE, "on one side only"),
        (np.float32([2, -1e38]), np.float32([1, -1e38]), "largest error 1,"),
        (np.array([2**60 + 1]), np.array([2**60]), "largest error 1,"),
        (np.array(True), np.array(False), "largest error 1,"),
        (ONE[:1], ONE, "shape (1,)"),
        (ONE.astype("float64"), ONE, "dtype float64"),
        (Ragged.of(ONE, [[0, 2]]), Ragged.of(ONE, [[0, 1, 2]]), "LoD [[0, 2]]"),
        ([ONE, ONE], [ONE, -ONE], "largest error 2,"),
        ([ONE], [ONE, ONE], "length 1"),
        (["a"], ["b"], "value a"),
    ],
)
def test_what_counts_as_a_difference(got, wanted, verdict):
    found = differences(["v"], [got], [wanted], None)["v"]
    assert found.ok if verdict is True else not found.ok and verdict in str(found)


def test_the_command_fails_on_a_mismatch(capsys, request, tmp_path):
    np.save(tmp_path / "images.npy", demo.samples().images[:4])
    line = ["compare", str(demo.folder()), "--input", str(tmp_path / "images.npy")]
    assert main(line) == 0
    request.getfixturevalue("faulty_fold")
    assert main(line) == 1 and "first mismatch: batch_norm" in capsys.readouterr().out


def test_wrong_arguments_are_refused(monkeypatch, tmp_path):
    b = Builder()
    model, feed = b.model(b.op("relu", {"X": b.input("x", (2,))})), {"x": ONE}
    monkeypatch.setenv("JAXEXEC_PADDLE_PYTHON", str(tmp_path / "python"))
    for arguments, options, message in [
        (("folder", feed), {}, "expected a Model or a Program"),
        ((model, ONE), {}, "feed must be a dict"),
        ((model, {"y": ONE}), {}, "no input 'y'"),
        ((model.program, feed), {}, "fetch_list"),
        ((model, feed), {"against": "onnx"}, "against must be"),
        ((model, feed), {"against": "paddle"}, "Install paddlepaddle"),
    ]:
        with pytest.raises(jaxexec.Error, match=message):
            jaxexec.compare(*arguments, **options)


@pytest.fixture
def paddle_for(monkeypatch):
    def choose(form):
        variable = "PADDLE3_PYTHON" if form == "pir" else "PADDLE2_PYTHON"
        if variable not in os.environ:
            pytest.skip(f"set {variable} to a Python that has Paddle")
        monkeypatch.setenv("JAXEXEC_PADDLE_PYTHON", os.environ[variable])

    return choose


@pytest.mark.paddle
def test_paddle_agrees(form, paddle_for):
    paddle_for(form)
    report = jaxexec.compare(jaxexec.load(MODELS / form / "branching"), recorded(form)[0], against="paddle")
    assert report.ok and report.seconds["paddle"] > 0


@pytest.mark.paddle
def test_paddle_agrees_on_sequences(paddle_for):
    paddle_for("desc")
    feed = {"words": jaxexec.create_lod_tensor([[1, 0], [4]], [[2, 1]])}
    assert jaxexec.compare(jaxexec.load(MODELS / "desc/sequences"), feed, against="paddle").ok


@pytest.mark.paddle
def test_paddle_finds_the_faulty_op(paddle_for, faulty_fold):
    paddle_for("pir")
    model, feed = jaxexec.load(demo.folder()), {"image": demo.samples().images[:1]}
    found = jaxexec.compare(model, feed, against="paddle").first_mismatch
    norms = [op.origin for op in model.program._source.ops() if op.type.startswith("batch_norm")]
    assert (found.type, found.index) == (norms[0].type, norms[0].index)
