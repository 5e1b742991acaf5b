"""For the tests that only some operating systems can run."""

import contextlib
import sys

import pytest


def not_on_windows(reason):
    return pytest.mark.skipif(sys.platform == "win32", reason=f"not on Windows: {reason}")


def link(path, target):
    """Make a symbolic link, or skip the test. Windows takes a privilege for that, and Wine only pretends."""
    with contextlib.suppress(OSError if sys.platform == "win32" else ()):
        path.symlink_to(target)
    if not path.is_symlink():
        pytest.skip("this system makes no symbolic links")
