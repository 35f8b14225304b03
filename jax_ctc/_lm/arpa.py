"""Reads an ARPA file in blocks, which NumPy splits into fields. Arrow parses the numbers."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple, NoReturn, TextIO

import numpy as np

from jax_ctc._extras import text_extra
from jax_ctc._lm.ngram_table import (
    LARGEST_LOGARITHM,
    MARKERS,
    MAX_ORDER,
    Ngrams,
    build_table,
    natural_logarithms,
    number_words,
    with_markers,
)
from jax_ctc._lm.threads import map_in_threads, sharing_threads
from jax_ctc._lm.trie import MAX_NODES, MISSING
from jax_ctc._lm.word_index import WordIndex
from jax_ctc._vocabulary import BYTE_ORDER_MARK, from_bytes, to_bytes

with text_extra("Reading an ARPA file"):
    import pyarrow as pa
    import pyarrow.compute as pc
    from tqdm.auto import tqdm
    from xopen import xopen

MAX_LINE_BYTES = 1 << 20
MAX_PREAMBLE_LINES = 10_000

_CHARACTERS_AT_ONCE = 1 << 20
_COUNT = re.compile(r"ngram\s+\+?(\d{1,30})\s*=\s*\+?(\d{1,30})(?:\s.*)?")
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_ROUNDING = 1e-4  # IRSTLM writes a probability of 1 as a logarithm just above 0.
_POOL = pa.system_memory_pool()  # Arrow's own would keep what it has freed.
_OTHER_FORMATS = {
    "mmap lm http://kheafield": "a KenLM binary; open it with `NgramModel.from_file`, and "
    "decompress it first if it is compressed",
    "Trie Language Model": "a Sphinx binary; convert it with `sphinx_lm_convert -ofmt arpa`",
    "SRILM_BINARY_NGRAM": "an SRILM binary; convert it with `ngram -write-lm`",
    "version https://git-lfs": "a Git LFS pointer; fetch the file with `git lfs pull`",
} | {
    name: f"IRSTLM's {name} format, whose numbers are not an ARPA file's; convert it with "
    "`compile-lm --text=yes`"
    for name in ("iARPA", "qARPA")
}


class Arpa(NamedTuple):
    """A parsed model."""

    words: list[str]  # By id, starting with MARKERS.
    table: np.ndarray  # As `build_table` returns it.
    counts: tuple[int, ...]


def read_arpa(path: str | os.PathLike[str], *, encoding: str, progress: bool) -> Arpa:
    """Parses a file, which may be compressed."""
    path = os.fspath(path)
    # Given a descriptor and no name, xopen tells the compression by the content, as KenLM does.
    with (
        open(path, "rb") as named,
        open(named.fileno(), "rb", closefd=False) as raw,
        xopen(raw, threads=0, encoding=encoding, errors="surrogateescape") as file,
        sharing_threads(),
    ):
        reader = _Reader(map_in_threads(_Block, _whole_lines(file)), path)
        counts = reader.header()
        with tqdm(
            total=sum(counts),
            desc=os.path.basename(path),
            unit=" n-grams",
            unit_scale=True,
            delay=1,
            disable=not progress,
        ) as bar:
            words, index, unigrams = reader.unigrams(counts[0])
            bar.update(counts[0])

            def parts() -> Iterator[Ngrams]:
                yield unigrams
                for order, count in enumerate(counts[1:], start=2):
                    for ngrams in reader.ngrams(order, count, index):
                        bar.update(len(ngrams.words))
                        yield ngrams
                reader.expect("\\end\\")

            return Arpa(words, build_table(parts()), tuple(counts))


class _UnreadableError(Exception):
    """Reading or decompressing the file failed."""


def _whole_lines(file: TextIO) -> Iterator[bytes]:
    try:
        while text := file.read(_CHARACTERS_AT_ONCE):
            # A byte that the encoding cannot read passes through, so a word may hold any.
            yield to_bytes(text + file.readline(MAX_LINE_BYTES + 1))
    except Exception as error:  # Each decompressor has errors of its own.
        raise _UnreadableError(error) from error


class _Block:
    """Whole lines, split into fields. Blank lines are left out, and the others are its rows.

    Attributes:
        lines: Each row's line in the file, once `_Reader` has added the block's first.
        sizes: How many fields each row has.
    """

    def __init__(self, data: bytes) -> None:
        self._data = data
        codes = np.frombuffer(data, np.uint8)
        gaps = np.flatnonzero(codes <= ord(" "))
        kinds = np.append(codes.take(gaps), np.uint8(ord("\n")))  # The block's end is a break too.
        gaps = np.append(gaps.astype(np.int32), np.int32(len(data)))
        is_break = kinds == ord("\n")
        # As in KenLM, no other byte separates words: a form feed or a no-break space may be in one.
        is_gap = is_break | (kinds == ord(" ")) | (kinds == ord("\t"))
        if not is_gap.all():
            gaps, is_break = gaps[is_gap], is_break[is_gap]
        starts = np.append(np.int32(0), gaps[:-1] + 1)
        is_field = starts < gaps
        # Each field's start and end. Used as the offsets of an Arrow array, they make its even
        # items the fields, and its odd items the gaps between them.
        self._edges = np.stack([starts[is_field], gaps[is_field]], axis=1).ravel()
        breaks = np.flatnonzero(is_break)
        empty_before = np.searchsorted(np.flatnonzero(~is_field), breaks, side="right")
        fields_before = breaks + 1 - empty_before
        sizes = np.diff(fields_before, prepend=0)
        self.lines = np.flatnonzero(sizes)
        self.sizes = sizes[self.lines]
        self.first_fields = fields_before[self.lines] - self.sizes
        self.line_bytes = np.diff(gaps.take(breaks), prepend=-1)[self.lines] - 1
        self.line_breaks = len(breaks) - 1

    def fields(self, places: np.ndarray) -> pa.Array:
        buffers = [None, pa.py_buffer(self._edges), pa.py_buffer(self._data)]
        items = pa.Array.from_buffers(pa.binary(), len(self._edges) - 1, buffers)
        return pc.take(items, 2 * places, memory_pool=_POOL)

    def word_ids(self, places: np.ndarray, index: WordIndex) -> np.ndarray:
        starts, ends = self._edges.reshape(-1, 2).take(places, axis=0).T
        return index.find(self._data, starts.astype(np.intp), (ends - starts).astype(np.intp))

    def text(self, row: int) -> str:
        first, last = self.first_fields[row], self.first_fields[row] + self.sizes[row] - 1
        return from_bytes(self._data[self._edges[2 * first] : self._edges[2 * last + 1]])


class _Rows(NamedTuple):
    """A run of a block's rows."""

    block: _Block
    span: slice


