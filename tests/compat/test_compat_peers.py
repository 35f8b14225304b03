"""The adapters beside the systems they stand in for. Each test needs its system installed."""

import json
import os
import subprocess

import compat_forms as forms
import jax
import numpy as np
import oracle
import pytest

from jax_ctc import compat

seeds = pytest.mark.parametrize("seed", range(3))


def assert_same(loss, inputs, their_loss, their_gradients):
    ours, pullback = jax.vjp(loss, *inputs)
    np.testing.assert_allclose(ours, np.asarray(their_loss), rtol=1e-5, atol=1e-5, strict=True)
    for gradient, theirs in zip(pullback(np.ones_like(ours)), their_gradients, strict=True):
        np.testing.assert_allclose(gradient, np.asarray(theirs), rtol=1e-5, atol=5e-5)


def time_major_batch(seed, blank):
    logits, *rest = oracle.random_batch(seed, 5, 24, 6, 5, blank_id=blank)
    return np.ascontiguousarray(logits.swapaxes(0, 1)), *rest


@pytest.mark.parametrize("concatenate", [False, True])
@pytest.mark.parametrize(("seed", "reduction"), list(enumerate(["none", "mean", "sum"])))
def test_torch(seed, reduction, concatenate):
    torch = pytest.importorskip("torch")
    logits, labels, lengths, counts = time_major_batch(seed, 2)
    lengths[0], counts[1] = 3, 0
    rest = (forms.concatenated(labels, counts) if concatenate else labels, lengths, counts)
    leaf = torch.tensor(logits, requires_grad=True)
    options = (2, reduction, True)
    loss = torch.nn.functional.ctc_loss(leaf.log_softmax(-1), *map(torch.tensor, rest), *options)
    loss.sum().backward()

    def ours(logits):
        return compat.torch.ctc_loss(jax.nn.log_softmax(logits), *rest, *options)

    assert_same(ours, [logits], loss.detach(), [leaf.grad])
    theirs = torch.nn.CTCLoss(*options)(leaf.log_softmax(-1), *map(torch.tensor, rest))
    ours = compat.torch.CTCLoss(*options)(jax.nn.log_softmax(logits), *rest)
    np.testing.assert_allclose(ours, theirs.detach(), rtol=1e-5)


@pytest.mark.parametrize(("spoiled", "value", "ours"), [(1, -1e9, np.inf), (3, np.nan, np.nan)])
def test_where_only_torch_is_finite(spoiled, value, ours):
    torch = pytest.importorskip("torch")
    log_probs, rest = np.zeros((4, 1, 4), np.float32), ([[1, 2]], [4], [2])
    log_probs[..., spoiled] = value
    assert torch.nn.CTCLoss()(*map(torch.tensor, (log_probs, *rest))).isfinite()
    np.testing.assert_array_equal(compat.torch.CTCLoss()(log_probs, *rest), ours)


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize(
    ("sparse", "blank"), [(False, None), (False, 2), (False, -1), (True, 0), (True, 2), (True, -1)]
)
def test_tensorflow_2_loss(sparse, blank, time_major):
    tf = pytest.importorskip("tensorflow")
    logits, labels, lengths, counts = time_major_batch(0, blank or 0)
    logits = logits if time_major else logits.swapaxes(0, 1)
    labels = tf.SparseTensor(*forms.sparse(labels, counts)) if sparse else labels
    leaf, rest = tf.Variable(logits), (None if sparse else counts, lengths, time_major, None, blank)
    with tf.GradientTape() as tape:
        loss = tf.nn.ctc_loss(labels, leaf, *rest)
    gradient = tape.gradient(loss, leaf)
    assert_same(
        lambda x: compat.tensorflow.nn.ctc_loss(labels, x, *rest), [logits], loss, [gradient]
    )


@seeds
@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize("collapse", [False, True])
def test_tensorflow_loss(seed, collapse, merge):
    tf = pytest.importorskip("tensorflow")
    logits, labels, lengths, counts = time_major_batch(seed, 4)
    lengths[0] = 3
    labels, leaf = tf.SparseTensor(*forms.sparse(labels, counts)), tf.Variable(logits)
    rest = (lengths, collapse, merge, True)
    with tf.GradientTape() as tape:
        loss = tf.compat.v1.nn.ctc_loss(labels, leaf, *rest)
    gradient = tape.gradient(loss, leaf)
    assert_same(lambda x: compat.tensorflow.ctc_loss(labels, x, *rest), [logits], loss, [gradient])


@seeds
@pytest.mark.parametrize("options", [(), (False, 0), (True, -2)])
def test_tensorflow_greedy_decoder(seed, options):
    tf = pytest.importorskip("tensorflow")
    logits, _, lengths, _ = time_major_batch(seed, 4)
    arguments = (logits.round(), lengths, *options)  # Rounding makes ties.
    (ours,), our_scores = compat.tensorflow.ctc_greedy_decoder(*arguments)
    (theirs,), their_scores = tf.nn.ctc_greedy_decoder(*arguments)
    for field, array in ours._asdict().items():
        np.testing.assert_array_equal(array, getattr(theirs, field).numpy(), strict=True)
    np.testing.assert_array_equal(our_scores, their_scores.numpy(), strict=True)


@pytest.fixture
def paddle():
    return pytest.importorskip("paddle")


