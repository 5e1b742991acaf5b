"""Pieces of HTML for notebooks. Text is escaped here, and colours are tints that suit light and dark themes alike."""

import html
from collections.abc import Iterable, Sequence
from typing import Any

from jaxexec._core.text import escaped

MAX_ROWS = 12  # the rest of a table is folded away
TONES = {"plain": "#888888", "good": "#2e9e5b", "bad": "#e5484d", "compiled": "#3b82f6", "host": "#f08c00"}
_CELL = "padding:2px 14px 2px 0;text-align:left;vertical-align:top"


def escape(text: str) -> str:
    return html.escape(escaped(text))


def card(title: str, *parts: str, tone: str = "plain") -> str:
    """A title over parts that are HTML already. Styles are inline, since some viewers drop style sheets."""
    style = f"border-left:4px solid {TONES[tone]};padding:2px 12px;margin:4px 0;max-width:60em;font:13px/1.5 sans-serif"
    return f'<div style="{style}"><b>{escape(title)}</b>{"".join(parts)}</div>'


def note(text: str) -> str:
    return f'<div style="margin-top:4px;overflow-wrap:anywhere">{escape(text)}</div>'


def folded(summary: str, part: str) -> str:
    return f'<details><summary style="cursor:pointer;display:list-item">{escape(summary)}</summary>{part}</details>'


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def line(cells: Sequence[Any], tag: str, style: str) -> str:
        inner = "".join(f'<{tag} style="{_CELL};{style}">{escape(str(cell))}</{tag}>' for cell in cells)
        return f'<tr style="background:none">{inner}</tr>'

    def whole(some: Sequence[Sequence[Any]]) -> str:
        head = line(header, "th", f"border-bottom:1px solid {TONES['plain']}")
        body = "".join(line(row, "td", "font-family:monospace") for row in some)
        return f'<table style="border-collapse:collapse;margin:6px 0;color:inherit;font-size:12px">{head}{body}</table>'

    first, rest = (listed := list(rows))[:MAX_ROWS], listed[MAX_ROWS:]
    return (whole(first) if first else "") + (folded(f"{len(rest)} more", whole(rest)) if rest else "")


def box(title: str, text: str, *parts: str, tone: str, weight: float = 0) -> str:
    """An item of a `flow`. It takes spare width in proportion to `weight`."""
    colour, border = TONES[tone], "dashed" if tone == "host" else "solid"
    fill = "none" if parts else f"{colour}26"  # one tint over another would be grey
    style = f"flex:{weight:.2f} 1 auto;border:1px {border} {colour};background:{fill};border-radius:5px;padding:3px 8px"
    heading = f'<b>{escape(title)}</b><div style="font-size:11px;overflow-wrap:anywhere">{escape(text)}</div>'
    return f'<div style="{style}">{heading}{"".join(parts)}</div>'


def flow(boxes: Iterable[str]) -> str:
    """Boxes in reading order, with arrows between them."""
    inner = '<span style="align-self:center">&rarr;</span>'.join(boxes)
    return f'<div style="display:flex;flex-wrap:wrap;gap:4px;margin:6px 0">{inner}</div>'
