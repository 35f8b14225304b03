"""The CTC loss of `optax.losses`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._guards import unguarded
from jax_ctc._ops import loss as _loss
from jax_ctc.compat import _arguments, _ragged
from jax_ctc.compat._arguments import INVALID_LENGTH

__all__ = ["ctc_loss"]


@unguarded
def ctc_loss(
    logits: ArrayLike,
    logit_paddings: ArrayLike,
    labels: ArrayLike,
    label_paddings: ArrayLike,
    *,
    blank_id: int = 0,
    log_epsilon: ArrayLike = -1e5,
) -> Array:
    """The CTC loss of each row, as `optax.ctc_loss` gives it.

    Args:
        logits: `[B, T, V]` scores.
        logit_paddings: `[B, T]` mask that is 1 on frames to skip, wherever they lie, and else 0.
        labels: `[B, U]` classes, which may be floats.
        label_paddings: `[B, U]` mask that is 0 on each row's labels and 1 after them.
        blank_id: The blank's class.
        log_epsilon: Ignored, since nothing here stands in for the logarithm of 0.

    Returns:
        `[B]` losses. A row with no alignment has loss `+inf` and a zero gradient.

    Example:
        >>> logits, labels = jnp.zeros((2, 4, 3)), jnp.array([[1, 2], [2, 0]])
        >>> logit_paddings = jnp.array([[0, 0, 0, 0], [0, 1, 0, 1]])
        >>> losses = ctc_loss(logits, logit_paddings, labels, labels == 0)
        >>> print(jnp.array_str(losses, precision=3))
        [1.686 1.099]
    """
    logits = _arguments.floats(logits, "logits", "B, T, V")
    labels = _arguments.integers(_arguments.whole_numbers(labels, "labels"), "labels", "B, U")
    _arguments.same_rows(labels, "labels", logits.shape[0], "logits")
    skipped, logit_lengths, frame_gaps = _read_mask(logit_paddings, "logit_paddings", logits)
    _, label_lengths, label_gaps = _read_mask(label_paddings, "label_paddings", labels)
    _arguments.reject(
        label_gaps,
        label_gaps,
        "`label_paddings` has a label after padding in row {row}. It must be 0 on the labels and "
        "then 1 to the end; a mask that is 1 on the labels needs `1 - mask`.",
    )
    xp, _ = _arguments.in_one_namespace(label_gaps)
    label_lengths = xp.where(label_gaps, INVALID_LENGTH, label_lengths)

    def loss(logits: Array) -> Array:
        checked = _loss.check_arguments(logits, labels, logit_lengths, label_lengths, blank_id)
        return _loss.checked_losses(*checked)

    if _checks.is_concrete(frame_gaps):
        return loss(_close_gaps(logits, skipped) if frame_gaps.any() else logits)
    # Moving frames costs more than the loss, so do it only when needed. Without `checkpoint`, the
    # usual branch would have to fill the other's saved copy of the logits with zeros.
    loss_without_gaps = jax.checkpoint(lambda logits: loss(_close_gaps(logits, skipped)))
    return lax.cond(frame_gaps.any(), loss_without_gaps, loss, logits)


def _read_mask(paddings: ArrayLike, name: str, owner: Array) -> tuple[Any, Any, Any]:
    """The mask as booleans, each row's length, and whether its padding leaves a gap."""
    xp, (mask,) = _arguments.in_one_namespace(_checks.as_array(paddings, name))
    if mask.shape != owner.shape[:2]:
        raise ValueError(
            f"`{name}` has shape {list(mask.shape)}, but must be a mask of shape "
            f"{list(owner.shape[:2])}. Lengths go to `jax_ctc.ctc_loss`."
        )
    padded = mask != 0
    fractional = padded & (mask != 1)
    message = f"`{name}` holds {{value}} in row {{row}} at position {{position}}; use 0 or 1."
    _arguments.reject(fractional, mask, message)
    lengths = xp.where(fractional.any(-1), INVALID_LENGTH, (~padded).sum(-1, dtype=np.int32))
    return padded, lengths, (padded[:, :-1] & ~padded[:, 1:]).any(-1)


@jax.jit
def _close_gaps(logits: Array, skipped: Array) -> Array:
    frames = skipped.shape[-1]
    destinations = jnp.where(skipped, frames, jnp.cumsum(~skipped, axis=-1) - 1)
    # Sorting keys alone is five times faster than `argsort` on the CPU.
    sources = jnp.sort(jnp.where(skipped, frames, jnp.arange(frames)), stable=False)
    return _ragged.move_frames(logits, sources, destinations)
