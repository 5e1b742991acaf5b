"""Taking the optimizer's ops out of a training step, and running them as one call that writes the variables in place.

The call is given a table of addresses (`csrc/update.h`), so there is nothing to trace or to compile.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxexec._backends.cpu_native.averages import Average, averages_in
from jaxexec._backends.cpu_native.conditional_updates import unconditional
from jaxexec._backends.cpu_native.library import library
from jaxexec._backends.cpu_native.optimizers import FORMULAS, VISITS, Formula, formulas_of, is_float_tensor, replaced_by
from jaxexec._backends.cpu_native.sparse_gradients import SPARSE_LOOKUP
from jaxexec._core.ir import Op, Origin, Region, Value, type_of, values_in
from jaxexec._core.values import Ragged, SelectedRows, Structured, address_of, dense, kind_of
from jaxexec._core.vartype import VarType
from jaxexec.errors import OpError

MAX_STATE, MAX_POWERS, MAX_NUMBERS = 4, 2, 9  # the fields of an `Update`
_FLOAT, _WORD = np.dtype(np.float32), np.dtype(np.int64)


class _Gradient(NamedTuple):
    origin: Origin
    place: int  # among the operands
    ids: int | None  # the place of an embedding's ids, if the operand is the gradient of their rows
    shape: tuple[int, ...]  # of the parameter
    size: int
    may_be_sparse: bool


def updates_in(region: Region, replaced: Mapping[Value, Value]) -> "Updates | None":
    """`replaced` maps each result that is the new value of one variable to the param with its old value."""
    flat, skips = unconditional(region)
    found = _updates_in(flat, replaced, skips)
    if skips and not (found and found.ops.issuperset(skips)):  # no rule would skip the others
        return _updates_in(region, replaced, {})
    return found


def _updates_in(region: Region, replaced: Mapping[Value, Value], skips: Mapping[Op, Value]) -> "Updates | None":
    formulas = {op: found for op in region.ops if (found := formulas_of(op))}
    for op, skip in skips.items():
        formulas[op] = [one._replace(skip=skip) for one in formulas[op] if one.skip is None]
    averages = list(averages_in(region, replaced))
    averaging = {op for average in averages for op in average.ops}
    read = Counter(value for op in region.ops if op not in averaging for value in op.operands)
    weights = list(values_in(tuple(weight for average in averages for weight in average.weights)))
    read.update(weights)
    shared = {value for found in formulas.values() for one in found for value in _only_read(one)}.union(weights)

    def is_in_place(op: Op) -> bool:
        olds, written = replaced_by(op), [value for one in formulas[op] for value in _written(one)]
        return (
            all(new not in read and replaced.get(new) is olds.get(new, ()) for new in op.outputs)
            and all(map(is_float_tensor, olds.values()))
            and Counter(written) <= Counter(olds.values())
            and shared.isdisjoint(written)
            and all(map(_is_sound, formulas[op]))
        )

    taken = {op: found for op, found in formulas.items() if found and is_in_place(op)}
    updated = {new for op in taken for new in op.outputs}
    others = (op for op in region.ops if op not in taken and not replaced.keys().isdisjoint(op.outputs))
    # XLA updates a few rows of a table without copying it only if the step donates its variables.
    is_sparse = any(value.type.kind == VarType.SELECTED_ROWS for op in others for value in op.operands)
    read.update(values_in(region.results))
    lookups = {op.result: op for op in region.ops if SPARSE_LOOKUP(op) and read[op.result] == 1}  # type: ignore[index]
    if not taken or is_sparse:
        return None
    return Updates(region, taken, lookups, [average for average in averages if average.source in updated])


def _written(formula: Formula) -> list[Value]:
    return [item for item in (*formula.state, *formula.powers) if isinstance(item, Value)]


def _only_read(formula: Formula) -> list[Value]:
    numbers = set(values_in(tuple(formula.numbers))).difference(values_in(tuple(formula.powers)))
    return [*numbers, *values_in((formula.grad, formula.skip))]


def _is_sound(formula: Formula) -> bool:
    """Whether the kernel would stay within its variables. The rule reports what is wrong with the others."""
    return (
        all(isinstance(item, Value) for item in (*formula.state, *formula.powers))
        and len({value.type.shape for value in formula.state}) == 1
        and all(math.prod(value.type.shape) == 1 for value in formula.powers)
        and (formula.name != "lamb" or type_of(formula.grad).kind == VarType.DENSE_TENSOR)  # its rule takes rows too
        and all(isinstance(item, Value) or np.size(item) == 1 for item in (*formula.numbers, formula.skip))
    )


class Updates:
    """The interface is `InPlace`'s. A sparse gradient of an embedding is taken too: it is just the ids and the rows."""

    def __init__(
        self,
        region: Region,
        formulas: Mapping[Op, Sequence[Formula]],
        lookups: Mapping[Any, Op],
        averages: Sequence[Average],
    ) -> None:
        self.region, self.ops = region, set(formulas)
        self.written = {new: old for op in formulas for new, old in replaced_by(op).items()}
        self.operands: list[Any] = []
        self._gradients: list[_Gradient] = []
        self._numbers: list[tuple[Origin, int]] = []  # the operands that are one number each
        rows = [(op.origin, one) for op, found in formulas.items() for one in found]
        for origin, formula in rows:
            self._add_gradient(origin, formula, lookups.get(formula.grad) if isinstance(formula.grad, Value) else None)
        for average in averages:  # its gradient is the parameter
            self.ops.update(average.ops)
            self.written[average.new] = average.old
            formula = Formula("average", self.written[average.source], [average.old], average.weights)
            rows.append((average.ops[0].origin, formula))

        # A call's words are the variables' addresses, three for each gradient, the numbers' addresses, and `_fixed`.
        words = {old: number for number, old in enumerate(self.written.values())}
        first_number = len(words) + 3 * len(self._gradients)
        constants: dict[float, int] = {}
        for origin, formula in rows:
            for item in *formula.numbers, formula.skip:
                if isinstance(item, Value) and item not in words:
                    words[item] = first_number + len(self._numbers)
                    self._numbers.append((origin, self._operand(item)))
                elif not isinstance(item, Value | None):
                    constants.setdefault(_number(item), len(constants))
        self._constants = np.array(list(constants), _FLOAT)
        start, first_fixed, fixed = self._constants.ctypes.data, first_number + len(self._numbers), dict[int, int]()

        def word(content: int) -> int:
            return first_fixed + fixed.setdefault(content, len(fixed))

        def address(item: Any) -> int:
            if isinstance(item, Value):
                return words[item]
            return word(0 if item is None else start + _FLOAT.itemsize * constants[_number(item)])

        def addresses(items: Sequence[Any], length: int) -> list[int]:
            return [*map(address, items), *[word(0)] * (length - len(items))]

        def gradient(number: int, formula: Formula) -> Sequence[int]:
            first = len(self.written) + 3 * number
            return (
                range(first, first + 3) if number < len(self._gradients) else [words[formula.grad], word(0), word(-1)]
            )

        self._table = np.array(
            [
                [
                    word(FORMULAS.index(formula.name)),
                    word(VISITS.index(formula.visits or "all")),
                    word(math.prod(formula.state[0].type.shape)),
                    word(math.prod(formula.state[0].type.shape[:1])),
                    *addresses(formula.state, MAX_STATE),
                    *addresses(formula.powers, MAX_POWERS),
                    *addresses(formula.numbers, MAX_NUMBERS),
                    address(formula.skip),
                    *gradient(number, formula),
                    word(0),
                ]
                for number, (_, formula) in enumerate(rows)
            ]
        )
        self._fixed = list(fixed)

    def _operand(self, item: Any) -> int:
        self.operands.append(item)
        return len(self.operands) - 1

    def _add_gradient(self, origin: Origin, formula: Formula, lookup: Op | None) -> None:
        shape, may_be_sparse = formula.state[0].type.shape, bool(formula.visits)
        if lookup and lookup["weight"] is formula.state[0]:
            self.ops.add(lookup)
            place, ids = self._operand(lookup["out_grad"]), self._operand(lookup["x"])
        else:
            place, ids = self._operand(formula.grad), None
        self._gradients.append(_Gradient(origin, place, ids, shape, math.prod(shape), may_be_sparse and bool(shape)))

    def bind(self, operands: Sequence[Any], control: int) -> Callable[[Sequence[int]], None]:
        held: list[np.ndarray] = []  # the operands that had to be converted
        words = [word for gradient in self._gradients for word in _words_of(gradient, operands, held)]
        for origin, place in self._numbers:
            number = _tensor(origin, operands[place])
            if number.size != 1:
                raise OpError(f"{origin}: it takes one number where it was given the shape {list(number.shape)}")
            words.append(_address(number, _FLOAT, held))

        def update(variables: Sequence[int], _alive: object = (operands, held)) -> None:
            library().update(np.array([*variables, *words, *self._fixed], _WORD)[self._table], control)

        return update


