"""The Viterbi algorithm, for a graph that is built in topological order over a row of symbols.

A *place* is a position in the row: place `j` lies just before symbol `j`, so a path at place `j`
has consumed `j` symbols. Each state's costs are computed as it is made, for all places at once. So
NumPy does the inner loop, and Python can be interrupted between any two states.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Skip(NamedTuple):
    """An arc that takes no symbol. It has one cost, or a cost for each place."""

    source: "State"
    costs: float | np.ndarray = 0.0
    label: Any = None


class Take(NamedTuple):
    """An arc that takes one symbol, with a cost for each."""

    source: "State"
    costs: np.ndarray
    label: Any = None


class Loop:
    """An arc from a state to itself that takes one symbol, with a finite cost for each."""

    def __init__(self, costs: np.ndarray) -> None:
        self.costs = costs
        self.totals = np.concatenate([[0.0], np.cumsum(costs)])


class Step(NamedTuple):
    """A labelled arc of a path, and the symbol that it takes, if any."""

    label: Any
    symbol: int | None


class State:
    """A state, and the least cost of reaching it at each place."""

    __slots__ = ("arcs", "costs", "loop", "loop_label")

    def __init__(
        self,
        costs: np.ndarray,
        arcs: Sequence[Skip | Take] = (),
        loop: Loop | None = None,
        loop_label: Any = None,
    ) -> None:
        self.costs, self.arcs, self.loop, self.loop_label = costs, arcs, loop, loop_label

    @classmethod
    def after(cls, *arcs: Skip | Take, loop: Loop | None = None, loop_label: Any = None) -> "State":
        """The state that these arcs lead to."""
        first, *others = arcs
        if isinstance(first, Skip):
            costs = first.source.costs + first.costs
        else:
            costs, others = np.full(len(first.source.costs), np.inf), list(arcs)
        for arc in others:
            if isinstance(arc, Skip):
                np.minimum(costs, arc.source.costs + arc.costs, out=costs)
            else:
                later = costs[1:]
                np.minimum(later, arc.source.costs[:-1] + arc.costs, out=later)
        if loop:
            # Looping from place i to place j costs totals[j] - totals[i].
            costs -= loop.totals
            np.fmin.accumulate(costs, out=costs)
            costs += loop.totals
        return cls(costs, arcs, loop, loop_label)


def trace_back(state: State, place: int) -> tuple[list[Step], State, int]:
    """Follows the best path back from a state and a place, until it meets a state with no arcs.

    Returns the steps, last first, and the state and place at which it stopped.
    """
    steps = []
    while state.arcs:
        least, source, label, takes = np.inf, state, None, False
        for arc in state.arcs:
            if isinstance(arc, Skip):
                cost = arc.costs[place] if isinstance(arc.costs, np.ndarray) else arc.costs
                cost += arc.source.costs[place]
            else:
                cost = arc.source.costs[place - 1] + arc.costs[place - 1] if place else np.inf
            if cost < least:
                least, source, label, takes = cost, arc.source, arc.label, isinstance(arc, Take)
        if state.loop and place and state.costs[place - 1] + state.loop.costs[place - 1] < least:
            source, label, takes = state, state.loop_label, True
        if takes:
            place -= 1
        if label is not None:
            steps.append(Step(label, place if takes else None))
        state = source
    return steps, state, place
