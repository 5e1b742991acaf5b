from table import Row, bools, floats, ints, raw

from rows._families import INF, NAN, array, each

ODD = array([1, NAN, INF, -INF, 0, 0, 1]), array([1, NAN, INF, INF, 1e-10, 1e-20, 1.000001])
SHIFTS = array([-8, -8, 100, -1, 5], "int8"), array([1, 9, 2, -1, 0], "int8")


def shifts(p, x, y):
    return [shift(x, y, kind) for shift in (p.bitwise_left_shift, p.bitwise_right_shift) for kind in (True, False)]


ROWS = {
    "order": Row(each("less_than less_equal greater_than greater_equal"), ints(2, 4), ints(4)),
    "nearly_equal": Row(each("equal not_equal equal_all isclose allclose"), *ODD),
    "close_with_options": Row(each("isclose allclose", rtol=0.0, atol=1e-12, equal_nan=True), *ODD),
    "equal_all": Row(lambda p, x: [p.equal_all(x, x), p.equal_all(x, x[:1])], ints(2, 2)),
    "finiteness": Row(each("isnan isinf isfinite"), ODD[0]),
    "finiteness_of_the_whole": Row(
        lambda p, x: [raw(p, kind, {"X": x}, dtype="bool") for kind in ("isnan", "isinf")],
        array([[1, INF]]),
        formats="desc",
    ),
    "logic": Row(each("logical_and logical_or logical_xor"), bools(2, 4), bools(4)),
    "negation": Row(each("logical_not bitwise_not"), ints(5, low=-2)),
    "bitwise": Row(each("bitwise_and bitwise_or bitwise_xor"), ints(2, 4, low=-9), ints(4)),
    "shifts": Row(shifts, *SHIFTS, formats="pir"),
    "where": Row(lambda p, c, x, y: p.where(c, x, y), bools(2, 3), floats(2, 3), floats(2, 3, seed=1), grad=True),
    "clip_at_its_bounds": Row(lambda p, x: p.clip(x, -1, 1), array([-2, -1, 0.5, 1, 2]), grad=True),
    "clip_by_a_tensor": Row(lambda p, x, low: p.clip(x, low), floats(6), array([0.25])),
    "clip_integers_on_one_side": Row(lambda p, x: [p.clip(x, 1), p.clip(x, None, 1)], ints(6, low=-3, dtype="int32")),
}
