"""What the recorded sequence rows cannot show: padding, independence of the batch, and refusals."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from replay import Replay
from table import Sequences, floats, ints

import jaxexec
from jaxexec._core.registry import rules
from jaxexec._core.values import Ragged, dense

OFFSETS = np.array([0, 2, 2, 7, 8], "int32")
QUICK = {"xla_backend_optimization_level": 0}
TAGS = ints(8, 1, high=3)

# Each takes the rules, sequences of 12 columns, their tags and a [12, 12] weight.
LAYERS = {
    "gru": lambda r, x, tags, w: r("gru")(x, w[4:8, :4], w[:4], w[4:5], is_reverse=True),
    "crf": lambda r, x, tags, w: r("linear_chain_crf")(x.data[:, :3], w[:5, :3], tags)[3],
    "crf_decoding": lambda r, x, tags, w: r("crf_decoding")(x.with_data(x.data[:, :3]), w[:5, :3]),
    "average": lambda r, x, tags, w: r("sequence_pool")(x)[0],
    "max": lambda r, x, tags, w: r("sequence_pool")(x, pooltype="MAX")[0],
    "softmax": lambda r, x, tags, w: r("sequence_softmax")(x.with_data(x.data[:, :1])),
    "conv": lambda r, x, tags, w: r("sequence_conv")(
        x, w[:2], jnp.tile(w, (3, 1)), context_length=3, context_start=-1, padding_trainable=True
    ),
    "row_conv": lambda r, x, tags, w: r("row_conv")(x, w[:3]),
    "reverse": lambda r, x, tags, w: r("sequence_reverse")(x),
    "expand_as": lambda r, x, tags, w: r("sequence_expand_as")(w[:4], x),
}


def extended(x, fill):
    return np.pad(x, [(0, 5), (0, 0)], constant_values=fill)


@pytest.mark.sweep
@pytest.mark.parametrize("name", LAYERS)
def test_padding_changes_no_value_or_gradient(name):
    def function(data, weight, tags, offsets, longest):
        x = Ragged(data, (offsets,), longest)
        with jaxexec._core.context.nested(checking=False):
            out = LAYERS[name](lambda rule: rules()[rule].function, x, x.with_data(tags), weight)
        out = dense(out)[: 8 if isinstance(out, Ragged) else 4].astype("float32")
        return jnp.sin(out).sum(), out

    run = jax.jit(jax.grad(function, (0, 1), has_aux=True), static_argnums=4, compiler_options=QUICK)
    data, weight = floats(8, 12), floats(12, 12) / 2
    (data_grad, weight_grad), out = run(data, weight, TAGS, OFFSETS, 5)
    grads, padded_out = run(extended(data, np.nan), weight, extended(TAGS, 99), np.pad(OFFSETS, (0, 5), "edge"), 8)
    for got, want in zip((*grads, padded_out), (extended(data_grad, 0), weight_grad, out)):
        np.testing.assert_allclose(got, want, atol=1e-5, equal_nan=False)


def test_a_sentence_does_not_depend_on_its_batch():
    replay = Replay("sequences", "gru_many", "desc")
    batch = replay.record.feed["x0"]
    spoiled = batch.data.copy()
    spoiled[3:4] = spoiled[8:] = np.nan  # all but the first and the third
    hidden, kept = np.array(replay.run(False, x0=Sequences(spoiled, batch.lengths))[0]), np.r_[:3, 4:8]
    np.testing.assert_allclose(hidden[kept], replay.record.expected[0].data[kept], atol=1e-5)


@pytest.mark.parametrize(
    ("row", "changes", "message"),
    [
        ("crf", {"x2": Sequences(np.full((6, 1), 5), [[2, 0, 3, 1]])}, "a label is out of range"),
        ("gather_tree", {"x1": np.full((4, 2, 3), 3)}, "a parent is out of range"),
        ("lod_append", {"x1": np.array([0, 1, 2, 3, 2, 5, 6], "int32")}, "must rise from 0"),
        ("pad_to_length", {"x0": Sequences(floats(6, 2), [[5, 1]])}, "longer than its padded_length"),
        ("unpad", {"x1": np.array([2, 5, 4])}, "length is out of range"),
        ("slice", {"x1": np.array([[2], [0]])}, "a slice is out of range"),
        ("expand_as", {"x1": Sequences(floats(6, 1), [[2, 4]])}, "one row for each sequence"),
        ("edit_distance_padded", {"x3": np.array([0, 4])}, "a reference is empty"),
        ("reverse", {"x0": floats(6, 2)}, "has no LoD"),
        ("reverse", {"x0": Sequences(floats(6, 2), [[2], [3, 3]])}, "one LoD level"),
    ],
)
def test_refusal(row, changes, message):
    with pytest.raises(jaxexec.Error, match=message):
        np.array(Replay("sequences", row, "desc").run(False, **changes)[0])
