"""Everything that a rule needs, in one import. See docs/adding-an-op.md."""

from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

from jaxexec._core.context import NeedsHost, check, platform, random_key, tracing
from jaxexec._core.declaration import rule
from jaxexec._core.gradients import gradient
from jaxexec._core.padding.context import PaddingContext
from jaxexec._core.padding.shapes import Unpaddable
from jaxexec._core.traits import AlongAxis, ChannelsLast, Formula, Inequality, Pads, Rearranges, Vjp
from jaxexec._core.values import Array, Ragged, SelectedRows, TensorArray, dense, is_traced, namespace
from jaxexec.errors import OpError

# A NumPy dtype, or None where the file gives none.
DType: TypeAlias = Annotated[Any, "DType"]
# A Python number or an array. It may change between runs without a new compilation.
Scalar: TypeAlias = Annotated[Any, "Scalar"]
# A sub-block as a function. It takes its params and the state, and returns its results and the state.
Body: TypeAlias = Callable[..., list[Any]]
# The default of an operand that is always given, but comes after one that is optional.
GIVEN: Any = None

__all__ = [
    "GIVEN",
    "AlongAxis",
    "Array",
    "Body",
    "ChannelsLast",
    "DType",
    "Formula",
    "Inequality",
    "NeedsHost",
    "OpError",
    "PaddingContext",
    "Pads",
    "Ragged",
    "Rearranges",
    "Scalar",
    "SelectedRows",
    "TensorArray",
    "Unpaddable",
    "Vjp",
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
