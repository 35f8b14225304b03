"""Where a word ends.

A *written word* ends at white space, and includes the punctuation beside it: "cat," is one. These
are the words that are timed and counted. A vocabulary of word pieces, or one with no delimiter,
does not show where the words of a script such as Chinese end. So in those vocabularies, each token
of such a script is a word too.

A *bare word* is what a language model, a hotword or a keyword matches: "cat" in "cat,". It also
ends at punctuation, and at any character of a script without spaces. Inside a word, an apostrophe
is a letter. At a word's edge, it may be a quotation mark.
"""

import enum
import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jax_ctc._vocabulary import characters
from jax_ctc._vocabulary.pieces import Layout, Piece

BOUNDARY = " "

_WHITE_SPACE = re.compile(r"\s+")
_is_plain = re.compile("(?!.*  )[A-Za-z' ]*").fullmatch  # Its only boundaries are single spaces.


class _Script(enum.Enum):
    SPACED = enum.auto()
    UNSPACED = enum.auto()
    ATTACHED = enum.auto()  # It goes with the character before it.


class Edges(NamedTuple):
    """Where some text puts the edges of written words. The fields are flags, or arrays of them.

    Attributes:
        has_text: It is part of a word.
        starts: A word starts at it, or at the next text.
        ends: A word ends after it.
        starts_spaced: It starts in a script with spaces.
        ends_spaced: It ends in a script with spaces, so more such text continues the same word.
        ends_unspaced: It ends in a script without spaces, so text in a script with spaces starts
            another word.
    """

    has_text: Any
    starts: Any
    ends: Any
    starts_spaced: Any = False
    ends_spaced: Any = False
    ends_unspaced: Any = False


def edges_of(piece: Piece, layout: Layout) -> Edges:
    """The edges of a piece whose text holds no space."""
    text = piece.text
    if layout == "unspaced":  # Its labels have no spaces, so only the script counts.
        piece = Piece(text, characters.is_name(text), characters.is_name(text))
    if not text or layout in ("between", "token"):
        return Edges(bool(text), piece.starts_word, piece.ends_word, ends_spaced=piece.ends_word)
    first = _script(text[0], layout)
    scripts_from_end = (_script(character, layout) for character in reversed(text))
    last = next((script for script in scripts_from_end if script is not _Script.ATTACHED), None)
    if piece.ends_word or (piece.starts_word and last is None):
        last = _Script.SPACED  # The script before a boundary no longer matters.
    return Edges(
        has_text=True,
        starts=piece.starts_word or first is _Script.UNSPACED,
        ends=piece.ends_word,
        starts_spaced=first is _Script.SPACED,
        ends_spaced=last is _Script.SPACED,
        ends_unspaced=last is _Script.UNSPACED,
    )


def _script(character: str, layout: Layout) -> _Script:
    if characters.is_trailing_byte(character) or characters.is_combining(character):
        return _Script.ATTACHED
    if layout != "unspaced" and characters.is_punctuation(character):
        return _Script.ATTACHED
    if characters.is_unspaced(character) or characters.is_first_byte_of_ideograph(character):
        return _Script.UNSPACED
    return _Script.SPACED


def _starts_word(edges: Edges, follows_boundary: Any, follows_unspaced: Any) -> Any:
    """Whether a word starts at a piece. It works on flags and on arrays of them.

    This is the one rule that `WordScanner` and `find_word_starts` share.
    """
    changes_script = edges.starts_spaced & follows_unspaced
    return edges.has_text & (edges.starts | follows_boundary | changes_script)


class WordScanner:
    """Finds the starts of words in text that comes a piece at a time.

    Attributes:
        is_between_words: Whether the last word has certainly ended.
    """

    def __init__(self) -> None:
        self.is_between_words = True
        self._follows_unspaced = False

    def read(self, edges: Edges) -> bool:
        """Takes the next piece, and says whether a word starts at it."""
        starts = _starts_word(edges, self.is_between_words, self._follows_unspaced)
        if edges.has_text or edges.ends:
            self.is_between_words = edges.ends
        if edges.ends_spaced or edges.ends_unspaced:
            self._follows_unspaced = edges.ends_unspaced
        return starts


def find_word_starts(rows: Edges, xp: Any, running_max: Callable[[Any], Any]) -> Any:
    """`WordScanner` for whole `[..., U]` rows at once, with NumPy or `jax.numpy` as `xp`."""
    flags = xp.asarray([rows.has_text, rows.ends, rows.ends_spaced, rows.ends_unspaced])
    # The place of the last flag of each kind before each piece, counting from 1, or else 0.
    places = xp.arange(1, flags.shape[-1] + 1, dtype=np.int32)
    latest = running_max(xp.where(flags, xp.broadcast_to(places, flags.shape), 0))
    shifted = xp.concatenate([0 * latest[..., :1], latest[..., :-1]], -1)
    last_text, last_end, last_spaced, last_unspaced = shifted
    return _starts_word(rows, last_end >= last_text, last_unspaced > last_spaced)


