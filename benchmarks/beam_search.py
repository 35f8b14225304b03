"""`beam_search` beside other searches, on one core."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks import peers
from benchmarks.figures import Row, percent, ratio
from benchmarks.harness import (
    Call,
    Target,
    compare,
    jitted,
    speed_up,
    table,
    time_calls,
    use_one_core,
)
from benchmarks.inputs import data_folder, sentences, speech_batch, time_major
from jax_ctc import NgramModel, Vocabulary, beam_search, compat

set_up = use_one_core
PEERS = "fast-ctc-decode", "pyctcdecode", "flashlight-text"


def unpadded_log_probs(logits: np.ndarray, lengths: Any) -> list[np.ndarray]:
    clips = np.asarray(jax.nn.log_softmax(logits))
    return [clip[:length].copy() for clip, length in zip(clips, lengths, strict=True)]


@functools.cache
def small_model() -> NgramModel:
    vocabulary = Vocabulary(sentences()["vocabulary"].tolist())
    return NgramModel.from_arpa(data_folder() / "speech.arpa", vocabulary)


def search(logits: Any, lengths: Any, lm: NgramModel | None = None, **options: Any) -> Call:
    return jitted(lambda x, n, lm: beam_search(x, n, lm=lm, **options), logits, lengths, lm)


class Setting(NamedTuple):
    has_model: bool
    width: int
    is_tight: bool = False  # Both sides prune far harder than by default.


SETTINGS = {
    "No model, beam 16": Setting(has_model=False, width=16),
    "No model, beam 100": Setting(has_model=False, width=100),
    "Model, beam 16": Setting(has_model=True, width=16),
    "Model, beam 100": Setting(has_model=True, width=100),
    "No model, beam 16, tight": Setting(has_model=False, width=16, is_tight=True),
    "Model, beam 16, tight": Setting(has_model=True, width=16, is_tight=True),
}


@table(
    "Search",
    SETTINGS,
    [*PEERS, "kenlm"],
    [
        Target("Speed-up", at_least=2),
        Target("Speed-up", at_least=20, rows=["Model, beam 16", "Model, beam 100"]),
        Target("Speed-up", at_least=10, rows=[name for name in SETTINGS if "tight" in name]),
    ],
)
def speech(setting: Setting) -> Row:
    logits, _, lengths, _ = speech_batch()
    clips, vocabulary = unpadded_log_probs(logits, lengths), small_model().vocabulary
    lm, arpa = (small_model(), data_folder() / "speech.arpa") if setting.has_model else (None, None)
    flashlight = functools.partial(peers.flashlight, clips, vocabulary, setting.width, arpa)
    if setting.is_tight:
        pruning = {"token_threshold": 4, "beam_threshold": 4}
        theirs = {"flashlight-text": flashlight(threshold=9.0, tokens=4)}
    else:
        pruning, theirs = {}, {"flashlight-text": flashlight()}
        if arpa:
            decode = peers.ctcdecoder("pyctcdecode", vocabulary, arpa).decode
            theirs["pyctcdecode"] = peers.each_clip(decode, clips, beam_width=setting.width)
        else:
            theirs["fast-ctc-decode"] = peers.fast_ctc_decode(clips, vocabulary, setting.width)
    ours = search(logits, lengths, lm, beam_width=setting.width, **pruning)
    times = compare({"jax_ctc": ours}, theirs)
    said = sentences()["transcripts"].tolist()
    errors = {
        name: percent(vocabulary.word_error_rate(call(), said))
        for name, call in {"jax_ctc": ours, **theirs}.items()
    }
    return {
        **{name: times.get(name) for name in ("jax_ctc", *PEERS, "Speed-up")},
        **{f"Error, {name}": errors.get(name) for name in ("jax_ctc", *PEERS)},
    }


OPTIONS: dict[str, Callable[..., Call]] = {
    "Eager": lambda x, n, lm: functools.partial(beam_search, x, n, lm=lm),
    "bfloat16": lambda x, n, lm: search(x.astype(jax.numpy.bfloat16), n, lm),
    "Thresholds off": functools.partial(search, token_threshold=np.inf, beam_threshold=np.inf),
    "16 hypotheses": functools.partial(search, num_hypotheses=16),
}


@table("Option", OPTIONS)
def options(prepare: Callable[..., Call]) -> Row:
    """Each option's time over that of the defaults."""
    logits, _, lengths, _ = jax.device_put(speech_batch())
    row: Row = {}
    for column, lm in {"No model": None, "Model": small_model()}.items():
        calls = {"option": prepare(logits, lengths, lm), "defaults": search(logits, lengths, lm)}
        row[column] = ratio(*time_calls(calls).values())
    return row


def synthetic_logits(clips: int, frames: int, classes: int, is_confident: bool) -> np.ndarray:
    """Standard normal. If confident, a frame has two raised classes, often the blank."""
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((clips, frames, classes), np.float32)
    for margin in (7, 3) if is_confident else ():
        labels = rng.integers(classes, size=(clips, frames, 1))
        raised = np.where(rng.random(labels.shape) < 0.3, labels, 0)
        heights = np.log(classes) + margin + rng.standard_normal(raised.shape)
        np.put_along_axis(logits, raised, heights, -1)
    return logits


@table(
    "Classes and logits",
    {
        f"{classes:,}, {kind}": (classes, kind == "confident")
        for classes in (32, 1024, 16_384)
        for kind in ("confident", "flat")
    },
    ["fast-ctc-decode", "flashlight-text"],
)
def frames(case: tuple[int, bool]) -> Row:
    """The time of one frame at beam 16. Flashlight tries the same 17 labels a frame as we do."""
    classes, is_confident = case
    logits, their_frames = synthetic_logits(4, 250, *case), 250 if classes < 100 else 25
    vocabulary = Vocabulary(["-", *(chr(0x4E00 + label) for label in range(1, classes))])
    clips = unpadded_log_probs(logits[:1], [their_frames])
    theirs = {"flashlight-text": peers.flashlight(clips, vocabulary, 16, threshold=7.0, tokens=17)}
    # fast-ctc-decode gives each extension V links: over 20 GB for ten flat frames of 16,384.
    if is_confident or classes <= 1024:
        theirs["fast-ctc-decode"] = peers.fast_ctc_decode(clips, vocabulary, 16)
    times = {
        name: time.scaled(1e3 / (their_frames if name in theirs else logits[..., 0].size), "µs")
        for name, time in time_calls({"jax_ctc": search(logits, None), **theirs}).items()
    }
    columns = "jax_ctc", "fast-ctc-decode", "flashlight-text"
    return {**{name: times.get(name) for name in columns}, "Speed-up": speed_up(times, theirs)}


@table("Adapter", {"`tensorflow.ctc_beam_search_decoder`": None}, ["tensorflow-cpu"])
def adapter(_: None) -> Row:
    """Both are eager, and at the default beam of 100."""
    logits, _, lengths, _ = speech_batch()
    logits = np.roll(logits, -1, axis=-1)  # TensorFlow's blank is last.
    decode = compat.tensorflow.ctc_beam_search_decoder
    ours = functools.partial(decode, *jax.device_put((time_major(logits), lengths)))
    theirs = peers.tensorflow_decoder("ctc_beam_search_decoder", logits, lengths)
    return {**compare({"jax_ctc": ours}, {"TensorFlow": theirs})}
