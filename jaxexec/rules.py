"""Everything that a rule needs, in one import. See docs/adding-an-op.md."""

from typing import Annotated, Any, TypeAlias

from jaxexec._core.context import NeedsHost, check, platform, random_key, tracing
from jaxexec._core.gradients import gradient
from jaxexec._core.registry import rule
from jaxexec._core.values import Array, Ragged, SelectedRows, TensorArray, dense, is_traced, namespace
from jaxexec.errors import OpError

DType: TypeAlias = Annotated[Any, "DType"]  # a NumPy dtype, or None where the file gives none
Scalar: TypeAlias = Annotated[
    Any, "Scalar"
]  # a Python number or an array; it may change between runs without a new compilation
Body: TypeAlias = (
    Any  # a sub-block as a function: it takes its params and the state, and returns its results and the state
)

__all__ = [
    "Array",
    "Body",
    "DType",
    "NeedsHost",
    "OpError",
    "Ragged",
    "Scalar",
    "SelectedRows",
    "TensorArray",
    "check",
    "dense",
    "gradient",
    "is_traced",
    "namespace",
    "platform",
    "random_key",
    "rule",
    "tracing",
]
