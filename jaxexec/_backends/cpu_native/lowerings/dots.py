"""The dot product that a product of two computed tensors may use."""

from jaxexec._backends.cpu_native.library import Dot, library
from jaxexec._core import context


def permitted_dot() -> Dot | None:
    """That of bfloat16, if the current op is to run in that type."""
    return library().dot_of("bfloat16") if context.current().origin.runs_in.startswith("bfloat16") else None


def dot_code() -> int:
    """The same for an instruction, in which 0 stands for float32."""
    return dot.code if (dot := permitted_dot()) else 0
