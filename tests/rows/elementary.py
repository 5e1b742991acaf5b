from table import Row, floats, ints

from rows._families import array, each, jointly

HALVES = array([-2.5, -0.5, 0, 0.49999997, 0.5, 1.5, 2.7])
COMPLEX = array([0.5 + 0.25j, -0.3 + 0.6j], "complex64")

ROWS = {
    "powers": Row(jointly("exp expm1 sqrt rsqrt square reciprocal"), floats(4, low=0.5), grad=True),
    "logarithms": Row(jointly("log log2 log10 log1p acosh"), floats(4, low=1.2, high=3, dtype="float64"), grad=True),
    "logarithm_of_integers": Row(each("log exp"), ints(4, low=1)),
    "log2_of_powers_of_two": Row(lambda p, x: p.floor(p.log2(x)), array([2.0**n for n in range(-30, 31)])),
    "circular": Row(jointly("sin cos tan asin acos atan"), floats(4, low=-0.9, high=0.9), grad=True),
    "hyperbolic": Row(jointly("sinh cosh tanh asinh atanh"), floats(4, low=-0.9, high=0.9), grad=True),
    "complex": Row(lambda p, x: p.exp(x) * p.sin(x) + p.cos(x), COMPLEX, grad=True),
    "signs": Row(jointly("abs sign"), HALVES, grad=True),
    "rounding": Row(jointly("floor ceil round trunc"), HALVES, grad=True),
    "round_to_decimals": Row(lambda p, x: [p.round(x, 1), p.round(x, -1)], floats(5, high=90), formats="pir"),
    "rint": Row(lambda p, x: p._C_ops.rint(x), HALVES, grad=True, formats="pir"),
}
