"""A new process imports only what it needs, and is left as it was."""

import gc
import importlib.util
import signal
import threading

import pytest
from saved_models import run_python

import jaxexec
from jaxexec._backends.cpu_native import library
from jaxexec._core import registry
from jaxexec._core.collector import collector_paused

RUN_THE_DEMO = """
    import gc, os, sys, jax
    os.environ["JAXEXEC_CACHE_DIR"] = sys.argv[1]
    before, thresholds = set(sys.modules), gc.get_threshold()
    import jaxexec
    assert not any(name.startswith("jaxexec.translators") for name in sys.modules)
    from jaxexec import demo
    sys.modules["jaxexec._compiler.disk"].MIN_KEPT_SECONDS = 0
    jaxexec.load(demo.folder(), place=jaxexec.CPUPlace())(demo.samples().images[:1])
    assert gc.isenabled() and gc.get_threshold() == thresholds
    print(*(name.removeprefix("jaxexec.") for name in set(sys.modules) - before))
"""
NEVER = """
    inference training testing _api.comparison _api.display _api.functional _api.plan _api.saving _backends.cuda.backend
    _formats.checkpoints _formats.writing translators.detection.yolo translators.training.adam jax.extend
"""
ONLY_AT_FIRST = "_formats.binding translators.nn._legalize _backends.cpu_native.lowerings.convolution"


@pytest.mark.skipif(not library.load(), reason="tracing for XLA takes more of JAX")
def test_running_a_model_imports_only_what_it_needs(tmp_path):
    never, only_at_first = set(NEVER.split()), set(ONLY_AT_FIRST.split())
    registry.translators()
    assert all(importlib.util.find_spec(f"jaxexec.{name}") for name in never - {"jax.extend"})
    cold, cached = (set(run_python(RUN_THE_DEMO, tmp_path).split()) for _ in range(2))
    assert cold & (never | only_at_first) == only_at_first
    assert not cached & (never | only_at_first)


def test_every_public_name_is_there():
    assert set(jaxexec.__all__) <= set(dir(jaxexec))
    for name in jaxexec.__all__:
        assert getattr(jaxexec, name).__name__.rpartition(".")[2] == name
    for name in jaxexec._LATER:  # which another test may have asked for already
        assert jaxexec.__getattr__(name) is getattr(jaxexec, name)
    assert not hasattr(jaxexec, "no_such_name")


def test_each_rule_is_found_from_threads_and_despite_an_old_index():
    code = """
        import importlib, sys
        from concurrent.futures import ThreadPoolExecutor
        from jaxexec._core import registry
        index = registry._index()
        names = sorted(name for name, module in index.items() if module.startswith(("training.", "tensor.")))
        sys.setswitchinterval(1e-4)
        with ThreadPoolExecutor(8) as threads:
            assert [rule.name for rule in threads.map(registry.builtin, names)] == names
        assert "yolo_box" not in registry.BUILTIN
        index["yolo_box"] = "detection.renamed"
        assert registry.builtin("yolo_box")
    """
    run_python(code)


def test_ctrl_c_waits_for_a_file_of_rules(tmp_path, monkeypatch):
    (tmp_path / "interrupted.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)\nwhole = True\n")
    monkeypatch.setattr(registry.translators(), "__path__", [*registry.translators().__path__, str(tmp_path)])
    former = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            registry.import_translators("interrupted")
    finally:
        signal.signal(signal.SIGINT, former)
    assert registry.translators().interrupted.whole


def test_the_collector_is_left_as_it_was():
    def pause(times):
        for _ in range(times):
            with collector_paused(), collector_paused():
                pass

    threads = [threading.Thread(target=pause, args=[5000]) for _ in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert gc.isenabled()
    frozen = gc.get_freeze_count()  # by conftest.py
    with collector_paused(long_lived=True):
        assert not gc.isenabled()
    assert gc.get_freeze_count() > frozen // 2
    gc.disable()
    try:
        pause(1)
        assert not gc.isenabled()
    finally:
        gc.enable()
