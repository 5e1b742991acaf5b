"""Write the generated parts of docs/ops.md from the registry, the legalizing tables and the tests.

python tests/ops_page.py
"""

import ast
import functools
import re
from collections import defaultdict

import table

from jaxexec._core.registry import rules
from jaxexec._formats.linking import LinkingBinder
from jaxexec._formats.saved_model import parse_program
from jaxexec._formats.table import Body, rows

ROOT = table.HERE.parent
PAGE = ROOT / "docs" / "ops.md"
RECORDED, UNFUSED, DISTRIBUTION, OTHER = KINDS = ("recorded", "unfused", "distribution", "other")
_GRAD = re.compile(r"((_double|_triple)?_grad)+$")


def op_rules():
    """Jaxexec's own rules, but for those that only its passes insert, which have a dot in their name."""
    return {name: rule for name, rule in sorted(rules().items()) if rule.builtin and "." not in name}


def _walk(statements):
    for statement in statements:
        yield statement
        yield from _walk(inner for arg in statement.args.values() if isinstance(arg, Body) for inner in arg.statements)


def _bound_rules(program):
    source = parse_program(program)
    return {statement.rule for statement in _walk(LinkingBinder(source).block(source.blocks[0]))}


def _covered(path):
    """The names in a test file's `COVERS`."""
    text = path.read_text(encoding="utf-8")
    for node in ast.parse(text).body if "COVERS" in text else ():
        match node:
            case ast.Assign(targets=[ast.Name("COVERS")]):
                yield from (item.value for item in ast.walk(node.value) if isinstance(item, ast.Constant))


@functools.cache
def rows_by_rule():
    """The family, name and format of each recorded row that uses the rule."""
    found = defaultdict(list)
    for family in table.families():
        for form in table.FORMATS:
            records = table.load(table.path_of(family, form))
            for name, row in table.rows_of(family).items():
                for rule in _bound_rules(records[name].program) if name in records and form in row.formats else ():
                    found[rule].append((family, name, form))
    return dict(found)


@functools.cache
def kinds_of_test():
    """By rule."""
    found = defaultdict(set)
    for rule, used in rows_by_rule().items():
        found[rule] = {UNFUSED if table.rows_of(family)[name].oracle else RECORDED for family, name, _ in used}
    for path in table.HERE.glob("*/test_*.py"):
        for name in _covered(path):
            found[name].add(DISTRIBUTION if rules()[name].random else OTHER)
    return dict(found)


def _forward(name):
    base = _GRAD.sub("", name)
    return base if base in rules() else name


def _marks(name):
    kinds = kinds_of_test().get(name, set())
    shown = kinds - {UNFUSED, OTHER} if RECORDED in kinds else kinds
    return "" if shown == {RECORDED} else ",".join(kind[0] for kind in KINDS if kind in shown)


def _entry(name, gradients):
    marks = _marks(name)
    marks += "".join(f" ∇{other or 'r'}" for other in sorted({_marks(grad) for grad in gradients} - {marks}))
    formats = defaultdict(set)
    for (form, kind), row in rows().items():
        if (
            row.rule == name
            and kind.removesuffix("_") != name
            and not kind.removesuffix("_").endswith("_sr")
            and not _GRAD.search(kind)
        ):
            formats[kind].add(form)
    groups = {"": set(table.FORMATS), "D ": {"desc"}, "P ": {"pir"}}
    names = {label: sorted(kind for kind in formats if formats[kind] == forms) for label, forms in groups.items()}
    others = "; ".join(label + ", ".join(kinds) for label, kinds in names.items() if kinds)
    return f"`{name}`" + f"<sup>{marks.strip()}</sup>" * bool(marks) + f" ({others})" * bool(others)


@functools.cache
def _sources():
    paths = sorted(ROOT.glob("translators/[!_]*/[!_]*.py"))
    return {f"{path.parent.name}/{path.stem}": path.read_text(encoding="utf-8") for path in paths}


def _family(name):
    """The family and file that declare the rule. One that a helper makes has the helper's module."""
    module = "/".join(rules()[name].function.__module__.split(".")[-2:])
    spellings = (f'("{name}"', f'"{name}"')
    files = sorted(_sources(), key=lambda file: file != module)
    return next((file for text in spellings for file in files if text in _sources()[file]), module)


def supported():
    gradients, families = defaultdict(list), defaultdict(lambda: ([], []))
    for name in op_rules():
        gradients[_forward(name)] += [name] * (name != _forward(name))
    stems = {(form, _GRAD.sub("", kind)) for form, kind in rows() if _GRAD.search(kind)}
    through_rows = {rows()[stem].rule if stem in rows() else stem[1] for stem in stems}
    for name, found in sorted(gradients.items()):
        lacks_grad = not (found or name in through_rows or "_grad" in name)
        families[_family(name)][lacks_grad].append(_entry(name, found))
    yield f"{len(gradients)} rules, and {len(op_rules()) - len(gradients)} more for their grad ops.\n"
    yield "| Family and file in `translators/` | With a grad op | Without |\n| --- | --- | --- |"
    for family, columns in sorted(families.items()):
        yield f"| {family} | {' | '.join(', '.join(column) for column in columns)} |"
    plain = sorted({kind for (_, kind), row in rows().items() if row.rule not in rules() and not _GRAD.search(kind)})
    yield f"\nThese need no rule of their own: {', '.join(plain)}."


def on_host():
    reasons = defaultdict(list)
    for name, rule in op_rules().items():
        if rule.host and name == _forward(name):
            reasons["only with some attributes" if callable(rule.host) else rule.host].append(f"`{name}`")
    yield "| Rules | Why |\n| --- | --- |"
    for reason, names in reasons.items():
        yield f"| {', '.join(names)} | {reason} |"


def current():
    """The page, with what stands between each pair of markers written anew."""
    parts = {"supported": supported, "host": on_host}
    return re.sub(
        r"(?<=<!-- generated: )(\w+) -->\n.*?(?=<!-- end -->)",
        lambda found: "\n".join([f"{found[1]} -->\n", *parts[found[1]](), "\n"]),
        PAGE.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    PAGE.write_text(current(), encoding="utf-8")
