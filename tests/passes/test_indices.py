"""An index out of range raises, as in Paddle, where XLA would clamp it."""

import numpy as np
import pytest
from replay import Replay

import jaxexec

# In each of these rows, x1 holds the indices, and 4 is too large.
ROWS = [
    *(("indexing", name) for name in ("gather", "index_select", "gather_nd", "take_along_axis", "index_sample")),
    *(("indexing", name) for name in ("multiplex", "one_hot", "shard_index")),
    *(("scattering", name) for name in ("scatter", "scatter_nd_add", "index_add", "index_put", "put_along_axis")),
    ("embedding", "embedding"),
]


def run_with(replay, index):
    indices = replay.record.feed["x1"].copy()
    indices.flat[-1] = np.int64(index).clip(max=np.iinfo(indices.dtype).max)
    return replay.run(x1=indices)


@pytest.mark.parametrize("mode", ["jit", "eager"])
@pytest.mark.parametrize(("family", "name"), ROWS)
def test_an_index_out_of_range_raises(family, name, mode):
    replay = Replay(family, name, "pir", mode)
    for index in (4, -5, 2**32 + 1):
        with pytest.raises(jaxexec.Error, match="out of range"):
            run_with(replay, index)


def test_only_paddle_3_counts_from_the_end():
    with pytest.raises(jaxexec.Error, match="out of range"):
        run_with(Replay("indexing", "gather", "desc"), -1)
    replay = Replay("indexing", "gather", "pir")
    np.testing.assert_array_equal(run_with(replay, -1)[0], replay.record.expected[0])
