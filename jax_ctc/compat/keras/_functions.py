"""The array functions of `keras.losses` and `keras.ops`."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._beam.beam_search import beam_search
from jax_ctc._guards import unguarded
from jax_ctc._ops import greedy_decode
from jax_ctc._ops import loss as _loss
from jax_ctc.compat import _arguments, _frame_masks
from jax_ctc.compat._finite_loss import finite_losses
from jax_ctc.compat.keras._bridge import frame_mask, takes_symbolic_tensors


def ctc(y_true: ArrayLike, y_pred: ArrayLike) -> Array:
    """The loss for `model.compile`, as `keras.losses.ctc` gives it. `CTC` is its class.

    Args:
        y_true: `[B, U]` classes, padded with -1 or with 0, which is the blank. They may be floats.
        y_pred: `[B, T, V]` logits. Frames that Keras has masked are skipped. If the model masks
            frames, compile it with the class `CTC()` instead, because Keras would multiply this
            function's losses by the frame mask.

    Returns:
        `[B]` losses. A row with no alignment has loss 1e5 and a zero gradient.

    Example:
        >>> losses = ctc([[1.0, 2.0], [2.0, 0.0]], jnp.zeros((2, 4, 3)))
        >>> print(jnp.array_str(losses, precision=3))
        [1.686 2.092]
    """
    mask = frame_mask(y_pred)
    # With any other shape, Keras's product of the losses and the mask fails by itself.
    if mask is not None and isinstance(mask.shape[0], int) and mask.shape == (mask.shape[0],) * 2:
        raise ValueError(
            "`y_pred` is masked and has as many rows as frames, so Keras would take the mask for "
            "the rows' weights. Use the class: `CTC()`, or `CTC(reduction=None)` for each row."
        )
    return masked_ctc(y_true, y_pred, mask)


@takes_symbolic_tensors("ctc")
@unguarded
def masked_ctc(y_true: ArrayLike, y_pred: ArrayLike, mask: Any) -> Array:
    """`ctc` of the frames where the `[B, T]` mask is not 0, or of all if it is None."""
    logits = _arguments.floats(y_pred, "y_pred", "B, T, V")
    _, (labels,) = _arguments.in_one_namespace(read_labels(y_true, "y_true", logits, "y_pred"))
    counts = ((labels != 0) & (labels != -1)).sum(-1, dtype=np.int32)

    def loss(logits: Array, frames: Array) -> Array:
        return finite_losses(*_loss.check_arguments(logits, labels, frames, counts, blank_id=0))

    return of_unmasked_frames(loss, logits, mask)


@takes_symbolic_tensors("ctc_loss")
@unguarded
def ctc_loss(
    target: ArrayLike,
    output: ArrayLike,
    target_length: ArrayLike,
    output_length: ArrayLike,
    mask_index: int = 0,
) -> Array:
    """The CTC loss of each row, as `keras.ops.ctc_loss` gives it.

    Labels and lengths may be floats that hold whole numbers.

    Args:
        target: `[B, U]` classes.
        output: `[B, T, V]` logits.
        target_length: `[B]` labels in each row.
        output_length: `[B]` frames in each row.
        mask_index: The blank's class.

    Returns:
        `[B]` losses. A row with no alignment has loss 1e5 and a zero gradient.

    Example:
        >>> losses = ctc_loss([[1, 2], [2, 0]], jnp.zeros((2, 4, 3)), [2, 1], [4, 2])
        >>> print(jnp.array_str(losses, precision=3))
        [1.686 1.099]
    """
    logits = _arguments.floats(output, "output", "B, T, V")
    labels = read_labels(target, "target", logits, "output")
    frames = read_lengths(output_length, "output_length", "output", logits)
    counts = read_lengths(target_length, "target_length", "target", labels)
    return finite_losses(*_loss.check_arguments(logits, labels, frames, counts, mask_index))


@takes_symbolic_tensors("ctc_decode")
@unguarded
def ctc_decode(
    inputs: ArrayLike,
    sequence_lengths: ArrayLike,
    strategy: str = "greedy",
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
    mask_index: int | None = 0,
) -> tuple[Array, Array]:
    """The best labellings of each row, as `keras.ops.ctc_decode` gives them.

    Args:
        inputs: `[B, T, V]` logits.
        sequence_lengths: `[B]` frames in each row.
        strategy: `"greedy"` or `"beam_search"`.
        beam_width: How many prefixes survive each frame of a beam search.
        top_paths: How many labellings a beam search returns.
        merge_repeated: Whether greedy decoding merges equal classes on adjacent frames.
        mask_index: The blank's class. None means `V - 1`.

    Returns:
        `[paths, B, T]` labels padded with -1, and `[B, paths]` scores. With beam search, a score is
        a log-probability, or `-inf` if the row has fewer than `top_paths` labellings. Greedy
        decoding returns one path, whose score is `-inputs.max(-1).sum(-1)` over the row's frames.

    Example:
        >>> labels, scores = ctc_decode(jnp.eye(3)[None], [3])
        >>> print(labels, scores)
        [[[ 1  2 -1]]] [[-3.]]
    """
    logits = _arguments.floats(inputs, "inputs", "B, T, V")
    lengths = read_lengths(sequence_lengths, "sequence_lengths", "inputs", logits)
    blank = _checks.check_blank(-1 if mask_index is None else mask_index, logits.shape[2])
    if _arguments.one_of(strategy, "strategy", "greedy", "beam_search") == "greedy":
        merge_repeated = _checks.check_flag(merge_repeated, "merge_repeated")
        options = greedy_decode.GreedyOptions(blank, merge_repeated, normalize=False)
        best = greedy_decode.decode(logits, lengths, options)
        return best.labels[None], 0 - best.scores[:, None]
    found = beam_search(
        logits,
        lengths,
        beam_width=beam_width,
        num_hypotheses=top_paths,
        blank_id=blank,
        token_threshold=jnp.inf,
        beam_threshold=jnp.inf,
    )
    return found.labels.swapaxes(0, 1), found.scores


def of_unmasked_frames(loss: Callable[[Array, Array], Array], y_pred: Array, mask: Any) -> Array:
    """`loss(y_pred, frames in each row)`, without the frames where Keras's mask is 0."""
    if mask is None:
        return loss(y_pred, _checks.check_frame_lengths(None, "lengths", "y_pred", y_pred.shape))
    if mask.shape != y_pred.shape[:2]:
        raise ValueError(
            f"The mask of `y_pred` has shape {list(mask.shape)}, but its frames have "
            f"{list(y_pred.shape[:2])}. Did a layer change their number and keep the mask?"
        )
    _, (mask,) = _arguments.in_one_namespace(mask)
    skipped = mask == 0
    frames = (~skipped).sum(-1, dtype=np.int32)
    return _frame_masks.without_gaps(lambda y_pred: loss(y_pred, frames), y_pred, skipped)


def read_labels(values: ArrayLike, name: str, logits: Array, logits_name: str) -> Array:
    labels = _arguments.integers(_arguments.whole_numbers(values, name), name, "B, U")
    _arguments.same_rows(labels, name, logits.shape[0], logits_name)
    return labels


def read_lengths(values: ArrayLike, name: str, owner: str, rows: Array) -> Array:
    return _arguments.lengths(_arguments.whole_numbers(values, name), name, owner, *rows.shape[:2])
