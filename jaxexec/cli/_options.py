"""The arguments that commands share: the model, where it runs, and its inputs."""

import argparse
import zipfile
from typing import Any

import numpy as np

from jaxexec._api.model import Model, load
from jaxexec._core.place import CPUPlace, CUDAPlace, Place, TPUPlace
from jaxexec._formats.files import reading
from jaxexec._passes.precision import PRECISIONS
from jaxexec.errors import FeedError, FileError

_PLACES = {"cpu": CPUPlace, "cuda": CUDAPlace, "gpu": CUDAPlace, "tpu": TPUPlace}


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a saved model: its folder, prefix, program file or archive")
    parser.add_argument("--weights", metavar="PATH", help="its weights, if they are not beside it under a usual name")


def add_executor(parser: argparse.ArgumentParser, modes: bool = True, precision: bool = True) -> None:
    parser.add_argument("--place", type=_place, help="cpu, cuda:0 or tpu:0 (default: the best there is)")
    parser.add_argument("--threads", type=positive, help="the most to use (default: JAXEXEC_THREADS, or one a core)")
    parser.set_defaults(mode="jit")
    if modes:
        parser.add_argument("--mode", choices=["jit", "eager"], help="eager runs op by op")
    if precision:
        add_precision(parser)


def add_precision(parser: argparse.ArgumentParser, default: str = "JAXEXEC_PRECISION, or float32") -> None:
    parser.add_argument("--precision", choices=PRECISIONS, help=f"of products and convolutions (default: {default})")


def add_feed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="an input from a .npy file; a bare FILE is the only input, or a .npz with all by name",
    )
    parser.add_argument(
        "--shape", action="append", default=[], metavar="NAME=1,3,...", help="a random input of this shape"
    )
    parser.add_argument("--fetch", action="append", metavar="NAME", help="a variable to return instead of the outputs")


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def load_model(args: argparse.Namespace) -> Model:
    """From the arguments of `add_model`, `add_executor` and `add_feed`."""
    options = {name: getattr(args, name) for name in ("place", "mode", "precision", "threads")}
    return load(args.model, args.weights, outputs=args.fetch, **options)


def read_feed(args: argparse.Namespace, model: Model, invent: bool = False) -> dict[str, Any]:
    """From the arguments of `add_feed`. With `invent`, an input that they leave out is random, in a batch of one."""
    feed: dict[str, Any] = {}
    for given in args.input:
        name, path = _split(given)
        arrays = _read_arrays(path)
        if isinstance(arrays, dict) and name is not None:
            if name not in arrays and len(arrays) != 1:
                raise FeedError(f"{path} has no array {name!r}. It has {list(arrays)}.")
            arrays = arrays[name] if name in arrays else next(iter(arrays.values()))
        feed |= arrays if isinstance(arrays, dict) else {_input_name(name, model): arrays}
    shapes = dict(named_shapes(args, model))
    random = np.random.default_rng(0)
    for info in model.inputs:
        if info.name in feed or not (invent or info.name in shapes):
            continue
        shape = shapes.get(
            info.name, [1 if axis == 0 and size < 0 else size for axis, size in enumerate(info.shape or ())]
        )
        if info.dtype is None or min(shape, default=0) < 0:
            raise FeedError(f"{info} has free sizes. Give them with --shape {info.name}=..., or pass --input.")
        try:  # 1 is a valid id, length and mask
            feed[info.name] = (
                np.ones(shape, info.dtype) if info.dtype.kind in "biu" else random.random(shape, np.float32)
            )
        except (MemoryError, ValueError):
            raise FeedError(f"an input of the shape {shape} does not fit in memory") from None
    return feed


def named_shapes(args: argparse.Namespace, model: Model, ranges: bool = False) -> list[tuple[str, list[Any]]]:
    """From `--shape`. With `ranges`, a size may be FIRST:LAST."""
    return [(_input_name(name, model), _shape(text, ranges)) for name, text in map(_split, args.shape)]


def _split(given: str) -> tuple[str | None, str]:
    name, equals, value = given.partition("=")
    return (name, value) if equals else (None, given)


def _input_name(name: str | None, model: Model) -> str:
    names = [info.name for info in model.inputs]
    if name is None and len(names) != 1:
        raise FeedError(f"the model's inputs are {names}. Say which is meant, with NAME=...")
    if name is not None and name not in names:
        raise FeedError(f"the model has no input {name!r}. Its inputs are {names}.")
    return names[0] if name is None else name


def _shape(text: str, ranges: bool) -> list[Any]:
    sizes = [size.split(":") for size in text.replace("x", ",").split(",")] if text else []
    if not all(len(ends) <= 1 + ranges and all(end.strip().isdecimal() for end in ends) for ends in sizes):
        raise FeedError(f"{text!r} is not a shape. Write it as 1,3,640,640{' or 1:8,3,48,32:1280' * ranges}.")
    return [range(int(first), int(last[0]) + 1) if last else int(first) for first, *last in sizes]


def _read_arrays(path: str) -> Any:
    with reading(path), open(path, "rb") as stream:
        try:
            loaded = np.load(stream)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        except (ValueError, MemoryError, zipfile.BadZipFile) as error:
            raise FileError(
                f"{path} is not a whole .npy or .npz of numbers or text. Write it with numpy.save."
            ) from error


def _place(text: str) -> Place:
    kind, _, index = text.lower().partition(":")
    if kind not in _PLACES or not (index or "0").isdecimal():
        raise argparse.ArgumentTypeError(f"expected cpu, cuda:N or tpu:N, not {text!r}")
    return _PLACES[kind](int(index or 0))
