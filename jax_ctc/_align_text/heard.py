"""What the model heard: the letters of its greedy path, and the evidence for other letters."""

import codecs
import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from jax_ctc._align_text.letters import TokenLetters, plain_letters
from jax_ctc._vocabulary import WordRules, is_name, is_unspaced, to_bytes

SPACE = " "
# Pauses are measured in letter durations, as `Heard` explains.
SHORTEST_PAUSE = 4.0
FULL_PAUSE = 8.0  # A pause this long separates utterances.

_UNKNOWN_LETTER = "\ufffd"
_LETTERS_PER_IDEOGRAPH = 3
_MOST_NEARBY_FRAMES = 4


@dataclasses.dataclass(frozen=True)
class Heard:
    """The greedy path as *symbols*: its plain letters, and a space at each word boundary or pause.

    Pauses are measured in *letter durations*: the median time that one letter takes in this
    recording, which is about 60 ms. So the frame rate need not be known.

    Attributes:
        symbols: A string with one character for each symbol. The arrays have one entry for each.
        starts: The frame where each symbol starts. The letters of a token share its frames equally.
        ends: The frame where each symbol ends, exclusive.
        confidences: The probability of each symbol's token.
        pauses: The length of the silence at a space, and 0 at a letter.
        frames_per_letter: One letter duration, in frames.
    """

    symbols: str
    starts: np.ndarray
    ends: np.ndarray
    confidences: np.ndarray
    pauses: np.ndarray
    frames_per_letter: float

    @classmethod
    def of(cls, greedy: Any, rules: WordRules) -> "Heard":
        tokens = _tokens_with_letters(greedy, rules)
        if not tokens:
            return cls("", np.zeros(0), np.zeros(0), np.zeros(0), np.zeros(0), 1.0)
        starts = np.array([token.start for token in tokens], float)
        ends = np.array([token.end for token in tokens], float)
        confidences = np.array([token.confidence for token in tokens], float)
        durations = np.array([worth_in_letters(token.letters) for token in tokens])
        pace = float(np.median(np.diff(starts) / durations[:-1])) if len(tokens) > 1 else 1.0

        # A model emits a token as its first letter sounds. The token's other letters are spoken in
        # the blank frames that follow, so their time is not part of the pause.
        gaps = (starts[1:] - ends[:-1]) / pace
        pause_before = np.append(0, gaps - (durations[:-1] - 1)).clip(0)
        has_space = np.array([x.starts_word for x in tokens]) | (pause_before > SHORTEST_PAUSE)
        has_space[0] = False
        texts = [
            SPACE + token.letters if space else token.letters
            for token, space in zip(tokens, has_space, strict=True)
        ]

        # For each symbol: the token that it belongs to, and its offset from that token's first
        # letter. The space before a token has the offset -1.
        letter_counts = np.array([len(token.letters) for token in tokens])
        symbol_counts = np.array([len(text) for text in texts])
        owner = np.repeat(np.arange(len(tokens)), symbol_counts)
        first_letters = np.cumsum(symbol_counts) - letter_counts
        offset = np.arange(len(owner)) - first_letters[owner]

        frames, letters = (ends - starts)[owner], letter_counts[owner]
        return cls(
            symbols="".join(texts),
            starts=starts[owner] + frames * offset.clip(0) / letters,
            ends=starts[owner] + frames * (offset + 1) / letters,
            confidences=confidences[owner],
            pauses=np.where(offset < 0, pause_before[owner], 0),
            frames_per_letter=pace,
        )

    def __len__(self) -> int:
        return len(self.symbols)

    def __getitem__(self, span: slice) -> "Heard":
        return Heard(
            symbols=self.symbols[span],
            starts=self.starts[span],
            ends=self.ends[span],
            confidences=self.confidences[span],
            pauses=self.pauses[span],
            frames_per_letter=self.frames_per_letter,
        )

    def is_symbol(self, symbol: str) -> np.ndarray:
        return self._code_points == ord(symbol)

    @functools.cached_property
    def _code_points(self) -> np.ndarray:
        return np.frombuffer(self.symbols.encode("utf-32-le"), "<u4")


