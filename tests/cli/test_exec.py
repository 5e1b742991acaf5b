"""What `jaxexec exec` runs, and which `paddle` that finds."""

import os
import subprocess
import sys

import pytest

from jaxexec.cli import main

CLIENT = """
import sys, paddle.inference
if __name__ == "__main__":
    print(paddle.inference.Config.__module__, sys.argv[1:])
    sys.exit(3)
"""
TRAINER = """
import multiprocessing, sys

def served():
    import paddle
    return paddle.KIND, sys.modules["jaxexec.training"].calls

if __name__ == "__main__":
    early = "paddle" in sys.modules
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(early, served(), pool.apply_async(served).get(120), sys.argv[1:])
"""
# Real Paddle is absent here, so a package of that name takes its place, and `install` only counts its calls.
COUNTING = """
import sys, types, jaxexec
jaxexec.training = sys.modules["jaxexec.training"] = training = types.ModuleType("jaxexec.training")
training.calls = 0
training.install = lambda: setattr(training, "calls", training.calls + 1)
"""


@pytest.fixture
def execute(tmp_path):
    def run(files, *arguments):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / name).write_text(text)
            (tmp_path / name).chmod(0o755)
        paths = {"PATH": tmp_path / "bin", "PYTHONPATH": tmp_path / "site"}
        env = os.environ | {key: f"{path}{os.pathsep}{os.environ.get(key, '')}" for key, path in paths.items()}
        line = [sys.executable, "-m", "jaxexec", "exec", *arguments]
        return subprocess.run(line, capture_output=True, text=True, cwd=tmp_path, env=env)

    return run


@pytest.mark.parametrize(
    ("files", "arguments"),
    [
        ({"tool/__init__.py": "import paddle", "tool/__main__.py": CLIENT}, ["-m", "tool"]),
        ({"bin/tool": f"#!/usr/bin/env python3\n{CLIENT}"}, ["tool"]),
        ({"bin/tool": f'#!/bin/sh\nexec "{sys.executable}" client.py "$@"\n', "client.py": CLIENT}, ["tool"]),
    ],
    ids=["module", "console script", "shell script"],
)
def test_a_client_gets_the_stand_in_and_its_own_arguments(execute, files, arguments):
    done = execute(files, *arguments, "--train", "-m", "--", "x")
    assert (done.returncode, done.stdout) == (3, "jaxexec.inference.config ['--train', '-m', '--', 'x']\n"), done.stderr


def test_train_leaves_paddle_to_the_script_and_its_workers(execute):
    files = {"site/sitecustomize.py": COUNTING, "site/paddle/__init__.py": "KIND = 'real'", "trainer.py": TRAINER}
    done = execute(files, "--train", "-m", "trainer", "--train")
    assert done.stdout == "False ('real', 1) ('real', 1) ['--train']\n", done.stderr


@pytest.mark.parametrize("arguments", [["-m", "no_such_module.tool"], ["-m"], ["--train", "no-such-command"]])
def test_what_is_missing_is_named(arguments, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert main(["exec", *arguments]) == 1
    assert "cannot find the" in capsys.readouterr().err
