"""What a rule may ask of the run around it: to check its input, to draw random numbers, to know the platform."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxexec._core.ir import Origin
from jaxexec._core.values import Array, is_traced, namespace
from jaxexec.errors import OpError


class NeedsHost(Exception):
    """Raised while tracing, with the reason, by an op that can only run on the host with these values."""


@dataclass
class RuleContext:
    """The state of one evaluation of a region, traced or on the host."""

    platform: str = "cpu"
    key: Array | None = None  # two uint32s or int32s, new for each run and each trip of a loop
    tracing: bool = False
    conditional: bool = False  # tracing a region that may not run
    probing: bool = False  # tracing only to learn the shapes of the results
    max_constant: int = 1024  # elements, while tracing; XLA computes a larger fill sooner than it compiles a constant
    lends: bool = False  # tracing for inputs and results that are lent, and so not padded
    vector: Array | None = None  # while tracing a segment: its run-time sizes, and last its control word
    checking: bool = True
    mesh: Any = None  # the devices, if there are several
    half: Any = None  # the dtype to which `precision=` rounds the operands of products
    capability: float = 0.0  # of the NVIDIA GPU, unless the code may be exported or transformed
    failure: Array | None = None  # while tracing: 0, or the number of the first check that failed, counting from 1
    messages: list[str] = field(default_factory=list)  # the message of each check; nested contexts share the list
    left_to_xla: dict[Origin, str] = field(default_factory=dict)  # why, by a backend that has kernels; also shared
    origin: Origin = field(default_factory=lambda: Origin(""))  # where the running op came from


_CONTEXT: ContextVar[RuleContext] = ContextVar("jaxexec_frame")


def current() -> RuleContext:
    return _CONTEXT.get(None) or RuleContext()


@contextmanager
def entering(context: RuleContext) -> Iterator[RuleContext]:
    token = _CONTEXT.set(context)
    try:
        yield context
    finally:
        _CONTEXT.reset(token)


def nested(**changes: Any) -> Any:
    """Enter a copy of the current context."""
    return entering(replace(current(), **changes))


def check(ok: ArrayLike, message: str) -> None:
    """Raise an error with `message` unless all of `ok` holds. In compiled code, the run raises when it has finished.

    Call it from the rule itself, not from inside a `lax.scan` or the like.
    """
    context = current()
    if not context.checking:
        return
    ok = namespace(ok).all(ok)
    if not is_traced(ok) and ok:
        return
    if not is_traced(ok) and not context.conditional:
        raise OpError(message)
    context.messages.append(f"{context.origin}: {message}")
    earlier = np.int32(0) if context.failure is None else context.failure
    context.failure = namespace(ok, earlier).where(ok | (earlier != 0), earlier, np.int32(len(context.messages)))


def report(failure: Array, messages: list[str]) -> None:
    """Take the outcome of checks that a kernel has made: 0, or a number that counts on from the earlier messages."""
    context = current()
    if not context.checking:
        return
    context.messages += messages
    if not is_traced(failure) and not context.conditional:
        if failure:
            raise OpError(context.messages[int(failure) - 1])
    elif context.failure is None:  # XLA then has nothing to compile
        context.failure = failure
    else:
        context.failure = jnp.where(context.failure != 0, context.failure, failure)


def random_key(seed: int = 0) -> jax.Array:
    """A JAX key of the running op's own. As in Paddle, a `seed` other than 0 gives the same draws on every run."""
    if seed:
        return jax.random.wrap_key_data(jnp.array(words_of_seed(seed), np.uint32), impl="threefry2x32")
    context = current()
    if context.key is None:
        raise OpError(
            "it draws random numbers and has no key: register it with random=True, or pass key= to to_jax's function"
        )
    key = jax.random.wrap_key_data(jnp.asarray(context.key).astype(np.uint32), impl="threefry2x32")
    return jax.random.fold_in(key, np.uint32(number_of_op()))


def words_of_seed(seed: int) -> tuple[int, int]:
    return (seed >> 32) % 2**32, seed % 2**32


def number_of_op() -> int:
    """What sets the running op's key apart from those of the others."""
    origin = current().origin
    return (origin.block * 1_000_003 + origin.index) % 2**32


def key_for_trip(key: Array | None, trip: ArrayLike) -> Array | None:
    """The key of one trip of a loop. It is plain arithmetic, so that the host and XLA agree."""
    if key is None:
        return None
    xp = namespace(key, trip)
    step = (xp.asarray(trip).astype(np.uint32) + np.uint32(1)) * np.array([1, 0], np.uint32)
    return key.astype(np.uint32) * np.array([0x9E3779B1, 1], np.uint32) + step


def platform() -> str:
    """The platform that the rule runs on: "cpu", "cuda" or "tpu"."""
    return current().platform


def tracing() -> bool:
    """Whether the rule is being traced into a compiled segment."""
    return current().tracing
