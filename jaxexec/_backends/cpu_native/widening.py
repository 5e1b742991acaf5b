"""Training programs in which Paddle's mixed precision has put casts to bfloat16 around the products.

The kernels take and give float32, and round a product's operands as they read them. So the tensors in between become
float32, and the products are permitted bfloat16. Nothing becomes less exact. A value is still rounded for whatever else
reads it: a fetch, a variable, a comparison, an op without a kernel, or a cast straight back.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from jaxexec._backends.cpu_native.lowerings import lowering_of
from jaxexec._core.ir import Op, Region, Value, substitute, substitute_operands, type_of, values_in
from jaxexec._core.vartype import BFLOAT16, VarType
from jaxexec._passes.builder import Builder

_FLOAT32 = np.dtype("float32")


def widen_products(region: Region, weights: Collection[Value]) -> Region:
    if not any(op.rule.autocast and any(map(_is_half, op.operands)) for op in region.ops) or not region.has_gradients:
        return region
    widening = _Widening(region)
    for op in region.ops:
        widening.add(substitute_operands(op, widening.same))
    return replace(widening.finish(), results=substitute(region.results, widening.same))


class _Widening(Builder):
    """Each value in bfloat16 is defined again as a cast of its twin in float32, and is removed if nothing reads it."""

    def __init__(self, region: Region) -> None:
        super().__init__(region)
        self.wide: dict[Value, Value] = {}  # each one's twin
        self.computed: set[Value] = set()  # those whose op has been widened
        self.same: dict[Value, Value] = {}  # the twins that stand for casts to float32
        names = {param.name for param in region.params}
        self.updates = {value for value in values_in(region.results) if value.name in names}

    def add(self, op: Op) -> None:
        if op.name == "cast" and op.result:
            self._cast(op, op.result)
        elif self._suits(op):
            self._widen(op)
        else:
            self.ops.append(op)

    def _cast(self, op: Op, result: Value) -> None:
        x = op["x"]
        if isinstance(x, Value) and x in self.computed and op["dtype"] == _FLOAT32 and result not in self.updates:
            self.same[result] = self.wide[x]
            return
        if isinstance(x, Value) and x.type.dtype == _FLOAT32 and op["dtype"] == BFLOAT16:
            self.wide[result] = x
        elif isinstance(x, Value) and x in self.computed and op["dtype"] == BFLOAT16:
            self.wide[result] = self.wide[x]
        self.ops.append(op)

    def _suits(self, op: Op) -> bool:
        """An optimizer keeps its types, by which it decides on a master weight."""
        has_kernel = op.rule.builtin and (lowering_of(op) or op.rule.autocast or op.rule.layout)
        gives_floats = any(value.type.dtype in (BFLOAT16, _FLOAT32) for value in op.outputs)
        is_update = any(_is_half(value) for value in self.updates.intersection(op.outputs))
        return bool(has_kernel) and gives_floats and not is_update and any(map(_is_half, (*op.operands, *op.outputs)))

    def _widen(self, op: Op) -> None:
        for value in filter(_is_half, op.operands):
            if value not in self.wide:
                self.wide[value] = self.emit("cast", op, _twin(value), x=value, dtype=_FLOAT32)
        made = {value: _twin(value) for value in op.outputs if _is_half(value)}
        args = {name: _widened(substitute(arg, self.wide)) for name, arg in op.args.items()}
        results = tuple(substitute(group, made) for group in op.results)
        self.ops.append(Op(op.rule, args, results, replace(op.origin, precision="bfloat16")))
        for value, twin in made.items():
            self.emit("cast", op, value, x=twin, dtype=BFLOAT16)
        self.wide |= made
        self.computed.update(made)


def _is_half(value: Any) -> bool:
    return type_of(value).kind == VarType.DENSE_TENSOR and type_of(value).dtype == BFLOAT16


def _twin(value: Value) -> Value:
    return Value(value.name, replace(value.type, dtype=_FLOAT32))


def _widened(arg: Any) -> Any:
    """A constant, or the type that an op is to give."""
    if isinstance(arg, tuple):
        return tuple(map(_widened, arg))
    if isinstance(arg, np.ndarray) and arg.dtype == BFLOAT16:
        return arg.astype(_FLOAT32)
    return _FLOAT32 if isinstance(arg, np.dtype) and arg == BFLOAT16 else arg
