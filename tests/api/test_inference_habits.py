"""The stand-in's executors, loaded layers and inner handles, called as Paddle's users call them."""

import importlib
import math
import shutil
import sys

import numpy as np
import pytest
from saved_models import MODELS, assert_close, files_of, recorded

import jaxexec
from jaxexec.inference import Config, create_predictor, helpers

BEFORE_TANH = {"desc": "tmp_0", "pir": "%10"}  # the second output of `branching` is the tanh of this


@pytest.fixture
def paddle(monkeypatch):
    """The stand-in, for the length of a test, with a global scope of its own."""
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    jaxexec.inference.install()
    with jaxexec.scope_guard(jaxexec.Scope()):
        yield importlib.import_module("paddle")
    for name in [name for name in sys.modules if name.partition(".")[0] == "paddle"]:
        del sys.modules[name]


def prefix_of(form):
    return str(MODELS / form / "branching/inference")


def test_an_executor_runs_a_loaded_model(paddle, form):
    static, (feed, expected) = paddle.static, recorded(form)
    executor = static.Executor(static.cpu_places()[0])
    assert executor.run(static.default_startup_program()) == []
    with static.program_guard(static.Program(), static.Program()):
        program, names, targets = static.io.load_inference_model(path_prefix=prefix_of(form), executor=executor)
    assert names == ["x", "ids"]
    assert_close(executor.run(program.clone(for_test=True), feed=feed, fetch_list=targets), expected)
    assert_close(executor.run(static.CompiledProgram(program, static.BuildStrategy()), [feed]), expected)
    block = program.global_block()
    (name,) = next(op for op in block.ops if op.type == "tanh").input_arg_names
    assert block.has_var(name) and not block.has_var("absent")
    assert_close(np.tanh(executor.run(program, feed, [block.var(name)])), expected[1:])
    with pytest.raises(jaxexec.ProgramError, match="is empty"):
        executor.run(feed=feed, fetch_list=targets)


def test_a_model_is_loaded_from_its_bytes(paddle, form):
    static, (feed, expected) = paddle.static, recorded(form)
    program, weights = map(static.load_from_file, files_of(form))
    program, executor = static.deserialize_program(program), static.Executor(paddle.CPUPlace())
    static.deserialize_persistables(program, weights, executor)
    assert_close(executor.run(program, feed), expected)


@pytest.mark.parametrize(
    "names", [{"params_filename": "w"}, {"model_filename": "a/__model__", "params_filename": "a/w"}]
)
def test_fluid_looks_in_the_folder(paddle, tmp_path, names):
    fluid, (feed, expected) = paddle.fluid, recorded("desc", "sequences")
    for source, name in zip([*files_of("desc", "sequences"), *files_of("desc")], ["__model__", "w", "other.pdmodel"]):
        shutil.copy(source, tmp_path / name)
    executor, words = fluid.executor.Executor(fluid.CPUPlace()), fluid.LoDTensor()
    program, (name,), targets = fluid.io.load_inference_model(dirname=str(tmp_path), executor=executor, **names)
    words.set(feed["words"], fluid.CPUPlace())
    words.set_lod([[0, 2, 3]])
    assert_close(executor.run(program, {name: words}, targets, return_numpy=False), expected)


def test_a_loaded_layer(paddle, form):
    layer, (feed, expected) = paddle.jit.load(prefix_of(form)), recorded(form)
    layer.eval()
    assert isinstance(layer, paddle.jit.TranslatedLayer) and not layer.training
    assert [spec.name for spec in layer._input_spec()] == ["x", "ids"]
    assert_close([output.numpy() for output in layer(paddle.to_tensor(feed["x"]), feed["ids"])], expected)
    assert sum(weight.size for weight in layer.parameters()) == 40
    with pytest.raises(ValueError, match="read-only"):
        layer.state_dict()["shift"][:] = 0
    for mistake, cause in [(layer, "a tensor for each"), (layer.train, "--train"), (layer.set_state_dict, "params=")]:
        with pytest.raises(jaxexec.Error, match=cause):
            mistake()


