"""How each op of this family in a ProgramDesc or PIR file becomes a call of its rule."""

from collections.abc import Sequence

from jaxexec._formats.source import Ref
from jaxexec._formats.table import Call, Names, Statement, desc, pir


def _cut_path(call: Call) -> None:
    wide = call.temporary()
    args = {"x": Ref(wide), "lengths": call.args["lengths"]}
    call.after.append(Statement("cut_to_longest", args, [call.outputs[1]], call.op.origin))
    call.outputs[1] = (wide,)


desc("viterbi_decode", potentials="Input", transition_params="Transition", lengths="Length", adapt=_cut_path)
pir("viterbi_decode", adapt=_cut_path)
desc("linear_chain_crf", length="Length length")


def _memory_gradient(call: Call) -> None:
    """The last step's memory has no gradient."""
    given = call.args.pop("out_grad", None)
    call.args["out_grad"] = Ref(given.name, optional=True) if given else None


desc("merge_lod_tensor merge_lod_tensor_infer", "merge_lod_tensor")
desc("reorder_lod_tensor_by_rank_grad")  # its slots are named as those of a forward op
desc("rnn_memory_helper", "assign", ignore="dtype")
desc(
    "rnn_memory_helper_grad",
    "shrink_rnn_memory_grad",
    outputs="X@GRAD",
    ignore="Out dtype",
    adapt=_memory_gradient,
    out_grad="Out@GRAD",
)

desc("sequence_softmax", ignore="data_format")
desc("sequence_conv", neutral={"contextStride": 1})  # Paddle has no other stride
pir("sequence_conv sequence_conv_grad", neutral={"context_stride": 1})

# What each op saves for its gradient, and whether Paddle puts its index tables on it.
_SAVED = {
    "gru": {"BatchGate": True, "BatchResetHiddenPrev": False, "BatchHidden": True},
    "lstm": {"BatchGate": True, "BatchCellPreAct": False},
}


def _save(call: Call, targets: Sequence[Names]) -> None:
    """The gradients here do not read the saved outputs, so separate statements give them, which are mostly removed."""
    origin, slots = call.op.origin, _SAVED[call.rule]
    names = [f"{call.temporary()}.{slot}" for slot in slots]
    call.before.append(Statement(f"{call.rule}_gates", dict(call.args), [(name,) for name in names], origin))
    shared = {"like": call.args["input"], "is_reverse": call.args.get("is_reverse", False)}
    for name, target, indexed in zip(names, targets, slots.values()):
        call.before.append(Statement("in_step_order", {"x": Ref(name), "indexed": indexed, **shared}, [target], origin))


def _desc(call: Call) -> None:
    if not call.gradient:
        _save(call, [call.op.outputs.get(slot, ()) for slot in _SAVED[call.rule]])


def _pir_gru(call: Call) -> None:
    _save(call, call.outputs[:3])
    del call.outputs[:3]


def _pir_lstm(call: Call) -> None:
    _save(call, call.outputs[2:])
    del call.outputs[2:]


desc("gru lstm", ignore="BatchGate BatchResetHiddenPrev BatchHidden BatchCellPreAct", adapt=_desc)
pir("gru", adapt=_pir_gru)
pir("gru_grad", operands="input h0 weight bias gate reset batch hidden hidden_grad", ignore="gate reset batch hidden")
pir("lstm", adapt=_pir_lstm)
pir("lstm_grad", operands="input h0 c0 weight bias hidden cell gate act hidden_grad", ignore="hidden cell gate act")

desc("sequence_mask", max_len="MaxLenTensor maxlen")
