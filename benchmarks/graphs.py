"""`graph_loss` beside PyTorch's plain loss, and `graph_decode` on rows and on lists of phrases."""

from typing import Any

import jax
import numpy as np

from benchmarks import peers
from benchmarks.figures import Figure, Row, ratio
from benchmarks.harness import Target, compare, jitted, table, time_calls, with_gradient
from benchmarks.inputs import PROMPTS, prompts, random_batch
from benchmarks.shapes import Shape, named
from jax_ctc import LabelGraph, ctc_loss, forced_align, graph_decode, graph_loss

ROWS = named("sentences", "sentences in pieces", "ocr", "single", "odd V", "long sentences")
WILDCARDS = {"bypass_weight": -4.0, "insertion_weight": -4.0}
CLIPS = 32
PHRASES = 10_000


def loss_of_rows(logits: Any, labels: Any, frames: Any, counts: Any, **arcs: Any) -> Any:
    graph = LabelGraph.from_labels(labels, counts, **arcs)
    return graph_loss(logits, graph, frames, backend="native")


@table(
    "Workload",
    ROWS,
    ["torch"],
    [Target("Over PyTorch", at_least=8, rows=["sentences", "sentences in pieces"])],
)
def rows(shape: Shape) -> Row:
    batch = random_batch(shape)
    ours = {
        "`graph_loss`": jitted(with_gradient(loss_of_rows), *batch),
        "With wildcards": jitted(with_gradient(loss_of_rows, **WILDCARDS), *batch),
        "`graph_decode`": jitted(graph_decode, batch.logits, LabelGraph.from_labels(batch.labels)),
        "ctc_loss": jitted(with_gradient(ctc_loss), *batch),
        "forced_align": jitted(forced_align, *batch),
    }
    times = compare(ours, {"PyTorch": peers.torch_loss(batch)})
    return {
        **shape.column(),
        "`graph_loss`": times["`graph_loss`"],
        "With wildcards": times["With wildcards"],
        "Over PyTorch": times["Speed-up"],
        "Over `ctc_loss`": ratio(times["ctc_loss"], times["`graph_loss`"]),
        "`graph_decode`": times["`graph_decode`"],
        "Over `forced_align`": ratio(times["forced_align"], times["`graph_decode`"]),
    }


@table("Speech", PROMPTS, targets=[Target("One clip", 100), Target("A batch", 100)])
def phrases(name: str) -> Row:
    """The list holds every transcript, and random phrases of two to four of their words."""
    speech, rng = prompts(name), np.random.default_rng(1)
    words = sorted({word for text in speech.transcripts for word in text.split()})
    texts = dict.fromkeys(speech.transcripts)
    while len(texts) < PHRASES:
        texts[" ".join(rng.choice(words, rng.integers(2, 5)))] = None

    def build() -> LabelGraph:
        return LabelGraph.from_phrases(list(texts), speech.vocabulary)

    graph, clips = jax.device_put(build()), speech.clips[:CLIPS]
    lengths = np.array([len(clip) for clip in clips], np.int32)
    logits = np.stack([np.pad(x, ((0, lengths.max() - len(x)), (0, 0))) for x in clips])
    typical = sorted(clips, key=len)[CLIPS // 2]
    calls = {
        "One clip": jitted(graph_decode, typical, graph),
        "A batch": jitted(graph_decode, logits, graph, lengths),
        "Not in the list": jitted(graph_decode, typical[::-1], graph),
    }
    found = speech.vocabulary.decode(calls["A batch"]())
    row: Row = {
        "Building": time_calls({"build": build})["build"].scaled(1e-3, "s"),
        "Right": f"{sum(map(str.__eq__, found, speech.transcripts))} of {CLIPS}",
    }
    for column, time in time_calls(calls).items():
        frames = lengths.sum() if column == "A batch" else len(typical)
        row[column] = Figure(1e3 * frames * speech.seconds_per_frame / time.value, "x", time.spread)
    return row
