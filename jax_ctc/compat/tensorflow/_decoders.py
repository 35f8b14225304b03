"""TensorFlow's greedy and beam search decoders."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._beam.plan import check_countable, search_options
from jax_ctc._beam.primitive import SearchOptions, Tables, run_search
from jax_ctc._guards import unguarded
from jax_ctc._ops import greedy_decode
from jax_ctc._plain.path import collapse_path
from jax_ctc.compat import _arguments
from jax_ctc.compat._sparse import SparseTensor, to_sparse


@unguarded
def ctc_greedy_decoder(
    inputs: ArrayLike,
    sequence_length: ArrayLike,
    merge_repeated: bool = True,
    blank_index: int | None = None,
) -> tuple[list[SparseTensor], Any]:
    """The best path of each row, as `tf.nn.ctc_greedy_decoder` gives it.

    Args:
        inputs: `[T, B, V]` logits.
        sequence_length: `[B]` frames in each row.
        merge_repeated: Whether to merge equal classes on adjacent frames.
        blank_index: The blank's class. None means `V - 1`.

    Returns:
        `([decoded], neg_sum_logits)`. `decoded` is a `SparseTensor`. `neg_sum_logits` is `[B, 1]`:
        minus the sum of each frame's largest input, with no softmax. The results are NumPy arrays,
        except under `jit`, where the `SparseTensor` has `B * T` entries and ends in padding. A row
        with NaN or `+inf` in a frame is empty and scores NaN.

    Example:
        >>> (decoded,), neg_sum_logits = ctc_greedy_decoder(jnp.eye(3)[:, None], [3])
        >>> print(decoded.values, decoded.dense_shape, neg_sum_logits)
        [0 1] [1 2] [[-3.]]
    """
    inputs = _arguments.floats(inputs, "inputs", "T, B, V")
    frames, batch, classes = inputs.shape
    options = greedy_decode.GreedyOptions(
        _checks.check_blank(-1 if blank_index is None else blank_index, classes),
        _checks.check_flag(merge_repeated, "merge_repeated"),
        normalize=False,
        time_major=True,
    )
    lengths = _arguments.lengths(sequence_length, "sequence_length", "inputs", batch, frames)
    best = greedy_decode.decode(inputs, lengths, options)
    _, (scores,) = _arguments.in_one_namespace(best.scores)
    return [to_sparse(best.labels, best.lengths)], 0 - scores[:, None]


@unguarded
def ctc_beam_search_decoder(
    inputs: ArrayLike,
    sequence_length: ArrayLike,
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = False,
) -> tuple[list[SparseTensor], Any]:
    """The best labellings of each row, as `tf.nn.ctc_beam_search_decoder` gives them.

    The blank is `V - 1`, and only `beam_width` prunes. When the beam is full, the results can
    differ from TensorFlow's: this function always keeps each frame's best prefixes, and TensorFlow
    sometimes loses one of them.

    Args:
        inputs: `[T, B, V]` logits.
        sequence_length: `[B]` frames in each row.
        beam_width: How many prefixes survive each frame.
        top_paths: How many labellings to return.
        merge_repeated: Whether to reduce each run of equal labels in the results to one, which
            spoils doubled letters. `tf.compat.v1.nn.ctc_beam_search_decoder` does so by default.

    Returns:
        A list of `top_paths` `SparseTensor`s, best first, and their `[B, top_paths]`
        log-probabilities. They are NumPy arrays, except under `jit`, where each `SparseTensor` has
        `B * T` entries and ends in padding. A row with NaN or `+inf` in a frame is empty and scores
        NaN.

    Raises:
        ValueError: If a row has fewer than `top_paths` labellings because it is too short. Under
            `jit`, or if the row has a `-inf` logit, the missing ones are empty and score `-inf`.

    Example:
        >>> decoded, log_probability = ctc_beam_search_decoder(3 * jnp.eye(3)[:, None], [3], 8, 2)
        >>> print(decoded[0].values, log_probability.shape)
        [0 1] (1, 2)
    """
    inputs = _arguments.floats(inputs, "inputs", "T, B, V")
    frames, batch, classes = inputs.shape
    lengths = _arguments.lengths(sequence_length, "sequence_length", "inputs", batch, frames)
    blank = _checks.check_blank(-1, classes)
    options = search_options(classes, blank, beam_width, top_paths, count_name="top_paths")
    check_countable(options.beam_width, frames, "frames")
    merge_repeated = _checks.check_flag(merge_repeated, "merge_repeated")
    _, (labels, label_lengths, scores, too_short) = _arguments.in_one_namespace(
        *_decode(inputs, lengths, options._replace(time_major=True), merge_repeated)
    )
    _arguments.reject(
        too_short,
        (scores > -jnp.inf).sum(-1),
        f"Row {{row}} has only {{value}} labellings, but `top_paths` is {top_paths}.",
    )
    return [to_sparse(labels[:, i], label_lengths[:, i]) for i in range(top_paths)], scores


@functools.partial(jax.jit, static_argnums=(2, 3))
def _decode(
    inputs: Array, lengths: Array, options: SearchOptions, merge_repeated: bool
) -> tuple[Array, Array, Array, Array]:
    unpruned = {"token_threshold": jnp.inf, "beam_threshold": jnp.inf}
    tables = Tables.absent(inputs.shape[-1])
    found, *_ = run_search(inputs.swapaxes(0, 1), lengths, unpruned, tables, options=options)
    kept = found
    if merge_repeated:
        unscored = jnp.zeros_like(found.confidences)
        kept = collapse_path(found.labels, unscored, blank_id=options.blank_id, merge_repeated=True)
    # TensorFlow keeps a prefix that a logit of -inf has ruled out, and lists it last.
    is_frame = jnp.arange(inputs.shape[0])[:, None] < lengths
    has_mask = ((inputs == -jnp.inf).any(-1) & is_frame).any(0)
    return kept.labels, kept.lengths, found.scores, (found.scores[:, -1] == -jnp.inf) & ~has_mask
