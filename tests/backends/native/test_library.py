"""Loading the kernels, turning them off, the checks in their handler, and packed weights."""

import functools
import os
import pickle
import re
import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from programs import Builder

import jaxexec
from jaxexec._backends.cpu_native import library
from jaxexec._backends.cpu_native.packing import Packed
from jaxexec.cli import main


def layers():
    b = Builder()
    x = b.conv(b.conv(b.input("x", (-1, 5, 6, 6)), 70), 70, groups=70)
    pooled = b.op("reduce_mean", {"X": x}, (-1, 70), dim=[2, 3])
    return b, b.linear(pooled, 9), np.ones((2, 5, 6, 6), "float32")


@pytest.mark.parametrize(
    ("system", "advice"), [("linux", "g++"), ("darwin", "xcode-select"), ("win32", "own compiler")]
)
def test_without_the_library_there_is_one_warning_and_the_same_result(monkeypatch, tmp_path, system, advice):
    b, out, x = layers()
    (want,) = b.model(out)(x)
    monkeypatch.setattr(library, "PATH", tmp_path / "absent.so")
    monkeypatch.setattr(library, "load", functools.cache(library.load.__wrapped__))
    monkeypatch.setattr(library, "sys", SimpleNamespace(platform=system))
    with pytest.warns(RuntimeWarning, match=re.escape(advice)) as caught:
        results = [b.model(out)(x)[0] for _ in range(2)]
    assert len(caught) == 1
    np.testing.assert_allclose(results[1], want, atol=1e-4)


def test_the_variable_turns_them_off_and_the_version_says_so(monkeypatch, capsys):
    for setting, words in ("1", f"native kernels ({library.library().isa})"), ("0", "XLA's CPU code"):
        monkeypatch.setenv("JAXEXEC_NATIVE", setting)
        with pytest.raises(SystemExit):
            main(["--version"])
        b, out, x = layers()
        assert words in capsys.readouterr().out and b.model(out).plan({"x": x}).backend == words


def test_the_kernels_find_the_instruction_sets_that_numpy_finds():
    needs = {
        "avx512": ("AVX512F", "AVX512DQ", "AVX512BW"),
        "avx2": ("AVX2", "FMA3"),
        "neon": ("ASIMD",),
        "portable": (),
    }
    found = np._core._multiarray_umath.__cpu_features__
    assert library.library().supported == [isa for isa, names in needs.items() if all(map(found.get, names))]


def test_the_variable_caps_the_instruction_set():
    def version(cap):
        command = [sys.executable, "-m", "jaxexec", "--version"]
        return subprocess.run(command, env=os.environ | {"JAXEXEC_ISA": cap}, capture_output=True, text=True)

    assert "(portable)" in version("portable").stdout
    assert "JAXEXEC_ISA must be one of" in version("mmx").stderr


def test_a_copy_of_an_executor_keeps_the_choice():
    b, out, x = layers()
    assert "XLA" in pickle.loads(pickle.dumps(b.model(out, native=False))).plan({"x": x}).backend


def test_packed_weights_replace_the_originals_and_still_read_as_them():
    b, out, x = layers()
    model = b.model(out)
    (before,) = model(x)
    assert sum(isinstance(model.scope.find_var(name).held, Packed) for name in b.weights) == 3
    copy = pickle.loads(pickle.dumps(model))
    for name, weight in b.weights.items():
        for scope in model.scope, copy.scope:
            np.testing.assert_array_equal(np.array(scope.find_var(name).get_tensor()), weight, strict=True)
    other = jaxexec.Executor(native=False).run(model.program, {"x": x}, [out.name], scope=model.scope)
    np.testing.assert_allclose(other[0], before, atol=1e-4)
    first = next(iter(b.weights))
    model.scope.find_var(first).get_tensor().set(0 * b.weights[first])
    np.testing.assert_array_equal(model(x)[0][0], list(b.weights.values())[-1])


def test_a_buffer_that_is_unlike_the_programs_is_refused():
    b, out, x = layers()
    (equation,) = b.model(out).plan({"x": x}).segments[0].jaxpr.eqns
    program = np.array(dict(equation.params["attributes"])["program"].val)
    sizes, first, *others = [np.zeros(operand.aval.shape, operand.aval.dtype) for operand in equation.invars]

    def run(first):
        types = [jax.ShapeDtypeStruct((2, 9), np.float32)]
        with jax.enable_x64(True):
            jax.block_until_ready(library.library().call(program, [sizes, first, *others], [], types))

    run(first)
    for given, reason in (first.ravel()[1:], "smaller than the program needs"), (first.astype("int8"), "wrong type"):
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=reason):
            run(given)
