"""Passes, the compiler and the runtime ask an op what it is, and keep no lists of names."""

import ast
from pathlib import Path

import pytest

import jaxexec
from jaxexec._core.registry import rules

PACKAGE = Path(jaxexec.__file__).parent


def words_of(node):
    """The strings that a literal collection, or a string that is split, holds."""
    match node:
        case ast.Set(items) | ast.List(items) | ast.Tuple(items) | ast.Dict(items):
            return [item.value for item in items if isinstance(item, ast.Constant)]
        case ast.Call(ast.Attribute(ast.Constant(str(text)), "split")):
            return text.replace(",", " ").split()
    return []


def tables_in(source):
    """Collections in which at least two strings, and most of them, name ops. Some operands are named as ops are."""
    for node in ast.walk(ast.parse(source)):
        words = words_of(node)
        names = [word for word in words if word in rules()]
        if len(names) > max(1, len(words) / 2):
            yield node.lineno, names


@pytest.mark.parametrize("folder", ["_passes", "_compiler", "_runtime"])
def test_no_file_holds_a_table_of_op_names(folder):
    found = {path.name: list(tables_in(path.read_text("utf8"))) for path in (PACKAGE / folder).rglob("*.py")}
    assert found and not {name: tables for name, tables in found.items() if tables}, "declare a trait in `@rule`"


@pytest.mark.parametrize(
    "source", ['{"conv2d", "relu"}', '{"conv2d": 1, "relu": 2}', 'x in ("conv2d", "relu")', '"conv2d relu".split()']
)
def test_the_check_finds_a_table(source):
    assert list(tables_in(source)) == [(1, ["conv2d", "relu"])]
