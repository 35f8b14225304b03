"""Reads the adapters' arguments.

Labels and lengths are rearranged by the same code in NumPy when they are concrete and in JAX when
they are traced. Eager calls then compile nothing for a new number of labels.
"""

from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ctc import _checks

# The loss and the decoders take a row of this length as invalid, and make it NaN.
INVALID_LENGTH = -1
# No label, length or padding has this value, so the loss refuses it wherever it counts.
_NOT_WHOLE = -2


def in_one_namespace(*arrays: Any) -> tuple[ModuleType, list[Any]]:
    """NumPy and NumPy arrays if all are concrete, and otherwise their JAX counterparts."""
    xp = np if all(map(_checks.is_concrete, arrays)) else jnp
    return xp, [xp.asarray(array) for array in arrays]


def take_clipped(values: Any, indices: Any) -> Any:
    """`values[indices]` with indices clipped beforehand, or `checkify` would report them."""
    if isinstance(values, np.ndarray):
        return values.take(indices, mode="clip")
    return values[indices.clip(0, values.size - 1)]


def replicated(*arrays: Any) -> list[Any]:
    """Replicates arrays on an explicit mesh. Rows that are stored end to end cannot be sharded."""

    def whole(array: Any) -> Any:
        sharding = jax.typeof(array).sharding
        split = any(sharding.spec)
        return jax.sharding.reshard(array, sharding.update(spec=jax.P())) if split else array

    return [array if isinstance(array, np.ndarray) else whole(array) for array in arrays]


def reject(bad: Any, values: Any, message: str) -> None:
    """Raises if `bad` is concrete, and reports to `checkify`. Callers make traced rows NaN."""
    if checkable := _checks.checkable(bad, values):
        bad, values = checkable
        _checks.reject(bad, values, message)


def floats(values: Any, name: str, axes: str) -> Array:
    """An array of floats with exactly the named axes, such as "T, B, V"."""
    return _with_axes(_checks.check_floats(values, name, "V"), name, axes)


def integers(values: Any, name: str, axes: str) -> Array:
    """An int32 array with exactly the named axes."""
    values = _checks.check_integers(_checks.as_array(values, name), name)
    return _with_axes(_checks.to_int32(values), name, axes)


def whole_numbers(values: Any, name: str) -> Array:
    """Turns floats into int32, for the systems that keep labels and lengths in floats."""
    values = _checks.as_array(values, name)
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return values
    xp, (values,) = in_one_namespace(values)
    values = values.astype(np.promote_types(values.dtype, np.float32))
    values = xp.clip(xp.nan_to_num(values, nan=_NOT_WHOLE), _NOT_WHOLE, 2.0**30)
    fractional = values != xp.round(values)
    position = " at position {position}" if values.ndim > 1 else ""
    message = f"`{name}` holds {{value}} in row {{row}}{position}, but must hold whole numbers."
    reject(fractional, values, message)
    return xp.where(fractional, _NOT_WHOLE, values).astype(np.int32)


def lengths(values: Any, name: str, owner: str, rows: int, size: int) -> Array:
    """One length between 0 and `size` for each row of `owner`."""
    return _checks.check_lengths(values, name, owner, (rows,), size)


def column(values: Any, name: str) -> Array:
    """Paddle and Keras hold vectors as `[N, 1]` about as often as `[N]`."""
    values = _checks.as_array(values, name)
    if values.shape[1:] != (1,):
        return values
    _, (values,) = in_one_namespace(values)  # Eager indexing in JAX is slow.
    return values[:, 0]


def same_rows(labels: Any, name: str, rows: int, owner: str) -> None:
    """Refuses unequal batch sizes. Our own loss would broadcast one clip against many rows."""
    if labels.ndim > 0 and labels.shape[0] != rows:
        raise ValueError(f"`{owner}` has {rows} rows, but `{name}` has {labels.shape[0]}.")


def one_of(value: Any, name: str, *choices: str) -> str:
    if value not in choices:
        raise ValueError(f"`{name}` is {value!r}; use one of {', '.join(map(repr, choices))}.")
    return value


def _with_axes(array: Array, name: str, axes: str) -> Array:
    if array.ndim != axes.count(",") + 1:
        raise ValueError(f"`{name}` must have shape [{axes}], but has {list(array.shape)}.")
    return array
