"""What `jaxexec exec` runs, and which `paddle` that finds."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from systems import not_on_windows

from jaxexec.cli import main

CLIENT = """
import sys, paddle.inference
if __name__ == "__main__":
    print(paddle.inference.Config.__module__, sys.argv[1:])
    sys.exit(3)
"""
PRECISION = """
import subprocess, sys, paddle.inference
config = paddle.inference.Config()
config.enable_mkldnn_bfloat16()
print(config.summary().split()[-1], flush=True)
if sys.argv[1:]:
    subprocess.run([sys.executable, __file__])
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
from jaxexec import training
training.calls = 0
training.install = lambda: setattr(training, "calls", training.calls + 1)
"""


def shell_script(arguments):
    """The command `tool`, which starts Python."""
    if sys.platform == "win32":
        return {"bin/tool.cmd": f'@"{sys.executable}" {arguments} %*\n'}
    return {"bin/tool": f'#!/bin/sh\n"{sys.executable}" {arguments} "$@"\n'}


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
        pytest.param({"bin/tool": f"#!/usr/bin/env python3\n{CLIENT}"}, ["tool"], marks=not_on_windows("no #! line")),
        (shell_script("client.py") | {"client.py": CLIENT}, ["tool"]),
    ],
    ids=["module", "console script", "shell script"],
)
def test_a_client_gets_the_stand_in_and_its_own_arguments(execute, files, arguments):
    done = execute(files, *arguments, "--train", "-m", "--", "x")
    assert (done.returncode, done.stdout) == (3, "jaxexec.inference.config ['--train', '-m', '--', 'x']\n"), done.stderr


def test_a_precision_reaches_the_script_and_its_children(execute, monkeypatch):
    monkeypatch.setenv("JAXEXEC_PRECISION", "float16")
    done = execute({"client.py": PRECISION}, "--precision", "int8", "client.py", "--precision")
    assert done.stdout.split() == ["int8", "int8"], done.stderr


def test_train_leaves_paddle_to_the_script_and_its_workers(execute):
    files = {"site/sitecustomize.py": COUNTING, "site/paddle/__init__.py": "KIND = 'real'", "trainer.py": TRAINER}
    done = execute(files, "--train", "-m", "trainer", "--train")
    assert done.stdout == "False ('real', 1) ('real', 1) ['--train']\n", done.stderr
    assert done.stderr.startswith("jaxexec: nothing ran on jaxexec.") and done.stderr.count("\n") == 1
    assert "paddle.jit.to_static" in done.stderr


@pytest.mark.parametrize(("options", "expected"), [(["--precision", "bfloat16"], "bfloat16"), ([], "None")])
def test_only_the_option_chooses_the_precision_of_training(execute, monkeypatch, options, expected):
    monkeypatch.setenv("JAXEXEC_PRECISION", "bfloat16")
    files = {"trainer.py": "from jaxexec.training import _precision\nprint(_precision.chosen())"}
    assert execute(files, "--train", *options, "trainer.py").stdout.split() == [expected]


def test_train_changes_nothing_in_a_release_that_it_cannot_hook(execute):
    """This Paddle has none of what the hooks would replace. Only a process that the command starts imports it."""
    files = {
        "site/paddle/__init__.py": "from . import version\n__version__ = RELEASE = '3.0.0'",
        "site/paddle/version.py": "major, minor = '3', '0'",
        "site/paddle/jit/dy2static/pir_partial_program.py": "class PartialProgramLayer: ...",
        **shell_script('-c "import paddle; print(paddle.RELEASE); raise SystemExit(3)"'),
    }
    done = execute(files, "--train", "tool")
    assert (done.returncode, done.stdout) == (3, "3.0.0\n"), done.stderr
    assert "RuntimeWarning: only predictors run on jaxexec" in done.stderr
    assert done.stderr.splitlines()[-1].startswith(
        "jaxexec: only predictors run on jaxexec, because it cannot hook Paddle 3.0.0"
    )


@pytest.mark.paddle
@pytest.mark.parametrize("variable", ["PADDLE2_PYTHON", "PADDLE3_PYTHON"])
def test_train_says_what_ran_where(variable, tmp_path):
    if variable not in os.environ:
        pytest.skip(f"set {variable} to a Python that has Paddle and jaxexec[test]")
    script = Path(__file__).parents[1] / "support" / "translated_in_part.py"
    line = [os.environ[variable], "-m", "jaxexec", "exec", "--train", script]
    done = subprocess.run(line, capture_output=True, text=True, cwd=tmp_path, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    ours, refused, left, split, *_ = re.split(r"\. On Paddle: |; ", done.stderr.splitlines()[-1])
    assert ours == "jaxexec: whole, split and 1 static-graph program ran on jaxexec"
    assert refused.startswith("refused, which jaxexec cannot run")
    assert left.startswith("small and guarded, which Paddle's translator gave up on") and "full_graph=True" in left
    assert split.startswith("parts of split,")


@pytest.mark.parametrize("arguments", [["-m", "no_such_module.tool"], ["-m"], ["--train", "no-such-command"]])
def test_what_is_missing_is_named(arguments, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert main(["exec", *arguments]) == 1
    assert "cannot find the" in capsys.readouterr().err
