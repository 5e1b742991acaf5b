"""Calling one op's lowering: its arguments become lazy tensors and sizes, and its results get their LoD."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxexec._backends.cpu_native.bundling import Bundle
from jaxexec._backends.cpu_native.lazy import Lazy
from jaxexec._backends.cpu_native.library import library
from jaxexec._backends.cpu_native.lowerings.table import Lowering
from jaxexec._backends.cpu_native.packing import Packed
from jaxexec._core.evaluate import Env, as_static, bind_results, read
from jaxexec._core.ir import Op
from jaxexec._core.padding.context import MAX_SIZE_TERMS, Padded, Padding, SymbolicTensor, dims_of
from jaxexec._core.padding.guards import positive
from jaxexec._core.padding.shapes import SymbolicDim, bound_of
from jaxexec._core.signatures import Param
from jaxexec._core.values import Ragged, Structured, dense
from jaxexec._passes.rewrite import require


def data_of(value: Any) -> Any:
    return value.data if isinstance(value, Ragged | Packed) else value


def call_lowering(lowering: Lowering, op: Op, env: Env, padding: Padding | None) -> Env:
    """The op's results, unless the lowering declines."""
    args, lod = {}, None
    for name in lowering.names or op.rule.params:
        param, given = op.rule.params[name], read(op[name], env)
        if param.static:
            args[name] = _static(given, param)
            continue
        items = [
            _operand(
                _sizes(item, padding) if isinstance(item, SymbolicTensor) else item, param, name in lowering.any_type
            )
            for item in (given if isinstance(given, list) else [given])
        ]
        if not param.kinds & {"Ragged", "Any"}:  # as `evaluate.call` does
            if lod is None and op.rule.lod in (True, name):
                lod = next((item for item in items if isinstance(item, Ragged)), None)
            items = list(map(dense, items))
        args[name] = items if isinstance(given, list) or param.is_list else items[0]
    made = lowering.function(**args)
    count = max(number + 1 for number, group in enumerate(op.results) if any(group) or not number)
    results = tuple(itertools.islice(made, count)) if isinstance(made, tuple | Iterator) else (made,)
    require(len(results) == count, "one of its further results is read")
    found = bind_results(op, tuple(_with_lod(result, lod) for result in results) if lod else results)
    for result in found.values():
        if isinstance(tensor := data_of(result), Lazy):
            _require_copyable(tensor)
    return found


def _sizes(sizes: SymbolicTensor, padding: Padding | None) -> Lazy:
    """Kernels read a symbolic size from the executable's vector of them."""
    assert padding
    vector = Lazy.of(padding.vector)[:MAX_SIZE_TERMS,]
    out = Lazy.dense([positive(sizes.items.size)], dtype=sizes.dtype)
    for place, size in enumerate(sizes.items.flat):
        item = vector[size.term,] if isinstance(size, SymbolicDim) else Lazy.of(np.array(size, sizes.dtype))
        item.astype(sizes.dtype).write_to(out[place,])
    return out.shared().reshape(sizes.shape)


def _operand(value: Any, param: Param, any_type: bool) -> Any:
    if isinstance(value, Packed | Bundle | int | float) or (
        value is None and (not param.required or "Any" in param.kinds)
    ):
        return value
    plain = value.value if isinstance(value, Padded) else value
    array = dense(plain)
    require(not isinstance(array, Structured | complex | str | None), f"its {param.name} is not a dense tensor")
    if "Scalar" in param.kinds and isinstance(array, np.ndarray) and array.size == 1 and array.dtype.kind in "if":
        return array.item()
    require(array.dtype in (library().types if any_type else [np.float32]), f"its {param.name} is of another type")
    if isinstance(array, Lazy):
        return value
    if param.is_list and plain is array and not array.size:
        return None  # a concatenation leaves it out
    tensor: Any = Lazy.of(array, [dim if param.name == "xshape" else positive(dim) for dim in dims_of(value)])
    return plain.with_data(tensor) if isinstance(plain, Ragged) else tensor


def _static(value: Any, param: Param) -> Any:
    """As `evaluate.as_static` gives it, but with sizes that may be symbolic."""
    parts = [
        part.items if isinstance(part, SymbolicTensor) else part
        for part in (value if isinstance(value, list) else [value])
    ]
    known = np.ndarray | np.generic | np.dtype | type | int | float | str | None
    require(all(isinstance(part, known) for part in parts), f"its {param.name} is not known")
    return as_static(parts if isinstance(value, list) else parts[0], param)


def _with_lod(result: Any, lod: Ragged) -> Any:
    if isinstance(result, list):
        return [_with_lod(item, lod) for item in result]
    if result is None or not result.ndim or bound_of(result.shape[0]) != bound_of(lod.data.shape[0]):
        return result
    require(result.shape[0] == lod.data.shape[0], "whether its result has LoD depends on the sizes")
    return lod.with_data(result)


def _require_copyable(tensor: Lazy) -> None:
    """A view costs no instruction, but XLA may later need a copy of it, when it is too late to decline."""
    require(tensor.ndim <= library().max_rank, "its result has too many axes")
    require(bound_of(tensor.count) < library().max_elements, "its result is too large")
