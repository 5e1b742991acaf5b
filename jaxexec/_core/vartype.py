"""Paddle's ids for element types and kinds of variable."""

import enum
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxexec.errors import ProgramError


class VarType(enum.IntEnum):
    """Element types and kinds of variable, with the ids of Paddle's `VarDesc.VarType`."""

    BOOL = 0
    INT16 = 1
    INT32 = 2
    INT64 = 3
    FP16 = 4
    FP32 = 5
    FP64 = 6
    DENSE_TENSOR = 7
    LOD_TENSOR = 7
    SELECTED_ROWS = 8
    FEED_MINIBATCH = 9
    FETCH_LIST = 10
    STEP_SCOPES = 11
    LOD_RANK_TABLE = 12
    DENSE_TENSOR_ARRAY = 13
    LOD_TENSOR_ARRAY = 13
    PLACE_LIST = 14
    READER = 15
    RAW = 17
    TUPLE = 18
    SIZE_T = 19
    UINT8 = 20
    INT8 = 21
    BF16 = 22
    COMPLEX64 = 23
    COMPLEX128 = 24
    STRING = 25
    STRINGS = 26
    VOCAB = 27
    FEED_LIST = 28
    PSTRING = 29
    SPARSE_COO = 30
    SPARSE_CSR = 31
    FP8_E4M3FN = 32
    FP8_E5M2 = 33


BFLOAT16 = np.dtype(jnp.bfloat16)
FLOAT8_E4M3, FLOAT8_E5M2 = np.dtype(jnp.float8_e4m3fn), np.dtype(jnp.float8_e5m2)
# The floats that NumPy itself lacks, and the integers whose bits stand for them in Paddle's NumPy arrays.
SPELLINGS: dict[np.dtype, np.dtype] = {
    BFLOAT16: np.dtype("uint16"),
    FLOAT8_E4M3: np.dtype("int8"),
    FLOAT8_E5M2: np.dtype("int8"),
}
DTYPES: dict[int, np.dtype[Any]] = {
    VarType.BOOL: np.dtype("bool"),
    VarType.INT8: np.dtype("int8"),
    VarType.INT16: np.dtype("int16"),
    VarType.INT32: np.dtype("int32"),
    VarType.INT64: np.dtype("int64"),
    VarType.UINT8: np.dtype("uint8"),
    VarType.SIZE_T: np.dtype("uint64"),
    VarType.FP8_E4M3FN: FLOAT8_E4M3,
    VarType.FP8_E5M2: FLOAT8_E5M2,
    VarType.FP16: np.dtype("float16"),
    VarType.BF16: BFLOAT16,
    VarType.FP32: np.dtype("float32"),
    VarType.FP64: np.dtype("float64"),
    VarType.COMPLEX64: np.dtype("complex64"),
    VarType.COMPLEX128: np.dtype("complex128"),
}
DTYPE_IDS = {dtype: int(number) for number, dtype in DTYPES.items()}


def dtype_of(number: int) -> np.dtype[Any] | None:
    """The dtype that an attribute's id stands for. Paddle writes -1 or RAW for "not given"."""
    if number in (-1, VarType.RAW):
        return None
    if number not in DTYPES:
        raise ProgramError(f"{number} is not the id of an element type that jaxexec supports")
    return DTYPES[number]
