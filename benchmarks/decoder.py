"""`Decoder` beside ctc-beam-decoder and pyctcdecode, on one core: lists, clips and streams."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks import peers
from benchmarks.figures import Figure, Row, percent, ratio
from benchmarks.harness import Call, Target, compare, table, time_calls, use_one_core
from benchmarks.inputs import PROMPTS, data_folder, prompts
from jax_ctc import BeamState, Decoder, NgramModel, beam_search_step

set_up = use_one_core
CHUNK_SECONDS = 0.16
STREAMS = 2000
HOTWORDS = ["asterisk", "voicemail", "pound key", "mailbox", "prepend", "dictation", "unmute"]
SEARCHES = {
    f"{title}, beam {width}": (name, width)
    for title, name in PROMPTS.items()
    for width in (16, 100)
}


@functools.cache
class Speech:
    """A set of prompts, with the general language model."""

    def __init__(self, name: str) -> None:
        source = prompts(name)
        self.vocabulary, self.seconds_per_frame = source.vocabulary, source.seconds_per_frame
        self.references = [text.lower() for text in source.transcripts]
        # The peers take float32 log-probabilities.
        joined = np.array(jax.nn.log_softmax(np.concatenate(source.clips, dtype=np.float32)))
        self.clips = np.split(joined, np.cumsum([len(clip) for clip in source.clips])[:-1])
        self.arpa = data_folder() / "general.arpa.gz"
        self.lm = NgramModel.from_arpa(self.arpa, self.vocabulary, progress=False)

    def decoder(self, **options: Any) -> Decoder:
        return Decoder(self.vocabulary, progress=False, **{"lm": self.lm, **options})

    def reader(self, **options: Any) -> Call:
        """A call that gives the text of every clip."""
        decode = self.decoder(**options).decode
        return lambda: [transcript.text for transcript in decode(self.clips)]

    def error(self, texts: list[str]) -> Figure:
        return percent(self.vocabulary.word_error_rate([x.lower() for x in texts], self.references))

    def error_of_closest(self, lists: list[list[str]]) -> Figure:
        def closest(texts: list[str], said: str) -> str:
            return min(texts, key=lambda text: self.vocabulary.word_error_rate(text.lower(), said))

        return self.error(list(map(closest, lists, self.references)))

    def chunks(self) -> np.ndarray:
        """All the clips end to end, as `[steps, frames, V]`."""
        frames, joined = round(CHUNK_SECONDS / self.seconds_per_frame), np.concatenate(self.clips)
        return joined[: len(joined) // frames * frames].reshape(-1, frames, joined.shape[1])


@table(
    "Speech",
    SEARCHES,
    ["ctc-beam-decoder", "pyctcdecode", "kenlm"],
    [Target("Speed-up", at_least=4)],
)
def lists(case: tuple[str, int]) -> Row:
    name, width = case
    speech = Speech(name)
    decode = speech.decoder(beam_width=width).decode
    ours = {
        "jax_ctc": speech.reader(beam_width=width),
        "Clip by clip": peers.each_clip(lambda clip: decode(clip).text, speech.clips),
        "With timed words": lambda: [len(x.words) for x in decode(speech.clips)],
    }
    theirs = {}
    for package in "ctc-beam-decoder", "pyctcdecode":
        peer = peers.ctcdecoder(package.replace("-", "_"), speech.vocabulary, speech.arpa)
        theirs[package] = peers.each_clip(peer.decode, speech.clips, beam_width=width)
    readers = {"jax_ctc": ours["jax_ctc"], **theirs}
    return {
        "Audio": Figure(sum(map(len, speech.clips)) * speech.seconds_per_frame, "s"),
        **compare(ours, theirs),
        **{f"Error, {who}": speech.error(read()) for who, read in readers.items()},
    }


@table("Speech", PROMPTS)
def models(name: str) -> Row:
    """Word error with no language model, and with a poor one."""
    speech = Speech(name)
    small = NgramModel.from_arpa(data_folder() / "speech.arpa", speech.vocabulary)
    readers = {
        "Greedy": speech.reader(lm=None, beam_width=1, token_threshold=0),
        "No model": speech.reader(lm=None),
        "Small model": speech.reader(lm=small),
        "Small model, `lm_weight=0.25`": speech.reader(lm=small, lm_weight=0.25),
    }
    return {column: speech.error(read()) for column, read in readers.items()}


def beside_ctc_beam_decoder(ours: Call, theirs: Call, error: Callable[[Any], Figure]) -> Row:
    times = compare({"jax_ctc": ours}, {"ctc-beam-decoder": theirs})
    return {**times, "Error, jax_ctc": error(ours()), "Error, ctc-beam-decoder": error(theirs())}


@table("Speech", SEARCHES, ["ctc-beam-decoder"], [Target("Speed-up", at_least=4)])
def hotwords(case: tuple[str, int]) -> Row:
    name, width = case
    speech, options = Speech(name), {"beam_width": width, "hotwords": HOTWORDS}
    peer = peers.ctcdecoder("ctc_beam_decoder", speech.vocabulary, speech.arpa)
    theirs = peers.each_clip(peer.decode, speech.clips, **options)
    return beside_ctc_beam_decoder(speech.reader(**options), theirs, speech.error)


@table("Speech", SEARCHES, ["ctc-beam-decoder"], [Target("Speed-up", at_least=2)])
def ten_best(case: tuple[str, int]) -> Row:
    name, width = case
    speech = Speech(name)
    decode = speech.decoder(beam_width=width, num_hypotheses=10).decode
    peer = peers.ctcdecoder("ctc_beam_decoder", speech.vocabulary, speech.arpa)

    def ours() -> list[list[str]]:
        return [[x.text for x in (best, *best.alternatives)] for best in decode(speech.clips)]

    def theirs() -> list[list[str]]:
        beams = (peer.decode_beams(clip, beam_width=width)[:10] for clip in speech.clips)
        return [[text for text, *_ in ten] for ten in beams]

    return beside_ctc_beam_decoder(ours, theirs, speech.error_of_closest)


@table("Speech", PROMPTS, targets=[Target("Ten new phrases", at_most=1)])
def many_hotwords(name: str) -> Row:
    """The time of long lists over that of none, and what a request's own phrases add to it."""
    speech = Speech(name)
    words = sorted({word for text in speech.references for word in text.split() if len(word) > 4})
    phrases = [" ".join(text.split()[:3]) for text in speech.references if len(text.split()) >= 3]
    decoder, rng = speech.decoder(), np.random.default_rng(0)
    requests = itertools.cycle(rng.choice(words, (10_000, 10)).tolist())
    times = time_calls(
        {
            "none": speech.reader(),
            "200 words": speech.reader(hotwords=words[:200]),
            "32 phrases of three words": speech.reader(hotwords=sorted(set(phrases))[:32]),
            "request": lambda: decoder.stream(hotwords=next(requests)),
        }
    )
    none, request = times.pop("none"), times.pop("request")
    return {**{key: ratio(time, none) for key, time in times.items()}, "Ten new phrases": request}


