"""Activations that draw random numbers. `test_math.py` checks their distributions."""

import numpy as np
from table import Row

from rows._families import each

LOGITS = np.log(np.float32([[0.1, 0.3, 0.6]])).repeat(2000, 0)

ROWS = {
    "rrelu": Row(each("rrelu", lower=0.25, upper=0.75), np.float32([[-2, 3]]).repeat(2000, 0)),
    "gumbel_softmax": Row(each("gumbel_softmax", temperature=0.5, hard=True), LOGITS),
}
