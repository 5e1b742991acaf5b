"""Rows for `translators/sequence_recurrent.py`."""

from collections.abc import Sequence

from jaxexec.formats.source import Ref
from jaxexec.formats.table import Call, Names, Statement, desc, pir

# What each op saves for its gradient, and whether Paddle puts its index tables on it.
_SAVED = {
    "gru": {"BatchGate": True, "BatchResetHiddenPrev": False, "BatchHidden": True},
    "lstm": {"BatchGate": True, "BatchCellPreAct": False},
}


def _save(call: Call, targets: Sequence[Names]) -> None:
    """The gradients here do not read the saved outputs, so separate statements give them, which are mostly pruned."""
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
