"""Ops with which a program checks and shows its own values."""

import sys
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxexec._core.text import escaped, escaped_lines
from jaxexec.rules import Array, OpError, Ragged, check, dense, is_traced, rule


def _first(x: Array, count: int) -> str:
    return "[" + " ".join(map(str, np.asarray(x).ravel()[: None if count < 0 else count])) + "]"


@rule("assert", light=True, effect=True)
def assert_(cond: Array, data: Sequence[Array], *, summarize: int = -1) -> tuple[()]:
    if cond.size != 1:
        raise OpError(f"its condition must have one element, not {cond.size}")
    shown = "".join(f" Data: {_first(x, summarize)}." for x in data if not is_traced(x))
    check(cond, f"the program's assertion does not hold.{shown}")
    return ()


@rule("check_numerics", outputs=("stats", "values"), effect=True, lod=False)
def check_numerics(
    tensor: Array, *, op_type: str = "", var_name: str = "", check_nan_inf_level: int = 0
) -> tuple[Array, Array]:
    """The counts of NaNs, infinities and zeros; and the maximum, minimum and mean. Level 0 refuses the first two.

    As in Paddle, the maximum and minimum skip a NaN unless it comes first. Paddle's log line is not written.
    """
    x = tensor.ravel().astype(np.promote_types(tensor.dtype, np.float32))
    if check_nan_inf_level == 0:
        check(jnp.isfinite(x), f"there is a NaN or an infinity in {escaped(var_name)} of {escaped(op_type)}")
    counts = jnp.stack([found.sum(dtype=np.int64) for found in (jnp.isnan(x), jnp.isinf(x), x == 0)])
    if not x.size:
        return counts, np.zeros(3, np.float32)
    numbers = jnp.where(jnp.isnan(x), x[0], x)
    return counts, jnp.stack([numbers.max(), numbers.min(), (x / x.size).sum()]).astype(np.float32)


@rule("print", host="it writes to standard output", effect=True, identity="x")
def print_(
    x: Any,
    calls: Any,
    *,
    variable: str = "",
    first_n: int = -1,
    message: str = "",
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_layout: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "BOTH",
    is_forward: bool = True,
) -> Any:
    """`calls` is the op's own counter, which lasts from run to run."""
    if print_phase.upper() not in ("BOTH", "FORWARD" if is_forward else "BACKWARD") or 0 < first_n <= next(calls):
        return x
    data = dense(x)
    lod = [np.asarray(level).tolist() for level in x.offsets] if isinstance(x, Ragged) else []
    fields = {
        "message": escaped_lines(message),
        "lod": print_tensor_lod and str(lod),
        "shape": print_tensor_shape and str(list(data.shape)),
        "layout": print_tensor_layout and "NCHW",
        "dtype": print_tensor_type and str(data.dtype),
        "data": _first(data, summarize),
    }
    head = f"Variable: {escaped(variable)}\n" if print_tensor_name else ""
    sys.stdout.write(head + "".join(f"  - {name}: {text}\n" for name, text in fields.items() if text))
    return x
