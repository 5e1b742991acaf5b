"""Running the forward and the backward pass of a `to_static` program, on arrays."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxexec._compiler.recycling import copies_of
from jaxexec._compiler.target import Target
from jaxexec._core.collector import collector_paused
from jaxexec._core.evaluate import Env
from jaxexec._core.ir import Region, Value, substitute, substitute_operands, values_in
from jaxexec._core.threads import in_xla
from jaxexec._passes.backward import split_backward
from jaxexec._runtime.forking import require_own_backend
from jaxexec._runtime.preparation import optimize
from jaxexec._runtime.runner import Runner
from jaxexec._runtime.schedule import SegmentStep
from jaxexec._runtime.scope import Scope
from jaxexec.errors import ProgramError
from jaxexec.training._dynamic_tensors import fitting, owned
from jaxexec.training._memory import same_bytes

Arrays = dict[int, np.ndarray]  # by the position of an output
Backward = Callable[[Arrays], list[Any]]  # from the outputs' gradients to the wanted ones. Those left out are zero


class Step(NamedTuple):
    """What a program computes, whatever its tensors are called and in whichever order a call passes them.

    The region takes the tensors and the cotangents. It gives the outputs, the new contents of tensors, and gradients.
    """

    region: Region
    cotangents: dict[Value, int]  # the position of the output whose gradient each of those params is
    outputs: int
    written: tuple[Value | None, ...]  # for each tensor that changes, the param with its old contents if they are read

    @property
    def tensors(self) -> list[Value]:
        return [param for param in self.region.params if param not in self.cotangents]


class Forward(NamedTuple):
    outputs: list[np.ndarray]
    changed: list[np.ndarray]  # the new contents of tensors
    backward: Backward


class Passes:
    """The program is optimized whole and then cut in two, so what the backward pass reads keeps the backend's layout.

    If all the gradients are those of one number, such as a loss, it is not cut. The forward pass then computes them
    too, and the backward pass only scales them, unless a tensor has changed in between.
    """

    @collector_paused()
    def __init__(self, step: Step, target: Target, always_cut: bool = False) -> None:
        self.step, self.target, self.tensors = step, target, step.tensors
        self.count, self.written = step.outputs + len(step.written), set(step.written)
        region = optimize(step.region, frozenset(), target)
        self.is_random = any(op.rule.is_random(op.args) for op in region.walk())
        self._late: Region | None = None
        self._backward: Runner | None = None
        always_cut |= any(op.origin.stretch is not None for op in region.ops)  # or XLA would merge what is recomputed
        stored = set[Value]()
        if step.cotangents and (always_cut or not self._scales()):
            region, self._late = split_backward(region, self.count, step.cotangents)
            given, kept = region.results[: self.count], region.results[self.count :]
            stored = set(values_in(kept)).difference(values_in(given))
        self.forward = Runner(region, target, transient=stored)

    def _scales(self) -> bool:
        """Loss scaling must come first in half precision, and a user's own gradient need not be linear."""
        ops, (first, *others) = list(self.step.region.walk()), self.step.cotangents
        is_number = not others and first.type.shape in ((), (1,)) and first.type.dtype in (np.float32, np.float64)
        dtypes = {value.type.dtype for op in ops for value in (*op.operands, *op.outputs)}
        is_linear = not any(op.origin.type in ("pylayer", "py_func") for op in ops)
        return is_number and is_linear and {*map(str, dtypes)}.isdisjoint(("float16", "bfloat16"))

    @cached_property
    def _cut(self) -> "Passes":
        return Passes(self.step, self.target, always_cut=True)

    def run(self, given: Sequence[np.ndarray], key: np.ndarray | None) -> Forward:
        """`given` are the contents of the tensors, which are read in place until the backward pass has run."""
        arrays = [x.copy() if param in self.written else x for param, x in zip(self.tensors, given, strict=True)]
        env: Env = dict(zip(self.tensors, arrays))
        cotangents = self.step.cotangents
        if not self._late:
            env |= {param: np.ones(param.type.shape or (), param.type.dtype) for param in cotangents}
        results = _run(self.forward, env, key)
        if any(result is None for result in results[: self.count]):
            raise ProgramError("nothing wrote one of its results")
        kept = results[self.count :]
        written = owned(results[: self.count], [arrays, kept])
        outputs = written[: self.step.outputs]
        shapes = {position: fitting(outputs[position], param).shape for param, position in cotangents.items()}
        if self._late:
            self._backward = self._backward or self._runner_for(
                self._late, [*kept, *(outputs[at] for at in cotangents.values())]
            )
            backward = partial(self._pull_back, kept, shapes, key)
        else:
            before = copies_of(arrays) if cotangents else []
            backward = partial(self._scale, kept, arrays, before, key)
        return Forward(outputs, written[len(outputs) :], backward)

    @collector_paused()
    def _runner_for(self, region: Region, examples: Sequence[Any]) -> Runner:
        """Tracing the forward pass for all sizes has shown which axes of the backward pass's params vary."""
        forward, shapes = self.forward.schedule, dict[Value, tuple[int, ...] | None]()
        for step in forward.steps:
            shapes |= step.dispatch.result_shapes if isinstance(step, SegmentStep) else {}
        sources = [
            *forward.region.results[self.count :],
            *(forward.region.results[at] for at in self.step.cotangents.values()),
        ]
        exact = {
            param: Value(param.name, replace(param.type, shape=shapes[source] or example.shape))
            for param, source, example in zip(region.params, sources, examples, strict=True)
            if isinstance(source, Value) and source in shapes and hasattr(example, "shape")
        }
        ops = tuple(substitute_operands(op, exact) for op in region.ops)
        return Runner(Region(substitute(region.params, exact), ops, substitute(region.results, exact)), self.target)

    def _pull_back(self, kept: list[Any], shapes: dict[int, tuple[int, ...]], key: Any, given: Arrays) -> list[Any]:
        assert self._backward
        held = list(kept)
        for param, position in self.step.cotangents.items():
            array = given[position] if position in given else np.zeros(shapes[position])
            held.append(array.astype(param.type.dtype, copy=False).reshape(shapes[position]))
        return owned(_run(self._backward, dict(zip(self._backward.schedule.region.params, held)), key), held)

    def _scale(self, gradients: list[Any], arrays: list[Any], before: list[Any], key: Any, given: Arrays) -> list[Any]:
        if not all(same_bytes(new.ctypes.data, old.ctypes.data, old.nbytes) for new, old in zip(arrays, before)):
            return self._replay(arrays, before, key, given)
        factors = [given[position].item() if position in given else 0.0 for position in self.step.cotangents.values()]
        scaled = owned(gradients, [arrays])
        if factors and factors[0] != 1:
            with np.errstate(all="ignore"):
                for array in scaled:
                    if array is not None:
                        array *= factors[0]
        return scaled

    def _replay(self, arrays: list[Any], before: list[Any], key: Any, given: Arrays) -> list[Any]:
        """After an optimizer's step between the passes, Paddle combines the old activations with the new weights."""
        backward = self._cut.run(before, key).backward
        for new, old in zip(arrays, before):
            old[...] = new
        return backward(given)


def _run(runner: Runner, env: Env, key: np.ndarray | None) -> list[Any]:
    require_own_backend()
    with in_xla:
        values, checks, _ = runner.run(env, Scope(), key if runner.is_random else None)
        checks.raise_failure()
        return list(jax.block_until_ready(values))
