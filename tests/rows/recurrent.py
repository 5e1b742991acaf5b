import numpy as np
from table import Row, floats, raw

from ._gpu_only import gpu_only

STEPS, LENGTHS = floats(3, 4, 3), np.int32([2, 4, 0])


def trained(kind, *options, **keywords):
    """The layer's results, and the gradients of its input and weights."""

    def build(p, x, lengths=None):
        x.stop_gradient = False
        layer = getattr(p.nn, kind)(3, 2, *options, **keywords)
        results = p.utils.flatten(layer(x, sequence_length=lengths))
        loss = p.add_n([p.sin(result).sum() for result in results])
        return [*results, *p.static.gradients([loss], [x, *layer._all_weights])]

    return build


def gru_unit(p, x, hidden, weight, bias):
    inputs = {"Input": x, "HiddenPrev": hidden, "Weight": weight, "Bias": bias}
    return raw(p, "gru_unit", inputs, "Hidden Gate ResetHiddenPrev", origin_mode=True)


def stepped_lstm(p, x, h, c, *weights):
    if len(weights) == 1:
        weights = [part.reshape(w.shape) for part, w in zip(p.split(weights[0], [w.size for w in WEIGHTS]), WEIGHTS)]
    outs, h, c = [], h[0], c[0]
    for step in p.unbind(x):
        gates = p.matmul(step, weights[0].T) + p.matmul(h, weights[1].T) + weights[2] + weights[3]
        enter, forget, candidate, leave = p.split(gates, 4, -1)
        c = p.nn.functional.sigmoid(forget) * c + p.nn.functional.sigmoid(enter) * p.tanh(candidate)
        outs.append(h := p.nn.functional.sigmoid(leave) * p.tanh(c))
    return p.stack(outs), h.unsqueeze(0), c.unsqueeze(0)


def cudnn_lstm(weights, **options):
    inputs = {"Input": STEPS, "InitH": floats(1, 4, 2), "InitC": floats(1, 4, 2, seed=1), **weights}
    options |= {"dropout_prob": 0.0, "is_bidirec": False, "hidden_size": 2, "num_layers": 1, "seed": 0}
    return gpu_only("cudnn_lstm", inputs, "Out LastH LastC Reserve StateOut", stepped_lstm, shown=3, **options)


WEIGHTS = [floats(8, 3), floats(8, 2), floats(8), floats(8, seed=1)]

ROWS = {
    "cudnn_lstm": cudnn_lstm({"WeightList": WEIGHTS}, grad="Input InitH InitC", is_test=False),
    "cudnn_lstm_flat": cudnn_lstm({"W": np.concatenate([w.ravel() for w in WEIGHTS])}, is_test=True),
    "lstm": Row(trained("LSTM", 2, "bidirect"), STEPS, LENGTHS),
    "gru": Row(trained("GRU", 1, "bidirect"), STEPS, LENGTHS),
    "simple_relu": Row(trained("SimpleRNN", activation="relu"), STEPS),
    "first_state": Row(
        lambda p, x, h, c: p.nn.LSTM(3, 2)(x, (h, c))[1][1], STEPS, floats(1, 3, 2), floats(1, 3, 2, seed=1), grad=True
    ),
    "dropping_everything": Row(trained("SimpleRNN", 2, dropout=1.0), STEPS),
    "gru_unit": Row(gru_unit, floats(3, 6), floats(3, 2), floats(2, 6), floats(1, 6), grad=True, formats="desc"),
}
