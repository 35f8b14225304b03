"""Matches a language model's words to an acoustic model's classes."""

import collections
import functools
import string
from collections.abc import Sequence
from typing import Literal

import numpy as np

from jax_ctc._lm.ngram_table import MARKERS
from jax_ctc._lm.trie import Trie
from jax_ctc._lm.word_trie import UNKNOWN, Entry, word_tables
from jax_ctc._vocabulary import (
    BOUNDARY,
    PIECE_MARKS,
    SPACE_NAMES,
    SPACE_SYMBOLS,
    STRAY_BYTE,
    Vocabulary,
    choose_case_rule,
    composed,
    is_name,
    is_unspaced,
    to_bytes,
    word_rules,
)

Unit = Literal["word", "token"]

# A saved model stores the result of `Lexicon.tables` with this version number. Raise it if the
# kernels can no longer read older tables. Loading then rebuilds them from the words, which may
# change scores.
TABLES_VERSION = 1

# What character models call the space, which an ARPA file cannot hold.
_SPACE_WORDS = (*SPACE_NAMES, *SPACE_SYMBOLS, "_")
_NOT_RARE = 0.03  # A share of the unigram probability.
_LONGEST_WORD = 500  # Longer ones are noise in the corpus, and would make the trie as deep.
_NEMO_OFFSET = 100


def from_nemo_codes(words: Sequence[str], vocabulary: Vocabulary) -> list[str] | None:
    """The pieces that a model's words stand for, if NeMo wrote each as `chr(100 + id)`."""
    codes, tokens = words[len(MARKERS) :], vocabulary.tokens
    if sum(len(text) > 1 for text in vocabulary.texts) < len(tokens) / 10:
        return None
    if not codes or any(len(code) != 1 or ord(code) < _NEMO_OFFSET for code in codes):
        return None
    ids = [ord(code) - _NEMO_OFFSET for code in codes]
    is_dense = max(ids) < 4 * len(ids)
    if not is_dense or len(set(codes).intersection(tokens)) > 0.8 * len(codes):
        return None
    if max(ids) >= vocabulary.blank_id:
        raise ValueError(
            f"The model's words seem to be NeMo's codes for pieces 0 to {max(ids)}, which come "
            f"before the blank, but this vocabulary's blank is class {vocabulary.blank_id}. Use "
            "the tokenizer that the model was trained with, and `blank_id=-1`."
        )
    return [*MARKERS, *(tokens[label].replace("\n", "") for label in ids)]


def with_the_vocabularys_mark(
    words: Sequence[str], vocabulary: Vocabulary
) -> tuple[list[str], str] | None:
    """If a model of pieces has its own mark for the delimiter, returns its pieces and that mark."""
    delimiter, tokens = vocabulary.word_delimiter, set(vocabulary.tokens)
    marked = _marked_pieces(vocabulary)
    if delimiter is None or not marked or not marked.isdisjoint(words):
        return None
    strangers = [word for word in words[len(MARKERS) :] if word not in tokens]
    marks = collections.Counter(
        word[0]
        for word in strangers
        if word[:1] and word[0] not in string.ascii_letters and delimiter + word[1:] in marked
    )
    for mark, count in marks.most_common(1):
        if count > len(strangers) / 2:
            # The mark alone is far more often the space than a token that prints it.
            respelled = (delimiter + w[1:] if w.startswith(mark) else w for w in words)
            return list(respelled), mark
    return None


def _marked_pieces(vocabulary: Vocabulary) -> set[str]:
    """The tokens that hold both some text and the mark of a word's start, middle or end."""
    delimiter = vocabulary.word_delimiter
    if not delimiter:
        return set()
    return {token for token in vocabulary.tokens if delimiter in token and token != delimiter}


