"""The gradients of sampling, at sizes at which threads share one image."""

import numpy as np
import pytest
from calls import Call, Together, draws
from native_fixtures import instruction_sets, kernels  # noqa: F401
from test_dense_training import assert_near, feeds_of, natively

IMAGE = (1, 150, 17, 9)
CASES = {
    "grid_sample_grad": (2, {"grid": (1, 41, 23, 2), "out_grad": (1, 150, 41, 23)}, {}),
    "deformable_conv_grad": (
        4,
        {"offset": (1, 36, 17, 9), "filter": (7, 150, 3, 3), "mask": (1, 18, 17, 9), "out_grad": (1, 7, 17, 9)},
        {"paddings": (1, 1), "deformable_groups": 2},
    ),
    "roi_align_grad": (
        1,
        {"boxes": (30, 4), "out_grad": (30, 150, 3, 2)},
        {"boxes_num": np.int32([30]), "pooled_height": 3, "pooled_width": 2, "spatial_scale": 12.0, "aligned": True},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_as_the_rule_on_any_number_of_threads(name, instruction_sets):
    count, shapes, attributes = CASES[name]
    feeds, given = feeds_of(x=IMAGE, **shapes)
    calls = draws(Call(name, results=(1,) * count, **feeds, **attributes), np.random)
    want = Together(calls, list(feeds.values())).run(given)
    for isa in instruction_sets():
        got, used = natively(calls, feeds, given)
        assert {name, "displaced_taps_grad"}.intersection(used)
        assert_near(got, want, 1e-5, isa)
