"""Groups rows of labels into words, on the host or under `jit`."""

import unicodedata
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ctc._text import characters
from jax_ctc._text.pieces import Layout, Piece, continues_character

INVALID_ID = 2**31 - 1  # `edit_distance` refuses it.

_ATTACHED, _SPACED, _UNSPACED = range(3)
_HASH_BASE = 0x9E3779B1


class Edges(NamedTuple):
    """For each class, `[V]` flags that say where it puts the edges of words.

    Attributes:
        has_text: It is part of a word.
        starts: A word starts at it, or at the next class with text.
        ends: A word ends after it.
        starts_spaced: Its text starts in a script with spaces.
        ends_spaced: Its text ends in such a script.
        ends_unspaced: Its text ends in a script without spaces, in which each token is a word.
    """

    has_text: Any
    starts: Any
    ends: Any
    starts_spaced: Any
    ends_spaced: Any
    ends_unspaced: Any


def _script(character: str) -> int:
    if continues_character(character) or characters.is_mark(character):
        return _ATTACHED
    if characters.is_punctuation(character):
        return _ATTACHED
    leads_ideograph = "\udce3" <= character <= "\udce9"
    return _UNSPACED if leads_ideograph or characters.is_unspaced(character) else _SPACED


def class_edges(pieces: Sequence[Piece], layout: Layout) -> Edges:
    """Among pieces, Chinese has no marks to go by, so each of its tokens is a word."""
    flags = np.zeros((len(Edges._fields), len(pieces)), bool)
    for label, (text, starts, ends) in enumerate(pieces):
        first = last = _ATTACHED
        if text and layout in ("start", "end"):
            first = _script(text[0])
            last = next(filter(None, map(_script, reversed(text))), _ATTACHED)
        if text and layout == "unspaced":
            starts, ends = starts and not characters.is_mark(text[0]), False
        starts |= first == _UNSPACED
        flags[:, label] = (
            bool(text),
            starts,
            ends,
            first == _SPACED,
            last == _SPACED,
            last == _UNSPACED,
        )
    return Edges(*flags)


def _word_starts(row: Edges, xp: Any, running_max: Callable[[Any], Any]) -> Any:
    """Which labels are the first of a word, given the `[..., U]` flags of their classes."""
    flags = xp.asarray([row.has_text, row.ends, row.ends_spaced, row.ends_unspaced])
    # The place of the last flag of each kind before each label, counting from 1, or else 0.
    places = xp.arange(1, flags.shape[-1] + 1, dtype=np.int32)
    latest = running_max(xp.where(flags, xp.broadcast_to(places, flags.shape), 0))
    shifted = xp.concatenate([0 * latest[..., :1], latest[..., :-1]], -1)
    text, boundary, spaced, unspaced = shifted
    follows_boundary = boundary >= text
    changes_script = row.starts_spaced & (unspaced > spaced)
    return row.has_text & (row.starts | follows_boundary | changes_script)


def word_starts(edges: Edges, labels: np.ndarray) -> np.ndarray:
    """Which of `[..., U]` labels, padded with the blank, are the first of a word."""
    row = Edges(*(flags[labels] for flags in edges))
    return _word_starts(row, np, lambda values: np.maximum.accumulate(values, axis=-1))


def class_hashes(pieces: Sequence[Piece]) -> np.ndarray:
    """uint32 `[2, V]`: a class takes a word's hash from `h` to `h * first + second`.

    The hash is a polynomial in the word's characters, so it is the same however tokens divide
    them. Combining marks are added without a step, so that their order does not matter.
    """
    has_bytes = any(characters.STRAY_BYTE.search(piece.text) for piece in pieces)
    hashes = np.zeros((2, len(pieces)), np.uint32)
    for label, piece in enumerate(pieces):
        text = characters.decomposed(piece.text)
        if has_bytes:
            text = characters.to_bytes(characters.composed(text)).decode("latin-1")
        factor, term = 1, 0
        for character in text:
            step = 1 if unicodedata.combining(character) else _HASH_BASE
            factor = factor * step % 2**32
            term = (term * step + _scrambled(character)) % 2**32
        hashes[:, label] = factor, term
    return hashes


def _scrambled(character: str) -> int:
    return zlib.crc32(characters.to_bytes(character)) * _HASH_BASE >> 16


def word_ids(edges: Edges, hashes: np.ndarray, labels: Array) -> Array:
    """A hash of each word of `[..., U]` labels, which are padded with the blank."""
    classes, width = hashes.shape[1], labels.shape[-1]
    if width == 0:
        return labels
    row = Edges(*(jnp.take(flags, labels, mode="clip") for flags in edges))
    starts = _word_starts(row, jnp, lambda values: lax.cummax(values, values.ndim - 1))
    factors, terms = (jnp.take(values, labels, mode="clip") for values in hashes)
    _, running = lax.associative_scan(
        lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]),
        (jnp.where(starts, np.uint32(0), factors), terms),
        axis=labels.ndim - 1,
    )
    ids = (running % np.uint32(INVALID_ID)).astype(jnp.int32)
    # A word's hash is complete just before the next word starts, or at the end of the row.
    counts = jnp.cumsum(starts, axis=-1, dtype=jnp.int32)
    is_complete = jnp.roll(starts, -1, -1).at[..., -1].set(True) & (counts > 0)
    places = jnp.where(is_complete, counts - 1, width)
    words = jnp.put_along_axis(
        jnp.full_like(ids, -1), places, ids, axis=-1, inplace=False, mode="drop"
    )
    return jnp.where((labels >= classes).any(-1, keepdims=True), INVALID_ID, words)
