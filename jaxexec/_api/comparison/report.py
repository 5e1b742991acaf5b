"""How two sets of results differ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxexec._api import markup
from jaxexec._api.plan import Product
from jaxexec._core.text import escaped
from jaxexec._core.values import Ragged, dense

TOLERANCES = {
    "bfloat16": 3e-2,
    "float16": 1e-2,
    "float32": 1e-4,
    "complex64": 1e-4,
    "float64": 1e-6,
    "complex128": 1e-6,
}
HUGE = 1e30  # a stand-in for infinity, as in an attention mask, sets no scale


@dataclass(frozen=True)
class Difference:
    """A variable's largest absolute `error`, the `bound` that is allowed, and what else differs, if anything."""

    name: str
    error: float
    bound: float = 0.0
    problem: str = ""

    @property
    def ok(self) -> bool:
        """Whether the two agree."""
        return self.error <= self.bound

    def __str__(self) -> str:
        return escaped(f"{self.name}: {self.problem or f'largest error {self.error:.2g}, allowed {self.bound:.2g}'}")


@dataclass(frozen=True)
class Mismatch:
    """An op whose inputs agree and whose result does not: its `type` in the file, where it stands, and how."""

    type: str
    block: int
    index: int
    difference: Difference

    def __str__(self) -> str:
        return f"{escaped(self.type)} (block {self.block}, op {self.index}) writes {self.difference}"


@dataclass(frozen=True)
class Cost:
    """How far the outputs move if only this `product` is narrowed: the root mean square, over their spread."""

    product: Product
    error: float

    def __str__(self) -> str:
        return f"{self.product} costs {self.error:.2g}"


@dataclass(frozen=True, repr=False)
class Report:
    """`outputs` has each variable's `Difference`, and `seconds` each side's time for a run that compiles nothing.

    Below float32, `costliest` names the products where the precision costs most, the worst first.
    """

    outputs: dict[str, Difference]
    seconds: dict[str, float]
    first_mismatch: Mismatch | None
    costliest: Sequence[Cost] = ()

    @property
    def ok(self) -> bool:
        """Whether every variable agrees."""
        return all(found.ok for found in self.outputs.values())

    def __bool__(self) -> bool:
        return self.ok

    def _headline(self) -> str:
        return f"{' and '.join(self.seconds)} {'agree' if self.ok else 'DIFFER'}"

    def _notes(self) -> list[str]:
        times = ", ".join(f"{side} {seconds * 1000:.2f} ms" for side, seconds in self.seconds.items())
        return [
            times,
            *[f"first mismatch: {self.first_mismatch}"] * bool(self.first_mismatch),
            *map(str, self.costliest),
        ]

    def _worst_first(self) -> list[Difference]:
        return sorted(self.outputs.values(), key=lambda found: found.ok)

    def __repr__(self) -> str:
        lines = [f"  {'ok   ' if found.ok else 'WRONG'} {found}" for found in self._worst_first()]
        return "\n".join([self._headline(), *lines, *self._notes()])

    def _repr_html_(self) -> str:
        rows = [
            (found.name, f"{found.error:.2g}", f"{found.bound:.2g}", "ok" if found.ok else found.problem or "too large")
            for found in self._worst_first()
        ]
        table = markup.table(("variable", "largest error", "allowed", "verdict"), rows)
        return markup.card(self._headline(), table, *map(markup.note, self._notes()), tone="good" if self else "bad")


def differences(
    names: Sequence[str], got: Sequence[Any], wanted: Sequence[Any], tolerance: float | None
) -> dict[str, Difference]:
    return {name: _difference(name, one, other, tolerance) for name, one, other in zip(names, got, wanted, strict=True)}


def _difference(name: str, got: Any, wanted: Any, tolerance: float | None) -> Difference:
    def unlike(what: str, one: Any, other: Any) -> Difference:
        return Difference(name, math.inf, problem=f"{what} {one!s:.80}, where the reference has {other!s:.80}")

    if isinstance(got, list) and isinstance(wanted, list):  # tensor arrays, or strings
        if len(got) != len(wanted):
            return unlike("length", len(got), len(wanted))
        items = [_difference(name, one, other, tolerance) for one, other in zip(got, wanted)]
        return max(items, key=lambda item: (not item.ok, item.error), default=Difference(name, 0.0))
    lods = [[level.tolist() for level in x.offsets] if isinstance(x, Ragged) else [] for x in (got, wanted)]
    got, wanted = dense(got), dense(wanted)
    if not isinstance(got, np.ndarray) or not isinstance(wanted, np.ndarray):
        # A tape or a reader has no values to compare.
        is_plain = isinstance(wanted, str | dict)
        same = type(got) is type(wanted) and (not is_plain or got == wanted)
        return Difference(name, 0.0) if same else unlike("value", got, wanted)
    for what, pair in {"shape": (got.shape, wanted.shape), "dtype": (got.dtype, wanted.dtype), "LoD": lods}.items():
        if pair[0] != pair[1]:
            return unlike(what, *pair)
    if not jax.dtypes.issubdtype(wanted.dtype, np.inexact):
        apart = got != wanted
        return Difference(name, float(abs(got[apart].astype(object) - wanted[apart].astype(object)).max(initial=0)))
    floor = TOLERANCES.get(wanted.dtype.name, 0.0)
    got, wanted = (x.astype(np.result_type(x, np.float64)).ravel() for x in (got, wanted))
    with np.errstate(all="ignore"):
        sizes, errors = abs(wanted), abs(got - wanted)
        same = (got == wanted) | (np.isnan(got) & np.isnan(wanted)) | ((sizes >= HUGE) & (errors < floor * sizes))
    if (count := np.count_nonzero(~same & ~np.isfinite(errors))) > 0:
        return Difference(name, math.inf, problem=f"{count} of {got.size} values are NaN or infinite on one side only")
    scale = sizes[sizes < HUGE].max(initial=0) + 1e-3  # so that noise around zero passes
    return Difference(
        name, float(errors[~same].max(initial=0)), float((floor if tolerance is None else tolerance) * scale)
    )


def float_errors(got: np.ndarray, wanted: np.ndarray) -> tuple[float, float]:
    """The root mean square of the difference over the spread of `wanted`, and the largest difference.

    The spread is the standard deviation, or the magnitude of a constant. NaN is equal to NaN.
    """
    got, wanted = (array.ravel().astype(np.promote_types(array.dtype, np.float64)) for array in (got, wanted))
    with np.errstate(all="ignore"):
        errors = np.where((got == wanted) | (np.isnan(got) & np.isnan(wanted)), 0, np.abs(got - wanted))
        finite = wanted[np.isfinite(wanted)]
        spread = (finite.std() or abs(finite[0])) if finite.size else 0
        return np.sqrt(np.mean(errors**2)) / spread if errors.any() else 0.0, errors.max()
