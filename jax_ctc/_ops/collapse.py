"""Turns a class per frame into tokens, where no logits, frames or confidences are involved."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jax_ctc._plain.batch import is_valid_length
from jax_ctc._plain.path import collapse_path
from jax_ctc._xla import CLIP, KERNEL, PLAIN, Operation, Result, Signature


class CollapseOptions(NamedTuple):
    blank_id: int
    merge_repeated: bool
    padding: int


def _plain(options: CollapseOptions, path: Array, length: Array) -> list[Array]:
    is_valid = is_valid_length(length, path.size)
    path = jnp.where(is_valid & (jnp.arange(path.size) < length), path, -1)
    unscored = jnp.zeros_like(path, jnp.float32)
    tokens = collapse_path(
        path, unscored, blank_id=options.blank_id, merge_repeated=options.merge_repeated
    )
    labels = jnp.where(tokens.labels < 0, options.padding, tokens.labels)
    return [labels, jnp.where(is_valid, tokens.lengths, -1)[None]]


_operation = Operation(
    "collapse",
    Signature(
        {"paths": CLIP, "lengths": CLIP},
        lambda _, row: [Result(CLIP, row.paths.shape, jnp.int32), Result(CLIP, (1,), jnp.int32)],
        clips_from="lengths",
    ),
    platforms={"cpu": KERNEL, "cuda": PLAIN, "other": PLAIN},
    plain=_plain,
)


@functools.partial(jax.jit, static_argnums=(2, 3))
def collapse(
    paths: Array, lengths: Array, options: CollapseOptions, backend: str = "auto"
) -> tuple[Array, Array]:
    """The `[..., T]` tokens of int32 paths, and their `[..., 1]` numbers: -1 for a bad length."""
    tokens, counts = _operation(paths, lengths, options=options, backend=backend)
    return tokens, counts
