"""What the rows of the arithmetic, activation, reduction and sorting ops cannot show: refusals, draws and kinds."""

import jax
import numpy as np
import pytest
from replay import Replay

import jaxexec
from jaxexec._core.registry import rules
from jaxexec._core.values import SelectedRows, TensorArray

COVERS = ["gumbel_softmax", "rrelu"]


def function(name):
    return rules()[name].function


@pytest.mark.parametrize(
    ("family", "row", "changes", "message"),
    [
        ("arithmetic", "integer_division", {"x1": np.int64([1, 1, 0, 1, 1])}, "division by zero"),
        ("comparison", "clip_by_a_tensor", {"x1": np.float32([np.inf])}, "max is less than its min"),
        ("sorting", "topk_by_a_tensor", {"x1": np.int32([4])}, "k of 4 is out of range"),
        ("counting", "bincount", {"x0": np.int64([0, 1, -1, 0, 0, 0])}, "out of range"),
        ("counting", "histogram", {"x0": np.full(20, np.inf, "float32")}, "not finite"),
    ],
)
def test_what_paddle_refuses_is_refused(family, row, changes, message, form, mode):
    with pytest.raises(jaxexec.Error, match=message):
        Replay(family, row, form, mode).run(**changes)


def test_rrelu_draws_a_slope_for_each_negative_element(form, mode):
    (out,) = Replay("_noisy_activations", "rrelu", form, mode).run()
    np.testing.assert_array_equal(out[:, 1], 3)
    np.testing.assert_allclose(np.quantile(out[:, 0] / -2, [0, 0.5, 1]), [0.25, 0.5, 0.75], atol=0.04)


def test_hard_gumbel_softmax_draws_each_class_with_its_probability(form, mode):
    (out,) = Replay("_noisy_activations", "gumbel_softmax", form, mode).run()
    np.testing.assert_array_equal(np.sort(out), np.broadcast_to([0, 0, 1], out.shape))
    np.testing.assert_allclose(out.mean(0), [0.1, 0.3, 0.6], atol=0.07)


def test_add_n_of_selected_rows_stays_sparse_until_a_tensor_joins():
    rows = SelectedRows(np.int64([2, 0, 3]), np.float32([[1], [2], [99]]), height=3)  # the last row is unused
    sparse = function("add_n")([rows, None, rows])
    assert sparse.rows.tolist() == [2, 0, 3, 2, 0, 3]
    assert function("add_n")([sparse, np.ones((3, 1), "float32")]).tolist() == [[5], [1], [3]]


@pytest.mark.parametrize("wrap", [jax.jit, lambda function: function], ids=["jit", "eager"])
def test_clip_adds_up_repeated_rows_first(wrap):
    rows = SelectedRows(np.int32([2, 0, 2]), np.float32([[3], [1], [-2.5]]), height=3)
    clipped = wrap(lambda rows: function("clip")(rows, -0.75, 0.75))(rows)
    assert function("add_n")([np.zeros((3, 1), "float32"), clipped]).tolist() == [[0.75], [0], [0.5]]


def test_add_n_of_tensor_arrays_passes_over_unwritten_places():
    one = np.ones(1, "float32")
    total = function("add_n")([TensorArray((one, None)), TensorArray((one, None, one))])
    assert [None if item is None else item.tolist() for item in total.items] == [[2], None, [1]]


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [("relu", [0, 1], [0, 1]), ("p_norm", [0, 0], [0, 0]), ("log_softmax", [0, -100], [-1, 1]), ("elu", [200], [1])],
)
def test_jax_differentiates_a_forward_rule_as_paddle_does(name, x, expected):
    np.testing.assert_allclose(jax.grad(lambda x: function(name)(x).sum())(np.float32(x)), expected, atol=1e-6)
