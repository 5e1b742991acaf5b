from table import Row, floats, raw

from rows._families import INF, array, each, jointly
from rows._together import together

KINKS = array([-7, -3, -1, -0.5, -0.2, 0, 0.5, 1, 3, 6, 25])


@together
def with_options(p, x):
    f = p.nn.functional
    results = f.leaky_relu(x, 1.5), f.elu(x, -0.5), f.celu(x, 2.0), f.softplus(x, 2, 1), f.gelu(x, True)
    return [*results, f.hardsigmoid(x, 0.25, 0.25), f.selu(x, 1.5, 2.0)]


def with_old_attributes(p, x):
    return [
        raw(p, "hard_swish", {"X": x}, offset=2.0, scale=4.0, threshold=5.0),
        raw(p, "swish", {"X": x}, beta=2.0),
        raw(p, "relu6", {"X": x}, threshold=3.0),
    ]


def old_formulas(p, x):
    """Paddle 2.6 runs these ops with their attributes' defaults, whatever the file says."""
    return [p.clip(x + 2, 0, 5) * x / 4, x * p.nn.functional.sigmoid(2 * x), p.clip(x, 0, 3)]


@together
def prelus(p, x, one, three, four):
    prelu = p.nn.functional.prelu
    return [prelu(x, one), prelu(x, three), prelu(x, four, "NHWC")]


@together
def swiglus(p, x, y):
    return [p.incubate.nn.functional.swiglu(x, y), p.incubate.nn.functional.swiglu(x)]


ROWS = {
    "rectifiers": Row(jointly("relu relu6 leaky_relu thresholded_relu"), KINKS, grad=True),
    "piecewise": Row(jointly("hardtanh hardsigmoid hardswish hardshrink softshrink"), KINKS, grad=True),
    "exponential": Row(jointly("elu celu selu softplus log_sigmoid"), KINKS, grad=True),
    "gated": Row(jointly("sigmoid silu swish gelu mish"), KINKS, grad=True),
    "saturating": Row(jointly("softsign tanhshrink stanh"), KINKS, grad=True),
    "options": Row(with_options, KINKS, grad=True),
    "far_out": Row(jointly("sigmoid silu gelu elu softplus log_sigmoid"), array([-80, 200]), grad=True),
    "old_attributes": Row(with_old_attributes, KINKS, oracle=old_formulas, formats="desc"),
    "soft_relu": Row(lambda p, x: raw(p, "soft_relu", {"X": x}, threshold=2.0), KINKS, grad=True, formats="desc"),
    "prelu": Row(prelus, floats(1, 3, 2, 4), floats(1), floats(3), floats(4), grad=True),
    "prelu_by_element": Row(
        lambda p, x, alpha: raw(p, "prelu", {"X": x, "Alpha": alpha}, mode="element"),
        floats(2, 3, 2),
        floats(1, 3, 2),
        grad=True,
        formats="desc",
    ),
    "rrelu_at_test_time": Row(each("rrelu", training=False), KINKS, grad=True),
    "maxout": Row(
        together(lambda p, x: [p.nn.functional.maxout(x, 2), p.nn.functional.maxout(x, 3, -1)]),
        floats(1, 4, 2, 6).round(),
        grad=True,
    ),
    "swiglu": Row(swiglus, floats(2, 4), floats(2, 4, seed=1), grad=True, formats="pir"),
    "softmax": Row(jointly("softmax log_softmax", axis=1), floats(2, 3, 2), grad=True),
    "softmax_0d": Row(jointly("softmax log_softmax"), floats(), grad=True),
    "masked_logits": Row(jointly("softmax log_softmax"), array([0, 1, -100, -INF]), grad=True),
    # The gaps between the logits are too wide for any noise to matter.
    "gumbel_softmax": Row(
        together(lambda p, x: [p.nn.functional.gumbel_softmax(x, hard=hard) for hard in (False, True)]),
        array([[0, 500, 0], [500, 0, 0]]),
        grad=True,
    ),
}
