"""Reads a text file with a token on each line, and perhaps its class."""

import re
import string
from pathlib import Path

from jax_ctc._vocabulary import conventions, token_list
from jax_ctc._vocabulary.characters import is_name
from jax_ctc._vocabulary.files.spec import VocabularySpec, read_text
from jax_ctc._vocabulary.token_list import BLANK, HOLE

_TOKEN_AND_NUMBER = re.compile(r"[ \t]*?([^ \t]*)[ \t]+(-?\d[\d.e+-]{0,20})[ \t]*")
_NUMBER_AND_TOKEN = re.compile(r"[ \t]*(\d{1,20})[ \t]+([^ \t]*)[ \t]*")
_PADDED_BASE64 = re.compile(r"[A-Za-z0-9+/]{2,}==?")


def read_list(file: Path, blank_id: int | None, delimiter: str | None) -> VocabularySpec:
    if file.suffix.lower() in (".yaml", ".yml", ".nemo"):
        raise ValueError(
            "It holds a model's settings. Give the list of tokens in it to `Vocabulary`, or pass "
            "the model's SentencePiece file."
        )
    # Not `splitlines`, which also breaks at characters that may be tokens.
    lines = re.split(r"\r\n?|\n", read_text(file).rstrip("\r\n"))
    rows = {number: line for number, line in enumerate(lines, start=1) if line.strip(" \t")}
    pairs = {number: _TOKEN_AND_NUMBER.fullmatch(line) for number, line in rows.items()}
    if rows and all(pairs.values()):
        return _read_numbered({n: (pair[1], pair[2]) for n, pair in pairs.items() if pair})
    swapped = {number: _NUMBER_AND_TOKEN.fullmatch(line) for number, line in rows.items()}
    if rows and all(swapped.values()):
        return _read_numbered({n: (pair[2], pair[1]) for n, pair in swapped.items() if pair})
    if 2 * sum(map(bool, pairs.values())) > len(rows):
        odd = [number for number in rows if not pairs[number]]
    else:
        odd = [number for number, line in rows.items() if re.search(r"\S[ \t]+\S", line)]
    if odd:
        raise ValueError(
            f"Line {odd[0]} is {rows[odd[0]][:60]!r}. Either every line must hold one token, or "
            "every line must hold a token and its class."
        )
    if len(rows) == 1 and len(rows.get(1, "")) > 1:
        raise ValueError(
            "It lists one token. If each character is a token, put each on a line of its own."
        )
    if rows and all(re.search(".,.", line) for line in rows.values()):
        raise ValueError("It is a table with commas. Give its column of tokens to `Vocabulary`.")
    tokens = tuple(line.strip(" \t") or line[:1] for line in lines)
    _check_white_lines(tokens, delimiter)
    return _read_plain(tokens, blank_id, delimiter)


def _check_white_lines(tokens: tuple[str, ...], delimiter: str | None) -> None:
    """Refuses an empty line, or a line with only a space, whose meaning is ambiguous.

    It may be a stray line, which would shift every later class. Or it may be the space's own line,
    which an editor may have trimmed.
    """
    # An empty first line stands for the blank, unless another token does.
    first_checked = 0 if token_list.likely_blanks(tokens) else 1
    if HOLE in tokens[first_checked:]:
        raise ValueError(
            f"Line {tokens.index(HOLE, first_checked) + 1} is empty. Delete it, or if it stands "
            "for a class, write a space or a name such as <pad> there."
        )
    if " " in tokens and delimiter == "auto" and (mark := _speech_delimiter(tokens)):
        raise ValueError(
            f"Line {tokens.index(' ') + 1} holds only a space, though {mark!r} seems to "
            "separate words. Delete the line, or if it stands for a class, pass `word_delimiter`."
        )


