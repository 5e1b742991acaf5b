"""Weights on the device, in the forms that compiled code reads. Programs that read the same form share one copy."""

import math
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import jax

from jaxexec._compiler.fingerprint import recipes
from jaxexec._compiler.target import Target
from jaxexec._core import context, registry
from jaxexec._core.evaluate import Env, apply
from jaxexec._core.ir import Op, Region, Value, values_in
from jaxexec._core.threads import in_parallel
from jaxexec._core.values import Encoded, to_host
from jaxexec._passes.dce import eliminate_dead_code, is_repeatable
from jaxexec._runtime.scope import Scope, Variable
from jaxexec._runtime.sharing import Recipe, shared_forms
from jaxexec._runtime.spilling import Spill
from jaxexec._runtime.tensor import Revision
from jaxexec._runtime.weight_file import Stamp, Stored, WeightFile


@dataclass(eq=False)
class _Form:
    """What one computation makes of some variables. It is replaced in place, so that no idle program keeps old ones."""

    variables: list[Variable]
    versions: list[int] | None = None  # theirs, when it was made
    value: Any = None
    sharding: Any = None  # of the value
    file: WeightFile | None = None  # of the disk cache, if the value is mapped from one


MAX_REFRESHES = 3  # of a variable's forms, after which it counts as changing
MIN_PARALLEL_ELEMENTS = 1 << 16  # of a weight; the time for a smaller one goes into Python, which holds the GIL
MAX_BATCH_ELEMENTS = 1 << 23  # of the weights that are prepared together, and so are held twice for a moment

_FORMS: weakref.WeakValueDictionary[Hashable, _Form] = weakref.WeakValueDictionary()  # each lives while it has a reader


class Weights:
    """The results of a program's prelude, which is a region of the weights. Only the `mappable` ones are shared."""

    def __init__(self, prelude: Region, target: Target, mappable: Collection[Value]) -> None:
        self.prelude, self.target, self._mappable = prelude, target, mappable
        self._recipes, self._replacing, self._rules = recipes(prelude), _replacing(prelude), registry.revision
        self._refreshes = Counter[str]()
        self.changing = frozenset[str]()  # the variables whose forms keep having to be made again
        self._seen = weakref.WeakKeyDictionary[Scope, tuple[int, dict[Value, _Form], set[WeightFile]]]()

    def of(self, scope: Scope, find: Callable[[Value, Scope], Variable], stamps: dict[WeightFile, Stamp]) -> Env:
        """A new dict. `find` gives the variable of a param. `stamps` gains the files that they lie in."""
        if not self.prelude.params:
            return {}
        revision, forms, files = self._seen.get(scope, (-1, {}, set()))
        env = {result: form.value for result, form in forms.items()}
        # They are compared last, since a form changes only after the revision has, or its file.
        if revision == Revision.number and self._note(files, stamps):
            return env
        del env
        with scope.lock:
            while True:
                revision = Revision.number
                forms = self._current({param: find(param, scope) for param in self.prelude.params})
                if self._note(files := {form.file for form in forms.values() if form.file}, stamps):
                    self._seen[scope] = revision, forms, files
                    return {result: form.value for result, form in forms.items()}
                self.stop_mapping()  # not even a file that has just been found or written lasts

    def stop_mapping(self) -> None:
        self._mappable = ()

    def _note(self, files: set[WeightFile], stamps: dict[WeightFile, Stamp]) -> bool:
        """Unless one of them may not be read. A run's first stamp of a file stands."""
        found = {file: stamp for file in files if self._mappable and (stamp := file.stamp())}
        if len(found) == len(files):
            stamps |= found | stamps
        return len(found) == len(files)

    def _current(self, variables: Mapping[Value, Variable]) -> dict[Value, _Form]:
        versions = {variable: variable.version for variable in variables.values()}  # before any value is read
        forms, stale, changed = {}, [], set[str]()
        places = self.target.chosen or (self.target.place,), bool(self.target.local)
        stamp_of = cache(WeightFile.stamp)  # hundreds of forms lie in one file
        for result, (digest, params) in self._recipes.items():
            used = [variables[param] for param in params]
            key = digest, self._rules, places, *map(id, used)
            form = forms[result] = _FORMS.setdefault(key, _Form(used))
            is_readable = not form.file or (result in self._mappable and stamp_of(form.file))
            if form.versions != [versions[variable] for variable in used] or not is_readable:
                stale.append(result)
                changed.update(one.name for one, seen in zip(used, form.versions or ()) if versions[one] != seen)
            elif form.sharding != self.target.sharding:  # a forked child has started XLA anew
                with self.target.active():
                    self._set(form, to_host(form.value), versions, form.file)
        if not stale:
            return forms
        self._refreshes.update(changed)
        self.changing |= {name for name in changed if self._refreshes[name] >= MAX_REFRESHES}
        with self.target.active(), context.entering(self.target.rule_context()):
            mapped = self._map({one: forms[one] for one in stale if one in self._mappable}, variables, versions)
            self._make({result: forms[result] for result in stale if result not in mapped}, variables, versions)
        return forms

    def _map(
        self, forms: Mapping[Value, _Form], variables: Mapping[Value, Variable], versions: Mapping[Variable, int]
    ) -> list[Value]:
        """Take what can be had from the disk cache, and say which that is."""
        mapped, backend = [], self.target.backend.name
        recipes = {
            result: Recipe((self._recipes[result][0], backend), form.variables, result in self._replacing)
            for result, form in forms.items()
        }
        for result, (file, value) in shared_forms(recipes, lambda wanted: self._compute(wanted, variables)).items():
            with suppress(OSError):
                self._set(forms[result], file.view(value), versions, file)
                mapped.append(result)
        return mapped

    def _make(
        self, forms: Mapping[Value, _Form], variables: Mapping[Value, Variable], versions: Mapping[Variable, int]
    ) -> None:
        """In this process's own memory."""
        spill = Spill(variables.values())
        for result, value in self._compute(forms, variables):
            self._set(form := forms[result], value, versions)
            if result in self._replacing and isinstance(value, Encoded) and value.is_exact:
                (variable,) = form.variables
                if not isinstance(variable.held, Encoded):  # the first form takes the place of the plain weight
                    variable.recast(form.value, versions[variable])
            elif isinstance(value, Encoded) and not value.is_exact:
                for variable in form.variables:
                    spill.move(variable, versions[variable])
        for param in forms.keys() & variables.keys():  # such as a table of embeddings that is also a product's weight
            if isinstance(held := variables[param].held, Stored) and held.file is spill.file:
                self._set(forms[param], held.file.view(held.value), versions)

    def _set(self, form: _Form, value: Any, versions: Mapping[Variable, int], file: WeightFile | None = None) -> None:
        form.value = jax.tree.map(lambda leaf: self.target.put(leaf, only_read=True), value)
        form.sharding = self.target.sharding
        form.versions, form.file = [versions[variable] for variable in form.variables], file

    def _compute(self, results: Collection[Value], variables: Mapping[Value, Variable]) -> Iterator[tuple[Value, Any]]:
        return _computed(eliminate_dead_code(replace(self.prelude, results=tuple(results))), variables, self.target)


