"""TensorFlow 1's CTC loss, with sparse labels and the blank last."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._guards import unguarded
from jax_ctc._ops import loss as _loss
from jax_ctc.compat import _arguments, _ragged
from jax_ctc.compat._sparse import SparseTensor, read_sparse


@unguarded
def ctc_loss(
    labels: SparseTensor,
    inputs: ArrayLike | None = None,
    sequence_length: ArrayLike | None = None,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
    time_major: bool = True,
    logits: ArrayLike | None = None,
    *,
    max_label_length: int | None = None,
) -> Array:
    """The CTC loss of each row, as `tf.compat.v1.nn.ctc_loss` gives it. The blank is `V - 1`.

    Args:
        labels: A `SparseTensor`, or anything with its three fields.
        inputs: `[T, B, V]` logits.
        sequence_length: `[B]` frames in each row.
        preprocess_collapse_repeated: Whether to reduce each run of equal labels to one first.
        ctc_merge_repeated: Whether a label may last several frames. If not, each takes exactly one.
        ignore_longer_outputs_than_inputs: Whether a row with more labels than frames, counted
            before collapsing, has loss 0 and a zero gradient. If False, such a row raises an error,
            or under `jit` gets a NaN loss.
        time_major: If False, `inputs` are `[B, T, V]`.
        logits: Another name for `inputs`.
        max_label_length: The most labels in any row. It is static, and saves memory under `jit`,
            where by default each row gets room for as many labels as frames. A longer row raises an
            error, or under `jit` gets a NaN loss.

    Returns:
        `[B]` losses. A row with a frame for each label, but too few for the blanks between its
        repeated labels, has loss `+inf`.

    Example:
        >>> labels = SparseTensor([[0, 0], [0, 1], [1, 0]], [0, 1, 1], [2, 2])
        >>> print(jnp.array_str(ctc_loss(labels, jnp.zeros((4, 2, 3)), [4, 2]), precision=3))
        [1.686 1.099]
    """
    if (inputs is None) == (logits is None) or sequence_length is None:
        raise TypeError("`ctc_loss` needs `sequence_length` and one of `inputs` and `logits`.")
    time_major = _checks.check_flag(time_major, "time_major")
    axes = "T, B, V" if time_major else "B, T, V"
    inputs = _arguments.floats(logits if inputs is None else inputs, "inputs", axes)
    frames, batch = inputs.shape[:2] if time_major else inputs.shape[1::-1]
    lengths = _arguments.lengths(sequence_length, "sequence_length", "inputs", batch, frames)
    values, rows, offsets = read_sparse(labels, batch)

    _, (offsets_seen, lengths_seen) = _arguments.in_one_namespace(offsets, lengths)
    label_counts = offsets_seen[1:] - offsets_seen[:-1]
    too_long = label_counts > lengths_seen
    ignore = _checks.check_flag(
        ignore_longer_outputs_than_inputs, "ignore_longer_outputs_than_inputs"
    )
    if not ignore:
        _arguments.reject(
            too_long,
            label_counts,
            "Row {row} has {value} labels, which is more than its `sequence_length`. Set "
            "`ignore_longer_outputs_than_inputs=True` to give such rows a loss of 0.",
        )
    if _checks.check_flag(preprocess_collapse_repeated, "preprocess_collapse_repeated"):
        values, offsets = _drop_repeats(values, rows, offsets)
    padded, label_lengths = _ragged.pad_labels(
        values, offsets[:-1], offsets[1:] - offsets[:-1], frames, max_label_length
    )
    if not ignore:
        xp, (too_long, label_lengths) = _arguments.in_one_namespace(too_long, label_lengths)
        label_lengths = xp.where(too_long, _arguments.INVALID_LENGTH, label_lengths)
    merge_repeated = _checks.check_flag(ctc_merge_repeated, "ctc_merge_repeated")
    checked = _loss.check_arguments(
        inputs,
        padded,
        lengths,
        label_lengths,
        blank_id=-1,
        merge_repeated=merge_repeated,
        time_major=time_major,
    )
    losses = _loss.checked_losses(*checked)
    return _zero_rows(losses, too_long) if ignore else losses


def _drop_repeats(values: Array, rows: Array, offsets: Array) -> tuple[Array, Array]:
    xp, (values, rows, offsets) = _arguments.in_one_namespace(values, rows, offsets)
    if values.size == 0:
        return values, offsets
    kept = xp.pad((values[1:] != values[:-1]) | (rows[1:] != rows[:-1]), (1, 0), constant_values=1)
    kept_before = xp.pad(xp.cumsum(kept, dtype=np.int32), (1, 0))
    if xp is np:
        values = values[kept]
    else:
        places = jnp.where(kept, kept_before[:-1], kept.size)
        values = _arguments.take_clipped(values, _ragged.invert(places, kept.size))
    return values, xp.where(offsets < 0, offsets, _arguments.take_clipped(kept_before, offsets))


@jax.jit
def _zero_rows(losses: Array, ignored: Array) -> Array:
    """Bad labels and NaN logits still show."""
    return jnp.where(ignored & ~jnp.isnan(losses), 0, losses)
