"""Reaches the CUDA kernels, and the paths within them, that the operations' own tests do not.

A kernel is compiled once for each dtype, and the loss's also for packed rows, for a delay penalty
and for frames that are aligned to 16 bytes.
"""

import functools

import align_oracle
import jax
import jax.numpy as jnp
import loss_checks
import numpy as np
import oracle
import packing
import pytest

from jax_ctc import LabelGraph, ctc_loss, forced_align, graph_loss, packed_ctc_loss

pytestmark = pytest.mark.native_only


@pytest.fixture(params=[jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64])
def dtype(request):
    with jax.enable_x64(request.param is jnp.float64):
        yield request.param


def value_and_gradient(loss, logits):
    """Also checks that the value alone, whose sweeps stop half way, has the same bits."""

    @jax.jit
    def with_gradient(logits):
        losses, pull_back = jax.vjp(loss, logits)
        return losses, pull_back(jnp.ones_like(losses))[0]

    losses, gradient = with_gradient(logits)
    np.testing.assert_array_equal(jax.jit(loss)(logits), losses)
    return np.float64(losses), np.float64(gradient)


def assert_close(found, expected, dtype=jnp.float32):
    loss_bound, gradient_bound = (1e-12, 1e-12) if dtype is jnp.float64 else (1e-6, 2e-5)
    np.testing.assert_allclose(found[0], expected[0], rtol=loss_bound, atol=loss_bound)
    rounding = float(jnp.finfo(dtype).eps)
    np.testing.assert_allclose(found[1], expected[1], rtol=rounding, atol=gradient_bound)


# Over 128 classes, so that the gradient has a kernel of its own. Frames of 136 are aligned.
either_variant = pytest.mark.parametrize(("classes", "penalty"), [(131, 0), (136, 0.125)])


@either_variant
def test_the_loss_in_each_dtype(backend, dtype, classes, penalty):
    logits, *rows = oracle.random_batch(0, 2, 35, 6, classes)
    logits = logits.astype(dtype)
    found = value_and_gradient(
        lambda x: ctc_loss(x, *rows, delay_penalty=penalty, backend=backend), logits
    )
    assert_close(found, oracle.loss_and_gradient(logits, *rows, delay_penalty=penalty), dtype)


@either_variant
def test_the_packed_loss_in_each_dtype(backend, dtype, classes, penalty):
    batch = packing.random_packs(0, [[(35, 6), (9, 2)]], 47, 9, classes)
    batch = batch._replace(logits=batch.logits.astype(dtype))
    options = {"num_segments": 2, "delay_penalty": penalty, "backend": backend}
    found = value_and_gradient(lambda x: packed_ctc_loss(x, *batch[1:], **options), batch.logits)
    assert_close(found, packing.loss_and_gradient(batch, 2, penalty=penalty), dtype)


def test_aligning_several_chunks_in_each_dtype(backend, dtype):
    logits, *rows = oracle.random_batch(0, 1, 260, 12, 9)
    logits = logits.astype(dtype)
    found = forced_align(logits, *rows, backend=backend)
    for values, expected in zip(found, align_oracle.align(logits, *rows), strict=True):
        np.testing.assert_allclose(values, expected, rtol=2e-6)


# Each is (frames, labels). They have from no chunk of 16 frames to ten, and end around the edges of
# chunks, of warps and of a block's 128 pairs. Those with too few frames are impossible.
MEETINGS = [(0, 0), (0, 1), (1, 1), (16, 5), (17, 0), (17, 17), (32, 9), (33, 34), (48, 31)]
MEETINGS += [(49, 32), (144, 127), (145, 128), (160, 130)]


@pytest.mark.parametrize(("merge_repeated", "penalty"), [(True, 0), (False, -0.03125)])
def test_the_sweeps_meet_around_every_edge(backend, merge_repeated, penalty):
    frames, labels = np.sum(MEETINGS, axis=0)
    packed = packing.random_packs(1, [MEETINGS], frames, labels, 40)
    logits, *rows = packing.padded(packed, len(MEETINGS), *np.max(MEETINGS, axis=0))
    options = {"merge_repeated": merge_repeated, "delay_penalty": penalty}
    expected = oracle.loss_and_gradient(logits, *rows, **options)
    assert np.isfinite(expected[0][-3:]).all()

    found = value_and_gradient(lambda x: ctc_loss(x, *rows, **options, backend=backend), logits)
    assert_close(found, expected)
    losses = packed_ctc_loss(*packed, num_segments=len(MEETINGS), **options, backend=backend)
    np.testing.assert_array_equal(losses[0], found[0])


def test_paths_that_lie_in_two_far_parts_of_a_long_row(backend):
    """Half of them wait for 100 frames at the row's start, and half at its end."""
    count, wait = 530, 100
    labels = np.arange(count, dtype=np.int32) % 127 + 1
    blanks = np.zeros(wait, np.int32)
    logits = np.full((count + wait, 128), -100, np.float32)
    for path in (np.concatenate([labels, blanks]), np.concatenate([blanks, labels])):
        logits[np.arange(len(path)), path] = 0
    batch = logits[None], labels[None], np.int32([len(logits)]), np.int32([count])
    loss_checks.assert_accurate(batch, backend)


def test_the_size_of_a_block_changes_no_bit(backend):
    """The fewer the clips, the more warps share the occupancy of each."""
    batch = oracle.random_batch(2, 1, 112, 70, 7, scale=3)
    run = functools.partial(loss_checks.loss_and_gradient, backend=backend)
    alone, among_many = run(*batch), run(*(np.repeat(x, 6, axis=0) for x in batch))
    for one, many in zip(alone, among_many, strict=True):
        np.testing.assert_array_equal(many, np.broadcast_to(one, many.shape))


def test_a_graph_whose_values_outgrow_shared_memory(backend):
    logits, labels, logit_lengths, _ = oracle.random_batch(3, 1, 20, 1700, 12)
    label_lengths = np.int32([9])
    graph = LabelGraph.from_labels(labels, label_lengths)
    found = value_and_gradient(lambda x: graph_loss(x, graph, backend=backend), logits)
    assert_close(found, oracle.loss_and_gradient(logits, labels, logit_lengths, label_lengths))
