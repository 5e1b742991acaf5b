"""What the products, solvers, losses and fused layers do beyond giving Paddle's values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxexec.translators.linalg.matmul import matmul, matmul_grad
from jaxexec.translators.nn.attention import attend, flash_attn
from jaxexec.translators.nn.fused_layers import fused_feedforward
from replay import Replay

import jaxexec
from jaxexec._core import context

ONES = np.ones((2, 3, 3), "float32")


@pytest.mark.parametrize("mode", ["jit", "eager"])
@pytest.mark.parametrize(
    ("family", "row", "feed", "message"),
    [
        ("losses", "softmax_cross_entropy", {"x1": [[0], [5], [1], [1]]}, "label is out of range"),
        ("losses", "nll", {"x1": [0, -1, 1, 1]}, "label is out of range"),
        ("losses", "bce", {"x0": np.full((4, 5), 1.5)}, "probability is out of range"),
        ("losses", "ctc", {"x3": [3, 2, 3, 0]}, "label is out of range"),
        ("linalg", "inverse", {"x0": ONES}, "singular"),
        ("linalg", "cholesky", {"x0": -ONES}, "not positive definite"),
    ],
)
def test_bad_values_raise(family, row, feed, message, mode):
    with pytest.raises(jaxexec.Error, match=message):
        Replay(family, row, "desc", mode).run(**feed)


def test_a_linear_layer_and_its_gradients_are_three_dots_and_no_transpose():
    def step(x, w):
        return matmul_grad(x, w, matmul(x, w))

    text = jax.jit(step).lower(ONES, ONES[0]).as_text()
    assert (text.count("dot_general"), text.count("transpose")) == (3, 0)


def test_the_attention_of_a_gpu_agrees_with_that_of_the_cpu():
    random = np.random.default_rng(0)
    q, k, bias = (random.normal(size=shape).astype("float32") for shape in [(2, 3, 4, 8), (2, 5, 2, 8), (2, 1, 3, 5)])
    seen = np.tri(3, 5, -1, dtype=bool)  # the first query sees nothing

    def on(platform):
        with context.nested(platform=platform):
            return jax.jit(lambda: attend(q, k, -k, bias=bias, seen=seen))()

    np.testing.assert_allclose(on("cuda"), on("cpu"), atol=1e-5)


def test_attention_drops_at_its_rate_and_can_draw_the_same_mask_again():
    zeros, picks = jnp.zeros((1, 64, 1, 64), "float32"), jnp.eye(64, dtype="float32")[None, :, None]
    with context.nested(key=np.array([1, 2], np.uint32)):
        out, seed = flash_attn(zeros, zeros, picks, dropout=0.25)
    assert np.mean(np.array(out) == 0) == pytest.approx(0.25, abs=0.03)
    np.testing.assert_allclose(np.max(out), 1 / 64 / 0.75, rtol=1e-6)
    np.testing.assert_array_equal(flash_attn(zeros, zeros, picks, seed_offset=seed, dropout=0.25)[0], out)


def test_the_two_dropouts_of_a_feedforward_layer_are_independent():
    x = jnp.ones((64, 64), "float32")
    with context.nested(key=np.array([1, 2], np.uint32)):
        _, inner, outer = fused_feedforward(x, x, x)
    assert np.mean(np.array(inner) & np.array(outer)) == pytest.approx(0.25, abs=0.03)
