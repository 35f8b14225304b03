"""The TensorFlow binding of Baidu's warp-ctc."""

from jax import Array
from jax.typing import ArrayLike

from jax_ctc._guards import unguarded
from jax_ctc._ops import loss as _loss
from jax_ctc.compat import _arguments, _ragged

__all__ = ["ctc"]


@unguarded
def ctc(
    activations: ArrayLike,
    flat_labels: ArrayLike,
    label_lengths: ArrayLike,
    input_lengths: ArrayLike,
    blank_label: int = 0,
    *,
    max_label_length: int | None = None,
) -> Array:
    """The CTC cost of each row, as `warpctc_tensorflow.ctc` gives it.

    Args:
        activations: `[T, B, V]` logits.
        flat_labels: `[N]` labels of all rows, end to end. Negative padding may follow them.
        label_lengths: `[B]` labels in each row.
        input_lengths: `[B]` frames in each row.
        blank_label: The blank's class.
        max_label_length: The most labels in any row. It is static, and saves memory under `jit`,
            where by default each row gets room for as many labels as frames. A longer row raises an
            error, or under `jit` gets a NaN loss.

    Returns:
        `[B]` costs. A row with too few frames has cost 0 and a zero gradient.

    Example:
        >>> import jax.numpy as jnp
        >>> print(jnp.array_str(ctc(jnp.zeros((4, 2, 3)), [1, 2, 2], [2, 1], [4, 2]), precision=3))
        [1.686 1.099]
    """
    activations = _arguments.floats(activations, "activations", "T, B, V")
    frames, batch, _ = activations.shape
    input_lengths = _arguments.lengths(input_lengths, "input_lengths", "activations", batch, frames)
    labels, label_lengths = _ragged.pad_concatenated_labels(
        flat_labels,
        label_lengths,
        ("flat_labels", "label_lengths"),
        activations.shape,
        max_label_length,
    )
    checked = _loss.check_arguments(
        activations, labels, input_lengths, label_lengths, blank_label, time_major=True
    )
    return _loss.checked_losses(*checked, zero_infinity=True)
