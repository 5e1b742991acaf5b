"""Taking out of a program the sizes of the inputs that it was made for.

Paddle's translator makes a new program for each of a function's first shapes. They differ in the sizes that they
declare, and in the shapes that they give to `reshape`. Without those they are mostly one program.
"""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from jaxexec._core.ir import Op, Origin, Region, Value, substitute
from jaxexec._passes.constant_folding import fold_constants
from jaxexec._passes.dce import eliminate_dead_code
from jaxexec._passes.partition import value_operands

Shape = tuple[int, ...]


def generalize(region: Region, inputs: Collection[Value]) -> Region:
    """It computes the same for inputs of the declared shapes, and its params are in the same order.

    What follows from the inputs keeps only its rank and its axes of one element, so no pass can rely on more.
    """
    if any(op.regions for op in region.ops):
        return region
    region = fold_constants(region)
    writes = Counter(value.name for value in (*region.params, *(value for op in region.ops for value in op.outputs)))
    freed, ops = {value: _freed(value) for value in inputs}, []
    for op in region.ops:
        if not freed.keys().isdisjoint(op.operands):
            op = _with_relative_shape(op, writes) if op.name == "reshape" else op
            if not freed.keys().isdisjoint(value_operands(op)) or not all(map(_is_integer, op.outputs)):  # no `shape`
                freed.update({value: _freed(value) for value in op.outputs})
            args = {name: substitute(arg, freed) for name, arg in op.args.items()}
            op = Op(op.rule, args, tuple(substitute(group, freed) for group in op.results), op.origin)
        ops.append(op)
    params, results = substitute(region.params, freed), substitute(region.results, freed)
    return _renumbered(eliminate_dead_code(Region(params, tuple(ops), results)))


def _freed(value: Value) -> Value:
    shape = value.type.shape and tuple(size if size in (0, 1) else -1 for size in value.type.shape)
    return Value(value.name, replace(value.type, shape=shape))


def _is_integer(value: Value) -> bool:
    return value.type.dtype is not None and value.type.dtype.kind == "i"


def _with_relative_shape(op: Op, writes: Counter[str]) -> Op:
    """The shape that a variable declares may be that of another write to it."""
    x, out, given = op["x"], op.result, op["shape"]
    is_relative = isinstance(given, tuple) and any(isinstance(size, int) and not size for size in given)
    if is_relative or not isinstance(x, Value) or not out or writes[x.name] > 1 or writes[out.name] > 1:
        return op
    shape = x.type.shape and out.type.shape and _relative(x.type.shape, out.type.shape)
    return op.with_args(shape=shape, zero_is_size=False) if shape else op


def _relative(old: Shape, new: Shape) -> Shape | None:
    """The shape `new`, with 0 for the leading axes that stay, and -1 for the first that changes."""
    if 0 in old or 0 in new:
        return None
    kept = 0
    while kept < min(len(old), len(new)) and old[kept] == new[kept]:
        before, after = old[kept + 1 :], new[kept + 1 :]
        if new[kept] == -1 and (-1 in before + after or math.prod(before) != math.prod(after)):
            break
        kept += 1
    free = next((axis for axis in range(kept, len(new)) if new[axis] != 1), len(new))
    if 0 < kept < len(old) - 2 and old[-2:] == new[-2:] and -1 not in new[kept:]:
        free = len(new)  # only channels are regrouped. With a -1 they would seem to mix with the pixels, and be copied
    if -1 in new[free + 1 :]:
        return None
    return tuple(0 if axis < kept else -1 if axis == free else size for axis, size in enumerate(new))


def _renumbered(region: Region) -> Region:
    """The arithmetic on sizes that is gone leaves gaps, and Paddle counts calls of `recompute` across its programs."""
    places, stretches = dict[Origin, int](), dict[int | None, int | None]({None: None})

    def renumbered(origin: Origin) -> Origin:
        stretch = stretches.setdefault(origin.stretch, len(stretches))
        return replace(origin, index=places.setdefault(origin, len(places)), stretch=stretch)

    return replace(region, ops=tuple(replace(op, origin=renumbered(op.origin)) for op in region.ops))
