"""The passes for an NVIDIA GPU."""

from collections.abc import Sequence
from functools import partial

from jaxexec._backends.accelerator import Accelerator
from jaxexec._backends.cuda import attention, convolution
from jaxexec._passes.manager import Pass
from jaxexec._passes.rewrite import apply_rewrites

HOPPER = 9.0  # from this compute capability on, XLA runs float32 convolutions channels-last too


class Cuda(Accelerator):
    name = "XLA, cuBLAS and cuDNN"

    def __init__(self, capability: float, precision: str) -> None:
        self.capability, self.is_half = capability, self.half(precision) is not None

    def passes(self) -> Sequence[Pass]:
        rewrites = [convolution.fuse_convolution(self.is_half, self.capability >= HOPPER)]
        rewrites.append(attention.fuse_attention(self.is_half))
        return [*super().passes(), ("cudnn", partial(apply_rewrites, rewrites))]
