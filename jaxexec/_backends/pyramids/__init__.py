"""Passes that both CPU backends run on feature pyramids, so that their widest images are never computed.

Of the published models that were tried, only the PP-OCR detectors have these patterns. Add no more passes that narrow.
"""

from collections.abc import Sequence
from functools import partial

from jaxexec._backends.pyramids import ops  # noqa: F401 (registers the ops that the rewrites insert)
from jaxexec._backends.pyramids.laterals import pool_before_pointwise_conv
from jaxexec._backends.pyramids.upsampling import convolve_before_upsampling, convolve_top_down_sum
from jaxexec._passes.manager import Pass
from jaxexec._passes.rewrite import apply_rewrites

PYRAMIDS: Sequence[Pass] = (  # they follow the `layout` pass
    ("upsampling", partial(apply_rewrites, [convolve_top_down_sum, convolve_before_upsampling])),
    ("laterals", partial(apply_rewrites, [pool_before_pointwise_conv])),
)
