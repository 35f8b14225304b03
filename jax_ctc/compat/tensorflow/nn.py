"""The CTC functions of TensorFlow 2's `tf.nn`."""

from typing import Any

from jax import Array
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._guards import unguarded
from jax_ctc._ops import loss as _loss
from jax_ctc.compat import _arguments, _ragged
from jax_ctc.compat._sparse import SparseTensor, read_sparse
from jax_ctc.compat.tensorflow._decoders import ctc_beam_search_decoder, ctc_greedy_decoder

__all__ = ["ctc_beam_search_decoder", "ctc_greedy_decoder", "ctc_loss"]


@unguarded
def ctc_loss(
    labels: ArrayLike | SparseTensor,
    logits: ArrayLike,
    label_length: ArrayLike | None,
    logit_length: ArrayLike,
    logits_time_major: bool = True,
    unique: Any = None,
    blank_index: int | None = None,
    name: str | None = None,
    *,
    max_label_length: int | None = None,
) -> Array:
    """The CTC loss of each row, as `tf.nn.ctc_loss` gives it.

    Args:
        labels: `[B, U]` classes, or a `SparseTensor` or anything else with its three fields.
        logits: `[T, B, V]` scores.
        label_length: `[B]` labels in each row. Sparse labels ignore it.
        logit_length: `[B]` frames in each row.
        logits_time_major: If False, `logits` are `[B, T, V]`.
        unique: Ignored. It only makes TensorFlow faster.
        blank_index: The blank's class. It is required for sparse labels. For dense labels, None
            means 0.
        name: Ignored.
        max_label_length: The most labels in any row of sparse `labels`. It is static, and saves
            memory under `jit`. A longer row raises an error, or under `jit` gets a NaN loss.

    Returns:
        `[B]` losses. A row with no alignment has loss `+inf` and a zero gradient.

    Example:
        >>> import jax.numpy as jnp
        >>> losses = ctc_loss([[1, 2], [2, 0]], jnp.zeros((4, 2, 3)), [2, 1], [4, 2])
        >>> print(jnp.array_str(losses, precision=3))
        [1.686 1.099]
    """
    time_major = _checks.check_flag(logits_time_major, "logits_time_major")
    logits = _arguments.floats(logits, "logits", "T, B, V" if time_major else "B, T, V")
    frames, batch = logits.shape[:2] if time_major else logits.shape[1::-1]
    lengths = _arguments.lengths(logit_length, "logit_length", "logits", batch, frames)
    if hasattr(labels, "dense_shape"):
        if blank_index is None:
            raise ValueError("Sparse `labels` need a `blank_index`.")
        values, _, offsets = read_sparse(labels, batch)
        rows, counts = _ragged.pad_labels(
            values, offsets[:-1], offsets[1:] - offsets[:-1], frames, max_label_length
        )
    else:
        if label_length is None:
            raise ValueError("Dense `labels` need a `label_length`.")
        rows = _arguments.integers(labels, "labels", "B, U")
        _arguments.same_rows(rows, "labels", batch, "logits")
        counts = _arguments.lengths(label_length, "label_length", "labels", batch, rows.shape[1])
    blank = 0 if blank_index is None else blank_index
    checked = _loss.check_arguments(logits, rows, lengths, counts, blank, time_major=time_major)
    return _loss.checked_losses(*checked)
