import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import run_notebooks

each_notebook = pytest.mark.parametrize("path", run_notebooks.NOTEBOOKS, ids=lambda path: path.stem)


def outputs_of(notebook):
    return [output for cell in notebook["cells"] for output in cell.get("outputs", ())]


@pytest.mark.notebook
@each_notebook
def test_it_runs_and_plots(path, tmp_path):
    python = os.environ.get("PADDLE3_PYTHON") if "import paddle" in path.read_text("utf8") else sys.executable
    if not python:
        pytest.skip("set PADDLE3_PYTHON to a Python that has Paddle and jaxexec with its notebooks extra")
    copy = Path(shutil.copy(path, tmp_path))
    done = subprocess.run([python, run_notebooks.__file__, copy], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert any("image/png" in output.get("data", ()) for output in outputs_of(json.loads(copy.read_bytes())))


@each_notebook
def test_it_is_stored_small_with_clean_outputs(path):
    notebook = json.loads(path.read_bytes())
    assert path.stat().st_size < 1_000_000
    assert all(cell["execution_count"] for cell in notebook["cells"] if cell["cell_type"] == "code")
    for output in outputs_of(notebook):
        assert output["output_type"] != "error" and output.get("name") != "stderr"
        text = json.dumps([output.get("text"), output.get("data", {}).get("text/plain")])
        assert not re.search(r"(?<![\w.])/\w+/\w+", text), "it shows a path of the machine that ran it"
