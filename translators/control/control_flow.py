"""Branches and loops: XLA's own while tracing, Python's on the host."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec._core import context
from jaxexec.rules import Array, Body, NeedsHost, OpError, Pads, Scalar, check, dense, is_traced, rule, tracing

from . import _padding
from .tapes import zeros_unless


def _truth(cond: Array) -> Scalar:
    cond = dense(cond)
    if cond.size != 1:
        raise OpError(f"its condition must have one element, not {cond.size}")
    return cond.reshape(()) != 0 if is_traced(cond) else bool(np.asarray(cond).item())


def _layout(value: Any) -> Any:
    leaves, structure = jax.tree.flatten(value)
    if not all(hasattr(leaf, "shape") for leaf in leaves):
        raise NeedsHost(f"it carries a {value.kind.name}, which lives on the host")
    return structure, [(leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype)) for leaf in leaves]


def _zeros(like: Any) -> Any:
    """Stands for a variable that has not been written, and so is not read."""
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), like)


@contextmanager
def _speculative(failure: Array, **changes: Any) -> Iterator[context.RuleContext]:
    """Trace a region that may never run. If it is faulty, the host finds out whether it does."""
    try:
        with context.nested(conditional=True, failure=failure, **changes) as inner:
            yield inner
    except OpError as error:
        raise NeedsHost(f"a part that may not run cannot be traced: {error}") from error


@contextmanager
def _threading_checks() -> Iterator[list[Scalar]]:
    """Gives the number of the failed check, in a list where the rule puts it back after XLA's control flow."""
    outer = context.current()
    count = len(outer.messages)
    failure: list[Scalar] = [np.int32(0) if outer.failure is None else outer.failure]
    yield failure
    if len(outer.messages) > count:
        outer.failure = failure[0]


@rule("if", padding=Pads(_padding.branch))
def if_(cond: Scalar, state: Sequence[Any], *, then: Body, otherwise: Body) -> list[Any]:
    taken = _truth(cond)
    if not is_traced(taken):
        return list((then if taken else otherwise)(*state))

    def trace(body: Body, failure: Array) -> tuple[Any, Any]:
        def run() -> tuple[list[Any], Scalar]:
            with _speculative(failure) as inner:
                results = body(*state)
            for result in results:
                _layout(result)
            return results, inner.failure

        return jax.make_jaxpr(run, return_shape=True)()

    with _threading_checks() as failure:
        branches = [trace(body, failure[0]) for body in (then, otherwise)]
        shapes = []
        for first, second in zip(*(results for _, (results, _) in branches)):
            if first is not None and second is not None and _layout(first) != _layout(second):
                raise NeedsHost("its branches give different shapes")
            shapes.append(second if first is None else first)

        def replay(jaxpr: Any, shape: Any) -> Any:
            results, failed = jax.tree.unflatten(
                jax.tree.structure(shape), jax.core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts)
            )
            return [_zeros(like) if result is None else result for result, like in zip(results, shapes)], failed

        if any(jaxpr.eqns for jaxpr, _ in branches):
            results, failure[0] = lax.cond(taken, lambda: replay(*branches[0]), lambda: replay(*branches[1]))
        else:  # a select fuses with its neighbours, which a conditional does not
            both = [replay(*branch) for branch in branches]
            results, failure[0] = jax.tree.map(lambda *leaves: lax.select(taken, *leaves), *both)
    return list(results)


@rule("while", padding=Pads(_padding.loop, "trips"))
def while_(cond: Scalar, state: Sequence[Any], trips: Any = None, *, body: Body) -> list[Any]:
    """`body` gives the next condition, then the state. With `trips` it is a scan, which JAX can differentiate."""
    key, state = context.current().key, list(state)
    if not tracing():
        trip = 0
        while _truth(cond):
            with context.nested(key=context.key_for_trip(key, trip)):
                cond, *state = body(*state)
            trip += 1
        return state
    if not is_traced(_truth(cond)) and not _truth(cond):
        return state

    def run(state: list[Any], trip: Scalar, failure: Scalar) -> tuple[jax.Array, list[Any], Scalar, Scalar]:
        with _speculative(failure, key=context.key_for_trip(key, trip)) as inner:
            again, *after = body(*state)
        for old, new in zip(state, after):
            if _layout(new) != _layout(old) and old is not None:
                raise NeedsHost("a variable that it carries changes its shape")
        return jnp.asarray(_truth(again)) & (inner.failure == 0), after, trip + 1, inner.failure

    for value in state:
        _layout(value)
    if context.current().probing:  # one trip gives the shapes; a second trace at each level would double the time
        return list(lax.optimization_barrier(run(lax.optimization_barrier(state), np.int32(0), np.int32(0))[1]))
    if any(value is None for value in state):
        with context.nested(probing=True):
            _, after, _, _ = jax.eval_shape(run, state, np.int32(0), np.int32(0))
        state = [_zeros(like) if value is None else value for value, like in zip(state, after)]
    with _threading_checks() as failure:
        start = (jnp.asarray(_truth(cond)) & (failure[0] == 0), state, np.int32(0), failure[0])
        if trips is None or is_traced(trips):
            end = lax.while_loop(lambda carry: carry[0], lambda carry: run(*carry[1:]), start)
        else:
            end, _ = lax.scan(lambda carry, _: (run(*carry[1:]), None), start, length=int(trips))
        _, state, _, failure[0] = end
    return state


