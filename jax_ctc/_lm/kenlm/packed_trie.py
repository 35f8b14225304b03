"""KenLM's four kinds of trie.

The trie runs backwards: an n-gram's parent is its suffix, and its entry holds its first word. Each
order is an array of entries, packed bit against bit, and sorted by parent and then by word.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jax_ctc._lm.kenlm.binary_file import BinaryFile
from jax_ctc._lm.ngram_table import Ngrams

_UNIGRAM = np.dtype([("score", "<f4"), ("backoff", "<f4"), ("first_child", "<u8")])
_SIGN_BIT = np.uint32(1 << 31)
_MOST_QUANTIZED_BITS = 25
_ENTRIES_AT_ONCE = 1 << 16


class _Bins(NamedTuple):
    """The values that one order's quantized fields stand for."""

    scores: np.ndarray
    backoffs: np.ndarray


class PackedTrie:
    """A trie's arrays.

    Attributes:
        word_hashes: The hash of each word, from id 1 on.
    """

    def __init__(self, file: BinaryFile) -> None:
        self._file = file
        word_count = file.counts[0]
        (hashed,) = file.take("<u8", 1).tolist()
        file.require(hashed < word_count, "it has more words than 1-grams")
        self.word_hashes = file.take("<u8", word_count)[:hashed]
        bins = _take_bins(file) if file.kind.is_quantized else {}
        self._unigrams = file.take(_UNIGRAM, word_count + 2)[: word_count + 1]
        self._levels: list[_Level] = []
        most_high_bits = 0
        for order in range(2, len(file.counts) + 1):
            if order == 2 < len(file.counts) and file.kind.has_compressed_pointers:
                version, most_high_bits = file.take(np.uint8, 2).tolist()
                file.position -= 2  # They are the start of the order's own header.
                file.check_version("pointer compression", version, 0)
            self._levels.append(_Level(file, order, bins.get(order), most_high_bits))

    def ngrams(self, ids: np.ndarray, report: Callable[[float], None]) -> Iterator[Ngrams]:
        """Yields the 1-grams and then each order in parts, with KenLM's words renumbered by `ids`.

        `report` is called with the fraction of the work that was done since its last call.
        """
        file, unigrams = self._file, self._unigrams[: len(ids)]
        file.require((unigrams["score"] <= 0).all(), "a 1-gram's score is not a logarithm")
        suffixes = ids[None]  # With a row for each place in an n-gram, copying is much faster.
        yield file.ngrams(suffixes.T, unigrams["score"], unigrams["backoff"])
        first_children = self._unigrams["first_child"][: len(ids) + 1].astype(np.int64)
        for level in self._levels:
            parents = _parents(file, first_children, level)
            first_words = level.first_words()
            # An n-gram may be listed twice, but a run of word 0 is a hole in the file.
            is_sorted = first_words[1:] >= first_words[:-1].clip(min=1)
            is_sorted |= parents[1:] != parents[:-1]
            file.require(
                is_sorted.all() and (first_words < len(ids)).all(),
                f"the words of its {level.order}-grams are out of order",
            )
            # The longest n-grams are never suffixes, so their words need not be kept.
            kept = np.empty((level.order, 0 if level.is_longest else level.count), np.int32)
            for part in _parts(level.count):
                words = np.empty((level.order, part.stop - part.start), np.int32)
                ids.take(first_words[part], out=words[0], mode="clip")
                suffixes.take(parents[part], axis=1, out=words[1:], mode="clip")
                if not level.is_longest:
                    kept[:, part] = words
                yield file.ngrams(words.T, *level.weights(part))
                report(words.shape[1] / sum(file.counts))
            if not level.is_longest:
                suffixes, first_children = kept, level.first_children()


def _parts(count: int) -> Iterator[slice]:
    """At least one, and each small enough to stay in the cache while its fields are read."""
    for start in range(0, max(count, 1), _ENTRIES_AT_ONCE):
        yield slice(start, min(start + _ENTRIES_AT_ONCE, count))


def _take_bins(file: BinaryFile) -> dict[int, _Bins]:
    """By order. The 1-grams are never quantized."""
    version, score_bits, backoff_bits, *_ = file.take(np.uint8, 8).tolist()
    file.check_version("quantization", version, 2)
    file.require(
        all(1 <= bits <= _MOST_QUANTIZED_BITS for bits in (score_bits, backoff_bits)),
        f"it claims scores of {score_bits} bits and back-offs of {backoff_bits}",
    )
    longest = len(file.counts)
    bins = {
        order: _Bins(file.take("<f4", 2**score_bits), file.take("<f4", 2**backoff_bits))
        for order in range(2, longest)
    }
    return bins | {longest: _Bins(file.take("<f4", 2**score_bits), np.zeros(1, np.float32))}


