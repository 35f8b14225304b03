"""Phrases for beam search to favour."""

from __future__ import annotations

import collections
import dataclasses
import unicodedata
from collections.abc import Iterable, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from jax_ctc._lm.class_spellings import (
    BOUNDARY,
    canonical,
    check_vocabulary,
    code_points,
    spellings,
)
from jax_ctc._lm.trie import Trie
from jax_ctc._text.characters import is_unspaced
from jax_ctc._text.vocabulary import Vocabulary

_FINAL_JAMO = frozenset(map(chr, range(0x11A8, 0x1200)))  # They end Korean syllables.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Hotwords:
    """Phrases for `beam_search` to favour, as a pytree of arrays. Build it with `from_phrases`.

    Attributes:
        phrases: An automaton that finds every phrase in a stream of characters.
        spellings: The characters of each class.
        most_words: The number of words in the longest phrase.
        blank_id: The vocabulary's blank.
    """

    phrases: jax.Array
    spellings: jax.Array
    most_words: jax.Array
    blank_id: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def from_phrases(cls, phrases: Iterable[str], vocabulary: Vocabulary) -> Hotwords:
        """Prepares phrases for `beam_search`.

        Each time a phrase occurs in a hypothesis, its score gains `hotword_bonus` for each of the
        phrase's words. Only whole words match, however tokens divide them. In a script without
        spaces a phrase matches anywhere, whether or not the vocabulary has a delimiter.

        Args:
            phrases: Words or phrases, in the vocabulary's letter case. There may be none.
            vocabulary: The text of the acoustic model's classes.

        Raises:
            ValueError: If a phrase is blank, or the vocabulary cannot spell it.

        Example:
            >>> from jax_ctc import beam_search
            >>> vocabulary = Vocabulary("-|ackt")
            >>> logits = 9.0 * np.eye(6)[[3, 2, 5]]
            >>> logits[0, 4] = 7.0
            >>> vocabulary.decode(beam_search(logits))
            ['cat']
            >>> hotwords = Hotwords.from_phrases(["kat"], vocabulary)
            >>> vocabulary.decode(beam_search(logits, hotwords=hotwords))
            ['kat']
        """
        check_vocabulary(vocabulary)
        if isinstance(phrases, str):
            raise TypeError(f"`phrases` must be a list of strings; pass [{phrases!r}].")
        if isinstance(phrases, Mapping):
            raise TypeError("`phrases` cannot have weights; they all earn `hotword_bonus`.")
        phrases = list(phrases)
        vocabulary.encode(phrases)  # Names any character that no token spells.
        if not all(phrase.split() for phrase in phrases):
            raise ValueError("`phrases` holds a phrase with no words.")

        mark = "" if vocabulary.word_delimiter is None else BOUNDARY
        texts = [text.replace(BOUNDARY, mark) for text in spellings(vocabulary)]
        tokens_are_words = all(text[0] == text[-1] == BOUNDARY for text in texts if text)

        def spelled(words: list[str]) -> str:
            ends = words[0][0], words[-1][-1]
            before, after = ("" if is_unspaced(c) and not tokens_are_words else mark for c in ends)
            return canonical(before + mark.join(words) + after)

        word_counts = {
            spelled(words): len(words) if mark else 1 for words in map(str.split, phrases)
        }
        return cls(
            phrases=jnp.asarray(_automaton(_on_whole_characters(word_counts, set("".join(texts))))),
            spellings=jnp.asarray(code_points(texts)),
            most_words=jnp.float32(max(word_counts.values(), default=0)),
            blank_id=vocabulary.blank_id,
        )


def _on_whole_characters(rewards: dict[str, int], alphabet: set[str]) -> dict[str, int]:
    """Takes a reward back if the phrase's last character turns out to be part of another."""
    accents = [c for c in alphabet if unicodedata.category(c) == "Mn" or c in _FINAL_JAMO]
    totals = collections.Counter(rewards)
    for text, reward in rewards.items():
        if not text.endswith(BOUNDARY):
            totals.subtract({text + accent: reward for accent in accents})
    return totals


def _automaton(rewards: dict[str, int]) -> np.ndarray:
    """Returns an Aho-Corasick automaton in the form of a back-off model.

    A phrase's reward is advanced character by character, after any leading boundary, so that the
    beam keeps it while it is incomplete. Backing off takes the advance back.
    """
    trie = Trie()
    ends = trie.add_strings(list(rewards))
    suffixes = trie.suffixes()
    earned, rate, letters, advanced, scores = np.zeros((5, len(trie)))
    earned[ends] = list(rewards.values())
    rate_if_ending = np.zeros(len(trie))
    rate_if_ending[ends] = [reward / len(text.lstrip(BOUNDARY)) for text, reward in rewards.items()]
    for level in reversed(trie.levels):
        np.maximum.at(rate, trie.parents(level), np.maximum(rate, rate_if_ending)[level])
    for depth, level in enumerate(trie.levels):
        counts = (depth > 0) | (trie.symbols(level) != ord(BOUNDARY))
        letters[level] = letters[trie.parents(level)] + counts
        earned[level] += earned[suffixes[level]]
        advanced[level] = rate[level] * letters[level]
        scores[level] = earned[level] + advanced[level] - advanced[trie.parents(level)]
    return trie.table(scores, advanced[suffixes] - advanced, suffixes)