def _speech_delimiter(tokens: tuple[str, ...]) -> str | None:
    """The list's word delimiter, if it has one that a dictionary for OCR would not have.

    Such dictionaries do list "|", but together with digits and other symbols.
    """
    is_pipe = "|" in tokens and conventions.RARE_SYMBOLS.union(string.digits).isdisjoint(tokens)
    if mark := conventions.marked_pieces(tokens):
        return mark
    if "<space>" in tokens:
        return "<space>"
    return "|" if is_pipe else None


def _read_numbered(rows: dict[int, tuple[str, str]]) -> VocabularySpec:
    """Lines of a token and a number: its class, or its score in SentencePiece's `.vocab`."""
    tokens = [token or " " for token, _ in rows.values()]
    if not all(number.isdecimal() for _, number in rows.values()):
        if any(not n.startswith("-") and n.strip("0.") for _, n in rows.values()):
            raise ValueError("Its second column holds neither classes nor SentencePiece's scores.")
        return VocabularySpec(tuple(tokens))
    if 3 * sum(bool(_PADDED_BASE64.fullmatch(token)) for token in tokens) > len(tokens):
        raise ValueError("Its tokens are in base64, as tiktoken's are. Pass the tokenizer.json.")
    classes = [int(number) for _, number in rows.values()]
    is_dense = max(classes) < 2 * len(classes) and 2 * len(set(classes)) > len(classes)
    if not is_dense:
        raise ValueError(
            "Its second column holds counts, not classes. For fairseq's dictionary, pass "
            "`['<blank>', '<pad>', '</s>', '<unk>', *tokens]` to `Vocabulary`."
        )
    by_class: dict[int, str] = {}
    for line, token, label in zip(rows, tokens, classes, strict=True):
        if by_class.setdefault(label, token) != token:
            raise ValueError(f"Line {line} gives {token!r} the class of {by_class[label]!r}.")
    ordered = [by_class.get(label, HOLE) for label in range(max(classes) + 1)]
    if ordered[0] == "<eps>" and token_list.likely_blanks(ordered) == [1]:
        raise ValueError(
            "It is a decoding graph's symbol table, whose numbers may be the classes plus 1. Pass "
            "the model's own list, such as units.txt."
        )
    while len(ordered) > 1 and re.fullmatch(r"#\d+", ordered[-1]):  # Only k2's graphs use these.
        ordered.pop()
    is_blank_left_out = ordered[0] == HOLE and not token_list.likely_blanks(ordered)
    return VocabularySpec(tuple(ordered), 0 if is_blank_left_out else None)


def _read_plain(
    tokens: tuple[str, ...], blank_id: int | None, delimiter: str | None
) -> VocabularySpec:
    """Reads a list with one token on each line.

    PaddleOCR's lists leave out two classes: the blank comes before the tokens, and in most models a
    space comes after them.
    """
    likely = token_list.likely_blanks(tokens)
    ends_in_printed_symbol = blank_id == 0 and likely == [len(tokens) - 1] and len(tokens[-1]) == 1
    if likely and not ends_in_printed_symbol:
        return VocabularySpec(tokens)
    added: tuple[str, ...] = ()
    if blank_id == 0 and tokens[0] in ("-", "_"):
        if " " not in tokens and not _speech_delimiter(tokens):
            raise ValueError(
                f"Line 1, {tokens[0]!r}, may be the blank or a printed character. Give the list to "
                "`Vocabulary`: unchanged if that line is the blank, or as "
                f"`[{BLANK!r}, *tokens, ' ']` for a PaddleOCR model."
            )
    elif blank_id == 0 and tokens[0] != HOLE and not is_name(tokens[0]):
        tokens, added = (BLANK, *tokens), (BLANK,)
    if tokens[0] not in (HOLE, BLANK) or blank_id not in (None, 0):
        return VocabularySpec(tokens)
    if delimiter == " " or (delimiter == "auto" and not _speech_delimiter(tokens)):
        return VocabularySpec((*tokens, " "), 0, " ", added=(*added, " "))
    return VocabularySpec(tokens, 0, added=added)
