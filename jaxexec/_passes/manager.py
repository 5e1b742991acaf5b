"""Running passes in order, and dumping the IR after each."""

import itertools
import logging
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from jaxexec._core.ir import Region, Value
from jaxexec._passes.branches import join_branches
from jaxexec._passes.constant_folding import fold_constants
from jaxexec._passes.dce import eliminate_dead_code
from jaxexec._passes.dynamic_slices import make_slices_dynamic

Weights = frozenset[Value]  # the params that stay the same from run to run
Pass = tuple[str, Callable[[Region, Weights], Region]]

COMMON: Sequence[Pass] = (
    ("constant_folding", lambda region, _: fold_constants(region)),
    ("dynamic_slices", lambda region, _: make_slices_dynamic(region)),
    ("branches", lambda region, _: join_branches(region)),
)

_LOG = logging.getLogger("jaxexec.passes")
_DUMPS = itertools.count()


def run_passes(region: Region, weights: Weights, passes: Sequence[Pass]) -> Region:
    """Dead code is removed after each pass."""
    _dump("input", region)
    for name, run in passes:
        start = time.perf_counter()
        if (changed := run(region, weights)) is not region:
            region = eliminate_dead_code(changed)
        _LOG.debug("%s left %d ops, in %.3f s", name, len(region.ops), time.perf_counter() - start)
        _dump(name, region)
    return region


def is_watched() -> bool:
    """Whether the user has asked to see what the passes do, so that they must run."""
    return bool(os.environ.get("JAXEXEC_DUMP_IR")) or _LOG.isEnabledFor(logging.DEBUG)


def _dump(name: str, region: Region) -> None:
    if folder := os.environ.get("JAXEXEC_DUMP_IR"):
        from jaxexec._core.printer import to_text

        os.makedirs(folder, exist_ok=True)
        Path(folder, f"{os.getpid()}-{next(_DUMPS):04}-{name}.txt").write_text(to_text(region) + "\n", "utf-8")
