"""Predictors beside an installed Paddle: when it is imported, and that nothing from before goes stale."""

import os
import subprocess
from pathlib import Path

import pytest
from saved_models import run_python

SCRIPT = Path(__file__).parents[1] / "support" / "predictors_beside_paddle.py"

# As little of Paddle as the tests without a real one need.
FAKE = {
    "paddle/__init__.py": """
import os
if os.environ.get("BROKEN"):
    raise ImportError("no libgomp")
from . import base, device, inference, io, jit, static
from .batch import batch
calls = []
def enable_static(): calls.append("static")
def disable_static(): calls.append("dynamic")
class Tensor: pass
""",
    "paddle/base/__init__.py": "from . import core\nclass CPUPlace: pass",
    "paddle/base/core.py": "class AnalysisConfig: pass",
    "paddle/batch.py": "def batch(): return 'function'",
    "paddle/device/__init__.py": "def get_device(): return 'asked'",
    "paddle/inference/__init__.py": "from paddle.base.core import AnalysisConfig as Config",
    "paddle/io.py": "class Dataset: kind = 'real'",
    "paddle/jit.py": "def load(): ...",
    "paddle/static.py": "def load_inference_model(): ...\nclass Executor:\n def run(self): ...",
    "paddle/version.py": "full_version = '3.1.0'\ndef cuda(): return '12.6'",
    "paddlepaddle_gpu-3.1.0.dist-info/METADATA": "Name: paddlepaddle-gpu",
}
START = """
        import os, sys, pytest, jaxexec.inference
        jaxexec.inference.install()
        sys.path.insert(0, sys.argv[1])
        import paddle
"""


@pytest.fixture
def beside_a_fake(tmp_path):
    for name, text in FAKE.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return lambda code: run_python(START + code, tmp_path)


def test_what_a_script_took_early_becomes_paddles(beside_a_fake):
    beside_a_fake("""
        import abc, inspect, paddle.batch, paddle.fluid as fluid
        from paddle import Tensor
        from paddle.fluid.core import AnalysisConfig
        from paddle.io import Dataset

        class Images(Dataset, abc.ABC):
            def __init__(self, size): super().__init__()
        kept = [paddle, Tensor, paddle.enable_static]
        paddle.enable_static()
        fluid.Executor(fluid.CPUPlace())
        inspect.getmodule(Images.__init__.__code__, "elsewhere.py")  # it looks at every module
        with pytest.raises(ImportError):
            import paddle.absent
        assert paddle.__version__ == "3.1.0" and not isinstance(1, Tensor)
        assert "calls" not in vars(sys.modules["paddle"])

        assert kept[0].batch() == "function"
        assert paddle is sys.modules["paddle"] and Tensor is paddle.Tensor and fluid.CPUPlace is paddle.base.CPUPlace
        assert Images(1).kind == "real" and isinstance(kept[1](), kept[1] | None) and {Tensor: 1}[kept[1]]
        paddle.disable_static()
        kept[2]()
        assert paddle.calls == ["static", "dynamic", "static"]
        assert paddle.inference.Config is paddle.fluid.core.AnalysisConfig is AnalysisConfig is jaxexec.inference.Config
    """)


def test_a_gpu_build_is_asked_only_what_jax_cannot_tell(beside_a_fake):
    beside_a_fake("""
        from jaxexec.inference import helpers
        helpers.may_use_cuda, helpers.cuda_device_count = lambda: True, lambda: 2
        assert paddle.is_compiled_with_cuda() and paddle.device.get_device() == "gpu:0"

        helpers.may_use_cuda, os.environ["BROKEN"] = lambda: False, "1"
        with pytest.raises(ImportError, match="libgomp"):
            paddle.device.get_device()
        from paddle.inference import Config
        del os.environ["BROKEN"]
        assert Config is jaxexec.inference.Config and paddle.device.get_device() == "asked"
    """)


@pytest.mark.paddle
@pytest.mark.parametrize(("variable", "form"), [("PADDLE2_PYTHON", "desc"), ("PADDLE3_PYTHON", "pir")])
@pytest.mark.parametrize(("options", "script"), [([], "predictors_first"), (["--train"], "threads_first")])
def test_with_real_paddle(variable, form, options, script, tmp_path):
    if variable not in os.environ:
        pytest.skip(f"set {variable} to a Python that has Paddle and jaxexec")
    line = [os.environ[variable], "-m", "jaxexec", "exec", *options, SCRIPT, script, form]
    done = subprocess.run(line, capture_output=True, text=True, cwd=tmp_path, timeout=120)
    assert done.returncode == 0, done.stderr[-3000:]
    assert not options or "jaxexec: 1 static-graph program and 1 predictor ran on jaxexec" in done.stderr
