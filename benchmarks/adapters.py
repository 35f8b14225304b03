"""Each adapter beside its original. Whatever has a gradient is timed with it."""

import functools
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks import peers
from benchmarks.figures import Row, ratio
from benchmarks.harness import Call, Target, eager, jitted, table, time_calls, with_gradient
from benchmarks.inputs import Batch, random_batch, time_major
from benchmarks.shapes import named
from jax_ctc import compat, ctc_loss
from tests.support import compat_forms as forms

SHAPES = named("single", "ocr", "characters", "odd V")
LAYERS = 4


class Pair(NamedTuple):
    """The first results of the two must have the same sum."""

    adapter: Callable[..., Any]
    arguments: tuple[Any, ...]
    original: Call


def warpctc(batch: Batch) -> Pair:
    logits, labels, frames, counts = batch
    arguments = time_major(logits), forms.concatenated(labels, counts), counts, frames
    return Pair(with_gradient(compat.warpctc.ctc), arguments, peers.warpctc_loss(*arguments))


def paddle_warpctc(batch: Batch) -> Pair:
    def loss(logits: Any, labels: Any, *lengths: Any) -> Any:
        return compat.paddle.warpctc(logits, labels, 0, False, *lengths)

    logits, labels, frames, counts = batch
    arguments = time_major(logits), labels, np.int64(frames), np.int64(counts)
    original = peers.paddle_operator("warpctc", arguments, 0, False)
    return Pair(with_gradient(loss), arguments, original)


def paddle_warpctc_packed(batch: Batch) -> Pair:
    def loss(data: Any, offsets: Any, labels: Any) -> Any:
        return compat.paddle.warpctc(compat.paddle.LoDTensor(data, offsets), labels)

    frames = forms.packed(batch.logits, batch.logit_lengths)
    labels = forms.packed(batch.labels, batch.label_lengths)
    original = peers.paddle_operator("warpctc", (frames, labels, None, None), 0, False)
    return Pair(with_gradient(loss), (*frames, labels), original)


def paddle_sequence_conv(batch: Batch) -> Pair:
    """Three frames of the logits to 64 channels, with trainable padding."""

    def convolve(floats: Any, offsets: Any) -> Any:
        data, padding, weights = floats
        rows = compat.paddle.LoDTensor(data, offsets)
        return compat.paddle.sequence_conv(rows, padding, weights, 3, True, -1).data

    frames, rng = forms.packed(abs(batch.logits), batch.logit_lengths), np.random.default_rng(0)
    padding = rng.random((2, batch.shape.classes), np.float32)
    weights = rng.random((3 * batch.shape.classes, 64), np.float32)
    original = peers.paddle_operator("sequence_conv", (frames, padding, weights), 3, True, -1, 1)
    arguments = (frames.data, padding, weights), frames.offsets
    return Pair(with_gradient(convolve), arguments, original)


def paddle_ctc_align(batch: Batch) -> Pair:
    arguments = batch.logits[..., :3].argmax(-1).astype(np.int32), batch.logit_lengths[:, None]
    original = peers.paddle_operator("ctc_align", arguments, 0, True, 0)
    return Pair(compat.paddle.ctc_align, arguments, original)


def mxnet(batch: Batch) -> Pair:
    arguments = time_major(batch.logits), *(x.astype(np.float32) for x in batch[1:])
    step = with_gradient(compat.mxnet.ctc_loss, use_data_lengths=True, use_label_lengths=True)
    return Pair(step, arguments, peers.mxnet_loss(*arguments))


def tensorflow_sparse(batch: Batch) -> Pair:
    logits, frames = time_major(batch.logits), batch.logit_lengths
    labels = forms.sparse(batch.labels - 1, batch.label_lengths)
    original = peers.tensorflow_loss(
        lambda tf, x: tf.compat.v1.nn.ctc_loss(tf.SparseTensor(*labels), x, frames), logits
    )
    step = with_gradient(lambda x, labels, frames: compat.tensorflow.ctc_loss(labels, x, frames))
    return Pair(step, (logits, labels, frames), original)


def tensorflow_dense(batch: Batch) -> Pair:
    logits, lengths = time_major(batch.logits), (batch.label_lengths, batch.logit_lengths)
    original = peers.tensorflow_loss(
        lambda tf, x: tf.nn.ctc_loss(batch.labels, x, *lengths), logits
    )
    step = with_gradient(lambda x, labels, *n: compat.tensorflow.nn.ctc_loss(labels, x, *n))
    return Pair(step, (logits, batch.labels, *lengths), original)


def tensorflow_greedy(batch: Batch) -> Pair:
    """Both give their scores first."""
    decode = peers.tensorflow_decoder("ctc_greedy_decoder", batch.logits, batch.logit_lengths)
    return Pair(
        lambda *arguments: compat.tensorflow.ctc_greedy_decoder(*arguments)[::-1],
        (time_major(batch.logits), batch.logit_lengths),
        lambda: decode()[::-1],
    )


def torch_log_probs(batch: Batch) -> Pair:
    log_probs = jax.nn.log_softmax(time_major(batch.logits))
    step = with_gradient(compat.torch.ctc_loss, reduction="sum")
    return Pair(step, (log_probs, *batch[1:]), peers.torch_loss(batch, from_logits=False))