def mappable_forms(prelude: Region, region: Region, target: Target) -> set[Value]:
    """Those that `region` may read in a file. If that changes under a run, the run is made again.

    XLA's products get none: oneDNN moves the stack into the heap, which the signal for a truncated file then corrupts.
    """
    is_on_host = target.place.platform == "cpu" and not target.mesh
    is_builtin = all(op.rule.builtin for op in prelude.walk())
    if not (is_on_host and is_builtin and all(map(is_repeatable, region.walk()))):
        return set()
    packed = {value for op in prelude.ops if target.backend.is_for_kernels(op) for value in op.outputs}
    return set(prelude.results) - (_read_whole(region) - packed)


def _read_whole(region: Region) -> set[Value]:
    """The values that are used otherwise than to look up rows, at any depth."""
    found = set(values_in(region.results))
    for op in region.ops:
        for arg in () if op.name == "embedding" else op.args.values():
            found.update(_read_whole(arg) if isinstance(arg, Region) else values_in(arg))
    return found


def _replacing(prelude: Region) -> set[Value]:
    """The results that one op makes of one weight alone, which nothing else reads."""
    reads = Counter([*prelude.results, *(value for op in prelude.ops for value in op.operands)])
    once = {(param,) for param in prelude.params if reads[param] == 1}
    return {value for op in prelude.ops if op.operands in once for value in op.outputs}


def _computed(region: Region, variables: Mapping[Value, Variable], target: Target) -> Iterator[tuple[Value, Any]]:
    """Each result as soon as it exists. The host keeps a value only until its last reader has run."""
    results, batches = set(region.results), _in_batches(region)
    last_reader = {value: op for batch in batches for op in batch for value in op.operands}
    yield from ((param, _whole(variable, target)) for param, variable in variables.items() if param in results)
    env: Env = {}

    def compute(op: Op) -> Env:
        with target.active(), context.entering(target.rule_context()):  # which hold for one thread
            return apply(op, env)

    for batch in batches:
        env.update(
            {value: to_host(variables[value].value) for op in batch for value in op.operands if value not in env}
        )
        for made in in_parallel(compute, batch) if batch[1:] else [apply(batch[0], env)]:
            env.update(made)
        for op in batch:
            yield from ((value, env[value]) for value in op.outputs if value in results)
            for value in (*op.operands, *op.outputs):
                if last_reader.get(value, op) is op:
                    del env[value]


def _whole(variable: Variable, target: Target) -> Any:
    """A variable that steps update in place is only lent, so that an evaluation costs no copy of a large table."""
    storage = variable._storage
    return storage.lend(target) if storage and target.reads_host_memory else variable.value


def _in_batches(region: Region) -> list[list[Op]]:
    """The ops in an order in which they can run. Those that make a result of large weights go first, together."""
    params, results = set(region.params), set(region.results)
    batches, alone, room = list[list[Op]](), [], 0
    for op in region.ops:
        size = abs(math.prod(op.operands[0].type.shape or ()))
        if size < MIN_PARALLEL_ELEMENTS or not params.issuperset(op.operands) or not results.issuperset(op.outputs):
            alone.append([op])
            continue
        if size > room:
            batches.append([])
            room = MAX_BATCH_ELEMENTS
        batches[-1].append(op)
        room -= size
    return batches + alone
