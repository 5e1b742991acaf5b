"""Every refusal is an `Error` that says what went wrong, where, and what to do."""

from jaxexec._core.text import escaped_lines


class Error(Exception):
    """The base of every exception that jaxexec raises."""

    def __str__(self) -> str:
        return escaped_lines(super().__str__())


class FileError(Error):
    """A model, weights or checkpoint file is absent, damaged, or does not belong with the others."""


class ProgramError(Error):
    """A program is malformed, or lacks a variable that was asked for."""


class UnsupportedOpError(Error):
    """A program uses an op or an attribute that has no rule."""


class FeedError(Error):
    """An input has the wrong name, type or shape."""


class OpError(Error):
    """An op was given values that Paddle would refuse too, such as an index out of range."""


class KindError(Error):
    """A variable was used as another kind than it holds."""


class PlaceError(Error):
    """A device is absent, cannot be used, or is out of memory."""


class EOFException(Error):
    """A reader has reached the end of its data. Attach it again to start the next epoch."""
