"""Weights that all the processes of a machine share, by mapping them from the disk cache.

The first run of a model writes the forms that its code reads. Each large variable gets a place there too: that of its
packed form if that has lost nothing, or else one of its own. A later load only summarizes the model's files, and its
variables hold those places. Everything is found by its contents, and the model's own files are never mapped, since
they may change.
"""

from __future__ import annotations

import logging
import math
import os
import weakref
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxexec._compiler import disk
from jaxexec._core.ir import Value
from jaxexec._core.threads import in_parallel
from jaxexec._core.values import Encoded, to_host
from jaxexec._formats.files import Location, path_of
from jaxexec._formats.layouts import Layout
from jaxexec._formats.saved_model import SavedModel, read_model, read_stored, stored_variables
from jaxexec._formats.source import Source
from jaxexec._formats.summaries import MIN_SUMMARIZED_BYTES, Summary, summary_of
from jaxexec._formats.weights import summarize_weights
from jaxexec._runtime.mapping import survives_truncation
from jaxexec._runtime.scope import Scope, Variable
from jaxexec._runtime.shrinking import trim_malloc
from jaxexec._runtime.weight_cache import Found, WeightCache
from jaxexec._runtime.weight_file import Stored, WeightFile
from jaxexec.errors import FileError

MIN_SHARED_BYTES = 32 << 20  # less is little beside what Python and JAX take in each process

_LOG = logging.getLogger("jaxexec")
_LOADED: weakref.WeakKeyDictionary[Variable, SharedWeights] = weakref.WeakKeyDictionary()


class Recipe(NamedTuple):
    """How a form is made."""

    name: Hashable  # says all that it depends on, but for the variables' values
    variables: list[Variable]
    replaces: bool  # nothing else reads its one variable


Compute = Callable[[Collection[Value]], Iterator[tuple[Value, Any]]]  # gives those forms, one at a time
Findings = dict[Hashable, Found]


class _Wanted:
    """What a program asks of the cache: its forms, each by a key, and the large variables, each by its summary."""

    def __init__(self, recipes: Mapping[Value, Recipe], summaries: Mapping[Variable, Summary]) -> None:
        self.recipes, self.summaries = recipes, summaries
        self.large = {variable: one for variable, one in summaries.items() if one.nbytes >= MIN_SUMMARIZED_BYTES}
        self.keys = {
            result: disk.digest((recipe.name, [summaries[variable] for variable in recipe.variables]))
            for result, recipe in recipes.items()
        }
        self.all_keys = {*self.keys.values(), *self.large.values()}

    def forms_beyond(self, found: Findings) -> list[Value]:
        return [result for result, key in self.keys.items() if key not in found]

    def variables_beyond(self, found: Findings) -> set[Variable]:
        return {variable for variable, summary in self.large.items() if summary not in found}

    def size_beyond(self, found: Findings) -> int:
        """About how large a file for the rest would be, or 0 if that is not worth one."""
        variables = self.variables_beyond(found)
        sources = variables.union(*(self.recipes[result].variables for result in self.forms_beyond(found)))
        size = sum(self.summaries[variable].nbytes for variable in sources)
        return size if variables or size >= MIN_SHARED_BYTES else 0


