"""Writes classes and texts in the same symbols, so that matching them is comparing strings."""

import functools
import unicodedata
from collections.abc import Sequence

from jax_ctc._vocabulary.characters import (
    APOSTROPHES,
    STRAY_BYTE,
    byte_by_byte,
    is_combining,
    is_name,
    is_punctuation,
)
from jax_ctc._vocabulary.pieces import Layout, Piece
from jax_ctc._vocabulary.words import boundaries, equivalence
from jax_ctc._vocabulary.words.boundaries import BOUNDARY, BareEdges
from jax_ctc._vocabulary.words.equivalence import Fold


class Alphabet:
    """A normal form in which a vocabulary's classes and a text can be compared.

    Both first go through a fold, such as lower-casing. They are then written as *symbols*. Usually
    those are the characters of the decomposed text (NFD), so that a word matches however tokens
    divide its accents. If some token is only part of a character, they are instead the UTF-8 bytes
    of the composed text (NFC).

    Attributes:
        texts: Each class's canonical characters, with `BOUNDARY` where it starts or ends a word.
        has_bytes: Whether the symbols are bytes.
    """

    def __init__(self, pieces: Sequence[Piece], layout: Layout, fold: Fold) -> None:
        spellings = [piece.spelling for piece in pieces]
        self.has_bytes = any(map(STRAY_BYTE.search, spellings))
        self._layout, self._fold = layout, fold
        self._normalise = equivalence.composed if self.has_bytes else equivalence.decomposed
        self.texts = list(map(self.canonical, spellings))
        self._splits_marks = self.has_bytes or any(
            unicodedata.combining(text[0]) for text in map(str.strip, self.texts) if text
        )

    def canonical(self, text: str) -> str:
        return self._normalise(self._fold(text))

    def forms(self, text: str) -> list[str]:
        """The ways in which classes may spell a text. The canonical one is first."""
        canonical = self.canonical(text)
        if text.isascii() or not self._splits_marks:
            return [canonical]
        forms = [canonical, *equivalence.mark_orders(canonical, compose=self.has_bytes)]
        if self.has_bytes and self._fold is not str:
            # A capital that classes spell byte by byte cannot be folded, so allow for it here.
            raised = [c if c.isascii() else c.upper() for c in canonical]
            forms += ["".join(raised[:1]) + canonical[1:], "".join(raised)]
        return list(dict.fromkeys(forms))

    def symbols(self, text: str) -> str:
        """A string with one character for each symbol. NUL is replaced, since 0 means padding."""
        if self.has_bytes:
            text = byte_by_byte(text)
        return text.replace("\0", "\x01")

    @functools.cached_property
    def characters(self) -> frozenset[str]:
        """Every character in `texts`."""
        return frozenset("".join(self.texts))

    @functools.cached_property
    def divides_characters(self) -> bool:
        """Whether one character may take several tokens: bytes, accents or jamo."""
        firsts = (text[0] for text in map(str.strip, self.texts) if text)
        return self.has_bytes or any(map(is_combining, firsts))

    @functools.cached_property
    def composites(self) -> list[str]:
        """The characters that several tokens may make up between them."""
        if not self.divides_characters:
            return []
        parts = set(equivalence.decomposed("".join(self.texts)))
        return [c for c, text in equivalence.composites().items() if parts.issuperset(text)]

    @functools.cached_property
    def accents(self) -> list[str]:
        """The characters that change the one before them, and take no room of their own."""
        combining = filter(is_combining, self.characters)
        return [mark for mark in combining if unicodedata.category(mark) != "Mc"]

    @functools.cached_property
    def apostrophes(self) -> str:
        """The apostrophes that the classes write. They may also serve as quotation marks."""
        if self._layout in ("token", "unspaced"):
            return ""
        return "".join(mark for mark in APOSTROPHES if mark in self.characters)

    @functools.cached_property
    def writes_single_quotes(self) -> bool:
        """Whether the model may write single quotes. One with no other punctuation does not."""
        spoken = "".join(text for text in self.texts if not is_name(text.strip()))
        return bool(self.apostrophes) and any(map(is_punctuation, set(spoken)))

    @functools.cached_property
    def bare_word_texts(self) -> list[str]:
        """`texts`, with a `BOUNDARY` wherever a bare word ends."""
        return list(map(self.with_boundaries, self.texts))

    @functools.cached_property
    def bare_edges(self) -> list[BareEdges]:
        """Where each class puts the edges of bare words."""
        return [boundaries.bare_edges_of(text, self._layout, self.has_bytes) for text in self.texts]

    def starts_word(self, text: str) -> bool:
        """Whether a phrase that starts like this starts a bare word, whatever is before it."""
        return not self.needs_boundary(text[0]) or self.with_boundaries(text[0])[0] == BOUNDARY

    def ends_word(self, text: str) -> bool:
        """Whether a phrase that ends like this ends a bare word, whatever follows it."""
        return not self.needs_boundary(text[-1]) or self.with_boundaries(text[-1])[-1] == BOUNDARY

    def with_boundaries(self, text: str) -> str:
        return boundaries.with_bare_word_boundaries(text, self._layout, self.has_bytes)

    def needs_boundary(self, character: str) -> bool:
        """Whether a phrase with this character at an edge matches only beside a boundary there."""
        return boundaries.needs_boundary(character, self._layout)

    def occurrences(self, phrase: str) -> list[str]:
        """Each string that `bare_word_texts` may hold where a phrase occurs as whole words."""
        edges = self.needs_boundary(phrase[0]), self.needs_boundary(phrase[-1])
        return [
            self.with_boundaries(before + form + after)
            for form in self.forms(phrase)
            for before, after in _surroundings(self.apostrophes, *edges)
        ]


@functools.cache
def _surroundings(apostrophes: str, needs_start: bool, needs_end: bool) -> list[tuple[str, str]]:
    pairs = (
        (BOUNDARY + opening if needs_start else "", closing + BOUNDARY if needs_end else "")
        for opening, closing in boundaries.single_quotes(apostrophes)
    )
    return list(dict.fromkeys(pairs))
