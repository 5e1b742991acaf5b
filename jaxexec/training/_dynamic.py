"""`paddle.jit.to_static` on jaxexec. Each call of a converted program goes on Paddle's autograd tape."""

import importlib
import os
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial, wraps
from types import ModuleType
from typing import Any

from jaxexec._api.paddle_tensors import array_of, tensor_of
from jaxexec._compiler.target import Target
from jaxexec._core import registry
from jaxexec._core.place import CPUPlace, CUDAPlace
from jaxexec.errors import Error, PlaceError
from jaxexec.training import _precision, _summary
from jaxexec.training._dynamic_draws import draw_key
from jaxexec.training._dynamic_functions import Function
from jaxexec.training._dynamic_passes import Backward
from jaxexec.training._dynamic_programs import Subgraph, from_desc, from_pir
from jaxexec.training._dynamic_tape import Tape, is_casting
from jaxexec.training._dynamic_tensors import overwrite, require_unshared, share


def can_hook(paddle: ModuleType) -> bool:
    """Paddle 2.6's calls are replaced whole. Paddle 3 has had a hook for them since 3.1."""
    if int(paddle.version.major) == 2:
        return int(paddle.version.minor) == 6
    return hasattr(_layer_class("pir_partial_program"), "HOOKED_RUN_IMPL")


def install(paddle: ModuleType) -> None:
    """Hook the imported Paddle."""
    runner, old, new = _Runner(paddle), _layer_class("partial_program"), _layer_class("pir_partial_program")
    if int(paddle.version.major) == 2:
        _wrap_calls(old, runner.run_desc)
        _wrap_calls(new, runner.refuse)
    else:
        _wrap_calls(old, runner.refuse)
        new.HOOKED_RUN_IMPL = runner.run_pir
    # Inside a function that SOT, Paddle's default translator, has given up on, it would try to translate the hooks.
    paddle.base.core.eval_frame_skip_file_prefix((os.path.dirname(__file__) + os.sep,))


def _layer_class(module: str) -> Any:
    return importlib.import_module(f"paddle.jit.dy2static.{module}").PartialProgramLayer


def _wrap_calls(layer_class: type, run: Callable[..., Any]) -> None:
    def wrapped(own: Callable[..., Any]) -> Callable[..., Any]:
        return wraps(own)(lambda layer, inputs: run(layer, inputs, lambda: own(layer, inputs)))

    for name in ("__call__", "sot_call"):
        if name in vars(layer_class):
            setattr(layer_class, name, wrapped(vars(layer_class)[name]))


