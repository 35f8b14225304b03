"""Spells text with a vocabulary's tokens, or explains why it cannot be done."""

import unicodedata

from jax_ctc._text.conventions import SENTENCEPIECE_MARK, Piece


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def decomposed(text: str) -> str:
    return unicodedata.normalize("NFD", text)


def _look_alikes(character: str) -> list[str]:
    """Plainer ways to write a character, closest first."""
    compatible = unicodedata.normalize("NFKC", character)
    bare = "".join(c for c in decomposed(compatible) if not unicodedata.combining(c))
    return [compatible, bare, *("'" if character in "\u2018\u2019\u02bc" else "")]


class Speller:
    """Spells words. `tokens` holds an empty string for each class that text cannot name."""

    def __init__(self, tokens: list[str], pieces: list[Piece], delimiter: str | None) -> None:
        # Reversed, so that the first of two equal tokens wins.
        self._labels = {token: label for label, token in reversed(list(enumerate(tokens))) if token}
        # Some characters never compose, and a word may need one token of each form.
        self._labels = {decomposed(t): label for t, label in self._labels.items()} | self._labels
        self._longest = max(map(len, self._labels), default=0)
        self._prefix = self._suffix = ""
        self.between_words: list[int] = []
        marked = [p for t, p in zip(tokens, pieces, strict=True) if delimiter and delimiter in t]
        self._whole_words = bool(delimiter and not marked)
        if not delimiter or not marked:
            return
        starts = any(piece.text and piece.starts_word for piece in marked)
        ends = any(piece.text and piece.ends_word for piece in marked)
        if starts or (delimiter == SENTENCEPIECE_MARK and not ends):
            self._prefix = delimiter
        elif ends:
            self._suffix = delimiter
        else:
            self.between_words = self._segment(delimiter)[0]

    def spell(self, word: str) -> list[int] | None:
        """The fewest labels for a word, whichever way it and the tokens write their accents."""
        for form in (word, composed(word), decomposed(word)):
            marked = self._prefix + form + self._suffix
            labels, covered = self._segment(marked)
            if covered == len(marked) and not (self._whole_words and len(labels) > 1):
                return labels
        return None

    def why_not(self, word: str, blank_token: str) -> str:
        word = composed(word)
        if self._whole_words:
            reason = f"{word!r} is not a token, and in this vocabulary each word is one."
            return reason + self._case_hint(word)
        place = self._first_unspelled(word)
        character = word[place]
        name = unicodedata.name(character, f"U+{ord(character):04X}")
        reason = (
            f"no token spells {character!r} ({name}) in {word[max(place - 20, 0) : place + 20]!r}."
        )
        if character == blank_token:
            return f"{reason} It stands for the blank."
        if character.upper() != character.lower() and (hint := self._case_hint(word[: place + 1])):
            return reason + hint
        for other in _look_alikes(character):
            if other not in ("", character) and self.spell(word[:place] + other) is not None:
                return f"{reason} Write {other!r} in its place."
        if place > 0 and self.spell(word[place:]) is not None:
            return f"{reason} Tokens have it only at the start of a word: put a space before it."
        if place == 0 and self._prefix and self._segment(word)[1] > 0:
            return f"{reason} Tokens have it, but none can start a word with it."
        return f"{reason} Remove it, or write it out as it is spoken."

    def _case_hint(self, word: str) -> str:
        for change in (str.upper, str.lower):
            if self.spell(change(word)) is not None:
                return f" Only the letter case differs: use `text.{change.__name__}()`."
        return ""

    def _first_unspelled(self, word: str) -> int:
        """Where the composed word stops being spellable, with its accents in either form."""
        _, covered = self._segment(self._prefix + word)
        parts = decomposed(word)
        _, covered_decomposed = self._segment(self._prefix + parts)
        start = composed(parts[: max(covered_decomposed - len(self._prefix), 0)])
        whole_characters = len(start) - (not word.startswith(start))
        return min(max(covered - len(self._prefix), whole_characters, 0), len(word) - 1)

    def _segment(self, text: str) -> tuple[list[int], int]:
        """The fewest labels for the longest start of `text` that has any, and its length."""
        best = {0: (0, 0)}  # characters covered -> (labels used, where the last one starts)
        for start in range(len(text)):
            if start not in best:
                continue
            count = best[start][0] + 1
            for end in range(start + 1, min(len(text), start + self._longest) + 1):
                if text[start:end] in self._labels and count <= best.get(end, (count,))[0]:
                    best[end] = (count, start)
        labels = []
        end = covered = max(best)
        while end:
            labels.append(self._labels[text[best[end][1] : end]])
            end = best[end][1]
        return labels[::-1], covered
