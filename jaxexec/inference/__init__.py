"""The interface of `paddle.inference`, served by jaxexec. After `install()`, `import paddle` gives it too."""

import sys

from jaxexec.inference import stand_in
from jaxexec.inference.config import Config, XpuConfig
from jaxexec.inference.enums import DataType, PlaceType, PrecisionType, get_num_bytes_of_data_type
from jaxexec.inference.helpers import (
    convert_to_mixed_precision,
    get_trt_compile_version,
    get_trt_runtime_version,
    get_version,
)
from jaxexec.inference.predictor import Predictor, PredictorPool, Tensor, create_predictor

__all__ = [
    "Config",
    "DataType",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "XpuConfig",
    "convert_to_mixed_precision",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_trt_compile_version",
    "get_trt_runtime_version",
    "get_version",
    "install",
]


def install() -> None:
    """From here on, `import paddle` gives a stand-in whose `paddle.inference` is this module.

    If real Paddle has been imported already, only its `paddle.inference` is replaced.
    """
    paddle = sys.modules.get("paddle") or stand_in.create()
    sys.modules["paddle.inference"] = vars(paddle)["inference"] = sys.modules[__name__]
