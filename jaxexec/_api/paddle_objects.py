"""Taking Paddle's own programs, variables and places. Paddle is never imported here: the user has done that."""

import re
import sys
import warnings
import weakref
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxexec._api.program import Program
from jaxexec._core.place import CPUPlace, CUDAPlace
from jaxexec._core.vartype import VarType
from jaxexec._formats import pir_in_memory
from jaxexec._runtime.scope import Scope
from jaxexec.errors import ProgramError


@dataclass(frozen=True)
class Snapshot:
    """A program as it stood when it was read."""

    program: Program
    outline: Any = None  # cheap to ask for; differs once ops are added or removed
    contents: Any = None  # differs after any change
    names: dict[pir_in_memory.Key, str] = field(default_factory=dict)  # of PIR's values


_SNAPSHOTS: weakref.WeakKeyDictionary[Any, Snapshot] = weakref.WeakKeyDictionary()
_CHECKSUMS: weakref.WeakKeyDictionary[Scope, dict[str, int]] = weakref.WeakKeyDictionary()  # of Paddle's variables
_LIBRARIES = ("jaxexec", "paddle", "contextlib")  # which stand between a script and a hook


def warn_in_script(message: str) -> None:
    """Warn at the nearest line that is the script's own."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)


def _is_paddles(thing: Any) -> bool:
    return type(thing).__module__.startswith("paddle.")


def is_layer(thing: Any) -> bool:
    return any(base.__name__ == "Layer" and base.__module__.startswith("paddle.") for base in type(thing).__mro__)


def _unwrapped(program: Any) -> Any:
    if program is None and hasattr(sys.modules.get("paddle"), "__file__"):  # the stand-in has no file
        program = sys.modules["paddle"].static.default_main_program()
    inner = getattr(program, "_program", program)  # of a CompiledProgram
    if not _is_paddles(inner) or not hasattr(inner, "global_block"):
        raise ProgramError(
            f"expected a Program, got {program!r:.60}. See Program.parse_from_string and load_inference_model."
        )
    return inner


def _snapshot(live: Any, trusting: bool = False, afresh: bool = False) -> Snapshot:
    """With `trusting`, the attributes and operands of ops that were there before are taken to be unchanged."""
    known = None if afresh else _SNAPSHOTS.get(live)
    if is_desc := hasattr(live, "desc"):
        blocks = [live.desc.block(index) for index in range(live.desc.num_blocks())]
        # The hash misses a change if anything has flushed the program since, as serializing a block does.
        outline = [live.desc.cached_hash_str(), *(block.op_size() for block in blocks)]
    else:
        block = live.global_block()
        outline = [live.num_ops(), block.empty() or block.back().id()]
    if known and trusting and known.outline == outline:
        return known
    contents = [block.serialize_to_string() for block in blocks] if is_desc else str(live)
    if known is None or (known.outline, known.contents) != (outline, contents):
        data, names = (
            (live.desc.serialize_to_string(), {}) if is_desc else pir_in_memory.read(live, sys.modules["paddle"])
        )
        known = _SNAPSHOTS[live] = Snapshot(Program.parse_from_string(data), outline, contents, names)
    return known


def as_program(program: Any) -> Program:
    """From a Program of either library, a CompiledProgram, or None for Paddle's default main program."""
    return program if isinstance(program, Program) else _snapshot(_unwrapped(program)).program


def _flat(variables: Any) -> Iterator[Any]:
    if isinstance(variables, list | tuple):
        for item in variables:
            yield from _flat(item)
    elif variables is not None:
        yield variables


def _is_value(variable: Any) -> bool:
    return hasattr(variable, "get_defining_op")


def names_of(variables: Any, known: Mapping[Any, str] | None = None) -> tuple[str, ...]:
    """Of a variable, a name, or lists of those. `known` names the values of a live PIR program."""
    if type(variables) is list and set(map(type, variables)) == {str}:  # as on every call of a model
        return tuple(variables)
    return tuple(_name(variable, known or {}) for variable in _flat(variables))


def _name(variable: Any, known: Mapping[Any, str]) -> str:
    if isinstance(variable, str):
        return variable
    if _is_value(variable):
        if name := known.get(pir_in_memory.key_of(variable)):
            return name
        if not variable.initialized() or not variable.has_name:
            raise ProgramError(f"{variable!r:.100} belongs to another program, or to the inside of a loop or branch")
    if not isinstance(name := getattr(variable, "name", None), str):
        raise ProgramError(f"fetch_list takes variables or their names, not {variable!r:.60}")
    return name


