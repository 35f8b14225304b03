"""The delay penalty of one row. The twin of `core/delay_penalty.h`, whose limit it shares."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jax_ctc._plain import wide

_MAX_NATS = 1e6
_SPARE_FRAMES = 16


def is_valid(penalty: Any, frames: Any, labels: Any) -> Any:
    """Whether a penalty is too small to make an impossible path possible, in NumPy or in JAX."""
    return abs(penalty) * labels * (frames + _SPARE_FRAMES) <= _MAX_NATS


def gains(penalty: Array, live: Array, labels: Array) -> wide.Wide | None:
    """The factor for a label that starts in each frame, or None if `penalty` is empty."""
    if penalty.size == 0:
        return None
    frames = live.sum(dtype=penalty.dtype)
    rate = jnp.where(is_valid(penalty[0], frames, labels), penalty[0], 0)
    lead = (frames - 1) / 2 - jnp.arange(live.size, dtype=rate.dtype)
    lead = jnp.where(live & (labels > 0), lead, 0)
    # The first 8 bits give an exact product, so that a long clip loses no digits.
    high = lax.reduce_precision(rate, jnp.finfo(rate.dtype).nexp, 7)
    return wide.emission(high * lead, (high - rate) * lead)
