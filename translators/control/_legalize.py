"""How each op of this family in a ProgramDesc or PIR file becomes a call of its rule."""

from typing import Any

from jaxexec._core.ir import Type
from jaxexec._formats.linking import Link
from jaxexec._formats.source import Declaration, Ref, SourceBlock
from jaxexec._formats.table import COPY, Body, Call, Names, Statement, desc, flat, pir


def refs(names: Names, optional: bool = False) -> tuple[Ref | None, ...]:
    return tuple(Ref(name, optional) if name else None for name in names)


def step(call: Call, rule: str, *outputs: Names, **args: Any) -> Statement:
    return Statement(rule, args, list(outputs), call.op.origin)


def copy(call: Call, sources: Names, targets: Names, optional: bool = False) -> Statement:
    return step(call, COPY, targets, x=refs(sources, optional))


def with_locals(block: SourceBlock, *names: str | None) -> SourceBlock:
    """The block's variables and more, so that writing those does not reach the blocks around it."""
    added = {name: Declaration(name, Type()) for name in names if name}
    return SourceBlock(block.index, added | block.variables)


def branch_condition(call: Call) -> Ref:
    if call.op.type in ("pylayer", "pylayer_grad"):  # a branch that is always taken
        return call.emit("none_is_empty", xs=())
    if call.args.get("is_scalar_condition"):
        return Ref(str(call.op.inputs["Cond"][0]))
    return call.emit("none_is_empty", xs=refs(call.op.inputs.get("Input", ())))


def _yielding(call: Call, block: SourceBlock, targets: Names, results: tuple[str, ...] = ()) -> Body:
    """The block, with its `yield` as a write of `targets`."""
    inner = SourceBlock(block.index, {name: found for name, found in block.variables.items() if name not in block.args})
    inner.ops = [op for op in block.ops if op.type != "yield"]
    yielded = [copy(call, flat(op.inputs), targets) for op in block.ops if op.type == "yield"]
    return Body(inner, [*call.bind_block(inner), *yielded], results=results)


def _pir_if(call: Call) -> None:
    then, otherwise = (_yielding(call, block, flat(call.op.outputs)) for block in call.op.blocks)
    call.args, call.outputs = {"cond": Ref(str(call.op.inputs["0"][0])), "then": then, "otherwise": otherwise}, []


def _pir_while(call: Call) -> None:
    (block,), (cond, *initial), again = call.op.blocks, flat(call.op.inputs), call.temporary()
    call.before.append(copy(call, tuple(initial), block.args))
    call.after.append(copy(call, block.args, flat(call.op.outputs)))
    call.args, call.outputs = (
        {"cond": Ref(str(cond)), "body": _yielding(call, block, (again, *block.args), (again,))},
        [],
    )


def _pylayer(call: Call) -> None:
    """It runs its block once. Its gradient is another such op, with the block that the user wrote for it."""
    (block,), call.rule = call.op.blocks, ""
    call.before += _yielding(call, block, flat(call.op.outputs)).statements


def _conditional_block(call: Call) -> None:
    (block,), cond = call.op.blocks, branch_condition(call)
    statements = call.bind_block(block)
    if link := call.args.get("link"):
        statements.append(step(call, "keep", call.op.outputs["Scope"], values=refs(tuple(link.kept), optional=True)))
    nothing = Body(SourceBlock(block.index), [])
    call.args, call.outputs = {"cond": cond, "then": Body(block, statements), "otherwise": nothing}, []


def _desc_while(call: Call) -> None:
    (block,), cond = call.op.blocks, call.args["condition"]
    statements = call.bind_block(block)
    link: Link | None = call.args.get("link")
    if link:
        # The gradient sees the block's variables as the trip left them, and outer ones as it found them.
        (tape,) = call.op.outputs["StepScopes"]
        outer = {name: f"{name}@{tape}" for name in link.kept if name not in block.variables}
        values = refs(tuple(outer.get(name, name) for name in link.kept), optional=True)
        call.before.append(step(call, "create_stack", (tape,)))
        statements.insert(0, copy(call, tuple(outer), tuple(outer.values()), optional=True))
        statements.append(step(call, "tuple_push", (tape,), tape=Ref(str(tape)), values=values))
        block = with_locals(block, *outer.values())
    call.args, call.outputs = {"cond": cond, "body": Body(block, statements, results=(cond.name,))}, []


def _recurrent(call: Call) -> None:
    """The block has variables of its own with the names of the op's inputs and outputs, which hold one row."""
    (block,), attrs, inputs = call.op.blocks, call.op.attrs, call.op.inputs["inputs"]
    params = (*map(str, inputs), *attrs["ex_states"])
    results = (*map(str, call.op.outputs["outputs"]), *attrs["states"])
    call.args = {
        "inputs": refs(inputs),
        "memories": refs(call.op.inputs.get("initial_states", ())),
        "body": Body(with_locals(block, *results), call.bind_block(block), params, results),
        "reverse": attrs.get("reverse", False),
    }
    call.outputs = [call.op.outputs["outputs"], ()]


def _select_input(call: Call) -> None:
    call.args["xs"] = refs(call.op.inputs["X"], optional=True)


def _select_output(call: Call) -> None:
    """As the gradient of `select_input`, it gives each input that was not chosen zeros of that input's own shape."""
    pairs = [(str(name), str(name).partition("@GRAD")[0]) for name in call.op.outputs["Out"]]
    call.args["before"] = tuple(call.emit("zeros_unless", grad=Ref(out, True), like=Ref(x, True)) for out, x in pairs)


pir("if", adapt=_pir_if)
pir("while", adapt=_pir_while)
pir("pylayer", adapt=_pylayer)
pir("stack_create", "create_stack")
desc("conditional_block conditional_block_infer pylayer", "if", outputs="Out Scope", adapt=_conditional_block)
desc("while", outputs="Out StepScopes", adapt=_desc_while)
desc("recurrent", outputs="outputs step_scopes", adapt=_recurrent)
desc("select_input", xs="X", adapt=_select_input)
desc("select_output", adapt=_select_output)


def _write(call: Call) -> None:
    call.args["array"] = Ref(str(call.op.outputs["Out"][0]))


desc("write_to_array", "array_write", adapt=_write)
desc("read_from_array", "array_read", array="X", like="X_W")
desc("lod_array_length", "array_length")
desc("tensor_array_to_tensor", "array_to_tensor")
desc("tensor_array_to_tensor_grad", "tensor_to_array", outputs="X@GRAD", ignore="OutIndex", out_grad="Out@GRAD")
pir("create_array", ignore="dtype")
pir("array_write", operands="array x i")
pir("array_read", operands="array i")
