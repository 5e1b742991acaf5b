"""The paths that only images too large for the drawn calls take."""

import pytest
from native_fixtures import instruction_sets, kernels  # noqa: F401
from programs import Builder


def assert_as_eager(instruction_sets, op_type, shape, **attributes):
    b = Builder()
    out, x = b.op(op_type, {"X": b.input("x", shape)}, (-1,) * 4, **attributes), b.random.rand(*shape).astype("float32")
    (want,) = b.model(out, mode="eager")(x)
    for isa in instruction_sets():
        assert abs(b.model(out)(x)[0] - want).max() < 1e-6, isa


def test_a_huge_result_of_resizing_is_stored_past_the_cache(instruction_sets):
    settings = {"out_h": 1400, "out_w": 1024, "interp_method": "bilinear"}
    assert_as_eager(instruction_sets, "bilinear_interp_v2", (1, 6, 9, 7), **settings)


@pytest.mark.parametrize(("kind", "window", "stride"), [("max", 5, 1), ("avg", 7, 2), ("avg", 2, 2)])
def test_a_wide_row_is_pooled_in_parts(kind, window, stride, instruction_sets):
    settings = {"ksize": [window] * 2, "strides": [stride] * 2, "paddings": [window // 2] * 2, "pooling_type": kind}
    assert_as_eager(instruction_sets, "pool2d", (1, 115, 6, 250), **settings)
