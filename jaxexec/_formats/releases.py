"""For the rows of ops whose results differ between releases of Paddle."""

from collections.abc import Callable
from typing import Any

from jaxexec._formats.table import Call


def before(release: tuple[int, int], /, **args: Any) -> Callable[[Call], None]:
    """An `adapt` that gives the rule these arguments if the file is older than `release`."""

    def adapt(call: Call) -> None:
        if call.release < release:
            call.follow_release(**args)

    return adapt


def gradient_before(release: tuple[int, int], /, **args: Any) -> Callable[[Call], None]:
    """Like `before`, for arguments that only the grad rule takes. A ProgramDesc row serves the forward op too."""
    adapt = before(release, **args)
    return lambda call: adapt(call) if call.gradient or call.rule.endswith("_grad") else None
