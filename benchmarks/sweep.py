"""Times every public function on tiny inputs, and shows how its time and memory grow.

python benchmarks/sweep.py [name ...]

The name "host" stands for the functions that run outside `jit`.
"""

import functools
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
from harness import milliseconds, print_header, print_machine, print_row, seconds, temporary_bytes
from workloads import random_batch

import jax_ctc
from jax_ctc import compat

# B, T, U, V. The last three are each ten times the usual job.
TINY, USUAL = (2, 12, 3, 11), (12, 310, 57, 141)
LARGER = {"10 B": (120, 310, 57, 141), "10 T": (12, 3100, 57, 141), "10 V": (12, 310, 57, 1410)}


def make_vocabulary(classes):
    return jax_ctc.Vocabulary(["-", "|", *(chr(0xAC00 + label) for label in range(2, classes))])


def random_words(classes):
    letters = np.random.default_rng(0).choice(make_vocabulary(classes).tokens[2:], (200, 4))
    return sorted(set(map("".join, letters)))


def text_models(classes):
    """A model of 200 random words, ten of which are hotwords."""
    vocabulary, words = make_vocabulary(classes), random_words(classes)
    lines = ["\\data\\", f"ngram 1={len(words)}", "\\1-grams:", *(f"-2.3 {w}" for w in words)]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "words.arpa")).write_text("\n".join([*lines, "\\end\\"]), "utf-8")
        lm = jax_ctc.NgramModel.from_arpa(path, vocabulary)
    return lm, jax_ctc.Hotwords.from_phrases(words[:10], vocabulary)


@functools.cache
def cases(shape):
    """By name, a function, its arguments, and whether to differentiate it."""
    logits, labels, frames, counts = batch = random_batch(*shape, ragged=True)
    _, length, width, classes = shape
    time_major = np.ascontiguousarray(logits.swapaxes(0, 1))
    used = np.arange(width) < counts[:, None]
    paddings = [1 - x.astype("f") for x in (np.arange(length) < frames[:, None], used)]
    sparse = compat.tensorflow.SparseTensor(np.argwhere(used), labels[used] - 1, labels.shape)
    lm, hotwords = text_models(classes)
    path = logits.argmax(-1).astype(np.int32)
    features, kernel = logits[..., :8].repeat(8, -1), np.ones((64, classes), "f") / 64
    vocabulary = make_vocabulary(classes)
    graph = jax_ctc.LabelGraph.from_labels(labels, counts, bypass_weight=-2.0)
    phrases = jax_ctc.LabelGraph.from_phrases(random_words(classes)[:20], vocabulary)
    scorer = jax_ctc.PrefixScorer.start(logits, frames, beam_width=5)
    candidates = np.resize(labels, (len(labels), 5, 7))
    targets = np.float32(labels * used)
    return {
        "ctc_loss": (jax_ctc.ctc_loss, batch, True),
        "ctc_loss, delay penalty": (
            functools.partial(jax_ctc.ctc_loss, delay_penalty=0.01),
            batch,
            True,
        ),
        "ctc_posteriors": (jax_ctc.ctc_posteriors, batch, False),
        "linear_ctc_loss": (jax_ctc.linear_ctc_loss, (features, kernel, None, *batch[1:]), True),
        "forced_align": (jax_ctc.forced_align, batch, False),
        "greedy_decode": (jax_ctc.greedy_decode, (logits, frames), False),
        "beam_search": (jax_ctc.beam_search, (logits, frames), False),
        "beam_search, model and hotwords": (
            lambda x, n, lm, hot: jax_ctc.beam_search(x, n, lm=lm, hotwords=hot),
            (logits, frames, lm, hotwords),
            False,
        ),
        "beam_search_step": (
            jax_ctc.beam_search_step,
            (jax_ctc.BeamState.start(frames.shape), logits, frames),
            False,
        ),
        "LabelGraph.from_labels": (
            functools.partial(jax_ctc.LabelGraph.from_labels, bypass_weight=-2.0),
            (labels, counts),
            False,
        ),
        "graph_loss": (jax_ctc.graph_loss, (logits, graph, frames), True),
        "graph_decode": (jax_ctc.graph_decode, (logits, phrases, frames), False),
        "PrefixScorer.start": (
            functools.partial(jax_ctc.PrefixScorer.start, beam_width=5),
            (logits, frames),
            False,
        ),
        "PrefixScorer.score": (jax_ctc.PrefixScorer.score, (scorer, candidates), False),
        "PrefixScorer.extend": (
            jax_ctc.PrefixScorer.extend,
            (scorer, candidates[..., 0] % 5, candidates[..., 1]),
            False,
        ),
        "Vocabulary.word_ids": (vocabulary.word_ids, (path.clip(1), frames), False),
        "NgramModel.score": (jax_ctc.NgramModel.score, (lm, labels, counts), False),
        "edit_distance": (jax_ctc.edit_distance, (path, labels, frames, counts), False),
        "sequence_conv": (
            lambda *args: jax_ctc.sequence_conv(*args)[0],
            (logits, np.ones((3, classes, 32), "f"), frames),
            True,
        ),
        "optax.ctc_loss": (compat.optax.ctc_loss, (logits, paddings[0], labels, paddings[1]), True),
        "torch.ctc_loss": (compat.torch.ctc_loss, (time_major, *batch[1:]), True),
        "mxnet.ctc_loss": (
            lambda *args: compat.mxnet.ctc_loss(*args, True, True),
            (time_major, *batch[1:]),
            True,
        ),
        "paddle.warpctc": (
            lambda x, rows, *lengths: compat.paddle.warpctc(x, rows, 0, False, *lengths),
            (time_major, *batch[1:]),
            True,
        ),
        "warpctc.ctc": (
            lambda *args: compat.warpctc.ctc(*args, max_label_length=width),
            (time_major, labels[used], counts, frames),
            True,
        ),
        "tensorflow.ctc_loss": (
            lambda x, lengths: compat.tensorflow.ctc_loss(sparse, x, lengths),
            (time_major, frames),
            True,
        ),
        "tensorflow.nn.ctc_loss": (
            lambda x, rows, t, u: compat.tensorflow.nn.ctc_loss(rows, x, u, t),
            (time_major, *batch[1:]),
            True,
        ),
        "paddle.ctc_loss": (compat.paddle.ctc_loss, (time_major, *batch[1:]), True),
        "keras.ctc": (lambda x, rows: compat.keras.ctc(rows, x), (logits, targets), True),
        "keras.ctc_decode": (compat.keras.ctc_decode, (logits, frames), False),
        "mxnet.CTCLoss": (compat.mxnet.CTCLoss(), (logits, labels - 1, frames, counts), True),
        "paddle.sequence_conv": (
            lambda x, offsets, weights: (
                compat.paddle.sequence_conv(
                    compat.paddle.LoDTensor(x, offsets), None, weights, 3
                ).data
            ),
            (logits[paddings[0] == 0], np.cumsum([0, *frames]), np.ones((3 * classes, 32), "f")),
            True,
        ),
        "paddle.ctc_align": (compat.paddle.ctc_align, (path, frames), False),
        **{
            f"tensorflow.{name}": (getattr(compat.tensorflow, name), (time_major, frames), False)
            for name in ("ctc_greedy_decoder", "ctc_beam_search_decoder")
        },
    }


