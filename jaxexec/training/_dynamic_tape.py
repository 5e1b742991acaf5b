"""Putting a call that jaxexec has computed on Paddle's autograd tape.

The call is a `PyLayer`, which falls short of Paddle's own ops in two ways. So it has other nodes on both sides:

    input -> gate -> call -> reshape -> output

A PyLayer ignores what a hook on its result returns, so the script's hooks go on the reshape. And it must return None
for each input that `paddle.grad` does not need, without being told which those are. So the call returns None for all of
them and leaves each gradient at a gate, a PyLayer with one input, which Paddle runs only if that input is needed.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from functools import wraps
from types import ModuleType
from typing import Any

from jaxexec._api.paddle_objects import warn_in_script
from jaxexec.errors import Error

PullBack = Callable[[Sequence[Any]], list[Any]]  # from the outputs' gradients to the inputs'. None is zero


class _Call:
    """What the tape keeps of one call. It holds no output, since the outputs hold the tape."""

    def __init__(self, pull_back: PullBack) -> None:
        self.pull_back: PullBack | None = pull_back  # it holds the activations
        self.gradients: dict[int, Any] = {}  # that wait at the gates

    def require_first_pass(self, gradient: Any) -> None:
        """Paddle crashes if it reaches a PyLayer twice. This hook runs just before."""
        if self.pull_back is None:
            raise Error(
                "a second backward pass cannot go through a to_static program, on jaxexec or on Paddle. "
                "Add the losses up for one pass, or take to_static off that function."
            )

    def backward(self, given: Sequence[Any]) -> None:
        pull_back, self.pull_back = self.pull_back, None
        assert pull_back
        self.gradients = dict(enumerate(pull_back(given)))


_REACHED: ContextVar[list[_Call]] = ContextVar("jaxexec_reached")  # by the `paddle.grad` that is running


class Tape:
    def __init__(self, paddle: ModuleType) -> None:
        self._paddle = paddle
        self._gate = _py_layer(paddle, "JaxexecGate", self._enter_gate, self._leave_gate)
        self._node = _py_layer(paddle, "RunOnJaxexec", self._enter_call, self._leave_call)
        eager = paddle.base.core.eager
        eager.run_partial_grad = _dropping_unclaimed(eager.run_partial_grad)

    def record(self, inputs: Sequence[Any], outputs: Sequence[Any], pull_back: PullBack) -> list[Any]:
        """The outputs as tensors whose gradients reach the inputs."""
        paddle, call = self._paddle, _Call(pull_back)
        token = paddle.zeros([])
        gates = [self._gate.apply(call, position, token.detach, tensor) for position, tensor in enumerate(inputs)]
        results = self._node.apply(call, lambda: tuple(outputs), *gates)
        for result in results:
            result.register_hook(call.require_first_pass)
        with paddle.amp.auto_cast(False) if is_casting(paddle) else nullcontext():
            return [paddle._C_ops.reshape(result, result.shape) for result in results]

    def _enter_gate(self, ctx: Any, call: _Call, position: int, make: Callable[[], Any], tensor: Any) -> Any:
        ctx.call, ctx.position = call, position
        ctx.set_materialize_grads(False)
        return make()

    def _leave_gate(self, ctx: Any, nothing: None) -> Any:
        return ctx.call.gradients.pop(ctx.position)

    def _enter_call(self, ctx: Any, call: _Call, make: Callable[[], Any], *gates: Any) -> Any:
        """The outputs come from `make`, because Paddle takes each tensor among the arguments for an input."""
        ctx.call, ctx.count = call, len(gates)
        ctx.set_materialize_grads(False)
        return make()

    def _leave_call(self, ctx: Any, *given: Any) -> tuple[None, ...]:
        if self._paddle.is_grad_enabled():
            warn_in_script(
                "create_graph=True has no effect on a to_static program, on jaxexec or on Paddle: its gradients count "
                "as constants. For a gradient of the second order, take to_static off that function."
            )
        ctx.call.backward(given)
        _REACHED.get([]).append(ctx.call)
        return (None,) * ctx.count


def _dropping_unclaimed(own: Callable[..., Any]) -> Callable[..., Any]:
    """`paddle.grad` leaves the gradients that it does not need at their gates, which live as long as the loss."""

    @wraps(own)
    def grad(*args: Any) -> Any:
        token = _REACHED.set([])
        try:
            return own(*args)
        finally:
            for call in _REACHED.get():
                call.gradients.clear()
            _REACHED.reset(token)

    return grad


def is_casting(paddle: ModuleType) -> bool:
    """Whether `auto_cast` is on."""
    return bool(paddle.base.framework._dygraph_tracer()._amp_level != paddle.base.core.AmpLevel.O0)


def _py_layer(paddle: ModuleType, name: str, forward: Callable[..., Any], backward: Callable[..., Any]) -> Any:
    base = paddle.autograd.PyLayer
    return type(base)(name, (base,), {"forward": staticmethod(forward), "backward": staticmethod(backward)})
