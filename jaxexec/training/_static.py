"""`paddle.static.Executor` on jaxexec."""

from types import ModuleType


def install(paddle: ModuleType) -> None:
    """Hook the imported Paddle."""
