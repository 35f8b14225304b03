"""Finds speech that the greedy path missed.

A *murmur* is a frame in which the blank won, but with a low probability. Beside a badly heard word,
murmurs usually mean that the word goes on.
"""

import math

import numpy as np

from jax_ctc._align_text.heard import FULL_PAUSE, SPACE, Heard

_MOST_BLANK_PROBABILITY = 0.7
_LONGEST_MURMUR = 20  # In letter durations.


class Murmurs:
    """Extends a heard letter's frames over the murmurs beside it, at most halfway to the next."""

    def __init__(self, logits: np.ndarray, blank_id: int, heard: Heard) -> None:
        self._logits, self._blank_id, self._heard = logits, blank_id, heard
        self._longest = math.ceil(_LONGEST_MURMUR * heard.frames_per_letter)

    def start_before(self, symbol: int) -> float:
        heard, start = self._heard, float(self._heard.starts[symbol])
        other = symbol - 2 if heard.symbols[symbol - 1] == SPACE else symbol - 1
        room = (start - heard.ends[other]) / 2 if other >= 0 else start
        count = min(int(room), self._longest)
        return start - self._length(self._logits[int(start) - count : int(start)][::-1])

    def end_after(self, symbol: int) -> float:
        heard, end = self._heard, float(self._heard.ends[symbol])
        # A space has the start of the letter after it.
        room = (heard.starts[symbol + 1] - end) / 2 if symbol + 1 < len(heard) else self._longest
        count = min(int(room), self._longest)
        return end + self._length(self._logits[int(end) : int(end) + count])

    def _length(self, logits: np.ndarray) -> int:
        """Counts the frames up to the last murmur before the first full pause."""
        scores = logits.astype(np.float32)
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        is_murmur = odds[:, self._blank_id] < _MOST_BLANK_PROBABILITY * odds.sum(axis=1)
        is_murmur &= scores.argmax(axis=1) == self._blank_id  # Not punctuation or a delimiter.
        length = 0
        for frame in np.flatnonzero(is_murmur).tolist():
            if frame - length > FULL_PAUSE * self._heard.frames_per_letter:
                break
            length = frame + 1
        return length
