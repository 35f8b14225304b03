"""Aligns flawed transcripts of real speech, beside forced_align and ctc-segmentation.

python benchmarks/align_text.py [flaws] [short] [hour]

It needs JAX_CTC_TEST_DATA. ctc-segmentation is left out unless it is installed.
"""

import argparse
import importlib.util
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
from harness import print_header, print_machine, print_row, print_target

import jax_ctc

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from recordings import FLAWS, Prompts

MODELS = {"characters": "wav2vec2, letters", "pieces": "Parakeet, pieces"}
CASES = {"None": (), **{flaw.capitalize(): (flaw,) for flaw in FLAWS}, "All three": FLAWS}
CASES["Those, and replaced"] = (*FLAWS, "replaced")


def ours(prompts, recording):
    return jax_ctc.align_text(
        *recording[:2], prompts.vocabulary, seconds_per_frame=prompts.seconds_per_frame
    )


def normalised(prompts, recording):
    """The peers cannot take written text, so they get it with its numbers spelled out."""
    return list(map(dict(zip(prompts.written, prompts.transcripts, strict=True)).get, recording[1]))


def forced_align(prompts, recording):
    vocabulary, texts = prompts.vocabulary, normalised(prompts, recording)
    labels = vocabulary.encode(" ".join(texts))
    alignment = jax_ctc.forced_align(recording.logits, labels, blank_id=vocabulary.blank_id)
    words = iter(vocabulary.words(alignment, seconds_per_frame=prompts.seconds_per_frame))
    found = [(text, [next(words) for _ in text.split()]) for text in texts]
    return [SimpleNamespace(text=text, start=x[0].start, end=x[-1].end) for text, x in found]


def ctc_segmentation(prompts, recording):
    import ctc_segmentation as peer

    vocabulary, texts = prompts.vocabulary, normalised(prompts, recording)
    config = peer.CtcSegmentationParameters(
        char_list=list(vocabulary.tokens),
        blank=vocabulary.blank_id,
        index_duration=prompts.seconds_per_frame,
    )
    truth, begins = peer.prepare_token_list(config, list(map(vocabulary.encode, texts)))
    log_probs = np.array(jax.nn.log_softmax(recording.logits.astype(np.float32)))
    timings, probabilities, _ = peer.ctc_segmentation(config, log_probs, truth)
    found = peer.determine_utterance_segments(config, begins, probabilities, timings, texts)
    return [
        SimpleNamespace(text=t, start=x[0], end=x[1]) for t, x in zip(texts, found, strict=True)
    ]


def time_flaws(seeds):
    peers = [forced_align, ctc_segmentation][
        : 1 + bool(importlib.util.find_spec("ctc_segmentation"))
    ]
    columns = "Worst (s)", "Lost", "Invented", *(f"{peer.__name__}, worst (s)" for peer in peers)
    print_header("Sentences' starts and ends", "Model", "Flaws", "Sentences", *columns)
    for name, model in MODELS.items():
        prompts = Prompts(name)
        for case, flaws in CASES.items():
            recordings = [prompts.record(flaws, seed) for seed in seeds]
            errors = zip(*(x.errors(ours(prompts, x)) for x in recordings), strict=True)
            out, lost, invented = map(np.concatenate, errors)
            theirs = (max(recordings[0].errors(peer(prompts, recordings[0]))[0]) for peer in peers)
            cells = f"{out.max():.2f}", len(lost), len(invented), *(f"{x:.1f}" for x in theirs)
            print_row(model, case, sum(len(x.sentences) for x in recordings), *cells)


# What is said and what is written, in clips a to d and x, the one that is judged.
SCENES = {
    "Said": ("axb", "axb"),
    "Said, after untranscribed speech": ("abxc", "xc"),
    "Said, before an unread sentence": ("axc", "axbc"),
    "Unread": ("ac", "axc"),
    "Unread, beside untranscribed speech": ("abdc", "xc"),
}


def judge_short(seeds):
    print_header("Of 100 short sentences, those judged wrongly", "Model", *SCENES)
    for name, model in MODELS.items():
        prompts, rng = Prompts(name), np.random.default_rng(seeds[0])
        short = [clip for clip, text in enumerate(prompts.written) if len(text) < 60]
        wrong = dict.fromkeys(SCENES, 0)
        for judged in short[:100]:
            others = rng.choice([clip for clip in short if clip != judged], 4, replace=False)
            clips = dict(zip("xabcd", [judged, *others], strict=True))
            for scene, (said, written) in SCENES.items():
                logits = np.concatenate([prompts.with_pause(clips[x], 0.5) for x in said])
                text = [prompts.written[clips[x]] for x in written]
                found = jax_ctc.align_text(logits, text, prompts.vocabulary)[written.index("x")]
                wrong[scene] += (found.start is not None) != ("x" in said)
        print_row(model, *wrong.values())


def align_in_this_process(aligner, name, seconds):
    prompts = Prompts(name)
    recording = prompts.record(FLAWS, seconds=seconds)
    start = time.perf_counter()
    segments = aligner(prompts, recording)
    taken = time.perf_counter() - start
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return taken, gigabytes, *recording.errors(segments)


def time_hour(_):
    cases = [("align_text", ours, 3600), ("align_text", ours, 480)]
    if importlib.util.find_spec("ctc_segmentation"):
        cases.append(("ctc-segmentation", ctc_segmentation, 480))
    columns = "Minutes", "Seconds", "Process's peak (GB)", "Worst (s)", "Lost", "Invented"
    print_header("Speed, with all three flaws", "Model", "Aligner", *columns)
    hours = []
    for name, model in MODELS.items():
        for who, aligner, seconds in cases:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                job = pool.submit(align_in_this_process, aligner, name, seconds)
                taken, gigabytes, out, lost, invented = job.result()
            hours += [(taken, gigabytes)] * (seconds == 3600)
            figures = (f"{x:.2f}" for x in (taken, gigabytes, max(out)))
            print_row(model, who, seconds // 60, *figures, len(lost), len(invented))
    for name, measured, target in zip(("Seconds", "GB"), np.max(hours, 0), (10, 1), strict=True):
        print_target(f"{name} for an hour", measured, target, at_most=True)


if __name__ == "__main__":
    tables = {"flaws": time_flaws, "short": judge_short, "hour": time_hour}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    print_machine()
    for table in parser.parse_args().tables:
        tables[table](range(200, 205))
