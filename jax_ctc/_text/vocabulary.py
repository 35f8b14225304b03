"""Text to labels and back, word timings and error rates. All of it runs on the host."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._ops.edit_distance import edit_distance
from jax_ctc._results import Alignment, Hypotheses
from jax_ctc._text import conventions
from jax_ctc._text.speller import Speller, composed

Transcripts = str | Iterable[str] | Hypotheses | Alignment | ArrayLike

_CHARACTER = re.compile(r"<unk>|\[unk]|.", re.IGNORECASE)


class Word(NamedTuple):
    """One word and its place in a recording.

    Attributes:
        text: The word, without delimiters.
        start: Where its first token starts, in frames or seconds.
        end: Where its last token ends, exclusive.
        confidence: The mean probability of its tokens over their frames.
    """

    text: str
    start: float
    end: float
    confidence: float


class Vocabulary:
    """The text of a model's classes.

    Args:
        tokens: One string per class, blank included, in class order; or a mapping from token
            to class, such as a loaded Hugging Face `vocab.json`.
        blank_id: The class of the blank. Negative values count from the end.
        word_delimiter: What marks a word boundary: a token of its own (`"|"`), or the start or
            end of longer tokens (`"▁"`, `"</w>"`). `None` is for scripts without spaces, where
            each token is a word. `" "`, when no token holds a space, makes each token a word and
            writes spaces between them, as for phonemes. The default takes the first of `"▁"`,
            `" "`, `"<space>"` and `"|"` that the tokens use, else `None`.

    Attributes:
        tokens: The tokens in class order.
        blank_id: The class of the blank, never negative.
        word_delimiter: The delimiter in use, or `None`.
        texts: What each class adds to a word. It is empty for the blank, for a lone delimiter and
            for markers such as `<s>`.
        starts_word: Whether a word boundary comes before each class's text.
        ends_word: Whether one comes after it. Both hold for a lone delimiter.

    Example:
        >>> vocabulary = Vocabulary(["<pad>", "|", "A", "C", "T"])
        >>> labels = vocabulary.encode(["A CAT", "ACT"])
        >>> labels.tolist()
        [[2, 1, 3, 2, 4], [2, 3, 4, -1, -1]]
        >>> vocabulary.decode(labels)
        ['A CAT', 'ACT']
    """

    def __init__(
        self,
        tokens: Iterable[str] | Mapping[str, int],
        *,
        blank_id: int = 0,
        word_delimiter: str | None = "auto",
    ) -> None:
        self.tokens = conventions.in_class_order(tokens)
        self.blank_id = conventions.check_blank(self.tokens, blank_id)
        spoken = conventions.silence_markers(self.tokens, self.blank_id, word_delimiter)
        self.word_delimiter = conventions.check_delimiter(spoken, word_delimiter)
        pieces = conventions.read_pieces(spoken, self.word_delimiter)
        self.texts = tuple(piece.text for piece in pieces)
        self.starts_word = tuple(piece.starts_word for piece in pieces)
        self.ends_word = tuple(piece.ends_word for piece in pieces)
        self._speller = Speller(spoken, pieces, self.word_delimiter)

    def __len__(self) -> int:
        return len(self.tokens)

    def __repr__(self) -> str:
        return (
            f"Vocabulary(<{len(self)} tokens>, blank_id={self.blank_id}, "
            f"word_delimiter={self.word_delimiter!r})"
        )

    def encode(self, texts: str | Iterable[str], *, width: int | None = None) -> np.ndarray:
        """Turns text into labels.

        Any run of white space is one word boundary, and composed and decomposed accents are
        alike. Each word is spelled with the fewest tokens. A SentencePiece
        model's own tokenizer may split a word differently; its ids serve as labels too.

        Args:
            texts: One string, or B of them.
            width: The U to pad to; the longest row by default. A fixed U avoids recompiling.

        Returns:
            int32 labels, `[U]` or `[B, U]`, padded with -1.

        Raises:
            ValueError: If a character has no token, or a text needs more than `width` labels.
        """
        if isinstance(texts, str):
            return self.encode([texts], width=width)[0]
        spell = functools.cache(self._speller.spell)
        rows = []
        for index, text in enumerate(_in_order(texts)):
            if not isinstance(text, str):
                raise TypeError(f"Text {index} is a {type(text).__name__}, not a string.")
            row: list[int] = []
            for word in self._split(text):
                labels = spell(word)
                if labels is None:
                    reason = self._speller.why_not(word, self.tokens[self.blank_id])
                    raise ValueError(f"Cannot encode text {index}: {reason}")
                row += self._speller.between_words + labels if row else labels
            if width is not None and len(row) > width:
                raise ValueError(f"Text {index} needs {len(row)} labels, but `width` is {width}.")
            rows.append(row)
        return _padded(rows, width)

    def decode(self, labels: Hypotheses | Alignment | ArrayLike) -> Any:
        """Turns labels into text.

        Args:
            labels: A decoder's result, an alignment, or labels `[..., U]` padded with negative
                values or the blank.

        Returns:
            A string for each row, in lists nested like the leading axes.

        Raises:
            ValueError: If a label is out of range or follows a blank, as in a path of frames.
        """
        return _map_rows(self._text, self._checked_labels(labels))

    def words(
        self, result: Alignment | Hypotheses, *, seconds_per_frame: float | None = None
    ) -> Any:
        """Groups the tokens of an alignment or of a decoder's result into timed words.

        Args:
            result: What `forced_align`, `greedy_decode` or `beam_search` returned.
            seconds_per_frame: The model's frame shift (0.02 for wav2vec2), to get times in
                seconds. By default they are frame numbers.

        Returns:
            A list of `Word` for each row, in lists nested like the leading axes. It is empty for
            a row that could not be aligned. Lone delimiters belong to no word.

        Example:
            >>> import jax_ctc
            >>> vocabulary = Vocabulary("-|ab")
            >>> logits = 30.0 * np.eye(4)[[0, 2, 2, 3, 1, 0, 3]]
            >>> alignment = jax_ctc.forced_align(logits, vocabulary.encode("ab b"))
            >>> [word[:3] for word in vocabulary.words(alignment, seconds_per_frame=0.5)]
            [('ab', 0.5, 2.0), ('b', 3.0, 3.5)]
        """
        if not isinstance(result, Alignment | Hypotheses):
            raise TypeError(
                f"`result` must be an Alignment or Hypotheses, not {type(result).__name__}."
            )
        if seconds_per_frame is not None and not seconds_per_frame > 0:
            raise ValueError(f"`seconds_per_frame` must be positive, not {seconds_per_frame}.")
        unit = 1 if seconds_per_frame is None else seconds_per_frame

        def row_words(
            labels: list[int], starts: list[int], ends: list[int], confidences: list[float]
        ) -> list[Word]:
            words = []
            for text, places in self._group(labels):
                frames = sum(ends[u] - starts[u] for u in places)
                mass = sum((ends[u] - starts[u]) * confidences[u] for u in places)
                start, end = starts[places[0]], ends[places[-1]]
                words.append(Word(text, start * unit, end * unit, mass / frames))
            return words

        spans = map(np.asarray, (result.starts, result.ends, result.confidences))
        return _map_rows(row_words, self._checked_labels(result), *spans)

    def word_error_rate(self, hypotheses: Transcripts, references: Transcripts) -> float:
        """Returns the word edits of a whole corpus divided by its number of reference words.

        Args:
            hypotheses: Strings, or whatever `decode` takes, with at most one batch axis.
            references: The same. Strings may hold characters that have no token.

        Raises:
            ValueError: If the numbers of rows differ, or the references are all empty.

        Example:
            >>> Vocabulary("-|abc").word_error_rate(["a b", "c c"], ["a b", "c a"])
            0.25
        """
        return _error_rate(self._word_rows(hypotheses), self._word_rows(references))

    def character_error_rate(self, hypotheses: Transcripts, references: Transcripts) -> float:
        """Like `word_error_rate`, over characters. A space counts as one, and so does `<unk>`."""
        hypothesis_rows, reference_rows = (
            [_CHARACTER.findall(self._join(words)) for words in self._word_rows(side)]
            for side in (hypotheses, references)
        )
        return _error_rate(hypothesis_rows, reference_rows)

    def _split(self, text: str) -> list[str]:
        text = text.removeprefix("\N{BYTE ORDER MARK}")
        return (text.replace(self.word_delimiter, " ") if self.word_delimiter else text).split()

    def _checked_labels(self, source: Hypotheses | Alignment | ArrayLike) -> np.ndarray:
        if isinstance(source, Alignment):
            return self._checked_labels(self._aligned_labels(source))
        given = source.labels if isinstance(source, Hypotheses) else source
        labels = np.asarray(_checks.as_array(given, "labels"))
        if labels.ndim == 0 or (labels.size and labels.dtype.kind not in "iu"):
            raise TypeError(
                f"Labels must be integers of shape [..., U], not {labels.dtype} of shape "
                f"{labels.shape}. Logits go through `greedy_decode` or `beam_search` first."
            )
        if labels.size and labels.max() >= len(self):
            raise ValueError(f"Label {labels.max()} is past the vocabulary's {len(self)} tokens.")
        is_blank = labels == self.blank_id
        if (is_blank[..., :-1] & ~is_blank[..., 1:] & (labels[..., 1:] >= 0)).any():
            raise ValueError(
                f"A label follows the blank (class {self.blank_id}). Either `blank_id` is not the "
                "model's, or these are per-frame classes, which `greedy_decode` turns into labels."
            )
        return labels

    def _aligned_labels(self, alignment: Alignment) -> np.ndarray:
        path, starts, ends = map(np.asarray, (alignment.path, alignment.starts, alignment.ends))
        if np.sum((path >= 0) & (path != self.blank_id)) != np.sum(ends - starts):
            raise ValueError(
                f"The alignment's blank is not this vocabulary's, class {self.blank_id}. "
                "Pass `blank_id=vocabulary.blank_id` to `forced_align`."
            )
        # The added frame is what a padded start of -1 reads.
        path = np.concatenate([path, np.full((*path.shape[:-1], 1), -1)], axis=-1)
        return np.take_along_axis(path, starts, axis=-1)

    def _group(self, labels: list[int]) -> list[tuple[str, list[int]]]:
        """Returns each word's text and the positions of the labels that spell it."""
        groups: list[list[int]] = [[]]
        for place, label in enumerate(labels):
            if label < 0:
                continue
            if self.starts_word[label]:
                groups.append([])
            if self.texts[label]:
                groups[-1].append(place)
            if self.ends_word[label]:
                groups.append([])
        return [
            (composed(conventions.join_pieces(self.texts[labels[u]] for u in places)), places)
            for places in groups
            if places
        ]

    def _join(self, words: Iterable[str]) -> str:
        return ("" if self.word_delimiter is None else " ").join(words)

    def _text(self, labels: list[int]) -> str:
        return composed(self._join(text for text, _ in self._group(labels)))

    def _word_rows(self, source: Transcripts) -> list[list[str]]:
        texts: Any = list(source) if isinstance(source, Iterator) else _in_order(source)
        texts = [texts] if isinstance(texts, str) else texts
        if not (np.iterable(texts) and all(isinstance(text, str) for text in texts)):
            texts = self.decode(texts)
            texts = [texts] if isinstance(texts, str) else texts
            if not all(isinstance(text, str) for text in texts):
                raise ValueError(
                    "Error rates take one transcript per row. Of several hypotheses per row, "
                    "pass the best: `hypotheses.labels[:, 0]`."
                )
        rows = [self._split(composed(text)) for text in texts]
        if self.word_delimiter is not None:
            return rows
        longer = sorted((text for text in self.texts if len(text) > 1), key=len, reverse=True)
        token = re.compile("|".join([*map(re.escape, longer), r"\S"]))
        return [token.findall("".join(row)) for row in rows]


