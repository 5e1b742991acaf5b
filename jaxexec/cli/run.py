"""Run a model once, and print or save its outputs."""

from __future__ import annotations

import argparse
import zipfile
from typing import Any

import numpy as np

from jaxexec.cli import _options
from jaxexec.errors import FileError
from jaxexec.vartype import SPELLINGS


def configure(parser: argparse.ArgumentParser) -> None:
    _options.add_model(parser)
    _options.add_feed(parser)
    _options.add_executor(parser)
    parser.add_argument("--output", metavar="FILE", help="a .npz for the outputs, by name")


def run(args: argparse.Namespace) -> None:
    model = _options.load_model(args)
    outputs = model(**_options.read_feed(args, model))
    arrays = {
        name: array for info, out in zip(model.outputs, outputs) for name, array in _arrays(info.name, out).items()
    }
    if args.output:
        _save(args.output, arrays)
    for name, array in arrays.items():
        print(f"{name}: {array.dtype} {list(array.shape)}")
        if not args.output:
            print(np.array2string(array, threshold=100))


def _arrays(name: str, output: Any) -> dict[str, np.ndarray]:
    """The items of a tensor array may differ in shape, so each gets a name of its own."""
    if isinstance(output, list) and not all(isinstance(item, str) for item in output):
        return {f"{name}.{index}": item for index, item in enumerate(output) if item is not None}
    return {name: np.asarray(output)}


def _save(path: str, arrays: dict[str, np.ndarray]) -> None:
    """Unlike `numpy.savez`, this keeps the path as it is and takes any name."""
    try:
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(
                        member, array.astype(np.float32) if array.dtype in SPELLINGS else array
                    )  # .npy has no bfloat16 or float8
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from error
