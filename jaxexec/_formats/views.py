"""Variables that are views of one buffer. The IR has no buffers, so each write of one view also writes the others.

Paddle does not order a read of one view after a write of another unless data flows between the two. Here they take
place in the order of the program.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jaxexec._core.ir import Origin, Problem
from jaxexec._formats.source import Ref
from jaxexec._formats.table import COPY, Statement
from jaxexec.errors import ProgramError

_OLD = "@before_write"


@dataclass(frozen=True)
class Shared:
    """Variables that each are the whole buffer, as after `share_data`."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class Fusion:
    """A variable that is the whole buffer, and those that `coalesce_tensor` has made parts of it."""

    fused: str
    parts: tuple[str, ...]
    layout: tuple[tuple[str, Any], ...]

    @property
    def names(self) -> tuple[str, ...]:
        return self.fused, *self.parts


Ties = tuple[Shared | Fusion, ...]  # what a run leaves behind in a scope
Buffers = frozenset[int]  # those that a variable may be: more than one if it depends on which branch was taken


class Views:
    """Which variables share a buffer at one point of a program."""

    def __init__(self, ties: Ties = ()) -> None:
        self._numbers = itertools.count()
        self._buffers: dict[str, Buffers] = {}
        self._fusions: dict[str, Fusion] = {}
        self._ended: dict[str, Buffers] = {}  # of the variables of the blocks that have ended
        self._moved: set[str] = set()  # the variables that the current block has given another buffer
        for tie in ties:
            if isinstance(tie, Fusion):
                self._fusions |= dict.fromkeys(tie.names, tie)
            else:
                self._buffers |= dict.fromkeys(tie.names, self._new())

    def __contains__(self, name: str) -> bool:
        return name in self._buffers or name in self._fusions or name in self._ended

    def _new(self) -> Buffers:
        return frozenset([next(self._numbers)])

    def share(self, view: str, sources: Sequence[str]) -> None:
        """From here on, `view` is the buffer of one of the sources."""
        if set(sources) != {view}:
            found = {self._ended.get(name) or self._buffers.setdefault(name, self._new()) for name in sources}
            self._buffers[view] = found.pop() if len(found) == 1 else self._new().union(*found)
            self._fusions.pop(view, None)
            self._moved.add(view)

    def fuse(self, fusion: Fusion) -> None:
        for name in fusion.names:
            self._buffers.pop(name, None)
            self._fusions[name] = fusion

    def inside(self, own: Collection[str], bind: Callable[[], list[Statement]]) -> list[Statement]:
        """Bind a sub-block whose variables are `own`. It may run any number of times."""
        buffers, fusions, moved = self._buffers, self._fusions, self._moved
        for _ in range(2):  # a later trip starts with the views that the first has made
            self._buffers = {name: found for name, found in buffers.items() if name not in own}
            self._fusions = {name: found for name, found in fusions.items() if name not in own}
            self._moved = set()
            statements = bind()
            for name, found in self._buffers.items():
                if name in own:
                    self._ended[name] = found
                elif name in self._moved:
                    buffers[name] = self._new().union(found, buffers.get(name, ()))
                else:
                    buffers.setdefault(name, found)
            for made in {found.fused for found in {*self._fusions.values()} - {*fusions.values()}}.difference(own):
                problem = Problem(f"its parts of {made} would outlast a branch or loop. Coalesce them before that.")
                statements.append(Statement("coalesce_tensor", {}, [], Origin("coalesce_tensor"), problem))
            if not (outer := self._moved.difference(own)):
                break
        self._buffers, self._fusions, self._moved = buffers, fusions, moved | outer
        return statements

    def before_write(self, names: Iterable[str], origin: Origin) -> Iterator[Statement]:
        """Keep the old value of each of those variables of which another may or may not be a view."""
        for name in filter(self._buffers.__contains__, names):
            if any(
                buffers & self._buffers[name] and buffers != self._buffers[name] for buffers in self._buffers.values()
            ):
                yield Statement(COPY, {"x": Ref(name, optional=True)}, [(name + _OLD,)], origin)

    def after_write(self, names: Iterable[str], origin: Origin) -> Iterator[Statement]:
        """The statements that bring the other views of those variables up to date."""
        written = dict.fromkeys(name for name in names if name in self)
        for update in (self._update_shared, self._update_fused, self._update_shared) if written else ():
            for statement in list(update(written, origin)):
                outputs = [name for group in statement.outputs for name in group if name]
                written |= dict.fromkeys(outputs)
                yield from self.before_write(outputs, origin)
                yield statement

    def _update_shared(self, written: Collection[str], origin: Origin) -> Iterator[Statement]:
        for name in filter(self._buffers.__contains__, written):
            for view, buffers in self._buffers.items():
                if view not in written and buffers == self._buffers[name]:
                    yield Statement("write_through", {"view": Ref(view), "written": Ref(name)}, [(view,)], origin)
                elif view not in written and buffers & self._buffers[name]:
                    args = {"view": Ref(view), "old": Ref(name + _OLD, optional=True)}
                    yield Statement("require_unshared", args, [(view,)], origin)

    def _update_fused(self, written: Collection[str], origin: Origin) -> Iterator[Statement]:
        for fusion in dict.fromkeys(self._fusions[name] for name in written if name in self._fusions):
            parts, layout = tuple(map(Ref, fusion.parts)), dict(fusion.layout)
            stale = [None if name in written or self._fusions.get(name) != fusion else name for name in fusion.names]
            if stale[0]:
                args = {"input": parts, "copy_data": True, **layout}
                yield Statement("coalesce_tensor", args, [(), (fusion.fused,)], origin)
            elif fusion.fused in written and any(stale):
                args = {"fused": Ref(fusion.fused), "like": parts, **layout}
                yield Statement("split_coalesced", args, [tuple(stale[1:])], origin)

    def ties(self, lasts: Callable[[str], bool]) -> Ties:
        """Those between the variables that outlive the run."""
        groups: dict[Buffers, list[str]] = {}
        for name in sorted(filter(lasts, self._buffers)):
            groups.setdefault(self._buffers[name], []).append(name)
        for first, second in itertools.combinations(groups, 2):
            if first & second:
                raise ProgramError(
                    f"it depends on a branch whether the persistable variables {groups[first][0]!r} and "
                    f"{groups[second][0]!r} share their data, which is not supported. Copy the one with paddle.assign."
                )
        ties: list[Shared | Fusion] = [Shared(tuple(names)) for names in groups.values() if len(names) > 1]
        kept = {name: groups[buffers][0] for name, buffers in self._buffers.items() if buffers in groups}
        for fusion in dict.fromkeys(self._fusions.values()):
            fused, *parts = (name if lasts(name) else kept.get(name, "") for name in fusion.names)
            if fused and any(parts) and self._fusions.get(fusion.fused) == fusion:
                if not all(parts):
                    raise ProgramError(
                        f"coalesce_tensor puts both persistable variables and temporaries into {fused!r}, which is "
                        "not supported. Make all of its outputs persistable."
                    )
                ties.append(replace(fusion, fused=fused, parts=tuple(parts)))
        return tuple(sorted(ties, key=lambda tie: tie.names))
