"""Loading the compiled kernels, and registering them with XLA."""

import ctypes
import functools
import os
import sys
import threading
import warnings
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxexec._core.interrupts import INTERPRETER
from jaxexec.errors import Error

TARGET = "jaxexec_native"  # the name of the custom call
PATH = Path(__file__).with_name("_kernels.pyd" if sys.platform == "win32" else "_kernels.abi3.so")
INSTRUCTION_SETS = ("avx512", "avx2", "neon", "portable")  # the widest first
_TO_BUILD = {
    "linux": "Install g++ or clang++, then jaxexec again",
    "darwin": "Run `xcode-select --install`, then install jaxexec again",
    "win32": "Unless an antivirus program holds that file, install jaxexec again, which fetches its own compiler,",
}


class Timing(NamedTuple):
    """What one instruction did while it was profiled. `work` counts multiply-adds, or else elements."""

    op: str
    kernel: str
    input: str
    result: str
    window: str
    work: int
    nanoseconds: int


class Kernel(NamedTuple):
    """What Python needs of a kernel's record in `csrc/kernel.h`."""

    code: int
    modes: list[str]
    results: list[str]  # the name of each one's type
    transposes: bool
    failure: str


class Dot(NamedTuple):
    """A row of the table in `csrc/kernels/dots.h`. Its `rate` is a multiple of float32's."""

    code: int
    name: str
    type: str
    pack: int
    rate: float


