"""Describe a model: its inputs, outputs, weights and ops, and every op that has no rule."""

import argparse
import math
from collections import Counter
from collections.abc import Iterable, Mapping

from jaxexec._api.program import Program
from jaxexec._backends.cuda.cards import CARDS
from jaxexec._core.text import escaped
from jaxexec._formats.layouts import find_model
from jaxexec._formats.saved_model import read_program, read_stored, stored_variables
from jaxexec._formats.source import Source, SourceBlock
from jaxexec._formats.ssa import to_graph
from jaxexec._passes.dce import require_rules
from jaxexec.cli import _options
from jaxexec.errors import UnsupportedOpError


def configure(parser: argparse.ArgumentParser) -> None:
    _options.add_model(parser)
    parser.add_argument("--ops", action="store_true", help="list every weight and op, with the names of the values")
    parser.add_argument("--plan", action="store_true", help="compile it, and show its segments and host steps")
    parser.add_argument("--why", action="store_true", help="like --plan, and say why each rewrite did or did not fire")
    parser.add_argument("--target", choices=CARDS, help="like --plan, for that card, which need not be there")
    _options.add_feed(parser)
    _options.add_executor(parser)


def run(args: argparse.Namespace) -> None:
    with find_model(args.model) as layout:
        data, source = read_program(layout.program)
        program = Program(data, source)
        print(escaped(layout.program.label), program)
        _describe(program, source, args.ops)
        read_stored(source, layout, args.weights)  # last, so that a program is described even without them
    if args.plan or args.why or args.target:
        model = _options.load_model(args)
        plan = model.plan(_options.read_feed(args, model, invent=True), target=args.target)
        print(plan, *[plan.explain()] * args.why, sep="\n")
        if args.target:
            used = ", ".join(f"{size / 2**20:,.1f} MiB of {part}" for part, size in plan.memory()._asdict().items())
            print(f"memory: {used}; the card has {CARDS[args.target].memory / 2**20:,.0f} MiB")


def _describe(program: Program, source: Source, in_full: bool) -> None:
    _section("inputs", map(program.var, source.feeds))
    _section("outputs", map(program.var, source.fetches))
    weights = [program.var(found.name) for found in stored_variables(source)]
    sizes = [
        (abs(math.prod(info.shape)), info.dtype.itemsize) for info in weights if info.shape is not None and info.dtype
    ]
    numbers, size = sum(count for count, _ in sizes), sum(count * width for count, width in sizes)
    _section(
        f"weights ({len(weights)} variables, {numbers:,} numbers, {size / 1e6:.2f} MB)", weights if in_full else ()
    )
    counts = Counter(op.type for op in source.ops())
    _section("ops", (f"{count:5}  {kind}" for kind, count in counts.most_common()))
    for block in source.blocks if in_full else ():
        _section(f"block {block.index}", _listing(block))
    try:
        require_rules(to_graph(source, source.feeds, source.fetches).region)
    except UnsupportedOpError as error:
        print(error)
    else:
        print("every op has a rule")


def _section(title: str, lines: Iterable[object]) -> None:
    print(title, *(f"  {escaped(str(line))}" for line in lines), sep="\n")


def _listing(block: SourceBlock) -> Iterable[str]:
    def names(slots: Mapping[str, tuple[str | None, ...]]) -> str:
        return ", ".join(name for group in slots.values() for name in group if name)

    for op in block.ops:
        inner = "".join(f" block {found.index}" for found in op.blocks)
        call = f"{op.type}({names(op.inputs)}){inner}"
        yield f"{op.origin.index:5}  " + " = ".join(filter(None, [names(op.outputs), call]))
