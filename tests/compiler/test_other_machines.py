"""A warmed cache serves on any CPU that can run its code, and otherwise the error says what differs."""

import os
from unittest import mock

import jax
import numpy as np
import pytest
from programs import Builder
from table import floats

import jaxexec
from jaxexec._backends.cpu_native import library
from jaxexec._compiler import disk, machines
from jaxexec._core import registry

X = floats(2, 256)
needs_kernels = pytest.mark.skipif(not library.load() or os.environ.get("JAXEXEC_NATIVE") == "0", reason="no kernels")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXEXEC_CACHE_DIR", str(tmp_path))
    with mock.patch.dict(registry.OWN, clear=True):
        yield tmp_path


@pytest.fixture
def kernels(monkeypatch):
    """As in a process that has not used them yet."""
    found = library.library()
    before = found.isa
    monkeypatch.setattr(found, "_is_settled", False)
    yield found
    found.use(before)


def model(**options):
    b = Builder()
    out = b.op("relu", {"X": b.linear(b.input("x", (-1, 256)), 256)})
    return b.model(out, place=jaxexec.CPUPlace(), compile=False, **options)


def warmed(**options):
    (found := model(**options)).warmup([{"x": (range(1, 5), 256)}])
    return found(X)[0]


def refusal(**options):
    with pytest.raises(jaxexec.Error, match="compiling is turned off") as raised:
        model(**options)(X)
    assert "shape" not in str(raised.value)
    return str(raised.value)


@needs_kernels
def test_a_wider_cpu_takes_the_instruction_set_that_was_warmed(kernels):
    widest = kernels.isa
    if widest == kernels.supported[-1]:
        pytest.skip("there is no narrower one")
    kernels.use(narrower := kernels.supported[kernels.supported.index(widest) + 1])
    want = warmed()
    kernels.use(widest)
    assert f"was native kernels ({narrower}) and is now native kernels ({widest})" in refusal()  # they are in use
    kernels._is_settled = False
    np.testing.assert_array_equal(model()(X)[0], want)
    assert kernels.isa == narrower


@needs_kernels
def test_a_narrower_cpu_is_told_so(kernels):
    if (widest := kernels.isa) == "portable":
        pytest.skip("there is no narrower one")
    warmed()
    kernels.use("portable")
    kernels._is_settled = False
    assert f"was native kernels ({widest})" in refusal()


@needs_kernels
@pytest.mark.parametrize("has_adders", [True, False])
def test_kernels_serve_without_the_features_that_they_do_not_use(kernels, has_adders, monkeypatch):
    kernels.has_adders = has_adders and kernels.has_adders
    want = warmed()
    kernels.has_adders, kernels.dots = not kernels.has_adders, []
    monkeypatch.setattr(machines, "_features", lambda _: frozenset())
    np.testing.assert_array_equal(model()(X)[0], want)


@needs_kernels
def test_a_missing_dot_product_is_named(kernels):
    if not (dot := kernels.dot_of("int8")) or dot.rate < 2:
        pytest.skip("this CPU has none")
    warmed(precision="int8")
    kernels.dots = []
    assert f"for a CPU with {dot.name}, which this one lacks" in refusal(precision="int8")


def test_xlas_code_serves_only_with_all_its_features(monkeypatch):
    want, own = warmed(native=False), machines._features(jax.devices("cpu")[0])
    monkeypatch.setattr(machines, "_features", lambda _: own | {"another"})
    np.testing.assert_array_equal(model(native=False)(X)[0], want)
    monkeypatch.setattr(machines, "_features", lambda _: own - {"sse4a"})  # another vendor's
    model(native=False)(X)
    monkeypatch.setattr(machines, "_features", lambda _: own - {min(own)})
    assert f"for a CPU with {min(own)}, which this one lacks" in refusal(native=False)


def test_two_cpus_warm_one_cache(monkeypatch):
    for action in warmed, lambda **options: model(**options)(X):
        for feature in "one", "other":
            monkeypatch.setattr(machines, "needs_of", lambda *_, feature=feature: frozenset([feature]))
            monkeypatch.setattr(machines, "_features", lambda _, feature=feature: frozenset([feature]))
            action(native=False)


def test_xla_logs_nothing_as_it_loads(capfd):
    warmed(native=False)
    model(native=False)(X)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("name", ["jaxexec", "JAX", "Python"])
def test_another_release_is_named(name, monkeypatch):
    warmed()
    before = disk.installation()
    monkeypatch.setattr(disk, "installation", lambda: before | {name: "99"})
    for _ in range(2):  # a refused process leaves nothing that would hide the cause from the next
        assert f"process: {name} was {before[name]} and is now 99. " in refusal()


def test_other_options_are_named(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    warmed()
    assert "the precision was float32 and is now bfloat16" in refusal(precision="bfloat16")
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=false")
    assert "XLA_FLAGS was empty and is now --xla_cpu_enable_fast_math=false" in refusal()


def test_a_cache_that_cannot_be_used_is_named(folder, monkeypatch):
    warmed()
    with monkeypatch.context() as stranger:
        stranger.setattr(disk, "is_trusted", lambda _: False)
        assert "another user" in refusal()
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    assert "damaged" in refusal()


def test_a_new_shape_is_still_called_that():
    warmed(), warmed(precision="bfloat16")
    with pytest.raises(jaxexec.Error, match=r"for the shapes .* --shape x=9,256 --precision bfloat16"):
        model(precision="bfloat16")(floats(9, 256))
