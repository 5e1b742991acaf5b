"""The vocabulary of each family's `_legalize.py`, whose rows say how each op of a file becomes a call of a rule."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from jaxexec._core.ir import Origin, Problem, Type
from jaxexec._core.registry import OWN, Rule, import_translators, translator_modules
from jaxexec._formats.source import Declaration, Ref, Source, SourceBlock, SourceOp

COPY = "="  # the statement that gives the variables in `x` further names; it needs no op

Names = tuple[str | None, ...]


@dataclass(frozen=True, eq=False)
class Statement:
    """A call of a rule on named variables. An argument is a Ref, a constant, a tuple of those, or a Body."""

    rule: str
    args: dict[str, Any]
    outputs: list[Names]
    origin: Origin
    problem: Problem | None = None
    resolved: Rule | None = None  # for the op that the file names; one that a row adds always runs the built-in rule
    type: Type | None = None  # of its results, in place of what the file declares


@dataclass(frozen=True, eq=False)
class Body:
    """A bound sub-block. Whatever else it overwrites becomes the `state` of the op that runs it."""

    block: SourceBlock
    statements: list[Statement]
    params: tuple[str, ...] = ()
    results: tuple[str, ...] = ()


class Refusal(Exception):
    """Raised by an `adapt` function, with the reason, for a form of an op that is not supported."""


@dataclass
class Call:
    """An op on its way to a rule. An `adapt` function changes it in place."""

    op: SourceOp
    source: Source
    rule: str  # for a ProgramDesc grad op that shares its forward op's row, still the forward rule
    args: dict[str, Any]  # under the rule's names
    outputs: list[Names]  # in the rule's order
    bind_block: Callable[[SourceBlock], list[Statement]]
    declared: Mapping[str, Declaration]  # the program's variables
    gradient: bool = False  # a grad op is sharing its forward op's row; `outputs` is then empty
    before: list[Statement] = field(default_factory=list)
    after: list[Statement] = field(default_factory=list)

    @property
    def release(self) -> tuple[int, int]:
        """Of the Paddle that wrote the file."""
        return self.source.release

    def follow_release(self, **args: Any) -> None:
        """Give the rule arguments that choose between releases of Paddle. A user's own rule need not take them."""
        own = OWN.get(self.rule)
        self.args |= {name: arg for name, arg in args.items() if not own or name in own.params}

    def temporary(self) -> str:
        origin = self.op.origin
        return f"{origin.type}@{origin.block}.{origin.index}.{len(self.before)}.{len(self.after)}"

    def emit(self, rule: str, /, **args: Any) -> Ref:
        """Run another rule first, and return its result."""
        name = self.temporary()
        self.before.append(Statement(rule, args, [(name,)], self.op.origin))
        return Ref(name)


@dataclass(frozen=True)
class Row:
    rule: str
    outputs: tuple[str, ...] = ()
    operands: tuple[str, ...] = ()
    inplace: tuple[str, ...] = ()
    renames: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    ignore: frozenset[str] = frozenset()
    neutral: Mapping[str, Any] = field(default_factory=dict)
    fixed: Mapping[str, Any] = field(default_factory=dict)
    adapt: Callable[[Call], None] | None = None


def flat(slots: dict[str, Names]) -> Names:
    return tuple(name for names in slots.values() for name in names or (None,))


_ROWS: dict[tuple[str, str], Row] = {}


@cache
def rows() -> Mapping[tuple[str, str], Row]:
    """Every row, by format and op type."""
    import_translators(*(module for module in translator_modules() if "._legalize" in module))
    return _ROWS


def _add(form: str, types: str, rule: str, options: dict[str, Any], **words: str) -> None:
    fields: dict[str, Any] = {name: tuple(text.split()) for name, text in words.items()}
    fields |= {name: given for name in ("neutral", "fixed", "adapt") if (given := options.pop(name, None))}
    fields["ignore"] = frozenset(options.pop("ignore", "").split())
    for kind in types.split():
        if (form, kind) in _ROWS:
            raise ValueError(f"the {form} op {kind!r} has two rows")
        name = rule or (kind.removesuffix("_") if form == "pir" else kind)
        _ROWS[form, kind] = Row(name, renames={to: tuple(found.split()) for to, found in options.items()}, **fields)


def desc(types: str, rule: str = "", /, *, outputs: str = "", **options: Any) -> None:
    """The row of the ProgramDesc ops `types`, which also serves their `_grad` ops. Words are separated by spaces.

    An op needs a row only where its names differ from the rule's by more than snake case.

    outputs: the output slots, in the order of the rule's results. `XShape` needs no mention.
    ignore: slots and attributes that change no result.
    neutral: attributes that change no result while they have the given value.
    fixed: arguments that the op has no attribute for; an attribute that it does have wins.
    adapt: handles whatever a table cannot say.
    Any other option is a renaming: `parameter="Slot OtherSlot attribute"`. The first that is present wins.
    """
    _add("desc", types, rule, options, outputs=outputs)


def pir(types: str, rule: str = "", /, *, operands: str = "", inplace: str = "", **options: Any) -> None:
    """The row of PIR ops that differ from their rule. The row of `add` serves `add_` too, but not `add_grad`.

    operands: the operands' names, if they are not the rule's positional parameters.
    inplace: for each result of an op whose name ends in `_`, the operand that it overwrites, or `-`. By default the
        first result overwrites the first operand.
    The rest are as in `desc`.
    """
    _add("pir", types, rule, options, operands=operands, inplace=inplace)
