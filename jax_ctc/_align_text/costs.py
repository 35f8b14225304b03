"""The costs of the arcs in `model.py`, in nats. `benchmarks/fit_align_text.py` tunes them.

They are relative to unwritten speech, whose letters cost 0. So a letter that is heard as it is
written has a negative cost. Two measures of the acoustic model's confidence scale them:

- A heard letter's *clarity* is the log-odds of its token, `log(p / (1 - p))`.
- A written letter's *margin* at a symbol is how many nats its best class lay below the winning
  class in the frames nearby. `Rivals` computes it.
"""

from typing import NamedTuple

import numpy as np

from jax_ctc._align_text.heard import (
    FULL_PAUSE,
    SHORTEST_PAUSE,
    SPACE,
    Heard,
    Rivals,
    worth_in_letters,
)
from jax_ctc._align_text.trellis import Loop

_MOST_CLARITY = 7.0
# Speech *runs on* where it has no pause. A sentence's edge there costs this many times as much
# within a heard word as between two words.
_MID_WORD = 1.5
# A pause costs this many times as much where no matched letters show that the word goes on.
_UNMATCHED_PAUSE = 3.0


class Costs(NamedTuple):
    # The letters of a word that is said.
    match: float = -1.4
    substitution: float = -0.7
    deletion: float = 0.0
    insertion: float = 0.0
    per_margin: float = 0.4  # For each nat of a substituted or deleted letter's margin.
    margin_of_no_rival: float = 8.0  # A substitution's margin is capped at clarity plus this.
    most_deletion_margin: float = 8.0
    per_clarity: float = 0.5  # For each nat of an inserted letter's clarity.
    # A misheard word consumes any letters. Those of low clarity cost least.
    misheard: float = 0.5
    misheard_written_letter: float = 0.6
    misheard_letter: float = 0.3
    misheard_per_clarity: float = 1.2
    # A number consumes any letters. It costs least with about as many as its digits suggest.
    number: float = 7.0  # Once in a sentence with letters, whose matches must then outweigh it.
    short_number_letter: float = 0.1
    unheard_number: float = 3.0
    long_number_letter: float = 0.6
    # Text that is not said. Such stretches are rare but long, so most of the cost is for beginning
    # one.
    unsaid: float = 8.0
    unsaid_word: float = 5.0
    said_note: float = 6.0  # For each word in brackets, or of a speaker's name, that is said.
    unread: float = 4.5
    unread_sentence: float = 0.5
    # Speech that is not written, within a sentence and between sentences.
    aside: float = 10.0
    aside_letter: float = 0.25
    unwritten: float = 12.0
    run_on: float = 14.0  # For each end of unwritten speech that has no pause.
    # Spaces.
    word_boundary: float = -0.5
    joined_words: float = 0.5  # For a written boundary within a heard word.
    joined_sentences: float = 6.0  # If there is no pause between them.
    split_word: float = 2.0
    held_word: float = 10.0  # For a word with a pause inside it, as when it is sung.
    pause: float = 4.0  # Within a sentence, times the logarithm of its length.


COSTS = Costs()


class LetterCosts(NamedTuple):
    """The costs of one written letter."""

    aligned: np.ndarray  # For each symbol, if the letter consumes it as a match or a substitution.
    deleted: np.ndarray  # For each place, if the letter consumes nothing there.


class SymbolCosts:
    """The costs that depend on what was heard.

    Those of `Take` arcs and loops have an entry for each symbol. Those of `Skip` arcs have one for
    each place: before, between and after the symbols.
    """

    def __init__(self, heard: Heard, rivals: Rivals, costs: Costs) -> None:
        self._heard, self._rivals, self._costs = heard, rivals, costs
        self._is_space = is_space = heard.is_symbol(SPACE)
        confidences = heard.confidences.clip(0.5, 1 - 1e-6)
        self._clarity = np.log(confidences / (1 - confidences)).clip(max=_MOST_CLARITY)
        pause = costs.pause * np.log((heard.pauses / SHORTEST_PAUSE).clip(1))
        is_held = (heard.pauses / SHORTEST_PAUSE - 1).clip(0, 1)
        split = costs.split_word + np.maximum(pause, costs.held_word * is_held)
        unmatched_pause = _UNMATCHED_PAUSE * pause

        inserted = costs.insertion + costs.per_clarity * self._clarity
        self.insertions = Loop(np.where(is_space, split, inserted))
        self.insertions_at_edge = Loop(self.insertions.costs + unmatched_pause)
        misheard = costs.misheard_letter + costs.misheard_per_clarity * self._clarity
        self.first_misheard = np.where(is_space, np.inf, costs.misheard + misheard)
        self.more_misheard = Loop(np.where(is_space, split + unmatched_pause, misheard))
        self.first_of_number = np.where(is_space, np.inf, 0)
        self.more_of_number = unmatched_pause
        self.long_number = Loop(np.where(is_space, unmatched_pause, costs.long_number_letter))

        self.between_words = np.where(is_space, costs.word_boundary + pause, np.inf)
        is_beside_space = np.append(True, is_space) | np.append(is_space, True)
        self.no_space = np.where(is_beside_space, 0, costs.joined_words)
        self.aside = Loop(np.where(is_space, pause, costs.aside_letter))
        self.unwritten = Loop(np.zeros(len(heard)))
        # How far the speech runs on at each symbol, from 0 at a full pause. A place takes the
        # lesser value of the symbols beside it, and the first and last places take 0.
        runs_on = np.where(is_space, (1 - heard.pauses / FULL_PAUSE).clip(0), _MID_WORD)
        at_places = np.minimum(np.append(0, runs_on), np.append(runs_on, 0))
        self.joined_sentences = costs.joined_sentences * at_places
        self.between_sentences = np.where(
            is_space, costs.word_boundary + costs.joined_sentences * runs_on, np.inf
        )
        self.run_on = costs.run_on * at_places
        self.start_of_unwritten = costs.unwritten + self.run_on

        self._of_letters: dict[str, LetterCosts] = {}

    def of_letter(self, letter: str) -> LetterCosts:
        if letter not in self._of_letters:
            self._of_letters[letter] = self._find_costs(letter)
        return self._of_letters[letter]

    def _find_costs(self, letter: str) -> LetterCosts:
        costs, margins = self._costs, self._rivals.margins(letter)
        # If the model doubted what it heard, then any other letter is plausible.
        aligned = costs.substitution + costs.per_margin * np.minimum(
            margins, self._clarity + costs.margin_of_no_rival
        )
        aligned[self._heard.is_symbol(letter)] = costs.match * worth_in_letters(letter)
        aligned[self._is_space] = np.inf
        # A deletion is cheap if the model nearly wrote the letter at either neighbouring symbol.
        most = costs.most_deletion_margin
        beside = np.minimum(np.append(most, margins), np.append(margins, most)).clip(max=most)
        return LetterCosts(aligned, costs.deletion + costs.per_margin * beside.astype(float))
