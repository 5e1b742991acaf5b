"""The predictor of Paddle 1's `fluid.core`, which takes and returns `PaddleTensor`s. LAC uses it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxexec.errors import FeedError
from jaxexec.inference.config import Config
from jaxexec.inference.enums import DataType, data_type_of, numpy_dtype
from jaxexec.inference.predictor import Predictor
from jaxexec.inference.tensors import with_lod


class PaddleBuf:
    """Bytes without a type. From a size, an array, or a list of floats."""

    def __init__(self, data: Any = 0) -> None:
        self.reset(np.zeros(data, np.uint8) if isinstance(data, int) else data)

    def reset(self, data: Any) -> None:
        self._bytes = np.array(data, np.float32 if isinstance(data, list) else None).ravel().view(np.uint8)

    def resize(self, length: int) -> None:
        if length > self.length():
            self._bytes = np.zeros(length, np.uint8)

    def length(self) -> int:
        return self._bytes.size

    def empty(self) -> bool:
        return not self._bytes.size

    def tolist(self, dtype: str) -> list[Any]:
        return self._bytes.view(dtype).tolist()

    def float_data(self) -> list[float]:
        return self.tolist("float32")

    def int32_data(self) -> list[int]:
        return self.tolist("int32")

    def int64_data(self) -> list[int]:
        return self.tolist("int64")


class PaddleTensor:
    """A buffer with a name, dtype, shape and LoD, each of which may be assigned."""

    def __init__(self, data: Any = None, name: str = "", lod: Sequence[Sequence[int]] = (), copy: bool = True) -> None:
        array = np.zeros(0, np.float32) if data is None else np.asarray(data)
        self.name, self.lod = name, [list(level) for level in lod]
        self.data, self.shape = PaddleBuf(array), list(array.shape)
        self.dtype: DataType = data_type_of(array.dtype)

    def as_ndarray(self) -> np.ndarray:
        dtype = numpy_dtype(self.dtype)
        size = math.prod(self.shape) * dtype.itemsize
        if min(self.shape, default=0) < 0 or size > self.data.length():
            raise FeedError(f"a PaddleTensor of {dtype} {list(self.shape)} holds {self.data.length()} bytes")
        return self.data._bytes[:size].view(dtype).reshape(self.shape).copy()


class AnalysisPredictor(Predictor):
    """Also has the zero-copy calls, which are the handles under their older names."""

    get_input_tensor = Predictor.get_input_handle
    get_output_tensor = Predictor.get_output_handle

    def zero_copy_run(self) -> None:
        super().run()

    def get_input_tensor_shape(self) -> dict[str, list[int]]:
        return {info.name: list(info.shape or ()) for info in self.model.inputs}

    def run(self, inputs: Sequence[PaddleTensor] | None = None) -> list[PaddleTensor]:
        """The inputs go by position, unless `switch_specify_input_names` was called."""
        names = self.get_input_names()
        if inputs is None or len(inputs) != len(names) or not all(isinstance(item, PaddleTensor) for item in inputs):
            raise FeedError(f"run takes a list with a PaddleTensor for each of {names}")
        if self._engine.by_name:
            names = [tensor.name for tensor in inputs]
        outputs = self._engine.run({name: with_lod(item.as_ndarray(), item.lod) for name, item in zip(names, inputs)})
        return [PaddleTensor(output, name, output.lod()) for name, output in zip(self.get_output_names(), outputs)]


def create_paddle_predictor(config: Config) -> AnalysisPredictor:
    return AnalysisPredictor(config)