class SharedWeights:
    """Those of one load of a model. Call `read`, put the weights in a scope, and call `follow`."""

    def __init__(self, path: Location, weights: Location | None) -> None:
        self._given = path, weights
        self._paths: list[str] = []  # the same, wherever the process goes
        self._cache: WeightCache | None = None
        self._versions = weakref.WeakKeyDictionary[Variable, int]()  # as they were loaded
        self._summaries: dict[str, Summary] = {}
        self._read_again: dict[str, Any] = {}

    def read(self) -> SavedModel:
        return read_model(*self._given, read=self._read_weights)

    def follow(self, scope: Scope, saved: SavedModel) -> None:
        """Its variables are shared for as long as they are not set."""
        for name, value in saved.weights.items() if self._cache else ():
            if isinstance(value, np.ndarray | Stored) and (variable := scope.var(name)).held is value:
                self._versions[variable], _LOADED[variable] = variable.version, self

    def _read_weights(self, source: Source, layout: Layout, weights: Location | None) -> dict[str, Any]:
        variables, given = stored_variables(source), [one for one in self._given if one is not None]
        types = [found.type for found in variables]
        size = sum(abs(math.prod(one.shape or ())) * np.dtype(one.dtype or "uint8").itemsize for one in types)
        is_on_disk = all(isinstance(one, str | os.PathLike) for one in given)  # bytes may have been decrypted
        is_wanted = size >= MIN_SHARED_BYTES and os.environ.get("JAXEXEC_SHARE_WEIGHTS") != "0"
        if is_on_disk and is_wanted and survives_truncation() and (home := disk.folder()):
            self._paths = [str(path_of(one).absolute()) for one in given]
            self._cache = WeightCache(home, [(found.name, found.type.shape, found.type.dtype) for found in variables])
            with suppress(FileError):  # which the plain reading raises in better words
                if self._cache.files() and (found := self._recalled(source, layout, weights)):
                    return found
        return read_stored(source, layout, weights)

    def _recalled(self, source: Source, layout: Layout, weights: Location | None) -> dict[str, Any] | None:
        """The weights, if the cache has all the large ones."""
        assert self._cache
        values = read_stored(source, layout, weights, summarize_weights)
        large = {name: value for name, value in values.items() if isinstance(value, Summary)}
        found = self._cache.find(set(large.values()))
        if not all(summary in found for summary in large.values()):
            return None
        return values | {name: self._stored(name, summary, found[summary]) for name, summary in large.items()}

    def _stored(self, name: str, summary: Summary, found: Found) -> Stored:
        return Stored(*found, summary, partial(self._recover, name, summary))

    def _recover(self, name: str, summary: Summary, cause: OSError) -> np.ndarray:
        """The model's files may still have the weight."""
        weights = self._read_again  # which another thread may drop
        with suppress(FileError):
            self._read_again = weights = weights or read_model(*self._paths).weights
        if isinstance(array := weights.get(name), np.ndarray) and summary_of(array) == summary:
            return array.copy()
        self._read_again = {}
        raise FileError(
            f"the weight {name!r} is lost: its file in the disk cache was damaged while in use ({cause}), and "
            f"{self._paths[-1]} no longer has the same values. Load the model again."
        )

    def forms(self, recipes: Mapping[Value, Recipe], compute: Compute) -> dict[Value, Found]:
        """Those that the cache has or can take. The caller has the scope's lock."""
        assert self._cache
        unchanged = self._unchanged()
        if not (recipes := {result: one for result, one in recipes.items() if unchanged.issuperset(one.variables)}):
            return {}
        self._summarize(unchanged)
        wanted = _Wanted(recipes, {variable: self._summaries[variable.name] for variable in unchanged})
        found = self._cache.find(wanted.all_keys)
        if wanted.size_beyond(found):
            try:
                with self._cache.locked():
                    found = self._cache.find(wanted.all_keys)
                    if size := wanted.size_beyond(found):
                        self._cache.remove_damaged()
                        with self._cache.new_file(size) as file:
                            found |= self._write(file, wanted, found, compute)
            except (OSError, NotImplementedError) as error:  # the latter for a file system without locks
                _LOG.info("the weights are not shared through %s: %s", self._cache.home, error)
        if not wanted.variables_beyond(found):
            for variable, summary in wanted.large.items():
                self._place(variable, found[summary])
            self._read_again = {}
            trim_malloc()
        return {result: found[key] for result, key in wanted.keys.items() if key in found}

    def _unchanged(self) -> set[Variable]:
        return {variable for variable, version in self._versions.items() if variable.version == version}

    def _summarize(self, variables: Collection[Variable]) -> None:
        """A plain array is summarized each time, since DLPack lets a user write to it."""

        def summary(variable: Variable) -> Summary:
            held = variable.held
            return held.summary if isinstance(held, Stored) else summary_of(to_host(variable.value))

        unknown = [one for one in variables if one.name not in self._summaries or not isinstance(one.held, Encoded)]
        self._summaries.update(zip([variable.name for variable in unknown], in_parallel(summary, unknown)))

    def _write(self, file: WeightFile, wanted: _Wanted, found: Findings, compute: Compute) -> Findings:
        """What was not found. Each variable leaves memory as soon as it can, so that the model is never held twice."""
        table, waiting = dict[Hashable, Any](), wanted.variables_beyond(found)

        def place(variable: Variable, value: Any) -> None:
            table[wanted.large[variable]] = value
            self._place(variable, Found(file, value))
            waiting.remove(variable)

        for result, form in compute(wanted.forms_beyond(found)):
            recipe, table[wanted.keys[result]] = wanted.recipes[result], (added := file.add(form))
            is_exact = recipe.replaces and isinstance(form, Encoded) and form.is_exact
            for variable in waiting.intersection(recipe.variables):
                place(variable, added if is_exact else file.add(variable.value))
        for variable in list(waiting):
            place(variable, file.add(variable.value))
        if self._unchanged() != wanted.summaries.keys():  # a signal handler may do that
            raise OSError("a weight was set meanwhile")
        file.finish(table)
        return {key: Found(file, value) for key, value in table.items()}

    def _place(self, variable: Variable, found: Found) -> None:
        variable.recast(self._stored(variable.name, self._summaries[variable.name], found), self._versions[variable])


def shared_forms(recipes: Mapping[Value, Recipe], compute: Compute) -> dict[Value, Found]:
    """Those of the forms that lie in the disk cache, or now do."""
    loads = dict.fromkeys(_LOADED.get(variable) for recipe in recipes.values() for variable in recipe.variables)
    return {result: found for load in loads if load for result, found in load.forms(recipes, compute).items()}
