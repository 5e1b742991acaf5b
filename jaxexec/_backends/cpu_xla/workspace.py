"""Memory that an executable on the CPU keeps from call to call.

XLA asks malloc for all of a call's temporaries at once, and glibc maps a block of over 32 MB afresh each time. The
page faults can take a third of the call. But XLA also lays temporaries into a donated argument for as long as that is
free. So a large computation takes a few unused arguments, and fills them at its very end as further results.
"""

from __future__ import annotations

import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxexec._backends.cpu_xla.liveness import LiveRange, peak, temporaries

MAX_REUSED_BYTES = 30 << 20  # bytes that malloc serves again without mapping them
LEFT_TO_MALLOC = 4 << 20  # far less, since XLA has buffers that the estimate misses
MAX_BLOCKS = 128
MAX_KEPT_BYTES = 512 << 20  # bytes of one workspace, and of all that are idle in the process

_LOCK = threading.Lock()
_RECENT: OrderedDict[weakref.ref[Workspace], None] = OrderedDict()  # those with idle blocks, least recently used first


class Workspace:
    """`sizes` are the bytes of each block. Calls that overlap get a set of blocks each."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = tuple(sizes)
        self._idle: list[tuple[int, list[Any]]] = []  # each set, and the thread that used it last

    def __reduce__(self) -> tuple[Any, ...]:
        return Workspace, (self.sizes,)

    @contextmanager
    def lent(self, sharding: Any) -> Iterator[list[Any]]:
        """A list of blocks to donate, whose items the caller replaces with those that the call gives back."""
        blocks = self._take() or [
            jax.device_put(np.zeros(size // 4, np.uint32), sharding, may_alias=False) for size in self.sizes
        ]
        yield blocks
        with _LOCK:
            self._idle.append((threading.get_ident(), blocks))
            _RECENT[weakref.ref(self)] = None
            _RECENT.move_to_end(weakref.ref(self))
            _trim(MAX_KEPT_BYTES)

    def _take(self) -> list[Any] | None:
        """Blocks that another thread's call is still using would make this one wait for it."""
        with _LOCK:
            for number, (thread, blocks) in enumerate(self._idle):
                if thread == threading.get_ident() or blocks[0].is_ready():
                    return self._idle.pop(number)[1]
        return None


def idle_workspace_bytes() -> int:
    with _LOCK:
        return sum(len(one._idle) * sum(one.sizes) for reference in _RECENT if (one := reference()))


def release_workspaces() -> None:
    """Free the blocks that no call has borrowed."""
    with _LOCK:
        _trim(0)


def _trim(room: int) -> None:
    for reference in reversed(list(_RECENT)):
        if workspace := reference():
            del workspace._idle[room // sum(workspace.sizes) :]
            room -= len(workspace._idle) * sum(workspace.sizes)
        if not workspace or not workspace._idle:
            del _RECENT[reference]


def block_sizes(buffers: Sequence[LiveRange]) -> list[int]:
    """Like XLA, go from the largest buffer down, and let a block hold one buffer at a time."""
    if peak(buffers) <= MAX_REUSED_BYTES:
        return []
    left = sorted((buffer for buffer in buffers if 1 << 16 <= buffer.size <= MAX_KEPT_BYTES), key=lambda b: -b.size)
    sizes: list[int] = []
    while peak(left) > LEFT_TO_MALLOC and len(sizes) < MAX_BLOCKS and sum(sizes) + left[0].size <= MAX_KEPT_BYTES:
        held: list[LiveRange] = []
        for buffer in left:
            if not any(map(buffer.overlaps, held)):
                held.append(buffer)
        sizes.append(-(-held[0].size // 4) * 4)
        taken = set(held)
        left = [buffer for buffer in left if buffer not in taken]
    return sizes


def with_workspace(stage: Any, sharding: Any) -> tuple[Any, Workspace | None]:
    """A segment's `jax.stages.Traced`. If a workspace pays, it takes the blocks last, and returns them last."""
    sizes = block_sizes(temporaries(stage.jaxpr.jaxpr))
    if not sizes:
        return stage, None

    def segment(dynamic: Any, donated: Any, key: Any, vector: Any, blocks: Any) -> tuple[Any, ...]:
        results = lax.optimization_barrier(stage(dynamic, donated, key, vector))
        # The filling depends on every result, so that it comes last; and differs, or XLA would copy one block.
        bits = [(result.ravel()[0] != 0).astype(np.uint32) for result in jax.tree.leaves(results) if result.size]
        late = lax.optimization_barrier(sum(bits, np.uint32(0)))
        filled = [jnp.full(block.shape, late + number, block.dtype) for number, block in enumerate(blocks)]
        return *results, filled

    segment.__name__ = stage.fun_name
    blocks = [jax.ShapeDtypeStruct((size // 4,), np.uint32, sharding=sharding) for size in sizes]
    shapes = jax.tree.map(lambda arg: jax.ShapeDtypeStruct(arg.shape, arg.dtype, sharding=sharding), stage.args_info[0])
    jitted = jax.jit(segment, donate_argnums=(1, 4), out_shardings=sharding, keep_unused=True)
    return jitted.trace(*shapes, blocks), Workspace(sizes)
