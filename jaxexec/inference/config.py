"""`Config`: which model a predictor loads, and where it runs."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from jaxexec._api.executor import precision_from_environment
from jaxexec._api.model import Model, load
from jaxexec._core.cores import thread_count
from jaxexec._core.place import CPUPlace, CUDAPlace, Place, TPUPlace
from jaxexec._formats.files import Location
from jaxexec.errors import FileError, PlaceError
from jaxexec.inference.enums import PrecisionType
from jaxexec.inference.helpers import may_use_cuda

_LOG = logging.getLogger("jaxexec")
_HALVES = {PrecisionType.Half: "float16", PrecisionType.Bfloat16: "bfloat16"}
_ONEDNN = "mkldnn_enabled onednn_enabled"
CONVERSION_SUFFIX = ".precision"  # of the file that `tensorrt.convert` puts beside a model

# These tune Paddle's own engines, and only the number of threads matters here. Clients do read some back, so each
# is kept: its getter, its first value, the switches that set it (to their argument, or True), and those that clear it.
_REMEMBERED: list[tuple[str, Any, str, str]] = [
    (_ONEDNN, False, "enable_mkldnn enable_onednn", "disable_mkldnn disable_onednn"),
    ("mkldnn_int8_enabled onednn_int8_enabled", False, "enable_mkldnn_int8 enable_onednn_int8", ""),
    ("onnxruntime_enabled", False, "enable_onnxruntime", "disable_onnxruntime"),
    ("glog_info_disabled", False, "disable_glog_info", ""),
    ("ir_optim", True, "switch_ir_optim", ""),
    ("new_ir_enabled", False, "enable_new_ir", ""),
    ("specify_input_name", False, "switch_specify_input_names", ""),
    ("use_feed_fetch_ops_enabled", False, "switch_use_feed_fetch_ops", ""),
    ("cpu_math_library_num_threads", 1, "set_cpu_math_library_num_threads", ""),
    ("tensorrt_optimization_level", 3, "set_tensorrt_optimization_level", ""),
    ("shape_range_info_path", "", "collect_shape_range_info", ""),
]
_IGNORED = """
    delete_pass disable_mkldnn_fc_passes disable_onednn_fc_passes enable_cinn enable_custom_passes enable_lite_engine
    enable_low_precision_io enable_memory_optim enable_new_executor
    enable_openvino_engine enable_ort_optimization enable_profile enable_save_optim_model enable_tensorrt_dla
    enable_tensorrt_explicit_quantization enable_tensorrt_inspector enable_tensorrt_memory_optim
    enable_tensorrt_varseqlen enable_tuned_tensorrt_dynamic_shape exp_disable_mixed_precision_ops
    exp_disable_tensorrt_dynamic_shape_ops exp_disable_tensorrt_ops exp_disable_tensorrt_subgraph
    exp_enable_mixed_precision_ops exp_enable_use_cutlass exp_sparse_conv_using_buffer
    exp_specify_tensorrt_subgraph_precision load_ipu_config mark_trt_engine_outputs set_bfloat16_op set_ipu_config
    set_ipu_custom_info set_mkldnn_cache_capacity set_mkldnn_op set_onednn_cache_capacity set_onednn_op
    set_optim_cache_dir set_optimization_level set_trt_dynamic_shape_info set_xpu_config set_xpu_device_id
    switch_ir_debug use_optimized_model
"""
_NEVER_ON = """
    lite_engine_enabled openvino_engine_enabled shape_range_info_collected tensorrt_dla_enabled
    tensorrt_dynamic_shape_enabled tensorrt_engine_enabled tensorrt_explicit_quantization_enabled
    tensorrt_inspector_enabled tensorrt_varseqlen_enabled trt_allow_build_at_runtime tuned_tensorrt_dynamic_shape
    use_opencl use_xpu
