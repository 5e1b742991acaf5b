"""Suppression in a kernel gives exactly what the rule gives on the host."""

import numpy as np
import pytest
from native_fixtures import instruction_sets, kernels  # noqa: F401
from programs import Builder

from jaxexec._backends.cpu_native import lazy

SETTINGS = {"score_threshold": 0.2, "nms_top_k": 30, "keep_top_k": 25, "nms_threshold": 0.4, "background_label": -1}


def detector(op_type="multiclass_nms3", **settings):
    b = Builder()
    inputs = {"BBoxes": b.input("boxes", (-1, -1, 4)), "Scores": b.input("scores", (-1, -1, -1))}
    outs = {"Out": b.var((-1, 6)), "Index": b.var((-1, 1), "int32"), "NmsRoisNum": b.var((-1,), "int32")}
    outs = dict(list(outs.items())[: int(op_type.removeprefix("multiclass_nms") or 1)])
    b.op(op_type, inputs, out=outs, **SETTINGS | settings)
    return b.model(*outs.values()), b.model(*outs.values(), mode="eager")


def candidates(seed, count=300):
    """Crowded boxes, some of them empty, inverted or not finite, and scores with many ties."""
    random = np.random.RandomState(seed)
    corners = random.randint(0, 12, (3, count, 2))
    boxes = np.concatenate([corners, corners + random.randint(-1, 14, corners.shape)], -1).astype("float32")
    scores = (random.randint(-20, 64, (3, 5, count)) / 64).astype("float32")
    for outlier in np.nan, np.inf, -np.inf:
        for array in boxes, scores:
            array[0].flat[random.randint(array[0].size, size=5)] = outlier
    scores[1] *= seed % 2  # an image with nothing in it
    return boxes, scores


def assert_same(model, reference, *inputs):
    with np.errstate(invalid="ignore"):
        for got, want in zip(model(*inputs), reference(*inputs), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"normalized": False, "background_label": 2, "nms_top_k": -1, "keep_top_k": 2000},
        {"nms_threshold": 0.9, "nms_eta": 0.9, "score_threshold": -0.25, "nms_top_k": 1000, "keep_top_k": 150},
        {"nms_threshold": 0.0, "nms_top_k": 3, "keep_top_k": 16, "score_threshold": 0.0},
        {"op_type": "multiclass_nms"},
        {"op_type": "multiclass_nms2", "score_threshold": 2.0},
    ],
)
def test_the_kernel_keeps_the_same_boxes(settings, kernels, instruction_sets):
    for _ in instruction_sets():
        model, reference = detector(**settings)
        with kernels.profiling() as timings:
            for seed in range(3):
                assert_same(model, reference, *candidates(seed))
        assert "suppress" in {timing.kernel for timing in timings}


def test_what_the_kernel_cannot_take_runs_on_the_host(monkeypatch):
    assert_same(*detector(), *(array[:, :0] if array.shape[2] == 4 else array[..., :0] for array in candidates(1)))
    monkeypatch.setattr(lazy, "refusal", lambda _: "no")
    assert_same(*detector(), *candidates(1))