def test_a_layer_has_each_saved_method(paddle, tmp_path):
    feed, expected = recorded("desc")
    model = jaxexec.load(prefix_of("desc"))
    jaxexec.load(prefix_of("desc"), outputs=model.outputs[1].name).save(tmp_path)
    for file in files_of("desc"):
        shutil.copy(file, tmp_path / f"inference.both{file.suffix}")
    layer = paddle.jit.load(tmp_path / "inference")
    assert_close([layer(feed["x"], feed["ids"]).numpy()], expected[1:])
    assert_close(layer.both(feed["x"], feed["ids"]), expected)
    assert not hasattr(layer, "neither")
    layer = paddle.jit.load(tmp_path, model_filename="inference.both.pdmodel")
    assert_close(layer(feed["x"], feed["ids"]), expected)
    with pytest.raises(jaxexec.FileError, match="cannot find a model"):
        paddle.jit.load(tmp_path / "absent/inference")


def test_the_functions_round_a_layer(paddle):
    logits, functional = paddle.to_tensor([0.0, math.log(3), -1000.0]).unsqueeze(0), paddle.nn.functional
    assert_close([functional.softmax(logits + 1).numpy()], [np.float32([[0.25, 0.75, 0]])])
    assert_close([functional.sigmoid(logits).detach().numpy()], [np.float32([[0.5, 0.75, 0]])])
    assert paddle.argmax(logits, axis=1).numpy().tolist() == [1] and paddle.argmax(logits).numpy() == 1
    assert paddle.unsqueeze(logits, [2, 0]).shape == (1, 1, 3, 1)


def test_an_inner_handle_follows_the_runs(form):
    predictor, (feed, expected) = create_predictor(Config(prefix_of(form))), recorded(form)
    predictor.run([feed["x"], feed["ids"]])
    predictor.get_input_handle("x").copy_from_cpu(feed["x"] + 1)  # for the next run, not the last
    handle = predictor.get_output_handle(BEFORE_TANH[form])
    assert_close([np.tanh(handle.copy_to_cpu())], expected[1:])
    _, squashed = predictor.run([feed["x"] + 1, feed["ids"]])
    assert_close([np.tanh(handle.copy_to_cpu())], [squashed.numpy()])
    assert predictor.get_output_handle("linear_0.w_0").shape() == [3, 4]
    assert_close([predictor.get_output_handle("x").copy_to_cpu()], [feed["x"] + 1])


def test_an_inner_handle_is_not_filled_from_a_changed_input():
    predictor, (feed, _) = create_predictor(Config(prefix_of("desc"))), recorded("desc")
    predictor.run([feed["x"], feed["ids"]])
    feed["x"] += 1
    with pytest.raises(jaxexec.ProgramError, match="cannot be repeated"):
        predictor.get_output_handle("tmp_0")
    with pytest.raises(jaxexec.ProgramError, match="loops and branches"):
        predictor.get_output_handle("tmp_3")


def test_enable_use_gpu_without_the_plugin_stays_on_the_cpu(monkeypatch, caplog):
    monkeypatch.setattr(helpers, "is_compiled_with_cuda", lambda: False)
    config = Config(prefix_of("pir"))
    config.enable_use_gpu(100, 1)
    assert (config.use_gpu(), config.gpu_device_id(), config.memory_pool_init_size_mb()) == (False, 0, 100)
    assert "enable_use_gpu has no effect" in caplog.text
    assert create_predictor(config).model.executor.place == jaxexec.CPUPlace()


def test_a_model_is_converted_for_tensorrt_as_paddlex_does_it(paddle, form, tmp_path, monkeypatch):
    export, (feed, expected) = importlib.import_module("paddle.tensorrt.export"), recorded(form)
    settings = export.TensorRTConfig(inputs=[export.Input((feed["x"],) * 3)])
    assert all(hasattr(settings, name) for name in ("disable_ops", "ops_run_float", "workspace_size"))
    settings.precision_mode, settings.save_model_dir = export.PrecisionMode.FP16, str(tmp_path / "trt/inference")
    export.convert(prefix_of(form), settings)
    config = Config(f"{settings.save_model_dir}.json", f"{settings.save_model_dir}.pdiparams")
    paddle.inference.InternalUtils.disable_tensorrt_half_ops(config, {"conv2d"})
    assert_close(create_predictor(config).run([feed["x"], feed["ids"]]), expected)
    monkeypatch.setattr(jaxexec.inference.config, "may_use_cuda", lambda: True)
    config.enable_use_gpu(100, 0)
    assert "precision: float16" in config.summary()
    for source, cause in [(settings.save_model_dir, "overwrite"), (tmp_path / "absent", "cannot find a model")]:
        with pytest.raises(jaxexec.FileError, match=cause):
            export.convert(source, settings)