def to_paddle(paddle, data, offsets=None):
    tensor = paddle.to_tensor(data, stop_gradient=data.dtype.kind != "f")
    if offsets is not None:
        tensor.value().get_tensor().set_lod([offsets.tolist()])
    return tensor


@seeds
@pytest.mark.parametrize("norm_by_times", [False, True])
def test_paddle_warpctc(paddle, seed, norm_by_times):
    logits, labels, lengths, counts = time_major_batch(seed, 1)
    lengths[0] = 3
    options = (1, norm_by_times)
    tensors = [to_paddle(paddle, x) for x in (logits, labels, np.int64(lengths), np.int64(counts))]
    loss = paddle._C_ops.warpctc(*tensors, *options)
    loss.sum().backward()

    def padded(logits):
        return compat.paddle.warpctc(logits, labels, *options, lengths, counts)

    assert_same(padded, [logits], loss, [tensors[0].grad])

    frames, rows = forms.packed(logits.swapaxes(0, 1), lengths), forms.packed(labels, counts)
    leaf = to_paddle(paddle, *frames)
    loss = paddle._C_ops.warpctc(leaf, to_paddle(paddle, *rows), None, None, *options)
    loss.sum().backward()

    def packed(data):
        return compat.paddle.warpctc(frames._replace(data=data), rows, *options)

    assert_same(packed, [frames.data], loss, [leaf.grad])


@pytest.mark.parametrize("norm_by_times", [False, True])
@pytest.mark.parametrize(("seed", "reduction"), list(enumerate(["none", "mean", "sum"])))
def test_paddle_ctc_loss(paddle, seed, reduction, norm_by_times):
    logits, labels, lengths, counts = time_major_batch(seed, 1)
    lengths[0] = 3
    rest = labels, np.int64(lengths), np.int64(counts)
    tensors = [to_paddle(paddle, x) for x in (logits, *rest)]
    loss = paddle.nn.CTCLoss(1, reduction)(*tensors, norm_by_times)
    loss.sum().backward()
    for ours in (
        lambda x: compat.paddle.CTCLoss(1, reduction)(x, *rest, norm_by_times),
        lambda x: compat.paddle.ctc_loss(x, *rest, 1, reduction, norm_by_times),
    ):
        assert_same(ours, [logits], loss, [tensors[0].grad])


@pytest.mark.parametrize("trainable", [False, True])
@pytest.mark.parametrize(("size", "start"), [(3, -1), (5, -3), (2, 0), (2, 1), (3, -2)])
def test_paddle_sequence_conv(paddle, size, start, trainable):
    rng, offsets = np.random.default_rng(0), np.array([0, 7, 11, 16])
    shapes = [(16, 3), (max(0, -start) + max(0, start + size - 1), 3), (3 * size, 2)]
    inputs = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    leaves = [to_paddle(paddle, inputs[0], offsets), *(to_paddle(paddle, x) for x in inputs[1:])]
    outputs = paddle._C_ops.sequence_conv(*leaves, size, trainable, start, 1)
    outputs.sum().backward()

    def ours(data, *weights):
        x = compat.paddle.LoDTensor(data, offsets)
        return compat.paddle.sequence_conv(x, *weights, size, trainable, start).data

    gradients = [leaves[0].grad, leaves[1].grad if trainable else 0, leaves[2].grad]
    assert_same(ours, inputs, outputs, gradients)


@pytest.mark.parametrize("options", [(0, True, 0), (2, False, -1)])
def test_paddle_ctc_align(paddle, options):
    paths, lengths = np.random.default_rng(0).integers(0, 3, (3, 9), np.int32), np.int32([9, 1, 5])
    theirs = paddle._C_ops.ctc_align(
        *(to_paddle(paddle, x) for x in (paths, lengths[:, None])), *options
    )
    for ours, tensor in zip(compat.paddle.ctc_align(paths, lengths, *options), theirs, strict=True):
        np.testing.assert_array_equal(ours, tensor.numpy(), strict=True)
    packed = forms.packed(paths, lengths)
    ours, _ = compat.paddle.ctc_align(packed, None, *options)
    theirs, _ = paddle._C_ops.ctc_align(to_paddle(paddle, *packed), None, *options)
    np.testing.assert_array_equal(ours.data, theirs.numpy(), strict=True)
    assert [ours.offsets.tolist()] == theirs.value().get_tensor().lod()


MXNET_PROGRAM = """
import json, sys, mxnet
logits, *rest = map(mxnet.nd.array, json.load(sys.stdin))
logits.attach_grad()
with mxnet.autograd.record():
    losses = mxnet.nd.CTCLoss(logits, *rest, True, True, sys.argv[1])
losses.backward()
print(json.dumps([losses.asnumpy().tolist(), logits.grad.asnumpy().tolist()]))
"""


@pytest.mark.skipif("MXNET_PYTHON" not in os.environ, reason="MXNet needs an older NumPy")
@pytest.mark.parametrize(("blank", "blank_label"), [(0, "first"), (4, "last")])
def test_mxnet(blank, blank_label):
    logits, *rest = batch = list(map(np.float32, time_major_batch(0, blank)))
    command = [os.environ["MXNET_PYTHON"], "-c", MXNET_PROGRAM, blank_label]
    output = subprocess.check_output(
        command, input=json.dumps([x.tolist() for x in batch]), text=True
    )
    losses, gradient = map(np.float32, json.loads(output))
    options = True, True, blank_label
    assert_same(lambda x: compat.mxnet.nd.CTCLoss(x, *rest, *options), [logits], losses, [gradient])
