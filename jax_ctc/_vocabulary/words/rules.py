"""How one vocabulary writes words, for every feature that reads or matches its text."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jax_ctc._vocabulary import characters, pieces, token_list
from jax_ctc._vocabulary.pieces import Convention, Piece
from jax_ctc._vocabulary.tokenizer import Tokenizer
from jax_ctc._vocabulary.words import letter_case
from jax_ctc._vocabulary.words.alphabet import Alphabet
from jax_ctc._vocabulary.words.boundaries import BOUNDARY, WordTable, split_by_script
from jax_ctc._vocabulary.words.encoder import Encoder
from jax_ctc._vocabulary.words.equivalence import Fold, composed, joined, without_accents

_SPACE_WITHIN_UNSPACED = re.compile(f"(?<=[{characters.UNSPACED}]) (?=[{characters.UNSPACED}])")
_REMEMBERED_WORDS = 1 << 16
# What `word_break` writes, until the text is composed, in a vocabulary without spaces. It keeps an
# accent from joining the word before it. No piece holds this character.
_UNSPACED_BREAK = "\n"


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


class TimedLabels(NamedTuple):
    """`[..., U]` labels that are padded with the blank, and the frames of each."""

    labels: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    confidences: np.ndarray


class _FoundWords(NamedTuple):
    """The written words of some rows of labels. Segments are as in `WordTable`."""

    texts: list[str]  # Of every word, row after row.
    tokens: np.ndarray  # For each segment that has text, the flat index of its label.
    firsts: np.ndarray  # For each word, the index in `tokens` of its first segment.
    starts_word: np.ndarray  # For each segment of each row, whether a word starts at it.


class WordRules:
    """Turns text into labels, and labels into text and words. `word_rules` gives a vocabulary's.

    Attributes:
        tokens: The vocabulary's tokens, in class order.
        blank: The blank's class.
        layout: Where the tokens put the boundaries of words.
        pieces: What each class writes.
        word_break: An extra label, after the last class, which ends a word and writes nothing.
            `text` and `timed_words` accept it, so that a pause can end a word.
    """

    def __init__(
        self, tokens: Sequence[str], blank: int, convention: Convention, tokenizer: Tokenizer | None
    ) -> None:
        self.tokens, self.blank = tokens, blank
        self._convention, self._tokenizer = convention, tokenizer
        self.layout = convention.layout
        self.pieces = pieces.read_tokens(tokens, convention)
        self.word_break = len(self.pieces)
        between_words = _UNSPACED_BREAK if self.layout == "unspaced" else BOUNDARY
        self._spellings = [*(piece.spelling for piece in self.pieces), between_words]
        self._alphabets: dict[Fold, Alphabet] = {}

    # From labels to text.

    def text(self, labels: Iterable[int]) -> str:
        spellings = self._spellings
        words = filter(None, joined([spellings[label] for label in labels]).split(BOUNDARY))
        if self.layout == "unspaced":
            return composed("".join(words)).replace(_UNSPACED_BREAK, "")
        text = BOUNDARY.join(words)
        return _SPACE_WITHIN_UNSPACED.sub("", text) if self._marks_every_ideograph else text

    def texts(self, rows: np.ndarray) -> list[str]:
        """The text of each row of blank-padded `[..., U]` labels, as a flat list."""
        is_label = rows != self.blank
        return list(map(self.text, _cut_into_rows(rows[is_label].tolist(), is_label)))

    @functools.cached_property
    def word_table(self) -> WordTable:
        return WordTable(self.pieces, self.layout, self.blank)

    def timed_words(self, rows: TimedLabels, seconds_per_frame: float | None) -> list[list[Word]]:
        """The written words of each row, with the leading axes flattened."""
        found, unit = self._find_words(rows.labels), seconds_per_frame or 1
        starts, ends = rows.starts.take(found.tokens), rows.ends.take(found.tokens)
        frames = (ends - starts).astype(np.float64)
        totals = np.add.reduceat(frames * rows.confidences.take(found.tokens), found.firsts)
        means = totals / np.add.reduceat(frames, found.firsts)

        bounds = itertools.pairwise([*found.firsts.tolist(), len(frames)])
        starts, ends = starts.tolist(), ends.tolist()
        words = [
            Word(text, starts[first] * unit, ends[last - 1] * unit, mean)
            for text, (first, last), mean in zip(found.texts, bounds, means.tolist(), strict=True)
        ]
        return _cut_into_rows(words, found.starts_word)

    def words_of_labels(self, rows: np.ndarray) -> list[list[str]]:
        """The texts of `timed_words`, for labels that have no times."""
        found = self._find_words(rows)
        return _cut_into_rows(found.texts, found.starts_word)

    def _find_words(self, rows: np.ndarray) -> _FoundWords:
        table = self.word_table
        segments = table.segments_of(rows)
        has_text, starts_word = table.edges.has_text[segments], table.word_starts(segments)
        places, firsts = np.flatnonzero(has_text), np.flatnonzero(starts_word[has_text])

        # Joining all the text at once, and then splitting it, is much faster than word by word.
        texts = table.texts[segments.take(places)]
        texts[firsts[1:]] = BOUNDARY + texts[firsts[1:]]
        words = joined(texts.tolist()).split(BOUNDARY) if firsts.size else []
        return _FoundWords(words, places // table.segments_per_class, firsts, starts_word)

    # From text to words.

    def split(self, text: str) -> list[str]:
        """A text's parts between white space, or between delimiters that stand for a space."""
        text, delimiter = text.replace(characters.BYTE_ORDER_MARK, ""), self._convention.delimiter
        if delimiter and delimiter not in pieces.PRINTABLE_MARKS and self.layout != "token":
            text = text.replace(delimiter, BOUNDARY)
        return (self._lower(text) if self._convention.lower_case else text).split()

    def to_compare(self, text: str) -> str:
        """Normalises a text's spaces, delimiters and case as encoding and decoding it would.

        Unlike `encode`, this works for characters that have no token.
        """
        return BOUNDARY.join(part for part in self.split(text) if part not in self._silent_words)

    def words_of_texts(self, *texts: str) -> list[list[str]]:
        """The written words of texts from `to_compare` that are to be compared with each other.

        One Chinese token may hold several characters, so each text is split as its own labels would
        be. If any text cannot be encoded, all of them are split into single characters instead, so
        that they stay comparable.
        """
        if not self._splits_by_script:
            return [text.split() for text in texts]
        if self.layout == "unspaced":
            texts = tuple(text.replace(BOUNDARY, "") for text in texts)
        found = list(map(self._words_as_encoded, texts))
        for words, text in zip(found, texts, strict=True):
            if "".join(words) != text.replace(BOUNDARY, ""):
                return [split_by_script(text, self.layout) for text in texts]
        return found

    def _words_as_encoded(self, text: str) -> list[str]:
        if text.isascii() and self.layout != "unspaced":
            return text.split()
        (words,) = self.words_of_labels(np.array(self.encode(text) or [], np.intp))
        return words

    # From text to labels.

    def encode(self, text: str) -> list[int] | None:
        """A text's labels, or None if the tokens cannot spell it.

        The tokenizer's labels are used if they spell exactly this text. Otherwise the fewest labels
        that do so are used. If there are none, or they need byte pieces, the tokenizer's labels are
        used after all, provided that they differ only in letter case and accents. The tokenizer
        made the same changes in training, so the model never saw those bytes.
        """
        words = self.split(text)
        text = composed(BOUNDARY.join(words))
        normalised = None
        if tokenized := self._tokenized(text):
            written = self.text(tokenized)
            if written.replace(BOUNDARY, "") == text.replace(BOUNDARY, ""):
                return tokenized
            if _plain_letters(written) == _plain_letters(text):
                normalised = tokenized
        if not text.isascii() and self.alphabet().has_bytes:
            words = text.split()  # Bytes would spell each form of an accent in its own way.
        fewest = self._fewest_labels(words)
        if fewest is None:
            return normalised
        if normalised and any(pieces.is_byte_piece(self.tokens[label]) for label in fewest):
            return normalised
        return fewest

    def why_not(self, text: str) -> str:
        """Why `encode` finds no labels for a text."""
        words = self.split(text)
        unspelled = (word for word, labels in self._spell_each(words) if labels is None)
        return self._encoder.why_not(next(unspelled, text), self.tokens[self.blank])

    def as_written(self, phrase: str) -> str:
        """A phrase to look for, as labels would write it: in their letter case if it needs that.

        Raises:
            ValueError: If no labels spell it.
        """
        if not isinstance(phrase, str):
            raise TypeError(f"Each phrase must be a string, but one is {phrase!r}.")
        labels = self.encode(phrase)
        if labels is None:
            cases = letter_case.other_cases(phrase, self._all_letters)
            others = (self.encode(other) for other in cases if other != phrase)
            labels = next(filter(None, others), None)
        if labels is None:
            # In the vocabulary's own case, so that the reason is not the case.
            known = set(self._all_letters)
            closest = max([phrase, *cases], key=lambda text: sum(c in known for c in text))
            raise ValueError(f"Cannot spell the phrase {phrase!r}: {self.why_not(closest)}")
        return self.text(labels)

    # For matching.

    def alphabet(self, fold: Fold = str) -> Alphabet:
        """The symbols in which classes match texts. A fold makes that matching looser."""
        if fold not in self._alphabets:
            self._alphabets[fold] = Alphabet(self.pieces, self.layout, fold)
        return self._alphabets[fold]

    def alphabet_for(self, phrases: Sequence[str]) -> Alphabet:
        """The alphabet in which to match phrases from `as_written`.

        As for a language model's words, letter case is ignored if the classes have both cases and
        the phrases have only one.
        """
        if not self._has_both_cases:
            return self.alphabet()
        return self.alphabet(letter_case.fold_for_phrases(phrases, self._all_letters))

    @functools.cached_property
    def letters(self) -> list[str]:
        """The texts of the classes, except for names and byte pieces, which say nothing of case."""
        pairs = zip(self.pieces, self.tokens, strict=True)
        return [piece.text for piece, token in pairs if not characters.is_name(token)]

    @functools.cached_property
    def markers(self) -> list[int]:
        """The classes that a model may write though they have no text, such as `<s>` or a tag."""
        pairs = enumerate(zip(self.tokens, self.pieces, strict=True))
        silent = [label for label, (token, piece) in pairs if token and not piece.spelling]
        # Markers at the end of the list may lie past the model's last class. Tags never do.
        classes = token_list.fewest_classes(self.tokens, self.blank)
        return [
            label
            for label in silent
            if label != self.blank and (label < classes or token_list.is_tag(self.tokens[label]))
        ]

    @functools.cached_property
    def hides_spaces(self) -> list[bool]:
        """For each class, whether a text may have spaces beside it that its labels do not show."""
        if self.layout == "unspaced":
            return [True] * len(self.pieces)
        are_bare = pieces.has_bare_ideographs(self.pieces, self.layout)
        return [are_bare and characters.is_unspaced(piece.text) for piece in self.pieces]

    @functools.cached_property
    def _lower(self) -> Callable[[str], str]:
        """With `lower_case`, a tokenizer of capitals first turns "ß" into "SS" and "ς" into "Σ"."""
        spoken = (token for token in self.tokens if not characters.is_name(token))
        return letter_case.small_from_capitals if any(map(str.isupper, spoken)) else str.lower

    @functools.cached_property
    def _all_letters(self) -> str:
        return "".join(set("".join(self.letters)))

    @functools.cached_property
    def _has_both_cases(self) -> bool:
        return letter_case.has_both_cases(self.letters)

    @functools.cached_property
    def _splits_by_script(self) -> bool:
        """Whether anything but a space can end a written word."""
        edges = self.word_table.edges
        return self.layout == "unspaced" or bool(edges.ends_unspaced.any())

    @functools.cached_property
    def _marks_every_ideograph(self) -> bool:
        """Whether the marks would put a space between any two Chinese characters."""
        return self._convention.delimiter in pieces.JOINERS and any(self.hides_spaces)

    @functools.cached_property
    def _classes(self) -> dict[str, int]:
        """Each token's class. If a token is listed twice, toolkits train with the later class."""
        return {token: label for label, token in enumerate(self.tokens) if label != self.blank}

    @functools.cached_property
    def _silent_words(self) -> dict[str, int]:
        """Where each token is a word, a text may name those that write nothing, such as "|"."""
        if self.layout != "token":
            return {}
        return {
            token: label for token, label in self._classes.items() if not self.pieces[label].text
        }

    @functools.cached_property
    def _encoder(self) -> Encoder:
        labels = sorted(self._classes.values())
        if self._convention.lower_case:  # Such a tokenizer takes the capital of two equal letters.
            labels.sort(key=lambda label: self.tokens[label].islower())
        used: dict[int, Piece] = {label: self.pieces[label] for label in labels}
        delimiter = self._classes.get(self._convention.delimiter or "")
        is_lone = delimiter is not None and self._spellings[delimiter] == BOUNDARY
        return Encoder(used, self.layout, delimiter if is_lone else None)

    @functools.cached_property
    def _spell(self) -> Callable[[str, bool, bool], list[int] | None]:
        return functools.lru_cache(_REMEMBERED_WORDS)(self._encoder.spell)

    def _tokenized(self, text: str) -> list[int] | None:
        """The tokenizer's labels, if there is one and all its tokens are classes."""
        tokens = self._tokenizer.split(text) if self._tokenizer else []
        if not all(token in self._classes for token in tokens):
            return None
        return [self._classes[token] for token in tokens]

    def _spell_each(self, words: list[str]) -> list[tuple[str, list[int] | None]]:
        last = len(words) - 1
        return [
            (word, [self._silent_words[word]])
            if word in self._silent_words
            else (word, self._spell(word, place == 0, place == last))
            for place, word in enumerate(words)
        ]

    def _fewest_labels(self, words: list[str]) -> list[int] | None:
        row: list[int] = []
        for _, labels in self._spell_each(words):
            if labels is None:
                return None
            if row:
                row += self._encoder.between_words
            row += labels
        return row


def _cut_into_rows(items: list[Any], has_item: np.ndarray) -> list[list[Any]]:
    """Cuts a flat list into rows. It has an item for each True in the `[..., U]` mask."""
    if has_item.ndim == 1:
        return [items]
    edges = itertools.pairwise([0, *has_item.sum(-1).cumsum().tolist()])
    return [items[start:end] for start, end in edges]


def _plain_letters(text: str) -> str:
    return letter_case.caseless(without_accents(text)).replace(BOUNDARY, "")
