"""Reads an ARPA file into a back-off trie. Arrow does the splitting, parsing and word look-up."""

import io
import itertools
import math
import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, NoReturn, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tqdm.auto import tqdm

from jax_ctc._lm.trie import MAX_NODES, MISSING, ROOT, Trie

# Words 0 to 2 of every model, with the log10 probability each takes if the file omits it.
MARKERS = {"<unk>": -100.0, "<s>": -99.0, "</s>": 0.0}

_LINES_AT_ONCE = 1 << 19
_SPACE = " \t\n\r\v\f"  # Only ASCII separates words: a no-break space may be part of one.
_COUNT = re.compile(r"ngram\s+(\d+)\s*=\s*(\d+)")
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_ROUNDING = 1e-4  # IRSTLM writes a probability of 1 as a logarithm just above 0.


class Arpa(NamedTuple):
    """A parsed model, in natural logarithms."""

    words: list[str]  # By id, starting with MARKERS.
    unigrams: np.ndarray  # Each word's log-probability.
    table: np.ndarray  # A trie with the columns log-probability, back-off and suffix.
    counts: tuple[int, ...]


class _Entries(NamedTuple):
    """Some n-grams of one order."""

    lines: np.ndarray
    scores: np.ndarray
    backoffs: np.ndarray
    words: pa.Array  # Row after row.


def read_arpa(path: str | os.PathLike[str], *, encoding: str, progress: bool) -> Arpa:
    """Parses a file, which a suffix such as `.gz` marks as compressed."""
    path = os.fspath(path)
    with io.TextIOWrapper(pa.input_stream(path), encoding, errors="surrogateescape") as file:
        reader = _Reader(file, path)
        counts = reader.header()
        with tqdm(
            total=sum(counts),
            desc=os.path.basename(path),
            unit=" n-grams",
            unit_scale=True,
            delay=1,
            disable=not progress,
        ) as bar:
            return _read_model(reader, counts, bar.update)


def _read_model(reader: "_Reader", counts: list[int], advance: Callable[[int], object]) -> Arpa:
    words, unigrams, unigram_backoffs = _read_unigrams(reader, counts[0])
    advance(counts[0])
    trie = Trie()
    trie.add_level(np.full(len(words), ROOT), np.arange(len(words)))
    root = np.zeros(1, np.float32)
    scores, backoffs = [root, unigrams], [root, unigram_backoffs]
    for order, count in enumerate(counts[1:], start=2):
        parts = []
        for entries in reader.section(order, count):
            parts.append((*entries[:3], *_locate(reader, entries, order, words, trie)))
            advance(len(entries.lines))
        if parts:
            lines, *values, contexts, last_words = map(np.concatenate, zip(*parts, strict=True))
            places = _rows_by_node(reader, trie.add_level(contexts, last_words), lines)
            scores.append(values[0][places])
            backoffs.append(values[1][places])
    reader.expect("\\end\\")
    if counts[-1]:
        backoffs[-1][:] = 0  # The longest n-grams are never a context.
    table = trie.table(np.concatenate(scores), np.concatenate(backoffs), trie.suffixes())
    return Arpa(words.to_pylist(), unigrams, table, tuple(counts))


