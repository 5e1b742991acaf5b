import numpy as np
from table import Row, bools, floats, ints, raw

from rows._families import INF, NAN, array, each, jointly
from rows._together import together

TIED = array([[1, 3, 3], [2, 2, 2]])
WITH_ZERO = array([[0, -2, 2, 1], [3, 1, -1, 2]])
HOLES = array([[4, 1, NAN, 2, 3], [NAN] * 5, [1, 1, 1, 5, 0], [1, 1, 2, 2, NAN]])


@together
def medians(p, x):
    return [p.median(x, 1), p.median(x), p.median(x, 0, True, "min")[0]]


ROWS = {
    "over_axes": Row(jointly("sum mean prod max min logsumexp", axis=[0, -1]), floats(2, 3, 2), grad=True),
    "over_everything": Row(jointly("sum mean prod amax amin", keepdim=True), floats(2, 3), grad=True),
    "0d": Row(jointly("sum mean max prod", axis=-1), floats(), grad=True),
    "ties": Row(jointly("max min amax amin", axis=1), TIED, grad=True),
    "empty": Row(each("sum mean prod", axis=0), floats(0, 2), formats="pir"),
    "sum_types": Row(lambda p, x, y: [x.sum(), y.sum(), y.sum(dtype="float64")], bools(5), ints(5, dtype="int32")),
    "float16_accumulates_in_float32": Row(
        each("sum mean"),
        np.ones(5000, "float16"),
        oracle=lambda p, x: [y.astype("float16") for y in each("sum mean")(p, x.astype("float32"))],
        formats="desc",
    ),
    "logic": Row(each("all any", axis=1), array([[1, 1], [0, 1], [0, 0]], "bool")),
    "reduce_as": Row(lambda p, x, y: p.reduce_as(x, y), floats(2, 3, 4), floats(3, 1), grad=[0], formats="pir"),
    "p_norm": Row(together(lambda p, x: [p.linalg.norm(x, order, 1) for order in (0, 1, 2, 3)]), WITH_ZERO, grad=True),
    "norms_of_zero": Row(lambda p, x: p.linalg.norm(x, 2, 0), np.zeros(2, "float32"), grad=True),
    "frobenius_norm": Row(lambda p, x: p.linalg.norm(x, "fro", [0, 2]), floats(2, 3, 2), grad=True),
    "dist": Row(
        together(lambda p, x, y: [p.dist(x, y, order) for order in (0, 1, 2, INF, -INF)]),
        WITH_ZERO,
        array([0, 1, 0, 0]),
        grad=True,
    ),
    "renorm": Row(lambda p, x: p.renorm(x, 2, 0, 1), array([[3, 4], [0.1, 0], [0, 0]]), grad=True),
    "whole_norms": Row(
        together(lambda p, x: [raw(p, "l1_norm", {"X": x}), raw(p, "squared_l2_norm", {"X": x})]),
        WITH_ZERO / 4,
        grad=True,
        formats="desc",
    ),
    "normalize": Row(lambda p, x: raw(p, "norm", {"X": x}, "Out Norm", axis=0), WITH_ZERO, grad=True, formats="desc"),
    "dispersion": Row(
        together(lambda p, x: [p._C_ops.var(x, [1], True, True, 1), p._C_ops.std(x, [], False, False, 0)]),
        floats(2, 3),
        grad=True,
        formats="pir",
    ),
    "nansum": Row(lambda p, x: p._C_ops.nansum(x, [1], None, False), HOLES, grad=True, formats="pir"),
    "median": Row(medians, floats(3, 4), grad=True, formats="pir"),
    "median_of_nan": Row(lambda p, x: [p.median(x, 1), p.median(x[:2], 1, mode="min")], HOLES, formats="pir"),
    "nanmedian": Row(lambda p, x: p.nanmedian(x, 1, True), HOLES, grad=True),
    "lower_nanmedian": Row(lambda p, x: p.nanmedian(x, 1, mode="min"), HOLES, grad=True, formats="pir"),
}
