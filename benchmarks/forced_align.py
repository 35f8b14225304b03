"""Forced alignment beside torchaudio's, or beside our plain-JAX `lax.scan` if it is not installed.

Both sides start from logits or, in the "no softmax" columns, take scores as given.
torchaudio takes one clip at a time and returns only the path and its frame scores; `forced_align`
also finds each label's frames and confidence.
"""

import argparse
import functools
import importlib.util
import resource

import harness
import jax
import numpy as np

from jax_ctc import forced_align

BATCHES = {  # B, T, U, V
    "short": (64, 150, 40, 28),
    "ocr": (512, 64, 16, 96),
    "characters": (32, 800, 250, 32),
    "subwords": (64, 400, 100, 1024),
    "large-vocabulary": (16, 400, 80, 16384),
}
CLIPS = {
    "10 seconds": (1, 500, 100, 32),
    "1 minute": (1, 3000, 850, 32),
    "5 minutes": (1, 15000, 4200, 32),
    "10 minutes, subwords": (1, 15000, 2200, 1024),
}
HOUR = (1, 180_000, 50_000, 32)
HAS_TORCHAUDIO = importlib.util.find_spec("torchaudio") is not None


def speech_like(batch, frames, width, classes):
    """Noise, with each label and the blanks between standing out as a trained model's do."""
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((batch, frames, classes), np.float32)
    labels = rng.integers(1, classes, (batch, width), np.int32)
    for row, row_labels in zip(logits, labels, strict=True):
        path = np.zeros(frames, int)
        path[2 * np.sort(rng.choice(frames // 2, width, replace=False))] = row_labels
        row[np.arange(frames), path] += 4
    return logits, labels, np.full(batch, frames, np.int32), np.full(batch, width, np.int32)


def torchaudio_calls(logits, labels, logit_lengths, label_lengths):
    """From logits, and from log-probabilities that are already there."""
    import torch
    import torchaudio

    logits, labels = torch.from_numpy(logits), torch.from_numpy(labels)
    rows = list(enumerate(zip(logit_lengths, label_lengths, strict=True)))

    def align(log_probs):
        return [
            torchaudio.functional.forced_align(log_probs(b, frames), labels[b : b + 1, :count])[0]
            for b, (frames, count) in rows
        ]

    ready = logits.log_softmax(-1)
    return (
        lambda: align(lambda b, frames: logits[b : b + 1, :frames].log_softmax(-1)),
        lambda: align(lambda b, frames: ready[b : b + 1, :frames]),
    )


def compare(name, inputs, budget):
    """Prints a row of the table, and returns the speed-up from logits."""
    arrays = jax.device_put(inputs)

    def jitted(**options):
        return functools.partial(jax.jit(functools.partial(forced_align, **options)), *arrays)

    calls = [jitted(), functools.partial(forced_align, *arrays), jitted(backend="jax")]
    ours, eager, plain = (harness.seconds(call, budget) for call in calls)
    peer, peer_cells = plain, []
    if HAS_TORCHAUDIO:
        from_logits, from_log_probs = torchaudio_calls(*inputs)
        as_given, peer, peer_as_given = (
            harness.seconds(call, budget)
            for call in (jitted(normalize=False), from_logits, from_log_probs)
        )
        path = np.asarray(forced_align(*arrays).path)
        same = path[path >= 0] == np.concatenate([row[0] for row in from_logits()])
        times = map(harness.milliseconds, (peer, as_given, peer_as_given))
        peer_cells = [*times, f"{peer_as_given / as_given:.1f}x", f"{same.mean():.2%}"]
    (batch, frames, classes), width = inputs[0].shape, inputs[1].shape[1]
    times = map(harness.milliseconds, (ours, eager, plain))
    shape = f"{batch}, {frames}, {width}, {classes}"
    harness.print_row(name, shape, *times, *peer_cells[:1], f"{peer / ours:.1f}x", *peer_cells[1:])
    return peer / ours


def table(title, workloads, budget):
    columns = ["Workload", "B, T, U, V", "jit", "Eager", "Plain JAX", "Speed-up"]
    if HAS_TORCHAUDIO:
        columns.insert(-1, "torchaudio")
        columns += ["jit, no softmax", "torchaudio, no softmax", "Speed-up", "Same frames"]
    harness.print_header(f"{title}, in milliseconds", *columns)
    return {name: compare(name, inputs, budget) for name, inputs in workloads}


def generated(shapes):
    return ((name, speech_like(*shape)) for name, shape in shapes.items())


def batches(budget):
    def workloads():
        if speech := harness.speech():
            names = "logits", "labels", "logit_lengths", "label_lengths"
            yield "wav2vec2 on speech", tuple(speech[name] for name in names)
        yield from generated(BATCHES)

    speed_ups = table("Batches", workloads(), budget)
    harness.print_target("Speed-up on characters", speed_ups["characters"], 10)
    harness.print_target("Least speed-up on a batch", min(speed_ups.values()), 10)


def clips(budget):
    speed_ups = table("One clip", generated(CLIPS), budget)
    harness.print_target("Speed-up on five minutes", speed_ups["5 minutes"], 5)


def hour(budget):
    def peak_bytes():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    arrays = jax.device_put(speech_like(*HOUR))
    compiled = jax.jit(forced_align).lower(*arrays).compile()
    elapsed = harness.seconds(lambda: compiled(*arrays), budget=budget)
    harness.print_target("Seconds for an hour", elapsed, 15, at_most=True)
    harness.print_target("Peak GB of the whole process", peak_bytes() / 1e9, 1, at_most=True)


if __name__ == "__main__":
    parts = {"hour": hour, "batches": batches, "clips": clips}  # First, for a clean memory peak.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--budget", type=float, default=0.3, help="seconds for each timing")
    args = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    harness.print_machine(*(["torch", "torchaudio"] if HAS_TORCHAUDIO else []))
    for name, part in parts.items():
        if args.only in (None, name):
            part(args.budget)
