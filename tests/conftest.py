import gc
import os
from pathlib import Path

import pytest

os.environ["JAXEXEC_CACHE_DIR"] = ""  # test today's rules, not code cached on disk
os.environ.pop("JAXEXEC_PRECISION", None)
os.environ.pop("JAXEXEC_THREADS", None)
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
# Most of the time goes into compiling tiny computations. These flags halve it; `XLA_FLAGS= make test` goes without.
# An unknown flag ends the process, but an unknown extra option does not, so the one that JAX 0.12 lacks is among those.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1 --xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true",
)
# The tests of the fast paths undo those flags with these options.
SHIPPED = {
    "xla_backend_optimization_level": 3,
    "xla_llvm_disable_expensive_passes": False,
    "xla_backend_extra_options": "",
}
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
pytest.register_assert_rewrite("replay")

MAPS = Path("/proc/self/maps")


def pytest_addoption(parser):
    parser.addoption("--every", type=int, default=1, help="run only every Nth test")
    parser.addoption("--draws", type=int, default=1, help="how many times the tests of the fast paths draw their cases")


def pytest_generate_tests(metafunc):
    if "draw" in metafunc.fixturenames:
        metafunc.parametrize("draw", range(metafunc.config.getoption("draws")))


def pytest_collection_modifyitems(config, items):
    is_chosen = config.option.keyword or "sweep" in config.option.markexpr or config.args_source.name == "ARGS"
    items[:] = [item for item in items if is_chosen or not item.get_closest_marker("sweep")]
    items[:] = items[:: config.getoption("every")]


def pytest_collection_finish():
    """Spare the garbage collector from walking through the imported modules again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(params=["jit", "eager"])
def mode(request):
    return request.param


@pytest.fixture(params=["desc", "pir"])
def form(request):
    return request.param


@pytest.fixture
def on_xla(monkeypatch):
    """The CPU runs XLA's own code, without native kernels."""
    monkeypatch.setenv("JAXEXEC_NATIVE", "0")


@pytest.fixture
def every_rewrite(monkeypatch):
    """Rewrites fire wherever they are right, so that tiny graphs reach them."""
    monkeypatch.setattr("jaxexec._passes.rewrite.checks_profit", False)


@pytest.fixture(autouse=True)
def _bound_memory_maps(request):
    """JAX keeps the code of every op-by-op call, and Linux gives a process 65,530 memory maps."""
    yield
    request.session.tests_run = getattr(request.session, "tests_run", 0) + 1
    if request.session.tests_run % 10 == 0 and MAPS.exists() and MAPS.read_bytes().count(b"\n") > 35_000:
        import jax

        jax.clear_caches()
