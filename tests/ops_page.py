"""Write the generated parts of docs/ops.md and docs/limits.md from the registry, the legalizing tables and the tests.

It also writes translators/_index.py.

python tests/ops_page.py
"""

import ast
import functools
import itertools
import re
from collections import defaultdict

import rule_index
import table

from jaxexec._core.registry import rules
from jaxexec._formats.linking import LinkingBinder
from jaxexec._formats.saved_model import parse_program
from jaxexec._formats.table import Body, rows

ROOT = table.HERE.parent
PAGE, LIMITS = ROOT / "docs" / "ops.md", ROOT / "docs" / "limits.md"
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
    declares = (file for file in files if f'@rule("{name}"' in re.sub(r"@rule\(\s+", "@rule(", _sources()[file]))
    mentions = (file for text in spellings for file in files if text in _sources()[file])
    return next(itertools.chain(declares, mentions), module)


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


def _why_unpadded(name, rule):
    """The reason that follows from the op's declaration."""
    kinds = {kind for param in rule.params.values() for kind in param.kinds}
    if rule.host and not callable(rule.host):
        return "They run on the host, between compiled segments, and so are never compiled."
    if rule.random is True:
        return "They draw random numbers, and which numbers they draw depends on the shape."
    if rule.collective:
        return "They exchange values between places, and a run on several places is not padded."
    if _family(name).startswith("training/"):
        return "They belong to an optimizer, whose shapes are those of the weights. No padding rule is written."
    if not any(not param.static for param in rule.params.values()):
        return "They take no tensor. One is compiled again only if an attribute, such as a size, changes."
    if _family(name).startswith("control/"):
        return "They belong to loops, branches and tensor arrays, and have no padding rule of their own."
    if "Ragged" in kinds or _family(name).startswith("sequence/"):
        return "They work on sequences, or on boxes that are grouped by LoD. No padding rule is written."
    return "A padding rule is possible, at least along a batch axis, but none is written."


def unpadded():
    reasons = defaultdict(list)
    for name, rule in op_rules().items():
        has_body = any("Body" in param.kinds for param in rule.params.values())
        if not (rule.padding or rule.elementwise or has_body or "_grad" in name):
            reasons[_why_unpadded(name, rule)].append(f"`{name}`")
    yield "| Why | Ops |\n| --- | --- |"
    for reason, names in sorted(reasons.items(), key=lambda item: len(item[1])):
        yield f"| {reason} | {', '.join(names)} |"


def current(page=PAGE):
    """The page, with what stands between each pair of markers written anew."""
    parts = {"supported": supported, "host": on_host, "unpadded": unpadded}
    return re.sub(
        r"(?<=<!-- generated: )(\w+) -->\n.*?(?=<!-- end -->)",
        lambda found: "\n".join([f"{found[1]} -->\n", *parts[found[1]](), "\n"]),
        page.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    rule_index.PATH.write_text(rule_index.current(), encoding="utf-8")
    for path in (PAGE, LIMITS):
        path.write_text(current(path), encoding="utf-8")
