"""Turns a reading into timed words and sentences. Times are in frames, and need not be whole."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jax_ctc._align_text import confidence
from jax_ctc._align_text.confidence import Evidence
from jax_ctc._align_text.heard import SHORTEST_PAUSE, SPACE, Heard
from jax_ctc._align_text.murmurs import Murmurs
from jax_ctc._align_text.part_reading import PartReading
from jax_ctc._align_text.written import Part, written_words
from jax_ctc._vocabulary import Word

_LEAST_WELL_HEARD = 0.5  # A word with a lower confidence counts as badly heard.


class Segment(NamedTuple):
    """One sentence and its place in a recording.

    Attributes:
        text: The sentence, as it was given.
        start: Where its first word starts, in frames or seconds. None if it was not said.
        end: Where its last word ends, exclusive. None if it was not said.
        confidence: How well the speech matches the text, from 0 to 1. It is lower if the model
            heard a word differently, if a word was not said, or if the speaker added words within
            the sentence.
        words: A `Word` for each written word of the sentence. The list is empty if the sentence was
            not said. In a script without spaces, each character is a word. A word that was not said
            has `start == end` and confidence 0. A number that the model did not write in digits
            also has confidence 0.
    """

    text: str
    start: float | None
    end: float | None
    confidence: float
    words: list[Word]


def segments_of(
    sentences: Sequence[str],
    parts: Sequence[Part],
    reading: Mapping[int, PartReading],
    heard: Heard,
    murmurs: Murmurs,
) -> list[Segment]:
    is_written = np.zeros(len(heard), bool)
    is_written[[symbol for found in reading.values() for symbol in found.symbols]] = True
    segments = [Segment(text, None, None, 0.0, []) for text in sentences]
    for sentence, group in itertools.groupby(range(len(parts)), lambda x: parts[x].sentence):
        found = [(parts[index], reading.get(index)) for index in group]
        if not any(part_reading for _, part_reading in found):
            continue
        texts = written_words(sentences[sentence])
        by_word = _by_word(texts, found)
        expected = [part.word for part, _ in found if not part.is_note]
        words = _timed_words(texts, by_word, expected, heard, murmurs)
        symbols = [symbol for word in by_word for symbol in word.symbols]
        omitted = _omitted_speech(heard, is_written, symbols[0], symbols[-1])
        score = confidence.sentence_confidence([*(word.evidence for word in by_word), *omitted])
        segments[sentence] = Segment(
            sentences[sentence], words[0].start, words[-1].end, score, words
        )
    return segments


def _by_word(
    texts: Sequence[str], readings: Sequence[tuple[Part, PartReading | None]]
) -> list[PartReading]:
    """Joins the readings of each word's parts."""
    words = [PartReading([], []) for _ in texts]
    for part, found in readings:
        unsaid = PartReading([], [confidence.UNSAID] * len(part.pronunciation.letters))
        words[part.word].symbols.extend((found or unsaid).symbols)
        words[part.word].evidence.extend((found or unsaid).evidence)
    for text, word in zip(texts, words, strict=True):
        if not (word.symbols or word.evidence):  # An unsaid number counts, but not a lone mark.
            word.evidence.extend(confidence.UNSAID for character in text if character.isalnum())
    return words


def _timed_words(
    texts: Sequence[str],
    readings: Sequence[PartReading],
    expected: Sequence[int],
    heard: Heard,
    murmurs: Murmurs,
) -> list[Word]:
    """Times a sentence's words. `expected` has the indices of those that are not notes."""
    scores = [confidence.word_confidence(word.evidence) for word in readings]
    said = {place: word.symbols for place, word in enumerate(readings) if word.symbols}
    starts = {place: float(heard.starts[symbols[0]]) for place, symbols in said.items()}
    ends = {place: float(heard.ends[symbols[-1]]) for place, symbols in said.items()}
    # The model may have written only part of a badly heard first or last word.
    first, last = min([*said, *expected]), max([*said, *expected])
    if scores[first] < _LEAST_WELL_HEARD:
        ends.setdefault(first, starts[min(said)])
        starts[first] = murmurs.start_before(said[min(said)][0])
    if scores[last] < _LEAST_WELL_HEARD:
        ends[last] = murmurs.end_after(said[max(said)][-1])

    words, now = [], starts[min(starts)]
    for place, (text, score) in enumerate(zip(texts, scores, strict=True)):
        start = starts.get(place, now)
        now = ends.get(place, now)
        words.append(Word(text, start, now, score))
    return words


def _omitted_speech(
    heard: Heard, is_written: np.ndarray, first: int, last: int
) -> list[list[Evidence]]:
    """The evidence for each stretch of a sentence's speech that its text lacks.

    Such a stretch lies between the symbols `first` and `last`, or runs into one of them with no
    pause.
    """

    def runs_on(symbol: int) -> bool:
        is_unwritten = 0 <= symbol < len(heard) and not is_written[symbol]
        return is_unwritten and heard.pauses[symbol] < SHORTEST_PAUSE

    while runs_on(first - 1):
        first -= 1
    while runs_on(last + 1):
        last += 1
    letters = (symbol for symbol in range(first, last + 1) if heard.symbols[symbol] != SPACE)
    return [
        [confidence.unwritten(heard, symbol) for symbol in stretch]
        for written, stretch in itertools.groupby(letters, is_written.__getitem__)
        if not written
    ]
