"""A model, weights and all, as a `jax.export.Exported`."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax

from jaxexec._api.functional import Function
from jaxexec._api.program import VariableInfo
from jaxexec.errors import FeedError, PlaceError

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
Shapes = Mapping[str, str | Sequence[int | str]]


def tuned_for(platforms: Sequence[str]) -> str:
    """The platform whose passes suit them all: what is rewritten for a CPU would slow an accelerator down."""
    if not platforms or not set(platforms) <= set(PLATFORMS):
        raise PlaceError(f"platforms must be some of {PLATFORMS}, not {list(platforms)}")
    return "tpu" if "tpu" in platforms else "cpu" if set(platforms) == {"cpu"} else "cuda"


def export(function: Function, inputs: Sequence[VariableInfo], shapes: Shapes, platforms: Sequence[str]) -> Any:
    scope = jax.export.SymbolicScope()
    specs = [_spec(info, shapes.get(info.name, "..."), scope) for info in inputs]
    if function.is_random:
        specs.append(jax.eval_shape(jax.random.PRNGKey, 0))

    def model(*args: Any) -> list[Any]:
        return function({}, {info.name: arg for info, arg in zip(inputs, args)}, *args[len(inputs) :])

    try:
        return jax.export.export(jax.jit(model), platforms=platforms)(*specs)
    except jax.errors.InconclusiveDimensionOperation as error:
        raise FeedError(
            f"the model cannot be exported for every size that these shapes allow: {str(error).splitlines()[0]} "
            "Give that size as a number, or in a form such as 32*h or h+8."
        ) from error


def _spec(info: VariableInfo, given: Any, scope: Any) -> jax.ShapeDtypeStruct:
    if info.dtype is None:
        raise FeedError(f"the input {info} is not an array, so the model cannot be exported")
    text = ", ".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
    like = None if info.shape is None else [None if size < 0 else size for size in info.shape]
    try:
        shape = jax.export.symbolic_shape(text, scope=scope, like=like if "_" in text or "..." in text else None)
    except ValueError:
        shape = None
    if shape is None or any(isinstance(size, int) and size < 0 for size in shape):
        example = ", ".join(str(size) if size >= 0 else f"n{axis}" for axis, size in enumerate(info.shape or ()))
        raise FeedError(
            f"{info} needs a shape with a number or a name for each free size, such as {example!r}, not {text!r}"
        )
    return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(info.dtype))
