"""The file of a saved language model. docs/language-models.md defines its format.

Files stay with their users for good, so never change what a version means: add a version, and
keep reading the older ones. The lexicon is only a cache, which has a version of its own.
"""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar, get_args

import numpy as np

from jax_ctc._extras import text_extra
from jax_ctc._lm import lexicon
from jax_ctc._lm.atomic_file import replacing
from jax_ctc._lm.ngram_table import COLUMNS, MARKERS, unigram_scores
from jax_ctc._lm.tensor_file import TensorFile, write_tensors
from jax_ctc._results import exportable_dataclass
from jax_ctc._vocabulary import (
    StoredVocabulary,
    Vocabulary,
    from_bytes,
    restore_vocabulary,
    store_vocabulary,
    to_bytes,
)

FORMAT = "jax_ctc.NgramModel"
VERSION = 1

_LARGEST_SCORE = 1e30
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError, RecursionError)
_Model = TypeVar("_Model", bound=type)


class StoredModel(NamedTuple):
    """What an `NgramModel` is made from."""

    ngrams: np.ndarray
    words: np.ndarray
    lexicon: np.ndarray
    spellings: np.ndarray
    counts: tuple[int, ...]
    unit: lexicon.Unit
    vocabulary: Vocabulary
    guesses: tuple[str, ...]


def pack_words(words: list[str]) -> np.ndarray:
    return np.frombuffer(to_bytes("\n".join(words)), np.uint8)


def write_model(path: str | os.PathLike[str], model: StoredModel) -> None:
    # The largest comes first, where it is aligned, and the bytes last.
    tensors = {name: getattr(model, name) for name in ("ngrams", "lexicon", "spellings", "words")}
    vocabulary = store_vocabulary(model.vocabulary)
    if vocabulary.tokenizer_file:
        tensors["tokenizer"] = np.frombuffer(vocabulary.tokenizer_file, np.uint8)
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    description = json.dumps(
        {
            "counts": model.counts,
            "unit": model.unit,
            "guesses": model.guesses,
            "tables_version": lexicon.TABLES_VERSION,
            **vocabulary.description,
        }
    )
    metadata = {"format": FORMAT, "version": str(VERSION), "model": description}
    metadata["checksum"] = checksum(description, tensors)
    with replacing(path) as file:
        write_tensors(file, tensors, metadata)


def read_model(path: str | os.PathLike[str]) -> StoredModel:
    path = os.fspath(path)
    with open(path, "rb") as file:
        if not file.read(1):
            raise ValueError(f"{path} is empty.")
        with _as_unreadable(path):
            mapped = TensorFile(file)
    metadata = mapped.metadata
    _check_version(path, metadata)
    with _as_unreadable(path):
        tensors = mapped.tensors()
    try:
        description = metadata["model"]
        _require(checksum(description, tensors) == metadata["checksum"], "its checksum")
        return _restore(json.loads(description), tensors)
    except _MALFORMED as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged: {reason}. Copy it or build it again.") from error


@contextlib.contextmanager
def _as_unreadable(path: str) -> Iterator[None]:
    try:
        yield
    except _MALFORMED as error:
        raise ValueError(
            f"{path} is cut short, damaged or not a saved model: {error}. Open an ARPA file or a "
            "KenLM binary with `NgramModel.from_file`."
        ) from error


def _check_version(path: str, metadata: dict[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise ValueError(f"{path} is a safetensors file, but not one that `NgramModel.save` wrote.")
    if metadata.get("version") != str(VERSION):
        raise ValueError(
            f"{path} has format version {metadata.get('version')}, and this release reads version "
            f"{VERSION}. Upgrade jax_ctc to open a file from a newer release."
        )


def checksum(description: str, tensors: dict[str, np.ndarray]) -> str:
    with text_extra("A saved model"):
        import xxhash

    digest = xxhash.xxh3_64(description.encode())
    for name in sorted(tensors):
        digest.update(tensors[name].reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _require(holds: Any, subject: str) -> None:
    if not holds:
        raise ValueError(f"{subject} is wrong")


def _restore(description: dict[str, Any], tensors: dict[str, np.ndarray]) -> StoredModel:
    """Checks shapes and scores. The kernels clamp every link that they follow."""
    tokenizer_file = tensors["tokenizer"].tobytes() if description["tokenizer"] else b""
    vocabulary = restore_vocabulary(StoredVocabulary(description, tokenizer_file))
    counts, unit = tuple(description["counts"]), description["unit"]
    _require(all(type(count) is int for count in counts), "a count")
    _require(unit in get_args(lexicon.Unit), "its unit")
    words = tensors["words"]
    _require(words.dtype == np.uint8 and words.ndim == 1, "the list of words")
    word_count = 1 + int(np.count_nonzero(words == ord("\n")))
    ngrams = _table(tensors, "ngrams", rows=2 + max(word_count, len(MARKERS)), columns=len(COLUMNS))
    _require(len(unigram_scores(ngrams)) == word_count > len(MARKERS), "the number of words")
    # Read as floats, the integer columns are small too, and whole rows are much the fastest.
    _require(_is_bounded(ngrams.view(np.float32)), "a score")

    if description["tables_version"] == lexicon.TABLES_VERSION:
        trie = _table(tensors, "lexicon", rows=2, columns=4)
        spellings = _table(tensors, "spellings", rows=len(vocabulary))
        _require(_is_bounded(trie[:, 2].view(np.float32)), "a word's mass")
        _require(len(spellings) == len(vocabulary), "the number of spellings")
    else:
        listed = from_bytes(words.tobytes()).split("\n")
        trie, spellings = lexicon.Lexicon(listed, unigram_scores(ngrams), vocabulary).tables(unit)
    guesses = tuple(map(str, description.get("guesses", ())))
    return StoredModel(ngrams, words, trie, spellings, counts, unit, vocabulary, guesses)


def _table(tensors: dict[str, np.ndarray], name: str, rows: int, columns: int = 0) -> np.ndarray:
    table = tensors[name]
    is_table = table.dtype == np.int32 and table.ndim == 2 and table.size
    _require(is_table and len(table) >= rows and columns in (0, table.shape[1]), f"`{name}`")
    return table


def _is_bounded(scores: np.ndarray) -> bool:
    return bool(scores.min() > -_LARGEST_SCORE and scores.max() < _LARGEST_SCORE)


def exportable_model(cls: _Model) -> _Model:
    """Lets a serialised `jax.export` take a model, whose vocabulary it describes as a file does."""

    def to_json(vocabulary: Vocabulary) -> dict[str, Any]:
        stored = store_vocabulary(vocabulary)
        return stored.description | {"tokenizer_data": stored.tokenizer_file.hex()}

    def from_json(description: dict[str, Any]) -> Vocabulary:
        tokenizer_file = bytes.fromhex(description["tokenizer_data"])
        return restore_vocabulary(StoredVocabulary(description, tokenizer_file))

    return exportable_dataclass(cls, to_json, from_json)