class Library:
    is_local = True  # it runs in this process, so it can be lent arrays
    _is_settled, _settling = False, threading.Lock()

    def __init__(self, path: Path) -> None:
        self._functions = ctypes.CDLL(str(path))
        self._functions.jaxexec_start.restype = self._functions.jaxexec_profile.restype = ctypes.c_char_p
        self._functions.jaxexec_refusal.argtypes = ctypes.c_char_p, ctypes.c_size_t
        self._functions.jaxexec_refusal.restype = ctypes.c_char_p
        self._functions.jaxexec_idle_bytes.restype = ctypes.c_int64
        self._functions.jaxexec_update.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_int32
        self._functions.jaxexec_update.restype = ctypes.c_bool
        self._functions.jaxexec_checksum.argtypes = ctypes.c_void_p, ctypes.c_size_t
        self._functions.jaxexec_checksum.restype = ctypes.c_uint64
        self._functions.jaxexec_watch_signals(ctypes.byref(INTERPRETER))
        jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(self._functions.jaxexec_handler), platform="cpu")
        self.use(
            os.environ.get("JAXEXEC_ISA") or INSTRUCTION_SETS[0], os.environ.get("JAXEXEC_SKIP_DOTS", "").split(",")
        )

    def use(self, cap: str, without: Collection[str] = ()) -> None:
        """Choose the widest instruction set that the CPU has, up to `cap`. Earlier executables are then invalid.

        without: the names of dot products to leave unused.
        """
        if cap not in INSTRUCTION_SETS:
            raise Error(f"JAXEXEC_ISA must be one of {', '.join(INSTRUCTION_SETS)}, not {cap!r}")
        self._without = without
        self.supported = [name for (name,) in self._describe("")["supported"]]
        self.isa = next(name for name in INSTRUCTION_SETS[INSTRUCTION_SETS.index(cap) :] if name in self.supported)
        tables = self._describe(self.isa)
        self.lanes, self.max_panel, self.max_rank, self.max_elements = map(int, tables["limits"][0])
        self.has_adders = tables["adders"] == [["1"]]  # that work beside the multipliers
        self.types = {np.dtype(name): code for code, (name,) in enumerate(tables["types"])}
        self.steps = {name: (code, int(operands)) for code, (name, operands) in enumerate(tables["steps"])}
        self.kernels = {
            name: Kernel(code, modes.split(), results.split(), transposes == "1", failure)
            for code, (name, modes, results, transposes, failure) in enumerate(tables["kernels"])
        }
        dots = (
            Dot(code, name, type, int(pack), int(percent) / 100)
            for code, (name, type, pack, percent) in enumerate(tables["dots"], 1)
        )
        self.dots = [dot for dot in dots if dot.rate and dot.name not in without]

    def settle(self, backends: Collection[str] = ()) -> None:
        """A process has one instruction set, which the first call fixes: if it can, that of one of the backends."""
        with self._settling:
            narrower = INSTRUCTION_SETS[INSTRUCTION_SETS.index(self.isa) :]
            named = [isa for isa in narrower if isa in self.supported and name_for(isa) in backends]
            if named and not self._is_settled:
                self.use(named[0], self._without)
            self._is_settled = True

    def dot_of(self, type: str) -> Dot | None:
        """The fastest."""
        return next((dot for dot in self.dots if dot.type == type), None)

    def _describe(self, isa: str) -> dict[str, list[list[str]]]:
        tables = defaultdict(list)
        for line in self._start(isa).decode().splitlines():
            table, *row = line.split("\t")
            tables[table].append(row)
        return tables

    def _start(self, isa: str) -> Any:
        return self._functions.jaxexec_start(isa.encode())

    def _profile(self, goes_on: bool) -> Any:
        return self._functions.jaxexec_profile(goes_on)

    def refusal(self, program: "array[int]") -> str:
        """Why it would not run a program that reads no run-time size. Empty if it would."""
        reason: bytes = self._functions.jaxexec_refusal(program.tobytes(), len(program))
        return reason.decode()

    def balance(self, weights: np.ndarray, *sizes: int) -> None:
        """Prepare packed weights for Winograd's inner product, in place. See `csrc/balance.h`."""
        self._functions.jaxexec_balance(weights.ctypes, np.array(sizes, np.int64).ctypes)

    def update(self, table: np.ndarray, control: int) -> None:
        """Run an optimizer's step in place, or raise and change nothing. Each row is an `Update` of `csrc/update.h`."""
        if not self._functions.jaxexec_update(table.tobytes(), len(table), control):
            raise MemoryError("the optimizer could not sort the rows of a sparse gradient")

    def checksum(self, address: int, size: int) -> int:
        """Of that many bytes. It takes no longer than reading them."""
        return int(self._functions.jaxexec_checksum(address, size))

    def call(
        self, program: np.ndarray, arguments: list[Any], updated: list[Any], types: list[Any], **notes: Any
    ) -> Any:
        """Trace a run of the program. Its first argument is the run-time sizes, and its first results are `updated`."""
        aliases = {len(arguments) + number: number for number in range(len(updated))}
        attributes = {"program": program, "labels": ""} | notes
        return jax.ffi.ffi_call(TARGET, types, input_output_aliases=aliases)(*arguments, *updated, **attributes)

    @contextmanager
    def profiling(self) -> Iterator[list[Timing]]:
        """Yield a list that, once the block has ended, holds the totals of every instruction that ran in it."""
        timings: list[Timing] = []
        self._profile(True)
        try:
            yield timings
        finally:
            for line in self._profile(False).decode().splitlines():
                op, kernel, given, result, window, work, nanoseconds = line.split("\t")
                timings.append(Timing(op, kernel, given, result, window, int(work), int(nanoseconds)))

    def idle_bytes(self) -> int:
        return int(self._functions.jaxexec_idle_bytes())

    def release_memory(self) -> None:
        self._functions.jaxexec_release_memory()


def name_for(isa: str) -> str:
    """The backend's."""
    return f"native kernels ({isa})"


@functools.cache
def load() -> Library | None:
    """The library, or None and one warning if it does not load."""
    try:
        return Library(PATH)
    except OSError as error:
        warnings.warn(
            f"jaxexec's native CPU kernels did not load, so models run more slowly, on XLA alone: {error}. "
            f"{_TO_BUILD.get(sys.platform, _TO_BUILD['linux'])} with pip's --force-reinstall --no-cache-dir, and with "
            "JAXEXEC_REQUIRE_NATIVE set to 1, so that a failed build says why. JAXEXEC_NATIVE=0 hides this warning.",
            RuntimeWarning,
            stacklevel=1,
        )
        return None


def library() -> Library:
    """The library, for code that runs only if it has loaded."""
    found = load()
    assert found
    return found
