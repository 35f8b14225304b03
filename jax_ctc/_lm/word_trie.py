"""Builds the trie of a model's words, in which the kernels follow what the classes spell."""

import collections
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jax_ctc._lm.trie import Trie, code_points
from jax_ctc._vocabulary import (
    BOUNDARY,
    Alphabet,
    is_name,
    is_opening_mark,
    is_punctuation,
    single_quotes,
)

UNKNOWN = 0

_NO_WORD = -1  # kNoWord in core/text_scorer.h.
_FIRST_PUNCTUATION = 0x100000  # Spellings::kFirstPunctuation there.


class Entry(NamedTuple):
    """One way to spell a word. Of entries with the same text, the first counts."""

    text: str
    word: int
    mass: float


def word_tables(entries: list[Entry], alphabet: Alphabet) -> tuple[np.ndarray, np.ndarray]:
    """Returns a trie of the words' symbols, and each class's symbols.

    The trie's columns are the log of the unigram mass at and below a node, and its word.
    """
    roles = _punctuation_roles(entries, alphabet.texts)

    def symbols(text: str) -> str:
        if roles.keys().isdisjoint(text) or is_name(text.strip(BOUNDARY)):
            return alphabet.symbols(text)
        return "".join(roles.get(c) or alphabet.symbols(c) for c in text)

    # A word with a mark that always ends words cannot be reached.
    separating = {mark for mark, role in roles.items() if BOUNDARY in role}
    entries = [
        e for e in entries if separating.isdisjoint(e.text) or len(e.text) == 1 or is_name(e.text)
    ]
    strings = [symbols(entry.text).strip(BOUNDARY) for entry in entries]
    ids = np.array([entry.word for entry in entries])
    masses = np.array([entry.mass for entry in entries])
    if alphabet.writes_single_quotes:  # Otherwise "cats'" is a word of its own, as in KenLM.
        strings, ids, masses = _with_single_quotes(strings, ids, masses, alphabet)
    trie = Trie()
    ends = trie.add_strings(strings)
    mass = np.bincount(ends, masses, minlength=len(trie))
    for level in reversed(trie.levels):
        np.add.at(mass, trie.parents(level), mass[level])
    words = np.full(len(trie), UNKNOWN)
    words[0] = _NO_WORD
    words[ends[::-1]] = ids[::-1]
    # "cat-" is on the way to "cat-like", but if the word ends there it was "cat".
    for level in trie.levels:
        trails = (trie.symbols(level) >= _FIRST_PUNCTUATION) & (words[level] == UNKNOWN)
        words[level] = np.where(trails, words[trie.parents(level)], words[level])
    table = trie.table(np.log(mass.clip(1e-300, 1)), words)
    return table, code_points(list(map(symbols, alphabet.texts)))


def _with_single_quotes(
    strings: list[str], ids: np.ndarray, masses: np.ndarray, alphabet: Alphabet
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Adds each word within quotes, and the quotes alone. The model's own words stay first."""
    strings, ids, masses = [*strings, ""], np.append(ids, _NO_WORD), np.append(masses, 0)
    quotes = [
        (alphabet.symbols(opening), alphabet.symbols(closing))
        for opening, closing in single_quotes(alphabet.apostrophes)
    ]
    quoted = [opening + string + closing for opening, closing in quotes for string in strings]
    # A closing quote makes a word no more probable than it was on the way there.
    weighed = [np.zeros_like(masses) if closing else masses for _, closing in quotes]
    return quoted, np.tile(ids, len(quotes)), np.concatenate(weighed)


def _punctuation_roles(entries: Iterable[Entry], texts: Iterable[str]) -> dict[str, str]:
    """The symbols for each of the vocabulary's punctuation marks, by how the model uses it.

    A mark that occurs inside some of the model's words, such as a hyphen, continues a word if the
    model has such a word, and otherwise ends it. Any other mark always ends a word, and is scored
    only if the model has it as a word of its own.
    """
    marks = {c for text in texts if not is_name(text.strip()) for c in text if is_punctuation(c)}
    alone: dict[str, float] = collections.defaultdict(float)
    within: dict[str, float] = collections.defaultdict(float)
    if not marks:
        return {}
    for text, _, mass in entries:
        for mark in marks.intersection(text):
            (alone if text == mark else within)[mark] += mass
    roles = {}
    for place, mark in enumerate(sorted(marks)):
        symbol = chr(_FIRST_PUNCTUATION + place)
        # As a word's first symbol, a mark makes it unknown unless the model has just that form.
        # So a few stray words with an opening quote must not decide how quotes are read.
        opens = is_opening_mark(mark)
        if within[mark] > (max(alone[mark], 1e-3) if opens else 0):
            roles[mark] = symbol
        else:
            roles[mark] = BOUNDARY + symbol + BOUNDARY if alone[mark] else BOUNDARY
    return roles
