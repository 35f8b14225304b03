"""Leaves out the frames that a mask skips, wherever they lie in their rows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jax_ctc import _checks
from jax_ctc.compat import _ragged


def has_gap(skipped: Any) -> Any:
    """Whether, in each row of a boolean mask, an entry that counts follows a skipped one."""
    return (skipped[:, :-1] & ~skipped[:, 1:]).any(-1)


def without_gaps(loss: Callable[[Array], Array], logits: Array, skipped: Any) -> Array:
    """The loss of the logits, once each row's unskipped frames are at its start.

    Moving frames costs more than the loss, so it is done only for a batch that needs it.
    """
    if _checks.is_concrete(skipped):
        return loss(_close_gaps(logits, skipped) if has_gap(skipped).any() else logits)
    # Without `checkpoint`, the usual branch would have to fill the other's saved copy of the logits
    # with zeros.
    loss_after_moving = jax.checkpoint(lambda logits: loss(_close_gaps(logits, skipped)))
    return lax.cond(_any_in_whole_batch(has_gap(skipped)), loss_after_moving, loss, logits)


@jax.custom_batching.custom_vmap
def _any_in_whole_batch(flags: Array) -> Array:
    """`any`, also over the axes of `vmap`. With a mapped predicate, `cond` runs both branches."""
    return flags.any()


@_any_in_whole_batch.def_vmap
def _any_over_mapped_axis(_size: int, _is_mapped: Any, flags: Array) -> tuple[Array, bool]:
    return _any_in_whole_batch(flags), False


@jax.jit
def _close_gaps(logits: Array, skipped: Array) -> Array:
    # The comparison is always False. It only makes `vmap` map the mask whenever it maps the logits.
    # A gather that shared its indices would get another layout, and XLA would transpose both
    # branches to match.
    skipped |= logits[..., 0] > jnp.inf
    frames = skipped.shape[-1]
    destinations = jnp.where(skipped, frames, jnp.cumsum(~skipped, axis=-1) - 1)
    # Sorting keys alone is five times faster than `argsort` on the CPU.
    sources = jnp.sort(jnp.where(skipped, frames, jnp.arange(frames)), stable=False)
    return _ragged.move_frames(logits, sources, destinations)
