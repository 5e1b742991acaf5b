"""Saving variables and models, the `save` and `load` ops, and what a failed write leaves."""

import contextlib
import errno
import itertools
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import optax
import pytest
from programs import Builder
from saved_models import MODELS, assert_close, recorded
from systems import link, not_on_windows

import jaxexec
from jaxexec import demo
from jaxexec._formats import writing

COVERS = ["load", "load_combine", "save_combine"]
X = np.linspace(-1, 1, 6, dtype="float32").reshape(2, 3)


@pytest.fixture(autouse=True)
def _own_scope():
    with jaxexec.scope_guard(jaxexec.Scope()):
        yield


class Training:
    """Momentum on a weight, with a dropout and a second input beside it."""

    def __init__(self):
        b = Builder()
        self.x, label = b.input("x", (2, 3)), b.input("label", (2, 3))
        self.weight, velocity, rate = b.weight(2, 3), b.weight(2, 3), b.weight(1, low=0.1, high=0.2)
        self.hidden = b.op("elementwise_mul", {"X": self.x, "Y": self.weight})
        self.out = b.op("dropout", {"X": self.hidden}, dropout_prob=0.5, is_test=False, op_callstack="train.py")
        self.error = b.op("elementwise_sub", {"X": self.hidden, "Y": label})
        inputs = {"Param": self.weight, "Grad": self.error, "Velocity": velocity, "LearningRate": rate}
        b.op("momentum", inputs, out={"ParamOut": self.weight, "VelocityOut": velocity}, mu=0.9)
        self.program, self.weights = b.program(), b.weights
        for name, value in b.weights.items():
            jaxexec.global_scope().var(name).get_tensor().set(value)

    def steps(self, exe):
        return [exe.run(self.program, {"x": X, "label": X}, [self.error])[0] for _ in range(3)]


@pytest.mark.parametrize("filename", [None, "all"])
def test_resuming_gives_the_same_losses(filename, tmp_path):
    training, exe = Training(), jaxexec.Executor()
    first = training.steps(exe)
    jaxexec.save_persistables(exe, tmp_path / "step3", training.program, filename)
    in_memory = jaxexec.save_persistables(exe, None, training.program)
    later = training.steps(exe)
    assert not np.allclose(first, later)
    for place, name in ((tmp_path / "step3", filename), (None, in_memory)):
        with jaxexec.scope_guard(jaxexec.Scope()):
            with pytest.raises(jaxexec.Error, match="nothing to save for v3, v4, v5"):
                jaxexec.save_persistables(exe, tmp_path / "step3", training.program, filename)
            jaxexec.load_persistables(exe, place, training.program, name)
            np.testing.assert_array_equal(training.steps(exe), later)


def test_an_inference_model_is_pruned_and_in_test_mode(tmp_path):
    t = Training()
    jaxexec.save_inference_model(tmp_path / "model", t.x, [t.out, t.weight], None, program=t.program)
    model, weight = jaxexec.load(tmp_path / "model"), t.weights[t.weight.name]
    assert_close(model(X), [X * weight / 2, weight])
    assert model.scope.local_var_names() == [t.weight.name]
    assert b"train.py" not in model.program.serialize_to_string()
    jaxexec.save_inference_model(tmp_path / "tail", t.hidden, t.out, program=t.program)
    assert_close(jaxexec.load(tmp_path / "tail")(X), [X / 2])
    assert sorted(os.listdir(tmp_path)) == ["model.pdiparams", "model.pdmodel", "tail.pdmodel"]


@pytest.mark.parametrize(
    ("prefix", "feeds", "fetches", "words"),
    [
        ("m", ["x"], ["v8"], r"also need the inputs \['label'\]"),
        ("m", ["x"], ["nothing"], "no variable 'nothing'"),
        ("m", ["x"], [], "empty"),
        ("m", ["x", "x"], ["v6"], "twice"),
        ("m/", ["x"], ["v6"], "names the files"),
        ("inference", ["x"], ["v6"], "inference.json would be loaded in place"),
    ],
)
def test_what_save_inference_model_refuses(prefix, feeds, fetches, words, tmp_path):
    shutil.copy(demo.folder() / "inference.json", tmp_path)
    with pytest.raises(jaxexec.Error, match=words):
        jaxexec.save_inference_model(f"{tmp_path}/{prefix}", feeds, fetches, program=Training().program)
    assert os.listdir(tmp_path) == ["inference.json"]


