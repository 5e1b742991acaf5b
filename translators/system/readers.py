"""Ops that take from the world around the program."""

from collections.abc import Sequence
from typing import Any

from jaxexec._core.place import CPUPlace, places
from jaxexec._core.values import PlaceList
from jaxexec.rules import OpError, rule


@rule("read", host="it takes the next batch from a reader", opaque=True, effect=True)
def read(batch: Sequence[Any] | None = None, *, reader: str) -> list[Any]:
    """The host interpreter supplies `batch`."""
    if batch is None:
        raise OpError(f"only an Executor can read from {reader!r}. Feed the variables that it writes instead.")
    return list(batch)


@rule("get_places", host="a list of places lives on the host")
def get_places(*, device_count: int = 0, device_type: str = "AUTO") -> PlaceList:
    found = [
        place for place in places() if device_type == "AUTO" or (place.platform == "cpu") == (device_type == "CPU")
    ]
    if device_type == "CPU" or (found and found[0].platform == "cpu"):  # Paddle repeats its one CPU place
        return PlaceList((CPUPlace(),) * (device_count or 1))
    if len(found) < max(device_count, 1):
        raise OpError(f"it asks for {device_count or 'all'} {device_type} places, and there are {len(found)}")
    return PlaceList(tuple(found[: device_count or None]))
