"""Applies CTC's rules to a graph's arcs, which gives the lattice that `core/graph.h` describes.

A state gets a node for each label that arrives at it, and one for the blanks after that label. An
arc links its label's node to every node of its source state, except those whose last label is the
same: equal labels need a blank between them.

A *junction* is a node that emits nothing and takes no frame. Junctions carry paths over empty arcs.
They also merge nodes, so that a state with many arcs in and out does not need a link for each pair.
"""

import graphlib
import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from jax_ctc._plain.graph import EMPTY, MOST_LINKS

NONE = -1  # No arc, node, state or label.
NODE_FIELDS, LINK_FIELDS = 3, 2

_flatten = itertools.chain.from_iterable
Link = tuple[int, int]  # A source node, and the arc whose weight it carries.
Held = list[tuple[int, int]]  # A state's nodes, each with the label that it emitted last, if any.


def lattice_of_arcs(arcs: Sequence[tuple[int, int, int]]) -> tuple[np.ndarray, np.ndarray]:
    """The nodes `[N, 3]` and links `[N, K, 2]` for arcs of (source, target, label)."""
    arriving: defaultdict[int, dict[int, int]] = defaultdict(dict)
    leaving: defaultdict[int, list[int]] = defaultdict(list)
    for arc, (source, target, label) in enumerate(arcs):
        if label != EMPTY:
            arriving[target].setdefault(label, arc)
            leaving[source].append(arc)

    source_of, target_of, label_of = zip(*arcs, strict=True) if arcs else ((), (), ())
    lattice = _Lattice()
    held: defaultdict[int, Held] = defaultdict(list)
    node_of = {}
    start = lattice.add(NONE, 0)
    for state in sorted(arriving.keys() | {0}):  # Neighbouring states stay neighbours.
        for label, arc in arriving[state].items():
            node_of[state, label] = lattice.add(arc, state)
            held[state].append((node_of[state, label], label))
        blank = lattice.add(NONE, state) if state else start
        lattice.links[blank] = [(node, NONE) for node, _ in held[state]]
        held[state].append((blank, NONE))

    _cross_empty_arcs(lattice, arcs, source_of, label_of, leaving, held)
    for state, outgoing in leaving.items():
        labels = [label_of[arc] for arc in outgoing]
        for arc, sources in zip(outgoing, lattice.may_precede(held[state], labels), strict=True):
            lattice.links[node_of[target_of[arc], label_of[arc]]] += [
                (source, arc) for source in sources
            ]
    return lattice.arrays()


def _cross_empty_arcs(
    lattice: "_Lattice",
    arcs: Sequence[tuple[int, int, int]],
    source_of: Sequence[int],
    label_of: Sequence[int],
    leaving: dict[int, list[int]],
    held: defaultdict[int, Held],
) -> None:
    """Gives each state junctions for the paths that reach it by empty arcs.

    A path may not repeat its last label without a blank. So paths get a separate junction for each
    last label that could also come next, and all other paths share one.
    """
    into: defaultdict[int, list[int]] = defaultdict(list)
    for arc, (_, target, label) in enumerate(arcs):
        if label == EMPTY:
            into[target].append(arc)
    before = {state: [source_of[arc] for arc in incoming] for state, incoming in into.items()}
    try:
        order = list(graphlib.TopologicalSorter(before).static_order())
    except graphlib.CycleError as error:
        source, target = error.args[1][:2]
        raise ValueError(
            f"Arc {arcs.index((source, target, EMPTY))}, from state {source} to {target}, is on a "
            "cycle of empty arcs, which would give one label sequence infinitely many paths. "
            "Merge the states of that cycle."
        ) from None

    upcoming = {state: {label_of[arc] for arc in leaving.get(state, ())} for state in order}
    for state in reversed(order):
        for source in before.get(state, ()):
            upcoming[source] |= upcoming[state]
    for state in order:
        by_label: defaultdict[int, list[Link]] = defaultdict(list)
        for arc in into[state]:
            for node, last in held[source_of[arc]]:
                by_label[last if last in upcoming[state] else NONE].append((node, arc))
        held[state] += [(lattice.junction(links, state), last) for last, links in by_label.items()]


class _Lattice:
    def __init__(self) -> None:
        self.nodes: list[tuple[int, int, int]] = []  # The arc, state and level of each.
        self.levels: list[int] = []
        self.links: list[list[Link]] = []

    def add(self, arc: int, state: int, level: int = 0) -> int:
        self.nodes.append((arc, state, level))
        self.levels.append(level)
        self.links.append([])
        return len(self.nodes) - 1

    def junction(self, links: list[Link], state: int = NONE) -> int:
        links = self._few(links)
        node = self.add(NONE, state, 1 + max(self.levels[source] for source, _ in links))
        self.links[node] = links
        return node

    def may_precede(self, held: Held, labels: list[int]) -> list[list[int]]:
        """For each label, a few nodes that cover the held paths which do not end in that label."""
        if len(held) <= MOST_LINKS:
            return [[node for node, last in held if last != label] for label in labels]
        wanted = set(labels)
        by_label = defaultdict(list)
        for node, last in held:
            by_label[last if last in wanted else NONE].append(node)
        sums = [self._sum(nodes) for nodes in by_label.values()]
        others = dict(zip(by_label, self._all_but_each(sums), strict=True))
        everything = [self._sum(sums)] if wanted - others.keys() else []
        return [others.get(label, everything) for label in labels]

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        for node in range(len(self.nodes)):
            self.links[node] = self._few(self.links[node])
        counts = np.array([len(links) for links in self.links])
        links = np.full((len(counts), max(counts.max(), 1), LINK_FIELDS), NONE, np.int32)
        flat = np.fromiter(_flatten(_flatten(self.links)), np.int32)
        links[np.arange(links.shape[1]) < counts[:, None]] = flat.reshape(-1, LINK_FIELDS)
        return np.fromiter(_flatten(self.nodes), np.int32).reshape(-1, NODE_FIELDS), links

    def _few(self, links: list[Link]) -> list[Link]:
        while len(links) > MOST_LINKS:
            links = [(self.junction(group), NONE) for group in _groups(links)]
        return links

    def _sum(self, nodes: list[int]) -> int:
        return nodes[0] if len(nodes) == 1 else self.junction([(node, NONE) for node in nodes])

    def _all_but_each(self, nodes: list[int]) -> list[list[int]]:
        """For each node, a few nodes that cover all the others.

        They are the other members of its group, and one junction of all the other groups.
        """
        groups = _groups(nodes)
        outside: list[list[int]] = [[]]
        if len(groups) > 1:
            others = self._all_but_each([self._sum(group) for group in groups])
            outside = [[self._sum(nodes)] for nodes in others]
        return [
            [other for other in group if other != node] + rest
            for group, rest in zip(groups, outside, strict=True)
            for node in group
        ]


def _groups(items: list) -> list[list]:
    return [items[i : i + MOST_LINKS] for i in range(0, len(items), MOST_LINKS)]
