"""Builds the flat tries that beam search walks; `xla_ffi/core/trie.h` reads them.

Nodes are numbered level by level from the root, 0, and within a level by parent and then symbol.
So a node's children are adjacent and sorted, and they end where the next node's begin.
"""

import itertools
from collections.abc import Sequence

import numpy as np

ROOT = 0
MISSING = -1
MAX_NODES = 2**31 - 2

_SEARCH_RUN = 4096


def code_points(strings: Sequence[str]) -> np.ndarray:
    """Each string's symbols as the kernels read them: int32 `[strings, longest]`, padded with 0."""
    return np.array(strings, np.str_)[:, None].view(np.int32)


class Trie:
    """A trie under construction, one whole level at a time.

    It holds each node's *key*, which joins its parent and its symbol, so the keys are in order.
    """

    def __init__(self, symbol_bits: int = 21) -> None:
        """By default, a symbol may be any code point."""
        self._symbol_bits = symbol_bits
        self._keys = np.full(1, np.iinfo(np.int64).min)
        self.levels: list[slice] = []

    def __len__(self) -> int:
        return len(self._keys)

    def keys(self, parents: np.ndarray, symbols: np.ndarray) -> np.ndarray:
        """Negative where the parent is `MISSING`."""
        return parents.astype(np.int64) << self._symbol_bits | symbols

    def parents(self, nodes: slice | np.ndarray) -> np.ndarray:
        return self._keys[nodes] >> self._symbol_bits

    def symbols(self, nodes: slice | np.ndarray) -> np.ndarray:
        return self._keys[nodes] & ((1 << self._symbol_bits) - 1)

    def add_level(self, keys: np.ndarray) -> None:
        """Hangs children under nodes of the deepest level. Their keys are sorted and distinct."""
        self.levels.append(slice(len(self), len(self) + len(keys)))
        self._keys = np.concatenate([self._keys, keys])

    def remove_level(self) -> None:
        """Frees the deepest level, without a copy of the others."""
        self._keys.resize(self.levels.pop().start, refcheck=False)  # No view of them is kept.

    def insert(self, depth: int, keys: np.ndarray, waiting: np.ndarray) -> np.ndarray:
        """Adds sorted, new keys to `levels[depth]`. Returns where they go among its old nodes.

        Later nodes get new numbers, so this also updates `waiting`, the keys of the next level.
        """
        places, level = np.searchsorted(self._keys, keys), self.levels[depth]
        for moved in (self._keys[level.stop :], waiting):
            parents = moved >> self._symbol_bits
            moved += np.searchsorted(places, parents, side="right") << self._symbol_bits
        self._keys = np.insert(self._keys, places, keys)
        edges = [level.start, *(later.stop + len(keys) for later in self.levels[depth:])]
        self.levels[depth:] = itertools.starmap(slice, itertools.pairwise(edges))
        return places - level.start

    def add_strings(self, strings: Sequence[str]) -> np.ndarray:
        """Fills an empty trie with code points, and returns the node where each string ends."""
        symbols = np.frombuffer("".join(strings).encode("utf-32-le"), "<i4")
        lengths = np.array([len(string) for string in strings], np.int64)
        starts = np.cumsum(lengths) - lengths
        nodes = np.full(len(strings), ROOT)
        unfinished = np.arange(len(strings))
        for depth in range(lengths.max(initial=0)):
            unfinished = unfinished[lengths[unfinished] > depth]
            keys = self.keys(nodes[unfinished], symbols[starts[unfinished] + depth])
            distinct, places = np.unique(keys, return_inverse=True)
            nodes[unfinished] = len(self) + places
            self.add_level(distinct)
        return nodes

    def children(self, parents: np.ndarray, symbols: np.ndarray) -> np.ndarray:
        """Returns each parent's child for its symbol, or `MISSING`."""
        keys = self.keys(parents, symbols)
        order = rough_order(keys.clip(min=0))  # Searching in order stays in cache.
        keys = keys.take(order)
        found = self._search(keys)
        found[self._keys.take(found, mode="clip") != keys] = MISSING
        nodes = np.empty(len(keys), np.int32)
        nodes[order] = found
        return nodes

    def _search(self, keys: np.ndarray) -> np.ndarray:
        """`searchsorted`, which is twice as fast if each run of keys looks only within its span."""
        found = np.empty_like(keys)
        for start in range(0, len(keys), _SEARCH_RUN):
            run = slice(start, start + _SEARCH_RUN)
            first, last = self._keys.searchsorted([keys[run].min(), keys[run].max()])
            found[run] = first + self._keys[first:last].searchsorted(keys[run])
        return found

    def suffixes(self) -> np.ndarray:
        """Returns, for each node, the node of the longest proper suffix that the trie holds."""
        suffixes = np.full(len(self), ROOT, np.int32)
        for level in self.levels[1:]:
            suffixes[level] = self.suffixes_of(self.parents(level), self.symbols(level), suffixes)
        return suffixes

    def suffixes_of(
        self, parents: np.ndarray, symbols: np.ndarray, known: np.ndarray
    ) -> np.ndarray:
        """`suffixes` for nodes of one level after the first, given those of the levels above."""
        contexts = known[parents]
        suffixes = self.children(contexts, symbols)
        left = np.flatnonzero(suffixes == MISSING)
        while (left := left[contexts[left] != ROOT]).size:
            contexts[left] = known[contexts[left]]
            suffixes[left] = self.children(contexts[left], symbols[left])
            left = left[suffixes[left] == MISSING]
        return np.maximum(suffixes, ROOT)

    def first_children(self, nodes: slice) -> np.ndarray:
        """Where the children of each of a run of nodes begin, or would."""
        ends = self.keys(np.array([nodes.start, nodes.stop]), np.zeros(2, np.int32))
        first, last = np.searchsorted(self._keys, ends)
        parents = self.parents(slice(first, last)) - nodes.start
        counts = np.bincount(parents, minlength=nodes.stop - nodes.start)
        return first + counts.cumsum() - counts

    def table(self, *columns: np.ndarray) -> np.ndarray:
        """Returns int32 rows of symbol, first child and `columns`, with floats as their bits.

        A last row closes the last node's children.
        """
        table = np.zeros((len(self) + 1, 2 + len(columns)), np.int32)
        table[:-1, 0] = self.symbols(slice(None))
        table[:, 1] = self.first_children(slice(0, len(table)))
        for place, column in enumerate(columns, start=2):
            is_float = column.dtype.kind == "f"
            table[:-1, place] = column.astype(np.float32).view(np.int32) if is_float else column
        return table


def rough_order(keys: np.ndarray) -> np.ndarray:
    """A stable `argsort` of keys that are not negative, several times faster than NumPy's.

    It packs each key and its index into one int64, and sorts those. If they do not both fit, the
    key's low bits are dropped, and the order is only approximate.
    """
    place_bits = len(keys).bit_length()
    ignored_bits = max(int(keys.max(initial=0)).bit_length() + place_bits - 63, 0)
    packed = keys >> ignored_bits
    packed <<= place_bits
    packed |= np.arange(len(keys), dtype=np.uint32)
    packed.sort()
    packed &= (1 << place_bits) - 1
    return packed
