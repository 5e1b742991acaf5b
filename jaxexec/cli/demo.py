"""Run the embedded model, which tells shapes apart, and print its predictions and timings."""

import argparse

import numpy as np

from jaxexec import demo
from jaxexec._api.model import load
from jaxexec.cli import _options
from jaxexec.cli._timing import report_times

_SHADES = np.array(list("  .:+*##"))


def configure(parser: argparse.ArgumentParser) -> None:
    _options.add_executor(parser, precision=False)
    _options.add_precision(parser, default="float32")


def run(args: argparse.Namespace) -> None:
    precision = args.precision or "float32"  # the check against Paddle's results does not follow JAXEXEC_PRECISION
    model = load(demo.folder(), place=args.place, mode=args.mode, precision=precision, threads=args.threads)
    samples = demo.samples()
    print(f"A CNN saved by Paddle, on a batch of {len(samples.images)} pictures.\n")
    (probabilities,) = report_times(model, {"image": samples.images}, runs=20)
    print(f"computed by {model.plan({'image': samples.images}).backend}")
    guesses, shown = probabilities.argmax(1), len(samples.classes)

    small = samples.images[:shown, 0].reshape(shown, 7, 4, 14, 2).mean((2, 4))
    print()
    for row in _SHADES[(small * (len(_SHADES) - 1)).round().astype(int)].swapaxes(0, 1):
        print("  ".join(map("".join, row)).rstrip())
    captions = (f"{samples.classes[guess]} {row[guess]:.0%}" for guess, row in zip(guesses[:shown], probabilities))
    print("  ".join(caption.center(14) for caption in captions).rstrip())
    print(f"\n{(guesses == samples.labels).sum()} of {len(guesses)} right.", end=" ")
    print(f"The probabilities are within {abs(probabilities - samples.probabilities).max():.1e} of Paddle's.")