def _resolved(live: Any, variables: Any, trusting: bool = False) -> tuple[Snapshot, tuple[str, ...]]:
    snapshot = _snapshot(live, trusting)
    try:
        return snapshot, names_of(variables, snapshot.names)
    except ProgramError:  # an op may have been replaced by one that prints the same
        snapshot = _snapshot(live, afresh=True)
        return snapshot, names_of(variables, snapshot.names)


def _warn_of_paddles_values(program: Program, scope: Scope) -> None:
    """Say so if Paddle's scope has been given values since the last run that `scope` does not hold."""
    theirs, seen, ignored = sys.modules["paddle"].static.global_scope(), _CHECKSUMS.setdefault(scope, {}), []
    for name, declared in program._variables.items():
        found = theirs.find_var(name) if declared.persistable and declared.kind == VarType.DENSE_TENSOR else None
        if found is None or not (tensor := found.get_tensor())._is_initialized():
            continue
        array = np.ascontiguousarray(tensor)
        before, seen[name] = seen.get(name), zlib.crc32(array.data)
        if before != seen[name]:
            ours = scope.find_var(name)
            if ours is None or ours.held is None or np.array(ours.get_tensor()).tobytes() != array.tobytes():
                ignored.append(name)
    if ignored:
        warn_in_script(
            f"Paddle's scope has new values for {', '.join(map(repr, ignored[:3]))}{' and more' * (len(ignored) > 3)}, "
            "but jaxexec.Executor neither reads nor updates that scope. Set them in jaxexec.global_scope(), or keep "
            "paddle.static.Executor and run the script with `jaxexec exec --train`."
        )


def for_run(program: Any, feed: Any, fetch_list: Any, scope: Scope, trusting: bool) -> tuple[Program, Any, Any]:
    """The arguments of a run in jaxexec's terms. It also sets the learning rate, as Paddle's executor does."""
    live = _unwrapped(program)
    snapshot, fetches = _resolved(live, fetch_list, trusting)
    declared = snapshot.program._variables
    if isinstance(feed, list | tuple) and len(feed) == 1:  # a DataLoader gives a dict for each place
        feed = feed[0]
    if isinstance(feed, Mapping) and (spare := [name for name in feed if name not in declared]):
        warnings.warn(f"the program has no variables {spare}, so they are not fed", stacklevel=4)
        feed = {name: value for name, value in feed.items() if name in declared}
    _warn_of_paddles_values(snapshot.program, scope)
    scheduler = getattr(live, "lr_scheduler", None)
    if scheduler and (rate := declared.get(getattr(live, "lr_name", None) or scheduler._var_name)):
        with scope.lock:
            (scope.find_var(rate.name) or scope.var(rate.name)).value = np.array([scheduler()], rate.dtype)
    return snapshot.program, feed, fetches


def for_saving(program: Any, feed_vars: Any, fetch_vars: Any) -> tuple[Program, list[str], list[str]]:
    """A program whose bytes Paddle can load, and the names in it of the feeds and the fetches."""
    count, variables = len(list(_flat(feed_vars))), [feed_vars, fetch_vars]
    if isinstance(program, Program):
        names = list(names_of(variables))
        return program, names[:count], names[count:]
    live = _unwrapped(program)
    snapshot, found = _resolved(live, variables)
    program, names = snapshot.program, list(found)
    if snapshot.names and names:
        source = program._source
        labels = {op.outputs["0"][0]: op.inputs["0"][0] for op in source.ops() if op.type == "shadow_output"}
        keys = {program.var(name).name: key for key, name in snapshot.names.items() if _declares(program, name)}
        wanted = [keys.get(name) or keys.get(str(labels.get(name))) for name in (program.var(n).name for n in names)]
        if None in wanted:
            raise ProgramError(f"{names[wanted.index(None)]!r} is not a value of the program's outermost block")
        data, names = pir_in_memory.serialize(live, list(filter(None, wanted)), sys.modules["paddle"])
        program = Program.parse_from_string(data)
    return program, names[:count], names[count:]


def _declares(program: Program, name: str) -> bool:
    return program._source.aliases.get(name, name) in program._variables


def as_place(place: Any) -> Any:
    """jaxexec's place for one of Paddle's, or for its name, "cpu" or "gpu:0". Anything else is returned as it is."""
    if not isinstance(place, str) and not _is_paddles(place):
        return place
    found = re.fullmatch(r"(?:Place\()?(cpu|gpu)(?::(\d+))?\)?", str(place))
    return (CPUPlace if found[1] == "cpu" else CUDAPlace)(int(found[2] or 0)) if found else place
