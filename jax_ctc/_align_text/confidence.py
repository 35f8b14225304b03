"""How well the speech supports each letter, word and sentence of a reading."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jax_ctc._align_text.heard import Heard, Rivals

_DECISIVE_MARGIN = 6.0  # In nats. A letter that lost by so much was surely not said.
_LOST_CONTRADICTION = 0.5  # Models often drop a letter that was said.


class Evidence(NamedTuple):
    """The evidence about one letter that is written, heard, or both. Each field is from 0 to 1.

    Attributes:
        probability: The model's probability of the written letter. It is 0 if the letter was only
            written, or only heard.
        contradiction: How surely the model heard something else.
    """

    probability: float
    contradiction: float


LOST = Evidence(0.0, _LOST_CONTRADICTION)  # A letter that is missing from a word that was said.
UNSAID = Evidence(0.0, 1.0)


def unwritten(heard: Heard, symbol: int) -> Evidence:
    return Evidence(0.0, float(heard.confidences[symbol]))


def aligned(letter: str, heard: Heard, symbol: int, rivals: Rivals) -> Evidence:
    confidence = float(heard.confidences[symbol])
    if letter == heard.symbols[symbol]:
        return Evidence(confidence, 0.0)
    margin = float(rivals.margins(letter)[symbol])
    return Evidence(confidence * math.exp(-margin), confidence * min(margin / _DECISIVE_MARGIN, 1))


def word_confidence(letters: Sequence[Evidence]) -> float:
    return statistics.fmean(letter.probability for letter in letters) if letters else 0.0


def sentence_confidence(stretches: Iterable[Sequence[Evidence]]) -> float:
    """Takes the evidence for each word, and for each stretch of speech that the text lacks.

    A mean would hide one wrong word in a long sentence, so the worst stretch also sets a limit.
    """
    letters: list[Evidence] = []
    worst = 0.0
    for stretch in stretches:
        letters += stretch
        # One more letter in the divisor makes the shortest words count for less.
        worst = max(worst, sum(letter.contradiction for letter in stretch) / (len(stretch) + 1))
    return min(word_confidence(letters), 1 - worst)
