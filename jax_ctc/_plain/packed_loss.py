"""The loss and its derivatives for one pack of clips. The twin of `core/packs.h`.

The clips' lattices lie side by side, and one sweep runs through them all. To each of them, the
other clips' frames are padding.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jax_ctc._plain import batch, delay_penalty, lattice, loss, wide
from jax_ctc._plain.loss import LossOptions, Saved


class Pack(NamedTuple):
    """The kernels' inputs. All but the logits and the labels are `[clips]`, in order of time."""

    logits: Array
    logit_lengths: Array
    labels: Array
    label_lengths: Array
    penalties: Array
    logit_starts: Array  # Ascending from 0. A clip's padding reaches up to the next one.
    label_starts: Array


class _Places(NamedTuple):
    """Which clip each frame and each pair of the lattice belongs to."""

    lattice: lattice.Lattice
    clip_of_frame: Array  # [T]
    clip_of_pair: Array  # [pairs]
    time: Array  # [T]: frames since the clip's start.
    live: Array  # [T]: whether the frame is not padding.
    is_valid: Array  # [clips]

    def frames_by_clip(self) -> Array:
        """`[clips, T]`"""
        clips = jnp.arange(self.is_valid.size, dtype=jnp.int32)
        return (clips[:, None] == self.clip_of_frame[None]) & self.live[None]

    def pairs_by_frame(self, frames: Array) -> Array:
        """`[T, pairs]`: the pairs that move in each of the chosen `frames`."""
        return frames[:, None] & (self.clip_of_frame[:, None] == self.clip_of_pair[None])


def occupancy_shape(*inputs: Array) -> tuple[int, ...]:
    pack = Pack(*inputs)
    return pack.logits.shape[0], pack.labels.shape[0] + pack.label_lengths.shape[0]


def forward(options: LossOptions, *inputs: Array) -> tuple[Array, Saved]:
    """As `loss.forward`, with a loss for each clip."""
    pack = Pack(*inputs)
    places = _find_places(options, pack)
    logits = batch.widen(pack.logits)
    stats = loss.masked(batch.frame_stats(logits), places.live)
    likelihoods, *shares = _sweep(options, pack, places, logits, stats)

    def clip_loss(likelihood: wide.Wide, frames: Array, penalty: Array) -> Array:
        return loss.row_loss(options, likelihood, loss.masked(stats, frames), penalty)

    penalties = loss.in_force(options, pack.penalties[:, None], logits)
    losses = jax.vmap(clip_loss)(likelihoods, places.frames_by_clip(), penalties)
    losses = jnp.where(places.is_valid, losses, jnp.nan)
    return losses, Saved(stats, _occupancy(places, losses, *shares))


def gradient(
    options: LossOptions,
    *operands: Array,
    saved_stats: batch.FrameStats | None = None,
    saved_occupancy: Array | None = None,
) -> Array:
    """As `loss.gradient`. The operands are the inputs, the losses and their cotangents."""
    *inputs, losses, cotangents = operands
    pack = Pack(*inputs)
    places = _find_places(options, pack)
    weights, poisoned = (x[places.clip_of_frame, None] for x in loss.weigh(losses, cotangents))
    counts = places.live & jnp.isfinite(losses)[places.clip_of_frame]
    frames = loss.Frames.read(pack.logits, counts, saved_stats)
    by_pair = saved_occupancy
    if by_pair is None:
        _, *shares = _sweep(options, pack, places, frames.scores, frames.stats)
        by_pair = _occupancy(places, losses, *shares)
    occupancy = frames.sum_by_class(places.lattice, by_pair, weights)
    result = frames.gradient(options, occupancy, weights, poisoned)
    return jnp.where(places.live[:, None], result, 0).astype(pack.logits.dtype)


