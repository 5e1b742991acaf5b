import json
import re

import pytest
from run_notebooks import NOTEBOOKS, executed

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def outputs_of(notebook):
    return [output for cell in notebook["cells"] for output in cell.get("outputs", ())]


@pytest.mark.notebook
@each_notebook
def test_it_runs_and_plots(path):
    assert any("image/png" in output.get("data", ()) for output in outputs_of(executed(path)))


@each_notebook
def test_it_is_stored_small_with_clean_outputs(path):
    notebook = json.loads(path.read_bytes())
    assert path.stat().st_size < 1_000_000
    assert all(cell["execution_count"] for cell in notebook["cells"] if cell["cell_type"] == "code")
    for output in outputs_of(notebook):
        assert output["output_type"] != "error" and output.get("name") != "stderr"
        text = json.dumps([output.get("text"), output.get("data", {}).get("text/plain")])
        assert not re.search(r"(?<![\w.])/\w+/\w+", text), "it shows a path of the machine that ran it"
