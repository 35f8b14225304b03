"""The `reduction` that PyTorch and Paddle have in common."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jax_ctc._ops.loss import Inputs, checked_losses
from jax_ctc._plain.loss import LossOptions

REDUCTIONS = ("none", "sum", "mean")


@functools.partial(jax.jit, static_argnums=(1, 2, 3, 4))
def reduced_loss(
    inputs: Inputs,
    options: LossOptions,
    zero_infinity: bool,
    reduction: str,
    norm_by_times: bool = False,
) -> Array:
    """One of `REDUCTIONS` of the losses, or for `"column"`, the losses as `[B, 1]`.

    Everything is in one `jit`, because in an eager gradient each separate call costs more than one
    clip's loss.
    """
    _, logit_lengths, _, label_lengths = inputs
    losses = checked_losses(inputs, options, zero_infinity)
    if norm_by_times:
        losses = divide_gradient(losses, logit_lengths)
    if reduction == "mean":
        return jnp.mean(losses / jnp.maximum(label_lengths, 1))
    if reduction == "sum":
        return losses.sum()
    return losses[:, None] if reduction == "column" else losses


def divide_gradient(losses: Array, frames: Array) -> Array:
    """Paddle's `norm_by_times`, which leaves the losses themselves as they are."""
    value = lax.stop_gradient(losses)
    return value + (losses - value) / jnp.maximum(frames, 1)