def worth_in_letters(letters: str) -> int:
    """How many Latin letters a text is worth, both in its duration and as evidence of a match."""
    return len(letters) * (_LETTERS_PER_IDEOGRAPH if is_unspaced(letters) else 1)


class _Token(NamedTuple):
    letters: str
    starts_word: bool
    start: int
    end: int
    confidence: float


def _tokens_with_letters(greedy: Any, rules: WordRules) -> list[_Token]:
    """The greedy path's tokens in plain letters.

    Delimiters and punctuation only mark where words start. The byte pieces of one character become
    one token, and a lone accent joins the token before it.
    """
    fields = greedy.labels, greedy.starts, greedy.ends, greedy.confidences
    utf8 = codecs.getincrementaldecoder("utf-8")("replace")
    fold = functools.cache(plain_letters)
    # In these two layouts, tokens do not show where the spoken words start.
    has_boundaries = rules.layout not in ("token", "unspaced")
    tokens: list[_Token] = []
    starts_word = True  # Whether a word boundary has come since the last letter.
    first_byte_start = None  # The first frame of a character whose last byte is still to come.
    for label, start, end, confidence in zip(
        *(field[: greedy.lengths].tolist() for field in fields), strict=True
    ):
        piece = rules.pieces[label]
        starts_word |= piece.starts_word
        text = _UNKNOWN_LETTER if is_name(piece.text) else utf8.decode(to_bytes(piece.text))
        if first_byte_start is not None:
            start, first_byte_start = first_byte_start, None
        if piece.text and not text:  # The character is not complete yet.
            first_byte_start = start
            continue

        if text == _UNKNOWN_LETTER:
            folded, confidence = text, 0.0
        else:
            folded = fold(text)
        is_lone_accent = bool(text) and not folded  # Or an apostrophe, which folding also drops.
        if letters := folded.strip():
            starts_word |= folded.startswith(SPACE)
            tokens.append(_Token(letters, starts_word and has_boundaries, start, end, confidence))
            starts_word = False
        elif is_lone_accent and tokens and not starts_word:
            tokens[-1] = tokens[-1]._replace(end=end)
        starts_word |= piece.ends_word or folded.endswith(SPACE)
    return tokens


class Rivals:
    """How near the model came to writing other letters, around each symbol that it heard."""

    def __init__(self, logits: np.ndarray, heard: Heard, tokens: TokenLetters) -> None:
        self._tokens = tokens
        # Each symbol looks at a window of frames around its start. Symbols may share a window.
        centres, self._window_of_symbol = np.unique(heard.starts.astype(int), return_inverse=True)
        reach = max(min(round(heard.frames_per_letter), _MOST_NEARBY_FRAMES), 1)
        windows = (centres[:, None] + np.arange(-reach, reach + 1)).clip(0, len(logits) - 1)
        frames, rows = np.unique(windows, return_inverse=True)

        # Each class's score relative to its frame's winner. The winner is no rival, so it is -inf.
        scores = logits[frames].astype(np.float32)
        winners = np.arange(len(frames)), scores.argmax(axis=1)
        scores -= scores[winners][:, None]
        scores[winners] = -np.inf

        rows_by_offset = rows.reshape(windows.shape).T
        best = functools.reduce(np.maximum, (scores[row] for row in rows_by_offset))
        self._scores = np.ascontiguousarray(best.T)  # [V, windows]: the best within each window.
        self._margins: dict[str, np.ndarray] = {}

    def margins(self, letter: str) -> np.ndarray:
        """For each symbol, how many nats this letter's best class lay below the winner nearby."""
        if letter not in self._margins:
            scores = self._scores[self._tokens.classes_with.get(letter, [])]
            self._margins[letter] = -scores.max(axis=0, initial=-np.inf)[self._window_of_symbol]
        return self._margins[letter]
