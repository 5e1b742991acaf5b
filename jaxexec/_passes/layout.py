"""Running image ops channels-last, which is how XLA's CPU kernels are fast.

Each value in NCHW gets a copy in NHWC. The original is defined again as a transpose of that copy, and is removed unless
an op that knows nothing of layouts reads it.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from jaxexec._core.ir import Op, Region, Value, type_of
from jaxexec._core.registry import Rule, registered
from jaxexec._core.traits import AlongAxis, ChannelsLast
from jaxexec._core.values import aligned_shape
from jaxexec._passes.builder import Builder
from jaxexec._passes.manager import Pass
from jaxexec._passes.ranks import guessed_ranks

TO_LAST, TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_IMAGES = ("x", "out", "out_grad")  # the operands of an image op that are images; of the results, only the first is one


def channels_last(region: Region, guessed: Collection[Value] = ()) -> Region:
    """`guessed` are the params and captures whose declared rank may be wrong."""
    layout = _Layout(region, guessed)
    for op in region.ops:
        if not (layout.image_op(op) or layout.elementwise(op) or layout.along_axis(op)):
            layout.ops.append(op.map_regions(layout.inner))
    return layout.finish()


class _Layout(Builder):
    def __init__(self, region: Region, guessed: Collection[Value]) -> None:
        super().__init__(region)
        self.guessed = guessed_ranks(region, guessed)
        self.nhwc_values: dict[Value, Value] = {}  # the NHWC copy of each value that has one
        self.transposed: dict[tuple[Value, int], Value] = {}

    def inner(self, region: Region) -> Region:
        return channels_last(region, [*region.params, *self.guessed.intersection(region.captures)])

    def rank(self, arg: Any) -> int | None:
        shape = type_of(arg).shape
        return None if shape is None or (isinstance(arg, Value) and arg in self.guessed) else len(shape)

    def added_axes(self, arg: Any, axis: int) -> tuple[int, ...]:
        rank = self.rank(arg)
        if rank is None or self.has_nhwc_value(arg):
            return ()
        return tuple(number for number, size in enumerate(aligned_shape((0,) * rank, axis, 4)) if size)

    def lines_up(self, arg: Any, axis: int) -> bool:
        """Whether an operand of an elementwise op is sure to fit within the four axes of an image."""
        rank = self.rank(arg)
        return self.has_nhwc_value(arg) or (rank is not None and rank + len(self.added_axes(arg, axis)) == 4)

    def has_nhwc_value(self, arg: Any) -> bool:
        return any(
            isinstance(item, Value) and item in self.nhwc_values for item in (arg if isinstance(arg, tuple) else (arg,))
        )

    def is_at_hand(self, arg: Any, axis: int) -> bool:
        return not isinstance(arg, Value) or arg in self.nhwc_values or (arg, axis) in self.transposed

    def nhwc_value(self, arg: Any, op: Op, axis: int = -1) -> Any:
        """An operand channels-last; one of lower rank is first lined up as an elementwise op with `axis` would."""
        if isinstance(arg, tuple):
            return tuple(self.nhwc_value(item, op, axis) for item in arg)
        if isinstance(arg, np.ndarray):
            return arg.reshape(aligned_shape(arg.shape, axis, 4)).transpose(TO_LAST)
        if not isinstance(arg, Value):
            return arg
        if arg in self.nhwc_values:
            return self.nhwc_values[arg]
        if (arg, axis) not in self.transposed:
            added = self.added_axes(arg, axis)
            whole = self.emit("unsqueeze", op, x=arg, axis=added) if added else arg
            self.transposed[arg, axis] = self.emit("transpose", op, _last(arg), x=whole, perm=TO_LAST)
        return self.transposed[arg, axis]

    def place(self, op: Op, args: dict[str, Any], images: dict[int, tuple[int, ...]]) -> bool:
        """Add the op with `args`. `images` has the results that become channels-last, and the axes that each gains."""
        results = [tuple(v and _last(v) for v in group) if n in images else group for n, group in enumerate(op.results)]
        self.ops.append(replace(op.with_args(**args), results=tuple(results)))
        for number, added in images.items():
            for value, nhwc_value in zip(op.results[number], results[number]) if number < len(results) else ():
                if value is not None and nhwc_value is not None:
                    first = self.emit("transpose", op, None if added else value, x=nhwc_value, perm=TO_FIRST)
                    if added:
                        self.emit("squeeze", op, value, x=first, axis=added)
                    else:
                        self.nhwc_values[value] = nhwc_value
        return True

    def image_op(self, op: Op) -> bool:
        trait = op.rule.layout
        if not isinstance(trait, ChannelsLast) or not op.outputs or not op.has(trait):
            return False
        if not trait.preferred and not self.has_nhwc_value(op["x"]):
            return False
        args = {name: self.nhwc_value(op.args[name], op) for name in _IMAGES if name in op.args}
        return self.place(op, args | {"data_format": "NHWC"}, {0: ()})

    def elementwise(self, op: Op) -> bool:
        rule = op.rule
        forward = _forward_of(rule)
        if not (forward or rule).elementwise or rule.is_random(op.args):
            return False
        tensors = {name: arg for name, arg in op.args.items() if "Array" in rule.params[name].kinds and arg is not None}
        tensors = {name: arg for name, arg in tensors.items() if not rule.params[name].static}
        items = [item for arg in tensors.values() for item in (arg if isinstance(arg, tuple) else (arg,))]
        axis = op.args.get("axis", -1)
        if not any(map(self.has_nhwc_value, items)) or not all(self.lines_up(item, axis) for item in items):
            return False
        if not all(self.is_at_hand(tensors.get(name), axis) for name in rule.shape_only):
            return False  # a transpose would read more than its shape, and so keep it for the backward pass
        args = {name: self.nhwc_value(arg, op, axis) for name, arg in tensors.items()}
        # The gradient of an operand of lower rank comes back with the axes that its NHWC copy gained.
        operands = [op.args.get(name.removesuffix("_grad")) if forward else None for name in rule.outputs]
        images = {n: self.added_axes(operand, axis) for n, operand in enumerate(operands)}
        return self.place(op, args, images)

    def along_axis(self, op: Op) -> bool:
        trait, name = op.rule.layout, next(iter(op.rule.params), "")
        if not isinstance(trait, AlongAxis) or not op.has(trait) or not self.has_nhwc_value(op[name]):
            return False
        axis = tuple(TO_FIRST[one] for one in op["axis"]) if isinstance(op["axis"], tuple) else TO_FIRST[op["axis"]]
        args = {one: self.nhwc_value(op[one], op) for one in (name, *_IMAGES) if one in op.args}
        return self.place(op, args | {"axis": axis}, {0: ()})


def _forward_of(rule: Rule) -> Rule | None:
    """The op whose operands' gradients a rule gives, each in the shape of its operand."""
    if rule.forward or not rule.builtin or not all(name.endswith("_grad") for name in rule.outputs):
        return rule.forward
    forward = registered(rule.name.removesuffix("_grad"))
    return forward if forward and forward.builtin and forward.elementwise else None


def _last(value: Value) -> Value:
    shape = value.type.shape
    permuted = tuple(shape[axis] for axis in TO_LAST) if shape is not None and len(shape) == 4 else None
    return Value(value.name, replace(value.type, shape=permuted))


LAYOUT: Pass = ("layout", lambda region, _: channels_last(region))
