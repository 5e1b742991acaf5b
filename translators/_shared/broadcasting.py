"""How the rules of elementwise ops, and of their gradients, are made from a formula."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxexec._core.padding.context import Padded
from jaxexec._core.padding.gradients import gradient_of
from jaxexec._core.padding.shapes import bound_of
from jaxexec._core.values import aligned_shape
from jaxexec.rules import Array, PaddingContext, Pads, dense, namespace, rule

from .dtypes import as_float, conj, widen


def _padded(x: Array, rank: int, axis: int) -> Array:
    if x.ndim == rank:
        return x
    start = axis if axis >= 0 else rank - x.ndim + axis + 1
    # Trailing axes of size 1 may reach past the other operand's last.
    return x.reshape((*[1] * start, *x.shape, *[1] * rank)[:rank])


def align(x: Array, y: Array, axis: int) -> tuple[Array, Array]:
    """A ProgramDesc's `axis` says where the axes of the operand of lower rank start among the other's."""
    if x.dtype != y.dtype:
        common = jnp.promote_types(x.dtype, y.dtype)
        x, y = x.astype(common), y.astype(common)
    if axis == -1:
        return x, y
    rank = max(x.ndim, y.ndim)
    return _padded(x, rank, axis), _padded(y, rank, axis)


def sum_to(grad: Array, operand: Array, axis: int = -1) -> Array:
    """The gradient of an operand, from that of the result which it was broadcast to."""
    spare = grad.ndim - operand.ndim
    start = axis if axis >= 0 else spare + axis + 1
    sizes = (*[1] * start, *operand.shape, *[1] * spare) if spare else operand.shape
    axes = tuple(at for at in range(grad.ndim) if sizes[at] == 1 and grad.shape[at] != 1)
    total = widen(grad).sum(axes) if axes else grad
    return (total if operand.dtype.kind == "c" else total.real).reshape(operand.shape).astype(operand.dtype)


def sum_to_both(partials: tuple[Array, Array], x: Array, y: Array, axis: int) -> tuple[Array, Array]:
    return sum_to(partials[0], x, axis), sum_to(partials[1], y, axis)


def padded_gradients(ctx: PaddingContext) -> tuple[Any, ...]:
    """The padding rule of a grad op of `x` and `y`. They are broadcast first, so that only real elements are summed."""
    names = [name for name in ctx.tensors() if name not in ("out", "out_grad")]
    rank = max(len(ctx.dims(name)) for name in names)
    shapes = {name: aligned_shape(tuple(ctx.dims(name)), ctx.args.get("axis", -1), rank) for name in names}
    dims = ctx.broadcast(list(shapes.values()))
    for name in ctx.tensors():
        if name not in names:
            ctx.paired(dims, ctx.dims(name))
    given = {name: dense(ctx.padding.plain(ctx[name])) for name in names}
    given |= {name: np.broadcast_to(np.zeros((), given[name].dtype), given[name].shape) for name in ctx.rule.shape_only}
    aligned = {name: x.reshape(list(map(bound_of, shapes[name]))) for name, x in given.items()}
    whole = {name: namespace(x).broadcast_to(x, tuple(map(bound_of, dims))) for name, x in aligned.items()}
    grads = []
    for name, grad in zip("xy", ctx.run(**whole)):
        spread = [axis for axis, size in enumerate(shapes[name]) if size == 1]
        total = sum_to(ctx.padding.masked(Padded(grad, tuple(dims)), spread, 0), aligned[name])
        grads.append(gradient_of(ctx, ctx[name], total.reshape(given[name].shape)))
    return tuple(grads)


def binary(name: str, compute: Callable[[Any, Array, Array], Array], **traits: Any) -> None:
    """Register `compute(namespace, x, y)` as a rule that broadcasts. `traits` go to `rule`."""

    @rule(name, elementwise=True, **traits)
    def broadcasting(x: Array, y: Array, *, axis: int = -1) -> Array:
        return compute(namespace(x, y), *align(x, y, axis))


def binary_gradient(name: str, partials: Callable[[Any, Array, Array, Array], tuple[Array, Array]]) -> None:
    """Register a grad rule from `partials(namespace, x, y, out_grad)`, which have the result's shape."""

    @rule(f"{name}_grad", outputs=("x_grad", "y_grad"), light=True, padding=Pads(padded_gradients, "axis"))
    def backward(x: Array, y: Array, out_grad: Array, *, axis: int = -1) -> tuple[Array, Array]:
        return sum_to_both(partials(namespace(x, y, out_grad), *align(x, y, axis), out_grad), x, y, axis)


def unary(name: str, compute: Callable[[Any, Array], Array], **traits: Any) -> None:
    """Register `compute(namespace, x)`, a function of real or complex numbers."""

    @rule(name, elementwise=True, **traits)
    def function(x: Array) -> Array:
        x = as_float(x)
        return compute(namespace(x), widen(x)).astype(x.dtype)


def chain(slope: Array, out_grad: Array) -> Array:
    """The chain rule. Paddle's complex gradients take the conjugate of the derivative."""
    return (widen(out_grad) * conj(slope)).astype(out_grad.dtype)


def slope_at_input(name: str, slope: Callable[[Any, Array], Array]) -> None:
    """Register a grad rule from the derivative, `slope(namespace, x)`."""

    @rule(f"{name}_grad", elementwise=True)
    def backward(x: Array, out_grad: Array) -> Array:
        return chain(slope(namespace(x), widen(as_float(x))), out_grad)


def slope_at_output(name: str, slope: Callable[[Any, Array], Array]) -> None:
    """Register a grad rule that has only the forward result, from the derivative `slope(namespace, out)`."""

    @rule(f"{name}_grad", elementwise=True)
    def backward(out: Array, out_grad: Array) -> Array:
        return chain(slope(namespace(out), widen(out)), out_grad)
