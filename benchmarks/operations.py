"""Times greedy_decode, edit_distance and sequence_conv beside TensorFlow, rapidfuzz and PyTorch.

python benchmarks/operations.py [greedy | edits | conv ...]
"""

import functools
import sys

import jax
import numpy as np
from harness import milliseconds, print_header, print_machine, print_row, print_target
from harness import seconds as harness_seconds
from workloads import UNTUNED, WORKLOADS, random_batch, speech_batch

import jax_ctc
from jax_ctc._ops import edit_distance
from jax_ctc._ops import greedy_decode as _greedy_decode

seconds = functools.partial(harness_seconds, budget=0.2)

# B, length, classes, error rate. None makes the rows unrelated.
EDIT_WORKLOADS = {
    "one sentence": (1, 20, 5000, 0.1),
    "words": (1024, 20, 5000, 0.1),
    "characters": (256, 250, 30, 0.1),
    "characters, unrelated": (256, 250, 30, None),
    "paragraphs": (16, 2000, 30, 0.1),
    "paragraphs, unrelated": (16, 2000, 30, None),
    "one hour": (1, 50_000, 30, 0.1),
    "one hour, unrelated": (1, 50_000, 30, None),
}
# B, T, D, K, M, stride
CONV_WORKLOADS = {
    "one short row": (1, 100, 40, 3, 64, 1),
    "text": (64, 50, 128, 3, 128, 1),
    "filterbanks": (32, 200, 80, 5, 128, 1),
    "wide": (16, 500, 256, 3, 256, 1),
    "long window": (8, 1000, 80, 11, 32, 1),
    "subsampling": (16, 801, 80, 5, 144, 2),
}


def jit_and_eager(function, *arguments):
    arguments = jax.device_put(arguments)
    return [seconds(functools.partial(f, *arguments)) for f in (jax.jit(function), function)]


def greedy():
    import tensorflow as tf

    print_machine("tensorflow-cpu")
    columns = "jit", "eager", "plain JAX", "TensorFlow", "Speed-up"
    print_header("greedy_decode (ms)", "Workload", "B, T, V", *columns)
    batches = ((name, random_batch(*shape, True)) for name, shape in (WORKLOADS | UNTUNED).items())
    ratios = []
    for name, (logits, _, lengths, _) in (*speech_batch(), *batches):
        options = _greedy_decode.GreedyOptions(0, True)
        plain = functools.partial(_greedy_decode.decode, options=options, backend="jax")
        theirs = functools.partial(
            tf.nn.ctc_greedy_decoder,
            tf.constant(logits.swapaxes(0, 1)),
            tf.constant(lengths, tf.int32),
            blank_index=0,
        )
        times = jit_and_eager(jax_ctc.greedy_decode, logits, lengths)
        times += [seconds(functools.partial(plain, *jax.device_put((logits, lengths))))]
        times += [min(seconds(theirs), seconds(tf.function(theirs, autograph=False)))]
        ratios.append(times[-1] / times[0])
        shape = ", ".join(map(str, logits.shape))
        print_row(name, shape, *map(milliseconds, times), f"{ratios[-1]:.1f}x")
    print_target("Least speed-up", min(ratios), 2)


def transcripts(rows, length, classes, error_rate):
    """Hypotheses and references, with as many substitutions as insertions and as deletions."""
    rng = np.random.default_rng(0)
    hypotheses, references = rng.integers(1, classes, (2, rows, length), np.int32)
    if error_rate is not None:
        count = round(length * error_rate / 3)
        for row, reference in zip(hypotheses, references, strict=True):
            kept = np.delete(reference, rng.choice(length, count, replace=False))
            kept[rng.choice(len(kept), count, replace=False)] = row[:count]
            row[:] = np.insert(kept, rng.integers(0, len(kept), count), row[count : 2 * count])
    return hypotheses, references


