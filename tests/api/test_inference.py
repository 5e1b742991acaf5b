"""`jaxexec.inference`, called as Paddle Inference's clients call it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from saved_models import MODELS, assert_close, files_of, recorded, run_python

import jaxexec
from jaxexec import demo, inference
from jaxexec.errors import FeedError, OpError, PlaceError, ProgramError
from jaxexec.inference import Config, DataType, create_predictor, fluid


def through_handles(predictor, feed):
    for name, value in feed.items():
        handle = predictor.get_input_handle(name)
        handle.reshape(value.shape)
        handle.copy_from_cpu(value)
    predictor.run()
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


def from_buffers(program, weights):
    config, program, weights = Config(), program.read_bytes(), weights.read_bytes()
    config.set_model_buffer(program, len(program), weights, len(weights))
    assert config.model_from_memory()
    return config


def one_by_one(program, weights):
    config = Config()
    config.set_prog_file(str(program))
    config.set_params_file(str(weights))
    return Config(config)


@pytest.fixture
def predictor():
    return create_predictor(Config(MODELS / "pir/branching"))


@pytest.mark.parametrize(
    "configure",
    [
        Config,
        lambda p, _: Config(str(p.parent)),
        lambda p, _: Config(str(p.parent), "inference"),
        from_buffers,
        one_by_one,
    ],
)
def test_every_way_to_name_a_model(configure, form):
    feed, expected = recorded(form)
    assert_close(through_handles(create_predictor(configure(*files_of(form))), feed), expected)


def test_run_takes_and_returns_lists(predictor):
    feed, expected = recorded("pir")
    assert_close([output.numpy() for output in predictor.run([feed["x"], feed["ids"]])], expected)


def test_handles_describe_and_copy(predictor):
    feed, expected = recorded("pir")
    x, ids = map(predictor.get_input_handle, predictor.get_input_names())
    out = predictor.get_output_handle(predictor.get_output_names()[0])
    assert (x.shape(), x.type(), ids.type()) == ([-1, 3], DataType.FLOAT32, DataType.INT64)
    x.copy_from_cpu(feed["x"])
    ids.share_external_data(feed["ids"])
    feed["x"][:] = 0
    predictor.run()
    out.copy_to_cpu()[:] = 0
    assert (x.shape(), out.shape(), out.type(), out.lod()) == ([2, 3], [2, 4], DataType.FLOAT32, [])
    assert_close([out.copy_to_cpu()], expected[:1])


def test_a_failed_run_raises_and_leaves_no_result(predictor):
    feed, _ = recorded("pir")
    through_handles(predictor, feed)
    predictor.get_input_handle("ids").copy_from_cpu(np.array([0, 5]))
    with pytest.raises(OpError, match="range"):
        predictor.run()
    with pytest.raises(ProgramError, match="holds nothing"):
        predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda p: p.get_input_handle("y"), "no input 'y'"),
        (lambda p: p.get_output_handle("y"), "no output 'y'"),
        (lambda p: p.run(), "missing"),
        (lambda p: p.run([1]), "an array for each"),
        (lambda p: p.run([np.zeros((1, 4)), [0]]), r"expects float32 \[-1, 3\]"),
        (lambda p: p.get_output_handle(p.get_output_names()[0]).copy_from_cpu([1]), "is an output"),
        (lambda p: create_predictor(Config()), "names no model"),
        (lambda p: Config().enable_xpu(), "does not run on 'xpu'"),
    ],
)
def test_mistakes(predictor, mistake, cause):
    with pytest.raises(jaxexec.Error, match=cause):
        mistake(predictor)


def test_declared_sizes_do_not_bind_a_predictor():
    program, weights = (path.read_bytes() for path in files_of("pir"))
    fixed = program.replace(b"[-1,3]", b"[7,3]")
    feed, expected = recorded("pir")
    with pytest.raises(FeedError):
        jaxexec.load(fixed, weights)(**feed)
    assert_close(through_handles(create_predictor(Config(fixed, weights)), feed), expected)


def test_lod_passes_through_handles():
    predictor, (feed, expected) = create_predictor(Config(MODELS / "desc/sequences")), recorded("desc", "sequences")
    predictor.get_input_handle("words").set_lod([[0, 2, 3]])
    assert_close(through_handles(predictor, feed), expected)
    assert predictor.get_output_handle(predictor.get_output_names()[0]).lod() == [[0, 2, 3]]


def test_the_fluid_predictor():
    feed, (expected,) = recorded("desc", "sequences")
    words = fluid.PaddleTensor(feed["words"].ravel())
    words.lod, words.shape = [[0, 2, 3]], [3, 1]
    (out,) = fluid.create_paddle_predictor(Config(MODELS / "desc/sequences")).clone().run([words])
    assert (out.lod, out.shape, out.dtype) == ([[0, 2, 3]], list(expected.shape), DataType.FLOAT32)
    assert out.data.float_data() == expected.ravel().tolist()


def test_the_fluid_predictor_can_go_by_names():
    config, (feed, expected) = Config(MODELS / "desc/branching"), recorded("desc")
    config.switch_specify_input_names(True)
    outputs = fluid.create_paddle_predictor(config).run([fluid.PaddleTensor(feed[name], name) for name in ("ids", "x")])
    assert_close([output.as_ndarray() for output in outputs], expected)


def test_tuning_switches_are_kept_and_change_no_result():
    config, (feed, expected) = Config(MODELS / "pir/branching"), recorded("pir")
    config.enable_mkldnn()
    config.enable_mkldnn_int8()
    config.enable_tensorrt_engine(workspace_size=1 << 30, precision_mode=inference.PrecisionType.Half)
    config.switch_ir_optim(False)
    config.set_cpu_math_library_num_threads(3)
    config.pass_builder().delete_pass("fc_fuse_pass")
    assert (config.onednn_enabled(), config.ir_optim(), config.cpu_math_library_num_threads()) == (True, False, 3)
    config.disable_onednn()
    assert not config.mkldnn_enabled()
    assert_close(through_handles(create_predictor(config), feed), expected)


def test_device_switches_choose_the_place(monkeypatch):
    monkeypatch.setattr("jaxexec.inference.config.may_use_cuda", lambda: True)
    config = Config(demo.folder())
    config.enable_use_gpu(100, 99)
    with pytest.raises(PlaceError, match=r"CUDAPlace\(99\)"):
        create_predictor(config).run([demo.samples().images])
    config.disable_gpu()
    assert create_predictor(config).model.executor.place == jaxexec.CPUPlace()


def test_a_pool_shares_compiled_code_but_not_handles():
    pool, (feed, expected) = inference.PredictorPool(Config(MODELS / "pir/branching"), 2), recorded("pir")
    first, second = pool.retrieve(0), pool.retrive(1)
    through_handles(first, feed)
    compiles = first.model.cache_info().compiles
    through_handles(second, feed | {"x": feed["x"] + 1})
    assert second.model.cache_info().compiles == compiles > 0
    assert_close([first.get_output_handle(name).copy_to_cpu() for name in first.get_output_names()], expected)


def test_another_thread_may_do_the_run(predictor):
    feed, expected = recorded("pir")
    through_handles(predictor, feed | {"x": feed["x"] + 1})
    predictor.get_input_handle("x").copy_from_cpu(feed["x"])
    with ThreadPoolExecutor(1) as pool:
        pool.submit(predictor.run).result()
    assert_close([predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()], expected)


@pytest.mark.parametrize("given", [["x"], []])
def test_a_request_does_not_run_on_the_inputs_of_another(predictor, given):
    feed, expected = recorded("pir")
    through_handles(predictor, feed)
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(FeedError, match="'ids'"):
            pool.submit(through_handles, predictor, {name: feed[name] + 1 for name in given}).result()
        assert_close(pool.submit(through_handles, predictor, feed).result(), expected)
    with pytest.raises(FeedError, match="missing"):
        predictor.clone().run()


def test_a_request_does_not_take_the_lod_of_another():
    predictor, (feed, _) = create_predictor(Config(MODELS / "desc/sequences")), recorded("desc", "sequences")
    words = predictor.get_input_handle("words")
    words.set_lod([[0, 2, 3]])
    with ThreadPoolExecutor(1) as pool:
        pool.submit(words.copy_from_cpu, feed["words"]).result()
        assert pool.submit(words.lod).result() == []


def test_install_provides_paddle():
    code = """
        import importlib.util, numpy, jaxexec.inference
        jaxexec.inference.install()
        jaxexec.inference.install()
        import paddle, paddle.inference, paddle.distributed as dist, paddle.nn.functional as F, paddle.fluid as fluid
        from paddle.fluid.core import AnalysisConfig
        from paddle.io import Dataset
        from paddle.vision.transforms import Compose

        assert importlib.util.find_spec("paddle") and importlib.util.find_spec("paddle.inference")
        assert importlib.util.find_spec("paddle.absent") is None
        assert paddle.inference.Config is AnalysisConfig is jaxexec.inference.Config
        assert dist.get_rank() == 0 and fluid.Executor(fluid.CPUPlace()) and paddle.device.set_device("cpu")
        assert not isinstance(numpy.ones(1), paddle.Tensor) and paddle.to_tensor([1.0]).numpy().dtype == "float32"
        assert paddle.no_grad()(len)("ab") == 2

        class Net(paddle.nn.Layer, Dataset): pass
        for use in (Net, Compose, F.relu, paddle.optimizer.lr.Cosine, paddle.zeros):
            try:
                use()
            except jaxexec.Error as error:
                assert "pip install paddlepaddle" in str(error)
                print(str(error).split()[0])
    """
    names = ["nn.Layer", "vision.transforms.Compose", "nn.functional.relu", "optimizer.lr.Cosine", "zeros"]
    assert run_python(code).split() == [f"paddle.{name}" for name in names]