def _number(constant: Any) -> float:
    return float(constant.item() if isinstance(constant, np.ndarray) else constant)


def _words_of(gradient: _Gradient, operands: Sequence[Any], held: list[np.ndarray]) -> tuple[int, int, int]:
    """The address of its values, that of its rows, and their number."""
    given, origin, shape = operands[gradient.place], gradient.origin, gradient.shape
    if gradient.ids is not None:
        rows, values = dense(ids := operands[gradient.ids]), _tensor(origin, given)
        used = int(ids.offsets[-1][-1]) * math.prod(rows.shape[1:]) if isinstance(ids, Ragged) else rows.size
    elif isinstance(given, SelectedRows):
        rows, values, used = given.rows, given.values, given.rows.size
    elif (values := _tensor(origin, given)).size == gradient.size:
        return _address(values, _FLOAT, held), 0, -1
    else:
        raise OpError(f"{origin}: its gradient has the shape {list(values.shape)}, and its parameter {list(shape)}")
    if not gradient.may_be_sparse:
        raise OpError(f"{origin}: it takes no sparse gradient. Build the embedding with sparse=False")
    if values.size != rows.size * (gradient.size // shape[0]):
        raise OpError(
            f"{origin}: its gradient has {rows.size} rows in the shape {list(values.shape)}, "
            f"and its parameter the shape {list(shape)}"
        )
    return _address(values, _FLOAT, held), _address(rows, _WORD, held), min(used, rows.size)


def _tensor(origin: Origin, value: Any) -> Any:
    if value is None or isinstance(array := dense(value), Structured):
        given = "nothing" if value is None else f"a {kind_of(value).name}"
        raise OpError(f"{origin}: it takes a tensor, and was given {given}")
    return array


def _address(array: Any, dtype: np.dtype[Any], held: list[np.ndarray]) -> int:
    """Of the elements of a finished array, one after another and in that type."""
    if not isinstance(array, np.ndarray | np.generic) and array.dtype == dtype:
        return int(array.unsafe_buffer_pointer())
    plain = np.asarray(array, dtype, order="C")
    held.append(plain := plain if plain.flags.aligned else plain.copy())
    return address_of(plain)
