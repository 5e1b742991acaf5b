"""One run's dealings with a scope, which keep the variables whole whatever happens to the run.

A run reads the variables at one moment and replaces them at one moment. In between it holds no lock, so hooks and
other threads can read. Only a donating call or an update in place destroys the old values, and nothing may come between
that and the commit.
A variable that is set in between keeps that value, as if it had been set just after the run.
"""

import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxexec._compiler.executable import Executable, Outcome
from jaxexec._compiler.segment import Inputs, Segment, signature
from jaxexec._core.ir import Origin
from jaxexec._core.signals import HeldSignals
from jaxexec._core.values import is_jax, ready
from jaxexec._runtime.checks import Checks
from jaxexec._runtime.scope import Scope, Variable
from jaxexec._runtime.storage import Storage
from jaxexec._runtime.tensor import Revision
from jaxexec._runtime.weight_file import Stamp, WeightFile
from jaxexec.errors import OpError, PlaceError

# The executables that have run to their end, each with the variables that it hands back unchanged if a check fails.
_FITTING: weakref.WeakKeyDictionary[Executable, frozenset[str]] = weakref.WeakKeyDictionary()


class Claim(NamedTuple):
    """The variables that a run will update in place, and the memory in which it found their values."""

    variables: list[Variable]
    storages: list[Storage]


