"""Residual sums and concatenations that are so large that they too run strip by strip."""

import numpy as np
import pytest
from native_fixtures import kernels  # noqa: F401
from programs import Builder

PAGE = 1, 1, 4100, 130  # 16 channels of it are over 32 MiB


def convolved(b, x, groups=1):
    """Its window may look mostly up or mostly down."""
    size, dilation = int(b.random.choice([1, 3, 3, 5])), int(b.random.choice([1, 1, 2]))
    reach = (size - 1) * dilation
    above = int(b.random.randint(reach + 1))
    inputs = {"Input": x, "Filter": b.weight(16, x.shape[1] // groups, size, size, low=-0.2, high=0.2)}
    window = {"paddings": [above, reach - above, reach // 2, reach // 2], "dilations": [dilation] * 2}
    return b.op("tanh", {"X": b.op("conv2d", inputs, (1, 16, -1, -1), "Output", groups=groups, **window)})


def residual(b, x):
    return b.op("elementwise_add", {"X": convolved(b, convolved(b, x, groups=16)), "Y": x})


def two_branches(b, x):
    return b.op("elementwise_mul", {"X": convolved(b, x), "Y": convolved(b, convolved(b, x, groups=16), groups=16)})


def dense_block(b, x):
    parts = [x]
    for _ in range(2):
        parts.append(convolved(b, parts[-1]))
    return b.conv(b.op("concat", {"X": parts}, (1, 48, -1, -1), axis=1), 16, 1)


def hourglass(b, x):
    low = convolved(b, b.op("pool2d", {"X": x}, pooling_type="max", ksize=[2, 2], strides=[2, 2]))
    inputs = {"Input": low, "Filter": b.weight(16, 16, 2, 2, low=-0.2, high=0.2)}
    high = b.op("conv2d_transpose", inputs, (1, 16, -1, -1), "Output", strides=[2, 2])
    return b.op("elementwise_add", {"X": high, "Y": x})


@pytest.mark.parametrize("seed", range(2))
def test_a_huge_image_gives_what_its_parts_do(seed, draw, kernels):
    """Parts of a tenth of its height are small, so each of their branches is stored whole."""
    b = Builder(2 * draw + seed)
    x = b.conv(b.input("x", (1, 1, -1, -1)), 16)
    for block in b.random.permutation([residual, two_branches, dense_block, hourglass]):
        x = block(b, x)
    model, page, margin = b.model(b.conv(x, 1, 1)), b.random.uniform(-1, 1, PAGE).astype("float32"), 80
    (got,) = model(page)
    for top in 0, 1840, 3690:  # two threads meet in the middle
        first = max(top - margin, 0)
        want = model(page[:, :, first : top + 410 + margin])[0][:, :, top - first :][:, :, :410]
        np.testing.assert_allclose(got[:, :, top : top + 410], want, rtol=0, atol=1e-4 * abs(want).max())
