"""Rewrites ordinary text as a vocabulary's classes would write it, if it were read aloud."""

import functools
import re
import unicodedata

from jax_ctc._vocabulary.characters import APOSTROPHES, is_combining, is_name, is_punctuation
from jax_ctc._vocabulary.words.boundaries import BOUNDARY
from jax_ctc._vocabulary.words.equivalence import Fold, composed, is_silent, look_alikes
from jax_ctc._vocabulary.words.letter_case import other_cases
from jax_ctc._vocabulary.words.rules import WordRules

# The limit keeps the search short in a long text whose quotes never close.
_SINGLE_QUOTED = re.compile(rf"['\u2018](?<!\w.)(\S.{{0,1000}}?)(?<=\S)[{APOSTROPHES}](?!\w)")
_LAST_SIGMA = re.compile(r"(?<=\w)\N{GREEK SMALL LETTER SIGMA}(?![\w'\u2019])")


def without_single_quotes(sentence: str) -> str:
    """Removes pairs of single quotes. An unpaired apostrophe stays, as in "cats'"."""
    return _SINGLE_QUOTED.sub(r"\1", sentence)


class Respeller:
    """Replaces each character that no class writes with another letter case or a plainer form.

    A mark that is not read out becomes a space or nothing. Any other such character stays.
    """

    def __init__(self, rules: WordRules, fold: Fold) -> None:
        """`fold` is that of the text's `CaseRule`."""
        self._fold, self._has_bytes = fold, rules.alphabet().has_bytes
        self._canonical = rules.alphabet().canonical
        self._letters = set(self._canonical("".join(rules.letters)))
        self._names = {piece.text for piece in rules.pieces if is_name(piece.text)}
        self._respell = functools.cache(self._replacement)

    def can_write(self, character: str) -> bool:
        return self._has_bytes or self._has_letters(character)

    def written(self, word: str) -> str:
        """One of `WordRules.split`'s words, with the punctuation that the classes have."""
        if word in self._names:
            return word
        return self._with_final_sigma("".join(map(self._respell, composed(word))))

    def bare_words(self, word: str) -> list[str]:
        """What a model of words looks up for one of `WordRules.split`'s words, in one form each."""
        if word in self._names:
            return [word]
        text = self.written(word)
        if not text.isalnum():
            text = "".join(BOUNDARY if is_punctuation(c) else c for c in text)
        text = self._with_final_sigma(composed(self._fold(text)))
        return [part for part in text.split() if part.strip(APOSTROPHES)]

    def _with_final_sigma(self, text: str) -> str:
        """Sigma has one capital, so a change of case loses the form that ends a word."""
        return _LAST_SIGMA.sub("ς", text) if "ς" in self._letters else text

    def _has_letters(self, text: str) -> bool:
        return self._letters.issuperset(self._canonical(text))

    def _replacement(self, character: str) -> str:
        plainer = look_alikes(character)
        is_apostrophe = "'" in (character, *plainer)
        forms = [character, *APOSTROPHES] if is_apostrophe else [character]
        if not self._has_bytes:  # Bytes spell every accent.
            forms += plainer
        for form in forms:
            # The fold of "I" tells `other_cases` whether the text is Turkish.
            for cased in (form, *other_cases(form, alphabet=self._fold("I"))):
                if self._has_letters(cased):
                    return cased
        is_invisible = unicodedata.category(character) == "Cf" and character != "\u200b"
        if is_invisible or (not self._has_bytes and (is_apostrophe or is_combining(character))):
            return ""
        return BOUNDARY if is_silent(character) else character
