"""How a notebook shows a program, a model and a plan."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxexec._api import markup
from jaxexec._core.text import counted
from jaxexec._formats.saved_model import stored_variables
from jaxexec._formats.source import Source

MAX_BOXES = 24  # in one flow; the rest is folded away
MAX_KINDS = 4  # op types named in one box


def program_html(title: str, source: Source, outputs: Sequence[str], *notes: str) -> str:
    declared = source.declarations()

    def variables(role: str, names: Iterable[str]) -> list[tuple[Any, ...]]:
        return [(role, name, declared[source.aliases.get(name, name)].type) for name in names]

    weights = [(found.name, found.type) for found in stored_variables(source)]
    numbers = sum(abs(math.prod(kind.shape)) for _, kind in weights if kind.shape is not None)
    counts = Counter(op.type for op in source.ops())
    return markup.card(
        title,
        *map(markup.note, notes),
        markup.table(("", "name", "type"), variables("input", source.feeds) + variables("output", outputs)),
        markup.table(("op", "count"), counts.most_common()),
        markup.folded(f"{len(weights)} weights, {numbers:,} numbers", markup.table(("name", "type"), weights)),
    )


def plan_html(title: str, steps: Sequence[Any], segments: Sequence[Any], hosted: Sequence[Any]) -> str:
    """A segment is one box however many ops it has, and so is a run of host steps."""
    numbers = {segment: number for number, segment in enumerate(segments)}
    reasons = Counter((step.type, step.reason) for step in hosted)
    rows = [(numbers[segment], segment) for segment in segments]
    return markup.card(
        title,
        _picture(steps, numbers),
        markup.table(("host op", "count", "why"), [(kind, count, why) for (kind, why), count in reasons.items()]),
        markup.folded("segments", markup.table(("segment", "ops and build times"), rows)) if rows else "",
    )


def profile_html(rows: Sequence[Sequence[str]]) -> str:
    return markup.card("Profile of one call", markup.table(("ms", "share", "op", "why no kernel"), rows))


def _picture(steps: Sequence[Any], numbers: Mapping[Any, int]) -> str:
    boxes = []
    for alone, group in itertools.groupby(steps, lambda step: step if step in numbers or step.blocks else None):
        if alone is None:
            kinds = [step.type for step in group]
            boxes.append(markup.box(f"host: {counted(kinds, 'op')}", _kinds(kinds), tone="host"))
        elif alone in numbers:
            title = f"compiled segment {numbers[alone]}: {counted(alone.ops, 'op')}"
            boxes.append(markup.box(title, _kinds(alone.ops), tone="compiled", weight=len(alone.ops) ** 0.5))
        else:
            inner = [_picture(block, numbers) for block in alone.blocks]
            boxes.append(markup.box(f"host: {alone.type}", alone.reason, *inner, tone="host", weight=1))
    first, rest = boxes[:MAX_BOXES], boxes[MAX_BOXES:]
    return markup.flow(first) + (markup.folded(f"{len(rest)} more steps", markup.flow(rest)) if rest else "")


def _kinds(kinds: Sequence[str]) -> str:
    counts = Counter(kinds).most_common()
    named = [f"{count} {kind}" if count > 1 else kind for kind, count in counts[:MAX_KINDS]]
    return ", ".join(named + ["..."] * (len(counts) > MAX_KINDS))