def test_a_saved_model_gives_paddles_results(form, tmp_path):
    (feed, expected), folder = recorded(form), MODELS / form / "branching"
    model = jaxexec.load(folder)
    model.save(tmp_path / "same")
    assert all((folder / path.name).read_bytes() == path.read_bytes() for path in (tmp_path / "same").iterdir())
    program, feeds, fetches = jaxexec.load_inference_model(folder)
    jaxexec.save_inference_model(tmp_path / "turned", feeds[::-1], fetches[::-1], program=program)
    assert_close(jaxexec.load(tmp_path / "turned")(*[feed[name] for name in feeds[::-1]]), expected[::-1])


def test_a_cut_model_keeps_only_its_weights(tmp_path):
    images, body = demo.samples().images[:2], jaxexec.load(demo.folder(), outputs=["%49", "%49"])
    body.save(tmp_path)
    saved = jaxexec.load(tmp_path)
    assert_close(saved(image=images), body(images))
    assert len(saved.scope.local_var_names()) == len(body.scope.local_var_names()) - 2


def test_the_embedded_model_is_tuned_with_optax_and_saved(tmp_path):
    model, images = jaxexec.load(demo.folder()), demo.samples().images[:4]
    fn, params = model.to_jax()
    step, optimizer = jax.jit(jax.value_and_grad(lambda params: -fn(params, images)[0][:, 0].mean())), optax.sgd(0.01)
    before, gradients = step(params)
    tuned = optax.apply_updates(params, optimizer.update(gradients, optimizer.init(params))[0])
    model.save(tmp_path, tuned)
    after = -jaxexec.load(tmp_path)(images)[0][:, 0].mean()
    assert after < before and after == pytest.approx(float(step(tuned)[0]), rel=1e-4)


def file_program(path, **attrs):
    """Saves x, loads it, and saves and loads that together with x."""
    b = Builder()
    x, loaded = b.input("x", (2, 3)), [b.var((2, 3), name=name) for name in "abc"]
    b.op("save", {"X": x}, out={}, file_path=str(path), **attrs)
    b.op("load", {}, out={"Out": loaded[0]}, file_path=str(path))
    b.op("save_combine", {"X": [b.op("scale", {"X": loaded[0]}, scale=2.0), x]}, out={}, file_path=f"{path}2")
    b.op("load_combine", {}, out={"Out": loaded[1:]}, file_path=f"{path}2")
    return b.program()


def test_the_file_ops_run_in_order_on_every_run(mode, tmp_path):
    exe, program = jaxexec.Executor(mode=mode, allow_files=tmp_path), file_program(tmp_path / "new/x")
    exe.prepare(program, {"x": X}, ["a"])
    assert not os.listdir(tmp_path)
    for x in (X, X + 1):
        assert_close(exe.run(program, {"x": x}, ["a", "b", "c"]), [x, x * 2, x])
    with pytest.raises(jaxexec.Error, match="overwrite=False"):
        exe.run(file_program(tmp_path / "new/x", overwrite=False), {"x": X})
    assert exe.run(file_program(tmp_path / "x", save_as_fp16=True), {"x": X}, ["a"])[0].dtype == np.float16


@pytest.mark.parametrize(("name", "kind"), [("lod", "DENSE_TENSOR"), ("rows", "SELECTED_ROWS"), ("vocab", "VOCAB")])
def test_the_file_ops_copy_each_kind_that_paddle_wrote(name, kind, tmp_path):
    b, original = Builder(), MODELS / "desc/variables" / name
    held = b.op("load", {}, (-1,), file_path=str(original))
    b.block.vars[0].type.type = jaxexec.VarType[kind]
    b.op("save", {"X": held}, out={}, file_path=str(tmp_path / name))
    jaxexec.Executor(allow_files=[MODELS, tmp_path]).run(b.program())
    assert (tmp_path / name).read_bytes() == original.read_bytes()


@pytest.mark.parametrize("path", ["other/x", "allowed/../other/x", "allowed/link/x", "allowed2/x", "allowed"])
def test_a_program_stays_inside_the_allowed_folder(path, tmp_path):
    for name in ("allowed", "other"):
        (tmp_path / name).mkdir()
    if "link" in path:
        link(tmp_path / "allowed/link", tmp_path / "other")
    before, b = set(tmp_path.rglob("*")), Builder()
    b.op("load", {}, (2, 3), file_path=str(tmp_path / path))
    for exe in (jaxexec.Executor(), jaxexec.Executor(allow_files=[tmp_path / "allowed"])):
        with pytest.raises(jaxexec.Error, match=r"would write.*allow_files="):
            exe.run(file_program(tmp_path / path), {"x": X})
        with pytest.raises(jaxexec.Error, match=r"would read.*allow_files="):
            exe.run(b.program())
    assert set(tmp_path.rglob("*")) == before