class WordTable:
    """The edges of every class, as arrays.

    Its rows are *segments*. A class is one segment, whose number is its label. A token that holds
    several words, such as "▁of▁the", has a further segment for each word after its first.
    One more label follows the classes: `WordRules.word_break`.

    Attributes:
        texts: The text of each segment.
        edges: The `Edges` of all the segments, as arrays.
        edges_of_class: For each class, the `Edges` of its segments, for a `WordScanner`.
        segments: `[V + 1, K]` the segments of each label, padded with the blank.
        segments_per_class: K, which is nearly always 1.
    """

    def __init__(self, pieces: Sequence[Piece], layout: Layout, blank: int) -> None:
        self.blank = blank
        split = [_split_at_spaces(piece) for piece in (*pieces, Piece("", True, True))]
        rows = [parts[0] for parts in split]
        self.segments_per_class = max(map(len, split))
        self.segments = np.full((len(split), self.segments_per_class), blank, np.int32)
        self.segments[:, 0] = range(len(split))
        for label, parts in enumerate(split):
            for place, part in enumerate(parts[1:], start=1):
                self.segments[label, place] = len(rows)
                rows.append(part)
        self.texts = np.array([piece.text for piece in rows], object)
        edge_rows = [edges_of(piece, layout) for piece in rows]
        edge_rows[len(pieces)] = Edges(has_text=False, starts=True, ends=True, ends_spaced=True)
        self._flags = np.array(edge_rows, bool).T.copy()
        self.edges = Edges(*self._flags)
        self.edges_of_class = [[edge_rows[x] for x in row] for row in self.segments.tolist()]

    def segments_of(self, labels: np.ndarray) -> np.ndarray:
        """`[..., U * K]` for `[..., U]` labels."""
        width = self.segments_per_class
        if width == 1:
            return labels
        return self.segments[labels].reshape(*labels.shape[:-1], labels.shape[-1] * width)

    def word_starts(self, segments: np.ndarray) -> np.ndarray:
        """Which of `[..., U]` segments, padded with the blank, are the first of a word."""
        rows = Edges(*self._flags.take(segments, axis=1))
        return find_word_starts(rows, np, lambda values: np.maximum.accumulate(values, axis=-1))


def _split_at_spaces(piece: Piece) -> list[Piece]:
    if BOUNDARY not in piece.text:
        return [piece]
    first, *middle, last = piece.text.split(BOUNDARY)
    inner = [Piece(text, True, True) for text in middle]
    return [Piece(first, piece.starts_word, True), *inner, Piece(last, True, piece.ends_word)]


def split_by_script(text: str, layout: Layout = "unspaced") -> list[str]:
    """A string's written words, as a vocabulary with a token for each character finds them."""
    words: list[str] = []
    for chunk in text.split():
        if not characters.has_unspaced(chunk):
            words.append(chunk)
            continue
        scanner = WordScanner()
        for character in chunk:
            if scanner.read(edges_of(Piece(character, False, False), layout)):
                words.append(character)
            else:
                words[-1] += character
    return words


def with_bare_word_boundaries(text: str, layout: Layout, has_bytes: bool) -> str:
    """Puts a `BOUNDARY` wherever a bare word ends, in a phrase or in a class's spelling."""
    if layout == "token":
        return text
    if layout == "unspaced":  # No label shows where a word ends, so a phrase matches anywhere.
        return text.replace(BOUNDARY, "")
    if _is_plain(text):
        return text
    separated = map(_separated, text, itertools.repeat(has_bytes))
    return _WHITE_SPACE.sub(BOUNDARY, "".join(separated))


@functools.cache
def _separated(character: str, has_bytes: bool) -> str:
    if characters.is_punctuation(character):
        return f" {character} "
    if not has_bytes:
        return f" {character} " if characters.is_unspaced(character) else character
    # A character must read the same in bytes, of which only the first shows its script.
    first_byte = characters.from_bytes(characters.to_bytes(character)[:1])
    return f" {character}" if characters.is_first_byte_of_ideograph(first_byte) else character


def needs_boundary(character: str, layout: Layout) -> bool:
    """Whether a phrase with this character at an edge matches only beside a boundary there."""
    if layout in ("token", "unspaced"):
        return layout == "token"
    return not characters.is_unspaced(character)


def single_quotes(apostrophes: str) -> list[tuple[str, str]]:
    """What may stand before and after a bare word, where these apostrophes serve as quotes."""
    opening = ["", "'"] if "'" in apostrophes else [""]  # A curly one only ever closes.
    return list(itertools.product(opening, ["", *apostrophes]))


class BareEdges(NamedTuple):
    """Where a class puts the edges of bare words.

    Attributes:
        starts_word: There is a word boundary at its start, ignoring any quotation mark there.
        ends_word: There is a word boundary at its end, ignoring any quotation mark there.
        letters: Its text, without the spaces and punctuation at those edges.
        is_quote: It holds only apostrophes, and so may be a quotation mark.
    """

    starts_word: bool
    ends_word: bool
    letters: str
    is_quote: bool


def bare_edges_of(text: str, layout: Layout, has_bytes: bool) -> BareEdges:
    """Where a class with this spelling puts the edges of bare words."""
    marked = with_bare_word_boundaries(text, layout, has_bytes).strip(characters.APOSTROPHES)
    starts, ends = marked.startswith(BOUNDARY), marked.endswith(BOUNDARY)
    if layout in ("token", "unspaced"):
        return BareEdges(starts, ends, text.strip(), is_quote=False)
    marks = BOUNDARY + characters.APOSTROPHES + "".join(filter(characters.is_punctuation, text))
    letters = text.lstrip(marks) if starts else text
    letters = letters.rstrip(marks) if ends else letters
    return BareEdges(starts, ends, letters, is_quote=bool(text) and not marked)
