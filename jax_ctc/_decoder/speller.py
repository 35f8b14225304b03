"""Turns the search's tokens into text and timed words."""

import math
import numbers
from typing import Any

import numpy as np

from jax_ctc._results import Hypotheses
from jax_ctc._vocabulary import TimedLabels, Vocabulary, Word, word_rules

Token = tuple[int, int, int, float]  # Its label, start, end and confidence.
_MOST_FRAMES = 2**31  # No stream is longer, so a longer pause is the same as none.


def tokens_of(result: Hypotheses, rank: int) -> list[Token]:
    place = rank, slice(result.lengths.item(rank))
    labels, starts = result.labels[place].tolist(), result.starts[place].tolist()
    ends, confidences = result.ends[place].tolist(), result.confidences[place].tolist()
    return list(zip(labels, starts, ends, confidences, strict=True))


def pause_in_frames(pause: Any, seconds_per_frame: float | None) -> int | None:
    """The fewest whole frames that last as long as a decoder's `pause`."""
    if pause is None:
        return None
    if not isinstance(pause, numbers.Real) or isinstance(pause, bool):
        raise TypeError(f"`pause` must be a number or None, but is {pause!r}.")
    if not float(pause) > 0:
        raise ValueError(f"`pause` is {pause}, but must be positive, or None for no pauses.")
    if seconds_per_frame is None and float(pause) < 1:
        raise ValueError(
            f"`pause` is {pause}, which is under one frame. To give it in seconds, pass "
            "`seconds_per_frame` too."
        )
    # In floats, 0.56 / 0.08 is just over 7.
    frames = float(pause) / (seconds_per_frame or 1) * (1 - 1e-6)
    return math.ceil(frames) if frames < _MOST_FRAMES else None


class Speller:
    """How one decoder writes tokens. A gap of `pause` frames between two of them ends a word."""

    def __init__(
        self, vocabulary: Vocabulary, seconds_per_frame: float | None, pause: int | None
    ) -> None:
        self._vocabulary, self._seconds_per_frame = vocabulary, seconds_per_frame
        self.rules, self.pause = word_rules(vocabulary), pause

    def __reduce__(self) -> tuple[Any, ...]:
        """The rules hold caches, which do not pickle."""
        return Speller, (self._vocabulary, self._seconds_per_frame, self.pause)

    def word_break(self, time: int) -> Token:
        return self.rules.word_break, time, time, 0.0

    def with_breaks(self, tokens: list[Token], previous_end: int = 0) -> list[Token]:
        """Adds a word break at each pause, which the search marks with no label."""
        if self.pause is None:
            return tokens
        broken = []
        for token in tokens:
            _, start, end, _ = token
            if start - previous_end >= self.pause:
                broken.append(self.word_break(previous_end))
            broken.append(token)
            previous_end = end
        return broken

    def text(self, tokens: list[Token]) -> str:
        return self.rules.text([label for label, _, _, _ in tokens])

    def words(self, tokens: list[Token]) -> list[Word]:
        if not tokens:
            return []
        return self._timed_words(TimedLabels(*map(np.array, zip(*tokens, strict=True))))

    # `text` and `words` for one hypothesis of a whole clip. Without pauses, these two skip the list
    # of tokens, which is faster.

    def text_of(self, result: Hypotheses, rank: int) -> str:
        if self.pause is not None:
            return self.text(self.with_breaks(tokens_of(result, rank)))
        return self.rules.text(result.labels[rank, : result.lengths.item(rank)].tolist())

    def words_of(self, result: Hypotheses, rank: int) -> list[Word]:
        if self.pause is not None:
            return self.words(self.with_breaks(tokens_of(result, rank)))
        fields = result.labels, result.starts, result.ends, result.confidences
        length = result.lengths.item(rank)
        return self._timed_words(TimedLabels(*(np.asarray(x)[rank, :length] for x in fields)))

    def _timed_words(self, row: TimedLabels) -> list[Word]:
        (words,) = self.rules.timed_words(row, self._seconds_per_frame)
        return words
