"""TensorFlow's sparse form of label rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import max_dim

from jax_ctc import _checks
from jax_ctc._results import exportable
from jax_ctc.compat import _arguments, _ragged
from jax_ctc.compat._arguments import INVALID_LENGTH


@exportable
class SparseTensor(NamedTuple):
    """Label rows, laid out as in `tf.SparseTensor`.

    Under `jit` the number of entries must be static, so padding may follow them. A padding entry
    has the value -1 and the row index `B`, which is out of range, so scatters and segment sums
    ignore it.

    Attributes:
        indices: `[N, 2]` `(row, position)` of each label, sorted by row and then by position.
        values: `[N]` labels.
        dense_shape: `[2]` number of rows, and length of the longest.
    """

    indices: Any
    values: Any
    dense_shape: Any


def to_sparse(labels: Array, lengths: Array) -> SparseTensor:
    """From `[B, T]` labels: exact int64 NumPy arrays, or if traced, padded to `B * T`."""
    xp, (labels, lengths) = _arguments.in_one_namespace(labels, lengths)
    if xp is jnp:
        return _to_padded_sparse(*_arguments.replicated(labels, lengths))
    rows = np.repeat(np.arange(len(labels)), lengths)
    positions = np.arange(len(rows)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    return SparseTensor(
        np.stack([rows, positions], axis=1, dtype=np.int64),
        labels.take(rows * labels.shape[1] + positions).astype(np.int64),
        np.array([len(labels), lengths.max(initial=0)], np.int64),
    )


@jax.jit
def _to_padded_sparse(labels: Array, lengths: Array) -> SparseTensor:
    size, (batch, width) = labels.size, labels.shape
    positions = jnp.arange(width)
    starts = jnp.cumsum(lengths) - lengths
    slots = jnp.where(positions < lengths[:, None], starts[:, None] + positions, size)
    sources = _ragged.invert(slots.ravel(), size)
    return SparseTensor(
        jnp.stack([sources // max_dim(width, 1), sources % max_dim(width, 1)], axis=1),
        jnp.append(labels, -1)[sources].astype(int),
        jnp.array([batch, lengths.max(initial=0)], int),
    )


def read_sparse(labels: Any, batch: int) -> tuple[Array, Array, Array]:
    """The values of sparse labels, the row of each, and where each row starts and the last ends.

    The offsets are all invalid if the entries are out of order or out of range.
    """
    if hasattr(labels, "dense_shape"):
        labels = (labels.indices, labels.values, labels.dense_shape)
    if not isinstance(labels, tuple) or len(labels) != 3:
        raise TypeError(
            "`labels` must be a `SparseTensor` or an (indices, values, dense_shape) tuple. For "
            "padded labels, use `jax_ctc.ctc_loss`."
        )
    labels = SparseTensor(*labels)
    shape = _checks.as_array(labels.dense_shape, "labels.dense_shape")
    is_known = _checks.is_concrete(shape) and not jax.export.is_symbolic_dim(batch)
    if is_known and (rows_declared := np.ravel(shape)[0]) != batch:
        raise ValueError(
            f"`inputs` has {batch} rows, but `labels.dense_shape` has {rows_declared}."
        )
    indices = _arguments.integers(labels.indices, "labels.indices", "N, 2")
    values = _arguments.integers(labels.values, "labels.values", "N")
    if indices.shape != (values.size, 2):
        raise ValueError(
            f"`labels.indices` has shape {list(indices.shape)}, but needs a row and a position for "
            f"each of `labels.values`: shape [{values.size}, 2]."
        )
    xp, (indices, values) = _arguments.in_one_namespace(indices, values)
    rows, positions = indices.T
    padding = (rows == batch) & (values < 0)
    outside = ((rows < 0) | (rows >= batch)) & ~padding
    _arguments.reject(
        outside,
        rows,
        f"Entry {{row}} of `labels.indices` is in row {{value}}, but the batch has {batch} rows. "
        "Check `time_major`.",
    )
    ascending = (rows[1:] > rows[:-1]) | (rows[1:] == rows[:-1]) & (positions[1:] > positions[:-1])
    disordered = ~ascending & ~padding[1:]
    _arguments.reject(
        disordered,
        rows[1:],
        "`labels.indices` is out of order after entry {row}, in row {value}. Sort it by row and "
        "then by position, as `tf.sparse.reorder` does.",
    )
    offsets = _ragged.count_below(rows, xp.arange(batch + 1, dtype=np.int32))
    invalid_offsets = INVALID_LENGTH * xp.arange(batch + 1)
    return values, rows, xp.where(outside.any() | disordered.any(), invalid_offsets, offsets)
