"""`align_text` on flawed transcripts of real speech, beside `forced_align` and ctc-segmentation."""

import functools
import signal
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.figures import Figure, Row, percent
from benchmarks.harness import (
    Call,
    Target,
    compare,
    in_new_process,
    peak_megabytes,
    table,
    time_calls,
)
from benchmarks.inputs import PROMPTS, prompts
from benchmarks.text_scenes import HELD_OUT, LABELS, SHORT_LINES, WRONG_WORDS, Scene, Scenes
from jax_ctc import align_text, forced_align
from tests.support.recordings import FLAWS, Prompts, Recording

SEEDS = range(200, 205)
CASES = {
    "no flaw": (),
    **{flaw: (flaw,) for flaw in FLAWS},
    "all three": FLAWS,
    "all three, and replaced": (*FLAWS, "replaced"),
}


def ours(speech: Prompts, recording: Recording | Scene, **options: Any) -> list[Any]:
    logits, sentences, seconds = recording.logits, recording.sentences, speech.seconds_per_frame
    return align_text(logits, sentences, speech.vocabulary, seconds_per_frame=seconds, **options)


def spelled_out(speech: Prompts, recording: Recording) -> list[str]:
    """The peers cannot take written text, so they get it with its numbers spelled out."""
    transcripts = dict(zip(speech.written, speech.transcripts, strict=True))
    return [transcripts[sentence] for sentence in recording.sentences]


def by_forced_align(speech: Prompts, recording: Recording) -> list[tuple[float, float]]:
    vocabulary, texts = speech.vocabulary, spelled_out(speech, recording)
    labels = vocabulary.encode(" ".join(texts))
    alignment = forced_align(recording.logits, labels, blank_id=vocabulary.blank_id)
    words = iter(vocabulary.words(alignment, seconds_per_frame=speech.seconds_per_frame))
    sentences = [[next(words) for _ in text.split()] for text in texts]
    return [(sentence[0].start, sentence[-1].end) for sentence in sentences]


def ctc_segmentation(speech: Prompts, recording: Recording) -> Call:
    texts, seconds = spelled_out(speech, recording), speech.seconds_per_frame
    return peers.ctc_segmentation(recording.logits, texts, speech.vocabulary, seconds)


def worst_error(recording: Recording, spans: list[tuple[float, float]]) -> Figure:
    segments = [SimpleNamespace(text="", start=start, end=end) for start, end in spans]
    seconds_out, _, _ = recording.errors(segments)
    return Figure(max(seconds_out), "s")


@table(
    "Speech and flaws",
    {f"{title}, {case}": (name, CASES[case]) for title, name in PROMPTS.items() for case in CASES},
    ["ctc-segmentation"],
)
def flaws(case: tuple[str, tuple[str, ...]]) -> Row:
    name, kinds = case
    speech = prompts(name)
    first, *_ = recordings = [speech.record(kinds, seed) for seed in SEEDS]
    errors = zip(*(x.errors(ours(speech, x)) for x in recordings), strict=True)
    seconds_out, lost, invented = map(np.concatenate, errors)
    return {
        "Sentences": sum(len(x.sentences) for x in recordings),
        "Lost": len(lost),
        "Invented": len(invented),
        "Worst error": Figure(seconds_out.max(), "s"),
        "`forced_align`": worst_error(first, by_forced_align(speech, first)),
        "ctc-segmentation": worst_error(first, ctc_segmentation(speech, first)()),
    }


@table("Speech", PROMPTS)
def gaps(name: str) -> Row:
    speech, overlaps = prompts(name), []
    for seed in SEEDS:
        # With no flaws, the same seed gives the same speech and the times of all its clips.
        clips = speech.record((), seed).speech
        recording = speech.record(("preamble", "untranscribed"), seed)
        found = [x for x in ours(speech, recording, gaps=True) if not x.text]
        missing = [clip for clip in clips if clip not in recording.speech]
        overlaps.append(np.array([[a < x.end and x.start < b for x in found] for a, b in missing]))
    return {
        "Untranscribed clips": sum(len(x) for x in overlaps),
        "Clips in no gap": sum(int(np.sum(~x.any(axis=1))) for x in overlaps),
        "Gaps with no such clip": sum(int(np.sum(~x.any(axis=0))) for x in overlaps),
    }


def judged(name: str, scene: Scene) -> Any:
    return ours(prompts(name), scene)[scene.judged]


@functools.cache
def held_out(name: str, draws: int, kind: Callable[[Scenes], dict[str, Any]]) -> dict[str, Any]:
    return kind(Scenes(name, HELD_OUT, draws))


BESIDE_SPEECH = ["Said, after untranscribed speech", "Unread, beside untranscribed speech"]


@table(
    "The line is",
    {line: line for line in SHORT_LINES},
    targets=[Target(title, at_most=5, rows=BESIDE_SPEECH) for title in PROMPTS],
)
def short_lines(line: str) -> Row:
    """The share of them that are lost or invented."""
    row: Row = {}
    for title, name in PROMPTS.items():
        scenes = held_out(name, 3, Scenes.short_lines)[line]
        wrong = [(judged(name, x).start is None) != (x.speech is None) for x in scenes]
        row[title] = percent(np.mean(wrong))
    return row


