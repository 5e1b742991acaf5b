"""Weights on the device, in the forms that compiled code reads. Programs that read the same form share one copy."""

import math
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxexec._compiler.fingerprint import recipes
from jaxexec._compiler.target import Target
from jaxexec._core import context, registry
from jaxexec._core.evaluate import Env, apply
from jaxexec._core.ir import Op, Region, Value
from jaxexec._core.threads import in_parallel
from jaxexec._core.values import Encoded, to_host
from jaxexec._passes.dce import eliminate_dead_code
from jaxexec._runtime.scope import Scope, Variable
from jaxexec._runtime.spilling import Spill
from jaxexec._runtime.tensor import Revision


@dataclass(eq=False)
class _Form:
    """What one computation makes of some variables. It is replaced in place, so that no idle program keeps old ones."""

    variables: list[Variable]
    versions: list[int] | None = None  # theirs, when it was made
    value: Any = None


MAX_REFRESHES = 3  # of a variable's forms, after which it counts as changing
MIN_PARALLEL_ELEMENTS = 1 << 16  # of a weight; the time for a smaller one goes into Python, which holds the GIL
MAX_BATCH_ELEMENTS = 1 << 23  # of the weights that are prepared together, and so are held twice for a moment

_FORMS: weakref.WeakValueDictionary[Hashable, _Form] = weakref.WeakValueDictionary()  # each lives while it has a reader


class Weights:
    """The results of a program's prelude, which is a region of the weights."""

    def __init__(self, prelude: Region, target: Target) -> None:
        self.prelude, self.target = prelude, target
        self._recipes, self._replacing, self._rules = recipes(prelude), _replacing(prelude), registry.revision
        self._refreshes = Counter[str]()
        self.changing = frozenset[str]()  # the variables whose forms keep having to be made again
        self._seen: weakref.WeakKeyDictionary[Scope, tuple[int, dict[Value, _Form]]] = weakref.WeakKeyDictionary()

    def of(self, scope: Scope, find: Callable[[Value, Scope], Variable]) -> Env:
        """A new dict. `find` gives the variable of a param."""
        if not self.prelude.params:
            return {}
        revision, forms = self._seen.get(scope, (-1, {}))
        env = {result: form.value for result, form in forms.items()}
        if revision == Revision.number:  # compared last, since a form changes only after the revision has
            return env
        del env
        with scope.lock:
            revision = Revision.number
            forms = self._current({param: find(param, scope) for param in self.prelude.params})
            self._seen[scope] = revision, forms
            return {result: form.value for result, form in forms.items()}

    def _current(self, variables: Mapping[Value, Variable]) -> dict[Value, _Form]:
        versions = {variable: variable.version for variable in variables.values()}  # before any value is read
        forms, stale, changed = {}, [], set[str]()
        for result, (digest, params) in self._recipes.items():
            used = [variables[param] for param in params]
            key = digest, self._rules, self.target.sharding, *map(id, used)
            form = forms[result] = _FORMS.setdefault(key, _Form(used))
            if form.versions != [versions[variable] for variable in used]:
                stale.append(result)
                changed.update(one.name for one, seen in zip(used, form.versions or ()) if versions[one] != seen)
        if not stale:
            return forms
        self._refreshes.update(changed)
        self.changing |= {name for name in changed if self._refreshes[name] >= MAX_REFRESHES}
        needed = eliminate_dead_code(replace(self.prelude, results=tuple(stale)))
        with self.target.active(), context.entering(self.target.rule_context()), Spill(variables.values()) as spill:
            for result, value in _computed(needed, variables, self.target):
                form = forms[result]
                form.value = jax.tree.map(lambda leaf: self.target.put(leaf, only_read=True), value)
                form.versions = [versions[variable] for variable in form.variables]
                if result in self._replacing and isinstance(value, Encoded) and value.is_exact:
                    (variable,) = form.variables
                    if not isinstance(variable.held, Encoded):  # the first form takes the place of the plain weight
                        variable.recast(form.value, versions[variable])
                elif isinstance(value, Encoded) and not value.is_exact:
                    for variable in form.variables:
                        spill.move(variable, versions[variable])
        for param in needed.params:  # such as a table of embeddings that is also a product's weight
            if param in stale and isinstance(held := variables[param].held, np.ndarray) and not held.flags.writeable:
                forms[param].value = self.target.put(held, only_read=True)
        return forms


def _replacing(prelude: Region) -> set[Value]:
    """The results that one op makes of one weight alone, which nothing else reads."""
    reads = Counter([*prelude.results, *(value for op in prelude.ops for value in op.operands)])
    once = {(param,) for param in prelude.params if reads[param] == 1}
    return {value for op in prelude.ops if op.operands in once for value in op.outputs}


def _computed(region: Region, variables: Mapping[Value, Variable], target: Target) -> Iterator[tuple[Value, Any]]:
    """Each result as soon as it exists. The host keeps a value only until its last reader has run."""
    results, batches = set(region.results), _in_batches(region)
    last_reader = {value: op for batch in batches for op in batch for value in op.operands}
    yield from ((param, variable.value) for param, variable in variables.items() if param in results)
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
