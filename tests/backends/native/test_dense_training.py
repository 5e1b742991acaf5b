"""Products and attention in training, at sizes that reach their blocks and parts."""

import os
from unittest import mock

import numpy as np
import pytest
from calls import Call, Drawn, Together, draws
from native_fixtures import dots, instruction_sets, kernels  # noqa: F401
from test_kernels import computed

from jaxexec._backends.cpu_native import program
from jaxexec._backends.cpu_native.lazy import Lazy
from jaxexec._backends.cpu_native.lowerings.products import matrix_packing
from jaxexec._backends.cpu_native.paired_packing import Paired
from jaxexec._core.gradients import find_rule
from jaxexec._core.ir import Op, Origin, Type, Value
from jaxexec._core.vartype import BFLOAT16

FLOAT32 = np.dtype("float32")


def feeds_of(**shapes):
    random = np.random.RandomState(0)
    feeds = {name: Value(name, Type(dtype=FLOAT32, shape=shape)) for name, shape in shapes.items()}
    return feeds, [random.uniform(-1, 1, shape).astype("float32") for shape in shapes.values()]


def natively(calls, feeds, given, precision="float32"):
    """The results, which are the same on one thread, and the kernels that gave them."""
    options = {"rewritten": True, "native": True, "precision": precision}
    together = Together(calls, list(feeds.values()), **options)
    with mock.patch.object(program, "encode", wraps=program.encode) as encode:
        got = together.run(given)
    with mock.patch.dict(os.environ, JAXEXEC_THREADS="1"):
        alone = Together(calls, list(feeds.values()), **options).run(given)
    for one, other in zip(got, alone, strict=True):
        np.testing.assert_array_equal(one, other)
    return got, [one.kernel for call in encode.call_args_list for one in call.args[0].instructions]


def assert_near(got, want, tolerance, where):
    for one, other in zip(got, want, strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=tolerance * abs(other).max(), err_msg=where)


# Rows, inputs and outputs. Each layer has three products, so each size is in turn the depth.
LAYERS = [(203, 131, 1101), (2407, 37, 70), (19, 300, 23)]


def dense_gradients(rows, inputs, outputs, transposed):
    weight = (outputs, inputs) if transposed else (inputs, outputs)
    feeds, given = feeds_of(x=(rows, inputs), weight=weight, bias=(outputs,), out_grad=(rows, outputs))
    forward = {name: feeds[name] for name in ("x", "weight", "bias")}
    calls = [
        Call("relu", x=Call("linear_v2", **forward, transpose_weight=transposed)),
        Call("linear_v2_grad", results=(1, 1), **feeds, transpose_weight=transposed),
    ]
    return [drawn for call in calls for drawn in draws(call, np.random)], feeds, given


def in_float64(given, transposed, rounded_to=FLOAT32):
    x, weight, grad = (given[number].astype(rounded_to).astype("float64") for number in (0, 1, 3))
    weight = weight.T if transposed else weight
    return np.maximum(x @ weight + given[2], 0), grad @ weight.T, grad.T @ x if transposed else x.T @ grad


@pytest.mark.parametrize(("layer", "transposed"), list(zip(LAYERS, [False, True, False])))
def test_the_three_products_of_a_layer(layer, transposed, instruction_sets):
    calls, feeds, given = dense_gradients(*layer, transposed)
    for isa in instruction_sets():
        got, used = natively(calls, feeds, given)
        assert "map" not in used, "nothing is transposed beforehand"
        assert_near(got, in_float64(given, transposed), 2e-6, isa)


def test_a_weights_gradient_from_rows_that_lie_a_large_power_of_two_apart(instruction_sets):
    """With narrow panels those are copied first. The other operand has several groups of panels, and an odd one."""
    feeds, (x, y) = feeds_of(x=(300, 2048), y=(300, 157))
    calls = draws(Call("matmul", **feeds, transpose_x=True), np.random)
    for isa in instruction_sets():
        got, used = natively(calls, feeds, [x, y])
        assert used == ["matmul"]
        assert_near(got, [x.T.astype("float64") @ y], 2e-6, isa)


