"""`forced_align` beside torchaudio's."""

import numpy as np

from benchmarks import peers
from benchmarks.figures import Figure, Row, ratio
from benchmarks.harness import (
    Target,
    compare,
    in_new_process,
    jitted,
    milliseconds_of,
    peak_megabytes,
    table,
    time_calls,
)
from benchmarks.inputs import SPEECH, Batch, random_batch, speech_batch
from benchmarks.shapes import Shape, named
from jax_ctc import forced_align

BATCHES = named("warp-english", "ocr", "characters", "subwords", "large-vocabulary")
CLIPS = named("single", "one minute", "five minutes", "ten minutes, subwords")


def speech_like(shape: Shape) -> Batch:
    """Noise, with each label and the blanks between standing out as a trained model's do."""
    rng, batch = np.random.default_rng(0), random_batch(shape)
    for logits, labels in zip(batch.logits, batch.labels, strict=True):
        path = np.zeros(shape.frames, int)
        path[2 * np.sort(rng.choice(shape.frames // 2, shape.labels, replace=False))] = labels
        logits[np.arange(shape.frames), path] += 4
    return batch


@table(
    "Workload",
    SPEECH | BATCHES | CLIPS,
    ["torch", "torchaudio"],
    [
        Target("Speed-up", at_least=10, rows=BATCHES),
        Target("Speed-up", at_least=5, rows=["five minutes"]),
    ],
)
def paths(shape: Shape | None) -> Row:
    batch = speech_like(shape) if shape else speech_batch()
    ours = {
        "jax_ctc": jitted(forced_align, *batch),
        "Plain JAX": jitted(forced_align, *batch, backend="jax"),
        "ours as given": jitted(forced_align, *batch, normalize=False),
        "theirs as given": peers.torchaudio_aligner(batch, from_logits=False),
    }
    theirs = peers.torchaudio_aligner(batch)
    path = np.asarray(ours["jax_ctc"]().path)
    assert np.mean(path[path >= 0] == np.concatenate(theirs())) > 0.999
    times = compare(ours, {"torchaudio": theirs})
    as_given = ratio(times.pop("theirs as given"), times.pop("ours as given"))
    return {**batch.shape.column(), **times, "With no softmax": as_given}


def peak_of_aligning(shape: Shape) -> float:
    milliseconds_of(jitted(forced_align, *speech_like(shape)))
    return peak_megabytes()


@table(
    "Workload",
    named("one hour"),
    targets=[Target("jax_ctc", at_most=15_000), Target("Peak memory", at_most=1000)],
)
def hour(shape: Shape) -> Row:
    times = time_calls({"jax_ctc": jitted(forced_align, *speech_like(shape))})
    peak = Figure(in_new_process(peak_of_aligning, shape), "MB")
    return {**shape.column(), **times, "Peak memory": peak}
