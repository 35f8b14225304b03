"""Error rates of a corpus, whose rows may be strings, transcripts or labels."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple, Protocol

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


class _Side(NamedTuple):
    """The hypotheses or the references. `labels` is None if they were given as text."""

    texts: list[str]
    labels: np.ndarray | None


def word_error_rate(hypotheses: Transcripts, references: Transcripts, rules: WordRules) -> float:
    heard, said = _read_sides(hypotheses, references, rules)
    if heard.labels is None and said.labels is None:
        return _error_rate(list(map(str.split, heard.texts)), list(map(str.split, said.texts)))
    if heard.labels is not None and said.labels is not None:
        return _error_rate(rules.words_of_labels(heard.labels), rules.words_of_labels(said.labels))
    # Without a delimiter, labels show a word boundary only where the script changes.
    if rules.layout == "unspaced" and any(
        map(_SPACE_WITHIN_SPACED.search, heard.texts + said.texts)
    ):
        raise ValueError(
            "The strings have spaces between words, but this vocabulary has no `word_delimiter`, "
            "so its labels cannot be split into the same words. Pass strings on both sides, or "
            "use `character_error_rate`."
        )
    pairs = list(map(rules.words_of_texts, heard.texts, said.texts))
    return _error_rate([words for words, _ in pairs], [words for _, words in pairs])


def character_error_rate(
    hypotheses: Transcripts, references: Transcripts, rules: WordRules
) -> float:
    heard, said = _read_sides(hypotheses, references, rules)
    has_labels = heard.labels is not None or said.labels is not None
    ignores_spaces = has_labels and rules.layout == "unspaced"

    def split(text: str) -> list[str]:
        return _CHARACTER.findall(text.replace(" ", "") if ignores_spaces else text)

    return _error_rate(list(map(split, heard.texts)), list(map(split, said.texts)))


def mixed_error_rate(hypotheses: Sequence[str], references: Sequence[str]) -> float:
    """The word error of strings, in which each character of a script without spaces is a word."""
    _check_counts(hypotheses, references)
    return _error_rate(
        list(map(split_by_script, hypotheses)), list(map(split_by_script, references))
    )


def reference_texts(references: Transcripts, rules: WordRules) -> list[str]:
    """Each row's text, to compare with what a decoder writes."""
    return list(map(rules.to_compare, _read_side(references, rules).texts))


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
    """Reads both sides, and normalises their spaces.

    If either side is labels, strings are normalised as `encode` would normalise them.
    """
    is_one_row = _is_text(references) or getattr(references, "ndim", None) == 1
    heard = _read_side(hypotheses, rules, batch_rank=0 if is_one_row else 1)
    said = _read_side(references, rules)
    _check_counts(heard.texts, said.texts)

    def spaced(side: _Side) -> _Side:
        if heard.labels is None and said.labels is None:
            return side._replace(texts=[" ".join(text.split()) for text in side.texts])
        return side._replace(texts=list(map(rules.to_compare, side.texts)))

    return spaced(heard), spaced(said)


def _is_text(source: Any) -> bool:
    return isinstance(source, str) or hasattr(source, "text")


def _read_side(source: Any, rules: WordRules, batch_rank: int = 1) -> _Side:
    if _is_text(source):
        source = [source]
    elif isinstance(source, Iterator):
        source = list(source)
    if np.iterable(in_row_order(source)) and all(map(_is_text, source)):
        return _Side([composed(getattr(row, "text", row)) for row in source], None)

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
    labels = np.atleast_2d(labels)
    return _Side(rules.texts(labels), labels)


def _check_counts(hypotheses: Sequence[str], references: Sequence[str]) -> None:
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