@pytest.mark.usefixtures("every_rewrite")
@pytest.mark.parametrize("transposed", [False, True])
def test_only_the_weights_gradient_is_not_paired_and_keeps_its_zeros(transposed, instruction_sets):
    calls, feeds, given = dense_gradients(610, 70, 90, transposed)
    given[0][:100, 5], given[3][100:, 7], given[3][9] = 0, 0, 0
    for isa in instruction_sets():
        got, used = natively(calls, feeds, given)
        assert sorted(used) == ["balance"] * 2 + ["conv_paired"] * 2 + ["matmul"]
        assert_near(got, in_float64(given, transposed), 2e-6, isa)
        assert not got[1][9].any() and not got[2][(7, 5) if transposed else (5, 7)]


@pytest.mark.parametrize("kind", ["ordinary", "zeros", "faint", "infinite"])
def test_a_weight_is_balanced_in_each_step_as_it_would_be_ahead(kind, kernels, instruction_sets):
    weight = np.random.RandomState(0).randn(401, 70).astype("float32") * (kind != "zeros")
    weight[:200, :35] *= 1e-6 if kind == "faint" else 1
    weight[3, 4] += np.inf if kind == "infinite" else 0
    for isa in instruction_sets():
        form = Paired(matrix_packing(weight.shape), 2 * kernels.lanes)
        want = form.packed(weight).data
        assert want[-1] == (kind == "ordinary")
        for matrix in Lazy.of(weight), Lazy.of(weight.T.copy()).swapaxes(0, 1):
            np.testing.assert_array_equal(computed(form.packed_by_kernel(matrix).data)[0], want, isa)


@pytest.mark.parametrize(("layer", "transposed"), list(zip(LAYERS, [False, False, True])))
def test_bfloat16_rounds_the_operands_of_all_three_and_nothing_else(layer, transposed, dots):
    calls, feeds, given = dense_gradients(*layer, transposed)
    for dot in dots("bfloat16"):
        got, used = natively(calls, feeds, given, "bfloat16")
        assert used == ["matmul_bfloat16"] * 3
        assert_near(got, in_float64(given, transposed, BFLOAT16), 2e-6, dot)


class Written(Drawn):
    """Attention and its grad ops, as Paddle writes them. Its results are the attention and the three gradients."""

    def __init__(self, q, k, v, bias, out_grad, scale="", dropout=0.0, trains_bias=False, spoiled=False, casts=False):
        super().__init__()
        product, alpha = ("scaled_matmul", {"alpha": 0.3}) if scale == "alpha" else ("matmul", {})
        (scores,) = (logits,) = self.add(product, x=q, y=k, transpose_y=True, **alpha)
        if scale in ("scale", "divide"):
            factor = {"scale": 0.3} if scale == "scale" else {"y": np.float32([3])}
            (logits,) = self.add(scale, x=scores, **factor)
        (biased,) = self.add("add", x=logits, y=bias) if bias else (logits,)

        def cast(x):
            return self.add("cast", x=x, dtype=FLOAT32)[0] if casts else x

        (softmax,) = self.add("softmax", x=cast(biased))
        weights = cast(softmax)
        drops = {"p": dropout, "mode": "upscale_in_train"}
        dropped, mask = self.add("dropout", 2, x=weights, **drops) if dropout else (weights, None)
        (out,) = self.add("matmul", x=dropped, y=v)
        grad, v_grad = self.add("matmul_grad", 2, x=dropped, y=v, out_grad=out_grad)
        (grad,) = self.add("dropout_grad", mask=mask, out_grad=grad, **drops) if dropout else (grad,)
        grad = cast(*self.add("softmax_grad", out=softmax, out_grad=cast(grad)))
        grad, *bias_grad = self.add("add_grad", 1 + trains_bias, x=logits, y=bias, out_grad=grad) if bias else (grad,)
        if scale == "scale":
            (grad,) = self.add("scale", x=grad, scale=0.5 if spoiled else 0.3)
        elif scale == "divide":
            (grad,) = self.add("divide_grad", x=scores, out=logits, out_grad=grad, **factor)
        grads = self.add(f"{product}_grad", 2, x=q, y=k, out_grad=grad, transpose_y=True, **alpha)
        self.wanted = out, *grads, v_grad, *bias_grad

    @property
    def results(self):
        return self.wanted

    def add(self, name, count=1, **args):
        results = [Value(name, Type(dtype=FLOAT32, shape=(-1,) * 4)) for _ in range(count)]
        self.ops.append(Op(find_rule(name), args, tuple((one,) for one in results), Origin(name, 0, len(self.ops))))
        return results