class _Entries(NamedTuple):
    """Some lines of one order, with natural logarithms."""

    scores: np.ndarray
    backoffs: np.ndarray
    word_fields: np.ndarray  # [count, order] places among the block's fields.


class _Reader:
    """Takes an ARPA file apart, keeping count of its lines."""

    def __init__(self, blocks: Iterator[_Block], path: str) -> None:
        self._blocks = blocks
        self._path = path
        self._block = _Block(b"")
        self._next_blocks_line = 1
        self._row = 0
        self._line = 1  # Of the last row taken.
        self._held: str | None = None

    def fail(self, reason: str, line: int | None = None) -> NoReturn:
        raise ValueError(f"{self._path}, line {line or self._line}: {reason}")

    def header(self) -> list[int]:
        """Returns the number of n-grams of each order."""
        self._skip_preamble()
        counts: list[int] = []
        while (match := _COUNT.fullmatch(text := self._next_line())) or not counts:
            if not match or int(match[1]) != len(counts) + 1:
                self.fail(f"expected `ngram {len(counts) + 1}=COUNT`, but {_found(text)}.")
            counts.append(int(match[2]))
            if counts[0] == 0 or sum(counts) + len(MARKERS) >= MAX_NODES:
                self.fail(f"a model needs at least 1 word, and at most {MAX_NODES:,} n-grams.")
            if len(counts) > MAX_ORDER:
                self.fail(f"a model's order is at most {MAX_ORDER}.")
        self._held = text
        return counts

    def _skip_preamble(self) -> None:
        for skipped in range(MAX_PREAMBLE_LINES):
            if (text := self._next_line()) == "\\data\\":
                return
            if not text and not skipped:
                self.fail("the file is empty.")
            for start, description in _OTHER_FORMATS.items():
                if text.startswith(start):
                    self.fail(f"this is {description}.")
            if not text:
                break
        self.fail(
            "found no `\\data\\` line, so this is not an ARPA file. If it is a saved model, use "
            "`NgramModel.load`. If it holds sentences, use `NgramModel.from_text`. If it is an "
            "archive, unpack it. If it is UTF-16, pass `encoding`."
        )

    def expect(self, marker: str) -> None:
        if (text := self._next_line()) != marker:
            hint = " Is the count in the header too low?" if text[:1] in ("-", "0") else ""
            self.fail(f"expected `{marker}`, but {_found(text)}.{hint}")

    def unigrams(self, count: int) -> tuple[list[str], WordIndex, Ngrams]:
        """Returns the words by id, an index of them, and the 1-grams."""
        listed: list[bytes] = []
        parts = []
        for rows in self._section(1, count):
            parts.append(entries := self._parse(rows, 1))
            listed += rows.block.fields(entries.word_fields.ravel()).to_pylist()
        texts = list(map(from_bytes, listed))
        words, id_of = number_words(texts)
        ids = np.array([id_of[text] for text in texts], np.int32)
        scores, backoffs, _ = map(np.concatenate, zip(*parts, strict=True))
        index = WordIndex(dict(zip(map(to_bytes, id_of), id_of.values(), strict=True)))
        return words, index, with_markers(Ngrams(ids[:, None], scores, backoffs))

    def ngrams(self, order: int, count: int, index: WordIndex) -> Iterator[Ngrams]:
        def parse(rows: _Rows) -> Ngrams:
            block, entries = rows.block, self._parse(rows, order)
            fields = entries.word_fields.ravel()
            ids = block.word_ids(fields, index)
            if (bad := _first(ids == MISSING)) is not None:
                word = _shown(from_bytes(block.fields(fields)[bad].as_py()))
                self.fail(f"{word} is not among the 1-grams.", block.lines[rows.span][bad // order])
            return Ngrams(ids.reshape(-1, order), entries.scores, entries.backoffs)

        yield Ngrams.none(order)  # The order may have no others.
        yield from map_in_threads(parse, self._section(order, count))

    def _section(self, order: int, count: int) -> Iterator[_Rows]:
        self.expect(f"\\{order}-grams:")
        left = count
        while left:
            if not (rows := self._take(left)):
                self.fail(f"the file ends with {left} of its {count} {order}-grams missing.")
            left -= rows.span.stop - rows.span.start
            yield rows

    def _take(self, most: int) -> _Rows | None:
        """Returns the next rows of a block, or None at the end of the file."""
        while self._row == len(self._block.lines):
            try:
                self._block, self._row = next(self._blocks), 0
            except StopIteration:
                return None
            except _UnreadableError as error:
                self.fail(f"cannot read on: {error}.", self._next_blocks_line)
            self._block.lines += self._next_blocks_line
            self._next_blocks_line += self._block.line_breaks
        span = slice(self._row, min(self._row + most, len(self._block.lines)))
        self._row, self._line = span.stop, self._block.lines[span.stop - 1]
        return _Rows(self._block, span)

    def _check_lengths(self, rows: _Rows) -> None:
        if (bad := _first(rows.block.line_bytes[rows.span] > MAX_LINE_BYTES)) is not None:
            line = rows.block.lines[rows.span][bad]
            self.fail(f"it is over {MAX_LINE_BYTES:,} bytes long. Is this an ARPA file?", line)

    def _next_line(self) -> str:
        """Returns the next line that is not blank, or nothing at the end of the file."""
        text, self._held = self._held, None
        while not text and (rows := self._take(1)):
            text = rows.block.text(rows.span.start).strip(" \t\v\f" + BYTE_ORDER_MARK)
            if not text.startswith(tuple(_OTHER_FORMATS)):
                self._check_lengths(rows)
        return text or ""

    def _parse(self, rows: _Rows, order: int) -> _Entries:
        """Runs in any thread, so it keeps nothing, and gives each error its line."""
        self._check_lengths(rows)
        block, span = rows
        lines, starts, sizes = block.lines[span], block.first_fields[span], block.sizes[span]
        if (bad := _first((sizes <= order) | (sizes > order + 2))) is not None:
            text = block.text(span.start + bad)
            hint = " Is the count in the header too high?" if text.startswith("\\") else ""
            self.fail(
                f"expected a {order}-gram between its log-probability and an optional back-off, "
                f"but {_found(text)}.{hint}",
                lines[bad],
            )
        scores = self._logarithms(block.fields(starts), lines, "log-probability", _ROUNDING)
        backoffs = np.zeros_like(scores)
        full = sizes == order + 2
        backoffs[full] = self._logarithms(
            block.fields(starts[full] + order + 1), lines[full], "back-off", LARGEST_LOGARITHM
        )
        word_fields = np.stack([starts + place for place in range(1, order + 1)], axis=1)
        return _Entries(scores, backoffs, word_fields)

    def _logarithms(
        self, fields: pa.Array, lines: np.ndarray, name: str, highest: float
    ) -> np.ndarray:
        """Parses base-10 logarithms into natural ones. Minus infinity becomes finite."""
        try:
            values = fields.cast(pa.float64(), memory_pool=_POOL).to_numpy()
        except ValueError:  # It does not say where, so let the check below find the line.
            numeric = pc.if_else(pc.match_substring_regex(fields, _NUMBER), fields, b"nan")
            values = numeric.cast(pa.float64()).to_numpy()
        if (bad := _first(~(values <= highest))) is not None:
            self.fail(f"{_shown(from_bytes(fields[bad].as_py()))} is not a {name}.", lines[bad])
        return natural_logarithms(values)


def _first(mask: np.ndarray) -> int | None:
    return int(np.argmax(mask)) if mask.any() else None


def _shown(text: str) -> str:
    return repr(text[:60])


def _found(text: str) -> str:
    return f"found {_shown(text)}" if text else "the file ends"
