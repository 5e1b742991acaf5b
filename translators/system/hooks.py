"""The host step through which a hook sees values, and may replace them. `passes/hooking.py` puts it in."""

from collections.abc import Sequence
from typing import Any

from jaxexec.rules import rule


@rule("hook.call", host="a hook watches it", opaque=True, effect=True, identity="values")
def call_hook(values: Sequence[Any], *, function: Any) -> list[Any]:
    return list(function(values))
