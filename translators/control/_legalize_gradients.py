"""The gradients of a ProgramDesc's branches and loops, as more branches and loops that run the gradient's block."""

from dataclasses import replace

from jaxexec._core.values import TensorArray
from jaxexec._formats.linking import Link
from jaxexec._formats.source import Ref, SourceBlock
from jaxexec._formats.table import Body, Call, Refusal, Statement, desc

from ._legalize import branch_condition, copy, refs, step, with_locals

GRAD = "@GRAD"


def _link(call: Call) -> Link:
    if "link" not in call.args:
        raise Refusal("the program lacks its forward op, whose variables it needs")
    link: Link = call.args["link"]
    return link


def _wanted(call: Call, slot: str) -> dict[str, str]:
    """For each input in the slot whose gradient is wanted, the variable that takes it."""
    return {
        x: grad for x, grad in zip(call.op.inputs.get(slot, ()), call.op.outputs.get(slot + GRAD, ())) if x and grad
    }


def _or_zeros(call: Call, grad: str | None, like: str, target: str) -> Statement:
    return step(call, "zeros_unless", (target,), grad=grad and Ref(grad, True), like=Ref(like, True))


def _add(call: Call, total: str, grad: str) -> Statement:
    return step(call, "accumulate", (total,), total=Ref(total, True), grad=Ref(grad, True))


def _inner_block(link: Link, block: SourceBlock, *names: str) -> SourceBlock:
    """The gradient's block runs in the scope of the forward one."""
    return with_locals(SourceBlock(block.index, link.kept | block.variables), *names)


def _conditional_block_grad(call: Call) -> None:
    (block,), link, cond, wanted = call.op.blocks, _link(call), branch_condition(call), _wanted(call, "Input")
    prefix = call.temporary()
    results = {x: f"{prefix}/{x}" for x in wanted}
    written = {name for op in block.ops for names in op.outputs.values() for name in names}
    then = [
        step(call, "recall", tuple(link.kept), kept=Ref(str(call.op.inputs["Scope"][0]), True)),
        *call.bind_block(block),
        *(_or_zeros(call, x + GRAD if x + GRAD in written else None, x, results[x]) for x in wanted),
    ]
    call.args, call.outputs = (
        {
            "cond": cond,
            "then": Body(_inner_block(link, block, *(x + GRAD for x in wanted)), then),
            "otherwise": Body(SourceBlock(block.index), [_or_zeros(call, None, x, results[x]) for x in wanted]),
        },
        [],
    )
    call.after.append(copy(call, tuple(results.values()), tuple(wanted.values())))


def _adding_to_arrays(call: Call, statements: list[Statement], arrays: set[str], fresh: str) -> list[Statement]:
    """Make each write of one of the arrays of gradients add to what it holds already."""
    result = []
    for statement in statements:
        names = [name for names in statement.outputs for name in names]
        if len(names) != 1 or names[0] not in arrays or statement.rule not in ("array_write", "add_n_array"):
            result.append(statement)
            continue
        empty = {"array": TensorArray()} if statement.rule == "array_write" else {}
        result.append(replace(statement, args=statement.args | empty, outputs=[(fresh,)]))
        result.append(step(call, "add_n_array", tuple(names), inputs=refs((names[0], fresh))))
    return result


