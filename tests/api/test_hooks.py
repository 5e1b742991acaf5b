"""Hooks see the ops and values that the program wrote, in both modes."""

import numpy as np
import published_models
import pytest
from networks import counted_loop, image_network
from programs import Builder
from replay import assert_same
from table import floats

import jaxexec
from jaxexec import demo, inference


def seen_by(runner, call, **options):
    seen = {}
    runner.register_output_hook(lambda op, values: seen.update(values), **options)
    call()
    return seen


def assert_same_in_both_modes(folder, x):
    models = [jaxexec.load(folder, mode=mode) for mode in ("jit", "eager")]
    compiled, reference = (seen_by(model, lambda model=model: model(x), ops=["conv2d"]) for model in models)
    assert reference and compiled.keys() == reference.keys()
    for name, want in reference.items():
        assert_same(compiled[name], want, name=name)


def test_a_convolution_is_seen_before_folding_and_in_its_own_layout():
    assert_same_in_both_modes(demo.folder(), demo.samples().images[:2])


@pytest.mark.published
def test_the_convolutions_of_a_published_model():
    assert_same_in_both_modes(published_models.folder("ocr_cls"), floats(1, 3, 48, 192))


def test_every_op_is_seen_in_order_with_its_variables(mode):
    b, out = image_network(["normalized"])
    run, calls = b.runner(out, mode=mode), []
    run.executor.register_input_hook(lambda op, values: calls.append((op.type, op.index, set(values))))
    run(x=floats(1, 3, 4, 4))
    ops = b.message.blocks[0].ops
    assert calls == [(op.type, n, {name for slot in op.inputs for name in slot.arguments}) for n, op in enumerate(ops)]


def test_a_returned_dict_replaces_values_until_the_hook_is_removed(mode):
    b = Builder()
    x = b.input("x", (2,))
    run = b.runner(b.op("elementwise_add", {"X": b.op("relu", {"X": x}), "Y": x}), mode=mode)
    before = run.executor.register_input_hook(lambda op, values: {"x": values["x"] * 10}, ops="relu")
    assert run(x=[1, 2])[0].tolist() == [11, 22]
    after = run.executor.register_output_hook(lambda op, values: {op.outputs[0]: [7, 7]}, ops=["relu"])
    assert run(x=[1, 2])[0].tolist() == [8, 9]
    before.remove(), after.remove()
    assert run(x=[1, 2])[0].tolist() == [2, 4]


def test_a_hook_added_to_a_warm_model_is_called():
    model, images = jaxexec.load(demo.folder()), demo.samples().images[:1]
    model(images), model(images)
    assert len(seen_by(model, lambda: model(images), ops=["softmax"])) == 1


def test_a_hook_runs_on_each_trip_of_a_loop(mode):
    b, doubled = counted_loop(lambda b, x: b.op("scale", {"X": x}, scale=2.0), (1,))
    run, trips = b.runner(doubled, mode=mode), []
    run.executor.register_output_hook(
        lambda op, values: trips.append((op.block, *values[op.outputs[0]])), ops=["scale"]
    )
    assert run(x=[1], steps=[3])[0].tolist() == [8]
    assert trips == [(1, 2), (1, 4), (1, 8)]


def test_a_predictor_takes_paddles_kind_of_hook():
    predictor, seen = inference.create_predictor(inference.Config(str(demo.folder()))), []
    predictor.register_output_hook(lambda op_type, name, tensor: seen.append((op_type, tensor.numpy())))
    (probabilities,) = predictor.run([demo.samples().images[:1]])
    assert seen[0][0] == "conv2d" and np.array_equal(seen[-1][1], probabilities)


def test_what_a_hook_raises_reaches_the_caller():
    model = jaxexec.load(demo.folder())
    model.register_input_hook(lambda op, values: values["absent"], ops=["conv2d"])
    with pytest.raises(KeyError, match="absent"):
        model(demo.samples().images[:1])


def test_check_nan_inf_names_the_first_op(mode):
    b = Builder()
    run = b.runner(
        b.op("exp", {"X": b.op("log", {"X": b.op("scale", {"X": b.input("x", (2,))}, bias=1.0)})}),
        mode=mode,
        check_nan_inf=True,
    )
    assert_same(run(x=[0, 1])[0], np.float32([1, 2]))
    with pytest.raises(jaxexec.Error, match=r"log \(block 0, op 1\): it wrote 1 NaN"):
        run(x=[0, -2])
