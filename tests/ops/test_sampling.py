"""Random ops draw from Paddle's distributions, afresh on each run, and repeatably from a seed."""

import numpy as np
import pytest
import table
from replay import Replay

import jaxexec

COVERS = [
    *("uniform", "uniform_inplace", "batch_shape", "gaussian", "gaussian_inplace", "truncated_gaussian_random"),
    *("randint", "random", "randperm", "seed", "bernoulli", "binomial", "poisson", "exponential", "standard_gamma"),
    *("dirichlet", "multinomial", "sampling_id", "top_p_sampling", "class_center_sample", "shuffle_batch"),
    *("shuffle_batch_grad", "dropout", "dropout_grad"),
]
ROWS = table.rows_of("_draws")
UNLIKE_PADDLES_DRAWS = {"uniform_seeded", "top_p", "top_p_whole", "class_centers", "shuffle_batch", "seed", "loop"}


def cases(*names):
    return [(name, form) for name in names for form in ROWS[name].formats]


def draw(name, form="desc", mode="jit", **changes):
    jaxexec.seed(3)
    return Replay("_draws", name, form, mode).run(**changes)


def distance(first, second):
    """Kolmogorov and Smirnov's. Between two samples of 2000 from one distribution, 0.07 is passed once in 10,000."""
    points = np.union1d(first, second)
    below = [np.searchsorted(np.sort(sample, None), points, "right") / sample.size for sample in (first, second)]
    return np.abs(below[0] - below[1]).max()


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "form"), cases(*sorted(ROWS.keys() - UNLIKE_PADDLES_DRAWS)))
def test_draws_are_distributed_as_paddles(name, form):
    for got, want in zip(draw(name, form), Replay("_draws", name, form).record.expected, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        for ours, paddles in zip(got.T, want.T) if got.shape[1:] == (3,) else [(got, want)]:
            assert distance(ours, paddles) < 0.07


@pytest.mark.parametrize(("name", "form"), cases("uniform", "dropout_upscale", "multinomial", "loop"))
def test_each_run_draws_afresh_without_compiling(name, form):
    replay = Replay("_draws", name, form)
    first, compiles = replay.run()[0], replay.executor.cache_info().compiles
    assert not np.array_equal(first, replay.run()[0])
    assert replay.executor.cache_info().compiles == compiles


@pytest.mark.parametrize(("name", "form"), cases("gaussian", "dropout_upscale", "randint", "loop"))
def test_a_seed_gives_the_same_draws_in_both_modes(name, form):
    np.testing.assert_allclose(draw(name, form)[0], draw(name, form, "eager")[0], atol=1e-6)


@pytest.mark.parametrize("form", table.FORMATS)
def test_an_ops_own_seed_gives_the_same_draws_on_every_run(form):
    replay = Replay("_draws", "uniform_seeded", form)
    for other in (replay.run(), draw("uniform_seeded", form, "eager")):
        np.testing.assert_allclose(replay.run()[0], other[0], atol=1e-6)


@pytest.mark.parametrize("form", table.FORMATS)
def test_each_trip_of_a_loop_draws_afresh(form):
    assert np.unique(draw("loop", form)[0]).size == 5


@pytest.mark.parametrize(("name", "form"), cases("dropout_upscale", "dropout_downscale"))
def test_dropouts_gradient_uses_its_mask(name, form):
    out, grad = draw(name, form)
    np.testing.assert_allclose(out, 3 * grad, rtol=1e-6)
    assert abs(np.corrcoef(out[1:], out[:-1])[0, 1]) < 0.1


def test_dropout_on_an_axis_drops_whole_rows():
    out, _ = draw("dropout_on_axis")
    assert (out == out[:, :1]).all()


def test_draws_without_replacement_are_distinct():
    assert (np.sort(draw("randperm")[0]) == np.arange(2000)).all()
    assert (np.sort(draw("multinomial_distinct")[0]) == [0, 2, 3]).all()


@pytest.mark.parametrize(
    ("name", "weights", "message"),
    [("multinomial", [1, -1, 1, 1], "negative"), ("multinomial_distinct", [1, 0, 0, 1], "fewer than 3")],
)
def test_multinomial_refuses_bad_weights(name, weights, message):
    with pytest.raises(jaxexec.Error, match=message):
        draw(name, x0=np.float32([weights]))


@pytest.mark.parametrize(("name", "share"), [("top_p", 5 / 7), ("top_p_whole", 5 / 8)])
def test_top_p_draws_from_the_likeliest_tokens(name, share):
    scores, ids = draw(name)
    assert set(ids.ravel()) == {1, 3}
    assert (scores == ROWS[name].inputs[0][0, ids]).all()
    assert abs((ids == 1).mean() - share) < 0.04


@pytest.mark.parametrize("form", table.FORMATS)
def test_class_centers_keep_the_labels(form):
    remapped, centers = draw("class_centers", form)
    assert (remapped.tolist(), centers[:2].tolist(), np.unique(centers).size) == ([1, 0, 1], [2, 7], 6)


def test_shuffled_rows_move_as_paddles_do():
    replay = Replay("_draws", "shuffle_batch", "desc")
    x = replay.record.feed["x0"]
    for out, places, grad in (replay.record.expected, replay.run()):
        assert (out[places] == x).all()
        assert (out != x).any()
        np.testing.assert_allclose(grad, np.cos(x), atol=1e-6)


def test_seed_op_draws_a_new_seed():
    replay = Replay("_draws", "seed", "desc")
    assert 0 < replay.run()[0] != replay.run()[0]
