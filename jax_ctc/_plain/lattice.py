"""The CTC lattice of one row. The twin of `core/lattice.h`.

U labels give U + 1 pairs of states: pair u holds the blank before label u, and label u itself.
Paths start from blank 0 before the first frame, and end in blank U or label U - 1.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jax_ctc._plain import wide
from jax_ctc._plain.batch import FrameStats, as_rounded
from jax_ctc._plain.wide import Wide


class Lattice(NamedTuple):
    classes: Array  # [U + 1]: each pair's label, and the blank past the row's end.
    may_skip: Array  # [U + 1]: whether the label may directly follow the one before.
    length: Array
    blank_id: int
    merge_repeated: bool


class Shares(NamedTuple):
    """Where the probability that arrives at each pair came from."""

    from_blank: Array  # Of the blank's total; the rest is from the label to the left.
    from_left: Array
    stayed: Array  # Of the label's total; the rest entered it in this frame.
    entered: Array


def build(labels: Array, length: Array, blank_id: int, merge_repeated: bool = True) -> Lattice:
    classes = jnp.where(jnp.arange(labels.size + 1) < length, jnp.pad(labels, (0, 1)), blank_id)
    may_skip = (classes != shift_right(classes, blank_id)) | (not merge_repeated)
    return Lattice(classes, may_skip, length, blank_id, merge_repeated)


def shift_right(values: Array, fill: float) -> Array:
    return lax.pad(values, jnp.asarray(fill, values.dtype), [(1, -1, 0)])


def sweep(
    lattice: Lattice, logits: Array, stats: FrameStats, live: Array, gains: Wide | None = None
) -> tuple[Wide, Shares, Shares]:
    """Sums all paths through the `live` frames, relative to each frame's peak.

    `gains` has a factor for each frame, which a path takes when a label starts there.

    Returns:
        The likelihood, the shares of every frame, and those of one more step, in which the last
        blank collects both final states.
    """
    # Built from the logits so that, under shard_map, the carry varies as they do.
    ones = jnp.ones(lattice.classes.shape, logits.dtype) + stats.peak[:0].sum()
    zero = Wide(ones, wide.ZERO_EXPONENT * ones.astype(jnp.int32))
    start = Wide(ones, zero.exponent.at[0].set(0))

    def arrive(blank: Wide, label: Wide, gain: Wide | None = None) -> tuple[Wide, Wide, Shares]:
        left = Wide(shift_right(label.mantissa, 1), shift_right(label.exponent, wide.ZERO_EXPONENT))
        to_blank, from_blank, from_left = wide.add(blank, left)
        entering = wide.where(lattice.may_skip, to_blank, blank)
        to_label, stayed, entered = wide.add(
            label if lattice.merge_repeated else zero,
            entering if gain is None else wide.multiply(entering, gain),
        )
        return to_blank, to_label, Shares(from_blank, from_left, stayed, entered)

    def step(
        pairs: tuple[Wide, Wide], frame: tuple[Wide, Wide, Wide | None]
    ) -> tuple[tuple[Wide, Wide], Shares]:
        blank, label, gain = frame
        to_blank, to_label, shares = arrive(*pairs, gain)
        return (wide.multiply(to_blank, blank), wide.multiply(to_label, label)), shares

    peaks = stats.peak[:, None]
    chosen = as_rounded(logits.take(lattice.classes, axis=1, mode="clip"))
    chosen = jnp.where(stats.is_dominant(chosen), peaks, chosen)
    # Padding is made certainly blank. That changes no sum, and spares the loop a mask.
    peaks = lax.stop_gradient(peaks)
    blanks = wide.emission(jnp.where(live, chosen[:, -1], peaks[:, 0]), peaks[:, 0])
    labels = wide.where(live[:, None], wide.emission(chosen, peaks), zero)
    pairs, shares = lax.scan(step, (start, zero), (blanks, labels, gains))
    ends, _, final_shares = arrive(*pairs)
    return Wide(*(x.take(lattice.length, mode="clip") for x in ends)), shares, final_shares


def occupancy(lattice: Lattice, shares: Shares, final_shares: Shares, live: Array) -> Array:
    """`[T, U + 1]` posterior probabilities of each label and, last, of the blank.

    Walks back from the final states, handing each state's occupancy to the states that it came
    from in proportion to their shares. Frames that are not `live` get 0.
    """

    def step_back(blank: Array, label: Array, shares: Shares) -> tuple[Array, Array]:
        entered = label * shares.entered
        through_blank = blank + jnp.where(lattice.may_skip, entered, 0)
        from_right = jnp.pad((through_blank * shares.from_left)[1:], (0, 1))
        return (
            through_blank * shares.from_blank + jnp.where(lattice.may_skip, 0, entered),
            label * shares.stayed + from_right,
        )

    def step(pairs: tuple[Array, Array], shares: Shares) -> tuple[Any, Any]:
        blank, label = pairs  # The last pair has no label, which leaves room for the blanks.
        return step_back(blank, label, shares), label.at[-1].set(blank.sum())

    width = lattice.classes.size
    last_blank = (jnp.arange(width) == lattice.length.clip(0, width - 1)).astype(
        shares.stayed.dtype
    )
    final = step_back(last_blank, jnp.zeros_like(last_blank), final_shares)
    _, totals = lax.scan(step, final, shares, reverse=True)
    # Each frame's total is 1 but for rounding errors, which would pile up over a long clip.
    return totals * jnp.where(live, 1 / totals.sum(-1), 0)[:, None]
