"""When two texts differ only in letter case."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jax_ctc._vocabulary.characters import is_name

_DOTLESS_I = "\N{LATIN SMALL LETTER DOTLESS I}"
_TO_TURKIC_SMALL = str.maketrans("Iİ", f"{_DOTLESS_I}i")
_TO_TURKIC_CAPITAL = str.maketrans("i", "İ")
_TO_PLAIN_I = str.maketrans(f"{_DOTLESS_I}İ", "ii")
_has_turkic_i = re.compile(f"[{_DOTLESS_I}İ]").search

_STRAY_CASE = 0.01  # A share of the texts, below which a letter case is taken for a slip.
_STRAY_TURKIC = 0.03  # The same for Turkish words, of which most corpora have a few.


class CaseRule(NamedTuple):
    """How to compare a list of words with a vocabulary's text.

    Attributes:
        fold: The function that the words and the text both go through before they are compared.
        aliases: Other forms in which a word matches, unless the list has them as words.
    """

    fold: Callable[[str], str] = str
    aliases: tuple[Callable[[str], str], ...] = ()


def choose_case_rule(words: Sequence[str], mass: np.ndarray, texts: Sequence[str]) -> CaseRule:
    """Case counts if the words and a vocabulary's texts use it alike.

    `mass` is each word's probability.
    """
    vocabulary_cases = _cases(texts, np.ones(len(texts)))
    if _cases(words, mass) == vocabulary_cases:
        return CaseRule()
    fold = _choose_fold(words, mass, texts)
    if all(vocabulary_cases) and len(set(map(fold, words))) < len(set(words)):
        # Both can tell "US" from "us", so keep those apart.
        return CaseRule(aliases=(fold, str.capitalize, str.upper))
    return CaseRule(fold)


def has_both_cases(texts: Sequence[str]) -> bool:
    return all(_cases(texts, np.ones(len(texts))))


def fold_for_phrases(phrases: Sequence[str], alphabet: str) -> Callable[[str], str]:
    """The fold for phrases, given an alphabet with both cases.

    Case counts if the phrases use both cases too. If they use only one, case is ignored.
    """
    mass = np.ones(len(phrases))
    has_small, has_capitals = _cases(phrases, mass)
    return str if has_small == has_capitals else _choose_fold(phrases, mass, [alphabet])


def caseless(text: str) -> str:
    """The loosest fold: it makes one word of "Maße" and "MASSE", and one letter of every i.

    A capital I is a dotless i in Turkish, and a short text does not say what its language is.
    """
    return text.translate(_TO_PLAIN_I).casefold()


def other_cases(text: str, alphabet: str) -> list[str]:
    """The text in small letters and in capitals. A Turkish alphabet's own rules come first."""
    cases = [text.lower(), small_from_capitals(text), text.upper()]
    if _has_turkic_i(alphabet):
        return [_turkic_lower(text), text.translate(_TO_TURKIC_CAPITAL).upper(), *cases]
    return cases


def small_from_capitals(text: str) -> str:
    """The small letter of each of the text's capitals, so "ss" for "ß"."""
    return "".join(map(str.lower, text.upper()))


def _choose_fold(
    words: Sequence[str], mass: np.ndarray, texts: Sequence[str]
) -> Callable[[str], str]:
    is_turkic = np.array([bool(_has_turkic_i(word)) for word in words])
    are_words_turkic = mass[is_turkic].sum() > _STRAY_TURKIC * mass.sum()
    return _turkic_lower if are_words_turkic and any(map(_has_turkic_i, texts)) else _lower


def _lower(text: str) -> str:
    """Lower case, with one form of sigma. `casefold` would merge "Maße" and "Masse"."""
    return text.lower().replace("ς", "\N{GREEK SMALL LETTER SIGMA}")


def _turkic_lower(text: str) -> str:
    return _lower(unicodedata.normalize("NFC", text).translate(_TO_TURKIC_SMALL))


def _cases(texts: Sequence[str], weights: np.ndarray) -> tuple[bool, ...]:
    """Whether lower and upper case each occur in more than a stray few of the texts."""
    # Capitals commonly keep the small "ß".
    plain = ("" if is_name(text) else text.replace("ß", "") for text in texts)
    marks = np.array([(text != text.upper(), text != text.lower()) for text in plain], bool)
    shares = weights @ marks.reshape(-1, 2)
    return tuple(shares > _STRAY_CASE * shares.sum())
