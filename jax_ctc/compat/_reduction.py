"""The `reduction` that PyTorch and Paddle have in common."""

import jax
import jax.numpy as jnp
from jax import Array

REDUCTIONS = ("none", "sum", "mean")


def reduce(losses: Array, label_lengths: Array, reduction: str) -> Array:
    if reduction == "mean":
        return _mean_per_label(losses, label_lengths)
    return losses.sum() if reduction == "sum" else losses


@jax.jit
def _mean_per_label(losses: Array, lengths: Array) -> Array:
    return jnp.mean(losses / jnp.maximum(lengths, 1))
