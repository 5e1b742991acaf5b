"""`paddle.jit.to_static` on jaxexec. Each call of a converted program becomes one node of Paddle's autograd tape."""

import importlib
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, wraps
from types import ModuleType
from typing import Any

import numpy as np

from jaxexec._compiler.target import Target
from jaxexec._core import registry
from jaxexec.errors import Error
from jaxexec.training import _small_graphs
from jaxexec.training._dynamic_passes import Forward, Passes
from jaxexec.training._dynamic_programs import Subgraph, from_desc, from_pir
from jaxexec.training._dynamic_tensors import array_of, overwrite, tensor_of

_FIRST_ORDER_ONCE = (
    "{} cannot go through a to_static program, on jaxexec or on Paddle. Take to_static off that function. "
    "If it has fewer than ten ops, MIN_GRAPH_SIZE=10 in the environment leaves it to Paddle's dynamic graph."
)


def install(paddle: ModuleType) -> None:
    """Hook the imported Paddle."""
    runner = _Runner(paddle)
    old = importlib.import_module("paddle.jit.dy2static.partial_program").PartialProgramLayer
    new = importlib.import_module("paddle.jit.dy2static.pir_partial_program").PartialProgramLayer
    if hasattr(new, "HOOKED_RUN_IMPL"):
        new.HOOKED_RUN_IMPL = runner.run_pir
    else:
        _wrap_calls(new, runner.refuse)
    _wrap_calls(old, runner.run_desc if int(paddle.version.major) == 2 else runner.refuse)
    _small_graphs.install([old, new])


def _wrap_calls(layer_class: type, run: Callable[..., Any]) -> None:
    def wrapped(own: Callable[..., Any]) -> Callable[..., Any]:
        return wraps(own)(lambda layer, inputs: run(layer, inputs, lambda: own(layer, inputs)))

    for name in ("__call__", "sot_call"):
        if name in vars(layer_class):
            setattr(layer_class, name, wrapped(vars(layer_class)[name]))


