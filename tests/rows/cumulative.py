from table import Row, floats, ints, raw

from rows._families import NAN, array, each, jointly, with_indices


def from_the_end(p, x):
    kinds = ("cumsum", "logcumsumexp")
    return [raw(p, kind, {"X": x}, axis=0, exclusive=True, reverse=True) for kind in kinds]


ROWS = {
    "along_an_axis": Row(jointly("cumsum logcumsumexp", axis=-2), floats(3, 2), grad=True),
    "flattened": Row(jointly("cumsum logcumsumexp"), floats(3, 2), grad=True),
    "exclusive_in_reverse": Row(from_the_end, floats(3, 2), grad=True, formats="desc"),
    "integers": Row(lambda p, x: [p.cumsum(x), p.cumprod(x, 0)], ints(4, low=1, dtype="int32")),
    "cumprod_through_zeros": Row(each("cumprod", dim=0), array([2, 0, 3, 0]), grad=True),
    "extremes": Row(
        with_indices(lambda p, x: p.cummax(x, 1), lambda p, x: p.cummin(x, 1, "int32")),
        array([[1, 1, 0, 2], [3, 1, 4, 1]]),
        grad=True,
    ),
    "extremes_of_nan": Row(each("cummax cummin", axis=0), array([1, NAN, 2, NAN])),
}
