"""What a long-running service needs: threads, and a process that other libraries share."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from saved_models import MODELS, assert_close, files_of, run_python

import jaxexec
from jaxexec import demo, inference

THREADS = 8
needs_linux = pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="reads the names of threads in /proc")


@pytest.fixture(scope="module")
def one_thread():
    """Eight inputs in three shapes, their results, and the compilations that it took."""
    images, model = demo.samples().images, jaxexec.load(demo.folder(), place=jaxexec.CPUPlace())
    inputs = [images[number : number + 1 + number % 3, :, number % 3 * 4 :] for number in range(THREADS)]
    return inputs, [model(image)[0] for image in inputs], model.cache_info().compiles


@pytest.mark.parametrize("through", ["model", "handles"])
def test_threads_get_their_own_results_and_a_shape_compiles_once(through, one_thread):
    inputs, expected, compiles = one_thread
    predictor, together = inference.create_predictor(inference.Config(demo.folder())), threading.Barrier(THREADS)
    given, taken = predictor.get_input_handle("image"), predictor.get_output_handle(*predictor.get_output_names())

    def call(image):
        given.copy_from_cpu(image)
        together.wait(120)
        if through == "model":
            return predictor.model(image)[0]
        predictor.run()
        together.wait(120)
        return taken.copy_to_cpu()

    with ThreadPoolExecutor(THREADS) as pool:
        assert_close(pool.map(call, inputs * 5), expected * 5)
    assert predictor.model.cache_info().compiles <= compiles


@needs_linux
def test_loading_starts_no_thread_of_xla_and_its_variable_sizes_the_pool(monkeypatch):
    monkeypatch.setenv("PJRT_NPROC", "1")
    monkeypatch.delenv("JAX_NUM_CPU_DEVICES", raising=False)
    code = """
        import pathlib, sys, jaxexec, jaxexec.inference

        def count():
            print(sum("XLAEigen" in path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")))

        model = jaxexec.load(sys.argv[1])
        jaxexec.inference.create_predictor(jaxexec.inference.Config(sys.argv[1]))
        count()
        model([[1, 2, 3]], [0])
        count()
    """
    assert run_python(code, MODELS / "pir/branching").split() == ["0", "1"]


def test_no_global_setting_changes():
    code = """
        import os, sys, jax, numpy

        def settings():
            return dict(jax.config.values), dict(os.environ), numpy.geterr(), sys.getrecursionlimit()

        jax.numpy.ones(1)
        before = settings()
        import jaxexec, jaxexec.inference
        for mode in ("jit", "eager"):
            jaxexec.load(sys.argv[1], mode=mode)([[1, 2, 3]], [0])
        assert settings() == before
        print(jax.numpy.asarray(numpy.ones(1)).dtype, "paddle" in sys.modules)
    """
    assert run_python(code, MODELS / "pir/branching") == "float32 False\n"


BESIDE_PADDLE = """
import sys, numpy, jaxexec.inference, paddle.inference

def run():
    predictor = paddle.inference.create_predictor(paddle.inference.Config(*sys.argv[1:]))
    predictor.get_input_handle("x").copy_from_cpu(numpy.ones((1, 3), "float32"))
    predictor.get_input_handle("ids").copy_from_cpu(numpy.array([2]))
    predictor.run()
    print(type(predictor).__module__.split(".")[0])
    return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()

expected = run()
jaxexec.inference.install()
numpy.testing.assert_allclose(run(), expected, rtol=1e-5)
print(int(paddle.ones([2]).sum()))
"""


# Paddle 2.6 exports a zlib of its own, which crashes JAX unless Python's was loaded first.
@pytest.mark.paddle
@pytest.mark.parametrize(
    ("variable", "form", "imports"),
    [
        ("PADDLE2_PYTHON", "desc", "jaxexec, paddle"),
        ("PADDLE2_PYTHON", "desc", "zlib, paddle, jaxexec"),
        ("PADDLE3_PYTHON", "pir", "jaxexec, paddle"),
        ("PADDLE3_PYTHON", "pir", "paddle, jaxexec"),
    ],
)
def test_real_paddle_shares_the_process(variable, form, imports):
    if variable not in os.environ:
        pytest.skip(f"set {variable} to a Python that has Paddle and jaxexec")
    printed = run_python(f"import {imports}{BESIDE_PADDLE}", *files_of(form), python=os.environ[variable])
    assert printed.split()[-3:] == ["paddle", "jaxexec", "2"]