def _while_grad(call: Call) -> None:
    """One trip for each entry of the tape, the last first.

    A gradient that is both given and wanted is handed from trip to trip, as is every array. The rest are summed.
    """
    (block,), link, wanted, prefix = call.op.blocks, _link(call), _wanted(call, "X"), call.temporary()
    tape, more, fresh = (f"{prefix}/{word}" for word in ("tape", "more", "fresh"))
    outside = dict(zip(call.op.attrs["original_output_grad"], call.op.inputs.get("Out" + GRAD, ())))
    arrays = {x + GRAD for x in wanted if x in link.arrays}
    handed = {x + GRAD for x, grad in wanted.items() if grad in outside.values()} | arrays
    carries = {name: f"{prefix}/carry/{name}" for name in [*outside, *sorted(handed)]}
    totals = {x + GRAD: carries[x + GRAD] if x + GRAD in handed else f"{prefix}/total/{x}" for x in wanted}

    for name, carry in carries.items():
        if name.removesuffix(GRAD) in link.arrays:
            given = refs((outside[name],)) if outside.get(name) else ()
            call.before.append(step(call, "add_n_array", (carry,), inputs=given))
        else:
            call.before.append(_or_zeros(call, outside.get(name), name.removesuffix(GRAD), carry))
    summed = tuple(total for name, total in totals.items() if name not in handed)
    call.before.append(copy(call, (*call.op.inputs["StepScopes"], *[None] * len(summed)), (tape, *summed)))
    call.before.append(has_more := step(call, "has_elements", (more,), tape=Ref(tape)))
    statements = [
        step(call, "tuple_pop", (tape,), tuple(link.kept), tape=Ref(tape)),
        has_more,
        copy(call, (*carries.values(), *[None] * len(totals.keys() - carries)), (*carries, *totals.keys() - carries)),
        *_adding_to_arrays(call, call.bind_block(block), arrays, fresh),
        *(copy(call, (name,), (to,)) if name in handed else _add(call, to, name) for name, to in totals.items()),
    ]
    body = Body(_inner_block(link, block, *carries, *totals, fresh), statements, results=(more,))
    call.args, call.outputs = {"cond": Ref(more), "body": body}, []
    call.after += [_or_zeros(call, totals[x + GRAD], x, grad) for x, grad in wanted.items()]


def _recurrent_grad(call: Call) -> None:
    """Find each step's memories again, then go backwards, running the forward block and its gradient at each step."""
    (block,), forward, prefix = call.op.blocks, _link(call).forward, call.temporary()
    (ahead,), reverse = forward.blocks, forward.attrs.get("reverse", False)
    inputs, outputs = tuple(map(str, forward.inputs["inputs"])), tuple(map(str, forward.outputs["outputs"]))
    initial, before, after = (
        forward.inputs.get("initial_states", ()),
        forward.attrs["ex_states"],
        forward.attrs["states"],
    )
    rows, weights = _wanted(call, "inputs"), _wanted(call, "parameters")

    def named(kind: str, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(f"{prefix}/{kind}/{number}" for number in range(len(names)))

    history, out_grads, passed = named("history", before), named("out", outputs), named("passed", before)
    totals = named("total", tuple(weights))
    own = with_locals(ahead, *ahead.variables, *outputs, *after)
    again = Body(own, call.bind_block(ahead), (*inputs, *before), (*before, *after))
    common = {"inputs": refs(inputs), "memories": refs(initial)}
    call.before.append(step(call, "recurrent", history, (), **common, body=again, reverse=reverse))
    given = call.op.inputs.get("outputs" + GRAD, (None,) * len(outputs))
    call.before += [_or_zeros(call, *names) for names in zip(given, outputs, out_grads)]
    call.before += [_or_zeros(call, None, str(x), to) for x, to in zip((*initial, *weights), (*passed, *totals))]

    grads = [name + GRAD for name in (*inputs, *outputs, *before, *after, *weights)]
    results = named("result", (*rows, *before))
    statements = [
        *call.bind_block(ahead),
        copy(call, (None,) * len(grads), tuple(grads)),
        *(_add(call, name + GRAD, grad) for name, grad in zip((*outputs, *after), (*out_grads, *passed))),
        *call.bind_block(block),
        *(_or_zeros(call, x + GRAD, x, to) for x, to in zip((*rows, *before), results)),
        *(_add(call, total, x + GRAD) for x, total in zip(weights, totals)),
    ]
    scope = with_locals(SourceBlock(block.index, own.variables | block.variables), *grads, *results)
    call.args = {
        "inputs": refs((*inputs, *history, *out_grads)),
        "memories": refs((*passed, *totals)),
        "body": Body(scope, statements, (*inputs, *before, *out_grads, *passed, *totals), (*results, *totals)),
        "reverse": not reverse,
    }
    first = call.op.outputs.get("initial_states" + GRAD, (None,) * len(initial))
    call.outputs = [tuple(rows.values()), (*first, *weights.values())]


desc("conditional_block_grad pylayer_grad", "if", outputs="Input@GRAD", adapt=_conditional_block_grad)
desc("while_grad", "while", outputs="X@GRAD", adapt=_while_grad)
desc("recurrent_grad", "recurrent", outputs="inputs@GRAD initial_states@GRAD parameters@GRAD", adapt=_recurrent_grad)
