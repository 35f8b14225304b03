"""The graph of every way in which a text may have been read. Costs are in nats.

It is the text's spellings in a row. Wildcards take speech that the text lacks, and empty arcs pass
over sentences. Both cost most to begin, since such flaws are rare but long. A sentence that the
model misheard is then kept, where dropping it would take a flaw of each kind.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jax_ctc._ops.graph import Graph
from jax_ctc._plain.graph import WILDCARD
from jax_ctc._text.sayings import END, Spelling

_WILDCARD_COST = 3.0  # For each frame.
_OTHER_SPEECH_COST = 12.0  # To begin between sentences.
_ASIDE_COST = 30.0  # To begin within one.
_SLIP_COST = 2.0  # For a stray sound within one.
_UNSPELLED_COST = 0.25  # For each sound where the text has something that no token spells.
_UNREAD_COST = 12.0  # To begin.
_UNREAD_LETTER_COST = 1.25
_LONG_PAUSE_COST = 10.0  # Within a sentence.
# Blanks are otherwise free, and a misheard word could take a sound from far outside its sentence.
_SILENCE_COST = 0.5  # For each letter's time within a sentence.


class Script(NamedTuple):
    """The parts of a text that tokens spell."""

    spellings: list[Spelling]
    sentences: list[int]  # That each belongs to.
    follows_unspelled: list[bool]  # For each, and for the text's end.

    def is_between_sentences(self, index: int) -> bool:
        edges = (0, len(self.sentences))
        return index in edges or self.sentences[index - 1] != self.sentences[index]


def with_pause_class(logits: np.ndarray, blank_id: int, frames_per_letter: float) -> np.ndarray:
    """Adds a last class, which is the blank without the cost that it has within a sentence."""
    pause = logits[:, [blank_id]].astype(np.float32) + _SILENCE_COST / frames_per_letter
    return np.concatenate([logits, pause], axis=1, dtype=np.float32)


def reading_graph(
    script: Script, begin: int, end: int, separators: Sequence[int], pause: int
) -> tuple[Graph, np.ndarray]:
    """The graph of some parts of a script, and the part that each of its arcs spells, or -1.

    `separators` are classes without letters, such as the word delimiter, the commonest first.
    """
    arcs: list[tuple[int, int, Any, float]] = []
    part_of_arc: list[int] = []

    def add(source: int, target: int, label: int | None, cost: float = 0.0) -> None:
        arcs.append((source, target, label, -cost))

    state, letters = 0, 0
    ways_past: list[tuple[int, float]] = []  # Into the skip of the current sentence, with costs.
    for index in range(begin, end + 1):
        is_between, amid_speech, last = script.is_between_sentences(index), state + 1, state + 1
        add(state, amid_speech, WILDCARD, _OTHER_SPEECH_COST if is_between else _ASIDE_COST)
        add(amid_speech, state, None)
        for label in (WILDCARD, pause, *separators):
            add(amid_speech, amid_speech, label)
        for label in separators:
            add(state, state, label)
        add(state, state, pause, 0 if is_between else _LONG_PAUSE_COST)
        if script.follows_unspelled[index]:
            add(state, state, WILDCARD, _UNSPELLED_COST)
        elif not is_between:
            add(state, state, WILDCARD, _SLIP_COST)
        if is_between:
            amid_unread = last = last + 1
            for source, cost in ways_past:
                add(source, amid_unread, None, cost + _UNREAD_LETTER_COST * letters)
            add(amid_unread, state, None)
            ways_past, letters = [(state, _UNREAD_COST), (amid_unread, 0)], 0
        if index == end:
            break

        spelling = script.spellings[index]
        states = [state, *range(last + 1, last + 1 + spelling.states)]  # So that END is the last.
        for inner in states[1:END]:
            add(inner, inner, WILDCARD, _SLIP_COST)
            for label in separators[:1]:
                add(inner, inner, label)
        part_of_arc += [-1] * (len(arcs) - len(part_of_arc)) + [index] * len(spelling.arcs)
        for source, target, label in spelling.arcs:
            add(states[source], states[target], label)
        state, letters = states[END], letters + len(spelling.letters)
    part_of_arc += [-1] * (len(arcs) - len(part_of_arc))
    return Graph.from_arcs(arcs, [state], wildcard_weight=-_WILDCARD_COST), np.array(part_of_arc)
