"""Which frames and rows count. The twin of `core/batch.h` and `core/frame.h`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jax_ctc._plain import accurate

# A class with over 2/3 of a frame's probability lies over ln 2 above every other. So it is the one
# within this many nats of the peak, even if XLA has computed it twice with different roundings.
_NEAR_PEAK = 0.3


def real_dtype(dtype: DTypeLike) -> jnp.dtype:
    """The type that arithmetic on logits is done in."""
    return jnp.dtype(jnp.float64 if dtype == jnp.float64 else jnp.float32)


def is_valid_length(length: Array, size: Array | int) -> Array:
    return (length >= 0) & (length <= size)


def is_label(labels: Any, classes: int, blank_id: int) -> Any:
    return (labels >= 0) & (labels < classes) & (labels != blank_id)


def is_valid_row(labels: Array, length: Array, classes: int, blank_id: int) -> Array:
    padding = jnp.arange(labels.size) >= length
    has_labels = jnp.all(is_label(labels, classes, blank_id) | padding)
    return is_valid_length(length, labels.size) & has_labels


def nan_derivatives(is_bad: Array, values: Array) -> Array:
    """For a bad row, turns values, tangents and cotangents that are not 0 into NaN.

    This matches the loss, where a bad row's gradient is NaN unless the row is masked out. A `where`
    would drop the cotangent, and multiplying by NaN would spoil a mask's zeros. The `solve` of
    `custom_linear_solve` is applied to values, tangents and cotangents alike, so it is used here
    with the identity matrix.
    """

    def spoil(_: object, x: Array) -> Array:
        return jnp.where(is_bad & (x != 0), jnp.nan, x)

    return lax.custom_linear_solve(lambda x: x, values, spoil, symmetric=True)


def widen(logits: Array) -> Array:
    """Casts logits to `real_dtype`.

    XLA may cancel the cast against an earlier one to half precision, for some uses but not others.
    Rounding again makes every use see the same values.
    """
    wide = logits.astype(real_dtype(logits.dtype))
    if wide.dtype == logits.dtype:
        return wide
    return lax.reduce_precision(wide, jnp.finfo(wide.dtype).nexp, jnp.finfo(logits.dtype).nmant)


def as_rounded(logits: Array) -> Array:
    """The logits, in a form whose producer the compiler cannot merge with a later subtraction.

    If they are `x * scale`, it would make one fused multiply-add of `logits - peak`. That skips the
    rounding that the peak has had, so that the largest logit no longer cancels it. An optimisation
    barrier does not stop this on jax 0.10's CPU backend. NaN becomes +inf, which is as unusable.
    """
    return jnp.where(logits < jnp.inf, logits, jnp.inf)


class FrameStats(NamedTuple):
    """A frame's log-normaliser is `peak + log1p(others)`, which loses no digits near 0."""

    peak: Array
    others: Array  # Sum of exp(logit - peak), less 1. NaN after NaN or +inf; -1 if all are -inf.

    def is_dominant(self, logits: Array) -> Array:
        """Which of `[..., T, any]` logits has over 2/3 of its frame's probability."""
        return (self.others < 0.5)[..., None] & (logits >= self.peak[..., None] - _NEAR_PEAK)

    def softmax(self, logits: Array) -> Array:
        return accurate.exp(logits - self.peak[..., None]) / (1 + self.others[..., None])


@jax.custom_jvp
def frame_stats(logits: Array) -> FrameStats:
    """The normaliser of each frame of `[..., V]` logits.

    XLA's CPU backend would store a `[T, V]` temporary if the two sums shared a term or held a
    `where`. So they subtract separately, and a minimum does the job of `as_rounded`.
    """

    def below(top: Array) -> Array:
        # In this order, since that backend's minimum keeps a NaN only in its second argument.
        return jnp.minimum(top[..., None], logits) - top[..., None]

    largest = logits.max(-1)
    peak = jnp.maximum(largest, jnp.finfo(logits.dtype).min)
    all_classes = accurate.exp(below(largest)).sum(-1)
    # With a dominant class, `all_classes - 1` would lose digits, so the others are summed alone.
    # Their terms are under 1/2. This cap is over 1/2 for each of them, and 0 for the dominant one.
    cap = jnp.maximum(-2 * (below(peak) + _NEAR_PEAK), 0)
    all_but_dominant = jnp.minimum(accurate.exp(below(peak)), cap).sum(-1)
    others = jnp.where(all_classes < 1.5, all_but_dominant, all_classes - 1)
    # A largest logit of -inf can hide a NaN. The sum is then NaN, and otherwise 0.
    return FrameStats(peak, jnp.where(largest == -jnp.inf, all_but_dominant - 1, others))


@frame_stats.defjvp
def _frame_stats_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[FrameStats, FrameStats]:
    """The peak follows a dominant class. Otherwise it is only an offset, and stays put."""
    (logits,), (direction,) = primals, tangents
    stats = frame_stats(logits)
    dominant = stats.is_dominant(logits)
    shift = jnp.where(dominant, direction, 0).sum(-1)
    terms = jnp.where(dominant, 0, accurate.exp(as_rounded(logits) - stats.peak[..., None]))
    return stats, FrameStats(shift, (terms * (direction - shift[..., None])).sum(-1))