class Transaction:
    """The run holds `running`, calls `begin`, and at last leaves `scope.runs` and calls `end`."""

    def __init__(self, scope: Scope, written: frozenset[str]) -> None:
        self.scope, self.written, self.checks = scope, written, Checks()
        self.thread, self.running = threading.get_ident(), threading.Lock()
        self.batches: dict[Origin, Any] = {}  # what each `read` op took, in case an error must be traced back
        self.stamps: dict[WeightFile, Stamp] = {}  # of the files whose weights it reads in place
        self._signals: HeldSignals | None = None
        self._sealed = False
        self._guarded = frozenset[str]()
        self._versions: dict[Variable, int] = {}  # of the written variables, as this run last saw them

    def begin(self) -> None:
        """Wait for the runs of other threads that write any of the same variables."""
        while True:
            with self.scope.lock:
                others = [run for run in tuple(self.scope.runs) if run.thread != self.thread] if self.written else ()
                rivals = [run for run in others if not run.written.isdisjoint(self.written)]
                if not rivals:
                    self.scope.runs.add(self)
                    return
            with rivals[0].running:
                pass

    def note_versions(self, written: Sequence[str]) -> None:
        """Call at the moment at which the run reads the variables. Thousands are found sooner in their own order."""
        self._versions = {found: found.version for found in map(self.scope.find_var, written) if found}

    def has_read_soundly(self) -> bool:
        return all(file.has_kept(stamp) for file, stamp in self.stamps.items())

    def _seal(self) -> None:
        """From here to the end, no signal handler runs and no other thread sees the scope."""
        if not self._sealed:
            self._signals = HeldSignals()
            self._signals.hold()
            self._sealed = self.scope.lock.acquire()

    def end(self) -> None:
        if self._sealed:
            self.scope.lock.release()
        if self._signals:
            self._signals.release()

    def donate(self, segment: Segment, executable: Executable, inputs: Inputs, key: Any) -> Outcome:
        """Make the call that takes over the variables' buffers. A call that fails loses them, so it must not fail."""
        wait_for(inputs.dynamic)
        self._seal()
        # What was set meanwhile may still hold the old buffer, as after `set_lod`.
        is_read = len(self.scope.runs) > 1 or any(found.version != seen for found, seen in self._versions.items())
        donated = wait_for(copy_of(inputs.donated)) if is_read else inputs.donated
        if segment.target.place.platform == "cpu":
            _require_memory(executable.allocated * len(segment.target.chosen or [None]))
        if executable not in _FITTING:
            return self._try_out(segment, executable, inputs._replace(donated=donated), key)
        self._guarded = _FITTING[executable]
        return executable(inputs.dynamic, donated, key)

    def _try_out(self, segment: Segment, executable: Executable, inputs: Inputs, key: Any) -> Outcome:
        """Only a call shows all the memory that it needs, so the host keeps the variables during the first."""
        kept = jax.tree.map(np.array, inputs.donated)
        try:
            outcome = executable(inputs.dynamic, inputs.donated, key)
            wait_for(outcome.results)
        except Exception:
            self._store({param.name: value for param, value in zip(segment.donated, kept)})
            raise
        before, after = dict(zip(segment.donated, kept)), dict(zip(segment.region.results, outcome.results))
        same = (old.name for new, old in segment.updates.items() if signature(after[new]) == signature(before[old]))
        _FITTING[executable] = frozenset(same)
        return outcome

    def commit_in_place(
        self, claim: Claim, update: Callable[[list[int]], None], new: Mapping[str, Any], fetched: Sequence[Any]
    ) -> list[Storage]:
        """Have `update` write the claimed variables, and give their memory. The run has passed its checks."""
        self._seal()
        storages, is_read = self.scope._storages, len(self.scope.runs) > 1
        with self.scope._committing(new, fetched), storages.writing:
            written = [
                one if one.is_exclusive and not is_read else Storage.copy_of(one.memory, storages)
                for one in claim.storages
            ]
            update([one.address for one in written])
            for variable, storage in zip(claim.variables, written):
                if variable.version == self._versions.get(variable):
                    variable._move_to(storage)
            Revision.advance()
            self._store(new)
        return written

    def commit(self, new: Mapping[str, Any], fetched: Sequence[Any], borrowed: Sequence[Any], ahead: bool) -> None:
        """Write the new state.

        ahead: if a failed check would leave every variable as it was, do not wait to learn whether one has failed.
        """
        if not self._sealed or self.scope._storages.lent:  # which nothing may read once the run has ended
            wait_for([*new.values(), *fetched])
        try:
            if ahead and self.checks.pending and new.keys() <= self._guarded:
                self.scope.unchecked.add(self.checks)
            else:
                self.checks.raise_failure()
        except OpError:
            # What was donated has come back unchanged in the results.
            self._store({name: value for name, value in new.items() if _is_gone(self.scope, name)})
            raise
        self._seal()
        with self.scope._committing(new, fetched):
            self._store(new)  # before the copies, which may fail
            self._store(copies_of_shared(new, fetched, borrowed))

    def _store(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            if value is not None:
                variable = self.scope.find_var(name) or self.scope.var(name)
                if variable.version == self._versions.get(variable, 0):
                    variable.value = value
                    self._versions[variable] = variable.version


def copies_of_shared(new: Mapping[str, Any], fetched: Sequence[Any], borrowed: Sequence[Any]) -> dict[str, Any]:
    """Each variable must have a buffer that nothing else holds, so that it can be donated."""
    held, shared = {id(leaf) for leaf in jax.tree.leaves([fetched, borrowed])}, {}
    for name, value in new.items():
        leaves = {id(leaf) for leaf in jax.tree.leaves(value)}
        if not held.isdisjoint(leaves):
            shared[name] = copy_of(value)
        held |= leaves
    return shared


def copy_of(value: Any) -> Any:
    def copy(leaf: Any) -> Any:
        if is_jax(leaf):
            return jax.device_put(leaf, may_alias=False)
        return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

    return jax.tree.map(copy, value)


def wait_for(values: Any) -> Any:
    """XLA returns before it has finished, and its failure shows only in the arrays. This raises it."""
    for leaf in jax.tree.leaves(values):
        ready(leaf)
    return values


def _is_gone(scope: Scope, name: str) -> bool:
    value = getattr(scope.find_var(name), "value", None)
    return any(is_jax(leaf) and leaf.is_deleted() for leaf in jax.tree.leaves(value))


def _require_memory(size: int) -> None:
    """Ask malloc for what XLA is about to. The pages are never touched, so it takes microseconds."""
    try:
        np.empty(size, np.uint8)
    except MemoryError:
        raise PlaceError(
            f"out of memory: the step needs {size / 2**30:,.2f} GiB more on the CPU. "
            "No variable has changed, so a smaller batch can follow."
        ) from None
