"""A pair hidden Markov model of how a written text and the greedy transcript differ.

The states follow the text, and the arcs consume the transcript's symbols. The best path is called
the *reading*. It gives each piece of text and of speech one of these roles:

| Role | Of | Meaning |
|---|---|---|
| *said* | A word | Its letters align with heard letters, as in an edit distance |
| *misheard* | A word | It was spoken, but its letters need not match the heard ones at all |
| *unsaid* | A word | It has no speech |
| *unread* | A sentence | None of its words has any speech |
| *aside* | Speech | It has no text, and lies within a sentence or at its edge |
| *unwritten* | Speech | It has no text, and lies between two sentences |
"""

from typing import NamedTuple

import numpy as np

from jax_ctc._align_text.costs import Costs, SymbolCosts
from jax_ctc._align_text.heard import SPACE
from jax_ctc._align_text.trellis import Skip, State, Take
from jax_ctc._align_text.written import Part


class Label(NamedTuple):
    """Which written letter an arc stands for."""

    part: int  # Its index among all the text's parts.
    letter: str = ""  # Empty if the arc consumes a symbol that matches no letter of the part.


class Frontier(NamedTuple):
    """The states between two parts of the text. Every path goes through one of them.

    It costs more to begin skipping text or speech than to go on skipping it. So the states differ
    in what the path was doing last.

    Attributes:
        ready: The next part may start here. This is the usual state.
        unsaid: The previous word was unsaid.
        unread: The current sentence, or the one that has just ended, is unread.
        interjected: Like `ready`, but in a short sentence that interrupts unwritten speech.
        unread_after_unwritten: Like `unread`, but reached from `interjected`.
    """

    ready: State
    unsaid: State
    unread: State
    interjected: State
    unread_after_unwritten: State


class PartContext(NamedTuple):
    """What the model needs to know about the sentence around a part."""

    starts_sentence: bool
    ends_sentence: bool
    in_short_sentence: bool
    is_first_number: bool  # Always False in a sentence that has nothing but numbers.


