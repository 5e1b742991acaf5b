"""Write a model and its weights as StableHLO, which runs without jaxexec.

Run the file with jax.export.deserialize(bytearray(data)).call(*inputs). A name that ends in .mlir gets text instead.
"""

import argparse
import importlib.util
from pathlib import Path

import jax

from jaxexec._api.exporting import PLATFORMS
from jaxexec._api.model import load
from jaxexec._core.text import escaped
from jaxexec._formats.suffixes import require_true_name
from jaxexec.cli import _options
from jaxexec.errors import Error, FileError


def configure(parser: argparse.ArgumentParser) -> None:
    _options.add_model(parser)
    parser.add_argument("--output", metavar="FILE", required=True, help="a .jaxexport, or a .mlir for text")
    parser.add_argument(
        "--shape", action="append", default=[], metavar="NAME=b,3,...", help="an input's shape; a name is a free size"
    )
    parser.add_argument("--fetch", action="append", metavar="NAME", help="a variable to return instead of the outputs")
    parser.add_argument("--platform", action="append", choices=PLATFORMS, help="one or more (default: this machine's)")
    _options.add_precision(parser)
    parser.add_argument("--x64", action="store_true", help="keep 64-bit types; its caller then needs jax_enable_x64")


def run(args: argparse.Namespace) -> None:
    advice = "End it in .jaxexport, or in .mlir for text."
    require_true_name(args.output, ".mlir", "StableHLO, as jax.export serializes it", advice)
    as_text = args.output.lower().endswith(".mlir")
    if not as_text and not importlib.util.find_spec("flatbuffers"):
        raise Error("JAX needs flatbuffers to write this file. Install it with: pip install flatbuffers")
    model = load(args.model, args.weights, outputs=args.fetch, precision=args.precision)
    shapes = {_options._input_name(name, model): text for name, text in map(_options._split, args.shape)}
    with jax.enable_x64(args.x64):
        exported = model.export(shapes, args.platform)
        data = exported.mlir_module().encode() if as_text else exported.serialize()
    try:
        Path(args.output).write_bytes(data)
    except OSError as error:
        raise FileError(f"cannot write {args.output}: {error.strerror}") from error
    inputs, outputs = (", ".join(map(str, avals)) for avals in (exported.in_avals, exported.out_avals))
    platforms = ", ".join(exported.platforms)
    print(escaped(f"{args.output}: ({inputs}) -> ({outputs}) for {platforms}, {len(data) / 1e6:.2f} MB"))
