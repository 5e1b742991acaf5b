"""Each rewrite gives what the ops as written give, for every attribute, for outliers, and for tiny or empty inputs."""

import numpy as np
import pytest
from calls import OUTLIERS, Call, Together, draws, w, with_outlier

from jaxexec._core.gradients import find_rule
from jaxexec._core.ir import Op, Origin, Type, Value
from jaxexec._core.registry import rules
from jaxexec._passes.rewrite import Match
from jaxexec.errors import OpError

x = Value("x", Type(dtype=np.dtype("float32"), shape=(-1, 4, -1, -1)))

BOTH, KINDS = [False, True], ["max", "avg"]
WINDOW = {
    "strides": [(1, 1), (2, 1), (2, 3)],
    "paddings": [(1, 1), (0, 0), (0, 1, 1, 2)],
    "padding_algorithm": ["EXPLICIT", "EXPLICIT", "SAME", "VALID"],
}
POOLING = WINDOW | {"kernel_size": [(3, 3), (2, 1), (4, 2)], "ceil_mode": [False, False, True], "exclusive": BOTH}
RESIZING = {"align_mode": [0, 1], "scale_sets_ratio": BOTH, "single_at_start": BOTH, "scale_in_double": BOTH}


def image(name, channels=4, **args):
    return Call(name, (-1, channels, -1, -1), **args)


def conv(x, outputs=4, inputs=4, side=1, **args):
    return image("conv2d", outputs, x=x, filter=w(outputs, inputs, side, side), **args)


def upsampled(x, channels=4, **args):
    plain = {"scale": (2.0, 2.0), "interp_method": "nearest", "align_corners": False}
    return image("nearest_interp", channels, x=x, **plain | args)


def gradient(forward, *results):
    """The result of the forward op also serves as its gradient."""
    args = forward.args | dict.fromkeys(("out_grad", *results), forward)
    return Call(f"{forward.name}_grad", results=(1,) * (1 + ("filter" in args)), **args)


def finite_gradient(forward):
    """Zero padding times an infinite gradient is NaN in the CPU's form, as in Paddle, but XLA's own may skip it."""
    finite = image("where", condition=image("isfinite", x=forward), x=forward, y=np.ones((), "float32"))
    return Call(f"{forward.name}_grad", results=(1, 1), **forward.args, out_grad=finite)


def normalized(x, **args):
    statistics = dict.fromkeys(("mean", "variance", "scale", "bias"), w(4, low=0.2))
    return image("batch_norm_inference", x=x, **statistics | args)


nhwc, widened = conv(x), conv(upsampled(x), 12)
mean = Call("pool2d", (-1, 12, 1, 1), x=widened, kernel_size=(1, 1), pooling_type="avg", adaptive=True)
gated = image("multiply", 12, x=widened, y=Call("sigmoid", (-1, 12, 1, 1), x=mean))
means = Call("mean", (-1, 4, 1), x=Call("mean", (-1, 4, -1), x=x, axis=(3,)), axis=(2,), keepdim=True)
sliding = WINDOW | {"dilations": [(1, 1), (1, 2)]}
convolutions = [
    image("conv2d", x=x, filter=[w(4, 4, 1, 1), w(4, 4, 2, 2), w(4, 4, 3, 3)], **sliding),
    image("conv2d", x=x, filter=w(4, 1, 3, 2), groups=4, **sliding),
    image("conv2d", x=x, filter=w(4, 2, 2, 3), groups=2, strides=(2, 1)),
]
pools = [image("pool2d", x=x, pooling_type=kind, **POOLING) for kind in KINDS]

