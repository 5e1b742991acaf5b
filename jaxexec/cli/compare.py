"""Run a model compiled and on a reference, and name the first op at which they differ.

The exit status is 1 if they do. An input that is not given is random.
"""

import argparse

from jaxexec._api.comparison import compare
from jaxexec.cli import _options


def configure(parser: argparse.ArgumentParser) -> None:
    _options.add_model(parser)
    _options.add_feed(parser)
    _options.add_executor(parser, modes=False)
    parser.add_argument("--against", choices=["eager", "paddle"], default="eager", help="the reference")
    parser.add_argument("--tolerance", type=float, help="a share of each output's largest magnitude (float32: 1e-4)")


def run(args: argparse.Namespace) -> int:
    model = _options.load_model(args)
    feed = _options.read_feed(args, model, invent=True)
    report = compare(model, feed, against=args.against, tolerance=args.tolerance)
    print(report)
    return int(not report.ok)
