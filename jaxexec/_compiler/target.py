"""What code is compiled for, and the count of compilations."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, make_single_device_sharding

from jaxexec._backends import Backend, select_backend
from jaxexec._backends.cuda.cards import XLA_OPTIONS, AbsentCard
from jaxexec._compiler.cache import ExecutableCache
from jaxexec._compiler.eager import EagerCode
from jaxexec._core.context import RuleContext
from jaxexec._core.cores import thread_count
from jaxexec._core.evaluate import paddle_semantics
from jaxexec._core.ir import Origin
from jaxexec._core.place import CPUPlace, Place, places
from jaxexec._core.values import is_jax
from jaxexec._passes.precision import Permission
from jaxexec.errors import PlaceError

_ACTIVE: ContextVar[Target | None] = ContextVar("jaxexec_target", default=None)
TARGETS: weakref.WeakSet[Target] = weakref.WeakSet()  # which a forked child moves to a new client


@dataclass(eq=False)
class Target:
    """An executor's places and options, and the code that it has compiled."""

    chosen: tuple[Place, ...] = ()
    jit: bool = True
    precision: str = "float32"
    compiler_options: Mapping[str, Any] = field(default_factory=dict)
    native: bool = True
    compiles: bool = True  # False lets a run only load what has been compiled ahead
    thread_limit: int | None = None
    model: str = "MODEL"  # the path that it was loaded from, as a shell takes it
    cache: ExecutableCache = field(default_factory=ExecutableCache)
    unusable: set[str] = field(default_factory=set)  # why entries of the disk cache were passed over
    eager_code: EagerCode = field(default_factory=EagerCode)
    narrowed: frozenset[Origin] | None = None  # the only products that the precision applies to, if not all
    local: Target | None = None  # set on a target that spans every process, to that of this one

    def __post_init__(self) -> None:
        TARGETS.add(self)

    def forget_devices(self) -> None:
        for name in "device", "mesh", "sharding":
            vars(self).pop(name, None)

    @cached_property
    def place(self) -> Place:
        return self.chosen[0] if self.chosen else places()[0]

    @cached_property
    def backend(self) -> Backend:
        is_plain = self.jit and len(self.chosen) < 2
        permission = Permission(self.precision, self.narrowed)
        return select_backend(self.place.platform, self.native and is_plain, self.capability, permission)

    @cached_property
    def threads(self) -> int:
        return thread_count(self.thread_limit)

    @property
    def is_serial(self) -> bool:
        """Whether XLA's own loops must be compiled for one thread. It takes no other limit."""
        return self.thread_limit == 1

    @cached_property
    def reads_host_memory(self) -> bool:
        """Whether its compiled code takes any array of the first CPU device as it is."""
        return self.jit and self.place == CPUPlace() and not self.mesh

    @cached_property
    def capability(self) -> float:
        return self.place._capability

    @property
    def is_absent(self) -> bool:
        """Whether code is only compiled. The arrays then stay where they are."""
        return isinstance(self.place, AbsentCard)

    def for_absent(self, model: str) -> Target:
        """The same options for a card that need not be there. It shares no code with this one."""
        if not self.jit or len(self.chosen) > 1:
            raise PlaceError('target= plans for one card, so it goes neither with mode="eager" nor with several places')
        options = XLA_OPTIONS | dict(self.compiler_options)
        return replace(self, chosen=(AbsentCard(model=model),), compiler_options=options, cache=ExecutableCache())

    @cached_property
    def without_native(self) -> Target:
        """A precision that was meant for the kernels would only slow XLA's code."""
        is_dropped = self.backend.half(self.precision) is None and self.place.platform == "cpu"
        return replace(self, native=False, precision="float32" if is_dropped else self.precision)

    @cached_property
    def device(self) -> Any:
        return self.place.device

    @cached_property
    def mesh(self) -> Mesh | None:
        """None for a single device."""
        own = self.chosen or (self.place,)
        devices = [place.device for place in own]
        if self.local:  # each process is taken to have chosen the same places
            platform = self.place.platform
            everywhere = [jax.local_devices(process, platform) for process in range(jax.process_count(platform))]
            devices = [found[place.index] for found in everywhere for place in own]
        return Mesh(np.array(devices), ("places",)) if len(devices) > 1 else None

    @cached_property
    def sharding(self) -> Any:
        """The sharding of a value that every device holds whole."""
        return NamedSharding(self.mesh, PartitionSpec()) if self.mesh else make_single_device_sharding(self.device)

    @cached_property
    def everywhere(self) -> Target:
        """The target of a program with communication ops, which spans the processes of `jax.distributed`."""
        is_alone = self.is_absent or jax.process_count(self.place.platform) == 1
        return self if is_alone else replace(self, local=self)

    def put(self, leaf: Any, only_read: bool = False) -> Any:
        """An array on the device. Unless it is `only_read`, it shares no memory with a NumPy `leaf`."""
        if self.is_absent:
            return leaf
        if not isinstance(leaf, np.ndarray) and (not is_jax(leaf) or leaf.sharding == self.sharding):
            return leaf
        if self.local or (is_jax(leaf) and not leaf.is_fully_addressable):  # each process has a value of its own
            return jax.make_array_from_callback(leaf.shape, self.sharding, lambda _: np.array(leaf))
        return jax.device_put(leaf, self.sharding, may_alias=only_read or None if is_jax(leaf) else only_read)

    def split(self, value: Any) -> Any:
        """A batch, laid out across the devices if it divides among them."""
        assert self.mesh
        if not getattr(value, "ndim", 0) or value.shape[0] % len(self.mesh.local_devices):
            return jax.tree.map(self.put, value)
        across = NamedSharding(self.mesh, PartitionSpec("places"))
        return (
            jax.make_array_from_process_local_data(across, np.asarray(value))
            if self.local
            else jax.device_put(value, across)
        )

    def rule_context(self, **fields: Any) -> RuleContext:
        half = self.backend.half(self.precision)
        return RuleContext(self.place.platform, mesh=self.mesh, half=half, capability=self.capability, **fields)

    @contextmanager
    def active(self) -> Iterator[None]:
        """The setting in which rules run or are traced. Every compilation in it counts as this target's."""
        matmul = self.backend.matmul_precision(self.precision)
        device = CPUPlace().device if self.is_absent else self.device
        token = _ACTIVE.set(self)
        try:
            with jax.enable_x64(True), jax.default_device(device), paddle_semantics(matmul):
                yield
        finally:
            _ACTIVE.reset(token)


@contextmanager
def uncounted() -> Iterator[None]:
    token = _ACTIVE.set(None)
    try:
        yield
    finally:
        _ACTIVE.reset(token)


def _count(event: str, duration_secs: float, **_: Any) -> None:
    if event == "/jax/core/compile/backend_compile_duration" and (target := _ACTIVE.get()):
        target.cache.count_compilation()


jax.monitoring.register_event_duration_secs_listener(_count)
