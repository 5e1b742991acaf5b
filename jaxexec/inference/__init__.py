"""The interface of `paddle.inference`, served by jaxexec. After `install()`, `import paddle` gives it too."""

from jaxexec.inference import deferred, unreadable
from jaxexec.inference.config import Config, InternalUtils, XpuConfig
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
    "InternalUtils",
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
    """From here on, the predictors of `paddle.inference` are these.

    The rest of `paddle` is real Paddle if that is installed, and it is imported only once a script uses it.
    Otherwise it is a stand-in that runs saved models.
    """
    paddle = deferred.install()
    paddle.serves_fluid = True
    paddle.after_import(unreadable.take_over)
