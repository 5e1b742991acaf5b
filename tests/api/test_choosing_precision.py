"""Which precision an argument, JAXEXEC_PRECISION and the switches of a Config select."""

import pickle

import pytest

import jaxexec
from jaxexec import demo
from jaxexec.inference import Config, PrecisionType, create_predictor, jit, static
from jaxexec.training import _precision

EXECUTORS = {
    "Executor": jaxexec.Executor,
    "load": lambda: jaxexec.load(demo.folder()).executor,
    "predictor": lambda: create_predictor(Config(demo.folder())).model.executor,
    "static": static.Executor,
    "jit": lambda: jit.load_layer(demo.folder())._method("forward").engine.model.executor,
}


@pytest.mark.parametrize("make", EXECUTORS.values(), ids=EXECUTORS)
def test_the_environment_gives_the_default(make, monkeypatch):
    for value, precision in ("", "float32"), ("int8", "int8"):
        monkeypatch.setenv("JAXEXEC_PRECISION", value)
        assert make()._target.precision == precision
    monkeypatch.setenv("JAXEXEC_PRECISION", "bf16")
    with pytest.raises(jaxexec.Error, match=r"JAXEXEC_PRECISION must be one of .*bfloat16.*, not 'bf16'"):
        make()


@pytest.mark.parametrize("value", ["int8", "bf16"])
def test_an_argument_a_copy_and_a_training_script_keep_their_own(value, monkeypatch):
    pickled = pickle.dumps(jaxexec.Executor())
    monkeypatch.setenv("JAXEXEC_PRECISION", value)
    for executor in jaxexec.Executor(precision="float32"), pickle.loads(pickled):
        assert executor._target.precision == "float32"
    assert _precision.chosen() is None


@pytest.mark.parametrize(
    ("switches", "environment", "precision"),
    [
        ("enable_mkldnn enable_mkldnn_bfloat16", "", "bfloat16"),
        ("enable_onednn_bfloat16", "", "bfloat16"),
        ("enable_mkldnn_bfloat16 disable_onednn", "", "float32"),
        ("disable_mkldnn enable_mkldnn_bfloat16 enable_mkldnn", "", "bfloat16"),
        ("enable_mkldnn enable_mkldnn_int8 enable_onednn_int8", "", "float32"),
        ("enable_mkldnn_bfloat16", "float32", "float32"),
        ("enable_mkldnn_bfloat16", "int8", "int8"),
        ("disable_mkldnn", "bfloat16", "bfloat16"),
    ],
)
def test_the_switches_for_a_cpu(switches, environment, precision, monkeypatch):
    monkeypatch.setenv("JAXEXEC_PRECISION", environment)
    config = Config(demo.folder())
    for switch in switches.split():
        getattr(config, switch)()
    assert create_predictor(Config(config)).model.executor._target.precision == precision


def test_the_switches_for_a_gpu(monkeypatch):
    monkeypatch.setattr("jaxexec.inference.config.may_use_cuda", lambda: True)
    config = Config(demo.folder())
    config.enable_mkldnn_bfloat16()
    config.enable_use_gpu(100, 0)
    assert "precision: float32" in config.summary()
    config.enable_use_gpu(100, 0, PrecisionType.Half)
    assert "precision: float16" in config.summary()
    monkeypatch.setenv("JAXEXEC_PRECISION", "tf32")
    assert "precision: tf32" in config.summary()
