"""Prepared programs in the disk cache, so that another process neither binds their ops nor runs the passes.

Preparing reads no weight: it goes by what the program declares, so the program's bytes stand for the shapes too.
"""

import copyreg
import dataclasses
import hashlib
import importlib
import io
import logging
import operator
import pickle
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from jaxexec._backends import prefer_backends
from jaxexec._compiler import disk
from jaxexec._compiler.target import Target
from jaxexec._core import registry
from jaxexec._core.gradients import find_rule
from jaxexec._core.ir import Op, Origin, Type, Value
from jaxexec._formats.source import Source
from jaxexec._passes.manager import is_watched
from jaxexec._passes.sharding import communicates
from jaxexec._runtime.preparation import Preparation, Request, prepare

_LOG = logging.getLogger("jaxexec")
_RECORDS: tuple[type, ...] = Op, Origin, Type, Value  # of which a program has thousands
_CODE, _SETTINGS = "the backend", "the CPU's features"  # the conditions that a backend adds


class PreparationCache:
    """The entry of one program, for one request and target."""

    def __init__(self, source: Source, request: Request, target: Target) -> None:
        self.source, self.request, self.target = source, request, target
        self._key, self._is_kept = _key(source, request, target), False

    def load_or_prepare(self) -> Preparation:
        for entry in self._usable():
            if stored := entry.read():
                _LOG.debug("loaded the prepared program from the disk cache")
                (fields, keeps_target), self._is_kept = stored, True
                return Preparation(**fields, target=self.target if keeps_target else self.target.without_native)
        start = time.perf_counter()
        found = prepare(self.source, self.request, self.target)
        if self.target.compiles and time.perf_counter() - start >= disk.MIN_KEPT_SECONDS:
            self.keep(found)
        return found

    def keep(self, found: Preparation) -> None:
        # What communication becomes depends on the other processes.
        if self._is_kept or not (entry := self._entry()) or communicates(found.written):
            return
        fields = {name: value for name, value in vars(found).items() if name != "target"}
        needs = [name for region in (found.prelude, found.region) for name in found.target.backend.needs(region)]
        with suppress(pickle.PicklingError, AttributeError, TypeError):  # what pickle raises for a local function
            entry.write_pickle(_pickled((fields, found.target is self.target)), sorted(set(needs)))
        self._is_kept = True

    def differences(self) -> list[str]:
        """If the program was warmed up only under other conditions, how the nearest ones differ from today's."""
        if self._is_kept or not (entry := self._entry()):
            return []
        found = [self._obstacles(header, entry) for _, header in disk.versions(self._key, self.target, disk.PROGRAM)]
        return min(found, key=len, default=[])

    def _entry(self) -> disk.Entry | None:
        backend = self.target.backend
        more = {_CODE: backend.name, _SETTINGS: ", ".join(backend.settings)}
        return self._key and disk.entry(self._key, self.target, disk.PROGRAM, **more)

    def _usable(self) -> list[disk.Entry]:
        """A target that may not compile also takes what was prepared for another CPU, since the code is for that."""
        others = disk.versions(self._key, self.target, disk.PROGRAM) if self._key and not self.target.compiles else []
        if others and self.target.native and self.target.place.platform == "cpu":
            shared = disk.conditions(self.target).items()
            prefer_backends([header.conditions[_CODE] for _, header in others if shared <= header.conditions.items()])
        if not (own := self._entry()):
            return []
        return [own, *(entry for entry, header in others if not self._obstacles(header, own))]

    def _obstacles(self, header: disk.Header, own: disk.Entry) -> list[str]:
        then = {name: header.conditions.get(name) for name in own.conditions if name != _SETTINGS}
        found = [
            f"{name} was {value or 'empty'} and is now {own.conditions[name] or 'empty'}"
            for name, value in then.items()
            if value != own.conditions[name]
        ]
        absent = [name for name in header.needs if name not in self.target.backend.settings]
        if absent and then[_CODE] == own.conditions[_CODE]:
            found.append(f"its kernels are for a CPU with {', '.join(absent)}, which this one lacks")
        return found


def _key(source: Source, request: Request, target: Target) -> tuple[str, tuple[Any, ...]] | None:
    """None if it depends on more than a key can say. A user's rules and hooks may be others in the next process."""
    is_plain = target.jit and not target.mesh and not target.is_absent and target.narrowed is None
    if not (is_plain and source.data) or registry.OWN or request.hooks or request.ties or is_watched():
        return None
    asked = tuple(sorted(field) if isinstance(field, frozenset) else field for field in request)
    return hashlib.sha256(source.data).hexdigest(), asked


def _pickled(item: Any) -> bytes:
    stream, records = io.BytesIO(), {kind: _by_fields(kind) for kind in _RECORDS}
    pickler = pickle.Pickler(stream, pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = {**copyreg.dispatch_table, **records, registry.Rule: _by_name}
    pickler.dump(item)
    return stream.getvalue()


def _by_fields(kind: Any) -> Callable[[Any], tuple[Any, ...]]:
    """Several times as fast as a dataclass's own way."""
    values = operator.attrgetter(*(field.name for field in dataclasses.fields(kind) if field.init))
    return lambda item: (kind, values(item))


def _by_name(rule: registry.Rule) -> tuple[Any, ...]:
    """Its module is imported as it is loaded. A grad rule that no module declares is derived again."""
    if registry.BUILTIN.get(rule.name) is rule:
        if registry.is_indexed(rule.name):
            return registry.builtin, (rule.name,)
        if "." in rule.name:  # and so no op's, to which a user may have given a built-in function
            return _declared_in, ((rule.forward or rule).function.__module__, rule.name)
    if rule.forward and rule.name not in registry.BUILTIN and rule.name == f"{rule.forward.name}_grad":
        return find_rule, (rule.name,)
    raise pickle.PicklingError(f"the rule {rule.name} cannot be found by its name")


def _declared_in(module: str, name: str) -> registry.Rule:
    """A rule of a backend or a pass."""
    with registry.importing():
        importlib.import_module(module)
    return registry.builtin(name)