def tangents(options: LossOptions, *operands: Array) -> Array:
    """As `loss.tangents`. The operands are the inputs, the losses and the direction."""
    *inputs, losses, direction = operands
    pack = Pack(*inputs)
    pack = pack._replace(logits=batch.widen(pack.logits))
    possible = jnp.isfinite(losses)
    slope = gradient(options, *pack, losses, possible.astype(losses.dtype))
    frames = _find_places(options, pack).frames_by_clip() & possible[:, None]
    direction = jnp.where(frames.any(0)[:, None], direction, 0).astype(losses.dtype)
    changes = jnp.where(frames, (slope * direction).sum(-1)[None], 0).sum(-1)
    return jnp.where(jnp.isnan(losses), jnp.nan, changes)


def _find_places(options: LossOptions, pack: Pack) -> _Places:
    frames, classes = pack.logits.shape
    clip_of_frame, time = _locate(frames, pack.logit_starts)
    extents = jnp.append(pack.logit_starts[1:], frames) - pack.logit_starts
    has_frames = batch.is_valid_length(pack.logit_lengths, extents)
    live = time < jnp.where(has_frames, pack.logit_lengths, extents)[clip_of_frame]

    has_labels = batch.is_valid_length(pack.label_lengths, options.max_label_length)
    counts = jnp.where(has_labels, pack.label_lengths, 0)
    last_pairs = jnp.cumsum(counts + 1, dtype=jnp.int32) - 1
    first_pairs = last_pairs - counts
    clip_of_pair, position = _locate(occupancy_shape(*pack)[1], first_pairs)
    is_counted = position < counts[clip_of_pair]
    sources = jnp.where(is_counted, pack.label_starts[clip_of_pair] + position, 0)
    labels = jnp.where(is_counted, jnp.pad(pack.labels, (0, 1))[sources], options.blank_id)
    rows = lattice.join(labels, first_pairs, last_pairs, options.blank_id, options.merge_repeated)

    is_bad = is_counted & ~batch.is_label(labels, classes, options.blank_id)
    clips = jnp.arange(counts.size, dtype=jnp.int32)
    has_bad_label = ((clips[:, None] == clip_of_pair[None]) & is_bad[None]).any(-1)
    is_valid = has_frames & has_labels & ~has_bad_label
    if options.has_delay_penalty:
        is_valid &= delay_penalty.is_valid(pack.penalties, *_real_lengths(pack))
    return _Places(rows, clip_of_frame, clip_of_pair, time, live, is_valid)


def _locate(size: int, starts: Array) -> tuple[Array, Array]:
    """For each of `size` places, the last of the ascending `starts` before it, and how far back."""
    places = jnp.arange(size, dtype=jnp.int32)
    owners = (places[:, None] >= starts[None, 1:]).sum(-1, dtype=jnp.int32)
    return owners, places - starts[owners]


def _real_lengths(pack: Pack) -> list[Array]:
    return [x.astype(pack.penalties.dtype) for x in (pack.logit_lengths, pack.label_lengths)]


def _sweep(
    options: LossOptions, pack: Pack, places: _Places, logits: Array, stats: batch.FrameStats
) -> tuple[wide.Wide, lattice.Shares, lattice.Shares]:
    gains = None
    if options.has_delay_penalty:
        of_frames = (x[places.clip_of_frame] for x in (pack.penalties, *_real_lengths(pack)))
        gains = delay_penalty.gains_at(places.time, *of_frames)
    # A frame with NaN or +inf already spoils its clip's loss. Sweeping it would spoil the next's.
    is_swept = places.live & ~jnp.isnan(stats.others)
    return lattice.sweep(places.lattice, logits, stats, places.pairs_by_frame(is_swept), gains)


def _occupancy(
    places: _Places, losses: Array, shares: lattice.Shares, final_shares: lattice.Shares
) -> Array:
    """Leaves out each clip with no path, whose occupancy would run on into its neighbour's."""
    possible = jnp.isfinite(losses)
    ends = places.lattice.is_last() & possible[places.clip_of_pair]
    live = places.pairs_by_frame(places.live & possible[places.clip_of_frame])
    return lattice.occupancy(places.lattice, shares, final_shares, live, ends)
