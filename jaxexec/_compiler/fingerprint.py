"""A digest of what a region computes, whatever its values are called."""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxexec._core.ir import Region, Value

_PLAIN = {bool, int, float, str, type(None)}


def fingerprint(region: Region, extra: tuple[Any, ...] = ()) -> str:
    """`extra` may refer to the region's values."""
    numbers: dict[Value, int] = {}
    return _digest((region, extra), lambda value: numbers.setdefault(value, len(numbers)))


def recipes(region: Region) -> dict[Value, tuple[str, tuple[Value, ...]]]:
    """For each result, a digest of how it is computed, wherever its ops stand, and the params that it comes from."""
    digests = {param: param.name for param in region.params}
    sources: dict[Value, tuple[Value, ...]] = {param: (param,) for param in region.params}
    for op in region.ops:
        call = _digest((op.name, *op.args, *op.args.values()), digests.__getitem__)
        params = tuple(dict.fromkeys(param for value in op.operands for param in sources[value]))
        for output, group in enumerate(op.results):
            for item, value in enumerate(group):
                if value:
                    digests[value], sources[value] = f"{call} {output} {item}", params
    return {result: (digests[result], sources[result]) for result in region.results}


def _digest(whole: Any, name_of: Callable[[Value], int | str]) -> str:
    def spell(item: Any) -> Any:
        """A value is spelled as a set, which no argument is."""
        if isinstance(item, Value):
            return {name_of(item)}
        if isinstance(item, tuple):
            return tuple([one if type(one) in _PLAIN else spell(one) for one in item])
        if isinstance(item, np.ndarray):
            return [item.dtype.type, item.shape, item.tobytes().hex()]
        if isinstance(item, Region):
            params = spell(item.params)
            # The origin seeds an op's random stream, and stands in the messages of its checks.
            ops = [(op.name, op.origin, *op.args, spell((*op.args.values(), *op.results))) for op in item.ops]
            return [params, ops, spell(item.results)]
        return item

    return hashlib.sha256(repr(spell(whole)).encode()).hexdigest()
