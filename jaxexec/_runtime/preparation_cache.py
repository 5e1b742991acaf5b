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


def load_or_prepare(source: Source, request: Request, target: Target) -> Preparation:
    entry = _entry(source, request, target)
    if entry and (stored := entry.read()):
        _LOG.debug("loaded the prepared program from the disk cache")
        fields, keeps_target = stored
        return Preparation(**fields, target=target if keeps_target else target.without_native)
    start = time.perf_counter()
    found = prepare(source, request, target)
    # What communication becomes depends on the other processes.
    if entry and time.perf_counter() - start >= disk.MIN_KEPT_SECONDS and not communicates(found.written):
        fields = {name: value for name, value in vars(found).items() if name != "target"}
        with suppress(pickle.PicklingError, AttributeError, TypeError):  # what pickle raises for a local function
            entry.write_pickle(_pickled((fields, found.target is target)))
    return found


def _entry(source: Source, request: Request, target: Target) -> disk.Entry | None:
    """None if it depends on more than a key can say. A user's rules and hooks may be others in the next process."""
    is_plain = target.jit and not target.mesh and not target.is_absent and target.narrowed is None
    if not (is_plain and source.data) or registry.OWN or request.hooks or request.ties or is_watched():
        return None
    asked = tuple(sorted(field) if isinstance(field, frozenset) else field for field in request)
    key = hashlib.sha256(source.data).hexdigest(), asked, target.backend.name, target.precision
    return disk.entry(key, target, disk.PROGRAM)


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
