"""Error rates of a corpus, whose rows may be strings, transcripts or labels."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, Sized
from typing import Any, Protocol

import numpy as np
from jax.typing import ArrayLike

from jax_ctc._ops.edit_distance import edit_distance_on_host
from jax_ctc._results import Alignment, Hypotheses, labels_of
from jax_ctc._vocabulary import label_rows
from jax_ctc._vocabulary.characters import UNSPACED
from jax_ctc._vocabulary.words.boundaries import split_by_script
from jax_ctc._vocabulary.words.equivalence import composed
from jax_ctc._vocabulary.words.rules import WordRules


class HasText(Protocol):
    text: str


Transcripts = str | HasText | Iterable[str | HasText] | Hypotheses | Alignment | ArrayLike

_CHARACTER = re.compile(r"<unk>|\[unk]|.", re.IGNORECASE)
_SPACE_WITHIN_SPACED = re.compile(f"[^{UNSPACED}] [^{UNSPACED}]")


_Side = list[str] | np.ndarray  # The hypotheses or the references: texts, or `[B, U]` labels.


def word_error_rate(hypotheses: Transcripts, references: Transcripts, rules: WordRules) -> float:
    heard, said = _read_sides(hypotheses, references, rules)
    if isinstance(heard, list) and isinstance(said, list):
        return _error_rate(list(map(str.split, heard)), list(map(str.split, said)))
    if isinstance(heard, np.ndarray) and isinstance(said, np.ndarray):
        return _error_rate(rules.words_of_labels(heard), rules.words_of_labels(said))

    heard, said = _texts_to_compare(heard, rules), _texts_to_compare(said, rules)
    # Without a delimiter, labels show a word boundary only where the script changes.
    if rules.layout == "unspaced" and any(map(_SPACE_WITHIN_SPACED.search, heard + said)):
        raise ValueError(
            "The strings have spaces between words, but this vocabulary has no `word_delimiter`, "
            "so its labels cannot be split into the same words. Pass strings on both sides, or "
            "use `character_error_rate`."
        )
    pairs = list(map(rules.words_of_texts, heard, said))
    return _error_rate([words for words, _ in pairs], [words for _, words in pairs])


def character_error_rate(
    hypotheses: Transcripts, references: Transcripts, rules: WordRules
) -> float:
    heard, said = _read_sides(hypotheses, references, rules)
    has_labels = isinstance(heard, np.ndarray) or isinstance(said, np.ndarray)
    space = "" if has_labels and rules.layout == "unspaced" else " "

    def characters(side: _Side) -> list[list[str]]:
        texts = _texts_to_compare(side, rules) if has_labels else side
        return [_CHARACTER.findall(space.join(text.split())) for text in texts]

    return _error_rate(characters(heard), characters(said))


def mixed_error_rate(hypotheses: Sequence[str], references: Sequence[str]) -> float:
    """The word error of strings, in which each character of a script without spaces is a word."""
    _check_counts(hypotheses, references)
    return _error_rate(
        list(map(split_by_script, hypotheses)), list(map(split_by_script, references))
    )


def reference_texts(references: Transcripts, rules: WordRules) -> list[str]:
    """Each row's text, to compare with what a decoder writes."""
    return _texts_to_compare(_read_side(references, rules), rules)


def in_row_order(texts: Any) -> Any:
    if isinstance(texts, Mapping | Set):
        raise TypeError(
            f"Transcripts must be in row order, which a {type(texts).__name__} does not give. Pass "
            "a list, such as `[texts[key] for key in keys]`."
        )
    return texts


def _read_sides(
    hypotheses: Transcripts, references: Transcripts, rules: WordRules
) -> tuple[_Side, _Side]:
    is_one_row = _is_text(references) or getattr(references, "ndim", None) == 1
    heard = _read_side(hypotheses, rules, batch_rank=0 if is_one_row else 1)
    said = _read_side(references, rules)
    _check_counts(heard, said)
    return heard, said


def _texts_to_compare(side: _Side, rules: WordRules) -> list[str]:
    """A side's texts, normalised as `encode` would, so that they compare fairly with labels."""
    return list(map(rules.to_compare, side if isinstance(side, list) else rules.texts(side)))


def _is_text(source: Any) -> bool:
    return isinstance(source, str) or hasattr(source, "text")


def _read_side(source: Any, rules: WordRules, batch_rank: int = 1) -> _Side:
    if _is_text(source):
        source = [source]
    elif isinstance(source, Iterator):
        source = list(source)
    if np.iterable(in_row_order(source)) and all(map(_is_text, source)):
        return [composed(getattr(row, "text", row)) for row in source]

    labels: Any = label_rows.checked(source, rules.tokens, rules.blank)
    if isinstance(source, Hypotheses):
        # Whatever the other side is, a result with two leading axes is a batch of lists.
        rank = 1 if labels.ndim == 3 else batch_rank
        labels = np.asarray(labels_of(source._replace(labels=labels), rank))
    elif labels.ndim == 3 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim > 2:
        raise ValueError(
            "Error rates take one transcript per row. If each row has several hypotheses, "
            "pass the best: `hypotheses.labels[:, 0]`."
        )
    return np.atleast_2d(labels)


def _check_counts(hypotheses: Sized, references: Sized) -> None:
    if len(hypotheses) != len(references):
        raise ValueError(f"Got {len(hypotheses)} hypotheses for {len(references)} references.")


def _error_rate(hypotheses: Sequence[Sequence[str]], references: Sequence[Sequence[str]]) -> float:
    """The edits of all rows, divided by the references' total length."""
    total = sum(map(len, references))
    if total == 0:
        raise ValueError("The references are all empty, so the error rate is undefined.")
    ids: dict[str, int] = {}

    def numbered(rows: Sequence[Sequence[str]]) -> np.ndarray:
        numbers = [[ids.setdefault(unit, len(ids)) for unit in row] for row in rows]
        return label_rows.padded(numbers, None)

    def size_class(pair: tuple[Sequence[str], Sequence[str]]) -> int:
        return max(map(len, pair)).bit_length()

    # Rows of similar length go together, so that one long row does not pad all the others.
    pairs = sorted(zip(hypotheses, references, strict=True), key=size_class)
    edits = 0
    for _, group in itertools.groupby(pairs, size_class):
        heard, said = zip(*group, strict=True)
        edits += int(edit_distance_on_host(numbered(heard), numbered(said)).sum())
    return edits / total
