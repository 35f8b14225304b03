"""The loss's `delay_penalty`, from the caller's argument to the kernels' operand."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ctc import _checks
from jax_ctc._plain.batch import real_dtype
from jax_ctc._plain.delay_penalty import is_valid


def is_no_penalty(penalty: Any) -> bool:
    """Whether the penalty is a Python 0, which lets the kernels skip it."""
    return isinstance(penalty, (int, float)) and penalty == 0


def check_delay_penalty(penalty: Any, logit_lengths: Array, label_lengths: Array) -> Array | None:
    """The penalty as an array, or None if there is none."""
    if is_no_penalty(penalty):
        return None
    penalty = _checks.as_array(penalty, "delay_penalty")
    if not jnp.isdtype(penalty.dtype, ("real floating", "integral")):
        raise TypeError(f"`delay_penalty` must be a real number, but is {penalty.dtype}.")
    if penalty.shape not in ((), label_lengths.shape):
        raise ValueError(
            f"`delay_penalty` has shape {list(penalty.shape)}, but must be one number, or one for "
            f"each row of `labels`: shape {list(label_lengths.shape)}."
        )
    if values := _checks.checkable(penalty, logit_lengths, label_lengths):
        rate, frames, labels = values
        rate = rate.astype(real_dtype(rate.dtype)) + 0 * labels
        with np.errstate(invalid="ignore", over="ignore"):
            is_bad = ~is_valid(rate, frames, labels)
        _checks.reject(
            is_bad,
            rate,
            "`delay_penalty` is {value} in row {row}, but `abs(delay_penalty) * logit_length * "
            "label_length` must stay under about 1e6. Values near 0.01 are usual.",
        )
    return penalty


def penalty_of_each_row(penalty: Array | None, logits: Array, label_lengths: Array) -> Array:
    """`[..., 1]` penalties, sharded as the rows are."""
    if penalty is None:
        # The kernels will not read the penalties, so any array of this shape will do. It cannot be
        # empty: saving an empty array for the backward pass of a `shard_map` crashes the compiler
        # of jaxlib 0.11.2.
        return label_lengths[..., None]
    zeros = jnp.zeros_like(label_lengths, real_dtype(logits.dtype))
    return (zeros + _not_differentiable(penalty.astype(zeros.dtype)))[..., None]


@jax.custom_jvp
def _not_differentiable(penalty: Array) -> Array:
    return penalty


@_not_differentiable.defjvp
def _refuse_derivative(*_: Any) -> Any:
    raise TypeError(
        "`delay_penalty` cannot be differentiated. If it is computed from the parameters, or "
        "stored among them, pass `jax.lax.stop_gradient(delay_penalty)`."
    )
