"""The loss and its derivatives for one clip and its N rows. The twin of `core/loss.h`."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jax_ctc._plain import accurate, batch, delay_penalty, lattice, wide

NO_LIMIT = 2**31 - 1


class LossOptions(NamedTuple):
    blank_id: int
    normalize: bool
    merge_repeated: bool
    time_major: bool = False
    saves_occupancy: bool = False  # Whether what the forward pass saves must have room for it.
    has_delay_penalty: bool = False
    is_packed: bool = False
    max_label_length: int = NO_LIMIT  # Of a packed clip.
    saves_checkpoints: bool = True  # If not, a packed batch's backward pass makes them again.
    saves_gradient: bool = False  # Whether the forward call saves the whole unscaled gradient.
    saves_columns: bool = False  # Whether it may save the blank's and the labels' part of that.
    gives_posteriors: bool = False  # Whether the calls are for the posteriors, not the gradient.


class Saved(NamedTuple):
    stats: batch.FrameStats
    occupancy: Array  # From `lattice.occupancy`.


class Occupancy(NamedTuple):
    by_class: Array  # [T, V]
    of_others: Array  # [T, 1]: of all but the frame's dominant class.


class Frames(NamedTuple):
    """The logits as the gradient reads them."""

    widened: Array
    scores: Array  # 0 in the frames that do not count.
    stats: batch.FrameStats

    @classmethod
    def read(cls, logits: Array, counts: Array, saved_stats: batch.FrameStats | None) -> Self:
        """NaN must not enter the arithmetic, where even a zero weight would not remove it."""
        widened = batch.widen(logits)
        scores = jnp.where(counts[:, None], batch.as_rounded(widened), 0)
        return cls(widened, scores, masked(saved_stats or batch.frame_stats(scores), counts))

    def sum_by_class(self, row: lattice.Lattice, by_pair: Array, weight: Array) -> Occupancy:
        # A matrix product sums in a fixed order, which a scatter on a GPU would not.
        one_hot = jax.nn.one_hot(row.classes, self.scores.shape[1], dtype=self.scores.dtype)
        by_class = jnp.matmul(weight * by_pair, one_hot, precision="highest")
        is_other = ~self.stats.is_dominant(self.widened.take(row.classes, axis=1, mode="clip"))
        return Occupancy(by_class, weight * by_pair.sum(-1, where=is_other, keepdims=True))

    def gradient(
        self, options: LossOptions, occupancy: Occupancy, weight: Array, poisoned: Array
    ) -> Array:
        """`weight` times the softmax, less the occupancy."""
        result = 0 - occupancy.by_class
        if options.normalize:
            peaks, others = self.stats.peak[:, None], self.stats.others[:, None]
            scale = weight / (1 + others)
            result += accurate.exp(self.scores - peaks) * scale
            # A dominant class's softmax and occupancy can both be near 1, so their difference would
            # lose digits. It is computed from the other classes instead.
            dominant = occupancy.of_others - others * scale
            result = jnp.where(self.stats.is_dominant(self.scores), dominant, result)
        return result * jnp.where(poisoned, jnp.nan, 1)


def occupancy_shape(logits: Array, _: Array, labels: Array, *__: Array) -> tuple[int, ...]:
    rows, width = labels.shape
    return rows, logits.shape[0], width + 1


def forward(
    options: LossOptions,
    logits: Array,
    length: Array,
    labels: Array,
    label_lengths: Array,
    penalties: Array,
) -> tuple[Array, Saved]:
    """`[N]` losses, and what their gradient can reuse, which XLA drops if nothing reads it.

    A loss is +inf for an impossible row, and NaN for an invalid one or an unusable clip.
    `penalties` is `[N, 1]`, and is read only if the options say so.
    """
    frames, classes = logits.shape
    penalties = in_force(options, penalties, logits)
    live = jnp.arange(frames) < length
    logits = batch.widen(logits)
    stats = masked(batch.frame_stats(logits), live)

    def sweep_row(labels: Array, label_length: Array, penalty: Array) -> tuple[Array, Array]:
        row = lattice.build(labels, label_length, options.blank_id, options.merge_repeated)
        gains = delay_penalty.gains(penalty, live, label_length)
        likelihood, shares, final_shares = lattice.sweep(row, logits, stats, live[:, None], gains)
        loss = row_loss(options, likelihood, stats, penalty)
        valid = batch.is_valid_row(labels, label_length, classes, options.blank_id)
        valid &= delay_penalty.is_valid(penalty, length, label_length).all()
        loss = jnp.where(valid & batch.is_valid_length(length, frames), loss, jnp.nan)
        occupancy = lattice.occupancy(row, shares, final_shares, live[:, None], row.is_last())
        return loss, jnp.where(jnp.isfinite(loss), occupancy, 0)

    losses, occupancy = jax.vmap(sweep_row)(labels, label_lengths, penalties)
    return losses, Saved(stats, occupancy)


def gradient(
    options: LossOptions,
    logits: Array,
    length: Array,
    labels: Array,
    label_lengths: Array,
    penalties: Array,
    losses: Array,
    cotangents: Array,
    *,
    saved_stats: batch.FrameStats | None = None,
    saved_occupancy: Array | None = None,
) -> Array:
    """The `[T, V]` gradient of `sum(cotangents * losses)`.

    It recomputes whatever `forward` has not saved. With nothing saved, it is itself differentiable
    to any order.
    """
    size = logits.shape[0]
    penalties = in_force(options, penalties, logits)
    live = (jnp.arange(size) < length) | ~batch.is_valid_length(length, size)
    weights, poisoned = weigh(losses, cotangents)
    frames = Frames.read(logits, live & jnp.isfinite(losses).any(), saved_stats)

    def add_row(total: Occupancy, inputs: Any) -> tuple[Occupancy, None]:
        labels, label_length, penalty, weight, by_pair = inputs
        row = lattice.build(labels, label_length, options.blank_id, options.merge_repeated)
        if by_pair is None:
            gains = delay_penalty.gains(penalty, live, label_length)
            _, shares, final = lattice.sweep(row, frames.scores, frames.stats, live[:, None], gains)
            by_pair = lattice.occupancy(row, shares, final, live[:, None], row.is_last())
        return jax.tree.map(jnp.add, total, frames.sum_by_class(row, by_pair, weight)), None

    # A row at a time, so that an n-best list never holds [N, T, V].
    occupancy, _ = lax.scan(
        add_row,
        Occupancy(jnp.zeros_like(frames.scores), jnp.zeros_like(frames.stats.others[:, None])),
        (labels, label_lengths, penalties, weights, saved_occupancy),
    )
    result = frames.gradient(options, occupancy, weights.sum(), poisoned.any())
    return jnp.where(live[:, None], result, 0).astype(logits.dtype)


def tangents(
    options: LossOptions,
    logits: Array,
    length: Array,
    labels: Array,
    label_lengths: Array,
    penalties: Array,
    losses: Array,
    direction: Array,
) -> Array:
    """`[N]` derivatives of the losses along `direction`."""
    live = jnp.arange(logits.shape[0]) < length
    logits = batch.widen(logits)

    def row_tangent(row: tuple[Array, ...]) -> Array:
        labels, label_length, penalty, loss = (x[None] for x in row)
        possible = jnp.isfinite(loss)
        weight = possible.astype(loss.dtype)
        slope = gradient(options, logits, length, labels, label_length, penalty, loss, weight)
        change = jnp.sum(
            slope * jnp.where(live[:, None] & possible, direction, 0).astype(loss.dtype)
        )
        return jnp.where(jnp.isnan(loss[0]), jnp.nan, change)

    return lax.map(row_tangent, (labels, label_lengths, penalties, losses))


def row_loss(
    options: LossOptions, likelihood: wide.Wide, stats: batch.FrameStats, penalty: Array
) -> Array:
    """The loss of a valid row. `stats` must be `masked` to its clip's frames."""
    usable = jnp.all(stats.others > -1 if options.normalize else ~jnp.isnan(stats.others))
    best_log_scores = -accurate.log1p(stats.others) if options.normalize else stats.peak
    loss = wide.negative_log(likelihood, best_log_scores)
    if options.normalize:
        loss = jnp.where(penalty.any(), loss, jnp.maximum(loss, 0))
    return jnp.where(usable, loss, jnp.nan)


def weigh(losses: Array, cotangents: Array) -> tuple[Array, Array]:
    """Each row's weight in the gradient, and whether the row makes that NaN."""
    weights = jnp.where(jnp.isfinite(losses), cotangents, 0)
    return weights, (jnp.isnan(losses) & (cotangents != 0)) | ~jnp.isfinite(weights)


def in_force(options: LossOptions, penalties: Array, logits: Array) -> Array:
    """`[N, 1]` delay penalties, or `[N, 0]` if there are none."""
    width = 1 if options.has_delay_penalty else 0
    return penalties[:, :width].astype(batch.real_dtype(logits.dtype))


def masked(stats: batch.FrameStats, counts: Array) -> batch.FrameStats:
    return batch.FrameStats(*(jnp.where(counts, x, 0) for x in stats))
