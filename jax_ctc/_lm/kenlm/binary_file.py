"""Reads the header of a KenLM binary, and then its arrays one after another."""

import enum
import re
import struct
from typing import NoReturn

import numpy as np
from numpy.typing import DTypeLike

from jax_ctc._lm.ngram_table import LARGEST_LOGARITHM, MARKERS, Ngrams, natural_logarithms
from jax_ctc._lm.trie import MAX_NODES

MAGIC = b"mmap lm http://kheafield.com/code"

_VERSION = 5
_FIRST_LINE_BYTES = 56
# Known numbers, which show how the machine that wrote the file lays numbers out.
_TEST_VALUES = struct.pack("<3f3IQ", 0, 1, -0.5, 1, 2**32 - 1, 0, 1)
_PARAMETERS = np.dtype(
    [
        ("order", "u1"),
        ("slots_per_entry", "<f4"),
        ("kind", "<u4"),
        ("has_words", "u1"),
        ("layout_version", "<u4"),
    ],
    align=True,
)


class Kind(enum.Enum):
    """The data structures, by their number in the header."""

    PROBING = 0
    PROBING_WITH_REST_COSTS = 1
    TRIE = 2
    QUANTIZED_TRIE = 3
    COMPRESSED_TRIE = 4
    QUANTIZED_COMPRESSED_TRIE = 5

    @property
    def is_probing(self) -> bool:
        return self in (Kind.PROBING, Kind.PROBING_WITH_REST_COSTS)

    @property
    def is_quantized(self) -> bool:
        return self in (Kind.QUANTIZED_TRIE, Kind.QUANTIZED_COMPRESSED_TRIE)

    @property
    def has_compressed_pointers(self) -> bool:
        return self in (Kind.COMPRESSED_TRIE, Kind.QUANTIZED_COMPRESSED_TRIE)


class BinaryFile:
    """A memory-mapped file whose header has been read.

    The file stores no offsets or sizes. So a reader works out each array's size from the n-gram
    counts, and takes the arrays in order.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.position = 0
        self._bytes = np.asarray(np.memmap(path, np.uint8, "r"))
        self._check_format()
        (parameters,) = self.take(_PARAMETERS, 1)
        if parameters["kind"] >= len(Kind):
            self.refuse(f"its data structure, number {parameters['kind']}, is an unknown one")
        self.kind = Kind(int(parameters["kind"]))
        self.check_version("layout", parameters["layout_version"], 0 if self.kind.is_probing else 1)
        self.has_words = bool(parameters["has_words"])
        self.slots_per_entry = parameters["slots_per_entry"]
        self.counts: tuple[int, ...] = tuple(self.take("<u8", int(parameters["order"])).tolist())
        self.require(len(self.counts) >= 2 and self.counts[0] > 0, "its header counts no n-grams")
        if sum(self.counts) + len(MARKERS) >= MAX_NODES:
            self.refuse(f"it counts {sum(self.counts):,} n-grams, and the limit is {MAX_NODES:,}")
        self.take(np.uint8, -self.position % 8)

    def _check_format(self) -> None:
        first_line = self.take(np.uint8, _FIRST_LINE_BYTES).tobytes().removeprefix(MAGIC)
        if first_line.startswith(b" incomplete"):
            self.refuse("`build_binary` did not finish writing it")
        if not (version := re.match(rb" format version (\d+)\n", first_line)):
            self.fail("its first line gives no version")
        self.check_version("format", int(version[1]), _VERSION)
        if self.take(np.uint8, len(_TEST_VALUES)).tobytes() != _TEST_VALUES:
            self.refuse(
                "its header is damaged, or is from a big-endian machine or an early 32-bit KenLM"
            )

    def take(self, dtype: DTypeLike, count: int) -> np.ndarray:
        """The next array, without copying it."""
        start = self.position
        self.position += count * np.dtype(dtype).itemsize
        if self.position > len(self._bytes):
            raise ValueError(
                f"{self.path} is cut short: it has {len(self._bytes):,} bytes, and its header "
                f"calls for at least {self.position:,}. Copy or download it again."
            )
        return self._bytes[start : self.position].view(dtype)

    def rest(self) -> np.ndarray:
        return self._bytes[self.position :]

    def ngrams(self, words: np.ndarray, scores: np.ndarray, backoffs: np.ndarray) -> Ngrams:
        """Checks the file's base-10 logarithms, and makes them natural ones."""
        for values in (scores, backoffs):
            self.require(
                (values <= LARGEST_LOGARITHM).all(),
                f"a {words.shape[1]}-gram's score is not a logarithm",
            )
        return Ngrams(words, natural_logarithms(scores), natural_logarithms(backoffs))

    def check_version(self, subject: str, found: int, known: int) -> None:
        if found != known:
            self.refuse(f"its {subject} has version {found}, and only version {known} is known")

    def refuse(self, reason: str) -> NoReturn:
        raise ValueError(
            f"{self.path} is a KenLM binary that cannot be read: {reason}. Load the ARPA file that "
            "it came from, or build it again with a current KenLM."
        )

    def require(self, holds: bool | np.bool_, fault: str) -> None:
        if not holds:
            self.fail(fault)

    def fail(self, fault: str) -> NoReturn:
        raise ValueError(f"{self.path} is damaged: {fault}. Copy or download it again.")
