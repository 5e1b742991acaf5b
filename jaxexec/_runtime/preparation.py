"""From a program and what a run asks of it to the IR that is scheduled."""

from dataclasses import dataclass
from typing import NamedTuple

from jaxexec._compiler.target import Target
from jaxexec._core.ir import Region, Value
from jaxexec._formats.source import Source
from jaxexec._formats.views import Ties
from jaxexec._passes.dce import drop_unused_params, eliminate_dead_code, require_rules
from jaxexec._passes.hoist_weights import hoist_weights
from jaxexec._passes.hooking import Hook, insert_hooks
from jaxexec._passes.manager import COMMON, Weights, run_passes
from jaxexec._passes.precision import lower_precision
from jaxexec._passes.recomputation import RECOMPUTATION
from jaxexec._passes.rewrite import Attempt, recording
from jaxexec._passes.rounding import ROUNDING
from jaxexec._passes.sharding import as_one_program, as_ranks, communicates


class Request(NamedTuple):
    """What a run asks of a program."""

    feeds: tuple[str, ...]
    fetches: tuple[str, ...]
    block: int = 0
    keep_all: bool = False  # leave the temporaries in the scope
    hooks: tuple[Hook, ...] = ()
    changing: frozenset[str] = frozenset()  # variables that are set too often to be prepared as weights
    ties: Ties = ()  # the views in the scope that the program writes


@dataclass(frozen=True)
class Preparation:
    region: Region  # takes `fed`, `state` and the prelude's results; gives the fetches, then the mutated variables
    prelude: Region  # takes the weights: the variables that are prepared once, and again when they are set
    fed: list[Value]
    state: list[Value]
    mutated_variables: tuple[str, ...]
    ties: Ties  # the views that it leaves in the scope
    target: Target
    rewrites: list[Attempt]
    written: Region  # before any pass


def prepare(source: Source, request: Request, target: Target) -> Preparation:
    from jaxexec._formats.ssa import to_graph  # a program from the disk cache is not bound again

    graph = to_graph(source, request.feeds, request.fetches, request.block, request.keep_all, request.ties)
    region = eliminate_dead_code(graph.region)
    require_rules(region)
    region = written = drop_unused_params(region)
    if request.hooks:
        region = insert_hooks(region, request.hooks, source.declarations().__contains__)
    fed = [param for param in region.params if param.name in request.feeds]
    stored = [param for param in region.params if param.name not in request.feeds]
    weights = stored if target.jit else []
    if weights and graph.mutated_variables:
        # Another program is likely to train what this one could train and does not, as a GAN's other half.
        learned = [name for name, found in source.declarations().items() if found.trainable] * region.has_gradients
        changing = {*graph.mutated_variables, *request.changing, *learned}
        weights = target.backend.worth_preparing(region, [one for one in stored if one.name not in changing])
    if communicates(region):
        target = target.without_native
    prepared = frozenset(weights)
    with recording() as rewrites:
        prelude, region = hoist_weights(optimize(region, prepared, target), weights)
    if communicates(region) and (mesh := target.everywhere.mesh):
        target, region = target.everywhere, as_ranks(region, fed, len(request.fetches), mesh.size)
    elif target.mesh:
        region = as_one_program(region, fed)
    state = [param for param in stored if param not in prepared]
    return Preparation(region, prelude, fed, state, graph.mutated_variables, graph.ties, target, rewrites, written)


def optimize(region: Region, weights: Weights, target: Target) -> Region:
    if target.jit:
        with target.active():
            region = run_passes(region, weights, [*COMMON, *target.backend.passes(), RECOMPUTATION, ROUNDING])
    return lower_precision(region, target.backend.half(target.precision), target.narrowed)
