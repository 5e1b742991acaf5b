"""Showing text that came from a file, so that it cannot drive a terminal or reorder the line around it."""


def escaped(name: str) -> str:
    """On one line, with each character that does not print spelled as Python would: `\\x1b`."""
    return name if name.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in name)


def escaped_lines(text: str) -> str:
    """Like `escaped`, for text whose line breaks are meant."""
    return "\n".join(map(escaped, text.split("\n")))
