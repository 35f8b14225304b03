"""Turns a set of texts into the arcs of every label sequence that spells one of them.

Tokens are walked through the texts' NFA a symbol at a time, by the subset construction. So a label
sequence has exactly one path, and its probability is counted once.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from jax_ctc._graph.arcs import Arcs
from jax_ctc._graph.automaton import Dfa, Nfa
from jax_ctc._plain.graph import EMPTY
from jax_ctc._vocabulary import BOUNDARY, Alphabet, TokenTrie, WordRules

# Two special symbols, which no real text holds, mark the edges of some tokens. The first means that
# the text may have a space there. The second stands for the token's punctuation, which may only
# come before or after a whole text.
_MAY_BE_SPACE, _PUNCTUATION = "\udbfe", "\udbff"
_NOTHING_PENDING = 0
_STEPS_PER_VISIT = 4


class Acceptor(NamedTuple):
    """A graph whose states are numbered from 0, the start.

    Attributes:
        arcs: The source, target and label of each.
        finals: For each final state, the NFA's final states that it stands for.
        at_boundary: Whether each state follows a word boundary.
    """

    arcs: list[tuple[int, int, int]]
    finals: dict[int, tuple[int, ...]]
    at_boundary: list[bool]


class _Subset(NamedTuple):
    """A state of the subset construction: where the symbols so far have led in the NFA.

    Attributes:
        states: The NFA's states that have a symbol or a boundary to read.
        at_boundary: Whether a word boundary came last.
        finals: The NFA's states that the text would end in if it ended now.
        pending: Which symbols would compose with the last character, as a state of `_composites`.
        is_whole: Whether the last character is known to be complete.
    """

    states: tuple[int, ...]
    at_boundary: bool
    finals: tuple[int, ...]
    pending: int
    is_whole: bool


_Moves = list[tuple[_Subset, int]]  # The target and label of each.


def build_acceptor(nfa: Nfa, rules: WordRules, *, amid_punctuation: bool = False) -> Acceptor:
    """The label sequences that `decode` turns into one of the NFA's texts.

    With `amid_punctuation`, a text's first and last tokens may also hold punctuation beside it.
    """
    walker = _Walker(nfa, rules, amid_punctuation)
    leaving: dict[_Subset, _Moves] = {}
    unexplored = [walker.start]
    while unexplored:
        if (subset := unexplored.pop()) not in leaving:
            leaving[subset] = walker.arcs_from(subset)
            unexplored += {target for target, _ in leaving[subset]}

    # In the order of the NFA's own states, which keeps most arcs short.
    useful = _leading_to_a_final(leaving) - {walker.start}
    order = sorted(useful, key=lambda subset: (max(subset.states or subset.finals), subset))
    number = {subset: state for state, subset in enumerate([walker.start, *order])}
    arcs = [
        (state, number[target], label)
        for subset, state in number.items()
        for target, label in leaving[subset]
        if target in number
    ]
    finals = {state: x.finals for x, state in number.items() if x.finals and x.is_whole}
    return Acceptor(arcs, finals, [subset.at_boundary for subset in number])


def after_markers(acceptor: Acceptor, finals: dict[int, float], rules: WordRules) -> Arcs:
    """The acceptor's arcs with these final weights, and a loop at the start for each marker.

    Models write tags such as `<|en|>` before the text. Allowing them at every state would make the
    search several times slower.
    """
    return Arcs.unweighted([*acceptor.arcs, *((0, 0, label) for label in rules.markers)], finals)


def _leading_to_a_final(leaving: dict[_Subset, _Moves]) -> set[_Subset]:
    sources = defaultdict(set)
    for subset, arcs in leaving.items():
        for target, _ in arcs:
            sources[target].add(subset)
    unexplored, found = [subset for subset in leaving if subset.finals], set()
    while unexplored:
        if (subset := unexplored.pop()) not in found:
            found.add(subset)
            unexplored += sources[subset]
    return found


def _token_symbols(rules: WordRules, amid_punctuation: bool) -> list[tuple[str, int]]:
    alphabet, tokens = rules.alphabet(), []
    for label, text in enumerate(alphabet.texts):
        symbols = alphabet.symbols(text)
        if symbols and rules.hides_spaces[label]:
            symbols = _MAY_BE_SPACE + symbols.replace(BOUNDARY, "") + _MAY_BE_SPACE
        tokens.append((symbols, label))
    for label, edges in enumerate(alphabet.bare_edges if amid_punctuation else ()):
        if edges.letters and edges.letters != alphabet.texts[label].strip():
            before = _PUNCTUATION if edges.starts_word else ""
            after = _PUNCTUATION if edges.ends_word else ""
            tokens.append((before + alphabet.symbols(edges.letters) + after, label))
    return tokens


@functools.lru_cache(maxsize=4)
def _composites(alphabet: Alphabet) -> Dfa:
    """An automaton of the symbol sequences that compose into one character, such as e + accent.

    It is empty for an alphabet of bytes, which has too many such sequences.
    """
    composites = () if alphabet.has_bytes else alphabet.composites
    return Dfa.of(form for character in composites for form in alphabet.forms(character))


class _Walker:
    """Walks tokens through an NFA.

    After a token such as "e", the next token may be an accent that changes the character. So there
    is a separate subset for each letter that can take accents. If each of them had an arc for every
    token, the graph would be huge. Instead, such a subset has only the arcs that continue its
    character, and one empty arc to a shared subset in which the character is complete.
    """

    def __init__(self, nfa: Nfa, rules: WordRules, amid_punctuation: bool) -> None:
        self._nfa = nfa
        self._composites = _composites(rules.alphabet()) if nfa.within_character else Dfa.of(())
        later_moves = self._composites.moves[1:] + [nfa.moves[x] for x in nfa.within_character]
        continuations = {symbol for moves in later_moves for symbol in moves}
        continuing: list[tuple[str, int]] = []
        starting: list[tuple[str, int]] = []
        for symbols, label in _token_symbols(rules, amid_punctuation):
            continues = symbols.lstrip(_MAY_BE_SPACE)[:1] in continuations
            (continuing if continues else starting).append((symbols, label))
        self._continuing, self._starting = TokenTrie.of(continuing), TokenTrie.of(starting)
        self._after_symbol: dict[tuple[int, ...], _Subset] = {}
        self._after_boundary: dict[_Subset, _Subset | None] = {}
        self._after_token: dict[_Subset, _Subset] = {}
        self._first_subset = self._subset([0], at_boundary=True, at_start=True)
        self.start = self._settled(self._first_subset)

    def arcs_from(self, subset: _Subset) -> _Moves:
        arcs: _Moves = []
        self._walk(subset, self._starting if subset.is_whole else self._continuing, arcs)
        if self._nfa.within_character:
            arcs = [(self._settled(target), label) for target, label in arcs]
        if not subset.is_whole:
            arcs.append((self._whole(subset), EMPTY))
        return arcs

    def _settled(self, subset: _Subset) -> _Subset:
        """The state of the graph for a subset in which a token ends."""
        if subset not in self._after_token:
            continuations: _Moves = []
            self._walk(subset, self._continuing, continuations)
            is_open = bool(continuations)
            settled = subset._replace(is_whole=False) if is_open else self._whole(subset)
            self._after_token[subset] = settled
        return self._after_token[subset]

    def _whole(self, subset: _Subset) -> _Subset:
        states = tuple(x for x in subset.states if x not in self._nfa.within_character)
        return _Subset(states, subset.at_boundary, subset.finals, _NOTHING_PENDING, is_whole=True)

    def _walk(self, subset: _Subset, node: TokenTrie, arcs: _Moves) -> None:
        """Adds an arc for each token below `node` that can be read from `subset`."""
        children = node.children
        for symbol, after in self._steps(subset, children):
            child = children[symbol]
            self._nfa.spend(_STEPS_PER_VISIT)
            for label in child.labels:
                arcs.append((after, label))
            if child.children:
                self._walk(after, child, arcs)

    def _steps(self, subset: _Subset, wanted: dict[str, TokenTrie]) -> list[tuple[str, _Subset]]:
        """The `wanted` symbols that can be read from a subset, each with the subset it leads to."""
        nfa, composites = self._nfa, self._composites.moves
        composing = composites[subset.pending] if subset.pending != _NOTHING_PENDING else {}
        targets: dict[str, tuple[int, ...]] = {}
        nfa.spend(len(subset.states))
        for state in subset.states:
            moves = nfa.moves[state]
            for symbol in moves.keys() & wanted.keys():
                # A symbol that composes with the last character cannot also start the next.
                if symbol not in composing or state in nfa.within_character:
                    targets[symbol] = (*targets.get(symbol, ()), moves[symbol])
        targets.pop(BOUNDARY, None)

        steps = []
        for symbol, states in sorted(targets.items()):  # The same arcs in every process.
            if states not in self._after_symbol:
                self._after_symbol[states] = self._subset(states, at_boundary=False)
            after = self._after_symbol[states]
            pending = composing.get(symbol, composites[0].get(symbol))
            if pending is not None and composites[pending]:  # Something can still compose with it.
                after = after._replace(pending=pending)
            steps.append((symbol, after))
        if BOUNDARY in wanted and (after_boundary := self._read_boundary(subset)):
            steps.append((BOUNDARY, after_boundary))
        if _MAY_BE_SPACE in wanted:
            steps.append((_MAY_BE_SPACE, self._with_possible_space(subset)))
        if _PUNCTUATION in wanted and subset == self._first_subset:
            steps.append((_PUNCTUATION, subset))
        elif _PUNCTUATION in wanted and subset.finals:
            steps.append((_PUNCTUATION, _Subset((), True, subset.finals, _NOTHING_PENDING, True)))
        return steps

    def _read_boundary(self, subset: _Subset) -> _Subset | None:
        if subset.at_boundary:  # Boundaries in a row are one.
            return subset
        if subset not in self._after_boundary:
            nfa = self._nfa
            states = [nfa.at_boundary[x] for x in subset.states if x in nfa.at_boundary]
            states += [nfa.moves[x][BOUNDARY] for x in subset.states if BOUNDARY in nfa.moves[x]]
            after = None
            if states or subset.finals:  # At the end of the text, a boundary writes no space.
                reached = self._readers(self._closure(states, [nfa.at_boundary]))
                after = _Subset(reached, True, subset.finals, _NOTHING_PENDING, is_whole=True)
            self._after_boundary[subset] = after
        return self._after_boundary[subset]

    def _with_possible_space(self, subset: _Subset) -> _Subset:
        if subset.at_boundary:
            return subset
        states = self._readers(self._closure(subset.states, [self._nfa.at_boundary]))
        return _Subset(states, True, subset.finals, subset.pending, is_whole=True)

    def _subset(self, states: Iterable[int], at_boundary: bool, at_start: bool = False) -> _Subset:
        nfa = self._nfa
        holding = [nfa.at_start] if at_start else []
        reached = self._closure(states, [*holding, nfa.at_boundary] if at_boundary else holding)
        ending = self._closure(reached, [*holding, nfa.at_boundary, nfa.at_end])
        finals = tuple(sorted(ending & nfa.finals))
        return _Subset(self._readers(reached), at_boundary, finals, _NOTHING_PENDING, True)

    def _readers(self, states: set[int]) -> tuple[int, ...]:
        """Keeps the states that can read something, so that equivalent subsets compare equal."""
        nfa = self._nfa
        return tuple(sorted([x for x in states if nfa.moves[x] or x in nfa.at_boundary]))

    def _closure(self, states: Iterable[int], conditions: list[dict[int, int]]) -> set[int]:
        """The states, and all that epsilons and the conditions that hold lead to."""
        unexplored, found = list(states), set()
        while unexplored:
            if (state := unexplored.pop()) not in found:
                found.add(state)
                unexplored += self._nfa.epsilons.get(state, ())
                for arcs in conditions:
                    if state in arcs:
                        unexplored.append(arcs[state])
        self._nfa.spend(len(found))
        return found
