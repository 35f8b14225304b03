"""Puts a model's tokens in class order, and settles which of them is the blank."""

import enum
import os
import re
from collections.abc import Iterable, Mapping, Sequence, Set

import numpy as np

from jax_ctc._checks import check_integer
from jax_ctc._vocabulary.characters import BYTE_ORDER_MARK, is_name

BLANK = "<blank>"  # The token of a blank that the model's list leaves out.
HOLE = ""  # The token of any other class that it leaves out.

_MOST_HOLES = 1000  # A mapping may skip as many classes as it has tokens, and this many more.
_BRACKETS = "<>[]{}()|_#*«»⟨⟩"
_PLAIN_NAMES = ("blank", "blk", "pad")
_VAGUE_NAMES = ("b", "bl", "none", "empty", "-")  # A blank only as the first token.
# Symbols that stand in for a blank with no name, the least likely to be printed first.
_STAND_INS = (HOLE, "\0", "__", "--", "_", "-")
_BLANK_WORDS = re.compile(r"/?(ctc[-_ ]?)?(blank|blk|blnk)([-_ ]?\w*)|ctc|b")
_BLANK_WITHOUT_BRACKETS = re.compile(r"ctc[-_ ]?blank|blank[-_ ]?(token|id|label|symbol|char)")
_PADDING_WORDS = re.compile(r"pad(ding)?([-_]token)?|eps(ilon)?|null?|[εϵ∅]")
_MARKER_WORDS = re.compile(r"/?s|[sbe]os|sos/eos|cls|sep|mask|go|(endof|startof)\w+")
_UNKNOWN_WORDS = re.compile(r"unk(nown)?|oov")


def in_class_order(tokens: Iterable[str] | Mapping[str, int]) -> tuple[str, ...]:
    is_file_name = isinstance(tokens, str) and tokens.endswith(
        (".json", ".txt", ".model", ".vocab")
    )
    if is_file_name or isinstance(tokens, os.PathLike):
        raise TypeError(f"`tokens` is the path {str(tokens)!r}; use `Vocabulary.from_file`.")
    # A mapping's keys are a set too, and need not be in the order of their ids.
    if isinstance(tokens, Set):
        raise TypeError("`tokens` is a set, which has no class order; pass a list or a mapping.")
    ordered = _sorted_by_class(tokens) if isinstance(tokens, Mapping) else tuple(tokens)
    for label, token in enumerate(ordered):
        if not isinstance(token, str):
            raise TypeError(f"Token {label} is {token!r}, not a string.")
    if len(ordered) > 1 and all(token.endswith(("\n", "\r")) for token in ordered[:-1]):
        raise ValueError(
            f"The tokens end with a line break, as {ordered[0]!r} does; use `Vocabulary.from_file`."
        )
    if ordered and all(re.fullmatch(r".+[ \t]-?[\d.]+", token) for token in ordered):
        raise ValueError(
            f"Every token ends in a number, as {ordered[-1]!r} does. Pass the first column alone, "
            "in class order, or use `Vocabulary.from_file`."
        )
    return tuple(map(str, ordered))


def _sorted_by_class(tokens: Mapping[str, int]) -> tuple[str, ...]:
    by_class: dict[int, str] = {}
    for token, label in tokens.items():
        if not isinstance(token, str) or not isinstance(label, int | np.integer):
            raise TypeError(
                f"`tokens` must map strings to integers, but maps {token!r} to a "
                f"{type(label).__name__}. If it holds several languages, pass only one of them."
            )
        if not 0 <= label < 2 * len(tokens) + _MOST_HOLES:
            raise ValueError(
                f"{token!r} has class {label}, but there are only {len(tokens)} tokens."
            )
        # If two tokens share a class, the later one wins, as in Hugging Face's tokenizers, unless
        # the earlier one looks like the blank.
        if _likeness(by_class.get(int(label), HOLE)) is _Likeness.NONE:
            by_class[int(label)] = token
    return tuple(by_class.get(label, HOLE) for label in range(max(by_class, default=-1) + 1))


def _name(token: str) -> str:
    """What stands between a token's brackets, in lower case; nothing if it has none."""
    token = token.strip(BYTE_ORDER_MARK)
    is_bracketed = len(token) > 2 and token[0] in _BRACKETS and token[-1] in _BRACKETS
    return token.strip(_BRACKETS).lower() if is_bracketed else ""


class _Likeness(enum.IntEnum):
    """How much a token looks like the blank's."""

    NONE = 0
    PADDING = 1  # It is named for something that only some models use as their blank.
    BLANK = 2


def _likeness(token: str) -> _Likeness:
    name = _name(token)
    if _BLANK_WITHOUT_BRACKETS.fullmatch(token.lower()):
        return _Likeness.BLANK
    if name == "b":  # Also HTML's bold, or the letter between word marks.
        return _Likeness.PADDING if token.lower() == "<b>" else _Likeness.NONE
    if _BLANK_WORDS.fullmatch(name):
        return _Likeness.BLANK
    return _Likeness.PADDING if _PADDING_WORDS.fullmatch(name) else _Likeness.NONE


def is_unknown(token: str) -> bool:
    return bool(_UNKNOWN_WORDS.fullmatch(_name(token)))


def is_tag(token: str) -> bool:
    """Whether the token says something about the speech, as SenseVoice's `<|en|>` does."""
    return token.startswith("<|") and token.endswith("|>")


