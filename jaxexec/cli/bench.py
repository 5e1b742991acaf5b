"""Time a model: its first call, which compiles, and the calls after it."""

import argparse

import numpy as np

from jaxexec._core.text import escaped
from jaxexec.cli import _options
from jaxexec.cli._timing import report_times


def configure(parser: argparse.ArgumentParser) -> None:
    _options.add_model(parser)
    _options.add_feed(parser)
    _options.add_executor(parser)
    parser.add_argument("--runs", type=_options.positive, default=20, help="calls after the first (default: 20)")
    parser.add_argument("--profile", action="store_true", help="print where the time goes, by Paddle op")


def run(args: argparse.Namespace) -> None:
    model = _options.load_model(args)
    feed = _options.read_feed(args, model, invent=True)
    for name, value in feed.items():
        print(f"input       {escaped(name)} {list(np.shape(value))}")
    report_times(model, feed, args.runs)
    if args.profile:
        print(model.profile(feed, args.runs))