class ReadingModel:
    """Builds the model's states from left to right, one part of the text at a time."""

    def __init__(self, costs: Costs, symbols: SymbolCosts) -> None:
        self._costs, self._symbols = costs, symbols
        self._unreachable = State(np.full(len(symbols.run_on), np.inf))

    def start(self, starts_recording: bool) -> Frontier:
        """The frontier before any text, with no symbol consumed."""
        unreachable = self._unreachable
        frontier = Frontier(
            ready=State(np.append(0.0, unreachable.costs[1:])),
            unsaid=unreachable,
            unread=unreachable,
            interjected=unreachable,
            unread_after_unwritten=unreachable,
        )
        # A recording may open with unwritten speech. A later piece of it opens at an anchor.
        return self._between_sentences(frontier) if starts_recording else frontier

    def add(self, before: Frontier, index: int, part: Part, context: PartContext) -> Frontier:
        """Adds the states of one part, and returns the frontier before the next part."""
        costs = self._costs
        unread, unread_after_unwritten = before.unread, before.unread_after_unwritten
        if context.starts_sentence:
            unread = self._skip_sentence(before.ready, unread)
            unread_after_unwritten = self._skip_sentence(before.interjected, unread_after_unwritten)
        unsaid = State.after(
            Skip(before.ready, costs.unsaid + costs.unsaid_word),
            Skip(before.unsaid, costs.unsaid_word),
        )
        done = State.after(*self._ways_to_say(before.ready, index, part, context), Skip(unsaid))

        # If a sentence interrupts unwritten speech, the path should pay only once to begin that
        # speech. A long sentence's matches outweigh a second payment, but a short one's do not. So
        # a short sentence gets a second copy of its states, from which the speech resumes for free.
        interjected = self._unreachable
        if context.in_short_sentence:
            interjected = State.after(*self._ways_to_say(before.interjected, index, part, context))

        after = Frontier(
            ready=done,
            unsaid=unsaid,
            unread=unread,
            interjected=interjected,
            unread_after_unwritten=unread_after_unwritten,
        )
        if context.ends_sentence:
            return self._between_sentences(after)
        if context.in_short_sentence:
            interjected = self._between_words(interjected)
        return after._replace(ready=self._between_words(done), interjected=interjected)

    def _skip_sentence(self, ready: State, unread: State) -> State:
        """Begins a run of unread sentences from `ready`, or continues one from `unread`."""
        costs = self._costs
        return State.after(
            Skip(ready, costs.unread + costs.unread_sentence), Skip(unread, costs.unread_sentence)
        )

    def _ways_to_say(
        self, ready: State, index: int, part: Part, context: PartContext
    ) -> list[Skip]:
        """Builds a chain of states for each way to say a part, and returns an arc from each end."""
        spellings, unknown_letters = part.pronunciation
        ways = [Skip(self._spelled(ready, index, spelling)) for spelling in spellings]
        if unknown_letters:
            cost = self._costs.number if context.is_first_number else 0.0
            ways.append(Skip(self._unspelled(ready, index, unknown_letters), cost))
        if part.is_note:
            return [*(Skip(way.source, self._costs.said_note) for way in ways), Skip(ready)]
        # A longer sentence needs no such chain: its other words hold it in place, however badly
        # this word's letters align.
        if context.in_short_sentence and not unknown_letters:
            cost = self._costs.misheard_written_letter * part.size
            ways.append(Skip(self._misheard(ready, index), cost))
        return ways

    def _spelled(self, ready: State, index: int, spelling: str) -> State:
        """Each letter is matched, substituted or deleted. Symbols may be inserted anywhere."""
        symbols, inserted = self._symbols, Label(index)
        state = State.after(Skip(ready), loop=symbols.insertions_at_edge, loop_label=inserted)
        for count, letter in enumerate(spelling, start=1):
            if letter == SPACE:
                arcs = Skip(state), Take(state, symbols.between_words)
            else:
                costs, label = symbols.of_letter(letter), Label(index, letter)
                arcs = Skip(state, costs.deleted, label), Take(state, costs.aligned, label)
            loop = symbols.insertions if count < len(spelling) else symbols.insertions_at_edge
            state = State.after(*arcs, loop=loop, loop_label=inserted)
        return state

    def _misheard(self, ready: State, index: int) -> State:
        """Consumes one or more symbols, whatever they are."""
        symbols, label = self._symbols, Label(index)
        first = Take(ready, symbols.first_misheard, label)
        return State.after(first, loop=symbols.more_misheard, loop_label=label)

    def _unspelled(self, ready: State, index: int, letters: int) -> State:
        """For a number, or anything else whose spelling does not show how it sounds.

        It consumes any symbols. About `letters` of them cost least, and fewer or more cost extra.
        """
        symbols, label = self._symbols, Label(index)
        state = State.after(Take(ready, symbols.first_of_number, label))
        for _ in range(letters - 1):
            shorter = Skip(state, self._costs.short_number_letter)
            state = State.after(shorter, Take(state, symbols.more_of_number, label))
        state = State.after(Skip(state), loop=symbols.long_number, loop_label=label)
        unheard = self._costs.unheard_number + letters * self._costs.short_number_letter
        return State.after(Skip(state), Skip(ready, unheard))

    def _between_words(self, done: State) -> State:
        """Two words of a sentence have a space between them, or nothing, or an aside."""
        symbols = self._symbols
        aside = State.after(Skip(done, self._costs.aside), loop=symbols.aside)
        return State.after(
            Skip(done, symbols.no_space), Take(done, symbols.between_words), Skip(aside)
        )

    def _between_sentences(self, before: Frontier) -> Frontier:
        """Takes the frontier after a sentence's last letter to the start of the next sentence."""
        symbols = self._symbols
        done = self._with_aside(before.ready)
        unwritten = State.after(
            Skip(done, symbols.start_of_unwritten),
            Skip(before.interjected, symbols.run_on),
            loop=symbols.unwritten,
        )
        ready = State.after(
            Skip(done, symbols.joined_sentences),
            Take(done, symbols.between_sentences),
            Skip(unwritten, symbols.run_on),
            Skip(before.unread),
        )
        interjected = State.after(
            Skip(unwritten, symbols.run_on), Skip(before.unread_after_unwritten)
        )
        ready = self._with_aside(ready)
        return before._replace(ready=ready, unsaid=self._unreachable, interjected=interjected)

    def _with_aside(self, edge: State) -> State:
        """Allows an aside at a sentence's edge.

        Otherwise the path would misplace the first or last word, to bring the aside within it.
        """
        aside = State.after(Skip(edge, self._costs.aside), loop=self._symbols.aside)
        return State.after(Skip(edge), Skip(aside))
