"""Following the page adds a kernel that passes the tests."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.sweep
def test_the_page_is_all_that_it_takes(tmp_path):
    for name in "jaxexec", "translators", "tests":
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("*.so", "recorded"))
    for name in "setup.py", "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, tmp_path)
    page = (ROOT / "docs" / "adding-a-kernel.md").read_text("utf8")
    kernel, line, lowering, row = re.findall(r"(?ms)^```(?:cpp|py)\n(.*?)^```", page)
    native, cases = tmp_path / "jaxexec/_backends/cpu_native", tmp_path / "tests/backends/native/native_cases.py"
    (native / "csrc/kernels/cumprod.h").write_text(kernel)
    (native / "csrc/kernels/list.h").write_text((native / "csrc/kernels/list.h").read_text() + line)
    (native / "lowerings/cumulative.py").write_text(lowering)
    cases.write_text(cases.read_text().replace("KERNELS = {\n", "KERNELS = {\n" + row))

    def run(*arguments):
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]
        return done.stdout

    run("setup.py", "build_ext", "--inplace")
    report = run("-m", "pytest", "-v", "tests/backends/native", "-k", "cumprod or has_a_ or -kernels")
    assert "test_the_row_runs_its_kernel[cumprod] PASSED" in report
