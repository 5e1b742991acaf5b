"""A prepared program is found again by another executor, and never wrongly."""

import logging
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from programs import Builder
from table import floats

import jaxexec
from jaxexec import demo
from jaxexec._backends.cpu_native import library
from jaxexec._compiler import disk
from jaxexec._core import registry
from jaxexec._runtime import preparation_cache

X = floats(2, 4)


@pytest.fixture(autouse=True)
def prepare(tmp_path, monkeypatch):
    """Counts the programs that did not come from the disk."""
    monkeypatch.setenv("JAXEXEC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(disk, "MIN_KEPT_SECONDS", 0)
    with (
        mock.patch.dict(registry.OWN, clear=True),
        mock.patch.object(preparation_cache, "prepare", wraps=preparation_cache.prepare) as counted,
    ):
        yield counted


def layer(width=3, seed=0, fetches_sum=False, **options):
    """A dense layer and a ReLU, and what it should give for X."""
    b = Builder(seed)
    total = b.linear(b.input("x", (-1, 4)), width)
    out, (weight, bias) = b.op("relu", {"X": total}), b.weights.values()
    want = X @ weight + bias
    return b.model(total if fetches_sum else out, **options), want if fetches_sum else np.maximum(want, 0)


def run(**arguments):
    model, want = layer(**arguments)
    np.testing.assert_allclose(model(X)[0], want, atol=0.05 if "precision" in arguments else 1e-5)


@pytest.mark.parametrize("native", [True, False])
def test_a_loaded_program_runs_and_explains_itself_alike(native, prepare):
    feed = {"image": demo.samples().images[:2]}
    first, second = (jaxexec.load(demo.folder(), native=native) for _ in range(2))
    np.testing.assert_array_equal(first(**feed), second(**feed))
    assert (prepare.call_count, second.cache_info().compiles) == (1, 0)
    assert first.plan(feed).explain() == second.plan(feed).explain()


def test_other_weights_share_it(prepare):
    run(seed=0), run(seed=1)
    assert prepare.call_count == 1


@pytest.mark.parametrize("change", [{"width": 5}, {"fetches_sum": True}, {"precision": "int8"}, {"native": False}])
def test_a_change_misses(change, prepare):
    if "native" in change and not library.load():
        pytest.skip("there are no kernels to turn off")
    run(), run(**change)
    assert prepare.call_count == 2


def test_other_dot_products_miss(prepare, monkeypatch):
    if not (kernels := library.load()) or not kernels.dots:
        pytest.skip("this CPU has none")
    run(precision="int8")
    monkeypatch.setattr(kernels, "dots", [])
    run(precision="int8")
    assert prepare.call_count == 2


def test_another_installation_misses(prepare, monkeypatch):
    run()
    monkeypatch.setattr(disk, "installation", lambda: {"jaxexec": "another"})
    run()
    assert prepare.call_count == 2


def test_a_users_rule_and_hook_are_not_passed_over():
    run()
    (hooked, _), seen = layer(), []
    hooked.register_output_hook(lambda op, _: seen.append(op.type), ["relu"])
    hooked(X)
    assert seen == ["relu"]
    jaxexec.rule("relu")(lambda x: x * 0 - 1)
    assert (layer()[0](X)[0] == -1).all()


def test_a_changed_copy_of_a_program_is_not_taken_for_it():
    model, _ = layer()
    model(X)
    source = model.program._source
    cut = replace(source, blocks=[replace(source.blocks[0], ops=source.blocks[0].ops[:-1])])
    with pytest.raises(jaxexec.ProgramError, match="no op writes"):
        model.executor.run(jaxexec.Program(b"", cut), {"x": X}, model.outputs, scope=model.scope)


def test_the_passes_run_for_whoever_watches_them(tmp_path, monkeypatch, caplog):
    run()
    with caplog.at_level(logging.DEBUG, "jaxexec.passes"):
        run()
    assert "constant_folding left" in caplog.text
    monkeypatch.setenv("JAXEXEC_DUMP_IR", str(tmp_path / "dumps"))
    run()
    assert list((tmp_path / "dumps").iterdir())


def test_a_damaged_entry_is_prepared_again(prepare):
    run()
    (path,) = (path for path, _ in disk.files() if path.suffix == disk.PROGRAM)
    path.write_bytes(path.read_bytes()[:-9])
    run(), run()
    assert prepare.call_count == 2


def test_an_error_is_still_that_of_the_program_as_written(prepare):
    def message():
        b = Builder()
        with pytest.raises(jaxexec.OpError) as caught:
            b.model(b.conv(b.input("x", (-1, 3, -1, -1)), 4, 5, padding=0))(floats(1, 3, 2, 2))
        return str(caught.value)

    assert message() == message()
    assert prepare.call_count == 1
