"""Weights that are stored as integer levels. They are scaled back, left to a dequantizing op, or refused."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxexec._formats.source import Source, SourceOp
from jaxexec.errors import FileError

LEVELS = (np.dtype("int8"), np.dtype("uint8"), np.dtype("int16"))
_PRODUCT = re.compile(r"(depthwise_|fused_)?conv[23]d.*|(legacy_|fused_)?matmul.*|mul|bmm|fc|linear_v2")
_ADVICE = "Use the model from before quantization, or quantize it with onnx_format=True."


class Levels:
    """Judges the weights of one program."""

    def __init__(self, source: Source) -> None:
        self.source, self.declared = source, source.declarations()

    def restore(self, name: str, value: Any) -> Any:
        """The weight that the ops are to read, from the one in the file."""
        if not isinstance(value, np.ndarray) or value.dtype not in LEVELS:
            return value
        readers, is_float = self._readers[name], self._is_float(name)
        if is_float and (scaled := [op for op in readers if _is_weight_only(op, name)]):
            # WeightQuantization quantizes a shared weight once for each op, so all their scales apply.
            for op in scaled:
                value = value * _scales(op, name, value)
            return value
        for op in readers:
            multiplies = _PRODUCT.fullmatch(op.type) and any(map(self._is_float, _names(op.inputs)))
            if (is_float or multiplies) and not self._scales_back(op):
                raise FileError(
                    f"the weight {name!r} is quantized to {value.dtype}, but {op.origin} reads it as floats, "
                    f"and the program has no scale for it. {_ADVICE}"
                )
        return value

    @cached_property
    def _readers(self) -> defaultdict[str, list[SourceOp]]:
        readers = defaultdict(list)
        for op in self.source.ops():
            # An op with a sub-block only lists what the ops inside it read.
            for name in () if op.blocks else set(_names(op.inputs)):
                readers[name].append(op)
        return readers

    def _is_float(self, name: str) -> bool:
        return name in self.declared and jnp.issubdtype(self.declared[name].type.dtype or bool, jnp.floating)

    def _scales_back(self, op: SourceOp) -> bool:
        """A frozen model computes with the levels, and dequantizes the result."""
        following = [reader for name in _names(op.outputs) for reader in self._readers[name]]
        return op.type == "cast" or any(_dequantizes(each) for each in (op, *following))


def _names(slots: dict[str, tuple[str | None, ...]]) -> Iterator[str]:
    return (name for names in slots.values() for name in names if name)


def _dequantizes(op: SourceOp) -> bool:
    return "dequant" in op.type and "quantize_dequantize" not in op.type


def _is_weight_only(op: SourceOp, name: str) -> bool:
    return f"{name}_quant_scale" in op.attrs and str(op.attrs.get("quantization_type")).startswith("post_weight_")


def _scales(op: SourceOp, name: str, levels: np.ndarray) -> np.ndarray:
    """One for all, or one for each output channel: a column of `mul`, or a filter of a convolution."""
    scales = np.ravel(op.attrs[f"{name}_quant_scale"])
    if scales.dtype.kind != "f":
        raise FileError(
            f"the scales of the quantized weight {name!r} are lost: under NumPy 2, Paddle's WeightQuantization "
            "truncates them to integers. Quantize the model again under NumPy 1, or use the original."
        )
    by_channel = levels.shape[-1:] if op.type == "mul" else levels.shape[:1]
    if scales.size != 1 and scales.shape != by_channel:
        raise FileError(f"the quantized weight {name!r} {list(levels.shape)} has {scales.size} scales. {_ADVICE}")
    return scales.astype(np.float32).reshape(-1, *[1] * (0 if op.type == "mul" else levels.ndim - 1))