def prepare(shape, name):
    function, args, differentiate = cases(shape)[name]
    step = jax.value_and_grad(lambda *args: function(*args).sum()) if differentiate else function
    return function, step, jax.device_put(args)


def jitted_seconds(step, args):
    compiled = jax.jit(step)
    return seconds(lambda: compiled(*args), budget=0.05)


def host_seconds(shape):
    logits, labels, frames, _ = random_batch(*shape, ragged=True)
    vocabulary = make_vocabulary(shape[-1])
    best = jax.device_get(jax_ctc.greedy_decode(logits, frames))
    texts = vocabulary.decode(best)
    arguments = {
        "encode": [texts],
        "decode": [best],
        "words": [best],
        "word_error_rate": [best, texts[::-1]],
        "character_error_rate": [best, texts[::-1]],
    }
    calls = {
        f"Vocabulary.{name}": functools.partial(getattr(vocabulary, name), *a)
        for name, a in arguments.items()
    }
    decoder = jax_ctc.Decoder(vocabulary)
    calls["Decoder.decode"] = lambda: decoder.decode(logits, frames)
    calls["Stream.push"] = lambda: list(map(decoder.stream().push, logits))
    pairs = list(zip(logits, vocabulary.decode(labels), strict=True))
    calls["align_text"] = lambda: [jax_ctc.align_text(x, [text], vocabulary) for x, text in pairs]
    return {name: seconds(call, 0.05) for name, call in calls.items()}


if __name__ == "__main__":
    print_machine()
    names = sys.argv[1:] or ["host", *cases(TINY)]
    if "host" in names:
        names.remove("host")
        print_header("On the host", "Function", "Tiny ms", "Usual ms", *LARGER)
        tiny, usual, *larger = map(host_seconds, (TINY, USUAL, *LARGER.values()))
        for name, time in usual.items():
            ratios = [f"{times[name] / time:.1f}x" for times in larger]
            print_row(f"`{name}`", milliseconds(tiny[name]), milliseconds(time), *ratios)

    growths = [f"{label}: time, memory" for label in LARGER]
    print_header("Sweep", "Function", "Tiny, eager ms", "Tiny ms", "Usual ms", "MB", *growths)
    for name in names:
        function, step, args = prepare(TINY, name)
        times = [seconds(lambda f=function, a=args: f(*a), 0.05), jitted_seconds(step, args)]
        costs = []
        for shape in (USUAL, *LARGER.values()):
            _, step, args = prepare(shape, name)
            costs.append((jitted_seconds(step, args), temporary_bytes(step, *args)))
        (time, memory), *larger = costs
        ratios = [f"{t / time:.1f}x, {max(m, 1) / max(memory, 1):.1f}x" for t, m in larger]
        print_row(f"`{name}`", *map(milliseconds, (*times, time)), f"{memory / 1e6:.2f}", *ratios)
