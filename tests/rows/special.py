from table import Row, floats

from rows._families import NAN, array, each, jointly
from rows._together import together

COMPLEX = array([1 + 2j, -3 + 0.5j, 0], "complex64")

ROWS = {
    "error_functions": Row(jointly("erf erfinv"), floats(4, low=-0.9, high=0.9), grad=True),
    "erfinv_at_and_beyond_one": Row(each("erfinv"), array([-2, -1, 1, 2])),
    "gamma": Row(together(lambda p, x: [p.lgamma(x), p.digamma(x)]), array([-1.5, 0.7, 2, 9]), grad=True),
    "polygamma": Row(lambda p, x: p.polygamma(x, 2), array([-1.4, 0.9, 2, 9], "float64"), grad=True),
    "poles": Row(lambda p, x: [p.lgamma(x), p.digamma(x), p.polygamma(x, 1), p.polygamma(x, 2)], array([0, -1, 1])),
    "incomplete_gamma": Row(
        together(lambda p, a, x: [p.gammaincc(a, x), p.gammaln(x)]),
        floats(4, low=0.5),
        floats(4, low=0.2),
        grad=[1],
        formats="pir",
    ),
    "bessel": Row(jointly("i0 i0e i1 i1e"), array([-2, 0, 0.5, 3]), grad=True),
    "logit": Row(lambda p, x: p.logit(x, 0.1), array([-1, 0.05, 0.3, 0.8, 2]), grad=True),
    "logit_unclipped": Row(each("logit"), array([-1, 0, 0.3, 1, 2])),
    "complex": Row(lambda p, x, y: p.conj(p.complex(x, y)), floats(2, 3), floats(3), grad=True),
    "parts": Row(jointly("real imag angle abs as_real"), COMPLEX, grad=True),
    "as_complex": Row(each("as_complex"), floats(3, 2), grad=True),
    "angle_of_reals": Row(each("angle"), array([-1, 0, 1, NAN])),
}
