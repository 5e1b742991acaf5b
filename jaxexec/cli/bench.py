"""Time a model: its first call, which compiles, and the calls after it.

With several precisions, it prints a row for each: its time, its memory and its difference from float32.
"""

import argparse

import numpy as np

from jaxexec._core.text import escaped
from jaxexec._passes.precision import PRECISIONS
from jaxexec.cli import _options
from jaxexec.cli._precisions import load_in, report_precisions
from jaxexec.cli._timing import report_times
from jaxexec.errors import Error


def configure(parser: argparse.ArgumentParser) -> None:
    _options.add_model(parser)
    _options.add_feed(parser)
    _options.add_executor(parser, precision=False)
    parser.add_argument(
        "--precision",
        dest="precisions",
        action="extend",
        type=_precisions,
        metavar="PRECISION,...",
        help=f"{', '.join(PRECISIONS)}; several, or all, are compared (default: JAXEXEC_PRECISION, or float32)",
    )
    parser.add_argument("--runs", type=_options.positive, default=20, help="calls after the first (default: 20)")
    parser.add_argument("--profile", action="store_true", help="print where the time goes, by Paddle op")


def run(args: argparse.Namespace) -> None:
    first, *others = args.precisions or [None]
    if others and args.profile:
        raise Error("--profile takes one precision. Run it once for each.")
    model = load_in(args, first)
    feed = _options.read_feed(args, model, invent=True)
    for name, value in feed.items():
        print(f"input       {escaped(name)} {list(np.shape(value))}")
    if others:
        del model  # other processes do the measuring
        report_precisions(args, feed, args.precisions)
        return
    report_times(model, feed, args.runs)
    if args.profile:
        print(model.profile(feed, args.runs))


def _precisions(text: str) -> list[str]:
    names = list(PRECISIONS) if text == "all" else text.split(",")
    if not set(names) <= set(PRECISIONS):
        raise argparse.ArgumentTypeError(f"expected all, or some of {','.join(PRECISIONS)}, not {text!r}")
    return names
