"""Calls that reach the kernels of sparse gradients and of metrics."""

import numpy as np
from calls import Call
from native_cases import below, row, squashed, text

_IDS = below(7, Call("max", x=text, axis=(2,)))
_MATRIX = Call("tanh", x=row)
_ROWS = below(3, Call("max", x=row, axis=(1,)))


def auc(size, window, **args):
    states = {name: np.arange(size, dtype="int64") * step for name, step in (("stat_pos", 1), ("stat_neg", 2))}
    chances = Call("scale", x=Call("cast", x=below(9, row), dtype=np.dtype("float32")), scale=0.125)
    return Call(
        "auc", results=(1, 1, 1), x=chances, label=_ROWS, **states, **args, num_thresholds=7, slide_steps=window
    )


RECIPE_KERNELS = {"auc": auc(25, 2), "merge_rows": Call("native.merged_rows", rows=_ROWS, values=_MATRIX)}
RECIPE_CASES = {
    "recipes": [
        *RECIPE_KERNELS.values(),
        auc(8, 0),
        *(auc(25, 2, ins_tag_weight=np.full((1, 1), weight, "float32")) for weight in (0, 1)),
        Call("native.joined_rows", results=(1, 1), ids=(_IDS, _IDS), grads=(squashed(), text)),
    ]
}
