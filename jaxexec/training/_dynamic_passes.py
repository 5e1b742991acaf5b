"""Running the forward and the backward pass of a `to_static` program, on arrays."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxexec._compiler.target import Target
from jaxexec._core import context
from jaxexec._core.evaluate import Env
from jaxexec._core.ir import Value
from jaxexec._core.threads import in_xla
from jaxexec._formats.ssa import to_graph
from jaxexec._passes.backward import split_backward
from jaxexec._runtime.forking import require_own_backend
from jaxexec._runtime.preparation import Request, prepare
from jaxexec._runtime.schedule import Schedule
from jaxexec._runtime.scope import Scope
from jaxexec._runtime.transaction import Transaction
from jaxexec.errors import FeedError, ProgramError
from jaxexec.training._dynamic_programs import Subgraph
from jaxexec.training._dynamic_tensors import owned


class Forward(NamedTuple):
    outputs: list[np.ndarray]
    changed: dict[int, np.ndarray]  # the new contents of tensors, by their position
    backward: Callable[[Sequence[Any]], list[Any]]  # from the outputs' gradients to the wanted ones. None is zero


class Passes:
    """A subgraph, prepared to give the gradients of the tensors at the positions in `wanted`.

    The program is optimized whole and then cut in two, so what the backward pass reads keeps the backend's layout.
    If all the gradients are those of one number, such as a loss, it is not cut. The forward pass then computes them
    too, and the backward pass only scales them.
    """

    def __init__(self, subgraph: Subgraph, wanted: Sequence[int], target: Target) -> None:
        self.subgraph, source = subgraph, subgraph.source
        positions = {name: position for position, name in enumerate(subgraph.tensors)}
        given = {name: position for position, name in enumerate(subgraph.cotangents) if name}
        mutated = to_graph(source, tuple(given), ()).mutated_variables
        self.mutated = [positions[name] for name in mutated if name in positions]
        fetches = [*subgraph.outputs, *(subgraph.tensors[position] for position in self.mutated)]
        self.count = len(fetches)
        fetches += [str(subgraph.gradients[position]) for position in wanted]
        found = prepare(source, Request((*positions, *given), tuple(fetches), prefers_native=True), target)
        if stray := [*found.mutated_variables, *(param.name for param in (*found.prelude.params, *found.state))]:
            raise ProgramError(f"it uses the variable {stray[0]!r}, which is none of its inputs and parameters")
        region, self.target = found.region, found.target
        self.inputs = {param: positions[param.name] for param in found.fed if param.name in positions}
        self.cotangents = {param: given[param.name] for param in found.fed if param.name in given}
        self.is_random = any(op.rule.is_random(op.args) for op in region.walk())
        self.backward: Schedule | None = None
        if self.cotangents and not self._scales():
            region, backward = split_backward(region, self.count, self.cotangents)
            self.backward = Schedule(backward, self.target)
        self.forward = Schedule(region, self.target)

    def _scales(self) -> bool:
        """Loss scaling must come first in half precision, and a user's own gradient need not be linear."""
        source, (first, *others) = self.subgraph.source, self.cotangents
        is_number = not others and first.type.shape in ((), (1,)) and first.type.dtype in (np.float32, np.float64)
        dtypes = {str(found.type.dtype) for found in source.declarations().values()}
        is_linear = not any(op.type in ("pylayer", "py_func") for op in source.ops())
        return is_number and is_linear and dtypes.isdisjoint(("float16", "bfloat16"))

    def run(self, array_at: Callable[[int], np.ndarray], key: np.ndarray | None) -> Forward:
        """`array_at` gives the contents of a tensor, which are read in place until the backward pass has run."""
        env: Env = {}
        for param, position in self.inputs.items():
            array = _fitting(array_at(position), param)
            env[param] = array.copy() if position in self.mutated else array
        held = list(env.values())
        if not self.backward:
            env |= {param: np.ones(param.type.shape or (), param.type.dtype) for param in self.cotangents}
        results = self._run(self.forward, env, key)
        if any(result is None for result in results[: self.count]):
            raise ProgramError("nothing wrote one of its results")
        kept = results[self.count :]
        arrays = owned(results[: self.count], [held, kept])
        outputs = arrays[: len(self.subgraph.outputs)]
        types = {param: _fitting(outputs[position], param).shape for param, position in self.cotangents.items()}
        backward = partial(self._pull_back, kept, types, key) if self.backward else partial(self._scale, kept)
        return Forward(outputs, dict(zip(self.mutated, arrays[len(outputs) :])), backward)

    def _pull_back(
        self, kept: list[Any], shapes: dict[Value, tuple[int, ...]], key: Any, given: Sequence[Any]
    ) -> list[Any]:
        assert self.backward
        env = dict(zip(self.backward.region.params, kept))
        for param, position in self.cotangents.items():
            array = np.zeros(shapes[param]) if given[position] is None else given[position]
            env[param] = array.astype(param.type.dtype, copy=False).reshape(shapes[param])
        held = list(env.values())
        return owned(self._run(self.backward, env, key), held)

    def _scale(self, gradients: list[Any], given: Sequence[Any]) -> list[Any]:
        factors = [0.0 if given[position] is None else given[position].item() for position in self.cotangents.values()]
        factor = factors[0] if factors else 1
        with np.errstate(all="ignore"):
            return [
                None if found is None else np.asarray(np.multiply(np.asarray(found), factor, order="C"))
                for found in gradients
            ]

    def _run(self, schedule: Schedule, env: Env, key: np.ndarray | None) -> list[Any]:
        require_own_backend()
        transaction = Transaction(Scope(), frozenset())
        with in_xla, jax.enable_x64(True), context.entering(self.target.rule_context(key=key)):
            results: list[Any] = jax.block_until_ready(schedule.run(env, transaction))
            transaction.checks.raise_failure()
        return results


def _fitting(array: np.ndarray, param: Value) -> np.ndarray:
    """The passes rely on what the program declares, which Paddle does not hold a call to."""
    shape = array.shape if param.type.shape is None else param.type.shape
    fits = len(shape) == array.ndim and all(size in (-1, found) for size, found in zip(shape, array.shape))
    if not fits or array.dtype != param.type.dtype:
        raise FeedError(f"it declares {param.name!r} as {param.type}, and got {array.dtype} {list(array.shape)}")
    return array
