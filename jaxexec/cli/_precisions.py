"""`bench`'s table: the time, the memory and the difference from float32 of one model in several precisions."""

import argparse
import gc
import multiprocessing
import os
import statistics
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import Any

from jaxexec._api.model import Model
from jaxexec._core.text import escaped
from jaxexec._runtime.seeding import seeded
from jaxexec.cli import _options
from jaxexec.cli._outputs import difference, named_arrays
from jaxexec.errors import Error

_FIRST_CALLS = 3  # they compile, prepare the weights and find the fast path
_ROW = "{:<10}{:>12}{:>8}{:>10}{:>12}{:>11}{:>17}"


def report_precisions(args: argparse.Namespace, feed: Mapping[str, Any], asked: Sequence[str]) -> None:
    precisions = list(dict.fromkeys(["float32", *asked]))
    # JAX takes most of a GPU's memory in each process, so the others end before this one starts its backend.
    memories = [_memory(args, feed, precision) for precision in precisions]
    models = [load_in(args, precision) for precision in precisions]
    outputs = [dict(named_arrays(model, _first_calls(model, feed))) for model in models]
    differences = [difference(got, outputs[0]) for got in outputs]
    turns = [[_turn(model, feed) for model in models] for _ in range(args.runs)]
    times = [statistics.median(column) for column in zip(*turns)]

    print(f"place       {models[0].executor.place}")
    print(f"calls       median of {args.runs}, taking turns\n")
    print(_ROW.format("precision", "time", "ratio", "memory", "rms/spread", "largest", "integers differ"))
    for precision, seconds, memory, found in zip(precisions, times, memories, differences):
        costs = f"{seconds * 1000:.3f} ms", f"{seconds / times[0]:.2f}", f"{memory / 1e6:.0f} MB"
        errors = ("-" if error is None else f"{error:.1e}" for error in (found.relative, found.largest))
        unequal = "-" if found.unequal is None else f"{found.unequal * 100:.3g}%"
        print(_ROW.format(precision, *costs, *errors, unequal))
    for precision, found in zip(precisions, differences):
        for change in found.reshaped:
            print(f"In {precision}, {escaped(change)}, so that row leaves it out.")


def load_in(args: argparse.Namespace, precision: str | None) -> Model:
    return _options.load_model(argparse.Namespace(**vars(args), precision=precision))


def _first_calls(model: Model, feed: Mapping[str, Any]) -> list[Any]:
    """The outputs of the first, for which every precision has the same state and draws the same random numbers."""
    with seeded(0):
        outputs = model(**feed)
    for _ in range(_FIRST_CALLS - 1):
        model(**feed)
    return outputs


def _turn(model: Model, feed: Mapping[str, Any]) -> float:
    model(**feed)  # the processor's caches hold the weights of the model before it
    start = time.perf_counter()
    model(**feed)
    return time.perf_counter() - start


def _memory(args: argparse.Namespace, feed: Mapping[str, Any], precision: str) -> int:
    """The resident bytes of a fresh process that holds only this model."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_resident_bytes, args, feed, precision).result()
        except BrokenExecutor:
            raise Error(f"the process that ran {precision} died. If memory ran out, give smaller inputs.") from None


def _resident_bytes(args: argparse.Namespace, feed: Mapping[str, Any], precision: str) -> int:
    """It is not the peak, which counts the float32 weights that are read before they are narrowed."""
    import psutil  # here, so that the other commands start without it

    os.environ["JAXEXEC_CACHE_DIR"] = ""  # compiling takes tens of MB, which a row found on the disk would be spared
    model = load_in(args, precision)
    _first_calls(model, feed)
    gc.collect()
    return psutil.Process().memory_info().rss
