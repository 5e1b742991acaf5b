"""The random numbers of a `to_static` program."""

import sys
import traceback
from types import FrameType, ModuleType

import numpy as np

from jaxexec.errors import Error


def draw_key(paddle: ModuleType) -> np.ndarray:
    """Paddle's generator gives the key, so `paddle.seed` and `set_rng_state` repeat the draws."""
    if not paddle.is_grad_enabled() and _may_be_repeated_by_paddle(paddle):
        raise Error(
            "it draws random numbers inside `recompute` or another PyLayer, whose backward pass would run it on Paddle "
            "and draw other ones. Use to_static(full_graph=True)."
        )
    key: np.ndarray = paddle.randint(0, 2**31 - 1, [2]).numpy().astype(np.uint32)
    return key


def _may_be_repeated_by_paddle(paddle: ModuleType) -> bool:
    """SOT, the default translator, translates what a PyLayer's forward calls, but not what its backward does."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    is_translated = any(frame.f_globals.get("__name__", "").startswith("paddle.jit.sot.") for frame in frames)
    return is_translated and any(_is_given(frame, paddle.autograd.PyLayerContext) for frame in frames)


def _is_given(frame: FrameType, kind: type) -> bool:
    """Whether its function's first argument is of that kind."""
    code = frame.f_code
    return bool(code.co_argcount) and isinstance(frame.f_locals.get(code.co_varnames[0]), kind)