def _parents(file: BinaryFile, first_children: np.ndarray, level: "_Level") -> np.ndarray:
    children = np.diff(first_children)
    file.require(
        first_children[0] == 0
        and first_children[-1] == level.count == first_children.max()
        and first_children.min() == 0
        and (children >= 0).all(),
        f"its pointers to {level.order}-grams are out of order",
    )
    return np.repeat(np.arange(len(children), dtype=np.int32), children)


class _Level:
    """The entries of one order above the first. One more entry closes the last one's children."""

    def __init__(
        self, file: BinaryFile, order: int, bins: _Bins | None, most_high_bits: int
    ) -> None:
        self.order, self.count = order, file.counts[order - 1]
        self.is_longest = order == len(file.counts)
        self._file, self._bins = file, bins
        children = 0 if self.is_longest else file.counts[order]

        # The fields of an entry from its lowest bit, and the width of each.
        self._widths = {"word": file.counts[0].bit_length()}
        if bins:
            self._widths["backoff"] = len(bins.backoffs).bit_length() - 1
            self._widths["score"] = len(bins.scores).bit_length() - 1
        else:
            self._widths["score"] = 31  # A float without its sign.
            self._widths["backoff"] = 0 if self.is_longest else 32
        self._widths["first_child"] = children.bit_length()

        # Pointers only grow, so compression lists the entries at which their high bits step up.
        self._steps = np.zeros(0, np.uint64)
        if file.kind.has_compressed_pointers and not self.is_longest:
            self._widths["first_child"] -= _high_bits(self.count + 1, children, most_high_bits)
            padding = -file.position % 8
            file.take(np.uint8, padding + 8)
            self._steps = file.take("<u8", 1 + (children >> self._widths["first_child"]))[1:]
            file.take(np.uint8, 7 - padding)

        self._entry_bits = sum(self._widths.values())
        # The last 8 bytes are spare, so that any field can be read as part of a 64-bit integer.
        self._bytes = file.take(np.uint8, ((self.count + 1) * self._entry_bits + 7) // 8 + 8)

    def first_words(self) -> np.ndarray:
        return self._whole_field("word", self.count)

    def weights(self, part: slice) -> tuple[np.ndarray, np.ndarray]:
        """The scores and the back-offs."""
        scores, backoffs = self._field("score", part), self._field("backoff", part)
        if self._bins:
            return self._bins.scores[scores], self._bins.backoffs[backoffs]
        return (scores | _SIGN_BIT).view(np.float32), backoffs.view(np.float32)

    def first_children(self) -> np.ndarray:
        self._file.require(
            (self._steps <= self.count).all(),
            f"its pointers to {self.order + 1}-grams are out of order",
        )
        high = np.bincount(self._steps.astype(np.int64), minlength=self.count + 1).cumsum()
        low = self._whole_field("first_child", self.count + 1)
        return high << self._widths["first_child"] | low

    def _whole_field(self, name: str, count: int) -> np.ndarray:
        return np.concatenate([self._field(name, part) for part in _parts(count)])

    def _field(self, name: str, part: slice) -> np.ndarray:
        """Every eighth entry starts at the same bit of a byte, so those form a strided array."""
        earlier = list(self._widths)[: list(self._widths).index(name)]
        offset = sum(self._widths[field] for field in earlier)
        values = np.empty(part.stop - part.start, np.uint32)
        for phase in range(min(8, len(values))):
            byte, bit = divmod((part.start + phase) * self._entry_bits + offset, 8)
            eighth = values[phase::8]
            eighth[:] = (
                np.ndarray(len(eighth), "<u8", self._bytes, byte, (self._entry_bits,)) >> bit
            )
        values &= np.uint32(2 ** self._widths[name] - 1)
        return values


def _high_bits(pointers: int, largest: int, most: int) -> int:
    """How many bits compression takes from each pointer: as many as make the file smallest."""
    width = largest.bit_length()

    def growth(bits: int) -> int:
        return 64 * (largest >> (width - bits)) - pointers * bits

    return min(range(min(width, most) + 1), key=growth)
