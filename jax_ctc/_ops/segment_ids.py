"""Checks the segment ids of a packed batch, and finds its clips."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ctc import _checks
from jax_ctc._plain import segments as plain
from jax_ctc._plain.batch import is_label
from jax_ctc._plain.segments import Layout, SegmentOptions
from jax_ctc._xla import CLIP, KERNEL, PLAIN, Operands, Operation, Result, Signature


def check_ids(ids: Any, name: str, owner: str, shape: tuple[int, ...], num_segments: int) -> Array:
    """int32 ids of this shape, one for each frame or label of the array `owner`."""
    given = _checks.check_integers(_checks.as_array(ids, name), name)
    if given.shape != shape:
        raise ValueError(
            f"`{name}` has shape {list(given.shape)}, but needs an id for each position in the "
            f"rows of `{owner}`: shape {list(shape)}."
        )
    ids = _checks.to_int32(given)
    if values := _checks.checkable(given, ids):
        shown, known = values
        _checks.reject(
            (known < 0) | (known > num_segments),
            shown,
            f"`{name}` holds {{value}} in row {{row}} at position {{position}}, but ids run from 1 "
            f"to `num_segments`, which is {num_segments}, and padding is 0.",
        )
        scattered = _scattered_id(known)
        _checks.reject(
            scattered > 0,
            scattered,
            f"`{name}` holds {{value}} in row {{row}} at positions that are not adjacent. Each "
            "segment must be one unbroken run, with an id of its own.",
        )
    return ids


def _scattered_id(ids: Any) -> Any:
    """For each row, an id that opens more than one run, or 0."""
    xp = np if isinstance(ids, np.ndarray) else jnp
    before = xp.concatenate([xp.zeros_like(ids[..., :1]), ids[..., :-1]], -1)
    opened = xp.sort(xp.where(ids != before, ids, 0), -1)
    return xp.where(opened[..., 1:] == opened[..., :-1], opened[..., 1:], 0).max(-1, initial=0)


def check_labels(labels: Any, ids: Array, classes: int, blank_id: int) -> Array:
    """int32 labels, of which those with an id are classes other than the blank."""
    narrowed = _checks.to_int32(labels)
    if values := _checks.checkable(labels, narrowed, ids):
        shown, known, known_ids = values
        _checks.reject(
            (known_ids != 0) & ~is_label(known, classes, blank_id),
            shown,
            "`labels` holds {value} in row {row} at position {position}, but labels run from 0 to "
            f"{classes - 1}, without the blank, {blank_id}. If it is padding, give it the segment "
            "id 0; otherwise check the vocabulary's size and `blank_id`.",
        )
    return narrowed


def segment_lengths(ids: Any, num_segments: int) -> Any:
    """`[..., num_segments]` lengths for the checks, in NumPy if the ids are concrete."""
    xp = np if _checks.is_concrete(ids) else jnp
    own = xp.arange(1, num_segments + 1, dtype=np.int32).reshape(*(1 for _ in ids.shape), -1)
    return (xp.asarray(ids)[..., None] == own).sum(-2, dtype=np.int32)


def find_clips(
    logit_ids: Array, label_ids: Array, num_segments: int, backend: str
) -> tuple[Layout, Array, Array]:
    """Each pack's layout, each clip's segment from 0, and each segment's clip."""
    options = SegmentOptions(num_segments)
    *layout, segments, clips = operation(logit_ids, label_ids, options=options, backend=backend)
    return Layout(*layout), segments, clips


def _results(options: SegmentOptions, _: Operands) -> list[Result]:
    for_each_clip = Result(CLIP, (options.num_segments + 1,), jnp.int32)
    for_each_segment = Result(CLIP, (options.num_segments,), jnp.int32)
    layout = [for_each_clip for _ in Layout._fields]
    return [*layout, for_each_clip, for_each_segment]


operation = Operation(
    "find_clips",
    Signature(
        {"logit_ids": CLIP, "label_ids": CLIP},
        _results,
        clips_from="logit_ids",
        clips_from_own_axes=1,
    ),
    platforms={"cpu": KERNEL, "cuda": PLAIN, "other": PLAIN},
    plain=plain.find_clips,
)
