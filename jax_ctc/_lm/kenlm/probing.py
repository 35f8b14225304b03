"""KenLM's probing files, which hold a hash of each n-gram and not its words.

The words are recovered one order at a time. KenLM keeps the context and the suffix of every n-gram,
and puts back any suffix that was pruned. So an n-gram is a known context joined to a known suffix
that overlaps it, and trying all such pairs finds it. A key that no pair explains shows damage.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jax_ctc._lm.kenlm.binary_file import BinaryFile, Kind
from jax_ctc._lm.kenlm.hash_search import Terms, find_matches
from jax_ctc._lm.ngram_table import Ngrams
from jax_ctc._lm.threads import map_in_threads

# A word's hash is its id. An n-gram's hash is the exclusive or of `suffix's hash * _SUFFIX_FACTOR`
# and `(first word's id + 1) * _FIRST_WORD_FACTOR`.
_SUFFIX_FACTOR = np.uint64(8978948897894561157)
_FIRST_WORD_FACTOR = np.uint64(17894857484156487943)
_MOST_SLOTS = 2**32


class _Order(NamedTuple):
    """The n-grams of one order, as far as the search for the next order needs them."""

    words: np.ndarray  # KenLM's ids.
    hashes: np.ndarray
    contexts: np.ndarray  # Rows of the order below.
    suffixes: np.ndarray
    is_context: np.ndarray  # Whether it may be that of a longer n-gram.
    is_suffix: np.ndarray


class ProbingTables:
    """A probing file's arrays.

    Attributes:
        word_hashes: The hash of each word, from id 1 on.
    """

    def __init__(self, file: BinaryFile) -> None:
        self._file = file
        file.require(1 <= file.slots_per_entry < _MOST_SLOTS, "its tables have no valid size")
        version, word_count = file.take("<u4", 2).tolist()
        file.check_version("table of words", version, 0)
        word_table = self._take_table(1, [("id", "<u4")])
        weights = [("score", "<f4"), ("backoff", "<f4")]
        if file.kind == Kind.PROBING_WITH_REST_COSTS:
            weights.append(("rest", "<f4"))  # Only for scoring fragments of sentences.
        self._unigrams = file.take(weights, file.counts[0] + 1)[:word_count]
        longest = len(file.counts)
        self._tables = {order: self._take_table(order, weights) for order in range(2, longest)}
        self._tables[longest] = self._take_table(longest, [("score", "<f4")])

        words = word_table[word_table["key"] != 0]
        words = words[np.argsort(words["id"])]
        file.require(
            len(words) + 1 == word_count == len(self._unigrams)
            and np.array_equal(words["id"], np.arange(1, word_count)),
            "its words are misnumbered",
        )
        self.word_hashes = words["key"]

    def _take_table(self, order: int, fields: list[tuple[str, str]]) -> np.ndarray:
        file, count = self._file, self._file.counts[order - 1]
        slots = max(count + 1, int(file.slots_per_entry * np.float32(count)))  # Rounded as float32.
        table = file.take([("key", "<u8"), *fields], slots)
        if slots > _MOST_SLOTS:
            file.refuse(f"a table has {slots:,} slots, and the limit is {_MOST_SLOTS:,}")
        return table

    def ngrams(self, ids: np.ndarray, report: Callable[[float], None]) -> Iterator[Ngrams]:
        """Yields each order in turn, with KenLM's words renumbered by `ids`.

        `report` is called with the fraction of the work that was done since its last call.
        """
        # Before the search, so that damage is reported in a moment.
        keys = dict(zip(self._tables, map_in_threads(self._count_keys, self._tables), strict=True))

        words = np.arange(len(ids), dtype=np.int32)
        root = np.zeros_like(words)
        known = _Order(words[:, None], words.astype(np.uint64), root, root, *_marks(self._unigrams))
        known.is_suffix[0] = True  # KenLM overwrites the mark of an <unk> that it had to add.
        yield self._scored(ids[known.words], self._unigrams)
        for order, table in self._tables.items():
            contexts, suffixes, slots = find_matches(
                table, keys[order], *_terms(known), lambda share: report(share / len(keys))
            )
            self._check_all_found(order, slots, keys[order])
            words = np.column_stack([known.words[contexts, 0], known.words.take(suffixes, 0)])
            entries = table.take(slots)
            if order < len(self._file.counts):
                known = _Order(words, entries["key"], contexts, suffixes, *_marks(entries))
            yield self._scored(ids.take(words), entries)

    def _count_keys(self, order: int) -> int:
        """Checks that probing reaches each key: no empty slot lies between its home and its own."""
        table = self._tables[order]
        slots = np.flatnonzero(table["key"])
        fault = f"its table of {order}-grams has lost or misplaced some"
        self._file.require(self._file.counts[order - 1] <= len(slots) < len(table), fault)
        homes = (table["key"][slots] % np.uint64(len(table))).astype(np.int64)
        # Slots with as many empty ones before them are in one run, and the last run wraps around.
        empty_before = np.cumsum(table["key"] == 0, dtype=np.uint32)
        empty_between = empty_before[slots] - empty_before[homes]
        empty_between[homes > slots] += empty_before[-1]
        self._file.require(not empty_between.any() and table["key"][homes].all(), fault)
        return len(slots)

    def _check_all_found(self, order: int, slots: np.ndarray, keys: int) -> None:
        table = self._tables[order]
        is_found = np.zeros(len(table), bool)
        is_found[slots] = True
        if np.count_nonzero(is_found) < keys:
            # An n-gram that was listed twice has two slots, and probing finds only the first.
            missed = table["key"][~is_found & (table["key"] != 0)]
            lost = np.count_nonzero(~np.isin(missed, table["key"][slots]))
            self._file.require(lost == 0, f"no words fit the hashes of {lost:,} {order}-grams")

    def _scored(self, words: np.ndarray, entries: np.ndarray) -> Ngrams:
        scores = -np.abs(entries["score"])
        is_longest = words.shape[1] == len(self._file.counts)
        backoffs = np.zeros_like(scores) if is_longest else entries["backoff"]
        return self._file.ngrams(words, scores, backoffs)


def _terms(known: _Order) -> tuple[Terms, Terms]:
    """The halves of the hashes of n-grams one word longer: from contexts, and from suffixes."""
    contexts = np.flatnonzero(known.is_context).astype(np.int32)
    suffixes = np.flatnonzero(known.is_suffix).astype(np.int32)
    first_words = known.words[contexts, 0].astype(np.uint64)
    # They overlap if the context's suffix is the suffix's context.
    return (
        Terms((first_words + 1) * _FIRST_WORD_FACTOR, known.suffixes[contexts], contexts),
        Terms(known.hashes[suffixes] * _SUFFIX_FACTOR, known.contexts[suffixes], suffixes),
    )


def _marks(entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each n-gram may be a context, and whether it may be a suffix.

    KenLM stores the first flag in the sign of a zero back-off, and the second in the score's sign.
    """
    is_never_context = (entries["backoff"] == 0) & np.signbit(entries["backoff"])
    return ~is_never_context, ~np.signbit(entries["score"])
