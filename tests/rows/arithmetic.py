from table import Row, floats, ints, raw

from rows._families import NAN, array, each, jointly
from rows._together import together

SIGNED = array([7, -7, 7, -7, 2**53 + 1], "int64"), array([2, 2, -2, -2, 1], "int64")
TIED = array([1, 2, 3, 0]), array([1, 3, 2, 0])


@together
def on_axis(p, x, y):
    kinds = ("add", "sub", "mul", "div", "max", "pow")
    return [raw(p, f"elementwise_{kind}", {"X": x, "Y": y}, axis=1) for kind in kinds]


ROWS = {
    "add": Row(lambda p, x, y: x + y, floats(2, 3), floats(3), grad=True),
    "add_on_axis": Row(
        lambda p, x, y: raw(p, "elementwise_add", {"X": x, "Y": y}, axis=1), floats(2, 3, 4), floats(3), formats="desc"
    ),
    "linear_state": Row(lambda p, x: x * p.create_parameter([3], "float32"), floats(2, 3)),
    "both_broadcast": Row(
        jointly("subtract multiply divide pow"), floats(2, 1, low=0.5), floats(3, low=0.5), grad=True
    ),
    "gradients_on_axis": Row(on_axis, floats(2, 3, 4, low=0.5), floats(3, 1, low=0.5), grad=True, formats="desc"),
    "complex": Row(lambda p, x, y: x * y / (x - y), array([1 + 2j, -1j], "c8"), array([3 - 1j, 2], "c8"), grad=True),
    "integer_division": Row(each("floor_divide remainder"), *SIGNED),
    "integer_divide_truncates": Row(
        lambda p, x, y: raw(p, "elementwise_div", {"X": x, "Y": y}, dtype="int64"), *SIGNED, formats="desc"
    ),
    "rounded_division": Row(
        together(lambda p, x, y: [x % y, x // y, p.divide(x, y, rounding_mode="trunc"), p.copysign(x, y)]),
        floats(6, low=-9, high=9),
        floats(6),
        grad=True,
        formats="pir",
    ),
    "atan2": Row(each("atan2"), floats(4), floats(4, seed=1), grad=True),
    "ties": Row(jointly("maximum minimum fmax fmin heaviside"), *TIED, grad=True),
    "nan_operands": Row(each("maximum minimum fmax fmin"), array([NAN, 1]), array([[1, NAN]])),
    "nextafter": Row(lambda p, x, y: (p.nextafter(x, y) - x) * 1e7, array([1, 1, -3]), array([2, 0, -3])),
    "pow": Row(together(lambda p, x: [p.pow(x, power) for power in (0, 2, 0.6, -1.0)]), floats(4, low=0.5), grad=True),
    "integer_pow": Row(lambda p, x, y: [p.pow(x, y), p.pow(x, 2), p.pow(x, 5.5)], ints(5, low=-3), ints(5)),
    "lerp": Row(lambda p, x, y, w: p.lerp(x, y, w), floats(2, 3), floats(3), floats(2, 1), grad=[0, 1]),
    "scale": Row(lambda p, x, s: [p.scale(x, 2, 3, False), p.scale(x, s, 1)], floats(3), floats(1)),
    "scale_truncates_its_numbers": Row(lambda p, x: p.scale(x, 2.5, 1.5), ints(4, low=-5)),
    "increment": Row(lambda p, x: p.increment(p.assign(x), 2), ints(1)),
    "add_n": Row(lambda p, x, y: p.add_n([x, y, x]), floats(2, 3), floats(2, 3, seed=1), grad=True),
}
