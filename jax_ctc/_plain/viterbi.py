"""The best path through one row's lattice. The twin of `core/viterbi.h`, with the same ties.

State 2u is the blank of pair u, and state 2u + 1 its label.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import min_dim

from jax_ctc._plain import cost
from jax_ctc._plain.batch import as_rounded
from jax_ctc._plain.cost import UNREACHABLE, Cost
from jax_ctc._plain.lattice import Lattice, shift_right
from jax_ctc._plain.wide import IMPOSSIBLE_NATS

# A lattice of more pairs than this is searched in chunks, from checkpoints.
_MOST_STORED_PAIRS = 2**22
_CHUNK_FRAMES = 512


class _Pairs(NamedTuple):
    blank: Cost
    label: Cost


def _arrive(pairs: _Pairs, may_skip: Array, merge_repeated: bool) -> tuple[_Pairs, Array]:
    """The least cost of reaching each state, and the moves that do so, packed in a byte per pair.

    A move is the number of states that the path advances. The blank's move, 0 or 1, is bit 0. The
    label's move, 0, 1 or 2, is in the bits above it. A tie goes to the shorter move, which puts
    each label as early as it can be.
    """
    left = Cost(shift_right(pairs.label.whole, UNREACHABLE), shift_right(pairs.label.fraction, 0))
    from_left = cost.is_less(left, pairs.blank)
    skips = from_left & may_skip
    entered = cost.where(skips, left, pairs.blank)
    enters = cost.is_less(entered, pairs.label) | (not merge_repeated)
    arrived = _Pairs(
        cost.where(from_left, left, pairs.blank), cost.where(enters, entered, pairs.label)
    )
    blank_move = jnp.where(from_left, 1, 0)
    label_move = jnp.where(enters, jnp.where(skips, 2, 1), 0)
    return arrived, (blank_move | label_move << 1).astype(jnp.uint8)


def best_path(lattice: Lattice, logits: Array, peaks: Array, length: Array) -> tuple[Array, Array]:
    """Returns the class of each frame on the best path, and whether there is a path at all.

    After the row's `length`, and for at least one frame, only the blank can be emitted, at no cost.
    Every path then ends in the last blank.
    """
    frames, width = logits.shape[0], lattice.classes.size
    is_static = not any(map(jax.export.is_symbolic_dim, (frames, width)))
    is_small = is_static and frames * width <= _MOST_STORED_PAIRS
    chunk_frames = frames + 1 if is_small else _CHUNK_FRAMES
    chunks = frames // chunk_frames + 1
    # A path advances by one pair a frame at most, so only so many lead to a chunk's last state.
    window = min_dim(chunk_frames + 1, width)

    times = jnp.arange(chunks * chunk_frames).reshape(chunks, chunk_frames)
    logits, peaks = jnp.pad(logits, ((0, 1), (0, 0))), jnp.pad(peaks, (0, 1))

    def advance(
        pairs: _Pairs, times: Array, classes: Array, may_skip: Array
    ) -> tuple[_Pairs, Array]:
        def emissions(classes: Array) -> Cost:
            costs = cost.below_peak(
                as_rounded(chunk.take(classes, axis=1, mode="clip")), chunk_peaks
            )
            idle = jnp.where(classes == lattice.blank_id, 0, UNREACHABLE).astype(jnp.int32)
            return cost.where((times < length)[:, None], costs, Cost(idle, 0 * idle))

        def step(pairs: _Pairs, emission: _Pairs) -> tuple[_Pairs, Array]:
            arrived, moves = _arrive(pairs, may_skip, lattice.merge_repeated)
            return _Pairs(*map(cost.add, arrived, emission)), moves

        chunk, chunk_peaks = (
            logits.take(times, axis=0, mode="clip"),
            peaks.take(times, mode="clip")[:, None],
        )
        return lax.scan(
            step, pairs, _Pairs(emissions(jnp.array([lattice.blank_id])), emissions(classes))
        )

    def sweep(pairs: _Pairs, times: Array) -> tuple[_Pairs, _Pairs]:
        return advance(pairs, times, lattice.classes, lattice.may_skip)[0], pairs

    def step_back(state: Array, moves: Array) -> tuple[Array, Array]:
        packed = moves.take(state >> 1, mode="clip").astype(jnp.int32)
        return state - jnp.where(state & 1, packed >> 1, packed & 1), state

    def trace(state: Array, chunk: tuple[_Pairs, Array]) -> tuple[Array, tuple[Array, Cost]]:
        checkpoint, times = chunk
        first = jnp.maximum((state >> 1) - (window - 1), 0)
        pairs, classes, may_skip = jax.tree.map(
            lambda values: lax.dynamic_slice_in_dim(values, first, window),
            (checkpoint, lattice.classes, lattice.may_skip),
        )
        pairs, moves = advance(pairs, times, classes, may_skip)
        total = Cost(*(part.take((state >> 1) - first, mode="clip") for part in pairs.blank))
        state, states = lax.scan(step_back, state - 2 * first, moves, reverse=True)
        return state + 2 * first, (states + 2 * first, total)

    unreachable = Cost(jnp.full(width, UNREACHABLE, jnp.int32), jnp.zeros(width, jnp.int32))
    start = _Pairs(unreachable._replace(whole=unreachable.whole.at[0].set(0)), unreachable)
    checkpoints = (
        jax.tree.map(lambda x: x[None], start) if is_small else lax.scan(sweep, start, times)[1]
    )
    final = 2 * lattice.last_pair.clip(0, width - 1)
    _, traced = lax.scan(trace, final, (checkpoints, times), reverse=True)
    states, costs = traced

    limit = Cost(jnp.int32(IMPOSSIBLE_NATS), jnp.int32(0))
    possible = ~cost.is_less(limit, Cost(costs.whole[-1], costs.fraction[-1]))
    states = states.ravel()[:frames]
    labels = lattice.classes.take(states >> 1, mode="clip")
    return jnp.where(states & 1, labels, lattice.blank_id), possible
