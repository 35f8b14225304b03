"""Guesses from a list of tokens how they mark words, and refuses a list that leaves it in doubt."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from jax_ctc._vocabulary import characters
from jax_ctc._vocabulary.pieces import (
    BYTE_LETTERS,
    BYTE_LEVEL_SPACE,
    END_OF_WORD_MARK,
    JOINS_NEXT,
    JOINS_PREVIOUS,
    SENTENCEPIECE_MARK,
    SPACE_NAMES,
    SPACE_SYMBOLS,
    Convention,
    Layout,
    prints_block,
)
from jax_ctc._vocabulary.token_list import is_marker, is_unknown

RARE_SYMBOLS = frozenset("\\^`{}~<>[]=@")

_SPACE_BYTE = "<0x20>"
_SEVERAL_LETTERS = re.compile(rf"[^\W_{characters.UNSPACED}]{{2,}}")


def find_convention(
    tokens: Sequence[str], blank: int, delimiter: str | None, markers: Collection[str] = ()
) -> Convention:
    """Checks the delimiter, or finds it if it is "auto". `markers` are silent, as `<s>` is."""
    silent = {blank} | {c for c, token in enumerate(tokens) if is_marker(token) or token in markers}
    spoken = [token for label, token in enumerate(tokens) if label not in silent]
    if delimiter == "auto":
        delimiter = marked_pieces(spoken) or _lone_delimiter(spoken, tokens)
    # wav2vec2's vocabularies list their usual delimiter even for a script without spaces.
    is_unspaced = 2 * sum(characters.is_unspaced(token) for token in spoken) > len(tokens)
    if delimiter is None and is_unspaced and not _prints_pipe(tokens):
        silent |= {label for label, token in enumerate(tokens) if token == "|"}
    layout = _layout(spoken, delimiter)
    return Convention(delimiter, layout, _byte_letters(spoken, delimiter), tuple(sorted(silent)))


class _Carriers(NamedTuple):
    """How many tokens have a mark before some other text, and how many have it after."""

    at_start: int
    at_end: int


def _carriers(tokens: Sequence[str], mark: str) -> _Carriers:
    pieces = [token for token in tokens if mark in token and token.replace(mark, "").strip(mark[0])]
    return _Carriers(sum(t.startswith(mark) for t in pieces), sum(t.endswith(mark) for t in pieces))


def marked_pieces(tokens: Sequence[str]) -> str | None:
    """The mark that most word pieces carry, if the tokens are word pieces."""
    counts = {
        SENTENCEPIECE_MARK: sum(_carriers(tokens, SENTENCEPIECE_MARK)),
        BYTE_LEVEL_SPACE: _carriers(tokens, BYTE_LEVEL_SPACE).at_start,
        JOINS_PREVIOUS: _carriers(tokens, JOINS_PREVIOUS).at_start,
        JOINS_NEXT: _carriers(tokens, JOINS_NEXT).at_end,
        END_OF_WORD_MARK: _carriers(tokens, END_OF_WORD_MARK).at_end,
    }
    # These turn up in other tokens by chance, so it takes more to believe in them.
    for mark in (" ", "|", "_"):
        count = max(_carriers(tokens, mark))
        counts[mark] = count if count > max(1, len(tokens) // 10) else 0
    if set(BYTE_LETTERS["gpt2"]).issubset(tokens):
        counts[BYTE_LEVEL_SPACE] += 1
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] else None


def _is_like_hugging_face(tokens: Sequence[str]) -> bool:
    """Hugging Face's speech models have both a padding token and an unknown token."""
    has_padding = any(token.lower() in ("<pad>", "[pad]") for token in tokens)
    return has_padding and any(map(is_unknown, tokens))


def _prints_pipe(tokens: Sequence[str]) -> bool:
    """Whether "|" seems to be a printed character, because it is among many symbols, as in OCR."""
    has_many_symbols = 2 * len(RARE_SYMBOLS.intersection(tokens)) >= len(RARE_SYMBOLS)
    return has_many_symbols and not _is_like_hugging_face(tokens)


def _lone_delimiter(spoken: Sequence[str], tokens: Sequence[str]) -> str | None:
    if " " in spoken and "|" in spoken and _is_like_hugging_face(tokens):
        raise ValueError(
            "The tokens hold both a space and '|', and either may separate words. Pass "
            "`word_delimiter='|'` if the model writes '|' between words, as Hugging Face's speech "
            "models do, or `word_delimiter=' '` if '|' is a printed character."
        )
    for name in (" ", *SPACE_NAMES):
        if found := [token for token in spoken if token.lower() == name]:
            return found[0]
    spelled_out = [token for token in spoken if _SEVERAL_LETTERS.fullmatch(token)]
    if [token.lower() for token in spelled_out] == ["space"]:
        return spelled_out[0]
    printed = {SENTENCEPIECE_MARK: prints_block(tokens), "|": _prints_pipe(tokens)}
    listed = [mark for mark in SPACE_SYMBOLS if mark in spoken]
    likely = [mark for mark in listed if not printed.get(mark)]
    if len(likely) > 1 and likely[1] != "|":  # Beside another mark, `<sp>` is a pause.
        del likely[1:]
    if listed and len(likely) != 1:
        raise ValueError(
            f"Cannot tell whether {' or '.join(map(repr, listed))} separates words or is a "
            "printed character. Pass the token that separates words, as in "
            f"`word_delimiter={listed[-1]!r}`, or `word_delimiter=None` if no token does. If the "
            "model has a class for the space, add it to the tokens."
        )
    if not listed and _SPACE_BYTE in spoken:
        return _SPACE_BYTE
    if not listed and len(spelled_out) > max(3, len(spoken) / 5):
        raise ValueError(
            f"Many tokens have several letters, as {spelled_out[-1]!r} does, and none marks a word "
            'boundary. Pass `word_delimiter=" "` to write spaces between them, as for phonemes or '
            "whole words, or `word_delimiter=None` to join them."
        )
    return likely[0] if likely else None


def _layout(tokens: Sequence[str], delimiter: str | None) -> Layout:
    if delimiter is None:
        return "unspaced"
    if not isinstance(delimiter, str):
        raise TypeError(f"`word_delimiter` must be a string or None, not {delimiter!r}.")
    starts, ends = _carriers(tokens, delimiter) if delimiter else (0, 0)
    if starts or ends:
        return "start" if starts >= ends else "end"
    if delimiter and delimiter in tokens:
        return "start" if delimiter == SENTENCEPIECE_MARK else "between"
    if delimiter == " ":
        return "token"
    raise ValueError(
        f"`word_delimiter` is {delimiter!r}, but no token starts or ends with it. "
        "Pass None for a script without spaces."
    )


def _byte_letters(tokens: Sequence[str], delimiter: str | None) -> str | None:
    if delimiter == BYTE_LEVEL_SPACE:
        return "gpt2"
    if delimiter != SENTENCEPIECE_MARK:
        return None
    # No language has most of the letters that icefall gives to UTF-8's trailing bytes.
    used, letters = set("".join(tokens)) - {SENTENCEPIECE_MARK}, BYTE_LETTERS["icefall"]
    is_bytes = used.issubset(letters) and len(used.intersection(letters[0x80:0xC0])) > 48
    return "icefall" if is_bytes else None
