"""The part of a stream that no later chunk can change."""

import functools

from jax_ctc._decoder.speller import Speller, Token
from jax_ctc._decoder.transcript import Transcript
from jax_ctc._vocabulary import Word, WordScanner


class FinalWords:
    """Collects a stream's tokens as they become final. Each chunk takes constant time.

    The final tokens fall into two groups. *Open* tokens belong to the latest word, which later
    tokens may still extend. *Closed* tokens come before that word, so their text is computed once
    and kept.
    """

    def __init__(self, speller: Speller) -> None:
        self._speller = speller
        self._edges = speller.rules.word_table.edges_of_class
        self._end = 0  # The frame at which the last final token ends.
        self._scanner = WordScanner()
        self._closed: list[Token] = []  # It only grows, so all the transcripts can share it.
        self._closed_text = ""  # With any space that follows it.
        self._closed_words = 0
        self._open: list[Token] = []
        self._open_words = 0
        # A cache for `Transcript.words`: how many closed tokens have been grouped into words, and
        # those words.
        self._grouped: tuple[int, list[Word]] = 0, []

    def extend(self, tokens: list[Token], closed_at: int) -> None:
        """Adds newly final tokens. `closed_at` is the frame at which a pause last ended a word."""
        for token in self._speller.with_breaks(tokens, self._end):
            self._add(token)
        if closed_at > self._end:
            self._add(self._speller.word_break(self._end))

    def _add(self, token: Token) -> None:
        was_between_words = self._scanner.is_between_words
        label, _, self._end, _ = token
        first, *others = self._edges[label]
        if self._scanner.read(first):
            with_next = self._speller.text([*self._open, token])
            self._closed_text += with_next.removesuffix(self._speller.text([token]))
            self._closed += self._open
            self._closed_words += self._open_words
            self._open, self._open_words = [], 1
        for segment in others:
            if self._scanner.read(segment):
                self._open_words += 1
        # Tokens that change nothing are dropped, since a stream may emit only delimiters and
        # markers for hours.
        if first.has_text or self._scanner.is_between_words != was_between_words:
            self._open.append(token)

    def so_far(self, undecided: list[Token], score: float) -> Transcript:
        """The transcript of the final tokens, followed by one hypothesis's `undecided` tokens."""
        tail = self._open + self._speller.with_breaks(undecided, self._end)
        text = self._speller.text(tail)
        final_characters, final_words = len(self._closed_text), self._closed_words
        if self._scanner.is_between_words:
            final_characters += len(self._speller.text(self._open) if undecided else text)
            final_words += self._open_words
        return Transcript(
            self._closed_text + text,
            score,
            functools.partial(self._words, len(self._closed), self._closed_words, tail),
            final_characters,
            final_words,
        )

    def finished(self, last_tokens: list[Token], score: float) -> Transcript:
        tokens = self._closed + self._open + self._speller.with_breaks(last_tokens, self._end)
        return Transcript(
            self._speller.text(tokens), score, functools.partial(self._speller.words, tokens)
        )

    def _words(self, closed_tokens: int, closed_words: int, tail: list[Token]) -> list[Word]:
        """The words of an earlier transcript, given how much was closed when it was made."""
        grouped_tokens, words = self._grouped
        if grouped_tokens < closed_tokens:
            words = words + self._speller.words(self._closed[grouped_tokens:closed_tokens])
            self._grouped = closed_tokens, words
        return words[:closed_words] + self._speller.words(tail)
