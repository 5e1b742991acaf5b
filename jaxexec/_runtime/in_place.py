"""A training step whose updates the backend runs last, on the memory of the variables."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxexec._backends.interface import InPlace
from jaxexec._compiler.recycling import MIN_RECYCLED_BYTES
from jaxexec._core.interrupts import control_word
from jaxexec._core.ir import Region, Value, values_in
from jaxexec._core.values import Ragged, to_host
from jaxexec._runtime.preparation import Preparation
from jaxexec._runtime.scope import Scope, Variable
from jaxexec._runtime.storage import Storage
from jaxexec._runtime.transaction import Claim, Transaction, copies_of_shared


class Unfit(Exception):
    """A variable is not of the type or the shape that the program declares, so it cannot be updated in place."""


class InPlaceStep:
    """`region` is the step without those updates.

    It gives the fetches, with None for those that are updated; the new values of the variables that are `assigned` as
    usual; and then the operands of the updates.
    """

    def __init__(self, updates: InPlace, found: Preparation) -> None:
        whole, places = updates.region, {new: place for place, new in enumerate(updates.written)}
        self._updates, self._control, self.written = updates, control_word(found.target.threads), updates.written
        self._count = count = len(whole.results) - len(found.mutated_variables)  # of the fetches
        updated = [places.get(result) if isinstance(result, Value) else None for result in whole.results]
        self._updated_fetches = {number: place for number, place in enumerate(updated[:count]) if place is not None}
        fetches = [result if place is None else None for result, place in zip(whole.results, updated[:count])]
        new = zip(found.mutated_variables, whole.results[count:], updated[count:])
        self.assigned = {name: result for name, result, place in new if place is None}
        ops, given = tuple(op for op in whole.ops if op not in updates.ops), (*fetches, *self.assigned.values())
        self.region = Region(whole.params, ops, (*given, *updates.operands))
        read = set(Region((), ops, given).captures)
        self.read = [param for param in found.state if param in read]
        self.only_for_updates = set(values_in(self.region.results)).intersection(found.state) - read

    @property
    def transient(self) -> set[Value]:
        """The gradients that only the updates read, if they are large enough to be worth a block that is kept."""
        found = set(values_in(tuple(self._updates.operands))).difference(values_in(self._updates.region.results))
        count = sum(abs(math.prod(value.type.shape or ())) for value in found)
        return found if count * np.dtype(np.float32).itemsize >= MIN_RECYCLED_BYTES else set()

    def claim(self, scope: Scope, variable_of: Callable[[Value, Scope], Variable]) -> Claim:
        """Each variable that it updates gets memory of its own, if it has none. The caller has the scope's lock."""
        claim = Claim([], [])
        for param in self.written.values():
            variable = scope.find_var(param.name)
            if not (variable and (storage := variable._storage) and storage.memory.shape == param.type.shape):
                variable = variable_of(param, scope)
                version, value = variable.version, to_host(variable.value)
                if isinstance(value, Ragged) or (value.shape, value.dtype) != (param.type.shape, param.type.dtype):
                    raise Unfit
                storage = Storage.copy_of(value, scope._storages)
                variable.recast(storage.memory, version, storage)
            claim.variables.append(variable)
            claim.storages.append(storage)
        return claim

    def commit(self, transaction: Transaction, claim: Claim, results: list[Any], borrowed: Sequence[Any]) -> list[Any]:
        """Write all the variables, given the finished results of `region`. It returns the fetches."""
        fetched, new = results[: self._count], dict(zip(self.assigned, results[self._count :]))
        update = self._updates.bind(results[self._count + len(new) :], self._control)
        if new:
            new |= copies_of_shared(new, fetched, borrowed)
        written = transaction.commit_in_place(claim, update, new, fetched)
        for number, place in self._updated_fetches.items():
            fetched[number] = written[place].memory.copy()
        return fetched
