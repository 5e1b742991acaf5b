"""The line on what ran where, which `jaxexec exec --train` prints at exit.

A script may train in processes that it starts, and those may be killed. So each process appends a fact to one file
when it first sees it, and an environment variable names that file.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from enum import StrEnum, auto
from functools import cache
from pathlib import Path

from jaxexec._core.text import counted

_VARIABLE = "_JAXEXEC_TRAINING_NOTES"
_MOST_NAMES = 5

function: ContextVar[str] = ContextVar("jaxexec_function", default="a loaded layer")  # the one that is being called


class Fact(StrEnum):
    FUNCTION = auto()  # a program of a `to_static` function ran on jaxexec
    REFUSED_FUNCTION = auto()
    UNTRANSLATED_FUNCTION = auto()  # Paddle did not make one program of all of it
    PROGRAM = auto()  # a static-graph program ran on jaxexec
    REFUSED_PROGRAM = auto()
    PREDICTOR = auto()
    OTHER_RELEASE = auto()


def keep_in(path: Path) -> None:
    """Have this process, and those that it starts, note their facts there."""
    path.touch()
    os.environ[_VARIABLE] = str(path)


def is_kept() -> bool:
    return _VARIABLE in os.environ


@cache
def note(fact: Fact, subject: str) -> None:
    if is_kept():
        with suppress(OSError), open(os.environ[_VARIABLE], "a", encoding="utf-8") as file:  # a worker may outlive it
            file.write(f"{fact} {subject}\n")


def note_function(fact: Fact) -> None:
    note(fact, function.get())


def note_program(fact: Fact, identity: int) -> None:
    note(fact, f"{os.getpid()}.{identity}")


def note_predictor(model: object) -> None:
    note_program(Fact.PREDICTOR, id(model))


def of_other_release(release: str) -> str:
    return (
        f"only predictors run on jaxexec, because it cannot hook Paddle {release}. The rest runs unchanged on Paddle. "
        "To move it, install Paddle 2.6, or 3.1 or later."
    )


def read(path: Path) -> str:
    """The summary of the facts in that file."""
    subjects = defaultdict[Fact, list[str]](list)
    for line in dict.fromkeys(path.read_text(encoding="utf-8").splitlines()):
        fact, _, subject = line.partition(" ")
        subjects[Fact(fact)].append(subject)
    if releases := subjects[Fact.OTHER_RELEASE]:
        return of_other_release(releases[0])
    ours = _listed(subjects[Fact.FUNCTION], subjects[Fact.PROGRAM], subjects[Fact.PREDICTOR])
    theirs = []
    if refused := _listed(subjects[Fact.REFUSED_FUNCTION], subjects[Fact.REFUSED_PROGRAM]):
        theirs.append(f"{refused}, which jaxexec cannot run (the warnings say why)")
    untranslated, with_programs = subjects[Fact.UNTRANSLATED_FUNCTION], subjects[Fact.FUNCTION]
    if names := _listed([name for name in untranslated if name not in with_programs]):
        theirs.append(f"{names}, which Paddle's translator gave up on or found too small (try full_graph=True)")
    if names := _listed([name for name in untranslated if name in with_programs]):
        theirs.append(f"parts of {names}, where Paddle's translator gave up (try full_graph=True)")
    if subjects[Fact.PROGRAM]:
        theirs.append("the programs that only initialize, save or load")
    theirs.append("any dynamic-graph code outside to_static (to move a model, wrap it in paddle.jit.to_static)")
    return f"{ours or 'nothing'} ran on jaxexec. On Paddle: {'; '.join(theirs)}."


def _listed(functions: Sequence[str], programs: Sequence[str] = (), predictors: Sequence[str] = ()) -> str:
    parts = list(functions[:_MOST_NAMES])
    parts += [counted(functions[_MOST_NAMES:], "more function")] * (len(functions) > _MOST_NAMES)
    parts += [counted(programs, "static-graph program")] * bool(programs)
    parts += [counted(predictors, "predictor")] * bool(predictors)
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
