"""Keeping exact weights out of memory while kernels read narrower copies, where the disk cache does not hold them.

They go to an unnamed temporary file. The model's own would not do, since it may change or be overwritten by `save`.
"""

import tempfile
from collections.abc import Iterable

import numpy as np

from jaxexec._core.values import is_jax
from jaxexec._runtime.scope import Variable
from jaxexec._runtime.weight_file import Stored, WeightFile

MIN_SPILLED_BYTES = 1 << 18  # of a variable
MIN_TOTAL_BYTES = 1 << 25  # less is not worth a file


class Spill:
    """A file for those of the variables that are large."""

    def __init__(self, variables: Iterable[Variable]) -> None:
        resident = (one for one in variables if is_jax(one.held) or isinstance(one.held, np.ndarray))
        large = {variable for variable in resident if variable.held.nbytes >= MIN_SPILLED_BYTES}
        self._waiting = large if sum(variable.held.nbytes for variable in large) >= MIN_TOTAL_BYTES else set()
        self.file: WeightFile | None = None

    def move(self, variable: Variable, version: int) -> None:
        """Where no file can be written, the variable stays in memory."""
        if variable not in self._waiting or variable.version != version:
            return
        self._waiting.remove(variable)
        try:
            self.file = self.file or WeightFile(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
            piece = self.file.add(variable.held)
        except OSError:
            self._waiting.clear()
        else:
            variable.recast(Stored(self.file, piece, piece.summary), version)
