"""Builds a model's n-grams into the back-off trie that the kernels walk and saved models hold."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from jax_ctc._lm.threads import map_in_threads
from jax_ctc._lm.trie import MISSING, ROOT, Trie, rough_order

# Words 0 to 2 of every model, with the log10 probability each takes if the file omits it.
MARKERS = {"<unk>": -100.0, "<s>": -99.0, "</s>": 0.0}

MAX_ORDER = 100
LARGEST_LOGARITHM = 1e5  # In base 10. Sums of them stay finite.

COLUMNS = ("word", "first_child", "score", "backoff", "suffix")
_WORD, _FIRST_CHILD, _SCORE, _BACKOFF, _SUFFIX = range(len(COLUMNS))

# JAX on a CPU uses an array where it lies only if it starts at a multiple of so many bytes.
ALIGNMENT = 64

_BATCH_ROWS = 1 << 18  # More make the look-ups denser and so faster, but take memory.


class Ngrams(NamedTuple):
    """Some n-grams of one order, with natural logarithms."""

    words: np.ndarray  # [count, order] ids.
    scores: np.ndarray
    backoffs: np.ndarray

    @classmethod
    def none(cls, order: int) -> "Ngrams":
        return cls(np.zeros((0, order), np.int32), *np.zeros((2, 0), np.float32))

    @classmethod
    def join(cls, parts: "Iterable[Ngrams]") -> "Ngrams":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def natural_logarithms(base_ten: np.ndarray) -> np.ndarray:
    """Converts a file's figures to the table's. Minus infinity becomes finite."""
    finite = np.where(base_ten == -np.inf, -1000, base_ten.clip(min=-LARGEST_LOGARITHM))
    return (finite * math.log(10)).astype(np.float32)


def number_words(listed: Iterable[str]) -> tuple[list[str], dict[str, int]]:
    """Returns a model's words by id, starting with `MARKERS`, and the id of each listed word."""
    unique = dict.fromkeys(listed)
    id_of = {marker: word for word, marker in enumerate(MARKERS)}
    # Some models write a marker in capitals. KenLM always reads <UNK> as <unk>.
    id_of |= {m.upper(): word for m, word in id_of.items() if m not in unique or word == 0}
    others = [word for word in unique if word not in id_of]
    # Shuffled ids spread each context's words evenly, so the kernels can guess where one lies.
    others = [others[place] for place in np.random.default_rng(0).permutation(len(others))]
    id_of |= {name: word for word, name in enumerate(others, start=len(MARKERS))}
    return [*MARKERS, *others], id_of


def with_markers(given: Ngrams) -> Ngrams:
    """Completes a file's 1-grams with the markers that it omits."""
    # KenLM keeps the last line for <unk>, and the first for any other word.
    unknown = Ngrams(*(field[given.words[:, 0] == 0][-1:] for field in given))
    omitted = Ngrams(
        np.arange(len(MARKERS), dtype=np.int32)[:, None],
        np.multiply(list(MARKERS.values()), math.log(10), dtype=np.float32),
        np.zeros(len(MARKERS), np.float32),
    )
    return Ngrams.join([unknown, given, omitted])


def build_table(parts: Iterable[Ngrams]) -> np.ndarray:
    """Returns int32 rows of `COLUMNS`. Of an n-gram listed twice the first counts, as in KenLM.

    `parts` come lowest order first, with at least one, perhaps empty, for each order. The 1-grams
    hold every word. No part is kept, so a generator of small ones needs the least memory.
    """
    orders = itertools.groupby(parts, key=lambda part: part.words.shape[1])
    unigrams = Ngrams.join(next(orders)[1])
    builder = _Builder(highest_word=int(unigrams.words.max()))
    builder.add_order([unigrams])
    for _, ngrams in orders:
        builder.add_order(ngrams)
    return builder.finish()


def unigram_scores(table: np.ndarray) -> np.ndarray:
    """Each word's log-probability. The words are the root's children."""
    return table[1 : table[1, _FIRST_CHILD], _SCORE].view(np.float32)


class _Keyed(NamedTuple):
    """N-grams whose contexts have been looked up."""

    keys: np.ndarray  # In the trie.
    weights: np.ndarray  # [count, 2] scores and back-offs.
    orphans: np.ndarray  # The words of n-grams whose context was pruned. Their keys are negative.


