"""What the compiler asks of a backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Protocol

from jaxexec._core.evaluate import Env, RunRegion, read
from jaxexec._core.ir import Op, Region, Value
from jaxexec._core.padding.context import Padding
from jaxexec._passes.manager import Pass
from jaxexec._passes.precision import HALVES

ApplyOp = Callable[[Op, Env, RunRegion], Env]  # traces one op by its rule, and gives its results


def trace_by_rules(region: Region, env: Env, padding: Padding | None, apply_op: ApplyOp) -> list[Any]:
    for op in region.ops:
        env.update(apply_op(op, env, partial(trace_by_rules, padding=padding, apply_op=apply_op)))
    results: list[Any] = read(region.results, env)
    return results


@dataclass(frozen=True)
class SegmentPolicy:
    """How one segment is compiled and called."""

    xla_options: Mapping[str, Any] = field(default_factory=dict)  # those that this release of XLA lacks are dropped
    serial_options: Mapping[str, Any] = field(default_factory=dict)  # further ones, to keep XLA's loops to one thread
    compiles_slowly: bool = False  # so even the first shape gets a padded executable, which later ones can share
    trace: Callable[[Region, Env, Padding | None, ApplyOp], list[Any]] = trace_by_rules
    may_lend: Callable[[], bool] = lambda: False  # asked late, since code from the disk cache needs no answer
    lendable: Callable[[], set[Value]] = set  # the params of fixed sizes that may as well be lent

    @cached_property
    def lends(self) -> bool:
        """Whether `trace` may be able to take inputs that are `Lent`, and so serve every size."""
        return self.may_lend()


class Workspace(Protocol):
    """Blocks of memory that an executable takes as its last argument, and gives back as its last result."""

    sizes: tuple[int, ...]

    def lent(self, sharding: Any) -> AbstractContextManager[list[Any]]: ...


class InPlace(Protocol):
    """The ops of a training step that a backend's own kernels run last, on the memory of their float32 variables."""

    @property
    def region(self) -> Region:
        """The step, in the form that has those ops. It has the same params and results as was given."""

    @property
    def ops(self) -> Collection[Op]: ...

    @property
    def written(self) -> Mapping[Value, Value]:
        """The param with each result's old value. No other op reads those results."""

    @property
    def operands(self) -> Sequence[Any]:
        """What else the ops read."""

    def bind(self, operands: Sequence[Any], control: int) -> Callable[[Sequence[int]], None]:
        """Check the finished operands. The call takes the addresses of `written`, and updates all or raises first."""


class Backend(ABC):
    name: str  # what computes, in words for a plan
    settings: tuple[str, ...] = ()  # the features of the device by which its passes choose
    has_kernels = False  # of its own, which read each call's control word
    runs_ahead = False  # the host should queue the next step while the device works, and so must not wait for it

    @abstractmethod
    def passes(self) -> Sequence[Pass]:
        """The passes that run after the common ones."""

    def needs(self, region: Region) -> list[str]:
        """The `settings` without which a region that its passes have made cannot run. The others only guided them."""
        return []

    def worth_preparing(self, region: Region, variables: Sequence[Value]) -> list[Value]:
        """Of the variables that a program leaves alone while it writes others, those to treat as weights."""
        return []

    def is_for_kernels(self, op: Op) -> bool:
        """Whether the op lays out weights for its own kernels."""
        return False

    def matmul_precision(self, precision: str) -> str | None:
        """JAX's `default_matmul_precision` for an executor's `precision`."""
        return None

    def half(self, precision: str) -> Any:
        """The dtype to which XLA's products round their operands, or None. Without kernels, int8 means bfloat16."""
        return HALVES.get("bfloat16" if precision == "int8" else precision)

    def policy(self, region: Region) -> SegmentPolicy:
        return SegmentPolicy()

    def may_fail(self, region: Region) -> bool:
        """Whether a call of that segment may fail although earlier ones did not, and so must be donated nothing."""
        return False

    def in_place(self, region: Region, replaced: Mapping[Value, Value]) -> InPlace | None:
        """`replaced` maps each result that is the new value of one variable to the param with its old value."""
        return None

    def prepare(self, traced: Any, sharding: Any) -> tuple[Any, Workspace | None]:
        """A last change to a segment's `jax.stages.Traced` for one device, before it is lowered."""
        return traced, None

    def timing(self) -> AbstractContextManager[dict[str, float]]:
        """Gives the seconds that its own kernels spend on each type of op, which XLA's profiler cannot tell apart."""
        return nullcontext({})

    def idle_bytes(self) -> int:
        """What `release_memory` would free."""
        return 0

    def release_memory(self) -> None:
        """Free what it keeps from call to call."""
        return None
