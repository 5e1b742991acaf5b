"""Processes as servers have them: late threads, daemon threads, spawned workers, and failures that nobody waits for."""

import pickle

import numpy as np
import pytest
from saved_models import run_python

import jaxexec
from jaxexec import demo
from jaxexec._compiler.bucket_dispatch import BucketDispatcher


def test_threads_work_after_main_returns_and_daemons_end_quietly():
    code = """
        import atexit, itertools, threading, numpy as np, jaxexec
        from jaxexec import demo
        model, image = jaxexec.load(demo.folder()), demo.samples().images[:1]
        hooked = jaxexec.load(demo.folder(), mode="eager")
        hooked.register_input_hook(lambda *_: threading.Event().wait())

        def forever(sizes):
            for size in sizes:
                model(image.repeat(size, 0))

        def late():
            threading.main_thread().join()
            model.warmup({"image": image})
            print(len(model(image.repeat(64, 0))[0]))

        threading.Thread(target=forever, args=[itertools.repeat(1)], daemon=True).start()
        threading.Thread(target=forever, args=[itertools.count(64, 64)], daemon=True).start()
        threading.Thread(target=hooked, args=[image], daemon=True).start()
        threading.Thread(target=late).start()
    """
    assert run_python(code).split() == ["64"]


def test_a_model_pickles_with_its_options_and_its_current_weights(tmp_path):
    options = {"mode": "eager", "precision": "bfloat16", "check_nan_inf": True, "allow_files": tmp_path}
    model, image = jaxexec.load(demo.folder(), place=jaxexec.CPUPlace(1), **options), demo.samples().images[:1]
    tensor = model.scope.var(model.scope.local_var_names()[0]).get_tensor()
    tensor.set(np.array(tensor) * 2)
    want = model(image)
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy(image), want)
    assert (copy.executor.place, copy.executor._folders) == (jaxexec.CPUPlace(1), model.executor._folders)
    with pytest.raises(jaxexec.Error, match="NaN"):
        copy(image * np.nan)


def test_a_failed_background_compilation_is_reported_once(monkeypatch):
    monkeypatch.setenv("JAXEXEC_NATIVE", "0")  # with native kernels, one executable serves every batch
    model, image = jaxexec.load(demo.folder(), place=jaxexec.CPUPlace()), demo.samples().images[:1]
    in_background, segments = BucketDispatcher._in_background, []

    def refuse(*_):
        raise MemoryError("no room")

    def failing(dispatcher, bucket, inputs):
        segments.append(dispatcher.segment)
        monkeypatch.setattr(dispatcher.segment, "_compile", refuse)
        in_background(dispatcher, bucket, inputs)

    for rows in range(1, 7):
        model(image.repeat(rows, 0))
    model.executor._target.cache.settle()
    monkeypatch.setattr(BucketDispatcher, "_in_background", failing)
    with pytest.warns(RuntimeWarning, match="background.*no room") as said:
        for rows in [2] * 40 + [3] * 40:
            model(image.repeat(rows, 0))
            model.executor._target.cache.settle()
    assert len(said) == 1 < len(segments)


def test_a_plugin_that_fails_to_start_is_reported_once_and_named_by_its_place():
    code = """
        import warnings, jax, jax.extend.backend, jaxexec

        def start():
            raise RuntimeError("the driver is too old")

        jax.config.update("jax_platforms", None)
        jax.extend.backend.register_backend_factory("tpu", start, priority=400, fail_quietly=False)
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            jaxexec.CPUPlace().device, jaxexec.places()
        print(*(one.message for one in said), sep="\\n")
        try:
            jaxexec.TPUPlace(0).device
        except jaxexec.Error as error:
            print(error)
    """
    assert run_python(code).count("the driver is too old") == 2
