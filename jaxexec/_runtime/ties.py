"""Variables of a scope that an earlier run has made views of one buffer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from jaxexec._core.evaluate import call
from jaxexec._core.ir import Origin
from jaxexec._core.registry import builtin
from jaxexec._core.threads import in_xla
from jaxexec._core.values import dense, to_host
from jaxexec._formats.source import Ref
from jaxexec._formats.views import Shared, Ties, Views
from jaxexec._runtime.tensor import Tensor
from jaxexec.errors import FeedError


@dataclass(frozen=True, eq=False)
class SharedBuffer:
    """Tensors that are tied, directly or through others. Each holds a value of its own, which writes keep in step."""

    ties: Ties
    tensors: dict[str, Tensor]

    def with_views(self, given: Mapping[Tensor, Any]) -> dict[Tensor, Any]:
        """The new values of its tensors among `given`, and what those make of the others."""
        values = {name: given[tensor] for name, tensor in self.tensors.items() if tensor in given}

        def read(arg: Any) -> Any:
            if isinstance(arg, Ref):
                return values[arg.name] if arg.name in values else to_host(self.tensors[arg.name].value)
            return list(map(read, arg)) if isinstance(arg, tuple) else arg

        with in_xla:
            for name, value in values.items() if len(values) < len(self.tensors) else ():
                old, new = dense(self.tensors[name].value), dense(value)
                if (old.size, old.dtype) != (new.size, new.dtype):
                    raise FeedError(
                        f"{name!r} shares its data with {min(self.tensors.keys() - values)!r}, so it must keep its "
                        f"{old.size} elements of {old.dtype}. To part them, call scope.erase([{name!r}]) first."
                    )
            for statement in Views(self.ties).after_write(values, Origin("set")):
                results = call(builtin(statement.rule), {name: read(arg) for name, arg in statement.args.items()})
                for names, result in zip(statement.outputs, results):
                    items = result if isinstance(result, list) else [result]
                    values |= {name: item for name, item in zip(names, items) if name}
        return {self.tensors[name]: value for name, value in values.items()}

    def remove(self, name: str) -> None:
        """The others stay tied, apart from a fused tensor and its parts if it was one of them."""
        ties = [tie for tie in self.ties if name not in tie.names]
        for tie in self.ties:
            if isinstance(tie, Shared) and name in tie.names and len(tie.names) > 2:
                ties.append(replace(tie, names=tuple(other for other in tie.names if other != name)))
        retie(self.ties, tuple(ties), self.tensors.__getitem__)


def ties_of(tensors: Iterable[Tensor]) -> Ties:
    """Those through which a write of the tensors reaches others."""
    ties = {tie for buffer in {tensor._buffer for tensor in tensors} if buffer for tie in buffer.ties}
    return tuple(sorted(ties, key=lambda tie: tie.names))


def retie(old: Ties, new: Ties, find: Callable[[str], Tensor]) -> None:
    """Put the new ties in place of the old. The caller has the scope's lock."""
    for name in (name for tie in old for name in tie.names):
        find(name)._buffer = None
    for tie in new:
        tensors = {name: find(name) for name in tie.names}
        ties = tuple({tie, *ties_of(tensors.values())})
        for joined in [tensor._buffer for tensor in tensors.values() if tensor._buffer]:
            tensors |= joined.tensors
        buffer = SharedBuffer(ties, tensors)
        for tensor in tensors.values():
            tensor._buffer = buffer