@rule("loops.trip_count", light=True)
def trip_count(cond: Any, terms: Sequence[Any], *, factors: Sequence[int], constant: int, step: int) -> Array | None:
    """The trips of a loop that goes on while a sum is negative, if that is known while tracing.

    After the first trip the sum is `constant` plus `terms` times `factors`, and each further trip adds `step`.
    """
    if not tracing() or not all(isinstance(item, np.ndarray) and item.size == 1 for item in (cond, *terms)):
        return None
    return known_trip_count(
        _truth(cond), [term.item() for term in terms], factors=factors, constant=constant, step=step
    )


@rule("loops.known_trip_count", light=True)
def known_trip_count(cond: bool, terms: Sequence[int], *, factors: Sequence[int], constant: int, step: int) -> Array:
    """Like `trip_count`, for a loop that cannot do without: its segment is compiled for the values."""
    first = constant + sum(term * factor for term, factor in zip(terms, factors, strict=True))
    return np.array(1 + max(0, -(first // step)) if cond else 0)


@rule("loops.drop_placeholder", light=True)
def drop_placeholder(x: Any, runs: bool) -> Any:
    """Paddle gives a variable that a loop only writes a first value of any shape. It is dead if the loop runs."""
    return None if runs else x


@rule("select_input", light=True, exact_rank=False, padding=Pads(_padding.choice))
def select_input(xs: Sequence[Any], mask: Scalar) -> Any:
    mask = mask.reshape(())
    check((mask >= 0) & (mask < len(xs)), f"its mask is out of the range of its {len(xs)} inputs")
    if not is_traced(mask):
        return xs[int(mask)]
    xs = [_zeros(next(x for x in xs if x is not None)) if x is None else x for x in xs]
    if any(_layout(x) != _layout(xs[0]) for x in xs):
        raise NeedsHost("the values that it chooses from have different shapes")
    return jax.tree.map(lambda *leaves: lax.select_n(mask.astype(np.int32), *leaves), *xs)


@rule("none_is_empty", light=True, shape_only=("xs",))
def none_is_empty(xs: Sequence[Array]) -> Array:
    """The condition of a `conditional_block` that has no scalar one."""
    return np.array(all(x.size for x in xs))


@rule("select_output", light=True)
def select_output(x: Any, mask: Scalar, before: Sequence[Any]) -> list[Any]:
    """The outputs that are not chosen keep the values that they had `before`; one that had none reads as zeros."""
    mask = mask.reshape(())
    check((mask >= 0) & (mask < len(before)), f"its mask is out of the range of its {len(before)} outputs")
    others = [zeros_unless(old, x) for old in before]
    if not is_traced(mask):
        return [x if number == mask else old for number, old in enumerate(others)]
    return [select_input([old, x], (mask == number).astype(np.int32)) for number, old in enumerate(others)]


@rule("recurrent")
def recurrent(
    inputs: Sequence[Array], memories: Sequence[Array], state: Sequence[Any], *, body: Body, reverse: bool = False
) -> tuple[list[Array], list[Array], list[Any]]:
    """Run `body` on each row of `inputs`. It gives its outputs, which are stacked, then the next `memories`."""
    lengths = {x.shape[0] for x in inputs}
    if len(lengths) != 1 or 0 in lengths:
        raise OpError(f"its inputs must have the same number of steps, at least one, but have {sorted(lengths)}")
    key, count, (length,) = context.current().key, len(memories), lengths
    carried = [*memories, *state]

    def split(results: list[Any]) -> tuple[list[Any], list[Any]]:
        cut = len(results) - len(carried)
        return results[:cut], results[cut:]

    if not tracing():
        steps = {}
        for trip in range(length)[:: -1 if reverse else 1]:
            with context.nested(key=context.key_for_trip(key, trip)):
                steps[trip], carried = split(body(*(x[trip] for x in inputs), *carried))
        outputs: list[Array] = [
            jnp.stack([dense(row) for row in rows]) for rows in zip(*(steps[trip] for trip in range(length)))
        ]
        return outputs, carried[:count], carried[count:]

    def run(carry: tuple[list[Any], Scalar], step: tuple[list[Array], jax.Array]) -> tuple[Any, list[Array]]:
        with _speculative(carry[1], key=context.key_for_trip(key, step[1])) as inner:
            rows, after = split(body(*step[0], *carry[0]))
        if any(_layout(new) != _layout(old) for old, new in zip(carry[0], after)):
            raise NeedsHost("a variable that it carries changes its shape")
        return (after, inner.failure), rows

    with _threading_checks() as failure:
        steps_in = (list(inputs), jnp.arange(length, dtype=np.int32))
        (carried, failure[0]), outputs = lax.scan(run, (carried, failure[0]), steps_in, reverse=reverse)
    return outputs, carried[:count], carried[count:]