class Lexicon:
    """A model's words in the letter case and accent form that they share with a vocabulary."""

    def __init__(self, words: Sequence[str], unigrams: np.ndarray, vocabulary: Vocabulary) -> None:
        if len(words) == len(MARKERS):
            raise ValueError(f"The model holds no words but {', '.join(MARKERS)}.")
        self._vocabulary, self._rules = vocabulary, word_rules(vocabulary)
        # Most probable first, so that it wins among words that differ only in case.
        self._ids = len(MARKERS) + np.argsort(-unigrams[len(MARKERS) :], kind="stable")
        self._originals = [words[word] for word in self._ids]
        self._mass = np.exp(unigrams[self._ids].astype(np.float64)).clip(min=1e-300)
        self._check_encoding()
        self._case = choose_case_rule(self._originals, self._mass, self._rules.letters)
        self._alphabet = self._rules.alphabet(self._case.fold)
        self._words = list(map(self._alphabet.canonical, self._originals))
        self._id_of = dict(zip(self._words[::-1], self._ids[::-1].tolist(), strict=True))

    def case_guesses(self) -> list[str]:
        """How letter case is matched, unless it simply counts."""
        if self._case.aliases:
            return ["letter case is ignored unless it tells two words apart"]
        if self._case.fold is str:
            return []
        is_turkish = self._case.fold("I") != "i"
        return ["letter case is ignored" + (", by Turkish rules" if is_turkish else "")]

    def infer_unit(self) -> Unit:
        """Whether the model's words are words or tokens.

        Each kind of word is weighed by its probability, since a model may list any number of rare
        symbols.
        """
        delimiter = self._vocabulary.word_delimiter
        is_token = np.isin(self._ids, self._token_ids())
        is_single = np.array([len(composed(word)) == 1 for word in self._originals])
        if delimiter is None:
            joins_tokens = ~is_token & ~is_single & [bool(self._forms(w)) for w in self._words]
            return "word" if self._share(joins_tokens) > _NOT_RARE else "token"
        if self._boundaries().all() or self._share(self._pieces(delimiter)) > _NOT_RARE:
            return "token"
        is_space = np.array([w == delimiter or w.lower() in _SPACE_WORDS for w in self._originals])
        is_named = np.array([is_name(word) for word in self._originals])
        symbols = self._share(is_token | is_single | is_space | is_named)
        if symbols > 0.8 and self._share(is_space) > _NOT_RARE / 10:
            return "token"
        if self._share([is_unspaced(word[0]) for word in self._originals]) > 0.5:
            if self._share(~is_token & ~is_single) <= _NOT_RARE:
                return "token"
            raise ValueError(
                "The model's words are in a script without spaces, so they can be scored only if "
                f"the acoustic model writes {delimiter!r} between them. If it does, pass "
                '`unit="word"`; if not, use a model of the vocabulary\'s tokens.'
            )
        if symbols > 1 - _NOT_RARE:
            raise ValueError(
                "The model's words are tokens or single characters, but none of them holds the "
                f"word delimiter {delimiter!r}. Train the model on the vocabulary's tokens, with "
                'the delimiter, or say what its words are with `unit="word"` or `unit="token"`.'
            )
        return "word"

    def tables(self, unit: Unit) -> tuple[np.ndarray, np.ndarray]:
        """Returns the kernels' lexicon, and what each class spells in it."""
        return self._word_tables() if unit == "word" else self._token_tables()

    def _token_tables(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns an empty trie, and each class's word id as its bitwise complement."""
        ids = self._token_ids()
        self._check_coverage(np.isin(self._ids, ids), "are not tokens of the vocabulary")
        self._check_marks(ids)
        # A model with no word for the space has nothing to say about it.
        pieces = zip(self._rules.pieces, ids, strict=True)
        is_scored = [bool(piece.text or (piece.spelling and word)) for piece, word in pieces]
        symbols = np.where(is_scored, ~ids, 0).astype(np.int32)
        return Trie().table(np.zeros(1), np.zeros(1, int)), symbols[:, None]

    def _word_tables(self) -> tuple[np.ndarray, np.ndarray]:
        if self._vocabulary.word_delimiter is None:
            raise ValueError(
                "A model of words needs a vocabulary with a `word_delimiter`. For a script "
                "without spaces, use a model of the vocabulary's tokens. If this is such a model, "
                'pass `unit="token"`.'
            )
        exact: list[Entry] = []
        aliases: list[Entry] = []
        usable = []
        for word, id_, mass in zip(
            self._words, self._ids.tolist(), self._mass.tolist(), strict=True
        ):
            own = self._forms(word)
            if len(own) == 1 and not self._case.aliases:  # Nearly every word.
                exact.append(Entry(own[0], id_, mass))
                usable.append(True)
                continue
            others = [form for alias in self._case.aliases for form in self._forms(alias(word))]
            if not own and self._case.fold is not str:  # "STRASSE" is how capitals write "straße".
                others += self._forms(word.casefold())
            exact += [Entry(form, id_, mass / len(own)) for form in own]
            aliases += [Entry(form, id_, mass / len(others)) for form in others if form not in own]
            usable.append(bool(own or others))
        self._check_coverage(np.array(usable), "cannot be spelled with the vocabulary's tokens")
        return word_tables(exact + aliases, self._alphabet)

    def _share(self, chosen: Sequence[bool] | np.ndarray) -> float:
        """The chosen words' share of the total unigram probability."""
        return self._mass[np.asarray(chosen, bool)].sum() / self._mass.sum()

    def _pieces(self, delimiter: str) -> list[bool]:
        """Which words carry some tokenizer's mark of a word's start, middle or end."""
        marks = (delimiter, *PIECE_MARKS)
        return [
            word not in marks and (word.startswith(marks) or word.endswith(marks))
            for word in self._originals
        ]

    @functools.cached_property
    def _names(self) -> set[str]:
        """Tokens such as `[noise]`. Their letters cannot be used to spell other words."""
        return {name for text in self._alphabet.texts if is_name(name := text.strip())}

    @functools.cached_property
    def _letters(self) -> set[str]:
        spoken = (text for text in self._alphabet.texts if text.strip() not in self._names)
        return set(self._alphabet.symbols("".join(spoken)))

    def _forms(self, word: str) -> list[str]:
        """The ways to spell a word that use only the vocabulary's symbols."""
        is_plain = word.isascii() and 0 < len(word) <= _LONGEST_WORD
        if word in self._names or (is_plain and self._letters.issuperset(word)):
            return [word]
        if not 0 < len(word) <= _LONGEST_WORD or STRAY_BYTE.search(word):
            return []
        forms = self._alphabet.forms(word)
        return [form for form in forms if self._letters.issuperset(self._alphabet.symbols(form))]

    def _check_encoding(self) -> None:
        """Refuses a model that was read in the wrong encoding, but allows a few stray bytes."""
        accented = np.flatnonzero([not word.isascii() for word in self._originals])
        broken = [place for place in accented if STRAY_BYTE.search(self._originals[place])]
        is_common = self._mass[broken].sum() > max(
            0.01 * self._mass.sum(), 0.5 * self._mass[accented].sum()
        )
        if is_common and not "".join(self._vocabulary.texts).isascii():
            word = to_bytes(self._originals[broken[0]])
            raise ValueError(
                f"Many of the model's words, such as {word!r}, are not text in the encoding that "
                "it was read with. Pass the file's `encoding`."
            )

    def _boundaries(self) -> np.ndarray:
        """Which classes do not run on into their neighbours' text."""
        vocabulary = self._vocabulary
        return np.logical_or(vocabulary.starts_word, vocabulary.ends_word) | np.array(
            [not text for text in vocabulary.texts]
        )

    def _token_ids(self) -> np.ndarray:
        vocabulary = self._vocabulary
        exact = dict(zip(self._originals, self._ids.tolist(), strict=True))
        names = map(self._alphabet.canonical, vocabulary.tokens)
        pairs = zip(vocabulary.tokens, names, strict=True)
        ids = np.array(
            [exact.get(token) or self._id_of.get(name, UNKNOWN) for token, name in pairs]
        )
        ids[[not piece.spelling for piece in self._rules.pieces]] = UNKNOWN
        is_space = np.array([piece.spelling == BOUNDARY for piece in self._rules.pieces])
        if is_space.any() and not ids[is_space].any():
            space = self._space_word(ids)
            ids[ids == space] = UNKNOWN  # The model cannot have meant it as a printed character.
            ids[is_space] = space
        return ids

    def _space_word(self, token_ids: np.ndarray) -> int:
        """The word with which a model of characters writes the space, or else `UNKNOWN`."""
        taken = set(token_ids.tolist())
        for word, id_, share in zip(
            self._originals, self._ids.tolist(), self._mass / self._mass.sum(), strict=True
        ):
            is_usual = word.lower() in _SPACE_WORDS
            is_symbol = is_name(word) or word in "#$%&*+/=@^~␣"
            if (is_usual and id_ not in taken) or ((is_usual or is_symbol) and share > _NOT_RARE):
                return id_
        return UNKNOWN

    def _check_marks(self, token_ids: np.ndarray) -> None:
        """Refuses a model whose pieces mark word boundaries differently from the vocabulary's.

        `_check_coverage` can miss that, since the unmarked pieces may have most of the probability.
        """
        marked = _marked_pieces(self._vocabulary)
        is_marked = [token in marked for token in self._vocabulary.tokens]
        is_long = np.array([len(word) > 1 and not is_name(word) for word in self._originals])
        is_stranger = is_long & ~np.isin(self._ids, token_ids)
        if marked and not token_ids[is_marked].any() and self._share(is_stranger) > _NOT_RARE:
            raise ValueError(
                f"The model's pieces, such as {self._examples(is_stranger)}, do not mark words "
                f"with {self._vocabulary.word_delimiter!r} as the vocabulary's do. Is it for "
                "another tokenizer?"
            )

    def _examples(self, chosen: np.ndarray) -> str:
        return ", ".join(repr(self._originals[place]) for place in np.flatnonzero(chosen)[:5])

    def _check_coverage(self, usable: np.ndarray, problem: str) -> None:
        """Refuses a model that would score nearly everything as unknown."""
        usable = usable | np.array([self._id_of[word] for word in self._words] != self._ids)
        if self._share(usable) > 0.5:
            return
        examples = self._examples(~usable)
        raise ValueError(
            f"The model does not fit the vocabulary: most of its words, such as {examples}, "
            f"{problem}. Is it for another language, tokenizer or word delimiter?"
        )
