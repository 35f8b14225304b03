"""Long recordings, joined from clips of real speech, whose texts have known flaws."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jax_ctc import Vocabulary

FLAWS = ("preamble", "untranscribed", "unread")


class Recording(NamedTuple):
    logits: np.ndarray
    sentences: list
    speech: list  # Each sentence's start and end in seconds, or None if it was not read.

    def errors(self, segments):
        """Seconds that each said sentence is out by, and the sentences lost and invented."""
        pairs = list(zip(segments, self.speech, strict=True))
        out = [
            max(abs(found.start - times[0]), abs(found.end - times[1]))
            for found, times in pairs
            if times and found.start is not None
        ]
        lost = [found.text for found, times in pairs if times and found.start is None]
        invented = [found.text for found, times in pairs if not times and found.start is not None]
        return out, lost, invented


class Prompts:
    """The clips of prompts_characters.npz or prompts_pieces.npz."""

    def __init__(self, name):
        data = np.load(Path(os.environ["JAX_CTC_TEST_DATA"]) / f"prompts_{name}.npz")
        self.vocabulary = Vocabulary(data["vocabulary"].tolist(), blank_id=int(data["blank_id"]))
        self.seconds_per_frame = float(data["seconds_per_frame"])
        self.written, self.transcripts = data["written"].tolist(), data["transcripts"].tolist()
        self.speech = data["speech"]
        logits = data["logits"]
        self.clips = np.split(logits, np.cumsum(data["logit_lengths"])[:-1])
        blank = logits[logits.argmax(-1) == self.vocabulary.blank_id].astype(np.float32)
        self._silence = np.median(blank, axis=0).astype(logits.dtype)

    def with_pause(self, clip, seconds):
        pause = np.tile(self._silence, (round(seconds / self.seconds_per_frame), 1))
        return np.concatenate([self.clips[clip], pause])

    def record(self, flaws=(), seed=0, seconds=None):
        """Each clip once in random order, or again and again for so many seconds."""
        rng, count = np.random.default_rng(seed), len(self.clips)
        order = rng.permutation(count).tolist()
        while seconds and sum(len(self.clips[i]) for i in order) * self.seconds_per_frame < seconds:
            order += rng.permutation(count).tolist()

        def run(place, size):
            return set(range(start := int(place * len(order)), start + size))

        unwritten = run(0, 15) if "preamble" in flaws else set()
        if "untranscribed" in flaws:
            unwritten |= run(0.3, 5) | run(0.6, 1) | set(range(len(order) - 6, len(order)))
        unread = run(0.2, 1) | run(0.45, 12) | run(0.75, 4) if "unread" in flaws else set()
        if "replaced" in flaws:  # Text that was not read, just where other things were said.
            unread, unwritten = unread | run(0.85, 6), unwritten | run(0.85, 12) - run(0.85, 6)

        parts, sentences, speech, frames = [], [], [], 0
        for place, clip in enumerate(order):
            if seconds and frames * self.seconds_per_frame >= seconds:
                break
            if place not in unwritten:
                sentences.append(self.written[clip])
                times = tuple(frames * self.seconds_per_frame + self.speech[clip])
                speech.append(None if place in unread else times)
            if place not in unread:
                parts.append(self.with_pause(clip, rng.uniform(0.1, 1)))
                frames += len(parts[-1])
        return Recording(np.concatenate(parts), sentences, speech)
