"""Short recordings of real speech whose text has one known flaw, for judging `align_text`.

The clips are split in two by their text. Costs are fitted on one half, and reported on the other.
"""

import zlib
from typing import Any, NamedTuple

import numpy as np

from benchmarks.inputs import prompts

FITTED, HELD_OUT = 0, 1
MOST_SECONDS_OUT = 0.8

# The clips that are said, and those that are written. Clip x is judged, s is the one that is
# most like it without being much the same, and h is a heading.
SHORT_LINES = {
    "Said": ("axb", "axb"),
    "Said, after untranscribed speech": ("abxc", "xc"),
    "Said, amid untranscribed speech": ("abxdc", "axc"),
    "Said, before an unread sentence": ("axc", "axbc"),
    "Unread": ("ac", "axc"),
    "Unread, beside untranscribed speech": ("abdc", "xc"),
    "Unread, in place of other speech": ("abc", "axc"),
    "Unread, beside speech that is like it": ("asdc", "axc"),
    "Unread heading, beside untranscribed speech": ("abdc", "ahc"),
}
HEADINGS = ["Chapter 3", "Part Two", "Introduction", "Notes", "CHAPTER IV.", "The End", "Preface"]
PLACES = {"": ("axb", "axb"), ", after untranscribed speech": ("abxc", "axc")}
# Each label's place, and the form of its sentence. Nothing marks the last one as unsaid.
LABELS = {
    f"`{form.format('').strip()}`{place}": (place, form)
    for form in ("[Interviewer] {}", "{} (laughs)", "JOHN: {}", "Interviewer {}")
    for place in PLACES
}
WRONG_WORDS = {"One word omitted": 1, "Three omitted": 3, "A wrong word": 1}  # The words changed.


class Scene(NamedTuple):
    logits: np.ndarray
    sentences: list[str]
    judged: int
    speech: Any  # The judged sentence's start and end in seconds, if it was said.

    def with_text(self, text: str) -> "Scene":
        sentences = [*self.sentences[: self.judged], text, *self.sentences[self.judged + 1 :]]
        return self._replace(sentences=sentences)

    def is_wrong(self, start: Any, end: Any) -> bool:
        if start is None or self.speech is None:
            return (start is None) != (self.speech is None)
        return max(abs(start - self.speech[0]), abs(end - self.speech[1])) > MOST_SECONDS_OUT


class Scenes:
    """Those of one model and one half of the clips, with so many draws of each clip's company."""

    def __init__(self, model: str, half: int, draws: int = 1) -> None:
        self.prompts, self._rng = prompts(model), np.random.default_rng(half)
        written = self.prompts.written
        self._clips = [x for x, text in enumerate(written) if _half_of(text) == half]
        self._short = [x for x in self._clips if len(written[x]) < 60]
        self._draws = draws

    def short_lines(self) -> dict[str, list[Scene]]:
        return {
            name: [self._scene(x, *plan) for x in self._short * self._draws]
            for name, plan in SHORT_LINES.items()
        }

    def labels(self) -> dict[str, list[tuple[Scene, Scene]]]:
        """Pairs of a scene and the same with a label that nobody says."""
        clips = self._short * self._draws
        scenes = {place: [self._scene(x, *plan) for x in clips] for place, plan in PLACES.items()}
        return {
            label: [(x, x.with_text(form.format(x.sentences[x.judged]))) for x in scenes[place]]
            for label, (place, form) in LABELS.items()
        }

    def wrong_words(self) -> dict[str, list[Scene]]:
        """Scenes of sentences of five words or more, as they are written and with each flaw."""
        written, rng = self.prompts.written, self._rng
        lexicon = sorted({x.lower() for text in written for x in text.split() if x.isalpha()})
        found: dict[str, list[Scene]] = {name: [] for name in ["No flaw", *WRONG_WORDS]}
        for clip in [x for x in self._clips if 5 <= len(written[x].split()) <= 30] * self._draws:
            scene, words = self._scene(clip, "axb", "axb"), written[clip].split()
            found["No flaw"].append(scene)
            for name, count in WRONG_WORDS.items():
                start = rng.integers(len(words) - count + 1)
                others = [x for x in lexicon if x != words[start].lower().strip(".,")]
                instead = [rng.choice(others)] if name == "A wrong word" else []
                text = " ".join([*words[:start], *instead, *words[start + count :]])
                found[name].append(scene.with_text(text))
        return found

    def _scene(self, judged: int, said: str, written: str) -> Scene:
        prompts, rng = self.prompts, self._rng
        company = [x for x in self._short if prompts.written[x] != prompts.written[judged]]
        clips = dict(zip("xabcd", [judged, *rng.choice(company, 4, replace=False)], strict=True))
        if "s" in said:
            likeness = {x: _likeness(prompts.written[judged], prompts.written[x]) for x in company}
            clips["s"] = max(company, key=lambda x: likeness[x] * (likeness[x] < 0.6))
        texts = {x: prompts.written[clip] for x, clip in clips.items()}
        texts["h"] = str(rng.choice(HEADINGS))
        parts = [prompts.with_pause(clips[x], rng.uniform(0.1, 1)) for x in said]
        speech = None
        if "x" in said:
            before = sum(map(len, parts[: said.index("x")])) * prompts.seconds_per_frame
            speech = tuple(before + prompts.speech[judged])
        judged_place = written.replace("h", "x").index("x")
        return Scene(np.concatenate(parts), [texts[x] for x in written], judged_place, speech)


def _likeness(text: str, other: str) -> float:
    """The share of a text's words that another has."""
    words = set(text.lower().split())
    return len(words.intersection(other.lower().split())) / len(words)


def _half_of(text: str) -> int:
    return zlib.crc32(text.encode()) % 2
