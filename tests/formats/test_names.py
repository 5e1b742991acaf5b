"""A name from a file is only ever text: in the terminal, in an archive, and in a message."""

import zipfile

import numpy as np
import pytest
from programs import Builder

from jaxexec.cli import _npz, main

ODD = "\x1b[2J\u202eimage\r"
SHOWN = r"\x1b[2J\u202eimage\r"


def save(folder, feed="x", op="relu", fetch="y"):
    b = Builder()
    x, y = b.input(feed, (2,)), b.var((2,), name=fetch)
    b.op("feed", {"X": b.var((), name="feed")}, out={"Out": x}, col=0)
    b.op(op, {"X": x}, out={"Out": y})
    b.op("fetch", {"X": y}, out={"Out": b.var((), name="fetch")}, col=0)
    (folder / "model.pdmodel").write_bytes(b.message.SerializeToString())
    np.save(folder / "x.npy", np.array([-1, 2], "float32"))
    return str(folder / "model.pdmodel")


@pytest.mark.parametrize(
    ("line", "odd"),
    [
        ("inspect --ops", "feed"),
        ("inspect --ops", "op"),
        ("inspect --plan", "fetch"),
        ("run --input x.npy", "fetch"),
        ("run --input x.npy", "op"),
        ("run", "feed"),
        ("bench --runs 1", "feed"),
    ],
)
def test_the_terminal_gets_no_control_character(line, odd, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command, *options = line.split()
    main([command, save(tmp_path, **{odd: ODD}), *options])
    text = "".join(capsys.readouterr())
    assert SHOWN in text and text.replace("\n", "").isprintable()


def test_an_output_stays_inside_the_archive(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["run", save(tmp_path, fetch="../../y"), "--input", "x.npy", "--output", "out.npz"]) == 0
    assert "saved as _/_/y" in capsys.readouterr().out
    with zipfile.ZipFile("out.npz") as archive, np.load("out.npz") as saved:
        assert archive.namelist() == ["_/_/y.npy"] and saved["_/_/y"].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("names", "keys"),
    [
        (["save/scale_0.tmp_0", "%10", "图像"], ["save/scale_0.tmp_0", "%10", "图像"]),
        (["/etc/y", "C:\\y", "a/.. /y", "a\0b", ""], ["_/etc/y", "C__y", "a/_/y", "a_b", "_"]),
        (["a:b", "a_b", "a_b"], ["a_b_2", "a_b", "a_b_3"]),
    ],
)
def test_each_name_gets_a_relative_key_of_its_own(names, keys):
    assert _npz.keys_for(names) == keys