def _in_order(texts: Any) -> Any:
    if isinstance(texts, Mapping | Set):
        raise TypeError(
            f"Transcripts must be in row order, which a {type(texts).__name__} does not give. Pass "
            "a list, such as `[texts[key] for key in keys]`."
        )
    return texts


def _map_rows(function: Callable[..., Any], *arrays: np.ndarray) -> Any:
    if arrays[0].ndim == 1:
        return function(*(array.tolist() for array in arrays))
    return [_map_rows(function, *rows) for rows in zip(*arrays, strict=True)]


def _padded(rows: list[list[int]], width: int | None) -> np.ndarray:
    width = max(map(len, rows), default=0) if width is None else width
    padded = np.full((len(rows), width), -1, np.int32)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row
    return padded


def _error_rate(hypotheses: Sequence[Sequence[str]], references: Sequence[Sequence[str]]) -> float:
    if len(hypotheses) != len(references):
        raise ValueError(f"Got {len(hypotheses)} hypotheses for {len(references)} references.")
    total = sum(map(len, references))
    if total == 0:
        raise ValueError("The references are all empty, so the error rate is undefined.")
    ids: dict[str, int] = {}

    def numbered(rows: Sequence[Sequence[str]]) -> np.ndarray:
        # A power of two, so that corpora of similar size share one compilation.
        width = 1 << max(map(len, rows)).bit_length()
        return _padded([[ids.setdefault(unit, len(ids)) for unit in row] for row in rows], width)

    edits = edit_distance(numbered(hypotheses), numbered(references))
    return int(np.sum(edits.distance)) / total