def torch_log_softmax(batch: Batch) -> Pair:
    def loss(logits: Any, *rows: Any) -> Any:
        return compat.torch.CTCLoss(reduction="sum")(jax.nn.log_softmax(logits), *rows)

    arguments = time_major(batch.logits), *batch[1:]
    return Pair(with_gradient(loss), arguments, peers.torch_loss(batch))


def torch_normalize(batch: Batch) -> Pair:
    step = with_gradient(compat.torch.ctc_loss, reduction="sum", normalize=True)
    return Pair(step, (time_major(batch.logits), *batch[1:]), peers.torch_loss(batch))


def paddings(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    frames = forms.paddings(batch.logit_lengths, batch.shape.frames)
    return frames, forms.paddings(batch.label_lengths, batch.shape.labels)


def optax(batch: Batch, has_gaps: bool = False) -> Pair:
    import optax

    frames, labels = paddings(batch)
    if has_gaps:
        frames = np.random.default_rng(0).permuted(frames, axis=1)
    arguments = batch.logits, frames, batch.labels, labels
    original = jitted(with_gradient(optax.ctc_loss), *arguments)
    return Pair(with_gradient(compat.optax.ctc_loss), arguments, original)


def keras(batch: Batch) -> Pair:
    """The loss as `model.fit` calls it: every frame counts, and the labels are floats."""
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    def step_of(loss: Callable[..., Any]) -> Callable[..., Any]:
        return with_gradient(lambda logits, targets: loss(targets, logits))

    arguments = batch.logits, np.float32(forms.padded_with(0, batch.labels, batch.label_lengths))
    return Pair(step_of(compat.keras.ctc), arguments, jitted(step_of(keras.losses.ctc), *arguments))


def speed_ups(prepare: Callable[[Batch], Pair]) -> Row:
    row: Row = {}
    for name, shape in SHAPES.items():
        if prepare is tensorflow_dense and name not in ("single", "ocr"):
            row[name] = "not run"  # TensorFlow would take minutes.
            continue
        adapter, arguments, original = prepare(random_batch(shape, ragged=True))
        calls = {"jit": jitted(adapter, *arguments), "original": original}
        ours, theirs = (np.asarray(call()[0]).sum() for call in calls.values())
        np.testing.assert_allclose(ours, theirs, rtol=1e-3)
        if name == "single":
            calls["eager"] = eager(adapter, *arguments)
        times = time_calls(calls)
        if name == "single":
            row["single, eager"] = ratio(times["original"], times["eager"])
        row[name] = ratio(times["original"], times["jit"])
    return row


ADAPTERS: dict[str, Callable[[Batch], Pair]] = {
    "`optax.ctc_loss`": optax,
    "`optax.ctc_loss`, gaps in mid-row": functools.partial(optax, has_gaps=True),
    "`keras.ctc`": keras,
    "`torch.ctc_loss`, from log-probabilities": torch_log_probs,
    "`torch.ctc_loss`, after `log_softmax`": torch_log_softmax,
    "`torch.ctc_loss`, with `normalize=True`": torch_normalize,
    "`tensorflow.ctc_loss`": tensorflow_sparse,
    "`tensorflow.nn.ctc_loss`, dense labels": tensorflow_dense,
    "`tensorflow.ctc_greedy_decoder`": tensorflow_greedy,
    "`mxnet.ctc_loss`": mxnet,
    "`warpctc.ctc`": warpctc,
    "`paddle.warpctc`": paddle_warpctc,
    "`paddle.warpctc`, on a `LoDTensor`": paddle_warpctc_packed,
    "`paddle.sequence_conv`": paddle_sequence_conv,
    "`paddle.ctc_align`": paddle_ctc_align,
}
originals = table(
    "Adapter",
    ADAPTERS,
    ["optax", "keras", "torch", "tensorflow-cpu", "paddlepaddle"],
    [Target(name, at_least=5) for name in SHAPES]
    + [Target(name, at_least=10, rows=["`keras.ctc`"]) for name in SHAPES],
)(speed_ups)


@table(
    "Masks",
    {"Shared by the layers": None, "One for each layer": 0},
    targets=[Target(name, at_most=1.3) for name in SHAPES],
)
def layers(axis: int | None) -> Row:
    """The optax adapter's time over that of `ctc_loss`, under `vmap` over layers' logits."""

    def call_of(loss: Callable[..., Any], logits: np.ndarray, *rows: np.ndarray) -> Call:
        stacked = np.stack([np.roll(logits, layer, axis=2) for layer in range(LAYERS)])
        own_rows = rows if axis is None else [np.stack([row] * LAYERS) for row in rows]
        return jitted(with_gradient(jax.vmap(loss, (0, axis, axis, axis))), stacked, *own_rows)

    row: Row = {}
    for name, shape in SHAPES.items():
        batch = random_batch(shape, ragged=True)
        frames, labels = paddings(batch)
        adapted = call_of(compat.optax.ctc_loss, batch.logits, frames, batch.labels, labels)
        direct = call_of(ctc_loss, *batch)
        np.testing.assert_allclose(adapted()[0], direct()[0], rtol=1e-5)
        row[name] = ratio(*time_calls({"adapted": adapted, "direct": direct}).values())
    return row
