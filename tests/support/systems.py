"""Marks for the tests that only some operating systems can run."""

import sys

import pytest


def not_on_windows(reason):
    return pytest.mark.skipif(sys.platform == "win32", reason=f"not on Windows: {reason}")
