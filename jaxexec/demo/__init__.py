"""The embedded model: a small CNN, trained and saved with Paddle by `tests/record_demo.py`, that tells shapes apart.

Its input `image` is float32 [batch, 1, height, width], light on dark, from 0 to 1. It returns each class's probability.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np


class Samples(NamedTuple):
    """Pictures that the model was not trained on."""

    images: np.ndarray  # float32 [64, 1, 28, 28]
    labels: np.ndarray  # indices into `classes`
    classes: tuple[str, ...]
    probabilities: np.ndarray  # what Paddle gave


def folder() -> Path:
    """The saved model, for `jaxexec.load`."""
    return Path(__file__).parent


def samples() -> Samples:
    """Inputs for the model, with their labels and Paddle's results."""
    with np.load(folder() / "samples.npz") as saved:
        images = saved["pixels"].astype(np.float32) / 255
        return Samples(images, saved["labels"], tuple(saved["classes"].tolist()), saved["probabilities"])
