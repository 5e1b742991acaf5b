"""Rows for `translators/recurrent.py`."""

from jaxexec.formats.table import Call, desc, pir


def _rnn(call: Call) -> None:
    # The dropout state is cuDNN's, and may be persistable: writing it would make an inference model write state.
    if call.outputs and (call.op.type == "rnn_" or call.args.get("is_test")):
        call.outputs[1] = ()


_SIZES = "input_size hidden_size"  # the weights have them too

desc("rnn", outputs="Out DropoutState State Reserve", ignore=_SIZES, x="Input", adapt=_rnn)
pir(
    "rnn",
    operands="x pre_state weight_list sequence_length dropout_state_in",
    inplace="- dropout_state_in",
    ignore=f"{_SIZES} dropout_state_in",
    adapt=_rnn,
)
pir(
    "rnn_grad",
    operands="x pre_state weight_list sequence_length out dropout_state reserve out_grad state_grad",
    ignore=f"{_SIZES} out dropout_state dropout_prob seed",
)


def _cudnn_lstm(call: Call) -> None:
    if call.outputs:
        call.outputs[4] = ()  # cuDNN's dropout state, as in `_rnn`


desc("cudnn_lstm", outputs="Out LastH LastC Reserve StateOut", ignore=_SIZES, x="Input", adapt=_cudnn_lstm)
pir("cudnn_lstm", ignore=_SIZES, adapt=_cudnn_lstm)
pir(
    "cudnn_lstm_grad",
    operands="x init_h init_c weight_list sequence_length out reserve state_out out_grad last_h_grad last_c_grad",
    ignore=f"{_SIZES} out state_out dropout_prob seed",
)
