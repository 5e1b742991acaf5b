"""Timing calls of a model."""

import statistics
import time
from collections.abc import Mapping
from typing import Any

from jaxexec._api.model import Model


def report_times(model: Model, feed: Mapping[str, Any], runs: int) -> list[Any]:
    """Print how long the first call and the later ones take, and return the outputs."""
    times = []
    for _ in range(1 + runs):
        start = time.perf_counter()
        outputs = model(**feed)
        times.append((time.perf_counter() - start) * 1000)
    first, *later = times
    print(f"place       {model.executor.place}")
    print(f"first call  {first:.1f} ms (XLA compilations: {model.cache_info().compiles})")
    print(f"later calls {statistics.median(later):.3f} ms (median of {runs}; {min(later):.3f} to {max(later):.3f})")
    return outputs
