"""The CTC loss of clips that are packed end to end."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._checks import Backend
from jax_ctc._guards import unguarded
from jax_ctc._ops import loss_primitives, segment_ids
from jax_ctc._ops.delay_penalty import check_delay_penalty, is_no_penalty, penalty_of_each_row
from jax_ctc._ops.loss import loss_options
from jax_ctc._plain.loss import NO_LIMIT, LossOptions
from jax_ctc._plain.packed_loss import Pack
from jax_ctc._plain.segments import Layout
from jax_ctc._xla import Operands, declared_buffers

# glibc reuses a buffer of under 32 MiB from call to call, with no page faults.
_SMALL_BUFFER_BYTES = 30 * 2**20


@unguarded
def packed_ctc_loss(
    logits: ArrayLike,
    labels: ArrayLike,
    logit_segment_ids: ArrayLike,
    label_segment_ids: ArrayLike,
    *,
    num_segments: int,
    max_label_length: int | None = None,
    blank_id: int = 0,
    normalize: bool = True,
    merge_repeated: bool = True,
    zero_infinity: bool = False,
    delay_penalty: ArrayLike = 0.0,
    backend: Backend = "auto",
) -> Array:
    """`ctc_loss` of each segment, in rows that hold several clips end to end.

    A segment is one clip's frames and labels, which share a segment id. In each row, ids run from 1
    to `num_segments`, in any order. The id 0 marks padding, which may lie before, between or after
    the segments. Padding has no effect, and gets a zero gradient.

    Each segment must be contiguous. An id that is out of range, or that comes back after another as
    in `[1, 2, 1]`, makes its whole row invalid. Apart from that, segments are independent: a NaN
    frame or a bad label affects only its own segment.

    The options that are not listed here are those of `ctc_loss`. See docs/loss.md#packed-rows.

    Args:
        logits: `[..., T, V]` scores in float16, bfloat16, float32 or float64.
        labels: `[..., U]` classes, none of them the blank.
        logit_segment_ids: `[..., T]`: the segment of each frame.
        label_segment_ids: `[..., U]`: the segment of each label.
        num_segments: The most segments that a row may have. Static under `jit`.
        max_label_length: The most labels that one segment may have. Static under `jit`. On a GPU
            it saves memory, since otherwise each segment gets room for all U labels. A segment with
            more labels than this is invalid.
        delay_penalty: One number, or `[..., num_segments]`. Each segment's frames are numbered from
            its own start.

    Returns:
        `[..., num_segments]` losses in float32, or in float64 for float64 logits. Entry `s - 1` is
        that of segment `s`. A segment with no frames and no labels has loss 0.

    Raises:
        TypeError: If a dtype is wrong.
        ValueError: If shapes do not match, or a concrete id, label or penalty is invalid. Under
            `jit`, such a value gives NaN losses instead, and `debug_checks` can report it.

    Example:
        >>> import jax.numpy as jnp
        >>> logits = jnp.zeros((7, 3))  # Clips of four frames and of two, and one of padding.
        >>> frame_ids, label_ids = jnp.array([1, 1, 1, 1, 2, 2, 0]), jnp.array([1, 1, 2])
        >>> labels = jnp.array([1, 2, 2])
        >>> with jnp.printoptions(precision=3):
        ...     print(packed_ctc_loss(logits, labels, frame_ids, label_ids, num_segments=3))
        [1.686 1.099 0.   ]
    """
    logits = _checks.check_floats(logits, "logits", "T, V")
    options = loss_options(logits.shape[-1], blank_id, normalize, merge_repeated)
    count = _check_count(num_segments, "num_segments", least=1)
    labels = _check_label_shape(labels, logits.shape)
    logit_ids = segment_ids.check_ids(
        logit_segment_ids, "logit_segment_ids", "logits", logits.shape[:-1], count
    )
    label_ids = segment_ids.check_ids(
        label_segment_ids, "label_segment_ids", "labels", labels.shape, count
    )
    labels = segment_ids.check_labels(labels, label_ids, logits.shape[-1], options.blank_id)
    if _checks.is_concrete(logit_ids):
        frames_before_padding = np.logical_and.accumulate(np.asarray(logit_ids) != 0, -1).sum(-1)
        _checks.refuse_probabilities_for_loss(logits, frames_before_padding)
    if max_label_length is not None:
        bound = _check_label_bound(max_label_length, label_ids, count)
        options = options._replace(max_label_length=bound)
    penalty = None
    if not is_no_penalty(delay_penalty):
        lengths = (segment_ids.segment_lengths(ids, count) for ids in (logit_ids, label_ids))
        penalty = check_delay_penalty(delay_penalty, *lengths)
    zero_infinity = _checks.check_flag(zero_infinity, "zero_infinity")
    static = count, options, zero_infinity, _checks.check_backend(backend)
    return _losses_of_segments(logits, labels, logit_ids, label_ids, penalty, *static)


def _check_count(value: Any, name: str, least: int) -> int:
    count = _checks.check_integer(value, name)
    if count < least:
        raise ValueError(f"`{name}` is {count}, but must be at least {least}.")
    return count


def _check_label_shape(labels: Any, logits_shape: tuple[int, ...]) -> Array:
    labels = _checks.check_integers(_checks.as_array(labels, "labels"), "labels")
    if labels.ndim == 0 or labels.shape[:-1] != logits_shape[:-2]:
        raise ValueError(
            f"`labels` has shape {list(labels.shape)}, but must have the batch shape of `logits`, "
            f"{list(logits_shape[:-2])}, and then one axis for each row's labels end to end."
        )
    return labels


def _check_label_bound(bound: Any, label_ids: Array, num_segments: int) -> int:
    bound = _check_count(bound, "max_label_length", least=0)
    if known := _checks.checkable(label_ids):
        longest = segment_ids.segment_lengths(known[0], num_segments).max(-1)
        message = (
            f"Row {{row}} has a segment of {{value}} labels, but `max_label_length` is {bound}."
        )
        _checks.reject(longest > min(bound, NO_LIMIT), longest, message)
    return min(bound, NO_LIMIT)


@functools.partial(jax.jit, static_argnums=(5, 6, 7, 8))
def _losses_of_segments(
    logits: Array,
    labels: Array,
    logit_ids: Array,
    label_ids: Array,
    penalty: Array | None,
    num_segments: int,
    options: LossOptions,
    zero_infinity: bool,
    backend: str,
) -> Array:
    layout, segments, clips = segment_ids.find_clips(logit_ids, label_ids, num_segments, backend)
    if penalty is not None and penalty.ndim > 0:
        penalty = _pick(penalty, segments)
    losses = losses_of_clips(logits, labels, layout, options, zero_infinity, backend, penalty)
    return _pick(losses, clips)


def _pick(values: Array, indices: Array) -> Array:
    return jnp.take_along_axis(values, indices, -1, mode="promise_in_bounds")


def losses_of_clips(
    logits: Array,
    labels: Array,
    layout: Layout,
    options: LossOptions,
    zero_infinity: bool,
    backend: str = "auto",
    penalty: Array | None = None,
) -> Array:
    """The loss of each clip in the `layout`."""
    options = options._replace(has_delay_penalty=penalty is not None, is_packed=True)
    penalties = penalty_of_each_row(penalty, logits, layout.label_lengths)[..., 0]
    pack = Pack(logits=logits, labels=labels, penalties=penalties, **layout._asdict())
    options = options._replace(saves_checkpoints=_should_save_checkpoints(options, pack))
    (losses,) = loss_primitives.PACKED.loss(*pack, options=options, backend=backend)
    return jnp.where(losses == jnp.inf, 0, losses) if zero_infinity else losses


def _should_save_checkpoints(options: LossOptions, pack: Pack) -> bool:
    """Whether the forward pass should keep its checkpoints for the backward pass.

    They need room for a clip as large as its pack, however small the clips really are. A CPU can
    instead sweep each clip again, in memory of its true size. That is quicker than the page faults
    of a large buffer. A GPU cannot, so there it would only cost time.
    """
    if jax.default_backend() != "cpu":
        return True
    logits = pack.logits
    if any(map(jax.export.is_symbolic_dim, (size for x in pack for size in x.shape))):
        return False
    _, checkpoints, _ = declared_buffers("loss_saved", options, Operands(**pack._asdict()))
    size = (
        math.prod((*logits.shape[:-2], *checkpoints.shape)) * np.dtype(checkpoints.dtype).itemsize
    )
    return size <= max(_SMALL_BUFFER_BYTES, logits.size * logits.dtype.itemsize // 2)
