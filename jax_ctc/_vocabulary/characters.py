"""Kinds of character, and strings that hold incomplete UTF-8.

A byte piece may be only part of a character. A string holds such a *stray byte* as a lone
surrogate, as Python's `surrogateescape` error handler does.
"""

import re
import unicodedata

BYTE_ORDER_MARK = "\ufeff"
APOSTROPHES = "'\u2019"

# The scripts that are written without spaces, as ranges for a regular expression's class.
UNSPACED = (
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Ideographs.
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Myanmar and Khmer.
    "\u2e80-\u2fdf\u3001-\u30ff\u31f0-\u31ff\uff61-\uff9f"  # Radicals, punctuation and kana.
    "\uff01-\uff0f\uff1a-\uff1f"  # Full-width punctuation.
)
STRAY_BYTE = re.compile("[\udc80-\udcff]")

_UNSPACED = re.compile(f"[{UNSPACED}]")


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def from_bytes(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def byte_by_byte(text: str) -> str:
    """A character for each byte, for matching tokens that are only part of a character."""
    return text if text.isascii() else to_bytes(text).decode("latin-1")


def is_unspaced(text: str) -> bool:
    """Whether the text starts in a script that is written without spaces between words."""
    return bool(_UNSPACED.match(text))


def has_unspaced(text: str) -> bool:
    return not text.isascii() and bool(_UNSPACED.search(text))


def is_trailing_byte(character: str) -> bool:
    """Whether it is a byte of UTF-8 that follows a character's first."""
    return "\udc80" <= character < "\udcc0"


def is_first_byte_of_ideograph(character: str) -> bool:
    """Whether it is the first byte of a character from U+3000 to U+9FFF, such as kana or hanzi."""
    return "\udce3" <= character <= "\udce9"


def is_combining(character: str) -> bool:
    """Whether it joins the character before it, as an accent or a Korean vowel's jamo does."""
    return unicodedata.category(character).startswith("M") or "\u1160" <= character <= "\u11ff"


def is_punctuation(character: str) -> bool:
    """Whether it can stand beside a word and be no part of it. An apostrophe may be a letter."""
    return unicodedata.category(character).startswith("P") and character not in APOSTROPHES


def is_opening_mark(character: str) -> bool:
    """Whether it is punctuation that may stand at the start of a word."""
    return unicodedata.category(character) in ("Ps", "Pi") or character in '"¿¡'


def is_name(token: str) -> bool:
    """Whether the token is a *name*: a special token in brackets, such as `<unk>` or `[noise]`."""
    return len(token) > 2 and token[0] + token[-1] in ("<>", "[]")
