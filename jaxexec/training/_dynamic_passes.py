"""Running the forward and the backward pass of a `to_static` program, on arrays."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxexec._compiler.target import Target
from jaxexec._core.evaluate import Env
from jaxexec._core.ir import Value
from jaxexec._core.threads import in_xla
from jaxexec._formats.ssa import to_graph
from jaxexec._passes.backward import split_backward
from jaxexec._runtime.forking import require_own_backend
from jaxexec._runtime.preparation import Request, prepare
from jaxexec._runtime.runner import Runner
from jaxexec._runtime.scope import Scope
from jaxexec.errors import FeedError, ProgramError
from jaxexec.training._dynamic_programs import Subgraph
from jaxexec.training._dynamic_tensors import owned
from jaxexec.training._memory import same_bytes

Arrays = dict[int, np.ndarray]  # by the position of a tensor or of an output
Backward = Callable[[Arrays], list[Any]]  # from the outputs' gradients to the wanted ones. Those left out are zero


class Forward(NamedTuple):
    outputs: list[np.ndarray]
    changed: Arrays  # the new contents of tensors
    backward: Backward


class Passes:
    """A subgraph, prepared to give the gradients of the tensors at the positions in `wanted`.

    The program is optimized whole and then cut in two, so what the backward pass reads keeps the backend's layout.
    If all the gradients are those of one number, such as a loss, it is not cut. The forward pass then computes them
    too, and the backward pass only scales them, unless a tensor has changed in between.
    """

    def __init__(self, subgraph: Subgraph, wanted: Sequence[int], target: Target, always_cut: bool = False) -> None:
        self.subgraph, self.wanted, source = subgraph, wanted, subgraph.source
        positions = {name: position for position, name in enumerate(subgraph.tensors)}
        given = {name: position for position, name in enumerate(subgraph.cotangents) if name}
        mutated = to_graph(source, tuple(given), ()).mutated_variables
        self.mutated = [positions[name] for name in mutated if name in positions]
        fetches = [*subgraph.outputs, *(subgraph.tensors[position] for position in self.mutated)]
        self.count = len(fetches)
        fetches += [str(subgraph.gradients[position]) for position in wanted]
        found = prepare(source, Request((*positions, *given), tuple(fetches)), target)
        if stray := [*found.mutated_variables, *(param.name for param in (*found.prelude.params, *found.state))]:
            raise ProgramError(f"it uses the variable {stray[0]!r}, which is none of its inputs and parameters")
        region, self.target = found.region, found.target
        self.inputs = {param: positions[param.name] for param in found.fed if param.name in positions}
        self.cotangents = {param: given[param.name] for param in found.fed if param.name in given}
        self.is_random = any(op.rule.is_random(op.args) for op in region.walk())
        self.backward: Runner | None = None
        always_cut |= any(op.origin.stretch is not None for op in region.ops)  # or XLA would merge what is recomputed
        if self.cotangents and (always_cut or not self._scales()):
            region, backward = split_backward(region, self.count, self.cotangents)
            self.backward = Runner(backward, self.target)
        self.forward = Runner(region, self.target)

    def _scales(self) -> bool:
        """Loss scaling must come first in half precision, and a user's own gradient need not be linear."""
        source, (first, *others) = self.subgraph.source, self.cotangents
        is_number = not others and first.type.shape in ((), (1,)) and first.type.dtype in (np.float32, np.float64)
        dtypes = {str(found.type.dtype) for found in source.declarations().values()}
        is_linear = not any(op.type in ("pylayer", "py_func") for op in source.ops())
        return is_number and is_linear and dtypes.isdisjoint(("float16", "bfloat16"))

    @cached_property
    def _cut(self) -> "Passes":
        return Passes(self.subgraph, self.wanted, self.target, always_cut=True)

    def run(self, array_at: Callable[[int], np.ndarray], key: np.ndarray | None) -> Forward:
        """`array_at` gives the contents of a tensor, which are read in place until the backward pass has run."""
        arrays = {position: _fitting(array_at(position), param) for param, position in self.inputs.items()}
        arrays |= {position: arrays[position].copy() for position in self.mutated if position in arrays}
        env: Env = {param: arrays[position] for param, position in self.inputs.items()}
        if not self.backward:
            env |= {param: np.ones(param.type.shape or (), param.type.dtype) for param in self.cotangents}
        results = _run(self.forward, env, key)
        if any(result is None for result in results[: self.count]):
            raise ProgramError("nothing wrote one of its results")
        kept = results[self.count :]
        written = owned(results[: self.count], [arrays, kept])
        outputs = written[: len(self.subgraph.outputs)]
        shapes = {param: _fitting(outputs[position], param).shape for param, position in self.cotangents.items()}
        if self.backward:
            backward = partial(self._pull_back, kept, shapes, key)
        else:
            before = {position: array.copy() for position, array in arrays.items() if self.cotangents}
            backward = partial(self._scale, kept, arrays, before, key)
        return Forward(outputs, dict(zip(self.mutated, written[len(outputs) :])), backward)

    def _pull_back(self, kept: list[Any], shapes: dict[Value, tuple[int, ...]], key: Any, given: Arrays) -> list[Any]:
        assert self.backward
        env = dict(zip(self.backward.schedule.region.params, kept))
        for param, position in self.cotangents.items():
            array = given[position] if position in given else np.zeros(shapes[param])
            env[param] = array.astype(param.type.dtype, copy=False).reshape(shapes[param])
        held = list(env.values())
        return owned(_run(self.backward, env, key), held)

    def _scale(self, gradients: list[Any], arrays: Arrays, before: Arrays, key: Any, given: Arrays) -> list[Any]:
        if not all(same_bytes(arrays[at].ctypes.data, old.ctypes.data, old.nbytes) for at, old in before.items()):
            return self._replay(arrays, before, key, given)
        factors = [given[position].item() if position in given else 0.0 for position in self.cotangents.values()]
        scaled = owned(gradients, [arrays])
        if factors and factors[0] != 1:
            with np.errstate(all="ignore"):
                for array in scaled:
                    if array is not None:
                        array *= factors[0]
        return scaled

    def _replay(self, arrays: Arrays, before: Arrays, key: Any, given: Arrays) -> list[Any]:
        """After an optimizer's step between the passes, Paddle combines the old activations with the new weights."""
        backward = self._cut.run(before.__getitem__, key).backward
        for position, old in before.items():
            old[...] = arrays[position]
        return backward(given)


def _run(runner: Runner, env: Env, key: np.ndarray | None) -> list[Any]:
    require_own_backend()
    with in_xla:
        values, checks, _ = runner.run(env, Scope(), key if runner.is_random else None)
        checks.raise_failure()
        return list(jax.block_until_ready(values))


def _fitting(array: np.ndarray, param: Value) -> np.ndarray:
    """The passes rely on what the program declares, which Paddle does not hold a call to."""
    shape = array.shape if param.type.shape is None else param.type.shape
    fits = len(shape) == array.ndim and all(size in (-1, found) for size, found in zip(shape, array.shape))
    if not fits or array.dtype != param.type.dtype:
        raise FeedError(f"it declares {param.name!r} as {param.type}, and got {array.dtype} {list(array.shape)}")
    return array
