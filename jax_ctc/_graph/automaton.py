"""A set of texts as a nondeterministic finite automaton (NFA) over an alphabet's symbols."""

import math
from collections.abc import Iterable
from typing import NamedTuple

# Work is counted in steps of about half a microsecond, so that a huge pattern is refused quickly.
_STEPS_PER_STATE = 7
_MOVES_PER_STEP = 4


class TooLargeError(ValueError):
    pass


class Dfa(NamedTuple):
    """A deterministic automaton with no cycles. State 0 starts.

    Attributes:
        moves: For each state, where each symbol leads.
        accepts: For each state, whether a string may end there.
    """

    moves: list[dict[str, int]]
    accepts: list[bool]

    @classmethod
    def of(cls, strings: Iterable[str]) -> "Dfa":
        """The minimal automaton that accepts exactly these strings. None of them may be empty.

        Strings with the same endings share states, so 11,172 Korean syllables need only four.
        """
        dfa = cls([{}], [False])
        known: dict[tuple[str, ...], int] = {}

        def moves_for(endings: Iterable[str]) -> dict[str, int]:
            by_symbol: dict[str, list[str]] = {}
            for ending in filter(None, endings):
                by_symbol.setdefault(ending[0], []).append(ending[1:])
            return {symbol: state_for(tuple(rest)) for symbol, rest in by_symbol.items()}

        def state_for(endings: tuple[str, ...]) -> int:
            if endings not in known:
                dfa.moves.append(moves_for(endings))
                dfa.accepts.append("" in endings)
                known[endings] = len(dfa.moves) - 1
            return known[endings]

        dfa.moves[0] = moves_for(sorted(set(strings)))
        return dfa


class Nfa:
    """An automaton that is being built. State 0 starts. It raises after `budget` steps of work.

    Attributes:
        moves: For each state, where each symbol leads.
        epsilons: Where a state leads without a symbol.
        at_start: The same, but only at the start of the text.
        at_end: The same, but only at its end.
        at_boundary: Where a state leads at a word boundary. That is usually a space in the text. It
            needs no space at either end of the text, or right after another boundary.
        finals: The states where a text may end.
        within_character: The states that have read only part of a character.
    """

    def __init__(self, budget: float = math.inf) -> None:
        self.moves: list[dict[str, int]] = [{}]
        self.epsilons: dict[int, list[int]] = {}
        self.at_start: dict[int, int] = {}
        self.at_end: dict[int, int] = {}
        self.at_boundary: dict[int, int] = {}
        self.finals: set[int] = set()
        self.within_character: set[int] = set()
        self._budget = budget

    def spend(self, steps: int) -> None:
        self._budget -= steps
        if self._budget < 0:
            raise TooLargeError

    def add_state(self) -> int:
        self.spend(_STEPS_PER_STATE)
        self.moves.append({})
        return len(self.moves) - 1

    def add_epsilon(self, source: int, target: int) -> None:
        self.epsilons.setdefault(source, []).append(target)

    def add_condition(self, arcs: dict[int, int], source: int) -> int:
        """Returns where `source` leads by `at_start`, `at_end` or `at_boundary`."""
        if source not in arcs:
            arcs[source] = self.add_state()
        return arcs[source]

    def add_symbols(self, state: int, symbols: str) -> int:
        """Adds to the trie that starts at `state`, and returns where the symbols lead."""
        for symbol in symbols:
            if symbol not in self.moves[state]:
                self.moves[state][symbol] = self.add_state()
            state = self.moves[state][symbol]
        return state

    def add_character(self, source: int, forms: Dfa) -> int:
        """Adds a choice of characters after `source`, which has no moves yet. Returns its end."""
        end = self.add_state()
        states = [source, *(self.add_state() if moves else end for moves in forms.moves[1:])]
        for state, moves, accepts in zip(states, forms.moves, forms.accepts, strict=True):
            if state == end:
                continue
            self.spend(len(moves) // _MOVES_PER_STEP)
            self.moves[state] = {symbol: states[target] for symbol, target in moves.items()}
            if accepts:
                self.add_epsilon(state, end)
            if state != source:
                self.within_character.add(state)
        return end