def attention(batch=(2, 3), queries=49, keys=33, has_bias=True, **how):
    shapes = {"q": (*batch, queries, 15), "k": (*batch, keys, 15), "v": (*batch, keys, 21)}
    feeds, given = feeds_of(**shapes, bias=(batch[0], 1, 1, keys), out_grad=(*batch, queries, 21))
    given[3][..., -3:] = -1e4
    calls = [Written(**feeds | ({} if has_bias else {"bias": None}), **how)]
    return calls, feeds, given, Together(calls, list(feeds.values())).run(given)


@pytest.mark.parametrize(
    "how",
    [
        {"has_bias": False},
        {"scale": "scale", "casts": True},
        {"scale": "divide", "dropout": 0.2, "casts": True},
        {"scale": "alpha", "batch": (1, 2), "queries": 300, "keys": 700},
        {"dropout": 0.1, "batch": (2, 1), "queries": 300, "keys": 701},
    ],
    ids=str,
)
def test_attention_keeps_no_scores_for_its_gradients(how, instruction_sets):
    calls, feeds, given, want = attention(**how)
    for isa in instruction_sets():
        got, used = natively(calls, feeds, given)
        assert ("attention_dropout_grad" if "dropout" in how else "attention_grad") in used
        assert not {"matmul", "softmax", "softmax_grad", "dropout_mask"}.intersection(used)
        assert_near(got, want, 1e-5, isa)


@pytest.mark.parametrize("how", [{"trains_bias": True}, {"scale": "scale", "spoiled": True}], ids=str)
def test_other_gradients_stay_as_they_are_written(how):
    calls, feeds, given, want = attention(**how)
    got, used = natively(calls, feeds, given)
    assert "attention_grad" not in used
    assert_near(got, want, 1e-5, "")


@pytest.mark.parametrize("dropout", [0, 0.1])
def test_attention_trains_in_bfloat16(dropout, dots):
    calls, feeds, given, want = attention(scale="scale", dropout=dropout)
    for dot in dots("bfloat16"):
        got, _ = natively(calls, feeds, given, "bfloat16")
        assert_near(got, want, 2e-2, dot)
        assert all(abs(one - other).max() > 1e-4 * abs(other).max() for one, other in zip(got, want))


def test_the_gradients_of_causal_attention_over_several_blocks_and_parts(instruction_sets):
    feeds, given = feeds_of(q=(1, 270, 4, 16), k=(1, 300, 2, 16), v=(1, 300, 2, 9), out_grad=(1, 270, 4, 9))
    calls = draws(Call("flash_attn_grad", results=(1, 1, 1), **feeds, causal=True, from_start=True), np.random)
    want = Together(calls, list(feeds.values())).run(given)
    for isa in instruction_sets():
        got, used = natively(calls, feeds, given)
        assert "attention_grad" in used
        assert_near(got, want, 1e-5, isa)


def test_layer_norms_sums_over_many_rows(instruction_sets):
    feeds, given = feeds_of(x=(17001, 19), scale=(19,), bias=(19,), out_grad=(17001, 19))
    calls = draws(Call("layer_norm_grad", results=(1, 1, 1), **feeds), np.random)
    want = Together(calls, list(feeds.values())).run(given)
    for isa in instruction_sets():
        assert_near(natively(calls, feeds, given)[0], want, 1e-5, isa)