CASES = {
    "fold_batch_norm": [
        normalized(conv(x, side=2, strides=(2, 1)), scale=[w(4), None], bias=[w(4), None], epsilon=[1e-5, 0.5]),
        normalized(image("conv2d_transpose", x=x, filter=w(4, 4, 2, 2), output_padding=(1, 0), strides=(2, 2))),
        normalized(image("conv2d_transpose", x=x, filter=w(4, 2, 2, 2), groups=2)),
        image("add", x=image("multiply", x=w(1), y=conv(x)), y=w(4), axis=[1, -3, -1]),
        image("multiply", x=conv(x), y=[w(4, 1, 1), w(), w(1, 1, 4, 1, 1)]),
    ],
    "layout": [
        image("subtract", x=nhwc, y=[w(4), w(4, 1), w(4, 1, 1, 1)], axis=[1, -3, 1]),
        # Paddle declares that a squeeze of a free axis removes it, and that one without axes keeps it.
        image("add", x=nhwc, y=Call("squeeze", (4, 1), x=means, axis=(0,))),
        image(
            "add", x=nhwc, y=Call("tanh", (-1,), x=Call("squeeze", (-1,), x=Call("mean", (-1,), x=means, axis=(1, 2))))
        ),
        image("concat", xs=(nhwc, x), axis=[1, -1, 0]),
        Call("split", results=(2,), x=nhwc, sections=(1, -1), axis=[1, -3]),
        Call("mean", x=nhwc, axis=[(1,), (0, -1), ()], keepdim=[True, True, False], reduce_all=[False, False, True]),
        *(Call(name, x=nhwc, axis=[(-3,), (2, 0)], keepdim=True) for name in ("sum", "max")),
        Call("split_with_num", results=(2,), x=nhwc, num=2, axis=[1, -1]),
        normalized(image("tanh", x=nhwc), data_format=["NCHW", "NHWC"]),
        upsampled(nhwc, scale=(1.5, 0.7), align_corners=BOTH, **RESIZING),
        image("bilinear_interp", x=nhwc, scale=(1.5, 2.0), align_corners=BOTH, antialias=BOTH, **RESIZING),
        image("pool2d", x=x, kernel_size=(2, 1), pooling_type=KINDS, global_pooling=BOTH, adaptive=[True, True, False]),
    ],
    "upsampling": [
        conv(upsampled(x, scale=[(2.0, 4.0), (3.0, 2.0), 2.0], **RESIZING), side=3, paddings=(1, 1)),
        conv(upsampled(x, interp_method=["bilinear", "nearest"], align_corners=BOTH), side=3, paddings=(1, 1)),
        conv(upsampled(nhwc), side=3, **WINDOW),
        conv(image("concat", 8, xs=(upsampled(nhwc), conv(upsampled(x))), axis=1), 4, 8, 3, paddings=(1, 1)),
    ],
    "reassociate_convs": [
        image("pool2d", x=conv(x, 12), kernel_size=(1, 1), pooling_type="avg", global_pooling=True, adaptive=BOTH),
        image("pool2d", x=conv(x, 12, **WINDOW), kernel_size=(1, 1), pooling_type="avg", adaptive=True),
        conv(
            image("add", 12, x=upsampled(conv(x, 12), 12), y=[widened, gated, image("add", 12, x=widened, y=gated)]),
            *(4, 12, 3),
            paddings=(1, 1),
        ),
    ],
    "forms": [
        *convolutions,
        *pools,
        conv(conv(x, 8), 8, 8, 3, paddings=[(1, 1), (0, 0, 1, 0)]),
        image("conv2d_transpose", x=x, filter=w(4, 4, 2, 3), **sliding | {"strides": (2, 3), "paddings": (0, 0)}),
    ],
    "layout of gradients": [
        gradient(pools[1], "out"),
        gradient(image("conv2d_transpose", x=x, filter=w(4, 2, 2, 2), groups=2, strides=(2, 1))),
        gradient(upsampled(nhwc, scale=(1.5, 2.0), align_corners=BOTH)),
        gradient(image("bilinear_interp", x=nhwc, scale=(0.7, 2.0), align_corners=BOTH)),
        Call("multiply_grad", results=(1, 1), x=nhwc, y=[w(4), w(4, 1, 1), x], out_grad=nhwc, axis=[1, -1, -1]),
        Call("add_grad", results=(1, 1), x=[w(), w(1, 4, 1, 1)], y=nhwc, out_grad=nhwc),
        Call("subtract_grad", results=(1, 1), x=nhwc, y=w(4), out_grad=x, axis=1),
        Call("add_grad", results=(1, 1), x=nhwc, y=x, out_grad=image("add", x=nhwc, y=x)),
        Call("maximum_grad", results=(1, 1), x=nhwc, y=[w(4), x], out_grad=x, axis=[1, -1]),
        Call("concat_grad", results=(2,), xs=(nhwc, x), out_grad=image("concat", 8, xs=(x, nhwc), axis=1), axis=1),
        *(gradient(image(name, x=nhwc, axis=[(1,), (2, 3)], keepdim=True)) for name in ("sum", "mean")),
        gradient(image("max", x=nhwc, axis=[(1,), (2, 3)], keepdim=True), "out"),
        *(
            Call(f"{forward.name}_grad", results=(1, 1), out_grad=forward, **forward.args)
            for forward in (
                image("prelu", x=nhwc, alpha=w(4), mode="channel"),
                image("group_norm", x=image("tanh", x=nhwc), scale=w(4), bias=w(4), groups=2),
            )
        ),
    ],
    "training": [
        *map(finite_gradient, convolutions[:2]),
        gradient(image("conv2d", x=x, filter=w(4, 1, 2, 2), groups=4)),
        gradient(conv(x, side=2)),
        gradient(pools[0], "out"),
    ],
}
EXPECTED = {
    "fold_batch_norm": "affine.scale_filter affine.bias affine.then_add affine.then_multiply affine.then_normalize",
    "layout": "cpu.conv2d cpu.barrier",
    "upsampling": "pyramid.add_taps",
    "reassociate_convs": "pyramid.add_lateral",
    "forms": " cpu.depth_to_space cpu.max_pool2d",
    "layout of gradients": "cpu.conv2d",
    "training": "cpu.conv2d_grad cpu.max_pool2d_grad",
}


