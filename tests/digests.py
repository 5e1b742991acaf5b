"""A digest of each row as it was recorded, so that a row that was edited since then fails. Needs only NumPy.

It covers the row's inputs, the syntax of its functions, and all in `rows/` that those use. It ignores layout, comments
and docstrings, and is the same in every release of Python.
"""

import ast
import functools
import hashlib
import json
import types
from collections import defaultdict
from pathlib import Path

import numpy as np
from table import HERE

FOLDER = HERE / "recorded" / "digests"


def of(row):
    recorded = (row.build, row.inputs, row.grad, row.steps, row.oracle)
    return hashlib.sha256(_text(recorded, ()).encode()).hexdigest()[:10]


def load(family, form):
    path = FOLDER / f"{family}.{form}.json"
    return json.loads(path.read_text("utf8")) if path.exists() else {}


def save(family, form, digests):
    (FOLDER / f"{family}.{form}.json").write_text(json.dumps(digests, indent=0, sort_keys=True) + "\n", "utf8")


def _text(value, callers):
    def all_of(items):
        return "(" + ",".join(filter(None, (_text(item, callers) for item in items))) + ")"

    match value:
        case float() | complex():
            return f"{value:.4g}"  # the last bits of a computed input depend on the machine
        case np.ndarray() | np.generic():
            return f"{value.dtype}{value.shape}{all_of(value.ravel().tolist())}"
        case None | int() | str() | bytes() | slice() | range() | np.dtype() | types.EllipsisType():
            return repr(value)
        case list() | tuple():
            return all_of(value)
        case set() | frozenset():
            return all_of(sorted(value))
        case dict():
            return all_of(value.items())
        case functools.partial():
            return all_of([value.func, value.args, value.keywords])
        case types.FunctionType() if value not in callers and Path(value.__code__.co_filename).parent.parent == HERE:
            return _function(value, (*callers, value))
        case ast.Expr(value=ast.Constant()):
            return ""
        case ast.AST():
            fields = [item for _, item in ast.iter_fields(value) if item is not None and item != []]
            return type(value).__name__ + all_of(fields)
    return getattr(value, "__name__", None) or type(value).__name__ + _text(getattr(value, "__dict__", {}), callers)


def _function(function, callers):
    code = function.__code__
    nodes = _definitions(code.co_filename)[code.co_firstlineno]
    names = sorted({node.id for root in nodes for node in ast.walk(root) if isinstance(node, ast.Name)} - {"ROWS"})
    cells = {name: cell.cell_contents for name, cell in zip(code.co_freevars, function.__closure__ or ())}
    used = {name: function.__globals__[name] for name in names if name in function.__globals__} | cells
    return _text([nodes, sorted(used.items()), function.__defaults__, function.__kwdefaults__], callers)


@functools.cache
def _definitions(path):
    """The functions of a file, by their first line."""
    found = defaultdict(list)
    for node in ast.walk(ast.parse(Path(path).read_text("utf8"))):
        if isinstance(node, ast.Lambda | ast.FunctionDef):
            found[min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])].append(node)
    return found