def edits():
    from rapidfuzz.distance import Levenshtein
    from rapidfuzz.process import cpdist

    def peer_seconds(hypotheses, references):
        """rapidfuzz at its best: strings made beforehand, and edits listed but not counted."""
        pair = [["".join(map(chr, row)) for row in x.tolist()] for x in (references, hypotheses)]
        distances = functools.partial(cpdist, *pair, scorer=Levenshtein.distance)
        assert np.array_equal(distances(), jax_ctc.edit_distance(hypotheses, references).distance)
        return [
            seconds(lambda: len(list(map(Levenshtein.editops, *pair)))),
            min(seconds(functools.partial(distances, workers=n)) for n in (1, -1)),
        ]

    print_machine("rapidfuzz")
    columns = "jit", "eager", "plain JAX", "editops", "distance only", "Speed-up over each"
    print_header("edit_distance (ms)", "Workload", "B, length", *columns)
    ratios = []
    for name, shape in EDIT_WORKLOADS.items():
        hypotheses, references = transcripts(*shape)
        lengths = np.full(shape[0], shape[1], np.int32)
        times = jit_and_eager(jax_ctc.edit_distance, hypotheses, references, lengths, lengths)
        operands = jax.device_put((hypotheses, lengths, references, lengths))
        plain = functools.partial(edit_distance.count_edits, *operands, backend="jax")
        theirs = peer_seconds(hypotheses, references)
        ratios.append(theirs[0] / times[0])
        print_row(
            name,
            f"{shape[0]}, {shape[1]}",
            *map(milliseconds, times),
            milliseconds(seconds(plain)) if shape[1] <= 2000 else "not run",
            *map(milliseconds, theirs),
            ", ".join(f"{time / times[0]:.2g}x" for time in theirs),
        )
    print_target("Least speed-up over editops", min(ratios), 1)


def conv_seconds(rows, frames, features, size, channels, stride):
    """(jit, eager, XLA's bare convolution, conv1d, masked conv1d), without and with gradients."""
    import torch

    rng = np.random.default_rng(0)
    inputs, kernel, cotangent = (
        rng.standard_normal(shape, np.float32)
        for shape in [
            (rows, frames, features),
            (size, features, channels),
            (rows, -(-frames // stride), channels),
        ]
    )
    lengths = rng.integers(frames // 2, frames + 1, rows, np.int32)

    def value(inputs, kernel, lengths, _):
        return jax_ctc.sequence_conv(inputs, kernel, lengths, context_stride=stride)[0]

    def bare(inputs, kernel, *_):
        padding, layout = [(size // 2, size // 2)], ("NWC", "WIO", "NWC")
        return jax.lax.conv_general_dilated(inputs, kernel, [stride], padding, None, None, layout)

    def gradients(function, inputs, kernel, *rest):
        outputs, pullback = jax.vjp(lambda *floats: function(*floats, *rest), inputs, kernel)
        return outputs, pullback(rest[-1])

    x, weights, their_cotangent = (
        torch.tensor(array.copy(), requires_grad=True)
        for array in (inputs.swapaxes(1, 2), kernel.T, cotangent.swapaxes(1, 2))
    )
    counted = torch.tensor(np.arange(frames) < lengths[:, None, None])

    def theirs(gradient, masked):
        with torch.set_grad_enabled(gradient):
            outputs = torch.conv1d(x * counted if masked else x, weights, None, stride, size // 2)
            outputs = outputs * counted[..., ::stride] if masked else outputs
            if gradient:
                torch.autograd.grad(outputs, (x, weights), their_cotangent)

    for gradient in (False, True):
        ours, xla = (
            jit_and_eager(
                functools.partial(gradients, f) if gradient else f,
                inputs,
                kernel,
                lengths,
                cotangent,
            )
            for f in (value, bare)
        )
        peers = (functools.partial(theirs, gradient, mask) for mask in (False, True))
        yield [*ours, xla[0], *map(seconds, peers)]


def conv():
    print_machine("torch")
    columns = "jit", "eager", "bare XLA", "conv1d", "masked conv1d", "Speed-up over each"
    print_header("sequence_conv (ms)", "Workload", "B, T, D, K, M, stride", *columns)
    ratios = []
    for name, shape in CONV_WORKLOADS.items():
        for title, times in zip([name, f"{name}, gradients"], conv_seconds(*shape), strict=True):
            ratios.append(times[-1] / times[0])
            speed_ups = ", ".join(f"{time / times[0]:.2f}x" for time in times[3:])
            print_row(title, ", ".join(map(str, shape)), *map(milliseconds, times), speed_ups)
    print_target("Least speed-up over masked conv1d", min(ratios), 1)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (greedy, edits, conv)}
    for name in sys.argv[1:] or tables:
        tables[name]()