@table(
    "Label",
    {label: label for label in LABELS},
    targets=[Target(title, at_most=3, rows=list(LABELS)[:6]) for title in PROMPTS],
)
def labels(label: str) -> Row:
    """The share of sentences that a label which nobody says loses, or moves by 0.2 s."""

    def is_moved(before: Any, after: Any) -> bool:
        if before.start is None or after.start is None:
            return before.start is not None
        return max(abs(before.start - after.start), abs(before.end - after.end)) > 0.2

    row: Row = {}
    for title, name in PROMPTS.items():
        pairs = held_out(name, 2, Scenes.labels)[label]
        row[title] = percent(np.mean([is_moved(*(judged(name, x) for x in two)) for two in pairs]))
    return row


@functools.cache
def confidences(name: str, flaw: str) -> np.ndarray:
    return np.array(
        [judged(name, x).confidence for x in held_out(name, 4, Scenes.wrong_words)[flaw]]
    )


@table(
    "The text has",
    {flaw: flaw for flaw in ["No flaw", *WRONG_WORDS]},
    targets=[
        Target(f"AUC, {title.lower()}", at_least=least, rows=[flaw])
        for title in PROMPTS
        for flaw, least in zip(WRONG_WORDS, (0.8, 0.9, 0.9), strict=True)
    ],
)
def confidence(flaw: str) -> Row:
    row: Row = {}
    for title, name in PROMPTS.items():
        right, flawed = confidences(name, "No flaw"), confidences(name, flaw)
        area = Figure((1 + np.sign(right[:, None] - flawed).mean()) / 2)
        row[f"AUC, {title.lower()}"] = None if flaw == "No flaw" else area
        row[f"Kept at 0.6, {title.lower()}"] = percent(np.mean(flawed > 0.6))
    return row


def flawed(speech: Prompts, minutes: int) -> Recording:
    return speech.record(FLAWS, seconds=60 * minutes)


def muted(speech: Prompts, minutes: int) -> Recording:
    recording, silence = speech.record(seconds=60 * minutes), speech.with_pause(0, 1)[-1]
    logits = np.tile(silence, (len(recording.logits), 1))
    return Recording(logits, recording.sentences, [None] * len(recording.sentences))


def within_a_book(speech: Prompts, minutes: int) -> Recording:
    """The sentences that are said lie in the middle of 100,000 words."""
    recording, words = speech.record(seconds=60 * minutes), " ".join(speech.written).split()
    book = [" ".join(x) for x in np.random.default_rng(0).choice(words, (10_000, 10))]
    sentences = [*book[:5000], *recording.sentences, *book[5000:]]
    return Recording(
        recording.logits, sentences, [*[None] * 5000, *recording.speech, *[None] * 5000]
    )


Job = tuple[str, Callable[[Prompts, int], Recording], int]
PEER_MINUTES = 8
JOBS: dict[str, Job] = {
    "Letters, 8 minutes": ("characters", flawed, PEER_MINUTES),
    "Pieces, 8 minutes": ("pieces", flawed, PEER_MINUTES),
    "Letters, an hour": ("characters", flawed, 60),
    "Pieces, an hour": ("pieces", flawed, 60),
    "A muted hour": ("characters", muted, 60),
    "A minute, against 100,000 words": ("characters", within_a_book, 1),
}


def watch_one_call(job: Job) -> Row:
    name, record, minutes = job
    recording = record(prompts(name), minutes)
    # Python answers Ctrl-C when it would run any other signal's handler.
    ticks = [time.perf_counter()]
    signal.signal(signal.SIGALRM, lambda *_: ticks.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    segments = ours(prompts(name), recording)
    signal.setitimer(signal.ITIMER_REAL, 0)
    _, lost, invented = recording.errors(segments)
    return {
        "Peak memory": Figure(peak_megabytes(), "MB"),
        "Wait for Ctrl-C": Figure(1e3 * np.diff(ticks).max(), "ms"),
        "Lost or invented": len(lost) + len(invented),
    }


@table(
    "Recording",
    JOBS,
    ["ctc-segmentation"],
    [
        Target("jax_ctc", at_most=10_000),
        Target("Peak memory", at_most=1000),
        Target("Wait for Ctrl-C", at_most=1000),
    ],
)
def speed(job: Job) -> Row:
    name, record, minutes = job
    speech = prompts(name)
    recording = record(speech, minutes)
    calls: dict[str, Call] = {"jax_ctc": lambda: len(ours(speech, recording))}
    row: Row = dict.fromkeys(["jax_ctc", "ctc-segmentation", "Speed-up"])
    if minutes == PEER_MINUTES:
        row |= compare(calls, {"ctc-segmentation": ctc_segmentation(speech, recording)})
    else:
        row |= time_calls(calls)
    return row | in_new_process(watch_one_call, job)
