"""Turns the best path's steps through one written part into its heard letters and evidence."""

from collections.abc import Sequence
from typing import NamedTuple

from jax_ctc._align_text import confidence
from jax_ctc._align_text.confidence import Evidence
from jax_ctc._align_text.heard import SPACE, Heard, Rivals
from jax_ctc._align_text.trellis import Step
from jax_ctc._align_text.written import Part


class PartReading(NamedTuple):
    """The heard symbols that are aligned with a part, and the evidence for each letter.

    A number that is heard as words has no evidence.
    """

    symbols: list[int]
    evidence: list[Evidence]


def read_part(part: Part, steps: Sequence[Step], heard: Heard, rivals: Rivals) -> PartReading:
    symbols, evidence = [], []
    for label, symbol in _without_other_words(steps, heard):
        if symbol is None:
            evidence.append(confidence.LOST)
        elif heard.symbols[symbol] != SPACE:
            symbols.append(symbol)
            if label.letter:
                evidence.append(confidence.aligned(label.letter, heard, symbol, rivals))
            else:
                evidence.append(confidence.unwritten(heard, symbol))
    is_number = part.pronunciation.unknown_letters and not any(x.label.letter for x in steps)
    # Words cannot be compared with a number, but other digits contradict it.
    digits = part.pronunciation.letters + "".join(heard.symbols[symbol] for symbol in symbols)
    is_in_digits = bool(part.pronunciation.letters) and digits.isdigit()
    return PartReading(symbols, [] if is_number and not is_in_digits else evidence)


def _without_other_words(steps: Sequence[Step], heard: Heard) -> Sequence[Step]:
    """Drops the steps that lie beyond a space before or after the part's own letters.

    The cheapest path often treats a short unwritten word as letters that are inserted at the edge
    of its neighbour. They must not count towards that neighbour's time.
    """
    own = [index for index, step in enumerate(steps) if step.label.letter]
    if not own or len(own) == len(steps):
        return steps
    symbols = enumerate(step.symbol for step in steps)
    spaces = [index for index, x in symbols if x is not None and heard.symbols[x] == SPACE]
    start = max((index for index in spaces if index < own[0]), default=0)
    end = min((index for index in spaces if index > own[-1]), default=len(steps))
    return steps[start:end]
