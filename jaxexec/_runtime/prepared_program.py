"""A program, prepared for one choice of feeds and fetches. It moves values between user, scope and schedule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxexec._compiler import disk
from jaxexec._compiler.segment import NotCompiled
from jaxexec._compiler.target import Target
from jaxexec._core import context
from jaxexec._core.collector import collector_paused
from jaxexec._core.evaluate import Env
from jaxexec._core.ir import Origin, Type, Value, values_in
from jaxexec._core.text import command_line
from jaxexec._core.values import dense, is_jax, to_host
from jaxexec._core.vartype import VarType
from jaxexec._formats.source import Source
from jaxexec._runtime.fast_path import FastPath, find_fast_path
from jaxexec._runtime.feeds import convert_feed
from jaxexec._runtime.in_place import InPlaceStep, Unfit
from jaxexec._runtime.preparation import Request
from jaxexec._runtime.preparation_cache import PreparationCache
from jaxexec._runtime.runner import Results, Runner, shapes_of
from jaxexec._runtime.scope import Scope, Variable
from jaxexec._runtime.tensor import Tensor
from jaxexec._runtime.transaction import Transaction, copy_of, wait_for
from jaxexec._runtime.weight_file import Stamp, Stored, WeightFile
from jaxexec._runtime.weights import Weights, mappable_forms
from jaxexec.errors import Error, FeedError, OpError, ProgramError


class PreparedProgram(Runner):
    """If the backend runs a step's updates `in_place`, the schedule has only the rest."""

    @collector_paused()
    def __init__(self, source: Source, request: Request, target: Target, in_place: bool = True) -> None:
        self.source, self.request, self._given_target = source, request, target
        declared = source.declarations()
        if unknown := [name for name in request.feeds if name not in declared]:
            raise FeedError(f"the program has no input {', '.join(map(repr, unknown))}. Its inputs are {source.feeds}.")
        # As in Paddle, only a variable that is declared as an input is held to its shape.
        inputs = {*source.feeds, *(name for name, found in declared.items() if found.is_input)}
        types = ((name, declared[name].type) for name in request.feeds)
        self.feed_types = {name: own if name in inputs else Type(own.kind, own.dtype) for name, own in types}

        self._on_disk = PreparationCache(source, request, target)
        found = self._preparation = self._on_disk.load_or_prepare()
        region, self.rewrites, self._as_written = found.region, found.rewrites, found.written
        self.fed, self.state, self.mutated_variables = found.fed, found.state, found.mutated_variables
        old = {param.name: param for param in self.state}
        new = dict(zip(self.mutated_variables, region.results[len(request.fetches) :]))
        self.only_written = [name for name in new if name not in old]
        updates = {value: old[name] for name, value in new.items() if name in old and isinstance(value, Value)}
        writes = Counter(values_in(tuple(new.values())))
        once = {value: param for value, param in updates.items() if writes[value] == 1}
        taken = found.target.backend.in_place(region, once) if once and in_place else None
        self.in_place = InPlaceStep(taken, found) if taken else None
        if self.in_place:
            super().__init__(region := self.in_place.region, found.target, transient=self.in_place.transient)
        else:
            super().__init__(region, found.target, updates)
        self._params, self._written = {param.name: param for param in self.fed}, frozenset(self.mutated_variables)
        only_infers = not self._written and not found.written.has_gradients
        mappable = mappable_forms(found.prelude, region, self.target) if only_infers else ()
        self.weights = Weights(found.prelude, self.target, mappable)
        self.ties, self._variants = found.ties, dict[Request, PreparedProgram]()
        self._touched = self._written.union(*(tie.names for tie in self.ties))

    def run(self, feed: Mapping[Any, Any], scope: Scope, key: Any, waits: bool = True) -> Results:
        try:
            return super().run(feed, scope, key, waits)
        except Unfit:
            return self._on_xla.run(feed, scope, key, waits)

    @cached_property
    def _on_xla(self) -> PreparedProgram:
        return PreparedProgram(self.source, self.request, self._given_target, in_place=False)

    def within(self, scope: Scope) -> PreparedProgram:
        """The variant to run now. It writes the views that earlier runs made too, and prepares no changing weight."""
        if not self._touched:
            return self
        ties, changing = self.request.ties or scope._ties_of(self._touched), self.request.changing
        if self._written and self.target.compiles:
            changing = changing | self.weights.changing
        if (ties, changing) == (self.request.ties, self.request.changing):
            return self
        request = self.request._replace(ties=ties, changing=changing)
        if request not in self._variants:
            self._variants[request] = PreparedProgram(self.source, request, self._given_target)
        return self._variants[request].within(scope)

    def keep(self) -> None:
        """Put it in the disk cache, however soon it was prepared: another CPU would prepare it in another way."""
        self._on_disk.keep(self._preparation)

    def _weights(self, scope: Scope, stamps: dict[WeightFile, Stamp]) -> Env:
        return self.weights.of(scope, self._variable, stamps)

    def _stop_mapping(self) -> None:
        self.weights.stop_mapping()

    def _fast_path(self, feed: Mapping[str, Any], scope: Scope) -> FastPath | None:
        """Only if each result is a new array, which the user can then be given as it is."""
        path = find_fast_path(self.schedule, self._params, feed, self.inputs(feed, scope, borrow=True))
        if self.in_place:
            return path
        fetches, executable = self.schedule.region.results, path and path.executable()
        is_new = path and sorted(map(id, fetches)) == sorted(map(id, path.segment.region.results))
        return path if is_new and executable and not executable.known else None

    def _by_steps(self, feed: Mapping[str, Any], transaction: Transaction, waits: bool) -> list[Any]:
        for given in feed.values():
            if isinstance(given, Tensor) and given._checks:
                transaction.checks.inherit(given._checks)
        scope = transaction.scope
        try:
            with scope.lock:
                transaction.note_versions(self.mutated_variables)
                claim = self.in_place and self.in_place.claim(scope, self._variable)
                stored = self._stored(scope, transaction.stamps)
            results, borrowed = self._results(feed, stored, transaction, waits)
        except NotCompiled:
            raise self._not_compiled(feed) from None
        except OpError as error:
            self.restate(error, feed, scope, transaction.batches, context.current().key)
            raise
        held = set(map(id, borrowed))
        results = [scope._storages.detach(value) if id(value) in held else value for value in results]
        fetched = results[: len(self.request.fetches)]
        if self.in_place and claim:
            fetched = self.in_place.commit(transaction, claim, results, borrowed)
        elif new := dict(zip(self.mutated_variables, results[len(fetched) :])):
            transaction.commit(new, fetched, borrowed, ahead=self.target.backend.runs_ahead and not waits)
        if self.mutated_variables and self.ties != self.request.ties:
            scope._retie(self.request.ties, self.ties)
        for name, value in zip(self.request.fetches, fetched):
            if value is None:
                raise ProgramError(f"{name!r} cannot be fetched: nothing wrote it in this run")
        # A later run could donate a scope's own buffer, and the user could change a constant.
        return [
            copy_of(value) if id(value) in held or not (waits or isinstance(result, Value | None)) else value
            for result, value in zip(self.schedule.region.results, fetched)
        ]

    def _results(
        self, feed: Mapping[str, Any], stored: Env, transaction: Transaction, waits: bool
    ) -> tuple[list[Any], list[Any]]:
        """The schedule's results, and the inputs that they may be. For `in_place`, they have passed their checks."""
        shapes = shapes_of(feed) if self.in_place else None  # the rest of such a step writes nothing
        borrowed = list(stored.values())
        for path in self._known_paths().to_try(shapes):
            if results := path(feed, dict(stored), context.current().key):
                return results, [*borrowed, *feed.values()]
        fed = self._fed(feed, borrow=waits and not self.mutated_variables)
        stored |= fed
        results = self.schedule.run(stored, transaction)
        if self.in_place:
            wait_for(results)
            transaction.checks.raise_failure()
        if shapes is not None:
            self._learn_path(shapes, feed, transaction.scope)
        return results, [*borrowed, *fed.values()]

    def restate(
        self,
        error: OpError,
        feed: Mapping[str, Any],
        scope: Scope,
        batches: Mapping[Origin, Any] | None = None,
        key: Any = None,
    ) -> None:
        """If `error` is in the terms of the optimized program, raise it in the user's. A plan has no `batches`."""
        from jaxexec._runtime.diagnosis import as_written, is_from_changed_op, rehearse

        if not is_from_changed_op(error, self._as_written, [self.weights.prelude, self.schedule.region]):
            return

        def given(param: Value) -> Any:
            if param.name in self.feed_types:
                return convert_feed(param.name, feed[param.name], self.feed_types[param.name])
            return self._variable(param, scope).value

        def attempt() -> None:
            with scope.lock:
                env = {param: to_host(given(param)) for param in self._as_written.params}
            rehearse(self._as_written, env, self.target, batches, key)

        raise as_written(error, attempt) from None

    def inputs(self, feed: Mapping[str, Any], scope: Scope, borrow: bool) -> Env:
        """With `borrow`, the run may read the user's arrays in place; otherwise they might change under it."""
        env = self._fed(feed, borrow)
        with scope.lock:
            return env | self._stored(scope, {})

    def _stored(self, scope: Scope, stamps: dict[WeightFile, Stamp]) -> Env:
        """What it reads from the scope, whose lock the caller has."""
        env = self._weights(scope, stamps)
        for param in self.in_place.only_for_updates if self.in_place else ():
            env[param] = self._variable(param, scope).value
        for param in self.in_place.read if self.in_place else self.state:
            storage = (found := scope.find_var(param.name)) and found._storage
            may_be_donated = not self.in_place and param.name in self._written
            if storage and self.target.reads_host_memory and not may_be_donated:
                env[param] = storage.lend(self.target)
                continue
            variable = self._variable(param, scope)
            version, env[param] = variable.version, (value := variable.value)
            if self.target.jit or self.target.place.platform != "cpu":
                env[param] = self.target.put(value) if is_jax(value) else jax.tree.map(self.target.put, value)
            if env[param] is not value or isinstance(variable.held, Stored):  # which each run would read again
                variable.recast(env[param], version)
        return env

    def _fed(self, feed: Mapping[str, Any], borrow: bool) -> Env:
        values = {name: convert_feed(name, feed[name], declared) for name, declared in self.feed_types.items()}
        env = {}
        for param in self.fed:
            value = values[param.name]
            is_ready = borrow and isinstance(value, np.ndarray)
            env[param] = value if is_ready else jax.tree.map(lambda leaf: self._own(leaf, borrow), value)
        return env

    def _own(self, leaf: Any, borrow: bool) -> Any:
        if is_jax(leaf):
            return self.target.put(leaf)
        return leaf.copy() if isinstance(leaf, np.ndarray) and not borrow else leaf

    def _variable(self, param: Value, scope: Scope) -> Variable:
        variable = scope.find_var(param.name)
        if variable is None or variable.held is None:
            raise self._absent(param.name, scope)
        if param.type.kind != VarType.RAW:
            variable.require(param.type.kind)
        return variable

    def _not_compiled(self, feed: Mapping[str, Any]) -> Error:
        if reasons := [*self._on_disk.differences(), *sorted(self.target.unusable)]:
            return Error(
                f"compiling is turned off, and the disk cache {disk.folder()} cannot serve this process: "
                f"{'; '.join(reasons)}. Put that right, or run `jaxexec warmup` again where the model is served."
            )
        given = {name: dense(convert_feed(name, feed[name], declared)) for name, declared in self.feed_types.items()}
        shapes = {name: list(value.shape) for name, value in given.items() if hasattr(value, "shape")}
        options = " ".join("--shape " + command_line([f"{name}={','.join(map(str, s))}"]) for name, s in shapes.items())
        if (precision := self._given_target.precision) != "float32":
            options += f" --precision {precision}"
        return Error(
            f"compiling is turned off, and nothing has been compiled for the shapes {shapes}. Run this first, where a "
            f"size may also be a range such as 1:8: jaxexec warmup {self.target.model} {options}"
        )

    def _absent(self, name: str, scope: Scope) -> Exception:
        declared = self.source.declarations().get(name)
        if declared and declared.persistable:
            return ProgramError(
                f"the variable {name!r} holds nothing. Run the startup program or load the weights first."
            )
        if name in self.source.feeds:
            return FeedError(f"the input {name!r} ({declared and declared.type}) is missing from the feed")
        return ProgramError(f"the program reads {name!r}, which no op writes. Feed it; or else the program is damaged.")
