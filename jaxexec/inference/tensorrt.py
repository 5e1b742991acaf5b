"""`paddle.tensorrt`, with which PaddleX converts a model before it makes a predictor. XLA runs the model instead."""

import enum
import os
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from jaxexec._formats.files import Location, path_of
from jaxexec._formats.layouts import PROGRAM_SUFFIXES, WEIGHTS_SUFFIX
from jaxexec.errors import FileError
from jaxexec.inference import static
from jaxexec.inference.config import CONVERSION_SUFFIX
from jaxexec.inference.enums import PrecisionType


class PrecisionMode(enum.Enum):
    FP32 = "FP32"
    FP16 = "FP16"
    BF16 = "BF16"
    INT8 = "INT8"


_HALVES = {PrecisionMode.FP16: PrecisionType.Half, PrecisionMode.BF16: PrecisionType.Bfloat16}


class Input(SimpleNamespace):
    """The shapes that an engine would be built for. jaxexec takes any."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(**settings)


class TensorRTConfig:
    """Only `save_model_dir`, which is a prefix, and `precision_mode` have an effect."""

    # PaddleX sets only what is there already.
    disable_loggling = disable_passes = ops_run_float = optimization_level = None
    refit_params_path = use_cuda_graph = workspace_size = None

    def __init__(
        self,
        inputs: Any,
        min_subgraph_size: int | None = 3,
        save_model_dir: Location | None = None,
        disable_ops: Any = None,
        precision_mode: PrecisionMode = PrecisionMode.FP32,
        *args: Any,
        **settings: Any,
    ) -> None:
        self.inputs, self.min_subgraph_size, self.disable_ops = inputs, min_subgraph_size, disable_ops
        self.save_model_dir, self.precision_mode = save_model_dir, precision_mode
        vars(self).update(settings)


def convert(model_path: Location, config: TensorRTConfig) -> static.Program:
    """Copy the model as it is to `config.save_model_dir`, with a file that tells a `Config` the precision."""
    given = path_of(model_path)
    candidates = [given, *(Path(f"{given}{suffix}") for suffix in PROGRAM_SUFFIXES)]
    program = next((path for path in candidates if path.suffix in PROGRAM_SUFFIXES and path.is_file()), None)
    if program is None or not (weights := program.with_suffix(WEIGHTS_SUFFIX)).is_file():
        raise FileError(f"cannot find a model to convert at {given}. Give the prefix of its program and its weights.")
    parsed = static.deserialize_program(static.load_from_file(program))
    if config.save_model_dir:
        prefix = path_of(config.save_model_dir)
        if prefix.resolve() == program.with_suffix("").resolve():
            raise FileError(f"converting {program} would overwrite it. Give save_model_dir another prefix.")
        _save(prefix, program, weights, _HALVES.get(config.precision_mode, PrecisionType.Float32))
    return parsed


def _save(prefix: Path, program: Path, weights: Path, precision: PrecisionType) -> None:
    """A client takes the model for converted once its program is there. So each file comes whole, and that one last."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=prefix.parent) as folder:
        Path(folder, CONVERSION_SUFFIX).write_text(precision.name)
        for file in (weights, program):
            shutil.copyfile(file, Path(folder, file.suffix))
        for suffix in set(PROGRAM_SUFFIXES) - {program.suffix}:  # an earlier copy would not fit the weights
            Path(f"{prefix}{suffix}").unlink(missing_ok=True)
        for suffix in (CONVERSION_SUFFIX, WEIGHTS_SUFFIX, program.suffix):
            os.replace(Path(folder, suffix), f"{prefix}{suffix}")
