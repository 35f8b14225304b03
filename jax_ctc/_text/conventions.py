"""Checks a vocabulary's tokens, and finds how they mark the blank and word boundaries."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple

import numpy as np

from jax_ctc._checks import check_integer

SENTENCEPIECE_MARK = "▁"
_BLANK_NAMES = frozenset({"<pad>", "[pad]", "<blank>", "[blank]", "<blk>"})
_SILENT_NAMES = _BLANK_NAMES | {"", "<s>", "</s>", "<sos/eos>"}
# SentencePiece spells a character that it has no piece for as its UTF-8 bytes.
_BYTE_PIECES = re.compile(r"(?:<0x[0-9A-F]{2}>)+")
_UNSPACED_SCRIPTS = (
    "CJK",
    "IDEOGRAPHIC",
    "HIRAGANA",
    "KATAKANA",
    "HALFWIDTH KATAKANA",
    "THAI",
    "LAO",
    "KHMER",
    "MYANMAR",
)


def is_unspaced(character: str) -> bool:
    """Whether the character's script is written without spaces between words."""
    return unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)


def in_class_order(tokens: Iterable[str] | Mapping[str, int]) -> tuple[str, ...]:
    is_file_name = isinstance(tokens, str) and tokens.endswith(
        (".json", ".txt", ".model", ".vocab")
    )
    if is_file_name or isinstance(tokens, os.PathLike):
        raise TypeError(
            f"`tokens` is the path {str(tokens)!r}; load the file and pass its contents."
        )
    # A mapping's keys are a set too, and need not be in the order of their ids.
    if isinstance(tokens, Set):
        raise TypeError("`tokens` is a set, which has no class order; pass a list or a mapping.")
    ordered = _sorted_by_class(tokens) if isinstance(tokens, Mapping) else tuple(tokens)
    for label, token in enumerate(ordered):
        if not isinstance(token, str):
            raise TypeError(f"Token {label} is {token!r}, not a string.")
        if len(token) > 1 and token.endswith(("\n", "\r")):
            raise ValueError(
                f"Token {label}, {token!r}, ends with a line break; split with `str.splitlines`."
            )
    if ordered and all(re.fullmatch(r".+[ \t]-?[\d.]+", token) for token in ordered):
        raise ValueError(
            f"Every token ends in a number, as {ordered[-1]!r} does. Of a file's lines, pass the "
            "first column alone, in class order."
        )
    return tuple(map(str, ordered))


def _sorted_by_class(tokens: Mapping[str, int]) -> tuple[str, ...]:
    for token, label in tokens.items():
        if not isinstance(token, str) or not isinstance(label, int | np.integer):
            raise TypeError(
                f"`tokens` must map strings to integers, but maps {token!r} to a "
                f"{type(label).__name__}. Of a vocabulary per language, pass one language's."
            )
    if missing := set(range(len(tokens))) - set(tokens.values()):
        raise ValueError(
            f"`tokens` has {len(tokens)} entries, but none for class {min(missing)}; "
            "each class from 0 up needs exactly one."
        )
    return tuple(sorted(tokens, key=tokens.__getitem__))


def check_blank(tokens: tuple[str, ...], blank_id: int) -> int:
    """The blank as an index from the start."""
    blank = check_integer(blank_id, "blank_id")
    if not -len(tokens) <= blank < len(tokens):
        raise ValueError(
            f"`blank_id` is {blank}, but there are {len(tokens)} tokens. The blank needs one too."
        )
    blank %= len(tokens)
    # Fine-tuned wav2vec2 models often put the blank last; class 0 would then vanish from the text.
    named = [label for label, token in enumerate(tokens) if token.lower() in _BLANK_NAMES]
    chosen = tokens[blank].lower()
    if named and (chosen in ("<unk>", "[unk]") or (len(chosen) == 1 and chosen not in "∅εϵ")):
        raise ValueError(
            f"`blank_id` is {blank}, the token {tokens[blank]!r}, but the blank seems "
            f"to be {tokens[named[0]]!r}; pass `blank_id={named[0]}`. If class {blank} really is "
            "the blank, name it '<blank>'."
        )
    return blank


def silence_markers(tokens: tuple[str, ...], blank: int, delimiter: str | None) -> list[str]:
    """The tokens, with an empty string for the blank and for markers such as `<s>`."""
    silent = _SILENT_NAMES
    # wav2vec2's vocabularies list their usual delimiter even for a script without spaces.
    if delimiter is None and 2 * sum(is_unspaced(t[0]) for t in tokens if t) > len(tokens):
        silent |= {"|"}
    return [
        "" if label == blank or token.lower() in silent else token
        for label, token in enumerate(tokens)
    ]


def check_delimiter(tokens: list[str], delimiter: str | None) -> str | None:
    if delimiter == "auto":
        if _is_affix(SENTENCEPIECE_MARK, tokens):
            return SENTENCEPIECE_MARK
        # "|" comes last, since a vocabulary for OCR may hold it as a plain character.
        return next((usual for usual in (" ", "<space>", "<SPACE>", "|") if usual in tokens), None)
    if delimiter in (None, " ") or (delimiter and _is_affix(delimiter, tokens)):
        return delimiter
    raise ValueError(
        f"`word_delimiter` is {delimiter!r}, but no token starts or ends with it. "
        "Pass None for a script without spaces."
    )


def _is_affix(mark: str, tokens: list[str]) -> bool:
    return any(token.startswith(mark) or token.endswith(mark) for token in tokens)


class Piece(NamedTuple):
    """What a token adds to a word, and whether there is a word boundary on either side of it."""

    text: str
    starts_word: bool
    ends_word: bool


def read_pieces(tokens: list[str], delimiter: str | None) -> list[Piece]:
    if delimiter and _is_affix(delimiter, tokens):
        return [
            Piece(
                t.replace(delimiter, " ").strip(" "), t.startswith(delimiter), t.endswith(delimiter)
            )
            for t in tokens
        ]
    return list(map(_whole_word, tokens))


def _whole_word(token: str) -> Piece:
    if _BYTE_PIECES.fullmatch(token):
        continues_character = 0x80 <= int(token[3:5], 16) < 0xC0
        return Piece(token, not continues_character, False)
    return Piece(token.strip(SENTENCEPIECE_MARK + " "), bool(token), bool(token))


def join_pieces(texts: Iterable[str]) -> str:
    def decode(run: re.Match[str]) -> str:
        return bytes.fromhex(re.sub("<0x|>", "", run[0])).decode(errors="replace")

    return _BYTE_PIECES.sub(decode, "".join(texts))
