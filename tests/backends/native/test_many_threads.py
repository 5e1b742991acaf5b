"""The ways of cutting work that only many threads get. They run in a process that believes it has 48 cores."""

import os
import subprocess
import sys

import numpy as np
from programs import Builder
from test_networks import network

from jaxexec._core import cores


def layers(channels, *outputs, **options):
    b = Builder()
    x = b.input("x", (-1, channels, -1, -1))
    for count in outputs:
        x = b.op("swish", {"X": b.conv(x, count, **options)})
    return b, x


def squared(**transposed):
    b = Builder()
    x = b.input("x", (-1, -1))
    return b, b.op("tanh", {"X": b.op("matmul_v2", {"X": x, "Y": x}, **transposed)})


CASES = [
    (squared(trans_y=True), (301, 90)),  # cut both ways
    (squared(trans_x=True), (4100, 70)),  # in parts of the depth
    (layers(150, 200, 96, 24), (1, 150, 14, 13)),  # few tiles, so that Winograd's panels are cut
    (layers(70, 130, size=5), (1, 70, 30, 22)),
    (layers(200, 200, size=5, groups=200), (1, 200, 3, 90)),  # few rows, so that their channels are cut
    (layers(40, 128, 30, size=1), (1, 40, 28, 29)),
    (network(0), (1, 3, 90, 70)),
    (network(1), (3, 3, 48, 100)),  # fewer samples than threads, and more with some left over
    (network(2), (19, 3, 40, 60)),
]


def compare_with_one_thread():
    cores._allowed_cpus, cores._quota = lambda: frozenset(range(48)), lambda: None
    for (b, out), shape in CASES:
        x = b.random.uniform(-1, 1, shape).astype("float32")
        x[..., : shape[-1] // 3] = 0  # which Winograd's screen leaves to plain sums
        (want,) = b.model(out, threads=1)(x)
        for threads in 5, 16, 48:
            model = b.model(out, threads=threads)
            assert model.executor._target.threads == threads
            np.testing.assert_array_equal(model(x)[0], want, f"{shape} on {threads} threads")


def test_many_threads_give_the_bits_of_one():
    settings = os.environ | {"PJRT_NPROC": "48", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, __file__], env=settings, check=True)


if __name__ == "__main__":
    compare_with_one_thread()
