"""Every example of the manual runs, and every link in it leads somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
INSTALLS = re.compile(r"^(make|pip) ", re.MULTILINE)  # `.ci/run` runs these itself
NEEDS_PADDLE = re.compile(r'^import paddle$|against="paddle"', re.MULTILINE)


def scripts():
    """A page's blocks of one language run as one script. Those that need real Paddle run again, with them."""
    for page in PAGES:
        for language in ("python", "sh"):
            found = re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text("utf8"))
            blocks = [block for block in found if not INSTALLS.search(block)]
            plain = next((blocks[:n] for n, block in enumerate(blocks) if NEEDS_PADDLE.search(block)), blocks)
            if plain:
                marks = [] if page.stem == "README" else pytest.mark.sweep
                yield pytest.param(language, plain, None, id=f"{page.stem}-{language}", marks=marks)
            if plain != blocks:
                yield pytest.param(
                    language, blocks, "PADDLE3_PYTHON", id=f"{page.stem}-paddle", marks=pytest.mark.paddle
                )


@pytest.mark.parametrize(("language", "blocks", "interpreter"), list(scripts()))
def test_the_examples_run(language, blocks, interpreter, tmp_path):
    if interpreter and interpreter not in os.environ:
        pytest.skip(f"set {interpreter} to a Python that has Paddle and jaxexec")
    python = os.environ[interpreter] if interpreter else sys.executable
    shutil.copy(ROOT / "tests" / "recorded" / "reader.pdmodel", tmp_path)
    (tmp_path / "example").write_text("\n".join(blocks), "utf8")
    settings = os.environ | {"PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [python, "example"] if language == "python" else ["sh", "-e", "example"]
    done = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", page.read_text("utf8"))
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf8"))
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


BY_NAME = re.compile(
    r"""jaxexec\[|\b(?:pip[3x]?|uv|poetry|conda)\b.* (?:install|add)\b[^`#;\n]*[ '"]jaxexec(?![\w/.-])"""
)


def test_nothing_says_to_install_jaxexec_by_name():
    """That name on PyPI is not this project's."""
    assert all(map(BY_NAME.search, ["pip install -U 'jaxexec'", "uv add jaxexec>=0.2", "needs jaxexec[export]"]))
    folders = ("jaxexec", "translators", "docs", "notebooks", "benchmarks", ".ci", ".github")
    files = [*ROOT.glob("*"), *(path for folder in folders for path in (ROOT / folder).rglob("*"))]
    texts = [path for path in files if path.is_file() and path.suffix in ("", ".py", ".md", ".ipynb", ".toml", ".yml")]
    lines = [(path, line) for path in texts for line in path.read_text("utf8", "replace").splitlines()]
    assert ROOT / "docs" / "jax.md" in texts
    assert not [(path.name, line) for path, line in lines if BY_NAME.search(line)]
