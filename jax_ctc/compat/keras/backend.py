"""The older CTC functions of `keras.backend`, for a model with a softmax and the blank last."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._guards import unguarded
from jax_ctc._ops import loss as _loss
from jax_ctc._plain.batch import widen
from jax_ctc.compat import _arguments
from jax_ctc.compat._arguments import INVALID_LENGTH
from jax_ctc.compat._finite_loss import finite_losses
from jax_ctc.compat.keras import _functions
from jax_ctc.compat.keras._bridge import takes_symbolic_tensors

__all__ = ["ctc_batch_cost", "ctc_decode"]

_EPSILON = 1e-7  # The default of `keras.backend.epsilon()`.


@takes_symbolic_tensors("backend.ctc_batch_cost")
@unguarded
def ctc_batch_cost(
    y_true: ArrayLike, y_pred: ArrayLike, input_length: ArrayLike, label_length: ArrayLike
) -> Array:
    """The CTC loss of each row, as `keras.backend.ctc_batch_cost` gives it.

    Labels and lengths may be floats that hold whole numbers.

    Args:
        y_true: `[B, U]` classes. Even within `label_length`, a row may end in padding: -1, the
            blank, or any larger number.
        y_pred: `[B, T, V]` probabilities, with the blank last. 1e-7 is added to each.
        input_length: `[B, 1]` or `[B]` frames in each row.
        label_length: `[B, 1]` or `[B]` labels in each row.

    Returns:
        `[B, 1]` losses. A row with no alignment has loss 1e5 and a zero gradient.

    Example:
        >>> probabilities = jnp.full((2, 4, 3), 1 / 3)
        >>> losses = ctc_batch_cost([[0, 1], [1, 99]], probabilities, [[4], [2]], [[2], [2]])
        >>> print(jnp.array_str(losses, precision=3))
        [[1.686]
         [1.099]]
    """
    logits, frames = _read_probabilities(y_pred, input_length)
    labels = _functions.read_labels(y_true, "y_true", logits, "y_pred")
    counts = _column_of_lengths(label_length, "label_length", "y_true", labels)
    blank = _checks.check_blank(-1, logits.shape[2])

    xp, (labels, counts) = _arguments.in_one_namespace(labels, counts)
    is_label = _checks.is_counted(labels, counts) & (labels != -1) & (labels < blank)
    is_valid = (counts >= 0) & (counts <= labels.shape[1])
    counts = xp.where(is_valid, is_label.sum(-1, dtype=np.int32), INVALID_LENGTH)
    return finite_losses(*_loss.check_arguments(logits, labels, frames, counts, blank))[:, None]


@takes_symbolic_tensors("backend.ctc_decode")
@unguarded
def ctc_decode(
    y_pred: ArrayLike,
    input_length: ArrayLike,
    greedy: bool = True,
    beam_width: int = 100,
    top_paths: int = 1,
) -> tuple[list[Array], Array]:
    """The best labellings of each row, as `keras.backend.ctc_decode` gives them.

    Args:
        y_pred: `[B, T, V]` probabilities, with the blank last. 1e-7 is added to each.
        input_length: `[B]` or `[B, 1]` frames in each row.
        greedy: Whether to take each frame's best class, instead of searching with a beam.
        beam_width: How many prefixes survive each frame of a beam search.
        top_paths: How many labellings a beam search returns.

    Returns:
        A list with each path's `[B, T]` labels, padded with -1, and `[B, paths]` scores. With beam
        search, a score is the labelling's log-probability. With greedy decoding, it is minus the
        log-probability of the best path.

    Example:
        >>> labels, _ = ctc_decode(jnp.eye(3)[None], [3])
        >>> print(labels[0])
        [[ 0  1 -1]]
    """
    logits, frames = _read_probabilities(y_pred, input_length)
    strategy = "greedy" if _checks.check_flag(greedy, "greedy") else "beam_search"
    labels, scores = _functions.ctc_decode(
        logits, frames, strategy, beam_width, top_paths, mask_index=None
    )
    return list(labels), scores


def _read_probabilities(y_pred: Any, input_length: Any) -> tuple[Array, Array]:
    """Their logarithms, and the frames in each row."""
    probabilities = _arguments.floats(y_pred, "y_pred", "B, T, V")
    frames = _column_of_lengths(input_length, "input_length", "y_pred", probabilities)
    logits, lowest = _logarithms_and_lowest(probabilities, frames)
    _arguments.reject(
        lowest < -_EPSILON,
        lowest,
        "`y_pred` holds {value} in row {row}, but must hold probabilities. Apply a softmax to "
        "logits first.",
    )
    return logits, frames


@jax.jit
def _logarithms_and_lowest(probabilities: Array, frames: Array) -> tuple[Array, Array]:
    # Padding is replaced first, or a NaN in it would turn its zero gradient into NaN. A row of
    # invalid length has no padding, so that its NaN gradient still shows.
    frames = frames[:, None, None]
    is_padding = (frames >= 0) & (jnp.arange(probabilities.shape[1])[None, :, None] >= frames)
    probabilities = jnp.where(is_padding, 1, widen(probabilities))
    lowest = jax.lax.stop_gradient(probabilities).min((1, 2), initial=0)
    return jnp.log(probabilities + _EPSILON), lowest


def _column_of_lengths(values: Any, name: str, owner: str, rows: Array) -> Array:
    return _functions.read_lengths(_arguments.column(values, name), name, owner, rows)
