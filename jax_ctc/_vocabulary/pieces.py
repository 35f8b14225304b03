"""Reads what each of a model's tokens writes, given their convention."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from jax_ctc._vocabulary import characters

SENTENCEPIECE_MARK = "▁"
BYTE_LEVEL_SPACE = "Ġ"

# Marks of a piece that is joined to its neighbour. Every other mark stands for a space.
JOINERS = JOINS_PREVIOUS, JOINS_NEXT = "##", "@@"
END_OF_WORD_MARK = "</w>"
PIECE_MARKS = (SENTENCEPIECE_MARK, END_OF_WORD_MARK, *JOINERS)
# In a text, these marks are ordinary characters. Any other delimiter there stands for a space.
PRINTABLE_MARKS = (*JOINERS, BYTE_LEVEL_SPACE)

# What lists of tokens call the space: first the names that mean nothing else, in lower case, and
# then the symbols that may also be printed or mean a pause.
SPACE_NAMES = ("<space>", "[space]", "<spc>")
SPACE_SYMBOLS = (SENTENCEPIECE_MARK, "|", END_OF_WORD_MARK, "<sp>", "␣")

_BYTE_PIECES = re.compile(r"(?:<0x[0-9A-Fa-f]{2}>)+")


def _gpt2_letters() -> str:
    """A printable byte stands for itself, and the others take the letters from U+0100 on."""
    spare = map(chr, range(256, 512))
    return "".join(c if c.isprintable() and c != " " else next(spare) for c in map(chr, range(256)))


def _icefall_letters() -> str:
    runs = (256, 288), (32, 127), (288, 306), (308, 319), (321, 329), (330, 383), (384, 423)
    return "".join(chr(point) for run in runs for point in range(*run))


# The letter that stands for each byte, in vocabularies of byte-level pieces.
BYTE_LETTERS = {"gpt2": _gpt2_letters(), "icefall": _icefall_letters()}

Layout = Literal["between", "start", "end", "token", "unspaced"]


class Convention(NamedTuple):
    """How to read a list of tokens. With it, nothing is left to guess.

    Attributes:
        delimiter: The mark, or None.
        layout: Where word boundaries are marked. "between": by a token of their own. "start" or
            "end": at that end of word pieces. "token": each token is a word. "unspaced": nowhere.
        byte_letters: A key of `BYTE_LETTERS`, if tokens spell bytes as letters.
        silent: The classes that write nothing, the blank among them.
        lower_case: Whether tokens write small letters, and text may be in any case.
    """

    delimiter: str | None
    layout: Layout
    byte_letters: str | None
    silent: tuple[int, ...]
    lower_case: bool = False


class Piece(NamedTuple):
    """What a class adds to a word, and whether there is a word boundary on either side of it."""

    text: str
    starts_word: bool
    ends_word: bool

    @property
    def spelling(self) -> str:
        """The text, with a space for each boundary."""
        before = " " if self.starts_word else ""
        after = " " if self.ends_word and self.text else ""
        return before + self.text + after


def read_tokens(tokens: Sequence[str], convention: Convention) -> tuple[Piece, ...]:
    """What each class writes. Any white space in a token is a word boundary."""
    delimiter, layout, silent = convention.delimiter, convention.layout, set(convention.silent)
    byte_of = {c: b for b, c in enumerate(BYTE_LETTERS.get(convention.byte_letters or "", ""))}
    if byte_of and delimiter:
        byte_of[delimiter] = ord(" ")
    tokens_stand_alone = layout in ("token", "unspaced")
    space = delimiter
    if tokens_stand_alone:
        space = None if prints_block(tokens) else SENTENCEPIECE_MARK
    # NeMo rewrites SentencePiece's pieces with "##", but leaves the lone mark as it was.
    has_lone_mark = (
        delimiter == JOINS_PREVIOUS and JOINS_PREVIOUS + SENTENCEPIECE_MARK not in tokens
    )

    def with_spaces(token: str) -> str:
        if is_byte_piece(token):
            text = characters.from_bytes(bytes.fromhex(re.sub("<0x|>", "", token)))
            starts_word = tokens_stand_alone and not characters.is_trailing_byte(text[0])
            return f" {text}" if starts_word else text
        if byte_of and byte_of.keys() >= set(token):
            return characters.from_bytes(bytes(byte_of[letter] for letter in token))
        if layout in ("between", "token") and token == delimiter:
            return " "
        if layout == "between":
            return token
        if has_lone_mark and token == SENTENCEPIECE_MARK:
            return " "
        if delimiter in JOINERS and layout == "start":
            is_joined = token.startswith(delimiter) and token != delimiter
            return token.removeprefix(delimiter) if is_joined else f" {token}"
        if delimiter in JOINERS:
            is_joined = token.endswith(delimiter) and token != delimiter
            return token.removesuffix(delimiter) if is_joined else f"{token} "
        text = token.replace(space, " ") if space else token
        return f" {text} " if tokens_stand_alone else text

    def read(token: str) -> Piece:
        text = with_spaces(token).replace(characters.BYTE_ORDER_MARK, "")
        text = text.lower() if convention.lower_case else text
        return Piece(" ".join(text.split()), text[:1].isspace(), text[-1:].isspace())

    nothing = Piece("", False, False)
    return tuple(nothing if label in silent else read(token) for label, token in enumerate(tokens))


def is_byte_piece(token: str) -> bool:
    return bool(_BYTE_PIECES.fullmatch(token))


def prints_block(tokens: Sequence[str]) -> bool:
    """Whether SentencePiece's mark is here as one of Unicode's block elements."""
    return sum(len(token) == 1 and "\u2580" <= token <= "\u259f" for token in tokens) > 2


def has_bare_ideographs(pieces: Iterable[Piece], layout: Layout) -> bool:
    """Whether all ideographs have the same word marks, as in WeNet's and BERT's vocabularies.

    The marks then say nothing about where Chinese has spaces.
    """
    if layout not in ("start", "end"):
        return False
    unspaced = (piece for piece in pieces if characters.is_unspaced(piece.text))
    return len({(piece.starts_word, piece.ends_word) for piece in unspaced}) == 1
