"""`weight_only_linear`, whose weights stay as narrow as they are stored."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxexec._backends.cpu_native.narrow_packing import WidenedIntegers
from jaxexec._core.ir import Op, type_of
from jaxexec._core.values import Array
from jaxexec.translators.nn.weight_only import BITS, ROW_MAJOR, TILE, TILED, levels_in, stored

from .elementwise import combined
from .products import matmul, matrix_packing
from .table import Lazy, Packed, lowers, require

_BITS = {algo.removeprefix("weight_only_"): bits for algo, bits in BITS.items()}
_SCALES = ("float32", "float16", "bfloat16")


@dataclass(frozen=True)
class WeightOnly:
    """A weight of that `shape` in the order of a GPU's `arch`, which is packed with its scales as a `matrix`."""

    shape: tuple[int, ...]
    arch: int
    matrix: WidenedIntegers
    scales: tuple[int, ...]  # their shape

    @property
    def runs_in(self) -> str:
        return f"float32, on int{self.matrix.bits} weights"

    def packed(self, weight: np.ndarray, scales: np.ndarray) -> Any:
        if weight.dtype != np.int8 or scales.dtype.name not in _SCALES or scales.shape != self.scales:
            return weight
        levels = levels_in(weight, self.matrix.bits, self.arch)
        return Packed(self.matrix.from_levels(levels, scales.astype(np.float32)).data, self, is_exact=False)

    def unpack(self, words: Array) -> Array:
        return stored(self.matrix.levels(words)[0], self.matrix.bits, self.arch)


def _packing(op: Op, shape: tuple[int, ...]) -> WeightOnly:
    require(len(shape) == 2 and type_of(op["x"]).dtype == np.float32, "it is no product of float32 with a matrix")
    bits, group = _BITS[op["weight_dtype"]], op["group_size"]
    inputs, outputs = shape[1], shape[0] * 8 // bits
    require(inputs % TILE == outputs % 16 == 0, "its weight does not fill its tiles")
    require(group < 0 or (group and group % 8 == 0 and op["arch"] != ROW_MAJOR), "no kernel takes its groups")
    matrix = WidenedIntegers(matrix_packing((inputs, outputs)), bits, inputs if group < 0 else group)
    return WeightOnly(shape, op["arch"], matrix, (outputs,) if group < 0 else (-(-inputs // group), outputs))


@lowers(
    "weight_only_linear",
    "group_size",
    heavy=True,
    packs=("weight weight_scale", _packing),
    weight_dtype=list(_BITS),
    arch=[ROW_MAJOR, *TILED],
)
def weight_only_linear(x: Lazy, weight: Lazy | Packed, bias: Lazy | None) -> Lazy:
    require(isinstance(weight, Packed), "its weight is computed by the program")
    assert isinstance(weight, Packed)
    out = matmul(x, Packed(weight.data, weight.packing.matrix))
    return combined("add", out, bias) if bias else out