class _Runner:
    def __init__(self, paddle: ModuleType) -> None:
        self.paddle, self.reasons = paddle, set[str]()
        self.tape = Tape(paddle)

    def run_pir(self, own: Any, inputs: Sequence[Any], parameters: Sequence[Any], attrs: Any) -> Any:
        layer = own.__self__
        return self._either(
            layer,
            lambda: self._call(layer, lambda: from_pir(layer, self.paddle), [*inputs, *parameters]),
            lambda: own(inputs, parameters, attrs),
        )

    def run_desc(self, layer: Any, inputs: Any, own: Callable[[], Any]) -> Any:
        if is_casting(self.paddle):
            self._stay("jaxexec follows `auto_cast` only with Paddle 3")
            return own()

        def ours() -> Any:
            tensors, names = layer._prepare_inputs(inputs)
            layer._sync_lr_value_with_scheduler()
            outputs = self._call(layer, lambda: from_desc(layer, names), [*tensors, *layer._params])
            return layer._remove_no_value(layer._restore_out(outputs))

        return self._either(layer, ours, own)

    def refuse(self, layer: Any, inputs: Any, own: Callable[[], Any]) -> Any:
        self._stay("jaxexec takes such programs only with FLAGS_enable_pir_api at its default")
        return own()

    def _either(self, layer: Any, ours: Callable[[], Any], theirs: Callable[[], Any]) -> Any:
        """A call that fails changes nothing. If it fails on Paddle too, the script gets Paddle's error."""
        refused = vars(layer).setdefault("_modes_on_paddle", {})
        if layer.training in refused:
            self._stay(refused[layer.training])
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
        refused[layer.training] = reason
        self._stay(reason)
        return results

    def _stay(self, reason: str) -> None:
        _summary.note_function(_summary.Fact.REFUSED_FUNCTION)
        if reason not in self.reasons:
            self.reasons.add(reason)
            warnings.warn(f"a to_static program stays on Paddle: {reason}", RuntimeWarning, stacklevel=2)

    def _call(self, layer: Any, read: Callable[[], Subgraph], tensors: list[Any]) -> list[Any]:
        paddle, function = self.paddle, self._function(layer, read, tensors)
        subgraph = function.subgraph
        if function.mutated:
            require_unshared(tensors, subgraph.tensors, function.mutated)
        key = draw_key(paddle) if function.passes.is_random else None
        forward = function.run(lambda position: array_of(tensors[position]), key)
        place = paddle.base.framework._current_expected_place()
        outputs = [tensor_of(array, place, paddle) for array in forward.outputs]
        for position, source in subgraph.passed_on.items():
            share(outputs[position], tensors[source])
        for position in subgraph.varying:  # as Paddle does, even under `no_grad`
            outputs[position].stop_gradient = False
        if subgraph.varying and paddle.is_grad_enabled():
            self._record(function, forward.backward, tensors, outputs)
        for position, array in zip(function.mutated, forward.changed):
            overwrite(tensors[position], array, paddle)
        _summary.note_function(_summary.Fact.FUNCTION)
        return outputs

    def _function(self, layer: Any, read: Callable[[], Subgraph], tensors: list[Any]) -> Function:
        """For the layer's present mode, Paddle's device, and the tensors that want a gradient."""
        precision, black_list = _precision.requested()
        target = _target_for(self.paddle.get_device(), precision)
        modes, mode = vars(layer).setdefault("_modes_on_jaxexec", {}), (layer.training, black_list)
        if mode not in modes:
            subgraph = read()
            _precision.keep_exact(subgraph.source, black_list)
            modes[mode] = subgraph, {}
        subgraph, prepared = modes[mode]
        pairs = enumerate(zip(tensors, subgraph.gradients, strict=True)) if self.paddle.is_grad_enabled() else ()
        wanted = tuple(position for position, (tensor, name) in pairs if name and not tensor.stop_gradient)
        function: Function | None = prepared.get(key := (wanted, target, registry.revision))
        if function is None:
            weights = {position for position, tensor in enumerate(tensors) if tensor.persistable}
            function = prepared[key] = Function(subgraph, wanted, weights, target)
        return function

    def _record(self, function: Function, backward: Backward, tensors: list[Any], outputs: list[Any]) -> None:
        """Replace the outputs that have a gradient with tensors on the tape."""
        varying, inputs = function.subgraph.varying, [tensors[position] for position in function.wanted]
        idle = [tensors[position] for position in function.subgraph.idle if not tensors[position].stop_gradient]
        if inputs or idle:
            places, forms = [found.place for found in inputs], [(found.shape, found.dtype) for found in idle]
            pull_back = partial(self._pull_back, backward, varying, places, forms)
            recorded = self.tape.record(inputs + idle, [outputs[position] for position in varying], pull_back)
            for position, tensor in zip(varying, recorded):
                outputs[position] = tensor

    def _pull_back(
        self, backward: Backward, varying: list[int], places: list[Any], forms: list[Any], given: Sequence[Any]
    ) -> list[Any]:
        arrays = backward({position: array_of(found) for position, found in zip(varying, given) if found is not None})
        found = [None if array is None else tensor_of(array, at, self.paddle) for array, at in zip(arrays, places)]
        return found + [self.paddle.zeros(*form) for form in forms]


@cache
def _target_for(device: str, precision: str) -> Target:
    """For a result of `paddle.get_device`, such as "gpu:1"."""
    kind, _, index = device.partition(":")
    if kind not in ("cpu", "gpu"):
        raise PlaceError(f"Paddle's device is {device}, and jaxexec follows it only to the CPU and to NVIDIA's GPUs")
    return Target((CUDAPlace(int(index)) if kind == "gpu" else CPUPlace(),), precision=precision)