def test_a_variables_name_stays_inside_the_folder(tmp_path):
    b = Builder()
    b.var((1,), name="../w", persistable=True)
    jaxexec.global_scope().var("../w").get_tensor().set(X[0, :1])
    with pytest.raises(jaxexec.Error, match="leads outside"):
        jaxexec.save_persistables(None, tmp_path / "saved", b.program())
    assert not os.listdir(tmp_path)


def write(folder, names, text):
    writing.write_files(folder, dict.fromkeys(names, lambda stream: stream.write(text)))


@not_on_windows("it renames the files one by one")
@pytest.mark.parametrize("names", [["a"], ["a", "b", "inner/c"]])
def test_whenever_a_write_stops_the_files_are_all_old_or_all_new(names, tmp_path, monkeypatch):
    """Before each call to the system in turn, a copy of the folder stands for a kill, and then the disk is full."""
    seen = set()
    for stop in itertools.count():
        folder, killed, calls = tmp_path / f"full{stop}", tmp_path / f"killed{stop}", itertools.count()
        write(folder, [*names, "other"], b"old")

        def failing(real, stop=stop, folder=folder, killed=killed, calls=calls):
            def call(*args, **kwargs):
                if next(calls) != stop:
                    return real(*args, **kwargs)
                shutil.copytree(folder, killed, symlinks=True)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

            return call

        with monkeypatch.context() as patch:
            for name in ("fsync", "link", "symlink", "replace"):
                patch.setattr(os, name, failing(getattr(os, name)))
            try:
                write(folder, names, b"new")
            except jaxexec.Error as error:
                assert "No space left" in str(error)
        if not killed.exists():
            break
        for left in (folder, killed):
            (text,) = {(left / name).read_bytes() for name in names}
            seen.add(text)
            write(left, ["other"], b"other")
            assert {(left / name).read_bytes() for name in names} == {text}
            assert not any(path.is_symlink() or path.name.startswith(".") for path in left.rglob("*"))
    assert seen == {b"old", b"new"}


@pytest.mark.parametrize("busy", "abcd")
def test_without_links_a_file_that_cannot_be_replaced_leaves_all_as_they_were(busy, tmp_path, monkeypatch):
    def replace(source, path, real=os.replace):
        if path == tmp_path / busy:
            raise OSError(errno.EACCES, "it is open")
        real(source, path)

    write(tmp_path, "acd", b"old")
    monkeypatch.setattr(os, "symlink", lambda *args: None)
    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(jaxexec.Error, match="it is open"):
        write(tmp_path, "abcd", b"new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == dict.fromkeys("acd", b"old")


@pytest.mark.parametrize("busy", "ab")
def test_files_stay_alike_while_a_reader_has_one_open(busy, tmp_path):
    write(tmp_path, "ab", b"old")
    with open(tmp_path / busy), contextlib.suppress(jaxexec.Error):  # as Windows refuses
        write(tmp_path, "ab", b"new")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    write(tmp_path, "ab", b"last")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"last"] * 2


def test_writers_in_one_folder_take_turns(tmp_path):
    def slowly(stream):
        stages.append(len(list(tmp_path.glob(".jaxexec-saving-*"))))
        time.sleep(0.02)

    stages = []
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda name: writing.write_file(tmp_path / name, slowly), "abcd"))
    assert stages == [1] * 4 and sorted(os.listdir(tmp_path)) == list("abcd")


def test_two_names_of_one_file_are_refused(tmp_path):
    with pytest.raises(jaxexec.Error, match="cannot write"):
        write(tmp_path, ["w", "W" if sys.platform in ("win32", "darwin") else "./w"], b"")
    assert not os.listdir(tmp_path)


@not_on_windows("it has no such permissions")
def test_writing_without_links_keeps_permissions(tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError(errno.EPERM, "no links here")

    write(tmp_path, "ab", b"old")
    (tmp_path / "a").chmod(0o600)
    monkeypatch.setattr(os, "symlink", refuse)
    write(tmp_path, "ab", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"] * 2
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o600
