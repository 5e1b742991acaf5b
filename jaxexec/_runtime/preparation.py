"""From a program and what a run asks of it to the IR that is scheduled."""

from dataclasses import dataclass

from jaxexec._compiler.target import Target
from jaxexec._core.ir import Region, Value
from jaxexec._core.traits import ChannelsLast
from jaxexec._formats.source import Source
from jaxexec._formats.ssa import to_graph
from jaxexec._formats.views import Ties
from jaxexec._passes.dce import drop_unused_params, eliminate_dead_code, require_rules
from jaxexec._passes.hoist_weights import hoist_weights
from jaxexec._passes.hooking import Hook, insert_hooks
from jaxexec._passes.manager import COMMON, run_passes
from jaxexec._passes.precision import lower_precision
from jaxexec._passes.rewrite import Attempt, recording
from jaxexec._passes.rounding import ROUNDING
from jaxexec._passes.sharding import as_one_program, as_ranks, communicates
from jaxexec._passes.updates import takes_any_length


@dataclass(frozen=True)
class Request:
    """What a run asks of a program."""

    feeds: tuple[str, ...]
    fetches: tuple[str, ...]
    block: int = 0
    keep_all: bool = False  # leave the temporaries in the scope
    hooks: tuple[Hook, ...] = ()
    prefers_native: bool = False  # more programs will follow, as for each new shape, so a short compilation counts
    ties: Ties = ()  # the views in the scope that the program writes


@dataclass(frozen=True)
class Preparation:
    region: Region  # takes `fed`, `state` and the prelude's results; gives the fetches, then the mutated variables
    prelude: Region  # takes the weights; only a program that writes no variable has weights
    fed: list[Value]
    state: list[Value]
    mutated_variables: tuple[str, ...]
    ties: Ties  # the views that it leaves in the scope
    target: Target
    rewrites: list[Attempt]
    written: Region  # before any pass


def prepare(source: Source, request: Request, target: Target) -> Preparation:
    graph = to_graph(source, request.feeds, request.fetches, request.block, request.keep_all, request.ties)
    region = eliminate_dead_code(graph.region)
    require_rules(region)
    region = written = drop_unused_params(region)
    if request.hooks:
        region = insert_hooks(region, request.hooks, source.declarations().__contains__)
    fed = [param for param in region.params if param.name in request.feeds]
    stored = [param for param in region.params if param.name not in request.feeds]
    weights = stored if target.jit and not graph.mutated_variables else []
    if communicates(region) or not _suits_native_kernels(region, request):
        target = target.without_native
    with recording() as rewrites:
        if target.jit:
            with target.active():
                region = run_passes(region, frozenset(weights), [*COMMON, *target.backend.passes(), ROUNDING])
    prelude, region = hoist_weights(lower_precision(region, target.precision), weights)
    if communicates(region) and (mesh := target.everywhere.mesh):
        target, region = target.everywhere, as_ranks(region, fed, len(request.fetches), mesh.size)
    elif target.mesh:
        region = as_one_program(region, fed)
    state = [] if weights else stored
    return Preparation(region, prelude, fed, state, graph.mutated_variables, graph.ties, target, rewrites, written)


def _suits_native_kernels(region: Region, request: Request) -> bool:
    """A training step has no packed weights, so XLA's products are as fast. It gains on images, or if it is padded."""
    gradients = [op.rule for op in region.walk() if op.name.endswith("_grad")]
    has_images = any(isinstance(rule.layout, ChannelsLast) for rule in gradients)
    return not gradients or has_images or request.prefers_native or takes_any_length(region)
