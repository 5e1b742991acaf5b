"""Paddle Inference's enums, with its numbers."""

import enum
from typing import Any

import numpy as np

from jaxexec._core.vartype import BFLOAT16
from jaxexec.errors import KindError


class DataType(enum.IntEnum):
    FLOAT32 = 0
    INT64 = 1
    INT32 = 2
    UINT8 = 3
    INT8 = 4
    FLOAT16 = 5
    BOOL = 6
    FLOAT64 = 7
    BFLOAT16 = 8


class PlaceType(enum.IntEnum):
    UNK = -1
    CPU = 0
    GPU = 1
    XPU = 2
    CUSTOM = 4


class PrecisionType(enum.IntEnum):
    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


def numpy_dtype(data_type: DataType) -> np.dtype[Any]:
    return BFLOAT16 if data_type == DataType.BFLOAT16 else np.dtype(DataType(data_type).name.lower())


def data_type_of(dtype: np.dtype[Any] | None) -> DataType:
    if dtype is None or dtype.name.upper() not in DataType.__members__:
        raise KindError(f"Paddle Inference has no DataType for {dtype or 'text'}")
    return DataType[dtype.name.upper()]


def get_num_bytes_of_data_type(data_type: DataType) -> int:
    return numpy_dtype(data_type).itemsize
