"""What the recorded rows of the layer ops cannot show: refusals, random draws and symbolic sizes."""

import jax
import numpy as np
import pytest
from replay import Replay
from table import floats

import jaxexec
from jaxexec._core import context
from jaxexec._core.registry import rules


def run(name, *operands, seed=0, **attrs):
    with context.entering(context.RuleContext(key=np.uint32([0, seed]))):
        return rules()[name].function(*jax.tree.map(jax.numpy.asarray, operands), **attrs)


def test_unpool_refuses_an_index_out_of_range(form, mode):
    with pytest.raises(jaxexec.Error, match="out of range"):
        Replay("pooling", "unpool_repeated_index", form, mode).run(x1=np.full((1, 2, 2, 3), 24, "int32"))


@pytest.mark.parametrize(
    ("name", "shapes", "attrs", "message"),
    [
        ("conv2d", [(1, 1, 2, 2), (1, 1, 4, 4)], {}, "does not fit"),
        ("conv2d_transpose", [(1, 1, 2, 2), (1, 1, 3, 3)], {"output_size": [9, 9]}, "cannot give"),
        ("pool2d", [(1, 1, 2, 2)], {"kernel_size": [4, 4]}, "does not fit"),
        ("group_norm", [(1, 3, 2)], {"groups": 2}, "equal groups"),
        ("bilinear_interp", [(1, 1, 2, 2)], {"scale": [0.1]}, "cannot resize"),
        ("grid_sample", [(1, 1, 2, 2), (1, 2, 2, 3)], {}, "does not suit"),
    ],
)
def test_shapes_that_paddle_refuses(name, shapes, attrs, message):
    with pytest.raises(jaxexec.Error, match=message):
        run(name, *(floats(*shape) for shape in shapes), **attrs)


def test_rnn_dropout_scales_what_it_keeps_and_its_gradient_has_the_same_mask():
    # Two layers that each pass their input on.
    weights = [np.eye(50, dtype="float32"), np.zeros((50, 50), "float32")] * 2 + [np.zeros(50, "float32")] * 4
    operands = np.ones((2, 40, 50), "float32"), [np.zeros((2, 40, 50), "float32")], weights
    attrs = {"mode": "RNN_RELU", "num_layers": 2}
    out, _, _, reserve = run("rnn", *operands, dropout_prob=0.75, **attrs)
    assert set(np.unique(out)) == {0, 4}
    assert np.mean(out == 0) == pytest.approx(0.75, abs=0.03)
    np.testing.assert_array_equal(run("rnn_grad", *operands, reserve, None, operands[0], **attrs)[0], out)


def test_fractional_pooling_draws_windows_that_cover_the_image():
    ramp = np.arange(11, dtype="float32").reshape(1, 1, 1, 11)
    ends = {
        tuple(run("fractional_max_pool2d", ramp, seed=n, output_size=[1, 4])[1].ravel().tolist()) for n in range(20)
    }
    assert len(ends) > 1
    assert all(set(np.diff([-1, *row])) <= {2, 3, 4} and row[-1] == 10 for row in ends)


@pytest.mark.parametrize(
    ("name", "attrs"),
    [
        ("pool2d", {"kernel_size": [3, 3], "strides": [2, 2], "paddings": [1, 1], "pooling_type": "avg"}),
        ("pool2d", {"kernel_size": [1, 3], "adaptive": True, "pooling_type": "avg"}),
        ("nearest_interp", {"scale": [2.0], "interp_method": "nearest", "align_corners": False}),
        ("bilinear_interp", {"scale": [2.0], "align_corners": False, "align_mode": 0}),
    ],
)
def test_symbolic_sizes(name, attrs):
    function, x = jax.jit(lambda x: run(name, x, **attrs)), floats(2, 1, 4, 7)
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 1, 4, w"), x.dtype)
    np.testing.assert_allclose(jax.export.export(function)(spec).call(x), function(x), atol=1e-5)