class _Builder:
    """Holds 16 bytes for each n-gram, and works in batches to need little more."""

    def __init__(self, highest_word: int) -> None:
        self._trie = Trie(symbol_bits=highest_word.bit_length())
        self._weights: list[np.ndarray] = []  # For each level.

    def add_order(self, parts: Iterable[Ngrams]) -> None:
        keys, weights, orphans = self._look_up_all(parts)
        if orphans.size:
            self._add_contexts(orphans, keys)
        rows = rough_order(keys)
        keys = _take(keys, rows)
        weights = _take(weights, rows)
        del rows
        if (keys[1:] < keys[:-1]).any():  # They are nearly in order, which a stable sort exploits.
            rows = np.argsort(keys, kind="stable")
            keys, weights = keys.take(rows), weights.take(rows, axis=0)
        if (repeats := np.flatnonzero(keys[1:] == keys[:-1]) + 1).size:
            keys, weights = np.delete(keys, repeats), np.delete(weights, repeats, axis=0)
        self._trie.add_level(keys)
        self._weights.append(weights)

    def finish(self) -> np.ndarray:
        trie = self._trie
        table = _aligned_zeros(len(trie) + 1, len(COLUMNS))
        table[ROOT, _FIRST_CHILD], table[-1, _FIRST_CHILD] = 1, len(trie)
        self._weights[-1][:, 1] = 0  # The longest n-grams are never a context.
        levels = list(trie.levels)
        # The table's pages take memory only once they are written. Filling the largest levels first
        # frees their weights early, which lowers the peak.
        for depth in reversed(range(len(levels))):
            fill = functools.partial(self._fill, table, levels[depth], self._weights.pop())
            list(map_in_threads(fill, _batches_of(levels[depth])))
            del fill
            if depth == len(levels) - 2:  # Nothing will be looked up among this level's children.
                trie.remove_level()
        for depth, level in enumerate(levels[1:], start=1):
            list(map_in_threads(functools.partial(self._link, table, depth), _batches_of(level)))
        return table

    def _look_up_all(self, parts: Iterable[Ngrams]) -> _Keyed:
        # These buffers grow in place. If the batches were kept and joined at the end, the allocator
        # would not return their memory to the system.
        keys, weights, orphans = bytearray(), bytearray(), []
        for batch in map_in_threads(self._look_up, _in_batches(parts)):
            keys += batch.keys.data
            weights += batch.weights.ravel().data
            orphans.append(batch.orphans)
        return _Keyed(
            np.frombuffer(keys, np.int64),
            np.frombuffer(weights, np.float32).reshape(-1, 2),
            np.concatenate(orphans),
        )

    def _look_up(self, ngrams: Ngrams) -> _Keyed:
        *earlier, last = ngrams.words.T
        contexts = 1 + earlier[0] if earlier else np.full(len(last), ROOT)
        for column in earlier[1:]:
            contexts = self._trie.children(contexts, column)
        weights = np.stack([ngrams.scores, ngrams.backoffs], axis=1, dtype=np.float32)
        return _Keyed(self._trie.keys(contexts, last), weights, ngrams.words[contexts == MISSING])

    def _add_contexts(self, orphans: np.ndarray, keys: np.ndarray) -> None:
        """Adds the orphans' contexts, with NaN for their scores, and corrects an order's keys."""
        trie = self._trie
        first, *middle, last = orphans.T
        contexts = 1 + first
        for depth, words in enumerate(middle, start=1):
            is_absent = trie.children(contexts, words) == MISSING
            places = trie.insert(depth, np.unique(trie.keys(contexts, words)[is_absent]), keys)
            self._weights[depth] = np.insert(self._weights[depth], places, [np.nan, 0], axis=0)
            contexts = trie.children(contexts, words)
        keys[keys < 0] = trie.keys(contexts, last)

    def _fill(self, table: np.ndarray, level: slice, weights: np.ndarray, nodes: slice) -> None:
        """Writes some of a level's rows, with each node's parent in the place of its suffix."""
        rows = table[nodes]
        rows[:, _WORD] = self._trie.symbols(nodes)
        rows[:, _FIRST_CHILD] = self._trie.first_children(nodes)
        weights = weights[nodes.start - level.start : nodes.stop - level.start]
        rows[:, _SCORE], rows[:, _BACKOFF] = weights.view(np.int32).T
        rows[:, _SUFFIX] = self._trie.parents(nodes)

    def _link(self, table: np.ndarray, depth: int, nodes: slice) -> None:
        """Completes some of a level's rows, once those of the levels above are complete."""
        rows = table[nodes]
        parents, words = rows[:, _SUFFIX], rows[:, _WORD]
        if depth == 1:  # Every word is a 1-gram, so these need no search.
            rows[:, _SUFFIX] = 1 + words
        else:
            rows[:, _SUFFIX] = self._trie.suffixes_of(parents, words, table[:, _SUFFIX])
        is_added = np.isnan(rows[:, _SCORE].view(np.float32))
        self._score_by_backing_off(table, nodes.start + np.flatnonzero(is_added))

    def _score_by_backing_off(self, table: np.ndarray, nodes: np.ndarray) -> None:
        """Gives each added context the score that the model gave it while it was absent."""
        scores, backoffs = table.view(np.float32)[:, _SCORE], table.view(np.float32)[:, _BACKOFF]
        scores[nodes] = 0
        contexts = self._trie.parents(nodes)
        while nodes.size:
            scores[nodes] += backoffs[contexts]
            contexts = table[contexts, _SUFFIX]
            found = self._trie.children(contexts, self._trie.symbols(nodes))
            is_found = found != MISSING
            scores[nodes[is_found]] += scores[found[is_found]]
            nodes, contexts = nodes[~is_found], contexts[~is_found]


def _in_batches(parts: Iterable[Ngrams]) -> Iterator[Ngrams]:
    """Joins small parts and cuts up large ones."""
    batch: list[Ngrams] = []
    rows = 0
    for part in parts:
        for first in range(0, max(len(part.words), 1), _BATCH_ROWS):
            if rows >= _BATCH_ROWS:
                yield Ngrams.join(batch)
                batch, rows = [], 0
            batch.append(Ngrams(*(field[first : first + _BATCH_ROWS] for field in part)))
            rows += len(batch[-1].words)
    yield Ngrams.join(batch)


def _batches_of(rows: slice) -> Iterator[slice]:
    for first in range(rows.start, rows.stop, _BATCH_ROWS):
        yield slice(first, min(first + _BATCH_ROWS, rows.stop))


def _take(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`, in threads."""
    taken = np.empty_like(array)

    def take_batch(batch: slice) -> None:
        array.take(rows[batch], axis=0, out=taken[batch], mode="clip")

    list(map_in_threads(take_batch, _batches_of(slice(0, len(rows)))))
    return taken


def _aligned_zeros(rows: int, columns: int) -> np.ndarray:
    size = 4 * rows * columns
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(np.int32).reshape(rows, columns)
