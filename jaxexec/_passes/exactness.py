"""Marking the products and convolutions whose rounding a later op would show.

An algorithm that saves multiplications, such as Winograd's, gives 1e-7 where the plain sum gives 0, and two values that
differ in their last digits where the plain sum gives one value twice. Most ops pass such errors on as they are. But an
op that *jumps*, such as `sign`, makes a wrong answer of the first, and one that reads *ties*, such as `argmax`, of the
second. Zeros matter only in the last product before the jump. Ties come from equal parts of the input, and last through
every layer, so they matter in all the products before.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import jax.numpy as jnp

from jaxexec._core.ir import Op, Region, Value, type_of, values_in
from jaxexec._core.traits import channels_first
from jaxexec._passes.manager import Pass


def mark_exact(region: Region) -> Region:
    """Set `Origin.exact` on those ops, at any depth."""
    ops = list(region.walk())
    # A branch or a loop also stands for the params of its regions.
    producers = {value: op for op in ops for value in (*op.outputs, *(p for r in op.regions for p in r.params))}
    rounded: set[Value] = set()  # the values that come from a product
    for value, op in producers.items():
        if op.rule.autocast or op.regions or not rounded.isdisjoint(_floats_read(op)):
            rounded.add(value)
    at_jumps = [value for op in ops for value in _jumps_in(op)]
    in_ties = [value for op in ops if _reads_ties(op, rounded, producers) for value in _floats_read(op)]
    exact = {*_products_before(at_jumps, producers, False), *_products_before(in_ties, producers, True)}

    def marked(inner: Region) -> Region:
        return replace(inner, ops=tuple(_as_exact(op) if op in exact else op.map_regions(marked) for op in inner.ops))

    return marked(region) if exact else region


def _as_exact(op: Op) -> Op:
    return replace(op, origin=replace(op.origin, exact=True))


def _is_float(value: Value) -> bool:
    return value.type.dtype is None or jnp.issubdtype(value.type.dtype, jnp.inexact)


def _floats_read(op: Op) -> list[Value]:
    """The floats that the op's results are made from. For a branch or a loop, its regions' results are among them."""
    given = [
        arg.results if isinstance(arg, Region) else arg for n, arg in op.args.items() if n not in op.rule.shape_only
    ]
    return [value for arg in given for value in values_in(arg) if _is_float(value)]


def _jumps_in(op: Op) -> Iterable[Value]:
    """A result that is no float jumps wherever it changes, unless it is drawn at random, as a dropout's mask is."""
    is_discrete = not all(map(_is_float, op.outputs)) and not op.regions and not op.rule.is_random(op.args)
    if is_discrete or op.rule.ties:
        return _floats_read(op)
    return (value for name in op.rule.jumps for value in values_in(op[name]))


def _reads_ties(op: Op, rounded: set[Value], producers: Mapping[Value, Op]) -> bool:
    """A comparison with a given number only jumps. So does a choice among channels, which have filters of their own."""
    if not op.rule.ties:
        return False
    if op.rule.elementwise:
        return len(rounded.intersection(op.operands)) > 1
    is_flat = op.args.get("flatten") or op.args.get("reduce_all")
    return bool(is_flat) or "axis" not in op.rule.params or not _is_channel_axis(op["x"], op["axis"], producers)


def _is_channel_axis(x: Any, axis: Any, producers: Mapping[Value, Op]) -> bool:
    """Whether that axis of `x` runs over the outputs of the product that `x` comes from."""
    axis = axis[0] if isinstance(axis, tuple) and len(axis) == 1 else axis
    shape = type_of(x).shape or ()
    if not isinstance(axis, int) or not -len(shape) <= axis < len(shape):
        return False
    rank, size, axis = len(shape), shape[axis], axis % len(shape)
    while len(shape := type_of(x).shape or ()) == rank and shape[axis] == size and isinstance(x, Value):
        if not (op := producers.get(x)) or op.regions:
            break
        if op.rule.autocast:
            is_image = "data_format" in op.rule.params and channels_first(op["data_format"])
            return axis == (1 if is_image else rank - 1)
        if op.name == "transpose" and len(op["perm"]) == rank:
            axis = op["perm"][axis] % rank
        x = op.args.get("x")
    return False


def _products_before(values: list[Value], producers: Mapping[Value, Op], to_the_inputs: bool) -> Iterator[Op]:
    """The products that the values come from: the last on each path, or all."""
    pending, seen = list(values), set[Op]()
    while pending:
        if not (op := producers.get(value := pending.pop())):
            continue
        if op.rule.autocast and value is op.result:  # a filter's gradient always keeps its zeros
            yield op
        if op not in seen and (to_the_inputs or not op.rule.autocast):
            seen.add(op)
            pending += _floats_read(op)


EXACTNESS: Pass = ("exactness", lambda region, _: mark_exact(region))
