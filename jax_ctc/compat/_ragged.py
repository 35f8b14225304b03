"""Turns rows that are stored end to end into padded ones."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import min_dim

from jax_ctc import _checks
from jax_ctc.compat import _arguments
from jax_ctc.compat._arguments import INVALID_LENGTH


def fit_width(lengths: Any, bound: int | None, bound_name: str) -> tuple[int | None, Any]:
    """A static width for the rows, and their lengths, made invalid where they exceed it.

    The width is None if the lengths are traced and there is no bound.
    """
    xp, (lengths,) = _arguments.in_one_namespace(lengths)
    if bound is None:
        return _round_up(int(lengths.max(initial=0))) if xp is np else None, lengths
    width = _checks.check_integer(bound, bound_name)
    if width < 0:
        raise ValueError(f"`{bound_name}` is {width}, but must not be negative.")
    message = f"Row {{row}} has length {{value}}, but `{bound_name}` is {width}; raise it."
    _arguments.reject(lengths > width, lengths, message)
    return width, xp.where(lengths > width, INVALID_LENGTH, lengths)


def pad_labels(
    flat: Array, starts: Array, lengths: Array, frames: int, max_label_length: int | None
) -> tuple[Array, Array]:
    """`[B, U]` labels and their lengths, from the place of each row in `flat`."""
    width, lengths = fit_width(lengths, max_label_length, "max_label_length")
    xp, (flat, starts, lengths) = _arguments.in_one_namespace(flat, starts, lengths)
    if width is None:
        # A row with more labels than frames stays impossible when cut to one more.
        width = min_dim(flat.size, frames + 1)
        lengths = xp.minimum(lengths, width)
    if flat.size == 0:
        return flat.reshape(starts.size, 0), lengths
    positions = starts[:, None] + xp.arange(width, dtype=np.int32)
    return _arguments.take_clipped(flat, positions), lengths


def pad_concatenated_labels(
    flat: Any, lengths: Any, names: tuple[str, str], shape: tuple[int, ...], bound: int | None
) -> tuple[Array, Array]:
    """`pad_labels` for `[T, B, V]` logits of this shape, where rows follow one another in `flat`.

    Negative entries may follow the last row, so that a jitted caller can keep `flat` one size.
    """
    (name, lengths_name), (frames, batch, _) = names, shape
    flat = _arguments.integers(flat, name, "N")
    lengths = _arguments.lengths(lengths, lengths_name, name, batch, flat.size)
    xp, (flat, lengths) = _arguments.in_one_namespace(flat, lengths)
    flat, lengths = _arguments.replicated(flat, lengths)
    total = lengths.sum()
    unclaimed = (xp.arange(flat.size) >= total) & (flat >= 0)
    mismatched = (total > flat.size) | unclaimed.any()
    _arguments.reject(
        mismatched,
        total,
        f"`{lengths_name}` adds up to {{value}}, but `{name}` has {flat.size} entries. Concatenate "
        "the rows with nothing between them; only negative padding may follow the last.",
    )
    # One wrong length misplaces the other rows too.
    misplaced = mismatched | ((lengths < 0) | (lengths > flat.size)).any()
    starts = xp.cumsum(lengths, dtype=np.int32) - lengths
    return pad_labels(flat, starts, xp.where(misplaced, INVALID_LENGTH, lengths), frames, bound)


def count_below(ascending: Any, limits: Any) -> Any:
    """How many of the ascending values lie below each limit."""
    if isinstance(ascending, np.ndarray):
        return np.searchsorted(ascending, limits)
    if jax.export.is_symbolic_dim(ascending.size):  # Which `searchsorted` refuses.
        return (ascending < limits[:, None]).sum(-1, dtype=jnp.int32)
    return jnp.searchsorted(ascending, limits)


def invert(places: Array, size: int) -> Array:
    """Which entry went to each of `size` places, or the number of entries if none did."""
    sources = jnp.full(size + 1, places.size)  # Entries with no place go to the spare one.
    return sources.at[places.clip(0, size)].set(jnp.arange(places.size))[:size]


@jax.custom_vjp
def move_frames(frames: Array, sources: Array, destinations: Array) -> Array:
    """`frames[..., sources, :]`, where `destinations` says where each frame went, if anywhere.

    Places out of bounds hold zeros. Knowing both directions makes the gradient a gather too, which
    on the CPU is several times faster than a scatter.
    """
    return _gather(frames, sources)


def _gather(frames: Array, sources: Array) -> Array:
    count = frames.shape[-2]
    if count == 0:
        return jnp.zeros((*sources.shape, frames.shape[-1]), frames.dtype)
    # Clipped and masked here, since `checkify` reports an index out of bounds in any mode.
    clipped = sources.clip(0, count - 1)[..., None]
    moved = jnp.take_along_axis(frames, clipped, axis=-2, mode="promise_in_bounds")
    return jnp.where(clipped == sources[..., None], moved, 0)


# Both rules are plain gathers, so that forward mode can pass through a gradient.
move_frames.defvjp(
    lambda frames, sources, destinations: (_gather(frames, sources), destinations),
    lambda destinations, cotangent: (_gather(cotangent, destinations), None, None),
)


def _round_up(width: int) -> int:
    """Rounds up to one of four sizes per power of two, so that eager calls seldom recompile."""
    step = 2 ** max(3, width.bit_length() - 3)
    return -(-width // step) * step