class _Runner:
    def __init__(self, paddle: ModuleType) -> None:
        self.paddle, self.reasons = paddle, set[str]()
        self.node = _node_class(paddle)

    @cached_property
    def target(self) -> Target:
        return Target()

    def run_pir(self, own: Any, inputs: Sequence[Any], parameters: Sequence[Any], attrs: Any) -> Any:
        layer = own.__self__
        return self._either(
            layer,
            lambda: self._call(layer, lambda: from_pir(layer, self.paddle), [*inputs, *parameters]),
            lambda: own(inputs, parameters, attrs),
        )

    def run_desc(self, layer: Any, inputs: Any, own: Callable[[], Any]) -> Any:
        tracer = self.paddle.base.framework._dygraph_tracer()
        if tracer._amp_level != self.paddle.base.core.AmpLevel.O0:
            self._warn("jaxexec follows `auto_cast` only with Paddle 3")
            return own()

        def ours() -> Any:
            tensors, names = layer._prepare_inputs(inputs)
            layer._sync_lr_value_with_scheduler()
            outputs = self._call(layer, lambda: from_desc(layer, names), [*tensors, *layer._params])
            return layer._remove_no_value(layer._restore_out(outputs))

        return self._either(layer, ours, own)

    def refuse(self, layer: Any, inputs: Any, own: Callable[[], Any]) -> Any:
        self._warn("jaxexec takes such programs from Paddle 2.6 and 3.3, with FLAGS_enable_pir_api at its default")
        return own()

    def _either(self, layer: Any, ours: Callable[[], Any], theirs: Callable[[], Any]) -> Any:
        """A call that fails changes nothing. If it fails on Paddle too, the script gets Paddle's error."""
        refused = vars(layer).setdefault("_modes_on_paddle", set())
        if layer.training in refused:
            return theirs()
        set_eval_frame = self.paddle.base.core.set_eval_frame
        translator = set_eval_frame(None)  # or else SOT would translate jaxexec's own functions
        try:
            return ours()
        except Exception as error:
            reason = str(error) if isinstance(error, Error) else repr(error)
        finally:
            set_eval_frame(translator)
        results = theirs()
        refused.add(layer.training)
        self._warn(reason)
        return results

    def _warn(self, reason: str) -> None:
        if reason not in self.reasons:
            self.reasons.add(reason)
            warnings.warn(f"a to_static program stays on Paddle: {reason}", RuntimeWarning, stacklevel=2)

    def _call(self, layer: Any, read: Callable[[], Subgraph], tensors: list[Any]) -> list[Any]:
        paddle, modes = self.paddle, vars(layer).setdefault("_modes_on_jaxexec", {})
        if layer.training not in modes:
            modes[layer.training] = read(), {}
        subgraph, prepared = modes[layer.training]
        pairs = enumerate(zip(tensors, subgraph.gradients, strict=True)) if paddle.is_grad_enabled() else ()
        wanted = tuple(position for position, (tensor, name) in pairs if name and not tensor.stop_gradient)
        if (passes := prepared.get((wanted, registry.revision))) is None:
            passes = prepared[wanted, registry.revision] = Passes(subgraph, wanted, self.target)
        # Paddle's generator gives the key, so `paddle.seed` and `set_rng_state` repeat the draws.
        key = paddle.randint(0, 2**31 - 1, [2]).numpy().astype(np.uint32) if passes.is_random else None
        forward = passes.run(lambda position: array_of(tensors[position]), key)
        place = paddle.base.framework._current_expected_place()
        outputs = [tensor_of(array, place, paddle) for array in forward.outputs]
        varying = [position for position, stops in enumerate(subgraph.stops) if not stops]
        if wanted and varying:
            call = _Call(forward, outputs, varying, [tensors[position] for position in wanted], paddle)
            for position, tensor in zip(varying, self.node.apply(call, *(tensors[position] for position in wanted))):
                outputs[position] = tensor
                tensor.register_hook(call.require_first_pass)
        elif paddle.is_grad_enabled():
            for position in varying:
                outputs[position].stop_gradient = False
        for position, array in forward.changed.items():
            overwrite(tensors[position], array, paddle)
        return outputs


class _Call:
    """What the tape keeps of one call. It holds no output, since the outputs hold the tape."""

    def __init__(
        self, forward: Forward, outputs: list[Any], varying: list[int], inputs: list[Any], paddle: ModuleType
    ) -> None:
        self.pull_back, self.varying, self.count, self.paddle = forward.backward, varying, len(outputs), paddle
        self.places = [tensor.place for tensor in inputs]
        self.outputs = [outputs[position] for position in varying]
        self.has_run = False

    def require_first_pass(self, gradient: Any) -> None:
        """Paddle crashes if it reaches a PyLayer twice. This hook runs just before."""
        if self.has_run:
            raise Error(_FIRST_ORDER_ONCE.format("a second backward pass"))

    def take_outputs(self) -> tuple[Any, ...]:
        outputs, self.outputs = self.outputs, []
        return tuple(outputs)

    def backward(self, gradients: Sequence[Any]) -> tuple[Any, ...]:
        if self.paddle.is_grad_enabled():
            raise Error(_FIRST_ORDER_ONCE.format("create_graph=True"))
        self.has_run = True
        given = {position: array_of(found) for position, found in zip(self.varying, gradients) if found is not None}
        arrays = self.pull_back([given.get(position) for position in range(self.count)])
        return tuple(
            None if array is None else tensor_of(array, place, self.paddle) for array, place in zip(arrays, self.places)
        )


def _node_class(paddle: ModuleType) -> Any:
    def forward(ctx: Any, call: _Call, *inputs: Any) -> tuple[Any, ...]:
        ctx.call = call
        return call.take_outputs()

    def backward(ctx: Any, *gradients: Any) -> Any:
        return ctx.call.backward(gradients)

    base = paddle.autograd.PyLayer
    return type(base)("RunOnJaxexec", (base,), {"forward": staticmethod(forward), "backward": staticmethod(backward)})
