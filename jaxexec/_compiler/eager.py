"""Op-by-op execution whose compiled code can be freed.

JAX compiles each of its functions for each shape, and keeps thousands of those executables in caches that can only be
emptied whole, with the user's own. `EagerCode` runs the same computations from a cache of its own.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax

CAPACITY = 128  # executables, of about 1.5 MB each on the CPU
MAX_IN_USE = 1024  # more are kept while the last two runs have used them, or a large program would compile at each run


class EagerCode(jax.core.Trace):
    """A JAX interpreter that compiles each primitive as JAX would, and drops the least recently used."""

    def __init__(self) -> None:
        super().__init__()
        self._functions: OrderedDict[Hashable, tuple[Callable[..., Any], int]] = OrderedDict()  # each with its last run
        self._run, self._lock = 0, threading.Lock()

    def active(self) -> Any:
        from jax.extend.core import set_current_trace  # slow to import

        return set_current_trace(self)

    def start_run(self) -> None:
        self._run += 1

    def clear(self) -> None:
        with self._lock:
            self._functions.clear()

    def _call(self, name: Hashable, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        """JAX keeps the code of a jitted function only as long as the function lives, so each shape gets its own."""
        key = name, *map(jax.typeof, args)
        with self._lock:
            jitted = self._functions.pop(key)[0] if key in self._functions else jax.jit(function)
            self._functions[key] = jitted, self._run
            while len(self._functions) > CAPACITY:
                _, last_run = next(iter(self._functions.values()))
                if last_run >= self._run - 1 and len(self._functions) <= MAX_IN_USE:
                    break
                self._functions.popitem(last=False)
        with jax.core.eval_context():
            return jitted(*args)

    def process_primitive(self, primitive: Any, args: Sequence[Any], params: Mapping[str, Any], /) -> Any:
        if primitive.name == "device_put":  # it compiles nothing, and would mean something else under `jit`
            with jax.core.eval_context():
                return primitive.bind(*args, **params)
        return self._call((primitive, *params.items()), lambda *xs: primitive.bind(*xs, **params), args)

    def stage_value(self, value: Any) -> Any:
        return value if isinstance(value, jax.Array) else self._call("stage", lambda x: x, [value])

    def process_custom_jvp_call(self, primitive: Any, function: Any, jvp: Any, args: Any, /, **_: Any) -> Any:
        with self.active():
            return function.call_wrapped(*args)

    def process_custom_vjp_call(self, primitive: Any, function: Any, fwd: Any, bwd: Any, args: Any, /, **_: Any) -> Any:
        with self.active():
            return function.call_wrapped(*args)
