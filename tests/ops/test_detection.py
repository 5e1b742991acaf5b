"""What the op table cannot show of the detection, quantization, graph and metric ops."""

import jax
import numpy as np
import pytest
from jaxexec.translators.detection.roi_pooling import roi_align
from replay import Replay, assert_same, records

import jaxexec


def test_one_head_serves_images_with_and_without_detections(mode, form):
    head, nothing = Replay("detection", "head", form, mode), records("detection", form)["head_without_detections"]
    assert head.run()[2].tolist() == [5, 5]
    compiles = head.executor.cache_info().compiles
    results = head.run(**nothing.feed)
    assert [result.shape for result in results] == [(0, 2), (0, 4), (2,)]
    for got, want in zip(results, nothing.expected, strict=True):
        assert_same(got, want)
    assert head.executor.cache_info().compiles == compiles


def test_jax_differentiates_roi_align_with_adaptive_sampling():
    x, rois, counts = map(jax.numpy.asarray, records("detection", "pir")["roi_align"].feed.values())

    def total(x):
        return roi_align(x, rois, counts, pooled_height=2, pooled_width=3, spatial_scale=0.5, aligned=True).sum()

    # The op is linear in x.
    np.testing.assert_allclose((jax.grad(total)(x) * x).sum(), total(x), rtol=1e-4)


def test_quantizers_write_no_variable_in_test_mode(mode):
    replay = Replay("quantization", "state_in_test", "desc", mode)
    scales = [name for name, value in replay.record.state.items() if value.dtype == np.float32]
    for name in scales:
        replay.scope.var(name).get_tensor().set(replay.record.state[name] + 1)
    replay.run()
    for name in scales:
        np.testing.assert_array_equal(replay.read(name), replay.record.state[name] + 1)


@pytest.mark.parametrize(
    ("family", "row", "changes", "message"),
    [
        ("detection", "psroi_pool", {"x2": np.array([2, 2], "int32")}, "do not add up"),
        ("detection", "roi_align_with_lod", {"x1": np.zeros((5, 4), "float32")}, "which image a box is in"),
        ("graphs", "send_uv", {"x2": np.array([0, 1, 2, 3, 4, 0])}, "out of range"),
        ("graphs", "segment_pool", {"x1": np.array([1, 0, 1, 3, 4, 4])}, "must be sorted"),
        ("metrics", "auc", {"x0": np.full((12, 2), 1.5, "float32")}, "between 0 and 1"),
        ("metrics", "accuracy", {"x1": np.full((7, 1), -1)}, "label is negative"),
    ],
)
def test_bad_input_is_refused(family, row, changes, message):
    with pytest.raises(jaxexec.Error, match=message):
        Replay(family, row, "desc").run(**changes)
