import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from saved_models import MODELS, assert_close, files_of, recorded

from jaxexec import demo
from jaxexec.cli import main


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder, and gives its status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    paths = {"DEMO": demo.folder(), "desc": MODELS / "desc/branching", "pir": MODELS / "pir/branching"}

    def run(line):
        try:
            status = main([str(paths.get(word, word)) for word in shlex.split(line)])
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return run


def test_version(command):
    status, text = command("--version")
    assert status == 0 and text.startswith("jaxexec 0.")


def test_demo_is_one_computation_and_tells_every_shape(command):
    status, text = command("demo")
    assert status == 0 and "64 of 64 right" in text and "XLA compilations: 1)" in text
    assert "computed by native kernels" in text


@pytest.mark.parametrize("inputs", ["--input x=x.npy --input ids=all.npz", "--input all.npz"])
def test_run_saves_paddles_results(command, inputs, form):
    feed, expected = recorded(form)
    np.save("x.npy", feed["x"])
    np.savez("all.npz", **feed)
    assert command(f"run {form} {inputs} --output out.npz --mode eager")[0] == 0
    with np.load("out.npz") as saved:
        assert_close(saved.values(), expected)


def test_run_prints_an_intermediate_that_inspect_names(command):
    assert "%49 = flatten(%48)" in command("inspect DEMO --ops")[1]
    status, text = command("run DEMO --shape 2,1,8,8 --fetch %49")
    assert status == 0 and text.startswith("%49: float32 [2, 32]\n[[")


def test_inspect(command):
    status, text = command("inspect DEMO")
    assert status == 0
    for line in ("image: float32 [-1, 1, -1, -1]", "17 variables, 14,453 numbers", "3  conv2d", "every op has a rule"):
        assert line in text


def test_inspect_lists_missing_rules_even_without_weights(command, tmp_path):
    data = files_of("pir")[0].read_bytes().replace(b"1.tanh", b"1.zorb").replace(b"1.multiply", b"1.quibble")
    (tmp_path / "model.json").write_bytes(data)
    status, text = command("inspect model.json")
    assert status == 1 and "2 ops that have no rule" in text and "weights are missing" in text


def test_bench_makes_up_the_inputs(command):
    status, text = command("bench pir --runs 3 --place cpu")
    assert status == 0 and "x [1, 3]" in text and "ids [1]" in text and "median of 3" in text


def test_bench_with_one_precision_prints_no_table(command):
    status, text = command("bench pir --runs 1 --precision int8")
    assert status == 0 and "later calls" in text and "ratio" not in text


def test_bench_compares_precisions_with_float32(command, monkeypatch, on_xla):
    monkeypatch.setenv("JAXEXEC_PRECISION", "float16")
    np.save("image.npy", demo.samples().images[:4])
    status, text = command("bench DEMO --input image.npy --runs 2 --precision float16,int8 --precision int8")
    rows = re.findall(r"(?m)^(\w+) +\S+ ms +(\S+) +(\d+) MB +(\S+) +(\S+) +-$", text)
    assert status == 0 and [row[0] for row in rows] == ["float32", "float16", "int8"], text
    ratio, memory, relative, largest = np.array([row[1:] for row in rows], float).T
    assert ratio[0] == 1 and memory.min() > 0
    assert relative[0] == largest[0] == 0 and 0 < relative[1] < 0.01 and largest[1] > 0 and relative[2] < 0.2


@pytest.mark.parametrize(
    "line", ["run pir --shape x=1,3 --shape ids=1", "bench pir --runs 1", "export DEMO --shape 1,1,8,8 --output m.mlir"]
)
def test_the_option_comes_before_the_precision_of_the_environment(command, monkeypatch, line):
    monkeypatch.setenv("JAXEXEC_PRECISION", "int3")
    status, text = command(line)
    assert status == 1 and "JAXEXEC_PRECISION" in text
    assert command(f"{line} --precision float32")[0] == 0


def test_exec_refuses_a_bad_precision_before_the_script_starts(command, monkeypatch, tmp_path):
    monkeypatch.setenv("JAXEXEC_PRECISION", "int3")
    (tmp_path / "script.py").touch()
    status, text = command("exec script.py")
    assert status == 1 and text.startswith("jaxexec: JAXEXEC_PRECISION")


def test_the_demo_leaves_float32_only_for_its_own_option(command, monkeypatch, on_xla):
    monkeypatch.setenv("JAXEXEC_PRECISION", "float16")
    texts = [command(line)[1] for line in ("demo", "demo --precision float16")]
    plain, half = (float(re.search(r"within (\S+)", text)[1]) for text in texts)
    assert plain < 1e-5 < half


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "required"),
        ("run absent", "cannot find a model"),
        ("run DEMO", "'image' .* is missing"),
        ("run DEMO --input absent.npy", "cannot read absent.npy"),
        ("run DEMO --input cat.jpg", "not a whole .npy"),
        ("run DEMO --shape x=1", "no input 'x'"),
        ("run DEMO --shape image=1,-1", "not a shape"),
        ("run DEMO --shape 1,8,8,1", "channels-last"),
        ("run DEMO --fetch nothing", "no variable 'nothing'"),
        ("run pir --shape 1,3", "Say which"),
        ("run pir --shape x=1,3 --shape ids=1 --mode eager --output absent/out.npz", "cannot write"),
        ("run DEMO --shape 1,1,8,8 --place tpu:9", "not available"),
        ("run DEMO --place moon", "expected cpu"),
        ("bench DEMO", "--shape image="),
        ("bench DEMO --runs 0", "above 0"),
        ("bench DEMO --precision int8,int3", "expected all, or some of float32"),
        ("bench DEMO --precision all --profile", "one precision"),
        ("bench DEMO --precision all --shape 1,8,8,1", "channels-last"),
        ("exec --train --precision int8 cat.jpg", "is for inference"),
        ("exec absent.py", "cannot find the script"),
    ],
)
def test_a_mistake_is_a_short_message(command, line, cause, tmp_path):
    (tmp_path / "cat.jpg").write_bytes(b"\xff\xd8\xff\xe0 a picture")
    status, text = command(line)
    assert status in (1, 2) and re.search(cause, text.splitlines()[-1]) and len(text) < 600


SCRIPT = """
import multiprocessing, sys
from paddle import inference
import neighbour

def names(folder):
    return inference.create_predictor(inference.Config(folder)).get_input_names()

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(names(sys.argv[1]), pool.apply_async(names, sys.argv[1:2]).get(120), sys.argv[2:])
    sys.exit(3)
"""


def test_exec_serves_a_script_and_its_workers(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").touch()
    arguments = ["exec", tmp_path / "script.py", demo.folder(), "--help"]
    done = subprocess.run([sys.executable, "-m", "jaxexec", *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "['image'] ['image'] ['--help']\n"), done.stderr


def test_inspect_says_why_a_rewrite_did_or_did_not_fire(command):
    status, text = command("inspect DEMO --why --shape image=1,1,16,16")
    assert status == 0 and "Plan for" in text and "fold_affine fired on 3 ops" in text
    assert re.search(r"convolve_before_upsampling declined .*: no part of its input is upsampled", text)
