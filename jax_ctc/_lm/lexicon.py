"""Matches a language model's words to an acoustic model's classes."""

import re
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from jax_ctc._lm.arpa import MARKERS
from jax_ctc._lm.class_spellings import canonical, code_points, spellings
from jax_ctc._lm.trie import Trie
from jax_ctc._text.characters import composed, is_unspaced
from jax_ctc._text.pieces import SENTENCEPIECE_MARK
from jax_ctc._text.vocabulary import Vocabulary

Unit = Literal["word", "token"]

_UNKNOWN = 0
# What character models call the space, which an ARPA file cannot hold.
_SPACE_NAMES = ("<space>", "<sp>", "|", "▁", "_")
_NOT_RARE = 0.03  # A share of the unigram probability.
_TURKIC_CAPITALS = str.maketrans("Iİ", "\N{LATIN SMALL LETTER DOTLESS I}i")


class Lexicon:
    """A model's words in the letter case and accent form that they share with a vocabulary."""

    def __init__(self, words: Sequence[str], unigrams: np.ndarray, vocabulary: Vocabulary) -> None:
        if len(words) == len(MARKERS):
            raise ValueError(f"The model holds no words but {', '.join(MARKERS)}.")
        self._vocabulary = vocabulary
        # Most probable first, so that it wins among words that differ only in case.
        self._ids = len(MARKERS) + np.argsort(-unigrams[len(MARKERS) :], kind="stable")
        self._originals = [words[word] for word in self._ids]
        self._mass = np.exp(unigrams[self._ids].astype(np.float64)).clip(min=1e-300)
        self._fold_case = self._choose_case_folding()
        self._spellings = spellings(vocabulary, fold_case=self._fold_case)
        self._words = [canonical(word, fold_case=self._fold_case) for word in self._originals]
        self._id_of = dict(zip(self._words[::-1], self._ids[::-1].tolist(), strict=True))

    def infer_unit(self) -> Unit:
        """Judges by probability, since a model may list any number of rare symbols."""
        delimiter = self._vocabulary.word_delimiter
        is_token = np.isin(self._ids, self._token_ids())
        is_single = np.array([len(composed(word)) == 1 for word in self._originals])
        if delimiter is None:
            joins_tokens = ~is_token & ~is_single & self._spellable()
            return "word" if self._share(joins_tokens) > _NOT_RARE else "token"
        if self._boundaries().all() or self._share(self._pieces(delimiter)) > _NOT_RARE:
            return "token"
        is_space = np.array([w == delimiter or w.lower() in _SPACE_NAMES for w in self._originals])
        is_name = np.array([_is_name(word) for word in self._originals])
        symbols = self._share(is_token | is_single | is_space | is_name)
        if symbols > 0.8 and self._share(is_space) > _NOT_RARE / 10:
            return "token"
        if self._share([is_unspaced(word[0]) for word in self._originals]) > 0.5:
            if self._share(~is_token & ~is_single) <= _NOT_RARE:
                return "token"
            raise ValueError(
                "The model's words are in a script without spaces, so they can be scored only if "
                f"the acoustic model writes {delimiter!r} between them. If it does, pass "
                '`unit="word"`; if not, use a model of its tokens.'
            )
        if symbols > 1 - _NOT_RARE:
            raise ValueError(
                "The model's words are tokens or single characters, but none is or holds the word "
                f"delimiter {delimiter!r}. Write them as the vocabulary's tokens, delimiter "
                'included, or say what they are with `unit="word"` or `unit="token"`.'
            )
        return "word"

    def token_tables(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns an empty trie, and each class's word id as its bitwise complement."""
        ids = self._token_ids()
        self._check_coverage(np.isin(self._ids, ids), "are not tokens of the vocabulary")
        is_spoken = np.array([bool(text) for text in self._spellings])
        symbols = np.where(is_spoken, ~ids, 0).astype(np.int32)
        return Trie().table(np.zeros(1), np.zeros(1, int)), symbols[:, None]

    def word_tables(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns a trie of the words' characters, and each class's characters.

        The trie's columns are the log of the unigram mass at and below a node, and its word.
        """
        if self._vocabulary.word_delimiter is None:
            raise ValueError(
                "A model of words needs a vocabulary with a `word_delimiter`. For a script "
                'without spaces, use a model of its tokens; if this is one, pass `unit="token"`.'
            )
        usable = self._spellable()
        self._check_coverage(usable, "cannot be spelled with the vocabulary's tokens")
        words = [word for word, keep in zip(self._words, usable, strict=True) if keep]
        trie = Trie()
        ends = trie.add_strings(words)
        mass = np.bincount(ends, self._mass[usable], minlength=len(trie))
        for level in reversed(trie.levels):
            np.add.at(mass, trie.parents(level), mass[level])
        ids = np.full(len(trie), _UNKNOWN)
        ids[ends] = [self._id_of[word] for word in words]
        return trie.table(np.log(mass.clip(max=1)), ids), code_points(self._spellings)

    def _share(self, chosen: Sequence[bool] | np.ndarray) -> float:
        """Of the unigram probability."""
        return self._mass[np.asarray(chosen, bool)].sum() / self._mass.sum()

    def _pieces(self, delimiter: str) -> list[bool]:
        """Which words carry some tokenizer's mark of a word's start, middle or end."""
        marks = (delimiter, SENTENCEPIECE_MARK, "</w>", "@@", "##")
        return [
            word not in marks and (word.startswith(marks) or word.endswith(marks))
            for word in self._originals
        ]

    def _spellable(self) -> np.ndarray:
        # Names such as <unk> lend no letters.
        alphabet = set("".join(text for text in self._spellings if not _is_name(text.strip())))
        return np.array([alphabet.issuperset(word) for word in self._words], bool)

    def _choose_case_folding(self) -> Callable[[str], str]:
        texts = self._vocabulary.texts
        if _cases(self._originals, self._mass) == _cases(texts, np.ones(len(texts))):
            return str
        is_turkic = re.compile("[\N{LATIN SMALL LETTER DOTLESS I}İ]").search
        marked = [bool(is_turkic(word)) for word in self._originals]
        if any(map(is_turkic, texts)) and self._share(marked) > _NOT_RARE:
            return lambda text: composed(text).translate(_TURKIC_CAPITALS).casefold()
        return str.casefold

    def _boundaries(self) -> np.ndarray:
        """Which classes do not run on into their neighbours' text."""
        vocabulary = self._vocabulary
        return np.logical_or(vocabulary.starts_word, vocabulary.ends_word) | np.array(
            [not text for text in vocabulary.texts]
        )

    def _token_ids(self) -> np.ndarray:
        vocabulary = self._vocabulary
        exact = dict(zip(self._originals, self._ids.tolist(), strict=True))
        names = [canonical(token, fold_case=self._fold_case) for token in vocabulary.tokens]
        pairs = zip(vocabulary.tokens, names, strict=True)
        ids = np.array(
            [exact.get(token) or self._id_of.get(name, _UNKNOWN) for token, name in pairs]
        )
        forms = [form for name in _SPACE_NAMES for form in (name, name.upper())]
        spaces = [self._id_of[n] for n in forms if n in self._id_of and n not in names]
        if spaces and vocabulary.word_delimiter in vocabulary.tokens:
            delimiter = vocabulary.tokens.index(vocabulary.word_delimiter)
            ids[delimiter] = ids[delimiter] or spaces[0]
        return ids

    def _check_coverage(self, usable: np.ndarray, problem: str) -> None:
        """Refuses a model that would score nearly everything as unknown."""
        usable = usable | np.array([self._id_of[word] for word in self._words] != self._ids)
        if self._share(usable) > 0.5:
            return
        examples = ", ".join(repr(self._originals[place]) for place in np.flatnonzero(~usable)[:5])
        raise ValueError(
            f"The model does not fit the vocabulary: most of its words, such as {examples}, "
            f"{problem}. Is it for another language, tokenizer or word delimiter?"
        )


def _is_name(text: str) -> bool:
    return len(text) > 2 and text[0] + text[-1] in ("<>", "[]")


def _cases(texts: Sequence[str], weights: np.ndarray) -> tuple[bool, ...]:
    """Whether lower and upper case each occur in more than a stray few of the texts."""
    marks = np.array(
        [(text != text.upper(), text != text.lower()) for text in texts], bool
    ).reshape(-1, 2)
    marks[[_is_name(text) for text in texts]] = False
    shares = weights @ marks
    return tuple(shares > 0.01 * shares.sum())
