"""One rank. `test_places.py` has several."""

import numpy as np
from table import Row, floats, raw


def is_pir(p):
    return not p.__version__.startswith("2.")


def part_of_table(p, w, ids):
    if is_pir(p):
        return p._C_ops.c_embedding(w, ids, 2, 8)
    return raw(p, "c_embedding", {"W": w, "Ids": ids}, start_index=2, vocab_size=8)


def loss(p, x, label):
    if is_pir(p):
        return p._C_ops.c_softmax_with_cross_entropy(x, label, 1, 0, 0, 1)[1]
    inputs = {"Logits": x, "Label": label}
    return raw(p, "c_softmax_with_cross_entropy", inputs, "(Softmax) Loss", ignore_index=1, rank=0, nranks=1)


ROWS = {
    "c_embedding": Row(part_of_table, floats(3, 2), np.array([[0, 2, 4], [5, 4, 7]]), grad=True),
    "c_softmax_with_cross_entropy": Row(
        loss,
        floats(3, 4),
        np.array([[3], [1], [0]]),
        grad=True,
        oracle=lambda p, x, label: p.nn.functional.softmax_with_cross_entropy(x, label, ignore_index=1),
    ),
}
