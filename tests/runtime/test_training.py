"""A training step as a whole: one computation, its state, and what makes it compile again."""

import numpy as np
import pytest
from programs import Builder
from replay import Replay
from table import floats

import jaxexec

MODES = pytest.mark.parametrize("mode", ["jit", "eager"])
FORMATS = pytest.mark.parametrize("form", ["desc", "pir"])


@FORMATS
def test_a_step_without_kernels_is_one_computation_that_donates_its_state(form):
    replay = Replay("optimizers", "adam", form, native=False)
    plan = replay.executor.prepare(replay.program, replay.feed(), replay.record.fetch, scope=replay.scope)
    (segment,) = plan.segments
    assert not plan.host_steps
    updated = [name for name, value in replay.record.final.items() if (value != replay.record.state[name]).any()]
    assert segment.stablehlo.count("tf.aliasing_output") + segment.stablehlo.count("jax.buffer_donor") == len(updated)


@pytest.mark.parametrize(
    ("name", "form"), [("adam", "desc"), ("adam", "pir"), ("asgd", "pir"), ("sparse_adam", "desc")]
)
def test_a_new_learning_rate_or_step_count_compiles_nothing(name, form):
    replay = Replay("optimizers", name, form)
    (rate,) = (variable for variable in replay.record.state if variable.startswith("learning_rate"))
    losses, compiles = [replay.run()[0]], replay.executor.cache_info().compiles
    for value in (0.05, 0.0, 0.02):
        replay.scope.var(rate).get_tensor().set(np.full_like(replay.record.state[rate], value))
        losses += replay.run()
    assert losses[0] != losses[1] != losses[2] == losses[3]
    assert replay.executor.cache_info().compiles == compiles


@MODES
def test_a_step_that_raises_leaves_the_scope_as_it_was(mode):
    replay = Replay("optimizers", "sparse_adam", "desc", mode)
    replay.run()
    with pytest.raises(jaxexec.Error, match="out of range"):
        replay.run(x0=np.array([3, 1, 6, 0]))
    replay.run()
    replay.run()
    for variable, want in replay.record.final.items():
        np.testing.assert_allclose(replay.read(variable), want, rtol=1e-4, atol=1e-6)


@MODES
def test_a_startup_program_fills_the_scope(mode):
    b = Builder()
    weight, bias = b.var((50, 40), persistable=True), b.var((3,), persistable=True)
    b.op("gaussian_random", {}, out={"Out": weight}, shape=[50, 40], mean=1.0, std=0.5, dtype=5)
    b.op("fill_constant", {}, out={"Out": bias}, shape=[3], value=0.25, dtype=5)
    run = b.runner(mode=mode)
    run()
    drawn, filled = (np.array(run.scope.find_var(var.name).get_tensor()) for var in (weight, bias))
    np.testing.assert_allclose([drawn.mean(), drawn.std()], [1.0, 0.5], atol=0.06)
    assert filled.tolist() == [0.25] * 3


@MODES
def test_the_gradient_of_dropout_uses_the_forward_mask(mode):
    b = Builder()
    x = b.input("x", (200,))
    out, mask, grad = b.var(x.shape), b.var(x.shape, "uint8"), b.var(x.shape)
    options = {"dropout_prob": 0.5, "dropout_implementation": "upscale_in_train"}
    b.op("dropout", {"X": x}, out={"Out": out, "Mask": mask}, **options)
    b.op("dropout_grad", {"Mask": mask, "Out@GRAD": x}, out={"X@GRAD": grad}, **options)
    run = b.runner(out.name, grad.name, mode=mode)
    first, second = (run(x=floats(200, low=1)) for _ in range(2))
    np.testing.assert_array_equal(*first)
    np.testing.assert_array_equal(*second)
    assert (first[0] != second[0]).any()


@MODES
def test_small_steps_add_up_in_the_master_weight(mode):
    b = Builder()
    master, param = b.weight(2, low=1, high=1), b.var((2,), "float16", persistable=True)
    b.weights[param.name] = np.ones(2, "float16")
    inputs = {"Param": param, "MasterParam": master, "Grad": b.input("g", (2,), "float16")}
    inputs["LearningRate"] = b.weight(1, low=2**-13, high=2**-13)
    b.op("sgd", inputs, out={"ParamOut": param, "MasterParamOut": master}, multi_precision=True)
    run = b.runner(param.name, mode=mode)
    steps = [run(g=np.ones(2, "float16"))[0] for _ in range(4)]
    assert (steps[0].tolist(), steps[3].tolist(), steps[3].dtype) == ([1, 1], [1 - 2**-11] * 2, np.float16)