def _read_unigrams(reader: "_Reader", count: int) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Returns the words, their log-probabilities and their back-offs, by word id."""
    lines, scores, backoffs, names = zip(*reader.section(1, count), strict=True)
    listed = pa.concat_arrays(names)
    # Some models write a marker in capitals, as LibriSpeech's do <UNK>.
    is_listed = pc.is_in(pa.array(list(MARKERS)), listed).to_pylist()
    markers = pa.array(
        [m if found else m.upper() for m, found in zip(MARKERS, is_listed, strict=True)]
    )
    others = pc.unique(listed.filter(pc.invert(pc.is_in(listed, markers))))
    # Shuffled ids spread each context's words evenly, so the kernels can guess where one lies.
    shuffled = others.take(np.random.default_rng(0).permutation(len(others)))
    words = pa.concat_arrays([markers, shuffled])
    ids = pc.index_in(listed, words).to_numpy()
    _rows_by_node(reader, ids, np.concatenate(lines))
    values = np.zeros((2, len(words)), np.float32)
    values[0, : len(MARKERS)] = np.multiply(list(MARKERS.values()), math.log(10))
    values[:, ids] = np.concatenate(scores), np.concatenate(backoffs)
    return words, values[0], values[1]


def _locate(
    reader: "_Reader", entries: _Entries, order: int, words: pa.Array, trie: Trie
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the node of each n-gram's context, and its last word."""
    ids = pc.index_in(entries.words, words).fill_null(MISSING).to_numpy()
    if (bad := _first(ids == MISSING)) is not None:
        word = entries.words[bad].as_py()
        reader.fail(f"{word!r} is not among the 1-grams.", entries.lines[bad // order])
    first, *middle, last = ids.reshape(-1, order).T
    contexts = 1 + first
    for column in middle:
        contexts = trie.children(contexts, column)
    if (bad := _first(contexts == MISSING)) is not None:
        context = " ".join(entries.words.slice(bad * order, order - 1).to_pylist())
        reader.fail(f"{context!r} is not among the {order - 1}-grams.", entries.lines[bad])
    return contexts, last.copy()


def _rows_by_node(reader: "_Reader", nodes: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """Returns which row holds each of a run of nodes, after checking that only one does."""
    nodes = nodes - nodes.min()
    rows = np.zeros(nodes.max() + 1, np.int64)
    rows[nodes] = np.arange(len(nodes))
    if (bad := _first(rows[nodes] != np.arange(len(nodes)))) is not None:
        earlier, later = sorted(lines[[bad, rows[nodes[bad]]]])
        reader.fail(f"this n-gram repeats the one on line {earlier}.", later)
    return rows


def _first(mask: np.ndarray) -> int | None:
    return int(np.argmax(mask)) if mask.any() else None


class _Reader:
    """Takes an ARPA file apart, keeping count of its lines."""

    def __init__(self, file: TextIO, path: str) -> None:
        self._file = file
        self._path = path
        self._line = 0
        self._held: str | None = None

    def fail(self, reason: str, line: int | None = None) -> NoReturn:
        raise ValueError(f"{self._path}, line {line or self._line or 1}: {reason}")

    def header(self) -> list[int]:
        """Returns the number of n-grams of each order."""
        while (text := self._next_line()) != "\\data\\":
            if text.startswith("mmap lm http://kheafield.com/code"):
                self.fail("this is a KenLM binary; load the ARPA file that it was built from.")
            if text.split()[:1] in (["iARPA"], ["qARPA"]):
                self.fail(
                    f"this is IRSTLM's {text[:5]} format, whose numbers are not an ARPA file's; "
                    "convert it with `compile-lm --text=yes`."
                )
            if not text:
                self.fail(
                    "found no `\\data\\` line, so this is not an ARPA file. If it is compressed, "
                    "its name must end in .gz, .bz2 or .zst; if it is UTF-16, pass `encoding`."
                )
        counts: list[int] = []
        while (match := _COUNT.fullmatch(text := self._next_line())) or not counts:
            if not match or int(match[1]) != len(counts) + 1:
                self.fail(f"expected `ngram {len(counts) + 1}=COUNT`, but {_found(text)}.")
            counts.append(int(match[2]))
            if counts[0] == 0 or sum(counts) + len(MARKERS) >= MAX_NODES:
                self.fail(f"a model needs from 1 word to {MAX_NODES:,} n-grams.")
        self._held = text
        return counts

    def expect(self, marker: str) -> None:
        if (text := self._next_line()) != marker:
            hint = " Is the count in the header too low?" if text[:1] in ("-", "0") else ""
            self.fail(f"expected `{marker}`, but {_found(text)}.{hint}")

    def section(self, order: int, count: int) -> Iterator[_Entries]:
        self.expect(f"\\{order}-grams:")
        left = count
        while left:
            first = self._line + 1
            lines = self._read(min(left, _LINES_AT_ONCE))
            if not lines:
                self.fail(f"the file ends with {left} of its {count} {order}-grams missing.")
            entries = self._parse(lines, first, order)
            left -= len(entries.lines)
            yield entries

    def _read(self, count: int) -> list[str]:
        lines: list[str] = []
        try:
            lines.extend(itertools.islice(self._file, count))
        except (OSError, UnicodeError) as error:
            self.fail(f"cannot read on: {error}.", self._line + len(lines) + 1)
        self._line += len(lines)
        return lines

    def _next_line(self) -> str:
        """Returns the next line that is not blank, or nothing at the end of the file."""
        text, self._held = self._held, None
        while not text and (lines := self._read(1)):
            text = lines[0].strip(_SPACE + "\ufeff")
        return text or ""

    def _parse(self, lines: list[str], first: int, order: int) -> _Entries:
        try:
            texts = pc.ascii_trim_whitespace(pa.array(lines, pa.string()))
        except UnicodeEncodeError as error:
            self.fail(
                f"this is not {self._file.encoding} text; pass the file's `encoding`.",
                first + lines.index(error.object),
            )
        kept = np.flatnonzero(pc.binary_length(texts).to_numpy())
        numbers = first + kept
        rows = pc.ascii_split_whitespace(texts.take(kept))
        fields, offsets = rows.flatten(), rows.offsets.to_numpy()
        starts, sizes = offsets[:-1], np.diff(offsets)
        if (bad := _first((sizes <= order) | (sizes > order + 2))) is not None:
            text = lines[kept[bad]].strip(_SPACE)
            hint = " Is the count in the header too high?" if text.startswith("\\") else ""
            self.fail(
                f"expected a {order}-gram between its log-probability and an optional back-off, "
                f"but {_found(text)}.{hint}",
                numbers[bad],
            )
        scores = self._logarithms(fields.take(starts), numbers, "log-probability", _ROUNDING)
        backoffs = np.zeros_like(scores)
        full = sizes == order + 2
        backoffs[full] = self._logarithms(
            fields.take(starts[full] + order + 1), numbers[full], "back-off", 100
        )
        words = fields.take((starts[:, None] + np.arange(1, order + 1, dtype=np.int32)).ravel())
        return _Entries(numbers, scores, backoffs, words)

    def _logarithms(
        self, fields: pa.Array, lines: np.ndarray, name: str, highest: float
    ) -> np.ndarray:
        """Parses base-10 logarithms into natural ones. Minus infinity becomes finite."""
        try:
            values = fields.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:  # It does not say where, so let the check below find the line.
            numeric = pc.if_else(pc.match_substring_regex(fields, _NUMBER), fields, "nan")
            values = numeric.cast(pa.float64()).to_numpy()
        if (bad := _first(~(values <= highest))) is not None:
            self.fail(f"{fields[bad].as_py()!r} is not a {name}.", lines[bad])
        return (np.maximum(values, -1000) * math.log(10)).astype(np.float32)


def _found(text: str) -> str:
    return f"found {text[:60]!r}" if text else "the file ends"
