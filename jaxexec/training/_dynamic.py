"""`paddle.jit.to_static` on jaxexec."""

from types import ModuleType


def install(paddle: ModuleType) -> None:
    """Hook the imported Paddle."""
