"""The result of a `Decoder`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from jax_ctc._vocabulary import Word


class Transcript:
    """The text that a `Decoder` found for a clip, or for a stream so far.

    A pickle of it holds only the attributes below. `_asdict()` returns them as a dictionary that
    `json.dumps` accepts.

    Attributes:
        text: The words, with single spaces between them if the vocabulary has a delimiter.
        words: A list of `Word`, timed in seconds if the decoder has `seconds_per_frame`, and
            otherwise in frames. The list is computed on first access.
        score: The score of `beam_search`: the text's log-probability, plus the terms for the
            language model and the hotwords.
        alternatives: The runners-up, best first, if the decoder's `num_hypotheses` is above 1. No
            two have the same text, and there may be fewer than were asked for.
        final_text: The whole words at the start of `text` that no later chunk can change. For a
            finished stream or a clip, it is all of `text`.
        final_words: The number of words in `final_text`. That many entries at the start of `words`
            will not change, and neither will their times.
    """

    _fields = ("text", "words", "score", "alternatives", "final_text", "final_words")

    def __init__(
        self,
        text: str,
        score: float,
        find_words: Callable[[], list[Word]],
        final_characters: int | None = None,
        final_words: int | None = None,
    ) -> None:
        self.text, self.score = text, score
        self.alternatives: tuple[Transcript, ...] = ()
        self._find_words, self._final_characters = find_words, final_characters
        if final_words is not None:
            self.final_words = final_words

    @functools.cached_property
    def final_text(self) -> str:
        return self.text[: self._final_characters].rstrip(" ")

    @functools.cached_property
    def words(self) -> list[Word]:
        return self._find_words()

    @functools.cached_property
    def final_words(self) -> int:
        return len(self.words)

    def _asdict(self) -> dict[str, Any]:
        alternatives = [alternative._asdict() for alternative in self.alternatives]
        return self.__getstate__() | {"alternatives": alternatives}

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields}

    def __repr__(self) -> str:
        return f"Transcript(text={self.text!r}, score={self.score:.6g})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Transcript) and self._asdict() == other._asdict()


def best_with_alternatives(transcripts: list[Transcript]) -> Transcript:
    """Returns the first transcript, with the others as its `alternatives`.

    The search compares texts by their bytes, so it can return two that differ only in how their
    accents are encoded. Such duplicates are dropped here.
    """
    best = transcripts[0]
    if len(transcripts) > 1:
        by_text: dict[str, Transcript] = {}
        for transcript in transcripts:
            by_text.setdefault(transcript.text, transcript)
        best.alternatives = tuple(by_text.values())[1:]
    return best
