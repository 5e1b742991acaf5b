"""Learning rate schedules that are one op."""

import jax.numpy as jnp

from jaxexec.rules import Array, OpError, rule


@rule("pow2_decay_with_linear_warmup", outputs=("learning_rate_out", "step_out"))
def pow2_decay_with_linear_warmup(
    learning_rate: Array, step: Array, *, warmup_steps: int, total_steps: int, base_lr: float, end_lr: float
) -> tuple[Array, Array]:
    """The rate rises in a line to `base_lr`, then falls in a parabola to `end_lr`."""
    if not 0 <= warmup_steps <= total_steps:
        raise OpError(f"its warmup_steps is {warmup_steps}, and must be from 0 to its total_steps, {total_steps}")
    step = step + 1
    now = step.astype(jnp.float64)
    left = 1 - (now - warmup_steps) / max(total_steps - warmup_steps, 1)
    falling = jnp.where(step < total_steps, (base_lr - end_lr) * left * left + end_lr, end_lr)
    rate = jnp.where(step <= warmup_steps, now / max(warmup_steps, 1) * base_lr, falling)
    return rate.astype(learning_rate.dtype).reshape(learning_rate.shape), step