"""


class XpuConfig(SimpleNamespace):
    """Settings for a device that jaxexec does not run on."""


class InternalUtils:
    """Switches for TensorRT. They change nothing."""

    disable_tensorrt_half_ops = set_transformer_maskid = set_transformer_posid = staticmethod(lambda *args: None)


class PassBuilder:
    """Paddle's list of passes. It can be edited, and none of them is run."""

    def __init__(self) -> None:
        self._passes: list[str] = []

    def all_passes(self) -> list[str]:
        return list(self._passes)

    def set_passes(self, names: list[str]) -> None:
        self._passes = list(names)

    def append_pass(self, name: str) -> None:
        self._passes.append(name)

    def insert_pass(self, index: int, name: str) -> None:
        self._passes.insert(index, name)

    def delete_pass(self, name: str) -> None:
        self._passes = [other for other in self._passes if other != name]

    def turn_on_debug(self) -> None:
        """There are no passes to report on."""


class Config:
    """`Config(folder)`, `Config(program, weights)`, `Config(folder, prefix)`, or a copy of another."""

    Precision = PrecisionType
    Float32, Int8, Half, Bfloat16 = PrecisionType

    def __init__(self, model: Config | Location = "", params: Location = "") -> None:
        self._place: Place = CPUPlace()
        self._pool_size = 0
        self._gpu_precision = self._tensorrt_precision = PrecisionType.Float32
        self._onednn_bfloat16 = False
        self._folder: Any = ""
        self._program: Any = ""
        self._params: Any = ""
        self._settings: dict[str, Any] = {}
        self._passes = PassBuilder()
        if isinstance(model, Config):
            vars(self).update(vars(model), _settings=dict(model._settings), _passes=self._passes)
            self._passes.set_passes(model._passes.all_passes())
        else:
            self.set_model(model, params)

    def set_model(self, model: Location, params: Location = "") -> None:
        """Takes what the constructor does. One argument may be anything that `jaxexec.load` takes."""
        if params and not isinstance(model, bytes | bytearray | memoryview) and os.path.isdir(model):
            model, params = os.path.join(model, os.fsdecode(params)), ""  # type: ignore[arg-type]
        self._folder, self._program, self._params = ("", model, params) if params else (model, "", "")

    def set_prog_file(self, path: Location) -> None:
        self._program = path

    def set_params_file(self, path: Location) -> None:
        self._params = path

    def set_model_buffer(self, program: bytes | str, program_size: int, params: bytes, params_size: int) -> None:
        """Take the model from the contents of its two files."""
        text = program.encode() if isinstance(program, str) else program
        size = len(text) if program_size == len(program) else program_size
        self._folder, self._program, self._params = "", bytes(text[:size]), bytes(params[:params_size] or b"")

    def model_from_memory(self) -> bool:
        return isinstance(self._program, bytes)

    def model_dir(self) -> Any:
        return self._folder

    def prog_file(self) -> Any:
        return self._program

    def params_file(self) -> Any:
        return self._params

    def enable_use_gpu(
        self, memory_pool_init_size_mb: int = 0, device_id: int = 0, precision_mode: Any = PrecisionType.Float32
    ) -> None:
        """Run on `CUDAPlace(device_id)`, with the products in `precision_mode`.

        Without JAX's CUDA plugin it logs a line and changes no place, as Paddle's CPU build does.
        """
        self._pool_size, self._gpu_precision = memory_pool_init_size_mb, precision_mode
        if may_use_cuda():
            self._place = CUDAPlace(device_id)
        else:
            _LOG.warning(
                "jaxexec: enable_use_gpu has no effect, because JAX has no CUDA plugin or JAX_PLATFORMS leaves it out. "
                "The model runs on %s.",
                self._place,
            )

    def enable_tensorrt_engine(
        self,
        workspace_size: int = 0,
        max_batch_size: int = 1,
        min_subgraph_size: int = 3,
        precision_mode: Any = PrecisionType.Float32,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """XLA runs the model instead. On a GPU, a half `precision_mode` applies to its products."""
        self._tensorrt_precision = precision_mode

    def tensorrt_precision_mode(self) -> PrecisionType:
        return self._tensorrt_precision

    def enable_onednn_bfloat16(self) -> None:
        """On a CPU, run with `precision="bfloat16"`, unless oneDNN is disabled."""
        self._onednn_bfloat16 = True

    enable_mkldnn_bfloat16 = enable_onednn_bfloat16

    def _precision(self) -> str:
        """JAXEXEC_PRECISION comes before the switches, because a client that sets them often cannot be edited.

        Paddle's int8 switches select nothing: they are for a quantized model, which says itself where it rounds.
        """
        if chosen := precision_from_environment():
            return chosen
        if self._onednn_bfloat16 and self._settings.get(_ONEDNN, True) and isinstance(self._place, CPUPlace):
            return "bfloat16"
        asked = (self._conversion(), self._tensorrt_precision, self._gpu_precision) if self.use_gpu() else ()
        return next((_HALVES[one] for one in asked if one in _HALVES), "float32")

    def _conversion(self) -> PrecisionType | None:
        """The precision that the model was converted for, if it comes from `paddle.tensorrt.convert`."""
        if not self._program or not isinstance(self._program, str | os.PathLike):
            return None
        note = Path(os.path.splitext(self._program)[0] + CONVERSION_SUFFIX)
        return PrecisionType.__members__.get(note.read_text()) if note.is_file() else None

    def disable_gpu(self) -> None:
        if self.use_gpu():
            self._place = CPUPlace()

    def use_gpu(self) -> bool:
        return isinstance(self._place, CUDAPlace)

    def gpu_device_id(self) -> int:
        return self._place.index if self.use_gpu() else 0

    def memory_pool_init_size_mb(self) -> int:
        return self._pool_size

    def enable_custom_device(self, device_type: str, device_id: int = 0, precision: Any = None) -> None:
        """The device type "tpu" runs on `TPUPlace(device_id)`."""
        if device_type != "tpu":
            raise PlaceError(
                f"jaxexec does not run on {device_type!r} devices. Use the CPU, enable_use_gpu, "
                'or enable_custom_device("tpu").'
            )
        self._place = TPUPlace(device_id)

    def enable_xpu(self, *args: Any, **kwargs: Any) -> None:
        self.enable_custom_device("xpu")

    def enable_ipu(self, *args: Any, **kwargs: Any) -> None:
        self.enable_custom_device("ipu")

    def pass_builder(self) -> PassBuilder:
        return self._passes

    def summary(self) -> str:
        model = "in memory" if self.model_from_memory() else self._program or self._folder
        return f"engine: jaxexec\nmodel: {model}\nplace: {self._place}\nprecision: {self._precision()}\n"

    def _load(self) -> Model:
        if not (self._program or self._folder):
            raise FileError(
                "the Config names no model. Pass its path to Config, or call set_model or set_model_buffer."
            )
        program = self._program or self._folder
        if self._conversion() is not None and not os.path.exists(program):  # clients expect a .json of any model
            program = Path(program).with_suffix(".pdmodel")
        files = program, self._params or None
        return load(*files, place=self._place, precision=self._precision(), threads=self._threads())

    def _threads(self) -> int | None:
        """The client's number only lowers the default, since many ask for ten whatever the machine."""
        asked = self._settings.get("cpu_math_library_num_threads", 0)
        return min(int(asked), thread_count()) if asked > 0 else None


def _getter(key: str, first: Any) -> Callable[[Config], Any]:
    return lambda config: config._settings.get(key, first)


def _setter(key: str, kind: type, implied: Any) -> Callable[..., None]:
    def switch(config: Config, *args: Any, **kwargs: Any) -> None:
        value = next(iter((*args, *kwargs.values())), implied)
        config._settings[key] = value if isinstance(value, int | kind) else implied

    return switch


def _add_switches() -> None:
    methods: list[tuple[str, Callable[..., Any]]] = [
        (_IGNORED, lambda config, *args, **kwargs: None),
        (_NEVER_ON, lambda config: False),
    ]
    for getters, first, on, off in _REMEMBERED:
        methods += [
            (getters, _getter(getters, first)),
            (on, _setter(getters, type(first), True)),
            (off, _setter(getters, type(first), False)),
        ]
    for names, method in methods:
        for name in names.split():
            setattr(Config, name, method)


_add_switches()
