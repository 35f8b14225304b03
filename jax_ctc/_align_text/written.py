"""Splits a written text into words, and those into the parts that are looked for in speech."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from jax_ctc._align_text.letters import TokenLetters, plain_letters
from jax_ctc._vocabulary import is_combining, is_silent, split_by_script

Ways = str | Iterable[str] | None
Spoken = Mapping[str, Ways] | Callable[[str], Ways]

_DIGITS_IN_A_BREATH = 3  # A reader may pause between such groups, as between words.
_LETTERS_PER_SYMBOL = 7  # As in "7" or "%".
_LETTERS_PER_FOREIGN_LETTER = 2
# Anything in brackets, or a speaker's mark at the start: up to three words and a colon, or ">>".
_OPENING, _CLOSING, _WIDE_COLON = r"\[(<\uff08\u3010", r"\])>\uff09\u3011", r"\uff1a"
_NOTE = re.compile(
    rf"[{_OPENING}][^{_OPENING}{_CLOSING}]*[{_CLOSING}]"
    rf"|^\s*(\S+\s+){{0,2}}[^\s:{_WIDE_COLON}]+(:\s|{_WIDE_COLON})"
    r"|^\s*>+"
)
# A lone L, C, D or M is far more often an initial than a numeral.
_ROMAN_NUMERAL = re.compile(
    r"(?=..|[IVX])M{0,3}(CM|CD|D?C{0,3})(XC|XL|L?X{0,3})(IX|IV|V?I{0,3})"
    r"|[\u2160-\u217f]+"  # Unicode's own characters for them.
)
_POSSESSIVE = re.compile(r"['\u2019][sS]$")
_PRONOUN = re.compile(r"\W*I\s+\w")  # An "I" that another word follows is no numeral.


class Pronunciation(NamedTuple):
    """How part of a word may sound.

    Attributes:
        spellings: The plain letters of each way to say it that the model can write.
        unknown_letters: For a part whose spelling does not show how it sounds, such as a number,
            about how many letters it takes at most when it is read out. For any other part, 0.
    """

    spellings: tuple[str, ...]
    unknown_letters: int = 0

    @property
    def letters(self) -> str:
        return self.spellings[0].replace(" ", "") if self.spellings else ""


class Part(NamedTuple):
    """Most words are one part. "Re-record" and "3D" are two, and a dash is none."""

    sentence: int
    word: int  # Within its sentence.
    pronunciation: Pronunciation
    is_note: bool  # Whether it is in brackets or names a speaker, and so is probably unsaid.

    @property
    def size(self) -> int:
        """About how many letters it takes to say."""
        return len(self.pronunciation.letters) + self.pronunciation.unknown_letters


def written_words(text: str) -> list[str]:
    """Splits a text at white space. In a script without spaces, each character is a word."""
    return split_by_script(text, "start")  # As among word pieces, punctuation joins a character.


def parts_of(sentences: Sequence[str], tokens: TokenLetters, spoken: Spoken | None) -> list[Part]:
    """Splits sentences into parts. Raises ValueError if the tokens can spell none of them."""
    pronounce = functools.cache(_Lexicon(tokens, spoken).pronounce)
    parts = []
    for index, sentence in enumerate(sentences):
        in_notes = {x for note in _NOTE.finditer(sentence) for x in range(*note.span())}
        places = itertools.count()
        for chunk in re.finditer(r"\S+", sentence):
            offset = chunk.start()
            for size, word in pronounce(chunk.group(), bool(_PRONOUN.match(sentence, offset))):
                place, is_note = next(places), offset + size // 2 in in_notes
                parts += [Part(index, place, pronunciation, is_note) for pronunciation in word]
                offset += size
    if not any(part.pronunciation.spellings for part in parts):
        for text in " ".join(sentences).split():
            if any(map(str.isalpha, text)):
                raise ValueError(
                    f"The vocabulary can spell no word of the text, which starts with {text!r}. Is "
                    "the model for another language? If it writes phonemes, give those in `spoken`."
                )
    return parts


class _Lexicon:
    def __init__(self, tokens: TokenLetters, spoken: Spoken | None) -> None:
        self._tokens, self._spoken = tokens, spoken

    def pronounce(self, text: str, is_pronoun: bool) -> list[tuple[int, list[Pronunciation]]]:
        """The length and the parts of each word of a text that has no white space."""
        words = written_words(text)
        ways_of_words = list(map(self._given_ways, words))
        if len(words) > 1 and (ways := self._given_ways(text)):
            one_by_one = "".join(given[0] for given in ways_of_words if given)
            if _joined_letters(one_by_one) != _joined_letters(ways[0]):
                # These characters sound different together, so each gets a share of that.
                shares = (self._divide(way, len(words)) for way in ways)
                ways_of_words = list(map(list, zip(*shares, strict=True)))
        return [
            (len(word), self._of_ways(word, ways) if ways else self._of_word(word, is_pronoun))
            for word, ways in zip(words, ways_of_words, strict=True)
        ]

    def _divide(self, way: str, count: int) -> list[str]:
        """Cuts a way of saying several words into a piece for each, at its spaces if it can."""
        runs = plain_letters(way).split()
        by_runs = len(runs) >= count or self._tokens.are_whole_words
        units, joiner = (runs, " ") if by_runs else (list("".join(runs)), "")
        edges = [math.ceil(len(units) * index / count) for index in range(count + 1)]
        return [joiner.join(units[start:end]) for start, end in itertools.pairwise(edges)]

    def _given_ways(self, word: str) -> list[str]:
        if self._spoken is None:
            return []
        look_up = self._spoken.get if isinstance(self._spoken, Mapping) else self._spoken
        bare = _without_punctuation(word)
        keys = dict.fromkeys(filter(None, [word, bare, bare.lower()]))
        found = next(filter(None, map(look_up, keys)), ())
        ways = [found] if isinstance(found, str) or not isinstance(found, Iterable) else list(found)
        for way in ways:
            if not isinstance(way, str):
                raise TypeError(f"`spoken` must give strings, but gives {way!r} for {word!r}.")
            # A function, such as a romaniser, also sees numbers and dashes, and passes them on.
            if isinstance(self._spoken, Mapping) and way not in keys and not self._can_spell(way):
                raise ValueError(
                    f"`spoken` gives {way!r} for {word!r}, but the vocabulary cannot spell that."
                )
        return ways

    def _can_spell(self, way: str) -> bool:
        runs = plain_letters(way).split()
        return bool(runs) and all(map(self._tokens.can_spell, runs))

    def _of_ways(self, word: str, ways: list[str]) -> list[Pronunciation]:
        spelled = [" ".join(plain_letters(way).split()) for way in ways if self._can_spell(way)]
        # A romaniser passes a number on unchanged. But digits that the word itself lacks are marks
        # of stress or tone.
        passes_number_on = len(ways) == 1 and _has_digit(word) and _has_digit(ways[0])
        if not spelled or passes_number_on:
            return self._of_letters(ways[0])
        return [Pronunciation(tuple(spelled))]

    def _of_word(self, word: str, is_pronoun: bool) -> list[Pronunciation]:
        parts, bare = self._of_letters(word), _POSSESSIVE.sub("", _without_punctuation(word))
        if is_pronoun or not _ROMAN_NUMERAL.fullmatch(bare):
            return parts
        digits = min(len(bare), _DIGITS_IN_A_BREATH)
        return [parts[0]._replace(unknown_letters=_LETTERS_PER_SYMBOL * digits)]

    def _of_letters(self, text: str) -> list[Pronunciation]:
        parts = []
        for run in plain_letters(text).split():
            if self._tokens.are_whole_words and not run.isdigit():
                parts.append(self._of_run(run))
                continue
            for (is_letter, _), group in itertools.groupby(run, self._kind):
                letters = "".join(group)
                step = len(letters) if is_letter else _DIGITS_IN_A_BREATH
                starts = range(0, len(letters), step)
                parts += [self._of_run(letters[start : start + step]) for start in starts]
        return parts

    def _kind(self, character: str) -> tuple[bool, bool]:
        return _is_letter(character), self._tokens.can_spell(character)

    def _of_run(self, run: str) -> Pronunciation:
        spellings = (run,) if self._tokens.can_spell(run) else ()
        if spellings and self._tokens.are_whole_words and not run.isdigit():  # Such as "AH0".
            return Pronunciation(spellings)
        if not all(map(_is_letter, run)):  # Even a model that has digits may write the words.
            return Pronunciation(spellings, _LETTERS_PER_SYMBOL * len(run))
        return Pronunciation(spellings, 0 if spellings else _LETTERS_PER_FOREIGN_LETTER * len(run))


def _is_letter(character: str) -> bool:
    return character.isalpha() or is_combining(character)


def _joined_letters(text: str) -> str:
    return plain_letters(text).replace(" ", "")


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _without_punctuation(word: str) -> str:
    return word.strip("".join(filter(is_silent, word)))
