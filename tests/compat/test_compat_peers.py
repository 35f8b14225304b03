"""The adapters beside the systems they stand in for. Each test needs its system installed."""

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
