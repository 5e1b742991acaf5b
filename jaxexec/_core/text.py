"""Showing text that came from a file, so that it cannot drive a terminal or reorder the line around it."""

import shlex
import subprocess
import sys
from collections.abc import Sequence


def escaped(name: str) -> str:
    """On one line, with each character that does not print spelled as Python would: `\\x1b`."""
    return name if name.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in name)


def escaped_lines(text: str) -> str:
    """Like `escaped`, for text whose line breaks are meant."""
    return "\n".join(map(escaped, text.split("\n")))


def listed(names: Sequence[str], most: int = 12) -> str:
    return escaped(", ".join(names[:most])) + (f" and {len(names) - most} more" if len(names) > most else "")


def command_line(words: Sequence[str]) -> str:
    """Quoted for this system's shell."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def counted(items: Sequence[object], noun: str) -> str:
    return f"{len(items):,} {noun}{'s' * (len(items) != 1)}"
