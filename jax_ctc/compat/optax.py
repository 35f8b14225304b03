"""The CTC losses of `optax.losses`."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._guards import unguarded
from jax_ctc._ops import loss as _loss
from jax_ctc.compat import _arguments, _frame_masks
from jax_ctc.compat._arguments import INVALID_LENGTH
from jax_ctc.compat._finite_loss import LOG_EPSILON, finite_losses
from jax_ctc.compat._forward_probs import forward_probs

__all__ = ["ctc_loss", "ctc_loss_with_forward_probs"]


@unguarded
def ctc_loss(
    logits: ArrayLike,
    logit_paddings: ArrayLike,
    labels: ArrayLike,
    label_paddings: ArrayLike,
    blank_id: int = 0,
    log_epsilon: ArrayLike = LOG_EPSILON,
) -> Array:
    """The CTC loss of each row, as `optax.ctc_loss` gives it.

    Args:
        logits: `[B, T, V]` scores.
        logit_paddings: `[B, T]` mask that is 1 on frames to skip, and 0 on the others. Skipped
            frames may lie anywhere in a row.
        labels: `[B, U]` classes, which may be floats.
        label_paddings: `[B, U]` mask that is 0 on each row's labels and 1 after them.
        blank_id: The blank's class.
        log_epsilon: The value that stands for `log(0)` in the results. It may be `-inf`.

    Returns:
        `[B]` losses. A row with no alignment has loss `-log_epsilon` and a zero gradient.

    Example:
        >>> import jax.numpy as jnp
        >>> logits, labels = jnp.zeros((2, 4, 3)), jnp.array([[1, 2], [2, 0]])
        >>> logit_paddings = jnp.array([[0, 0, 0, 0], [0, 1, 0, 1]])
        >>> losses = ctc_loss(logits, logit_paddings, labels, labels == 0)
        >>> print(jnp.array_str(losses, precision=3))
        [1.686 1.099]
    """
    batch = _read_batch(logits, logit_paddings, labels, label_paddings)
    return _losses(batch, blank_id, log_epsilon)


@unguarded
def ctc_loss_with_forward_probs(
    logits: ArrayLike,
    logit_paddings: ArrayLike,
    labels: ArrayLike,
    label_paddings: ArrayLike,
    blank_id: int = 0,
    log_epsilon: ArrayLike = LOG_EPSILON,
) -> tuple[Array, Array, Array]:
    """`ctc_loss` and its forward probabilities, as `optax.ctc_loss_with_forward_probs` gives them.

    The arguments are those of `ctc_loss`. The probabilities are differentiable. They need an extra
    pass over the frames in plain JAX, which `jit` removes if nothing uses them.

    Returns:
        `(losses, in_blank, in_label)`, with shapes `[B]`, `[T, B, U + 1]` and `[T, B, U]`.

        `in_blank[t, b, n]` is the log-probability that frames 0 to `t` spell the first `n` labels
        and end on a blank. At the last `t`, it also includes the paths that end on the last of
        those labels. `in_label[t, b, n]` is the log-probability that the frames spell the first
        `n + 1` labels and end on the last of them. A skipped frame repeats the values of the frame
        before it, and a state that no path reaches holds `log_epsilon`.

    Example:
        >>> import jax.numpy as jnp
        >>> batch = jnp.zeros((1, 2, 3)), [[0, 0]], [[1]], [[0]]  # Nine equal paths.
        >>> _, in_blank, in_label = ctc_loss_with_forward_probs(*batch)
        >>> print((9 * jnp.exp(in_blank[-1])).round(), (9 * jnp.exp(in_label[-1])).round())
        [[1. 3.]] [[2.]]
    """
    batch = _read_batch(logits, logit_paddings, labels, label_paddings)
    losses = _losses(batch, blank_id, log_epsilon)
    blank = _checks.check_blank(blank_id, batch.logits.shape[2])
    in_blank, in_label = forward_probs(
        batch.logits, batch.skipped, batch.labels, batch.label_lengths, losses, log_epsilon, blank
    )
    return losses, in_blank, in_label


class _Batch(NamedTuple):
    logits: Array
    skipped: Array
    logit_lengths: Array
    labels: Array
    label_lengths: Array


def _read_batch(logits: Any, logit_paddings: Any, labels: Any, label_paddings: Any) -> _Batch:
    logits = _arguments.floats(logits, "logits", "B, T, V")
    labels = _arguments.integers(_arguments.whole_numbers(labels, "labels"), "labels", "B, U")
    _arguments.same_rows(labels, "labels", logits.shape[0], "logits")
    skipped, logit_lengths = _read_mask(logit_paddings, "logit_paddings", logits)
    padded, label_lengths = _read_mask(label_paddings, "label_paddings", labels)
    xp, (label_gaps,) = _arguments.in_one_namespace(_frame_masks.has_gap(padded))
    _arguments.reject(
        label_gaps,
        label_gaps,
        "`label_paddings` has a label after padding in row {row}. It must be 0 on the labels and "
        "then 1 to the end; a mask that is 1 on the labels needs `1 - mask`.",
    )
    label_lengths = xp.where(label_gaps, INVALID_LENGTH, label_lengths)
    return _Batch(logits, skipped, logit_lengths, labels, label_lengths)


def _read_mask(paddings: ArrayLike, name: str, owner: Array) -> tuple[Any, Any]:
    """The mask as booleans, and each row's length."""
    xp, (mask,) = _arguments.in_one_namespace(_checks.as_array(paddings, name))
    if mask.shape != owner.shape[:2]:
        raise ValueError(
            f"`{name}` has shape {list(mask.shape)}, but must be a mask of shape "
            f"{list(owner.shape[:2])}. If you have lengths, use `jax_ctc.ctc_loss`."
        )
    padded = mask != 0
    fractional = padded & (mask != 1)
    message = f"`{name}` holds {{value}} in row {{row}} at position {{position}}; use 0 or 1."
    _arguments.reject(fractional, mask, message)
    return padded, xp.where(fractional.any(-1), INVALID_LENGTH, (~padded).sum(-1, dtype=np.int32))


def _losses(batch: _Batch, blank_id: int, log_epsilon: ArrayLike) -> Array:
    def loss(logits: Array) -> Array:
        checked = _loss.check_arguments(
            logits, batch.labels, batch.logit_lengths, batch.label_lengths, blank_id
        )
        return finite_losses(*checked, log_epsilon)

    return _frame_masks.without_gaps(loss, batch.logits, batch.skipped)
