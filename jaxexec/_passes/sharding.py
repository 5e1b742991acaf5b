"""Sharding a program over several places."""

from collections.abc import Collection
from dataclasses import replace

from jaxexec._core.ir import Op, Origin, Region, Value, substitute
from jaxexec._core.registry import builtin
from jaxexec._passes.partition import Hosted, partition
from jaxexec.errors import PlaceError


def communicates(region: Region) -> bool:
    return any(op.rule.collective for op in region.walk())


def split_inputs(region: Region) -> set[Value]:
    """The values that a spread region wants laid out across the places."""
    found = [op.args["x"] for op in region.ops if op.name == "places.split"]
    return {*found, *(value for op in region.ops if op.name == "places.ranks" for value in op.args["feeds"])}


def _batches(region: Region, fed: Collection[Value]) -> tuple[tuple[Op, ...], Region]:
    """The ops that read batches, and the rest as a function of the feeds and those batches."""
    reads = tuple(op for op in region.ops if op.name == "read")
    params = (*fed, *(value for op in reads for value in op.outputs))
    return reads, Region(params, tuple(op for op in region.ops if op.name != "read"), region.results)


def as_one_program(region: Region, fed: Collection[Value]) -> Region:
    """Without communication ops, XLA splits the work and keeps the results of one place."""
    reads, body = _batches(region, fed)
    parts = {value: Value(value.name, value.type) for value in body.params}
    marks = [Op(builtin("places.split"), {"x": value}, ((part,),), Origin("feed")) for value, part in parts.items()]
    inner = substitute(replace(body, params=()), parts)
    return Region(region.params, (*reads, *marks, *inner.ops), inner.results)


def as_ranks(region: Region, fed: Collection[Value], fetches: int, ranks: int) -> Region:
    """With them, each place runs the whole program as one rank."""
    reads, body = _batches(region, fed)
    for op in body.walk():
        if op.origin.type.startswith("sync_batch_norm") and op.name != "batch_norm_inference":
            raise PlaceError(
                f"{op.origin} would use only its own rank's statistics. Use batch_norm, or take the communication "
                "ops out: the places then share the statistics of the whole batch."
            )
    for step in partition(body, {}):
        if isinstance(step, Hosted):
            raise PlaceError(
                f"a program with communication ops runs on several places only if XLA can compile it whole, but "
                f"{step.op.origin} needs the host: {step.reason}. Take that op out, or run on one place."
            )
    results = tuple(Value(getattr(result, "name", "constant")) for result in region.results)
    whole = replace(body, params=body.params + body.captures)
    args = {"feeds": body.params, "stored": body.captures, "body": whole, "fetches": fetches, "ranks": ranks}
    return Region(region.params, (*reads, Op(builtin("places.ranks"), args, (results,), Origin("ranks"))), results)
