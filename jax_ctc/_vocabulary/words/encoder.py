"""Spells words with the fewest tokens, or explains why it cannot be done."""

import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence

from jax_ctc._vocabulary import characters
from jax_ctc._vocabulary.characters import byte_by_byte, to_bytes
from jax_ctc._vocabulary.pieces import Layout, Piece, has_bare_ideographs
from jax_ctc._vocabulary.words.equivalence import composed, decomposed, look_alikes, mark_orders
from jax_ctc._vocabulary.words.token_trie import TokenTrie

_SCRIPT_RUNS = re.compile(f"[{characters.UNSPACED}]+|[^{characters.UNSPACED}]+")


class Encoder:
    """Spells words with the pieces of some classes. Of two equal pieces, the first is taken.

    Attributes:
        between_words: The labels that go between two words.
    """

    def __init__(
        self, pieces: dict[int, Piece], layout: Layout, lone_delimiter: int | None
    ) -> None:
        self._pieces, self._layout = pieces, layout
        self._has_bare_ideographs = has_bare_ideographs(pieces.values(), layout)
        self._has_marks = layout in ("start", "end")
        self._prefix = " " if layout == "start" else ""
        self._suffix = " " if layout == "end" else ""
        delimiters = [] if lone_delimiter is None else [lone_delimiter]
        self.between_words = delimiters if layout == "between" else []
        if self._has_marks:
            spellings = [(piece.spelling, label) for label, piece in pieces.items()]
            self._marked = _trie_of_bytes([(" ", label) for label in delimiters] + spellings)
        else:
            self._marked = self._unmarked

    @functools.cached_property
    def _unmarked(self) -> TokenTrie:
        return _trie_of_bytes([(piece.text, label) for label, piece in self._pieces.items()])

    def spell(self, word: str, first: bool = False, last: bool = False) -> list[int] | None:
        """The labels of a word, which may be the first or the last of its text."""
        has_unspaced = characters.has_unspaced(word)
        labels = None
        if not (has_unspaced and self._has_bare_ideographs):
            labels = self._spell_run(word, may_lack_mark=first if self._prefix else last)
        if labels is None and has_unspaced and self._has_marks:
            return self._spell_each_script(word)
        return labels

    def _spell_each_script(self, word: str) -> list[int] | None:
        """Next to a script without spaces, a word may start or end with no space to show it."""
        runs = _SCRIPT_RUNS.findall(word)
        run_beside_space = 0 if self._prefix else len(runs) - 1
        labels: list[int] = []
        for place, run in enumerate(runs):
            if characters.is_unspaced(run) and self._has_bare_ideographs:
                found = _shortest_split(self._unmarked, run)
            else:
                is_spaced_word = run[0].isalnum() and not characters.is_unspaced(run)
                prefer_mark = place == run_beside_space or is_spaced_word
                found = self._spell_run(run, may_lack_mark=True, prefer_mark=prefer_mark)
            if found is None:
                return None
            labels += found
        return labels

    def _spell_run(
        self, run: str, may_lack_mark: bool, prefer_mark: bool = True
    ) -> list[int] | None:
        forms = [self._prefix + run + self._suffix]
        if may_lack_mark:
            forms = [*forms, run] if prefer_mark else [run, *forms]
        for form in forms:
            labels = _shortest_split(self._marked, form)
            if labels and (self._layout != "token" or _is_one_token(labels, run)):
                return labels
        return None

    def why_not(self, word: str, blank_token: str) -> str:
        word = composed(word)
        if self._layout == "token":
            reason = f"{word!r} is not a token, and in this vocabulary each word must be one."
            return reason + self._case_hint(word)
        place = self._first_unspelled(word)
        character = word[place]
        name = unicodedata.name(character, f"U+{ord(character):04X}")
        reason = (
            f"no token spells {character!r} ({name}) in {word[max(place - 20, 0) : place + 20]!r}."
        )
        if character == blank_token:
            return f"{reason} It stands for the blank."
        if character.upper() != character.lower() and (hint := self._case_hint(word[: place + 1])):
            return reason + hint
        for other in look_alikes(character):
            if self.spell(word[:place] + other, last=True):
                return f"{reason} Write {other!r} in its place."
        if place > 0 and self.spell(word[place:]):
            return f"{reason} Tokens have it only at the start of a word: put a space before it."
        if place == 0 and self._prefix and _spelled_start(self._marked, word):
            return f"{reason} Some tokens have it, but none can start a word with it."
        return f"{reason} Remove it, or write it out as it is spoken."

    def _case_hint(self, word: str) -> str:
        for change in (str.upper, str.lower):
            if self.spell(change(word), last=True):
                return f" Only the letter case differs: use `text.{change.__name__}()`."
        return ""

    def _first_unspelled(self, word: str) -> int:
        """The place of the first character of a composed word that no split of it gets past."""
        tokens, prefix = self._marked, self._prefix
        if self._has_bare_ideographs and characters.has_unspaced(word):
            tokens, prefix = self._unmarked, ""
        furthest = 0
        for form in (word, decomposed(word)):
            spelled = composed(_spelled_start(tokens, prefix + form).removeprefix(prefix))
            # A letter whose accent is not spelled differs from the word's, and so does not count.
            while not word.startswith(spelled):
                spelled = spelled[:-1]
            furthest = max(furthest, len(spelled))
        return min(furthest, len(word) - 1)


def _trie_of_bytes(texts: Sequence[tuple[str, int]]) -> TokenTrie:
    """Some characters never compose, so a word may need a token in each of its two forms."""
    accented = [(decomposed(text), label) for text, label in texts if not text.isascii()]
    return TokenTrie.of((byte_by_byte(text), label) for text, label in [*texts, *accented])


def _shortest_split(tokens: TokenTrie, text: str) -> list[int] | None:
    for form in _equivalents(text):
        if labels := tokens.shortest_split(byte_by_byte(form)):
            return labels
    return None


def _spelled_start(tokens: TokenTrie, text: str) -> str:
    return to_bytes(text)[: tokens.reach(byte_by_byte(text))].decode(errors="ignore")


def _is_one_token(labels: list[int], word: str) -> bool:
    """The byte pieces of one character count as one."""
    return len(labels) == 1 or (len(composed(word)) == 1 and len(labels) == len(to_bytes(word)))


def _equivalents(text: str) -> Iterator[str]:
    """The text as it was typed, and then the other ways to write its accents."""
    yield text
    if not text.isascii():
        yield composed(text)
        yield from mark_orders(text)
