"""A digest of what a region computes, whatever its values are called."""

import hashlib
import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from jaxexec._core.ir import Origin, Region, Value


def fingerprint(region: Region, extra: tuple[Any, ...] = ()) -> str:
    """`extra` may refer to the region's values."""
    numbers: dict[Value, int] = {}

    def spell(item: Any) -> Any:
        if isinstance(item, Value):
            return f"%{numbers.setdefault(item, len(numbers))}".encode()
        if isinstance(item, tuple):
            return tuple(map(spell, item))
        if isinstance(item, np.ndarray):
            return [item.dtype.name, item.shape, item.tobytes()]
        if isinstance(item, Region):
            params = spell(item.params)
            # The origin seeds an op's random stream, and stands in the messages of its checks.
            ops = [(op.name, op.origin, spell(tuple(op.args.items())), spell(op.results)) for op in item.ops]
            return [params, ops, spell(item.results)]
        return item

    return hashlib.sha256(repr((spell(region), spell(extra))).encode()).hexdigest()


def recipes(region: Region) -> dict[Value, tuple[str, tuple[Value, ...]]]:
    """For each result, a digest of how it is computed, wherever its ops stand, and the params that it comes from."""
    found: dict[Value, tuple[str, tuple[Value, ...]]] = {param: (param.name, (param,)) for param in region.params}
    for op in region.ops:
        digests, params = zip(*(found[value] for value in op.operands))
        call = fingerprint(Region(op.operands, (replace(op, results=(), origin=Origin("")),), ()), digests)
        sources = tuple(dict.fromkeys(itertools.chain(*params)))
        for output, group in enumerate(op.results):
            found.update({value: (f"{call} {output} {item}", sources) for item, value in enumerate(group) if value})
    return {result: found[result] for result in region.results}