pytestmark = pytest.mark.usefixtures("every_rewrite")


def runs(drawn, given):
    alone = Together([drawn], [x])
    try:
        return alone.segment.trace(alone.inputs([given]))
    except OpError:
        return None


def is_finite(x):
    """Regrouped sums may turn an infinity into NaN or back, in the same elements."""
    return np.where(np.isfinite(x), x, np.nan)


def compare(family, shape, random, outliers=()):
    given = random.uniform(-2, 1, shape).astype("float32")
    calls = [drawn for call in CASES[family] for drawn in draws(call, random) if runs(drawn, given)]
    plain, rewritten = Together(calls, [x]), Together(calls, [x], shipped=True, rewritten=True)
    for outlier in (0.0, *outliers):
        changed = [with_outlier(given, outlier, random)]
        assert not plain.differences(rewritten.run(changed), plain.run(changed), is_finite), outlier
    return {op.name for op in rewritten.segment.region.ops}


@pytest.mark.sweep
@pytest.mark.parametrize("family", CASES)
def test_rewritten_is_as_written(family, draw):
    random = np.random.RandomState(draw)
    shape = (random.randint(1, 3), 4, *random.randint(1, 8, 2)) if draw else (2, 4, 7, 4)
    used = compare(family, shape, random, OUTLIERS)
    assert draw or used >= set(EXPECTED[family].split())


@pytest.mark.parametrize("shape", [(0, 4, 3, 3), (1, 4, 2, 1)])
@pytest.mark.parametrize("family", CASES)
def test_empty_results_have_the_same_shapes(family, shape):
    given = np.zeros(shape, "float32")
    calls = [drawn for call in CASES[family] for drawn in draws(call, np.random.RandomState(0)) if runs(drawn, given)]
    plain, rewritten = (
        [result.shape for result in together.segment.trace(together.inputs([given])).stage.out_info[0]]
        for together in (Together(calls, [x]), Together(calls, [x], rewritten=True))
    )
    assert calls and plain == rewritten


def test_gradients_read_the_images_that_are_channels_last():
    """Or else the backward pass would keep a transposed copy of each."""
    gate = Call("sigmoid", (-1, 4, 1, 1), x=Call("mean", (-1, 4, 1, 1), x=nhwc, axis=(2, 3), keepdim=True))
    grad = Call("multiply_grad", x=nhwc, y=gate, out_grad=image("multiply", x=nhwc, y=gate))
    (drawn,) = draws(Call("add_grad", x=nhwc, y=nhwc, out_grad=grad), np.random.RandomState(0))
    ops = Together([drawn], [x], rewritten=True, native=True).segment.region.ops
    assert [op["perm"] for op in ops if op.name == "transpose"] == [(0, 2, 3, 1), (0, 3, 1, 2)]


def test_every_op_that_a_rewrite_inserts_is_expected_somewhere():
    expected = {name for names in EXPECTED.values() for name in names.split()}
    assert {name for name in rules() if name.startswith(("cpu.", "affine.", "pyramid."))} == expected


def test_a_pattern_refuses_what_it_does_not_list():
    def matches(**args):
        return Match("conv2d", "strides", groups=[1, 2])(Op(find_rule("conv2d"), args, (), Origin("conv2d")))

    assert matches(x=x, strides=(3, 3), groups=2, dilations=find_rule("conv2d").params["dilations"].default)
    assert not any([matches(groups=3), matches(dilations=(2, 2)), matches(groups=x)])
