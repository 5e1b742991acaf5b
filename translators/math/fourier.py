"""Fourier transforms, and cutting a signal into frames and back."""

from collections.abc import Sequence

import jax.numpy as jnp

from jaxexec.rules import Array, OpError, Vjp, rule

# The normalization that scales a transform in the other direction by the same factor.
_MIRRORED = {"backward": "forward", "forward": "backward", "ortho": "ortho"}


@rule("fft_c2c")
def fft_c2c(x: Array, *, axes: Sequence[int], normalization: str, forward: bool) -> Array:
    transform = jnp.fft.fftn if forward else jnp.fft.ifftn
    for start in range(0, len(axes), 3):  # XLA takes three axes at most
        x = transform(x, axes=axes[start : start + 3], norm=normalization)
    return x


@rule("fft_c2c_grad")
def fft_c2c_grad(out_grad: Array, *, axes: Sequence[int], normalization: str, forward: bool) -> Array:
    return fft_c2c(out_grad, axes=axes, normalization=_MIRRORED[normalization], forward=not forward)


@rule("fft_r2c", grad=Vjp())
def fft_r2c(x: Array, *, axes: Sequence[int], normalization: str, forward: bool, onesided: bool) -> Array:
    if onesided:
        half = jnp.fft.rfft(x, axis=axes[-1], norm=normalization if forward else _MIRRORED[normalization])
        x, axes = half if forward else jnp.conj(half), axes[:-1]
    return fft_c2c(x, axes=axes, normalization=normalization, forward=forward)


@rule("fft_c2r")
def fft_c2r(x: Array, *, axes: Sequence[int], normalization: str, forward: bool, last_dim_size: int = 0) -> Array:
    x = fft_c2c(x, axes=axes[:-1], normalization=normalization, forward=forward)
    x, normalization = (jnp.conj(x), _MIRRORED[normalization]) if forward else (x, normalization)
    return jnp.fft.irfft(x, last_dim_size or None, axes[-1], normalization)


@rule("fft_c2r_grad")
def fft_c2r_grad(out_grad: Array, *, axes: Sequence[int], normalization: str, forward: bool) -> Array:
    grad = fft_r2c(out_grad, axes=axes, normalization=_MIRRORED[normalization], forward=not forward, onesided=True)
    # Each frequency but the first and the middle one also stands for its mirror image.
    frequency = jnp.indices(grad.shape, jnp.int32, sparse=True)[axes[-1]]
    return jnp.where((frequency > 0) & (2 * frequency < out_grad.shape[axes[-1]]), 2 * grad, grad)


def _windows(count: int, length: int, step: int) -> Array:
    """The positions that each of `count` windows covers, one window to a row."""
    return step * jnp.arange(count, dtype=jnp.int32)[:, None] + jnp.arange(length, dtype=jnp.int32)


@rule("frame", grad=Vjp())
def frame(x: Array, *, frame_length: int, hop_length: int, axis: int = -1) -> Array:
    if isinstance(x.shape[axis], int) and x.shape[axis] < frame_length:
        raise OpError(f"its signal has {x.shape[axis]} samples, fewer than the {frame_length} of a frame")
    positions = _windows(1 + (x.shape[axis] - frame_length) // hop_length, frame_length, hop_length)
    return jnp.take(x, positions if axis == 0 else positions.T, axis, mode="clip")


@rule("overlap_add", grad=Vjp())
def overlap_add(x: Array, *, hop_length: int, axis: int = -1) -> Array:
    frames = jnp.moveaxis(x, (0, 1) if axis == 0 else (-1, -2), (-2, -1))
    *batch, count, length = frames.shape
    # Whole hops are added at a time, which is far quicker than single samples.
    hops = -(-length // hop_length)
    frames = jnp.pad(frames, [(0, 0)] * (x.ndim - 1) + [(0, hops * hop_length - length)])
    out = jnp.zeros((*batch, count + hops - 1, hop_length), x.dtype)
    out = out.at[..., _windows(count, hops, 1), :].add(frames.reshape(*batch, count, hops, hop_length))
    out = out.reshape(*batch, (count + hops - 1) * hop_length)[..., : (count - 1) * hop_length + length]
    return jnp.moveaxis(out, -1, axis)


@rule("stft", grad=Vjp(wrt="x"))
def stft(x: Array, window: Array, *, n_fft: int, hop_length: int, normalized: bool, onesided: bool) -> Array:
    frames = frame(x, frame_length=n_fft, hop_length=hop_length) * window[:, None]
    normalization = "ortho" if normalized else "backward"
    return fft_r2c(frames, axes=[-2], normalization=normalization, forward=True, onesided=onesided)
