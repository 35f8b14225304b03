"""Phrases for beam search to favour."""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jax_ctc._lm.host_pytree import HostPytree, register_host_pytree
from jax_ctc._lm.model_file import exportable_model
from jax_ctc._lm.phrase_automaton import phrase_automaton
from jax_ctc._lm.trie import code_points
from jax_ctc._vocabulary import (
    Alphabet,
    Vocabulary,
    check_vocabulary,
    word_rules,
)


@exportable_model
@register_host_pytree
@dataclasses.dataclass(frozen=True, eq=False)
class Hotwords(HostPytree):
    """Phrases for `beam_search` to favour, as a pytree of arrays. Build it with `from_phrases`.

    Its arrays are tables for the kernels, and their layout may change between versions. They stay
    on the host until they are first passed to JAX. See docs/beam-search.md#hotwords.

    Attributes:
        blank_id: The vocabulary's blank.
        vocabulary: The vocabulary that it was built for.
    """

    phrases: Any  # An automaton that finds every phrase in a stream of symbols.
    spellings: Any  # The symbols of each class.
    # These three are in units of `hotword_bonus`, and at least 0.
    stakes: Any  # For each class, the largest reward of any phrase that contains it.
    most_earned: Any  # The largest reward of any phrase.
    most_lost: Any  # The largest penalty of any phrase with a negative weight.
    blank_id: int = dataclasses.field(metadata={"static": True})
    vocabulary: Vocabulary = dataclasses.field(metadata={"static": True})

    def __repr__(self) -> str:
        return f"Hotwords(blank_id={self.blank_id})"

    @classmethod
    def from_phrases(
        cls, phrases: Iterable[str] | Mapping[str, float], vocabulary: Vocabulary
    ) -> Hotwords:
        """Prepares phrases for `beam_search`.

        Each time a phrase occurs in a hypothesis, its score gains `hotword_bonus` for each of the
        phrase's words. Only whole words match: "cat" is found in "cat." but not in "cats". It does
        not matter how the words are split into tokens. In a script without spaces, or if the
        vocabulary has no delimiter, a phrase matches anywhere.

        Args:
            phrases: A list of words or phrases, which may be empty, or a mapping from each phrase
                to its weight. The weight multiplies the phrase's bonus, and is 1 in a list. A
                negative weight suppresses the phrase. Letter case is ignored, unless the vocabulary
                has both cases and the phrases use both.
            vocabulary: The acoustic model's `Vocabulary`.

        Raises:
            ValueError: If a phrase has no words, or the vocabulary cannot spell it.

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
        weights = dict(phrases) if isinstance(phrases, Mapping) else dict.fromkeys(phrases, 1.0)
        rules = word_rules(vocabulary)
        texts = list(map(rules.as_written, weights))
        alphabet = rules.alphabet_for(texts)
        classes = _classes_of(alphabet)
        rewards: dict[str, float] = {}
        plainly_written: dict[str, float] = {}
        corrections: dict[str, float] = {}
        for text, (phrase, weight) in zip(texts, weights.items(), strict=True):
            if not text:
                raise ValueError("`phrases` holds a phrase with no words.")
            if not isinstance(weight, int | float | np.number) or not math.isfinite(weight):
                raise ValueError(f"The weight of {phrase!r} is {weight!r}, not a finite number.")
            words = 1 if rules.layout == "unspaced" else len(rules.split(phrase))
            # If no boundary has to follow the phrase, an accent may still change its last
            # character. The reward is then taken back.
            accents = [] if alphabet.needs_boundary(text[-1]) else alphabet.accents
            reward, occurrences = float(weight) * words, alphabet.occurrences(text)
            plainly_written[alphabet.symbols(occurrences[0])] = reward
            for occurrence in occurrences:
                rewards[alphabet.symbols(occurrence)] = reward
                for accent in accents:
                    longer = alphabet.with_boundaries(occurrence + accent)
                    corrections[alphabet.symbols(longer)] = -reward
        totals = {
            text: rewards.get(text, 0.0) + corrections.get(text, 0.0)
            for text in rewards | corrections
        }
        return cls(
            phrases=phrase_automaton(totals),
            spellings=classes.spellings,
            stakes=classes.stakes(plainly_written),
            most_earned=np.array(max([0, *rewards.values()]), np.float32),
            most_lost=np.array(-min([0, *rewards.values()]), np.float32),
            blank_id=vocabulary.blank_id,
            vocabulary=vocabulary,
        )


class _Classes:
    """A vocabulary's classes, indexed for hotwords. It is too slow to build for each request.

    Attributes:
        spellings: The symbols of each class.
    """

    def __init__(self, alphabet: Alphabet) -> None:
        texts = list(map(alphabet.symbols, alphabet.bare_word_texts))
        self.spellings = code_points(texts)
        self._by_text = collections.defaultdict(list)
        for label, text in enumerate(texts):
            self._by_text[text].append(label)
        self._beginnings = {text[:end] for text in self._by_text for end in range(1, len(text) + 1)}

    def stakes(self, rewards: dict[str, float]) -> np.ndarray:
        """For each class, the largest of the rewards for the strings that hold its text, or 0."""
        by_part: dict[str, float] = {}
        for text in sorted(rewards, key=rewards.__getitem__):
            for start in range(len(text)):
                end = start + 1
                while end <= len(text) and (part := text[start:end]) in self._beginnings:
                    by_part[part] = rewards[text]
                    end += 1
        stakes = np.zeros(len(self.spellings), np.float32)
        for part, reward in by_part.items():
            for label in self._by_text.get(part, ()):
                stakes[label] = max(reward, 0)
        return stakes


_classes_of = functools.lru_cache(maxsize=16)(_Classes)
