"""The arithmetic on an embedding's sparse gradient, done on its ids and its rows, which are plain tensors.

A table that is looked up twice, clipping and weight decay each put ops between the lookup's gradient
and the optimizer. Afterwards the optimizer reads a lookup's gradient again, which `updates.py` never builds.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxexec._core.ir import Op, Region, Type, Value, type_of
from jaxexec._core.vartype import VarType
from jaxexec._passes.builder import Builder
from jaxexec._passes.rewrite import MULTIPLY, Match
from jaxexec.rules import Array, rule

SPARSE_LOOKUP = Match("embedding_grad", "padding_idx scaled", sparse=[True])  # neither changes a sparse gradient
_SCALE = Match("scale", "scale bias bias_after_scale")
_TOTAL = Match("sum", "axis keepdim", reduce_all=[True])


@rule("native.joined_rows", outputs=("rows", "values"), lod=False)
def joined_rows(ids: Sequence[Array], grads: Sequence[Array]) -> tuple[Array, Array]:
    """The ids of several lookups in one list, and their gradients in one matrix."""
    rows = jnp.concatenate([one.ravel().astype(int) for one in ids])
    return rows, jnp.concatenate([grad.reshape(one.size, grad.shape[-1]) for one, grad in zip(ids, grads)])


@rule("native.merged_rows", lod=False)
def merged_rows(rows: Array, values: Array) -> Array:
    """The sum of each row's values where the row first appears, and zeros where it appears again."""
    _, firsts, places = jnp.unique(rows, return_index=True, return_inverse=True, size=rows.size)
    return jnp.zeros_like(values).at[firsts[places]].add(values)


def unpack_sparse_gradients(region: Region, _: Collection[Value]) -> Region:
    if not any(map(SPARSE_LOOKUP, region.ops)):
        return region
    unpacker = _Unpacker(region)
    for op in region.ops:
        unpacker.add(op)
    return unpacker.finish()


class _Unpacker(Builder):
    def __init__(self, region: Region) -> None:
        super().__init__(region)
        self.lookups: dict[Value, Op] = {}  # the op that now makes each sparse gradient

    def add(self, op: Op) -> None:
        if op.name == "add_n":
            op = self._sum(op)
        elif _SCALE(op) or (MULTIPLY(op) and type_of(op["y"]).shape in ((), (1,))):
            op = self._scaled(op)
        elif op.name == "get_tensor_from_selected_rows":
            op = self._merged(op)
        elif op.name == "clip_by_norm":
            op = self._clipped(op)
        if op.result and SPARSE_LOOKUP(op) and _has_plain_table(op):
            self.lookups[op.result] = op
        self.ops.append(op)

    def _lookup(self, arg: Any) -> Op | None:
        return self.lookups.get(arg) if isinstance(arg, Value) else None

    def _joined(self, lookups: Sequence[Op], op: Op) -> tuple[Value, Value]:
        rows = Value(f"{op.outputs[0].name}@rows", Type(dtype=np.dtype(np.int64), shape=(-1,)))
        values = Value(f"{op.outputs[0].name}@values", _values_type(lookups[0]))
        ids, grads = (tuple(lookup[name] for lookup in lookups) for name in ("x", "out_grad"))
        self.emit_with("native.joined_rows", op, [rows, values], ids=ids, grads=grads)
        return rows, values

    def _sum(self, op: Op) -> Op:
        lookups = [found for found in map(self._lookup, op["inputs"]) if found]
        if len({lookup["weight"] for lookup in lookups}) != 1:
            return op
        if len(lookups) == len(op["inputs"]):
            rows, values = self._joined(lookups, op)
            return replace(lookups[0].with_args(x=rows, out_grad=values), results=op.results)
        table, others = lookups[0]["weight"].type, [term for term in op["inputs"] if not self._lookup(term)]
        if not all((one.kind, one.shape) == (table.kind, table.shape) for one in map(type_of, (op.result, *others))):
            return op
        rows, values = self._joined(lookups, op)
        whole = Value(f"{op.outputs[0].name}@whole", table)
        self.emit("embedding_grad", lookups[0], whole, x=rows, weight=lookups[0]["weight"], out_grad=values)
        return op.with_args(inputs=(*others, whole))

    def _scaled(self, op: Op) -> Op:
        if not (lookup := self._lookup(op["x"])):
            return op
        scaled = Value(f"{op.outputs[0].name}@values", type_of(lookup["out_grad"]))
        self.emit(op.name, op, scaled, **{**op.args, "x": lookup["out_grad"]})
        return replace(lookup.with_args(out_grad=scaled), results=op.results)

    def _merged(self, op: Op) -> Op:
        """How many rows there are depends on the data, but further ones of zeros leave a norm as it is."""
        merge, norm = self.producers.get(op["x"]), self.only_reader(op.result)
        lookup = self._lookup(merge["x"]) if merge and merge.name == "merge_selected_rows" else None
        is_written_out = norm and norm.name == "square" and _TOTAL(self.only_reader(norm.result))
        if not (lookup and norm and (norm.name == "squared_l2_norm" or is_written_out)):
            return op
        rows, values = self._joined([lookup], op)
        self.emit("native.merged_rows", op, op.result, rows=rows, values=values)
        return self.ops.pop()

    def _clipped(self, op: Op) -> Op:
        """An optimizer cannot tell those rows of zeros from none, since their ids come before them too."""
        lookup, reader = self._lookup(op["x"]), self.only_reader(op.result)
        if not (lookup and reader and reader.rule.builtin and "param" in reader.args):
            return op
        rows, values = self._joined([lookup], op)
        merged, clipped = (Value(f"{values.name}@{name}", values.type) for name in ("merged", "clipped"))
        self.emit("native.merged_rows", op, merged, rows=rows, values=values)
        self.emit(op.name, op, clipped, **{**op.args, "x": merged})
        return replace(lookup.with_args(x=rows, out_grad=clipped), results=op.results)


def _has_plain_table(lookup: Op) -> bool:
    """A matrix of float32 that has a row for each id. The lookup itself has checked all but the padding id."""
    table = type_of(lookup["weight"])
    is_matrix = table.kind == VarType.DENSE_TENSOR and table.shape is not None and len(table.shape) == 2
    is_plain = is_matrix and table.dtype == np.float32 and min(table.shape or ()) > 0
    return is_plain and -1 <= lookup["padding_idx"] < lookup["weight"].type.shape[0]


def _values_type(lookup: Op) -> Type:
    table = lookup["weight"].type
    return Type(dtype=table.dtype, shape=(-1, table.shape[1]))