def is_marker(token: str) -> bool:
    """Whether the token is one that no text holds, such as `<s>` or `<pad>`."""
    token = token.strip(BYTE_ORDER_MARK)
    if not is_name(token):
        return not token
    if is_tag(token):
        return not is_unknown(token)
    # Lists of phonemes and of tags use `[s]` and `<b>` for themselves.
    if token.lower() in ("[s]", "<b>"):
        return False
    return bool(_likeness(token) or _MARKER_WORDS.fullmatch(_name(token)))


def likely_blanks(tokens: Sequence[str]) -> list[int]:
    """The classes whose tokens look most like the blank's."""
    ranks = list(map(_likeness, tokens))
    # Among word pieces "blank" is a word, in Greek epsilon is a letter, and OCR reads any symbol.
    has_words = sum(len(token) > 3 and token.isalpha() for token in tokens) > 3
    is_greek = "\N{GREEK SMALL LETTER ALPHA}" in tokens
    for label, token in enumerate(tokens):
        is_at_end = label in (0, len(tokens) - 1)
        is_symbol = token in ("∅", "␢") or (token in ("ε", "ϵ") and not is_greek)
        is_word = token.lower().strip(_BRACKETS) in _PLAIN_NAMES and not has_words
        if is_word or (is_symbol and is_at_end):
            ranks[label] = max(ranks[label], _Likeness.PADDING)
    best = max(ranks, default=_Likeness.NONE)
    return [label for label, rank in enumerate(ranks) if best and rank == best]


def is_spoken(token: str) -> bool:
    """Whether the token is one that transcripts hold, and so no stand-in for a blank."""
    token = token.strip(BYTE_ORDER_MARK)
    if _name(token) == "space":
        return True
    if _name(token) or token.lower() in ("", "ε", "ϵ", *_PLAIN_NAMES):
        return False
    return any(c.isalnum() or c.isspace() or c in "'\"!?.,;:|▁" for c in token)


def is_padding(token: str) -> bool:
    """Whether the token is named for something that only some models use as their blank."""
    return _likeness(token) is _Likeness.PADDING


def starts_as_fairseq(tokens: Sequence[str]) -> bool:
    """In fairseq's own models `<s>` is the blank. In those tuned elsewhere it is `<pad>`."""
    return tuple(tokens[:2]) == ("<s>", "<pad>")


def _is_first_in_doubt(tokens: Sequence[str]) -> bool:
    """Whether a first token that is not named as a blank may well be something else."""
    first, last = tokens[0], tokens[-1]
    if _name(first):
        return _name(first) not in _VAGUE_NAMES
    if last in _STAND_INS and first not in _STAND_INS[: _STAND_INS.index(last) + 1]:
        return True
    # A sorted list of characters starts with a run of symbols, such as "#$%" or "-.0".
    second = tokens[1] if len(tokens) > 1 else HOLE
    are_symbols = len(first) == len(second) == 1 and not second.isalpha()
    return are_symbols and first.isprintable() and 0 < ord(second) - ord(first) <= 3


def check_blank(tokens: tuple[str, ...], blank_id: int | None) -> tuple[tuple[str, ...], int]:
    """The tokens, with the blank if it follows them all, and the blank's index from the start."""
    given = 0 if blank_id is None else check_integer(blank_id, "blank_id")
    if given == len(tokens) > 0:
        tokens = (*tokens, BLANK)
    if not -len(tokens) <= given < len(tokens):
        raise ValueError(
            f"`blank_id` is {given}, but there are {len(tokens)} tokens. The blank needs "
            "a token too."
        )
    blank = given % len(tokens)
    token, likely = tokens[blank], likely_blanks(tokens)
    if blank in likely:
        return tokens, blank
    found = f"`blank_id` is {blank}, the token {token!r}"
    remedy = f"If class {blank} really is the blank, name it {BLANK!r}."
    # In fairseq's models `<s>` is the blank, though `<pad>` follows it.
    is_credible = _likeness(token) or token == HOLE or (blank == 0 and token == "<s>")
    if likely and (blank_id is None or not is_credible):
        remedy = f"If it really is class {blank}, pass that." if is_credible else remedy
        if given == -1:
            remedy += f" If it follows the last token, pass `blank_id={len(tokens)}`."
        raise ValueError(
            f"{found}, but the blank seems to be {tokens[likely[0]]!r}; pass "
            f"`blank_id={likely[0]}`. {remedy}"
        )
    if is_spoken(token) or (blank_id is None and _is_first_in_doubt(tokens)):
        remedy = remedy if is_spoken(token) else "If it is this token, pass `blank_id=0`."
        if not is_spoken(tokens[-1]):
            remedy += f" If it is {tokens[-1]!r}, pass `blank_id=-1`."
        raise ValueError(
            f"{found}, so the list seems to leave out the blank. If the blank follows the last "
            f"token, as in NeMo, pass `blank_id={len(tokens)}`; if it comes first, as in PaddleOCR "
            f"and EasyOCR, pass `[{BLANK!r}, *tokens]`. {remedy}"
        )
    return tokens, blank


def fewest_classes(tokens: Sequence[str], blank: int) -> int:
    """How many classes the logits must have. Later tokens are ones that a model may lack.

    Such tokens are the markers that a tokenizer adds, k2's `#0`, and the space that PaddleOCR may
    append.
    """
    count = len(tokens)
    while count > blank + 1:
        token = tokens[count - 1]
        if not (token in (HOLE, " ") or is_name(token) or re.fullmatch(r"#\d+", token)):
            break
        count -= 1
    return count
