"""Look-ups, masks and integers: a transformer leaves XLA nothing, and bad indices raise what the rules raise."""

import math

import numpy as np
import pytest
from calls import Call, Drawn, Together, draws, w
from indexing_cases import FLOAT32, INT64, column, length, square
from native_cases import END, FEEDS, below, dense, heads, scores, text, whole
from native_fixtures import instruction_sets, kernels  # noqa: F401
from programs import Builder
from test_kernels import computed
from test_lowerings import BOUNDS, bucket_of, feed, traces

import jaxexec
from jaxexec._backends.cpu_native import program
from jaxexec._backends.cpu_native.instructions import Step
from jaxexec._backends.cpu_native.lazy import Lazy
from jaxexec._backends.cpu_native.lowerings import ranking
from jaxexec._core.gradients import find_rule
from jaxexec._core.ir import Op, Origin, Region, Type, Value
from jaxexec._core.padding.shapes import bound_of

SIZES = {"n": 2, "h": 12, "w": 17, "r": 8, "l": 8}


def primitives_of(trace):
    """But for those that move nothing. A build in another process is reached by a callback."""
    names = (equation.primitive.name.replace("pure_callback", "ffi_call") for equation in trace.stage.jaxpr.jaxpr.eqns)
    return [name for name in names if name not in ("reshape", "bitcast_convert_type")]


def traced(call, padded, monkeypatch):
    """The primitives that XLA is left with, and the instructions."""
    random, programs, encode = np.random.RandomState(0), [], program.encode
    monkeypatch.setattr(program, "encode", lambda made, *rest: programs.append(made) or encode(made, *rest))
    together, arrays = Together(draws(call, random), FEEDS, rewritten=True, native=True), list(feed(SIZES, random))
    trace = traces(together, arrays, bucket_of(together, arrays) if padded else None)
    return primitives_of(trace), [instruction for made in programs for instruction in made.instructions]


def attended(masked):
    return Call("matmul", x=Call("softmax", x=masked), y=heads())


def embedded():
    ids = Call("slice", x=below(11), axes=(2,), starts=(0,), ends=(1,), decrease_axis=(2,))
    positions = Call("arange", start=3, end=Call("scale", x=length(), bias=3.0), step=1, dtype=INT64)
    words = Call("embedding", x=ids, weight=w(11, 37), padding_idx=0)
    return dense(Call("add", x=words, y=Call("embedding", x=positions, weight=w(40, 37))))


def padding_mask():
    first = Call("slice", x=whole(), axes=(2,), starts=(0,), ends=(1,), decrease_axis=(2,))
    return Call("unsqueeze", x=Call("equal", x=first, y=np.int64([0])), axis=(1, 2))


MODELS = {
    "embeddings": embedded(),
    "padding": attended(Call("add", x=scores(), y=Call("scale", x=Call("cast", x=padding_mask(), dtype=FLOAT32)))),
    "causal": attended(Call("add", x=scores(), y=Call("scale", x=Call("triu", x=square(), diagonal=1), scale=-1e4))),
    "chosen": attended(Call("where", condition=padding_mask(), x=np.float32([-1e4]), y=scores())),
}


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_transformer_is_one_custom_call(name, padded, kernels, monkeypatch):
    primitives, instructions = traced(MODELS[name], padded, monkeypatch)
    assert primitives == ["ffi_call"]
    if name != "embeddings":  # the mask is a step on the scores, and no pass of its own over them
        assert not any(one.kernel == "map" and one.outs[0].shape[1:2] == (3,) and one.steps for one in instructions)


def test_a_mask_of_constants_is_computed_while_tracing(kernels, monkeypatch):
    mask = Call("scale", x=Call("tril", x=Call("full", value=1.0, shape=(37, 37), dtype=FLOAT32)), bias=-1.0)
    _, instructions = traced(Call("softmax", x=Call("add", x=column(text), y=mask)), False, monkeypatch)
    assert [(one.kernel, len(one.steps)) for one in instructions] == [("map", 1), ("softmax", 0)]


def test_only_the_rows_of_a_mask_that_are_kept_are_computed(kernels, monkeypatch):
    last = Call("slice", x=Call("tril", x=square()), axes=(0,), starts=(-1,), ends=(END,))
    _, instructions = traced(Call("softmax", x=last), True, monkeypatch)
    assert max(bound_of(one.outs[0].count) for one in instructions) == BOUNDS["h"]


@pytest.mark.parametrize(
    ("op", "slots", "attrs", "bad"),
    [
        ("lookup_table_v2", ("W", "Ids"), {}, [-1, 6, 2**40]),
        ("lookup_table_v2", ("W", "Ids"), {"padding_idx": 1}, [-1, 6]),
        ("gather", ("X", "Index"), {}, [-7, 6]),
        ("index_sample", ("X", "Index"), {}, [-1, 5]),
        ("gather_nd", ("X", "Index"), {}, [-7, 6]),
        ("elementwise_floordiv", ("X", "Y"), {}, [0]),
    ],
)
def test_a_bad_index_raises_what_the_rule_raises(op, slots, attrs, bad, kernels):
    b = Builder()
    index, x = b.input("index", (-1, 2), "int64"), b.op("softmax", {"X": b.input("x", (-1, -1))})
    kind = "int64" if "div" in op else "float32"
    out = b.op(op, dict(zip(slots, (index if "div" in op else x, index))), (-1, -1), kind=kind, **attrs)
    native, eager = b.model(out, x), b.model(out, x, mode="eager")
    given, x = b.random.randint(1, 5, (6, 2)), b.random.rand(6, 5).astype("float32")
    native(np.tile(given, (2, 1)), np.tile(x, (2, 2)))  # the message must not have the sizes that it was traced with
    for value in bad:
        wrong = given.copy()
        wrong[4, 0] = value
        with pytest.raises(jaxexec.Error) as wanted:
            eager(wrong, x)
        with pytest.raises(type(wanted.value)) as got:
            native(wrong, x)
        assert str(got.value) == str(wanted.value)
    np.testing.assert_allclose(native(given, x)[0], eager(given, x)[0], rtol=1e-5)


