"""Matching a `to_static` program with passes that are prepared already, and passing its tensors to them."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from weakref import WeakValueDictionary

import numpy as np

from jaxexec._compiler.fingerprint import fingerprint
from jaxexec._compiler.target import Target
from jaxexec._core import registry
from jaxexec._core.collector import collector_paused
from jaxexec._formats.ssa import to_graph
from jaxexec._passes.dce import drop_unused_params, eliminate_dead_code, require_rules
from jaxexec._passes.generalize import generalize
from jaxexec._passes.sharding import communicates
from jaxexec.errors import ProgramError
from jaxexec.training._dynamic_passes import Forward, Passes, Step
from jaxexec.training._dynamic_programs import Subgraph
from jaxexec.training._dynamic_tensors import fitting

_PREPARED = WeakValueDictionary[Hashable, Passes]()  # for as long as Paddle keeps a program that uses them


class Function:
    """A subgraph, prepared to give the gradients of the tensors at the positions in `wanted`.

    The tensors at the positions in `weights` keep their shapes from call to call.

    Paddle passes the parameters sorted by their names, which differ from one translation to the next. So `wanted` and
    the other lists of positions are in the order in which the ops first read the tensors.
    """

    @collector_paused()
    def __init__(self, subgraph: Subgraph, wanted: Sequence[int], weights: Collection[int], target: Target) -> None:
        positions = {name: position for position, name in enumerate(subgraph.tensors)}
        given = {name: position for position, name in enumerate(subgraph.cotangents) if name}
        count, fetches = len(subgraph.outputs), [*subgraph.outputs, *(str(subgraph.gradients[at]) for at in wanted)]
        graph = to_graph(subgraph.source, tuple(given), fetches)
        results, firsts = graph.region.results, {param.name: rank for rank, param in enumerate(graph.region.params)}
        self.subgraph, self.wanted = subgraph, sorted(wanted, key=lambda at: firsts.get(subgraph.tensors[at], -1))
        gradients = dict(zip(wanted, results[count:]))
        results = (*results[:count], *results[len(fetches) :], *(gradients[at] for at in self.wanted))
        region = drop_unused_params(eliminate_dead_code(replace(graph.region, results=results)))
        require_rules(region)
        if communicates(region):
            raise ProgramError("it exchanges values with other ranks, which Paddle's communicators join")
        used = (*graph.mutated_variables, *(param.name for param in region.params if param.name not in given))
        if stray := [name for name in used if name not in positions]:
            raise ProgramError(f"it uses the variable {stray[0]!r}, which is none of its inputs and parameters")
        self.mutated = [positions[name] for name in graph.mutated_variables]
        self.inputs = {param: positions[param.name] for param in region.params if param.name not in given}
        if target.backend.has_kernels:  # XLA compiles for each size anyway, and does better if it knows them
            region = generalize(region, [param for param in region.params if self.inputs.get(param) not in weights])
        params = {param.name: param for param in region.params}
        cotangents = {params[name]: position for name, position in given.items() if name in params}
        step = Step(region, cotangents, count, tuple(map(params.get, graph.mutated_variables)))
        key = _key_of(step), target, registry.revision
        self.passes = _PREPARED.get(key) or _PREPARED.setdefault(key, Passes(step, target))

    def run(self, array_at: Callable[[int], np.ndarray], key: np.ndarray | None) -> Forward:
        """`array_at` gives the contents of the tensor at a position."""
        return self.passes.run([fitting(array_at(position), param) for param, position in self.inputs.items()], key)


def _key_of(step: Step) -> Hashable:
    """All that the passes can see of it, but for names."""
    regions = [step.region, *(region for op in step.region.walk() for region in op.regions)]
    values = [value for region in regions for value in region.params]
    values += [value for op in step.region.walk() for value in op.outputs]
    roles = (*step.cotangents, *step.cotangents.values(), step.outputs, *step.written)
    return fingerprint(step.region, roles), tuple(value.type for value in values)
