"""Puts a padded, batch-major problem into the form that each other system takes."""

import numpy as np

from jax_ctc.compat.paddle import LoDTensor
from jax_ctc.compat.tensorflow import SparseTensor


def counted(lengths, width):
    return np.arange(width) < np.asarray(lengths)[:, None]


def concatenated(rows, lengths):
    return rows[counted(lengths, rows.shape[1])]


def packed(rows, lengths):
    data = concatenated(rows, lengths)
    return LoDTensor(data[:, None] if data.ndim == 1 else data, np.cumsum([0, *lengths]))


def sparse(rows, lengths):
    mask = counted(lengths, rows.shape[1])
    return SparseTensor(np.argwhere(mask), rows[mask], np.array([len(rows), max(lengths)]))


def paddings(lengths, width):
    return 1 - counted(lengths, width).astype(np.float32)


def padded_with(value, rows, lengths):
    return np.where(counted(lengths, rows.shape[1]), rows, value)
