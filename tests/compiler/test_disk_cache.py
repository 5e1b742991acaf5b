"""Compiled code is found again by another executor, and never wrongly."""

import errno
import itertools
import os
import sys
from types import SimpleNamespace

import pytest
from programs import Builder
from replay import assert_same
from table import floats

import jaxexec
from jaxexec._compiler import disk
from jaxexec._runtime import preparation_cache
from jaxexec.cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXEXEC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(disk, "MIN_KEPT_SECONDS", 0)
    monkeypatch.setattr(preparation_cache, "_key", lambda *_: None)  # those entries have their own tests
    return tmp_path / "cache"


def compilations(factor=2.0, size=3, **options):
    """How many a new executor takes to give the right result."""
    b = Builder()
    run = b.runner(b.op("scale", {"X": b.input("x", (-1,))}, scale=factor), **options)
    assert_same(run(x=floats(size))[0], floats(size) * factor)
    return run.executor.cache_info().compiles


def test_a_second_executor_compiles_nothing():
    assert [compilations(), compilations()] == [1, 0]


@pytest.mark.parametrize(
    "change", [{"factor": 3.0}, {"size": 4}, {"compiler_options": {"xla_cpu_enable_fast_min_max": False}}]
)
def test_a_change_misses(change):
    assert [compilations(), compilations(**change)] == [1, 1]


def test_another_installation_misses(monkeypatch):
    compilations()
    monkeypatch.setattr(disk, "installation", lambda: {"jaxlib": "another"})
    assert compilations() == 1


@pytest.mark.parametrize(
    ("files", "changed"),
    [
        (["__init__.py", "passes/layout.py"], "passes/layout.py"),
        (["__init__.pyc", "passes/layout.pyc"], "passes/layout.pyc"),
        (["__init__.py", "kernels.abi3.so"], "kernels.abi3.so"),
        (["kernels.abi3.so", "../frozen"], "../frozen"),
        (["../modules.zip"], "../modules.zip"),
        (["__init__.py"], "the version"),
    ],
)
def test_any_kind_of_install_is_told_from_an_older_one(files, changed, tmp_path, monkeypatch):
    def write(name, text):
        (path := (home / name).resolve()).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    home = tmp_path / "package"
    loader = SimpleNamespace(archive=tmp_path / "modules.zip") if changed.endswith(".zip") else None
    package = SimpleNamespace(__path__=[home], __loader__=loader, __version__="1.0.0")
    installed = {"jaxexec": package}
    monkeypatch.setattr(disk, "translators", lambda: package)
    monkeypatch.setattr(
        disk, "sys", SimpleNamespace(**vars(sys) | {"modules": installed, "executable": tmp_path / "frozen"})
    )
    for name in files:
        write(name, "old")
    old = disk.installation.__wrapped__()
    write("__pycache__/__init__.pyc", "written by an import")
    assert disk.installation.__wrapped__() == old
    if changed in files:
        write(changed, "new")
    else:
        package.__version__ = "1.0.1"
    assert disk.installation.__wrapped__() != old


def test_a_users_rule_is_never_taken_from_disk():
    for offset in (1, 2):
        jaxexec.rule("shift_by_closure")(lambda x, *, _offset=offset: x + _offset)
        b = Builder()
        assert_same(b.runner(b.op("shift_by_closure", {"X": b.input("x", (3,))}))(x=floats(3))[0], floats(3) + offset)
    assert not disk.files()


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + b"?!" + data[101:]]
)
def test_a_damaged_entry_is_compiled_again(damage):
    compilations()
    ((path, _),) = disk.files()
    path.write_bytes(damage(path.read_bytes()))
    assert [compilations(), compilations()] == [1, 0]


def test_a_folder_that_cannot_be_written_is_no_error(folder):
    folder.write_text("a file stands in its place")
    assert [compilations(), compilations()] == [1, 1]


def test_a_folder_that_denies_new_files_is_not_asked_again_and_again(folder, monkeypatch):
    def deny(path, *args, real=os.open):
        if not os.fspath(path).startswith(str(folder)):
            return real(path, *args)
        assert next(attempts) < 20
        raise PermissionError(errno.EACCES, "Access is denied")

    attempts = itertools.count()
    monkeypatch.setattr(os, "open", deny)
    assert compilations() == compilations() == 1
    with pytest.raises(jaxexec.FileError, match="Access is denied"):
        disk.require_writable(folder)


@pytest.mark.parametrize("value", ["", "NUL" if sys.platform == "win32" else "/dev/null"])
def test_it_can_be_turned_off_from_any_shell(value, monkeypatch):
    monkeypatch.setenv("JAXEXEC_CACHE_DIR", value)
    assert disk.folder() is None


def test_the_least_recently_used_entry_goes_first(monkeypatch):
    compilations(2.0), compilations(3.0)
    for path, status in disk.files():  # a file system's clock may not tick between a write and the next use
        os.utime(path, (status.st_atime, status.st_mtime - 60))
    compilations(2.0)
    monkeypatch.setattr(disk, "MAX_CODE_BYTES", max(status.st_size for _, status in disk.files()))
    disk.shrink()
    assert [compilations(2.0), compilations(3.0)] == [0, 1]


def test_the_command_shows_and_clears_it(folder, capsys):
    compilations()
    assert main(["cache"]) == 0
    assert f"{folder}: 1 executables" in capsys.readouterr().out
    assert main(["cache", "--clear"]) == 0
    assert not disk.files()


def test_clearing_takes_partial_entries_and_spares_other_files(folder, monkeypatch):
    with monkeypatch.context() as killed:  # as when the writer dies before it can rename or remove its file
        killed.setattr(disk.os, "replace", lambda *_: None)
        killed.setattr(disk.Path, "unlink", lambda *_, **__: None)
        compilations()
    assert [path.suffix for path in folder.iterdir()] == [".partial"]
    others = {folder / name for name in ("budget.xlam", "notes.xla", "download.partial")}
    for path in others:
        path.write_text("kept")
    assert main(["cache", "--clear"]) == 0
    assert set(folder.iterdir()) == others