def test_of_several_bad_indices_the_first_is_named(kernels):
    b = Builder()
    ids = b.input("ids", (3,), "int64")
    first, second = (b.op("lookup_table_v2", {"W": b.weight(rows, 4), "Ids": ids}, (3, 4)) for rows in (7, 5))
    model = b.model(b.op("softmax", {"X": b.op("elementwise_add", {"X": second, "Y": first})}))
    for id, size in (9, 7), (6, 5):
        with pytest.raises(jaxexec.Error, match=f"axis of size {size}"):
            model(np.int64([0, id, 1]))


@pytest.mark.parametrize("comparison", ["less_than", "less_equal", "greater_than", "greater_equal"])
def test_a_trace_that_compares_a_size_serves_only_its_own_side(comparison, kernels):
    b = Builder()
    x = b.op("softmax", {"X": b.input("x", (-1,))})
    limit = b.op("fill_constant", {}, (1,), kind="int32", shape=[1], value=4.0, dtype=2)
    holds = b.op(comparison, {"X": b.op("shape", {"Input": x}, (1,), kind="int32"), "Y": limit}, kind="bool")
    out = b.op("elementwise_add", {"X": x, "Y": b.op("cast", {"X": holds}, in_dtype=0, out_dtype=5)})
    native, eager = b.model(out), b.model(out, mode="eager")
    for count in 6, 5, 4, 3, 2, 9:
        given = b.random.rand(count).astype("float32")
        np.testing.assert_allclose(native(given)[0], eager(given)[0], rtol=1e-5)


@pytest.mark.parametrize("taken", [False, True])
def test_a_branch_that_is_known_joins_the_call(taken, kernels):
    """Each branch reads the state twice, so neither reader may take it for its own."""
    x, inner, half, result, out = (Value(name, Type(dtype=FLOAT32)) for name in "xihro")

    def op(name, result, **args):
        return Op(find_rule(name), args, ((result,),), Origin(name))

    def branch(name):
        return Region((inner,), (op("tanh", half, x=inner), op(name, result, x=half, y=inner)), (result,))

    choice = op("if", out, cond=np.array(taken), state=(x,), then=branch("add"), otherwise=branch("subtract"))
    calls, arrays = [Drawn([op("softmax", x, x=text), choice])], list(feed(SIZES, np.random.RandomState(0)))
    plain, native = Together(calls, FEEDS), Together(calls, FEEDS, native=True)
    assert primitives_of(traces(native, arrays)) == ["ffi_call"]
    assert not plain.differences(native.run(arrays), plain.run(arrays))


@pytest.mark.parametrize(
    ("step", "function"),
    [
        (Step("log"), np.log),
        (Step("erf"), np.vectorize(math.erf)),
        (Step("softplus", (), (1, math.inf)), lambda x: np.logaddexp(x, 0)),
        (Step("elu", (), (1, 1)), lambda x: np.where(x > 0, x, np.expm1(x))),
        (Step("floor"), np.floor),
        (Step("ceil"), np.ceil),
    ],
    ids=lambda item: getattr(item, "kind", ""),
)
def test_a_function_is_right_to_a_few_units_in_the_last_place(step, function, instruction_sets):
    sizes = np.concatenate([np.geomspace(1e-36, 3e38, 4000), np.linspace(0, 6, 4001), [np.inf, np.nan]])
    x = np.float32([sizes, -sizes])
    with np.errstate(all="ignore"):
        want = function(x.astype(float))
    for isa in instruction_sets():
        np.testing.assert_allclose(computed(Lazy.of(x).then(step))[0], want, rtol=5e-7, atol=2e-38, err_msg=isa)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_an_angle_of_any_size_has_its_sine_and_cosine(name, kernels):
    x = (np.random.RandomState(0).uniform(-1, 1, (20, 128)) * 2.0 ** np.arange(1, 129)).astype("float32")
    want = getattr(np, name)(x.astype(float))
    np.testing.assert_allclose(computed(Lazy.of(x).then(Step(name)))[0], want, rtol=3e-7)


@pytest.mark.parametrize("k", [511, 512, 1700, 5003])
@pytest.mark.parametrize("largest", [False, True])
def test_a_long_ranking_keeps_equal_values_in_the_order_of_their_indices(k, largest, kernels):
    """As in mining the hardest pixels, where most losses are 0. From 512 on it is a radix sort."""
    random = np.random.RandomState(0)
    x = (random.randn(2, 5003) * (random.rand(2, 5003) < 0.2)).astype("float32")
    x[:, ::7], x[0, 5:9] = x[:, ::7].round(1), [np.nan, np.inf, -np.inf, -np.nan]
    given = Value("x", Type(dtype=FLOAT32, shape=x.shape))
    plain = Together(draws(Call("topk", results=(1, 1), x=given, k=k, largest=largest), random), [given])
    found = ranking.topk(Lazy.of(x), k, -1, largest)
    ordered = np.where(np.isnan(x), np.inf, np.clip(x, -99, 99))
    want = np.argsort(-ordered if largest else ordered, kind="stable")[:, :k]
    values, indices = computed(*found)
    np.testing.assert_array_equal(indices.reshape(want.shape), want)
    np.testing.assert_array_equal(values.reshape(want.shape), plain.run([x])[0])
