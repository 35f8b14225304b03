"""Batched Levenshtein distance, split into substitutions, insertions and deletions."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._checks import Backend
from jax_ctc._guards import unguarded
from jax_ctc._plain import edit_distance as plain
from jax_ctc._results import Edits, Hypotheses, labels_of
from jax_ctc._xla import CLIP, KERNEL, PLAIN, Operation, Result, Signature


@unguarded
def edit_distance(
    hypotheses: Hypotheses | ArrayLike,
    references: ArrayLike,
    hypothesis_lengths: ArrayLike | None = None,
    reference_lengths: ArrayLike | None = None,
    *,
    backend: Backend = "auto",
) -> Edits:
    """Counts the fewest edits that turn each reference into its hypothesis.

    This is the Levenshtein distance. Where several sequences of edits are equally short, the counts
    match Kaldi's `compute-wer`: the traceback prefers an insertion, then a deletion, and then a
    substitution. Memory use is linear in the lengths, and padding has no effect. See
    docs/operations.md#edit_distance.

    Args:
        hypotheses: `[..., H]` tokens, from 0 to `2**31 - 2`, or a decoder's `Hypotheses`. If those
            have one more batch axis than `references`, as the result of `beam_search` does, only
            each clip's best hypothesis is scored.
        references: `[..., R]` tokens, with the same number of batch axes. Batch axes of size 1
            broadcast, so `references[:, None]` scores an n-best list.
        hypothesis_lengths: `[...]` tokens in each row of `hypotheses`. None drops trailing negative
            entries, which is how the decoders pad; any other padding needs lengths.
        reference_lengths: The same for `references`.
        backend: `"native"` runs the C++ or CUDA kernels, and raises an error if the device has
            none. `"jax"` runs plain JAX, which works on any device. `"auto"` uses the kernels if
            the device has them, and plain JAX otherwise.

    Returns:
        `Edits` with the distance, substitutions, insertions and deletions, each `[...]` int32.

    Raises:
        TypeError: If tokens or lengths are not integers.
        ValueError: If shapes do not match, or a concrete token or length is out of range. Under
            `jit`, such a value gives its row -1 in every field instead, and `debug_checks` can
            report it.

    Example:
        >>> edits = edit_distance([[1, 5, 3, 4], [2, -1, -1, -1]], [[1, 2, 3], [2, 2, -1]])
        >>> print(edits.distance, edits.substitutions, edits.insertions, edits.deletions)
        [2 1] [1 0] [1 0] [0 1]
    """
    references = _checks.as_array(references, "references")
    batch_rank = np.ndim(references) - 1 if hypothesis_lengths is None else None
    labels = labels_of(hypotheses, batch_rank)
    hypothesis_rows = _check(labels, hypothesis_lengths, "hypotheses", "hypothesis_lengths")
    reference_rows = _check(references, reference_lengths, "references", "reference_lengths")
    batch, reference_batch = hypothesis_rows.lengths.shape, reference_rows.lengths.shape
    is_list = len(batch) == len(reference_batch) + 1
    if is_list and (batch[-1] == 1 or (isinstance(hypotheses, Hypotheses) and reference_batch)):
        hypothesis_rows = _Rows(hypothesis_rows.tokens[..., 0, :], hypothesis_rows.lengths[..., 0])
        batch = batch[:-1]
    if len(batch) != len(reference_batch) or any(
        a != b and 1 not in (a, b) for a, b in zip(batch, reference_batch, strict=True)
    ):
        raise ValueError(
            f"`hypotheses` has batch shape {list(batch)}, but `references` has "
            f"{list(reference_batch)}. They need the same batch axes; an n-best list needs "
            "`references[:, None]`."
        )
    return count_edits(*hypothesis_rows, *reference_rows, backend=_checks.check_backend(backend))


def edit_distance_on_host(hypotheses: np.ndarray, references: np.ndarray) -> np.ndarray:
    """The distances of int32 rows that are padded with -1, with nothing to compile."""
    heard, said = ((rows >= 0).sum(-1, dtype=np.int32) for rows in (hypotheses, references))
    distances, *_ = _operation.on_host(hypotheses, heard, references, said, options=_NoOptions())
    return distances


class _Rows(NamedTuple):
    tokens: Array
    lengths: Array


def _check(tokens: ArrayLike, lengths: ArrayLike | None, name: str, lengths_name: str) -> _Rows:
    given = _checks.as_array(tokens, name)
    rows = _Rows(*_checks.check_tokens(given, lengths, name, lengths_name))
    if values := _checks.checkable(given, *rows):
        shown, ids, counts = values
        _checks.reject(
            _checks.is_counted(ids, counts) & plain.is_bad_token(ids),
            shown,
            f"`{name}` holds {{value}} in row {{row}} at position {{position}}, but tokens run "
            f"from 0 to {plain.TOKEN_LIMIT - 1}. If it is padding, keep it past `{lengths_name}`; "
            "otherwise number the tokens from 0.",
        )
    return rows


class _NoOptions(NamedTuple):
    pass


_operation = Operation(
    "edit_distance",
    Signature(
        dict.fromkeys(
            ["hypotheses", "hypothesis_lengths", "references", "reference_lengths"], CLIP
        ),
        lambda *_: [Result(CLIP, (), jnp.int32)] * len(Edits._fields),
        clips_from="hypothesis_lengths",
    ),
    platforms={"cpu": KERNEL, "cuda": KERNEL, "other": PLAIN},
    plain=lambda _, *rows: plain.edits(*rows),
)


@functools.partial(jax.jit, static_argnames="backend")
def count_edits(
    hypotheses: Array,
    hypothesis_lengths: Array,
    references: Array,
    reference_lengths: Array,
    backend: str = "auto",
) -> Edits:
    """`edit_distance` on checked arguments."""
    batch = jnp.broadcast_shapes(hypothesis_lengths.shape, reference_lengths.shape)
    operands = (hypotheses, hypothesis_lengths, references, reference_lengths)
    rows = [jnp.broadcast_to(x, batch + x.shape[len(batch) :]) for x in operands]
    return Edits(*_operation(*rows, options=_NoOptions(), backend=backend))
