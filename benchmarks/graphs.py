"""Times graph_loss beside PyTorch's ctc_loss, and graph_decode, on JAX's default device.

python benchmarks/graphs.py [loss] [decode] [phrases]

It needs only JAX and PyTorch. With JAX_CTC_TEST_DATA, phrases are also decoded from real speech.
"""

import argparse
import functools
import os
import string
import sys
import time
from pathlib import Path

import jax
import numpy as np
import torch
from harness import milliseconds, print_header, print_machine, print_row, print_target, seconds
from workloads import random_batch

import jax_ctc
from jax_ctc import LabelGraph

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from recordings import Prompts

ON_GPU = jax.default_backend() == "gpu"
# B, T, U, V. The first two have targets.
ROWS = [
    (16, 400, 80, 500),
    (32, 400, 100, 32),
    (64, 150, 40, 28),
    (512, 64, 16, 96),
    (1, 500, 100, 32),
    (24, 333, 47, 1025),
    (4, 2000, 700, 32),
]
FLAWS = {"bypass_weight": -4.0, "insertion_weight": -4.0}


def jax_seconds(function, *arguments):
    return seconds(functools.partial(jax.jit(function), *jax.device_put(arguments)))


def torch_seconds(logits, labels, logit_lengths, label_lengths):
    device = "cuda" if ON_GPU else "cpu"
    logits = torch.from_numpy(logits.swapaxes(0, 1).copy()).to(device).requires_grad_()
    labels = torch.from_numpy(labels).to(device, torch.long)
    lengths = torch.from_numpy(logit_lengths), torch.from_numpy(label_lengths)

    def call():
        loss = torch.nn.functional.ctc_loss(
            logits.log_softmax(-1), labels, *lengths, reduction="sum"
        )
        torch.autograd.grad(loss, logits)
        if ON_GPU:
            torch.cuda.synchronize()

    return seconds(call)


def linear_loss(*batch):
    return jax_ctc.ctc_loss(*batch).sum()


def loss_of_rows(logits, labels, logit_lengths, label_lengths, **arcs):
    graph = LabelGraph.from_labels(labels, label_lengths, **arcs)
    return jax_ctc.graph_loss(logits, graph, logit_lengths, backend="native").sum()


def time_loss():
    columns = "graph_loss", "PyTorch", "Speed-up", "With wildcard arcs", "ctc_loss"
    print_header("Value and gradient, building the graph included (ms)", "B, T, U, V", *columns)
    speed_ups = []
    for shape in ROWS:
        batch = random_batch(*shape)
        ours, flawed, linear = (
            jax_seconds(jax.value_and_grad(loss), *batch)
            for loss in (loss_of_rows, functools.partial(loss_of_rows, **FLAWS), linear_loss)
        )
        theirs = torch_seconds(*batch)
        speed_ups.append(theirs / ours)
        cells = *map(milliseconds, (ours, theirs)), f"{theirs / ours:.1f}x"
        print_row(str(shape)[1:-1], *cells, *map(milliseconds, (flawed, linear)))
    if not ON_GPU:
        print_target("Least speed-up on the first two", min(speed_ups[:2]), 8)


def time_decode():
    print_header("The best path of label rows (ms)", "B, T, U, V", "graph_decode", "forced_align")
    for shape in ROWS:
        logits, labels, *_ = random_batch(*shape)
        ours = jax_seconds(jax_ctc.graph_decode, logits, LabelGraph.from_labels(labels))
        linear = jax_seconds(jax_ctc.forced_align, logits, labels)
        print_row(str(shape)[1:-1], *map(milliseconds, (ours, linear)))


def made_up_speech():
    """Clips of 3 s that each say a phrase, with a wrong letter about one time in thirty."""
    rng = np.random.default_rng(0)
    vocabulary = jax_ctc.Vocabulary("_|" + string.ascii_lowercase)
    words = ["".join(rng.choice(vocabulary.tokens[2:], rng.integers(3, 9))) for _ in range(3000)]
    texts = [" ".join(rng.choice(words, 3)) for _ in range(32)]
    logits = 2.5 * rng.standard_normal((len(texts), 150, len(vocabulary)), np.float32)
    for clip, text in zip(logits, texts, strict=True):
        path, labels = np.zeros(150, int), vocabulary.encode(text)
        path[5 : 5 + 5 * len(labels) : 5] = labels
        clip[range(150), path] += 10
    return vocabulary, list(logits), texts, words, 0.02


def real_speech(name):
    prompts = Prompts(name)
    words = sorted({word for text in prompts.transcripts for word in text.split()})
    return prompts.vocabulary, prompts.clips, prompts.transcripts, words, prompts.seconds_per_frame


def time_phrases():
    cases = {"Made-up letters": made_up_speech}
    if "JAX_CTC_TEST_DATA" in os.environ:
        cases["wav2vec2, letters"] = functools.partial(real_speech, "characters")
        cases["Parakeet, pieces"] = functools.partial(real_speech, "pieces")
    columns = "Arcs", "Building (s)", "Right", "One clip", "Batch", "One clip, not in the list"
    print_header("10,000 phrases, exact (times faster than real time)", "Speech", *columns)
    slowest = np.inf
    for name, load in cases.items():
        vocabulary, clips, texts, words, seconds_per_frame = load()
        rng = np.random.default_rng(1)
        phrases = dict.fromkeys(texts)
        while len(phrases) < 10_000:
            phrases[" ".join(rng.choice(words, rng.integers(2, 5)))] = None
        start = time.perf_counter()
        graph = jax.device_put(LabelGraph.from_phrases(list(phrases), vocabulary))
        building = time.perf_counter() - start

        lengths = np.int32([len(clip) for clip in clips[:32]])
        logits = np.stack([np.pad(x, ((0, lengths.max() - len(x)), (0, 0))) for x in clips[:32]])
        decode = functools.partial(jax_ctc.graph_decode, blank_id=vocabulary.blank_id)
        found = vocabulary.decode(decode(logits, graph, lengths))
        right = sum(map(str.__eq__, found, texts))
        typical = clips[np.argsort(lengths)[len(lengths) // 2]]
        speeds = [
            frames * seconds_per_frame / jax_seconds(decode, *arguments)
            for frames, arguments in [
                (len(typical), (typical, graph)),
                (lengths.sum(), (logits, graph, lengths)),
                (len(typical), (typical[::-1], graph)),
            ]
        ]
        slowest = min(slowest, *speeds[:2])
        cells = f"{graph.labels.size:,}", f"{building:.1f}", f"{right} of {len(lengths)}"
        print_row(name, *cells, *(f"{speed:,.0f}" for speed in speeds))
    print_target("Slowest on speech that is in the list", slowest, 100)


def main():
    tables = {"loss": time_loss, "decode": time_decode, "phrases": time_phrases}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    print_machine("torch")
    for table in parser.parse_args().tables:
        tables[table]()


if __name__ == "__main__":
    main()
