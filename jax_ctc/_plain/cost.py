"""The exact arithmetic of the searches for a best path. The twin of `core/viterbi.h`'s scores."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

_GRID_BITS = 28
UNREACHABLE = 2**24


class Cost(NamedTuple):
    """`whole + fraction / 2**28` nats below the frames' best classes.

    Two int32 add exactly, and unlike float64 they exist on every device and in every mode.
    """

    whole: Array
    fraction: Array


def where(condition: Array, first: Cost, second: Cost) -> Cost:
    return Cost(*(jnp.where(condition, a, b) for a, b in zip(first, second, strict=True)))


def add(first: Cost, second: Cost) -> Cost:
    fraction = first.fraction + second.fraction
    whole = first.whole + second.whole + (fraction >> _GRID_BITS)
    return Cost(jnp.minimum(whole, UNREACHABLE), fraction & (2**_GRID_BITS - 1))


def is_less(first: Cost, second: Cost) -> Array:
    ties = first.whole == second.whole
    return jnp.where(ties, first.fraction < second.fraction, first.whole < second.whole)


def below_peak(logits: Array, peaks: Array) -> Cost:
    """Splitting each value at its binary point keeps both differences exact."""

    def fraction(values: Array) -> Array:
        return jnp.rint((values - jnp.trunc(values)) * 2**_GRID_BITS).astype(jnp.int32)

    whole = jnp.trunc(peaks) - jnp.trunc(logits)
    near = whole < UNREACHABLE
    return Cost(
        jnp.where(near, whole, UNREACHABLE).astype(jnp.int32),
        jnp.where(near, fraction(peaks) - fraction(logits), 0),
    )


def to_score(cost: Cost, dtype: DTypeLike) -> Array:
    return 0 - (cost.whole.astype(dtype) + cost.fraction.astype(dtype) / 2**_GRID_BITS)
