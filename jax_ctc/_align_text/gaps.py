"""Finds the speech that no sentence covers."""

import math
import statistics
from collections.abc import Iterable
from typing import Any

import numpy as np

from jax_ctc._align_text.segments import Segment
from jax_ctc._vocabulary import TimedLabels, Word, WordRules, is_silent

_LONGEST_PAUSE = 80  # Within one gap, in letter durations: about five seconds.


def with_gaps(
    segments: Iterable[Segment], greedy: Any, rules: WordRules, frames_per_letter: float
) -> list[Segment]:
    """Adds a segment with no text for each stretch of uncovered speech. Times are in frames."""

    def gaps(start: float, end: float) -> list[Segment]:
        words = _words_between(greedy, rules, start, end)
        return list(map(_gap, _stretches(words, _LONGEST_PAUSE * frames_per_letter)))

    merged, covered = [], 0.0
    for segment in segments:
        if segment.words:
            merged += gaps(covered, segment.words[0].start)
            covered = segment.words[-1].end
        merged.append(segment)
    return merged + gaps(covered, math.inf)


def _words_between(greedy: Any, rules: WordRules, start: float, end: float) -> list[Word]:
    first = np.searchsorted(greedy.starts[: greedy.lengths], start)
    last = np.searchsorted(greedy.ends[: greedy.lengths], end, "right")
    if first >= last:
        return []
    fields = greedy.labels, greedy.starts, greedy.ends, greedy.confidences
    (words,) = rules.timed_words(TimedLabels(*(field[first:last] for field in fields)), None)
    return [word for word in words if not all(is_silent(x) or x == "'" for x in word.text)]


def _stretches(words: list[Word], longest_pause: float) -> list[list[Word]]:
    stretches: list[list[Word]] = []
    for word in words:
        if not stretches or word.start - stretches[-1][-1].end > longest_pause:
            stretches.append([])
        stretches[-1].append(word)
    return stretches


def _gap(words: list[Word]) -> Segment:
    confidence = statistics.fmean(word.confidence for word in words)
    return Segment("", words[0].start, words[-1].end, confidence, words)
