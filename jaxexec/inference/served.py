"""The names under `paddle` that are jaxexec's even where Paddle is installed: those of predictors."""

import logging
import sys
from types import ModuleType
from typing import Any

from jaxexec.inference import fluid, helpers, real, tensorrt
from jaxexec.inference.config import Config, InternalUtils, PassBuilder, XpuConfig
from jaxexec.inference.enums import DataType, PlaceType, PrecisionType, get_num_bytes_of_data_type
from jaxexec.inference.predictor import Predictor, PredictorPool, Tensor, create_predictor

_EVERYWHERE = {
    "InternalUtils": InternalUtils,
    "PredictorPool": PredictorPool,
    "XpuConfig": XpuConfig,
    "create_predictor": create_predictor,
    "get_num_bytes_of_data_type": get_num_bytes_of_data_type,
    "get_trt_compile_version": helpers.get_trt_compile_version,
    "get_trt_runtime_version": helpers.get_trt_runtime_version,
    "get_version": helpers.get_version,
}
_PUBLIC = {
    "Config": Config,
    "DataType": DataType,
    "PlaceType": PlaceType,
    "PrecisionType": PrecisionType,
    "Predictor": Predictor,
    "Tensor": Tensor,
}
CORE = {
    **_EVERYWHERE,
    "AnalysisConfig": Config,
    "AnalysisPredictor": fluid.AnalysisPredictor,
    "PaddleBuf": fluid.PaddleBuf,
    "PaddleDType": DataType,
    "PaddleInferPredictor": Predictor,
    "PaddleInferTensor": Tensor,
    "PaddlePassBuilder": PassBuilder,
    "PaddlePlace": PlaceType,
    "PaddleTensor": fluid.PaddleTensor,
    "ZeroCopyTensor": Tensor,
    "create_paddle_predictor": fluid.create_paddle_predictor,
}
NAMES: dict[str, dict[str, Any]] = {
    "paddle.base.core": CORE,
    "paddle.base.libpaddle": CORE,
    "paddle.inference": _EVERYWHERE | _PUBLIC,
    "paddle.inference.wrapper": _PUBLIC,
}
_EXPORT = {name: getattr(tensorrt, name) for name in ("Input", "PrecisionMode", "TensorRTConfig", "convert")}
TENSORRT = {"paddle.tensorrt": _EXPORT, "paddle.tensorrt.export": _EXPORT}  # whole modules


def put_into(paddle: ModuleType) -> None:
    """Replace real Paddle's predictors with these."""
    for logger in map(logging.getLogger, ("jax", "jaxexec")):  # Paddle 3 lowers the root logger's level to INFO
        logger.setLevel(logger.level or logging.WARNING)
    if wrapper := sys.modules.get("paddle.inference.wrapper"):
        _adapt_converter(wrapper)
    pairs = []
    for module, names in NAMES.items():
        own = vars(sys.modules[module]) if module in sys.modules else {}
        pairs += [(own[name], ours) for name, ours in names.items() if name in own]
    real.replace(pairs)


def _adapt_converter(wrapper: Any) -> None:
    """`convert_to_mixed_precision` stays Paddle's, and its library takes only its own enums."""
    own, precisions, places = wrapper.convert_to_mixed_precision_bind, wrapper.PrecisionType, wrapper.PlaceType

    def convert(*args: Any) -> None:
        precision, place = args[4:6]
        own(*args[:4], getattr(precisions, precision.name), getattr(places, place.name), *args[6:])

    wrapper.convert_to_mixed_precision_bind = convert
