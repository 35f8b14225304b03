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
_MANY_LABELS = 64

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
    empty_arcs_into = _empty_arcs_in_order(arcs)

    # The labels that can come next from each state that an empty arc enters or leaves.
    upcoming = {state: {label_of[x] for x in leaving.get(state, ())} for state in empty_arcs_into}
    for state, incoming in reversed(empty_arcs_into.items()):
        for arc in incoming:
            upcoming[source_of[arc]] |= upcoming[state]
    lattice = _Lattice()
    held: defaultdict[int, Held] = defaultdict(list)
    node_of, blank_of = {}, {}
    start = lattice.add(NONE, 0)
    for state in sorted(arriving.keys() | {0}):  # Neighbouring states stay neighbours.
        for label, arc in arriving[state].items():
            node_of[state, label] = lattice.add(arc, state)
            held[state].append((node_of[state, label], label))
        blank_of[state] = lattice.add(NONE, state) if state else start

    # Junctions come after all the emitting nodes, so that the kernels find them together.
    for state, blank in blank_of.items():
        if len(held[state]) > MOST_LINKS:
            next_labels = upcoming.get(state) or {label_of[x] for x in leaving.get(state, ())}
            held[state] = lattice.merge_all_but(held[state], next_labels)
        lattice.links[blank] = [(node, NONE) for node, _ in held[state]]
        held[state].append((blank, NONE))

    # Empty arcs lead to junctions. A path may not repeat its last label without a blank, so there
    # is a junction for each last label that could also come next, and one for all other paths.
    for state, incoming in empty_arcs_into.items():
        by_label: defaultdict[int, list[Link]] = defaultdict(list)
        for arc in incoming:
            for node, last in held[source_of[arc]]:
                by_label[last if last in upcoming[state] else NONE].append((node, arc))
        held[state] += [(lattice.junction(links, state), last) for last, links in by_label.items()]

    for state, outgoing in leaving.items():
        labels = [label_of[arc] for arc in outgoing]
        for arc, sources in zip(outgoing, lattice.may_precede(held[state], labels), strict=True):
            lattice.links[node_of[target_of[arc], label_of[arc]]] += [
                (source, arc) for source in sources
            ]
    return lattice.arrays()


def _empty_arcs_in_order(arcs: Sequence[tuple[int, int, int]]) -> dict[int, list[int]]:
    """The empty arcs into each state that one enters or leaves, in topological order."""
    into: defaultdict[int, list[int]] = defaultdict(list)
    before: defaultdict[int, list[int]] = defaultdict(list)
    for arc, (source, target, label) in enumerate(arcs):
        if label == EMPTY:
            into[target].append(arc)
            before[target].append(source)
    try:
        order = list(graphlib.TopologicalSorter(before).static_order())
    except graphlib.CycleError as error:
        source, target = error.args[1][:2]
        raise ValueError(
            f"Arc {arcs.index((source, target, EMPTY))}, from state {source} to {target}, is on a "
            "cycle of empty arcs, which would give one label sequence infinitely many paths. "
            "Merge the states of that cycle."
        ) from None
    return {state: into[state] for state in order}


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

    def merge_all_but(self, held: Held, labels: set[int]) -> Held:
        """Merges the nodes whose labels are not among `labels`, if there are many of them.

        Whatever follows treats those nodes alike, so it can share one tree of junctions.
        """
        others = [node for node, last in held if last not in labels]
        if len(others) <= MOST_LINKS:
            return held
        return [(node, last) for node, last in held if last in labels] + [(self._sum(others), NONE)]

    def may_precede(self, held: Held, labels: list[int]) -> list[list[int]]:
        """For each label, a few nodes that cover the held paths which do not end in that label."""
        # Each label needs a link from each node that is returned. With many labels, a junction
        # saves far more links than it costs.
        if len(held) <= (MOST_LINKS if len(labels) < _MANY_LABELS else 2):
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
