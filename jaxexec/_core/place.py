"""The devices that a program can run on. Naming a place starts no backend; asking for its device does."""

import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import jax

from jaxexec._core.cores import xla_pool_sized
from jaxexec.errors import PlaceError


@cache
def _start() -> str:
    """Start JAX's backends. If one fails, JAX gives the cause only once, so it is reported here and returned."""
    try:
        with xla_pool_sized():
            jax.devices()
    except RuntimeError as error:
        warnings.warn(f"jaxexec goes on without a device that failed to start. {error}", RuntimeWarning, stacklevel=1)
        return str(error)
    return ""


def forget_backends() -> None:
    """After JAX has dropped them."""
    _start.cache_clear()


@dataclass(frozen=True, repr=False)
class Place:
    """One device of this process."""

    index: int = 0
    platform: ClassVar[str]
    remedy: ClassVar[str]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.index})"

    @classmethod
    def _devices(cls) -> list[Any]:
        _start()
        try:
            return jax.local_devices(backend=cls.platform)
        except RuntimeError:  # JAX has no such backend
            return []

    @property
    def device(self) -> Any:
        """The `jax.Device`."""
        devices = self._devices()
        if not 0 <= self.index < len(devices):
            advice = _start() if f"'{self.platform}'" in _start() else self.remedy
            raise PlaceError(f"{self} is not available: JAX sees {len(devices)} such devices. {advice}")
        return devices[self.index]

    @property
    def _capability(self) -> float:
        """The compute capability of an NVIDIA GPU, such as 9.0. For any other device, 0."""
        return float(getattr(self.device, "compute_capability", 0)) if self.platform == "cuda" else 0.0

    def memory_stats(self) -> dict[str, int]:
        """The device's own counters, such as `bytes_in_use`. A CPU has none, so its live JAX arrays are added up."""
        device = self.device
        if stats := device.memory_stats():
            return dict(stats)
        shards = (shard for array in jax.live_arrays(self.platform) for shard in array.addressable_shards)
        buffers = {shard.data.unsafe_buffer_pointer(): shard.data.nbytes for shard in shards if shard.device == device}
        return {"bytes_in_use": sum(buffers.values())}


class CPUPlace(Place):
    """The CPU. JAX shows it as several devices if JAX_NUM_CPU_DEVICES says so."""

    platform = "cpu"
    remedy = "Set JAX_NUM_CPU_DEVICES before starting Python to get more."


class CUDAPlace(Place):
    """An NVIDIA GPU."""

    platform = "cuda"
    remedy = 'Install JAX\'s CUDA plugin with `pip install "jax[cuda12]"` or "jax[cuda13]", or use CPUPlace().'


class TPUPlace(Place):
    """A TPU core."""

    platform = "tpu"
    remedy = 'On a TPU machine, install its runtime with `pip install "jax[tpu]"`; elsewhere use CPUPlace().'


def places() -> list[Place]:
    """Every place of this process, the best kind first."""
    kinds = (TPUPlace, CUDAPlace, CPUPlace)
    found: list[Place] = [kind(index) for kind in kinds for index in range(len(kind._devices()))]
    if not found:
        raise PlaceError(f"JAX has no CPU, NVIDIA GPU or TPU to run on. {_start() or 'Check JAX_PLATFORMS.'}")
    return found
