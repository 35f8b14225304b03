"""The words of a KenLM binary. It always holds their hashes, and usually ends with their text."""

import itertools
import os
from collections.abc import Iterable

import numpy as np

from jax_ctc._lm.kenlm.binary_file import BinaryFile
from jax_ctc._lm.ngram_table import MARKERS

_UNKNOWN = b"<unk>"  # It is word 0, and has no hash.
_MURMUR_FACTOR = np.uint64(0xC6A4A7935BD1E995)
_MURMUR_SHIFT = np.uint64(47)


def read_words(
    file: BinaryFile, hashes: np.ndarray, given: Iterable[str] | None, encoding: str
) -> list[str]:
    """Returns the words by KenLM's ids, once every array has been taken from the file.

    Args:
        file: The binary.
        hashes: The hash of each word, from id 1 on.
        given: Words among which to find them, if the file has no text.
        encoding: The text encoding of the words.
    """
    if file.has_words:
        words = _stored_words(file, hashes)
    elif given is None:
        raise ValueError(
            f"{file.path} was built without its words (`build_binary -v`). Pass them as `words`, "
            "in any order. They are often published beside it, as unigrams.txt or a lexicon."
        )
    else:
        words = _matching_words(file, hashes, _encoded(given, encoding))
    return [word.decode(encoding, "surrogateescape") for word in (_UNKNOWN, *words)]


def _encoded(given: Iterable[str], encoding: str) -> list[bytes]:
    """The markers and the given words. They may be a file's lines, since no word has a line end."""
    is_one_name = isinstance(given, str | os.PathLike)
    words = [] if is_one_name else [*MARKERS, *given]
    if is_one_name or not all(isinstance(word, str) for word in words):
        raise TypeError(
            "`words` must be a list of words as strings, or an open text file with one per line."
        )
    return [word.rstrip("\r\n").encode(encoding, "surrogateescape") for word in words]


def _stored_words(file: BinaryFile, hashes: np.ndarray) -> list[bytes]:
    text = file.rest()
    start = text[: len(_UNKNOWN) + 1].tobytes()
    file.require((_UNKNOWN + b"\0").startswith(start), "its words are not where its header says")
    words = text.tobytes().split(b"\0", len(hashes) + 1)[1:-1]
    if len(words) < len(hashes):
        raise ValueError(
            f"{file.path} is cut short: it ends after {len(words):,} of its {len(hashes):,} words. "
            "Copy or download it again."
        )
    file.require(np.array_equal(murmur_hashes(words), hashes), "its words do not fit their hashes")
    return words


def _matching_words(file: BinaryFile, hashes: np.ndarray, listed: list[bytes]) -> list[bytes]:
    by_hash = dict(zip(murmur_hashes(listed).tolist(), listed, strict=True))
    words = [by_hash[key] for key in hashes.tolist() if key in by_hash]
    if len(words) < len(hashes):
        raise ValueError(
            f"{file.path} was built without its words, and the list of them lacks "
            f"{len(hashes) - len(words):,} of the {len(hashes):,}. Each entry must be exactly one "
            "of the model's words, in the same letter case, with no count or pronunciation."
        )
    return words


def murmur_hashes(words: list[bytes]) -> np.ndarray:
    """Austin Appleby's MurmurHash64A with seed 0, for all the words of one length at once."""
    hashes = np.empty(len(words), np.uint64)
    by_length = sorted(range(len(words)), key=lambda place: len(words[place]))
    for length, group in itertools.groupby(by_length, key=lambda place: len(words[place])):
        places = list(group)
        whole_blocks, tail_bytes = divmod(length, 8)
        padded = np.array([words[place] for place in places], f"S{8 * (whole_blocks + 1)}")
        *blocks, tail = padded.view("<u8").reshape(len(places), -1).T
        state = np.full(len(places), length, np.uint64) * _MURMUR_FACTOR
        for block in blocks:
            state = (state ^ _folded(block * _MURMUR_FACTOR) * _MURMUR_FACTOR) * _MURMUR_FACTOR
        if tail_bytes:
            state = (state ^ tail) * _MURMUR_FACTOR
        hashes[places] = _folded(_folded(state) * _MURMUR_FACTOR)
    return hashes


def _folded(values: np.ndarray) -> np.ndarray:
    return values ^ (values >> _MURMUR_SHIFT)
