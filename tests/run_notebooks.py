"""Execute the notebooks, and store them with their new outputs. They show timings, so use an idle machine.

python tests/run_notebooks.py [NOTEBOOK...]
"""

import os
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))


def executed(path):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    options = {"timeout": 600, "record_timing": False, "coalesce_streams": True}
    return nbclient.execute(notebook, cwd=FOLDER, **options)


if __name__ == "__main__":
    import nbformat

    os.environ["JAXEXEC_CACHE_DIR"] = ""  # so that a first call shows what compiling takes
    for path in [*map(Path, sys.argv[1:])] or NOTEBOOKS:
        nbformat.write(executed(path), path)
        print(path.name)
