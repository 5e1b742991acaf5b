"""Run a model once, and print or save its outputs."""

import argparse

import numpy as np

from jaxexec._core.text import escaped
from jaxexec._formats.suffixes import require_true_name
from jaxexec.cli import _npz, _options
from jaxexec.cli._outputs import named_arrays


def configure(parser: argparse.ArgumentParser) -> None:
    _options.add_model(parser)
    _options.add_feed(parser)
    _options.add_executor(parser)
    parser.add_argument("--output", metavar="FILE", help="a .npz for the outputs, by name")


def run(args: argparse.Namespace) -> None:
    if args.output:
        require_true_name(args.output, ".npz .zip", "NumPy's archive of the outputs by name", "End it in .npz.")
    model = _options.load_model(args)
    outputs = model(**_options.read_feed(args, model))
    named = named_arrays(model, outputs)
    keys = _npz.keys_for([name for name, _ in named])
    if args.output:
        _npz.save(args.output, keys, [array for _, array in named])
    for key, (name, array) in zip(keys, named):
        renamed = f", saved as {key}" if args.output and key != name else ""
        print(f"{escaped(name)}: {array.dtype} {list(array.shape)}{renamed}")
        if not args.output:
            print(np.array2string(array, threshold=100))
