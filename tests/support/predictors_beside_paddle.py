"""Scripts for `jaxexec exec` beside a real Paddle. The first argument names one, and the second the model's format."""

import importlib.metadata
import importlib.util
import logging
import os
import pickle
import random
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import paddle.distributed as dist
import paddle.nn.functional as F
import pytest
from paddle import Tensor, get_device, inference, nn
from paddle.base.core import AnalysisConfig
from paddle.inference import Config
from paddle.io import DataLoader, Dataset
from saved_models import assert_close, files_of, recorded

FILES = [str(path) for path in files_of(sys.argv[2])]
FLAG = "FLAGS_check_nan_inf"
FEED, EXPECTED = recorded(sys.argv[2])


class Squares(Dataset):
    def __getitem__(self, index):
        return np.float32([index**2])

    def __len__(self):
        return 3


def is_imported():
    return "paddle.base.libpaddle" in sys.modules


def through_handles(predictor):
    predictor.run()
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


def questions():
    device = paddle.device
    builds = [device.is_compiled_with_cuda(), paddle.is_compiled_with_rocm(), device.is_compiled_with_xpu()]
    versions = [paddle.__version__, paddle.version.cuda(), paddle.__file__, importlib.util.find_spec("paddle").origin]
    return [*versions, *builds, get_device(), device.cuda.device_count(), dist.get_rank(), dist.get_world_size()]


def noise(x):
    return x + paddle.rand([4])


def predictors_first():
    predictor, answers = inference.create_predictor(Config(*FILES)), questions()
    for name, value in FEED.items():
        predictor.get_input_handle(name).copy_from_cpu(value)
    assert_close(through_handles(predictor), EXPECTED)
    assert answers[0] == importlib.metadata.version("paddlepaddle") and not isinstance(FEED["x"], paddle.Tensor)
    assert not is_imported()

    early, caught = {"paddle": paddle, "Tensor": Tensor, "get_device": get_device}, []
    signal.signal(signal.SIGTERM, lambda *args: caught.append("SIGTERM"))
    logging.basicConfig(level=logging.ERROR)
    os.environ[FLAG] = "1"
    random.seed(0)
    squares = pickle.loads(pickle.dumps(Squares()))
    assert is_imported() and random.random() == random.Random(0).random() and logging.root.level == logging.ERROR
    signal.raise_signal(signal.SIGTERM)
    assert caught and os.environ[FLAG] and not any(paddle.get_flags(FLAG).values())

    assert questions() == answers and paddle is sys.modules["paddle"] and isinstance(squares, paddle.io.Dataset)
    assert [batch.item() for batch in DataLoader(squares)] == [0, 1, 4]
    assert paddle.inference.Config is paddle.base.libpaddle.AnalysisConfig is AnalysisConfig is Config
    assert Config.__module__.startswith("jaxexec") and early["paddle"].nn is nn
    early["paddle"].added = 1
    assert paddle.added == 1 and early["Tensor"] == Tensor

    x, ids = paddle.to_tensor(FEED["x"].T.copy(), stop_gradient=False).T, paddle.to_tensor(FEED["ids"])
    outputs = predictor.run([x, ids])
    assert_close(outputs, EXPECTED)
    assert all(type(output) is Tensor and isinstance(output, early["Tensor"]) for output in outputs)
    assert [output.name for output in outputs] == predictor.get_output_names()
    F.relu(nn.Linear(outputs[1].shape[-1], 2)(outputs[1])).sum().backward()

    shared, dense = paddle.zeros(x.shape), ids.get_tensor()
    predictor.get_input_handle("x").share_external_data(shared)
    predictor.get_input_handle("ids").share_external_data(dense)
    shared.add_(x.detach())
    assert [predictor.get_input_handle(name).shape() for name in ("x", "ids")] == [list(x.shape), list(ids.shape)]
    assert_close(through_handles(predictor), EXPECTED)

    paddle.jit.save(paddle.jit.to_static(noise, [paddle.static.InputSpec([4])], full_graph=True), "noise")
    noisy, draws = inference.create_predictor(Config("noise")), []
    for seed in (1, 1, 2):
        paddle.seed(seed)
        draws.append(noisy.run([paddle.zeros([4])])[0].tolist())
    assert draws[0] == draws[1] != draws[2]

    old, (feed, expected) = str(files_of("desc")[0].with_suffix("")), recorded("desc")  # Paddle 3 cannot load it
    assert_close(paddle.jit.load(old)(*(paddle.to_tensor(feed[name]) for name in ("x", "ids"))), expected)
    assert isinstance(paddle.jit.load("noise"), nn.Layer)
    with pytest.raises(ValueError, match="absent"):
        paddle.jit.load("absent")

    converted = [f"half/model{os.path.splitext(file)[1]}" for file in FILES]
    with pytest.raises(ValueError, match="not support CPU"):  # which Paddle's library says, having read the enums
        inference.convert_to_mixed_precision(*FILES, *converted, inference.PrecisionType.Half, inference.PlaceType.CPU)

    paddle.enable_static()
    executor = paddle.static.Executor()
    program, _, targets = paddle.static.load_inference_model(old, executor)
    assert_close(executor.run(program, feed, targets), expected)


def threads_first():
    """Workers are the first to need Paddle, and they have ended by the time that the main thread does."""
    start = threading.Barrier(4)

    def work(module):
        start.wait()
        importlib.import_module(module)
        import paddle.vision.ops

        return paddle.nn.functional.relu(paddle.to_tensor([-1.0, 2.0])).tolist(), paddle.inference.Config

    paddle.enable_static()
    paddle.disable_static()
    assert not is_imported()
    with ThreadPoolExecutor(4) as pool:
        done = pool.map(
            work, ["paddle.batch", "paddle.nn.initializer", "paddle.inference", "paddle.base.libpaddle.pir"]
        )
        assert list(done) == [([0, 2], Config)] * 4
    assert paddle.in_dynamic_mode() and list(paddle.batch(lambda: range(2), 2)()) == [[0, 1]]
    inputs = [paddle.to_tensor(FEED[name]) for name in ("x", "ids")]

    paddle.enable_static()
    doubled = paddle.static.data("x", [1]) * 2
    assert paddle.static.Executor().run(feed={"x": np.float32([3])}, fetch_list=[doubled])[0] == 6
    assert_close(inference.create_predictor(Config(*FILES)).run(inputs), EXPECTED)


globals()[sys.argv[1]]()
