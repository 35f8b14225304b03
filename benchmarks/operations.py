"""`greedy_decode`, `edit_distance` and `sequence_conv` beside TensorFlow, rapidfuzz and PyTorch."""

import functools
from typing import Any

import jax
import numpy as np

from benchmarks import peers
from benchmarks.figures import Row, ratio
from benchmarks.harness import Target, compare, eager, jitted, speed_up, table, time_calls
from benchmarks.inputs import SPEECH, random_batch, speech_batch
from benchmarks.shapes import CONVOLUTIONS, PAIRS, Convolution, Pairs, Shape, listed, named
from jax_ctc import edit_distance, greedy_decode, sequence_conv

LONGEST_IN_PLAIN_JAX = 2000
GREEDY = named("tiny", "plates", "ocr", "single", "characters", "subwords", "large-vocabulary")


@table("Workload", GREEDY | SPEECH, ["tensorflow-cpu"], [Target("Speed-up", at_least=2)])
def greedy(shape: Shape | None) -> Row:
    logits, _, lengths, _ = random_batch(shape, ragged=True) if shape else speech_batch()
    ours = {
        "jax_ctc": jitted(greedy_decode, logits, lengths),
        "Eager": eager(greedy_decode, logits, lengths),
        "Plain JAX": jitted(greedy_decode, logits, lengths, backend="jax"),
    }
    theirs = peers.tensorflow_decoder("ctc_greedy_decoder", logits, lengths, blank_index=0)
    return {"B, T, V": listed(logits.shape), **compare(ours, {"TensorFlow": theirs})}


def transcripts(pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """Hypotheses and references, with as many substitutions as insertions and as deletions."""
    rng = np.random.default_rng(0)
    hypotheses, references = rng.integers(1, pairs.classes, (2, pairs.rows, pairs.tokens), np.int32)
    if pairs.error_rate is not None:
        count = round(pairs.tokens * pairs.error_rate / 3)
        for row, reference in zip(hypotheses, references, strict=True):
            kept = np.delete(reference, rng.choice(pairs.tokens, count, replace=False))
            kept[rng.choice(len(kept), count, replace=False)] = row[:count]
            row[:] = np.insert(kept, rng.integers(0, len(kept), count), row[count : 2 * count])
    return hypotheses, references


@table("Workload", PAIRS, ["rapidfuzz"], [Target("Over `editops`", at_least=1)])
def edits(pairs: Pairs) -> Row:
    lengths = np.full(pairs.rows, pairs.tokens, np.int32)
    hypotheses, references = transcripts(pairs)
    arguments = hypotheses, references, lengths, lengths
    ours = {"jax_ctc": jitted(edit_distance, *arguments), "Eager": eager(edit_distance, *arguments)}
    if pairs.tokens <= LONGEST_IN_PLAIN_JAX:
        ours["Plain JAX"] = jitted(edit_distance, *arguments, backend="jax")
    theirs = peers.rapidfuzz(hypotheses, references)
    np.testing.assert_array_equal(ours["jax_ctc"]().distance, theirs["distance"]())
    times = time_calls(ours | theirs)
    return {
        "Rows, tokens": listed((pairs.rows, pairs.tokens)),
        **{name: times.get(name) for name in ("jax_ctc", "Eager", "Plain JAX")},
        "Over `editops`": speed_up(times, ["editops"]),
        "Over the distance alone": speed_up(times, ["distance", "distance, threaded"]),
    }


@table(
    "Workload",
    {name: (shape, False) for name, shape in CONVOLUTIONS.items()}
    | {f"{name}, gradients": (shape, True) for name, shape in CONVOLUTIONS.items()},
    ["torch"],
    [Target("Over masked `conv1d`", at_least=1)],
)
def convolution(case: tuple[Convolution, bool]) -> Row:
    shape, has_gradients = case
    rows, frames, features, window, channels, stride = shape
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((rows, frames, features), np.float32)
    kernel = rng.standard_normal((window, features, channels), np.float32)
    lengths = rng.integers(frames // 2, frames + 1, rows, np.int32)
    cotangent = None
    if has_gradients:
        cotangent = rng.standard_normal((rows, -(-frames // stride), channels), np.float32)

    def ours(inputs: Any, kernel: Any, lengths: Any) -> Any:
        outputs, _ = sequence_conv(inputs, kernel, lengths, context_stride=stride)
        return outputs

    def bare(inputs: Any, kernel: Any, lengths: Any) -> Any:
        padding, layout = [(window // 2, window // 2)], ("NWC", "WIO", "NWC")
        return jax.lax.conv_general_dilated(inputs, kernel, [stride], padding, None, None, layout)

    def step(convolve: Any, inputs: Any, kernel: Any, lengths: Any, cotangent: Any) -> Any:
        outputs, pullback = jax.vjp(functools.partial(convolve, lengths=lengths), inputs, kernel)
        return (outputs, pullback(cotangent)) if has_gradients else outputs

    arguments = inputs, kernel, lengths, cotangent
    others = {
        "bare XLA": jitted(functools.partial(step, bare), *arguments),
        "`conv1d`": peers.torch_convolution(inputs, kernel, None, stride, cotangent),
        "masked `conv1d`": peers.torch_convolution(inputs, kernel, lengths, stride, cotangent),
    }
    times = time_calls({"jax_ctc": jitted(functools.partial(step, ours), *arguments), **others})
    speed_ups = {f"Over {name}": ratio(times[name], times["jax_ctc"]) for name in others}
    return {"B, T, D, K, M, stride": listed(shape), "jax_ctc": times["jax_ctc"], **speed_ups}
