"""Text to labels and back, word timings and error rates."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._guards import unguarded
from jax_ctc._results import Alignment, Hypotheses, labels_of
from jax_ctc._vocabulary import characters, error_rates, label_rows, token_list
from jax_ctc._vocabulary.conventions import find_convention
from jax_ctc._vocabulary.error_rates import Transcripts, in_row_order
from jax_ctc._vocabulary.files.read import read_vocabulary
from jax_ctc._vocabulary.pieces import Convention
from jax_ctc._vocabulary.tokenizer import Tokenizer
from jax_ctc._vocabulary.word_ids import HashTables, hash_tables, hash_words
from jax_ctc._vocabulary.words.rules import TimedLabels, WordRules

_MOST_SHOWN_TOKENS = 6


class Vocabulary:
    """Maps between a model's classes and text. If you have the model's files, use `from_file`.

    Its `repr` shows all that was guessed or read from the files, so print it if a text looks wrong.
    See docs/vocabularies.md.

    Args:
        tokens: One string per class, in class order; or a mapping from token to class. The list may
            be longer than the model's V if the extra tokens at its end are special ones, such as
            `<s>`.
        blank_id: The class of the blank. Negative values count from the end, and `len(tokens)`
            adds a blank after the last token. The default is 0.
        word_delimiter: What marks a word boundary. By default it is detected from the tokens. It
            may be a whole token (`"|"`), a prefix or suffix of word pieces that stands for a space
            (`"▁"`, `"</w>"`, or `"Ġ"` in byte-level BPE), or one that joins a piece to its
            neighbour (`"##"`, `"@@"`). Pass `None` for a script without spaces, or for OCR of
            single words. For phonemes or whole words, pass `" "`: if no token holds a space, that
            makes each token a word.

    Raises:
        ValueError: If the blank or the delimiter is ambiguous. The message says what to pass.

    Attributes:
        tokens: The tokens in class order.
        blank_id: The class of the blank, never negative.
        word_delimiter: The delimiter in use, or `None`.
        texts: The text of each class, without its delimiter. It is empty for the blank, for the
            delimiter itself, and for special tokens such as `<s>`.
        starts_word: For each class, whether a word boundary comes before its text.
        ends_word: For each class, whether a word boundary comes after its text. The delimiter
            itself both starts and ends a word.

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
        blank_id: int | None = None,
        word_delimiter: str | None = "auto",
    ) -> None:
        ordered, blank = token_list.check_blank(token_list.in_class_order(tokens), blank_id)
        self._set_up(ordered, blank, find_convention(ordered, blank, word_delimiter), None)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        blank_id: int | None = None,
        word_delimiter: str | None = "auto",
        language: str | None = None,
    ) -> Vocabulary:
        r"""Reads a model's tokens, with its blank, delimiter and tokenizer if the files give them.

        Args:
            path: A model's local folder, or one file. The file may be `vocab.json`,
                `tokenizer.json`, a SentencePiece `.model`, a list with a token and its class on
                each line (k2, WeNet), or a list with only a token on each line (PaddleOCR, ESPnet).
            blank_id: The class of the blank, for files that do not say. If the files have no token
                for the blank, -1 adds one after the last token. For a file with one token on each
                line, 0 adds one before the first.
            word_delimiter: As for `Vocabulary`. The default is what the files say.
            language: The language to read, if `vocab.json` holds several, as it does for MMS
                models.

        Raises:
            ValueError: If the file is malformed, or if the blank or the delimiter is ambiguous.

        Example:
            >>> import pathlib, tempfile
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     path = pathlib.Path(folder, "tokens.txt")
            ...     _ = path.write_text("the 0\ncat 1\n##s 2\n<blk> 3\n")
            ...     vocabulary = Vocabulary.from_file(path)
            >>> vocabulary
            Vocabulary(<4 tokens>, blank_id=3, word_delimiter='##')
            >>> vocabulary.decode([0, 1, 2])
            'the cats'
        """
        spec = read_vocabulary(path, blank_id, word_delimiter, language)
        assert spec.blank_id is not None
        markers = set(spec.markers) - {spec.delimiter}
        convention = find_convention(spec.tokens, spec.blank_id, spec.delimiter, markers)
        convention = convention._replace(lower_case=spec.lower_case)
        if spec.tokens_are_words:
            convention = convention._replace(layout="token")
        vocabulary = cls._from_definition(spec.tokens, spec.blank_id, convention, spec.tokenizer)
        vocabulary._added = spec.added
        return vocabulary

    @classmethod
    def _from_definition(
        cls,
        tokens: tuple[str, ...],
        blank: int,
        convention: Convention,
        tokenizer: Tokenizer | None,
    ) -> Vocabulary:
        vocabulary = cls.__new__(cls)
        vocabulary._set_up(tokens, blank, convention, tokenizer)
        return vocabulary

    def _set_up(
        self,
        tokens: tuple[str, ...],
        blank: int,
        convention: Convention,
        tokenizer: Tokenizer | None,
    ) -> None:
        self.tokens = tokens
        self.blank_id = blank
        self.word_delimiter = convention.delimiter
        self._added: tuple[str, ...] = ()
        self._definition = tokens, blank, convention, tokenizer
        # A model that holds a vocabulary is hashed on every call.
        self._hash = hash(self._definition)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._from_definition, self._definition

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Vocabulary) and self._definition == other._definition
        )

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def texts(self) -> tuple[str, ...]:
        def named(byte: re.Match[str]) -> str:
            return f"<0x{characters.to_bytes(byte[0]).hex().upper()}>"

        return tuple(characters.STRAY_BYTE.sub(named, piece.text) for piece in self._rules.pieces)

    @functools.cached_property
    def starts_word(self) -> tuple[bool, ...]:
        return tuple(piece.starts_word for piece in self._rules.pieces)

    @functools.cached_property
    def ends_word(self) -> tuple[bool, ...]:
        return tuple(piece.ends_word for piece in self._rules.pieces)

    def __len__(self) -> int:
        return len(self.tokens)

    def __repr__(self) -> str:
        _, _, convention, tokenizer = self._definition
        silent = [self.tokens[label] for label in convention.silent if label != self.blank_id]
        if len(silent) > _MOST_SHOWN_TOKENS:
            silent[_MOST_SHOWN_TOKENS:] = [f"and {len(silent) - _MOST_SHOWN_TOKENS} more"]
        findings = {
            "each_token_is_a_word": convention.layout == "token",
            "byte_letters": convention.byte_letters,
            "lower_case": convention.lower_case,
            "silent": silent,
            "added": list(self._added),
            "tokenizer": tokenizer.library if tokenizer else None,
        }
        shown = "".join(f", {name}={value!r}" for name, value in findings.items() if value)
        return (
            f"Vocabulary(<{len(self)} tokens>, blank_id={self.blank_id}, "
            f"word_delimiter={self.word_delimiter!r}{shown})"
        )

    def encode(self, texts: str | Iterable[str], *, width: int | None = None) -> np.ndarray:
        """Turns text into labels.

        Any run of white space is one word boundary. Composed and decomposed accents (NFC and NFD)
        are both accepted. If the vocabulary was read with a tokenizer, that tokenizer splits the
        words. Otherwise each word is split into the fewest tokens.

        Args:
            texts: One string, or B of them.
            width: U, the length to pad each row to. The default is the length of the longest row. A
                fixed width saves a jitted function from recompiling for each batch.

        Returns:
            int32 labels, `[U]` or `[B, U]`, padded with -1.

        Raises:
            ValueError: If a character has no token, or a text needs more than `width` labels.
        """
        if isinstance(texts, str):
            return self.encode([texts], width=width)[0]
        rows = []
        for index, text in enumerate(in_row_order(texts)):
            if not isinstance(text, str):
                raise TypeError(f"Text {index} is a {type(text).__name__}, not a string.")
            row = self._rules.encode(text)
            if row is None:
                raise ValueError(f"Cannot encode text {index}: {self._rules.why_not(text)}")
            if width is not None and len(row) > width:
                raise ValueError(f"Text {index} needs {len(row)} labels, but `width` is {width}.")
            rows.append(row)
        return label_rows.padded(rows, width)

    @unguarded
    def decode(self, labels: Hypotheses | Alignment | ArrayLike) -> Any:
        """Turns labels into text.

        Args:
            labels: A decoder's result, an alignment, or labels `[..., U]` padded with negative
                values or the blank.

        Returns:
            A string for each row, in lists nested like the leading axes.

        Raises:
            ValueError: If a label is out of range, or follows a blank. The latter usually means
                that these are per-frame classes, which need `greedy_decode` first.
        """
        rows = label_rows.checked(labels, self.tokens, self.blank_id)
        return label_rows.nested(self._rules.texts(rows), rows.shape[:-1])

    @unguarded
    def words(
        self, result: Alignment | Hypotheses, *, seconds_per_frame: float | None = None
    ) -> Any:
        """Groups the tokens of an alignment or of a decoder's result into timed words.

        Args:
            result: What `forced_align`, `greedy_decode` or `beam_search` returned.
            seconds_per_frame: The model's frame shift (0.02 for wav2vec2), to get times in
                seconds. By default they are frame numbers.

        Returns:
            A list of `Word` for each row, in lists nested like the leading axes. The list is empty
            for a row that could not be aligned. The frames of a delimiter token, such as `|`,
            belong to no word.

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
        _checks.check_seconds_per_frame(seconds_per_frame)
        labels = label_rows.checked(result, self.tokens, self.blank_id)
        spans = (result.starts, result.ends, result.confidences)
        cut = (np.asarray(field)[..., : labels.shape[-1]] for field in spans)
        words = self._rules.timed_words(TimedLabels(labels, *cut), seconds_per_frame)
        return label_rows.nested(words, labels.shape[:-1])

    @unguarded
    def word_ids(
        self, labels: Hypotheses | ArrayLike, label_lengths: ArrayLike | None = None
    ) -> jax.Array:
        """Turns labels into one integer for each word, so that `edit_distance` counts word errors.

        It works under `jit` and `vmap`. It splits labels into the same words as `Vocabulary.words`.
        An id is a 31-bit hash of the word's text, so it does not depend on how the word is split
        into tokens. Two different words get the same id about once in two billion comparisons.

        Args:
            labels: A decoder's result, or labels `[..., U]` padded with negative values or the
                blank.
            label_lengths: `[...]` labels in each row. They are needed only if the padding is
                neither negative nor the blank.

        Returns:
            int32 `[..., U]`, padded with -1. If one token can hold K words, as "▁of▁the" holds two,
            the shape is `[..., K * U]`. Under `jit`, a row with a label or length out of range gets
            ids that `edit_distance` treats as invalid.

        Example:
            >>> from jax_ctc import edit_distance
            >>> vocabulary = Vocabulary("-|abc")
            >>> heard, said = vocabulary.encode("ab c ba"), vocabulary.encode("ab cc ba")
            >>> int(edit_distance(vocabulary.word_ids(heard), vocabulary.word_ids(said)).distance)
            1
        """
        given = labels_of(labels)
        rows, lengths = _checks.check_tokens(given, label_lengths, "labels", "label_lengths")
        if _checks.is_concrete(rows) and _checks.is_concrete(lengths):
            counted = np.arange(rows.shape[-1]) < np.asarray(lengths)[..., None]
            label_rows.checked(np.where(counted, np.asarray(rows), -1), self.tokens, self.blank_id)
        return hash_words(self._hash_tables, rows, lengths)

    @unguarded
    def word_error_rate(self, hypotheses: Transcripts, references: Transcripts) -> float:
        """Returns the word edits of a whole corpus divided by its number of reference words.

        Labels are split into the same words as by `words` and `word_ids`. A string that is compared
        with labels is split as its own labels would be. If both sides are strings, only white space
        separates words. See docs/vocabularies.md#error-rates.

        Args:
            hypotheses: Strings, `Transcript`s, or whatever `decode` takes, with at most one batch
                axis. For a result of `beam_search`, each clip's best hypothesis is used.
            references: The true texts, in any of the same forms. Strings may hold characters that
                have no token.

        Raises:
            ValueError: If the numbers of rows differ, or the references are all empty.

        Example:
            >>> Vocabulary("-|abc").word_error_rate(["a b", "c c"], ["a b", "c a"])
            0.25
        """
        return error_rates.word_error_rate(hypotheses, references, self._rules)

    @unguarded
    def character_error_rate(self, hypotheses: Transcripts, references: Transcripts) -> float:
        """Like `word_error_rate`, but over characters. A space or `<unk>` is one character."""
        return error_rates.character_error_rate(hypotheses, references, self._rules)

    @functools.cached_property
    def _rules(self) -> WordRules:
        return WordRules(*self._definition)

    @functools.cached_property
    def _hash_tables(self) -> HashTables:
        return hash_tables(self._rules.word_table)

    @functools.cached_property
    def _fewest_classes(self) -> int:
        return token_list.fewest_classes(self.tokens, self.blank_id)


def word_rules(vocabulary: Vocabulary) -> WordRules:
    """How the vocabulary writes words. It is not part of the public class."""
    return vocabulary._rules


def check_classes(vocabulary: Vocabulary, classes: int, owner: str = "The vocabulary") -> None:
    """Refuses logits with this many classes, unless they can be the vocabulary's."""
    tokens = len(vocabulary.tokens)
    if classes == tokens or vocabulary._fewest_classes <= classes < tokens:
        return
    hint = "It needs a token for each class, the blank included."
    if classes == tokens + 1:
        hint += f" If the blank follows the last token, pass `blank_id={tokens}` to `Vocabulary`."
    elif classes < tokens:
        hint = f"Is it another model's? These logits have no {vocabulary.tokens[classes]!r}."
    raise ValueError(f"{owner} has {tokens} tokens, but `logits` has {classes} classes. {hint}")


def check_vocabulary(vocabulary: Vocabulary) -> None:
    if not isinstance(vocabulary, Vocabulary):
        raise TypeError(
            f"`vocabulary` must be a Vocabulary, not {type(vocabulary).__name__}; use "
            "`jax_ctc.Vocabulary.from_file(path)` or `jax_ctc.Vocabulary(tokens)`."
        )