@table("`pause`", {"None": None, "1 s": 1, "0.5 s": 0.5, "0.25 s": 0.25})
def pauses(pause: float | None) -> Row:
    """Each clip is followed by five seconds of its own clearest silence."""
    row: Row = {}
    for title, name in PROMPTS.items():
        speech = Speech(name)
        blank, frames = speech.vocabulary.blank_id, round(5 / speech.seconds_per_frame)
        clips = [np.concatenate([x, x[[x[:, blank].argmax()] * frames]]) for x in speech.clips]
        decoder = speech.decoder(pause=pause, seconds_per_frame=speech.seconds_per_frame)
        so_far = [decoder.stream().push(clip) for clip in clips]
        row[f"{title}, error"] = speech.error([x.text for x in decoder.decode(clips)])
        row[f"{title}, not final"] = sum(x.final_text != x.text for x in so_far)
    return row


@table("Speech", PROMPTS, targets=[Target("`push`, reading `text`", at_most=80)])
def streams(name: str) -> Row:
    """Each stream starts at its own place in the speech, so that they share no cached look-ups."""
    speech = Speech(name)
    chunks, decoder = speech.chunks(), speech.decoder()
    places = (37 * np.arange(STREAMS) + np.arange(32)[:, None]) % len(chunks)

    def batched() -> Call:
        state, batches = (
            BeamState.start(STREAMS),
            itertools.cycle(jax.device_put([*chunks[places]])),
        )

        def call() -> Any:
            nonlocal state
            state, *results = beam_search_step(state, next(batches), lm=speech.lm)
            return results

        return call

    def pushed(field: str, streams: list[Any], places: np.ndarray) -> Call:
        steps = itertools.cycle(places.tolist())

        def call() -> None:
            for stream, place in zip(streams, next(steps), strict=True):
                getattr(stream.push(chunks[place]), field)

        return call

    hour_old = decoder.stream()
    hour_old.push(np.resize(chunks, (round(3600 / speech.seconds_per_frame), chunks.shape[-1])))
    in_order = np.arange(32 * STREAMS).reshape(-1, STREAMS) % len(chunks)
    calls = {
        "`beam_search_step`": batched(),
        "`push`, reading `text`": pushed("text", [decoder.stream() for _ in places.T], places),
        "`push`, reading `words`": pushed("words", [decoder.stream() for _ in places.T], places),
        "`text`, after an hour": pushed("text", [hour_old] * STREAMS, in_order),
    }
    return {key: time.scaled(1e3 / STREAMS, "µs") for key, time in time_calls(calls).items()}
