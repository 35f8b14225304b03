"""The loss under JAX's transformations, n-best lists included."""

import functools
import math
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from loss_checks import custom_calls, loss_and_gradient

from jax_ctc import ctc_loss
from jax_ctc._ops.loss import check_arguments, checked_losses

pytestmark = pytest.mark.jax_version

BATCH = oracle.random_batch(0, 6, 20, 5, 7)
LOSSES, GRADIENT = oracle.loss_and_gradient(*BATCH)
ONE_CALL_EACH_WAY = ["loss_backward", "loss_forward"]


def summed(loss):
    return jax.value_and_grad(lambda *batch: loss(*batch).sum())


def scanned(loss):
    return lambda *batch: jax.lax.scan(lambda _, part: (None, loss(*part)), None, batch)[1]


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: summed(jax.vmap(jax.vmap(f))),
        lambda f: jax.vmap(jax.vmap(summed(f))),
        lambda f: summed(jax.vmap(jax.jit(f), in_axes=1)),
        lambda f: summed(scanned(f)),
        lambda f: summed(scanned(jax.checkpoint(jax.vmap(f)))),
    ],
    ids=["grad of vmaps", "vmaps of grad", "inner axis", "scan", "scan of remat"],
)
def test_transformations(backend, transform):
    function = jax.jit(transform(functools.partial(ctc_loss, backend=backend)))
    value, gradient = function(*(x.reshape(2, 3, *x.shape[1:]) for x in BATCH))
    np.testing.assert_allclose(value.sum(), LOSSES.sum(), rtol=1e-6)
    np.testing.assert_allclose(gradient.reshape(GRADIENT.shape), GRADIENT, atol=2e-6)


def test_nested_vmap_is_one_call_and_no_loop():
    batch = [x.reshape(2, 3, *x.shape[1:]) for x in BATCH]
    assert custom_calls(jax.vmap(jax.vmap(ctc_loss)), *batch)[1] == ["loss"]
    for function in (summed(jax.vmap(jax.vmap(ctc_loss))), jax.vmap(jax.vmap(summed(ctc_loss)))):
        text, calls = custom_calls(function, *batch)
        assert calls == ONE_CALL_EACH_WAY
        assert " while(" not in text


def test_new_lengths_do_not_retrace():
    chex.clear_trace_counter()
    loss = jax.jit(chex.assert_max_traces(ctc_loss, n=1))
    assert loss(*BATCH)[0] != loss(*BATCH[:2], BATCH[2] - 1, BATCH[3] - 1)[0]


def test_eager_modes():
    with jax.disable_jit(), jax.debug_nans():
        _, gradient = summed(ctc_loss)(*BATCH)
    np.testing.assert_allclose(gradient, GRADIENT, atol=2e-6)


def test_vmap_over_lengths_alone(backend):
    logits, labels = BATCH[0][0], BATCH[1][0]
    frames = np.array([20, 11, 14])
    loss = functools.partial(ctc_loss, logits, labels, backend=backend)
    expected = [oracle.row_loss_and_gradient(logits[:count], labels)[0] for count in frames]
    np.testing.assert_allclose(jax.vmap(loss)(frames), expected, rtol=1e-6)


def test_jacobian(backend):
    jacobian = jax.jacrev(lambda x: ctc_loss(x, *BATCH[1:], backend=backend))(BATCH[0])
    np.testing.assert_allclose(jacobian, np.eye(6)[..., None, None] * GRADIENT, atol=2e-6)


def test_time_major_logits_are_not_copied(backend):
    def loss(*batch):
        return checked_losses(*check_arguments(*batch, 0, time_major=True), backend=backend)

    batch = BATCH[0].swapaxes(0, 1), *BATCH[1:]
    np.testing.assert_allclose(summed(loss)(*batch)[1].swapaxes(0, 1), GRADIENT, atol=2e-6)
    if backend == "native":
        text, _ = custom_calls(summed(loss), *batch)
        assert not re.search(r"= f32\[(6,20|20,6),7\]\S* (copy|transpose|fusion)\(", text)


def test_memory_beyond_the_gradient():
    clips, frames, width, classes = 4, 800, 200, 200
    shapes = jax.eval_shape(lambda: oracle.random_batch(0, clips, frames, width, classes))
    memory = jax.jit(summed(ctc_loss)).lower(*shapes).compile().memory_analysis()
    assert memory.temp_size_in_bytes < clips * frames * (2 * width + 32)


def nbest_case(classes):
    logits, _, frames, _ = oracle.random_batch(1, 2, 40, 9, classes)
    _, labels, _, counts = oracle.random_batch(2, 2 * 5, 1, 37, classes)
    labels, counts = labels.reshape(2, 5, 37), np.minimum(counts.reshape(2, 5), 33) % 34
    counts[1] %= 9
    counts[1, 2] = 37  # Impossible.
    labels[np.arange(37) >= counts[..., None]] = -1
    weights = np.random.default_rng(0).standard_normal((2, 5)).astype(np.float32)
    weights[0, 1] = 0
    rows = logits.repeat(5, 0), labels.reshape(10, 37), frames.repeat(5), counts.ravel()
    losses, gradients = oracle.loss_and_gradient(*rows)
    gradients = weights[..., None, None] * gradients.reshape(2, 5, 40, classes)
    return (logits, labels, frames), weights, losses.reshape(2, 5), gradients


def by_broadcasting(logits, labels, frames, **options):
    return ctc_loss(logits[:, None], labels, frames[:, None], **options)


def by_leading_axis(logits, labels, frames, **options):
    return ctc_loss(logits[None], labels.swapaxes(0, 1), frames[None], **options).T


def by_vmap(logits, labels, frames, **options):
    return jax.vmap(lambda rows: ctc_loss(logits, rows, frames, **options), 1, 1)(labels)


@pytest.mark.parametrize(
    ("score", "classes"), [(by_broadcasting, 30), (by_leading_axis, 30), (by_vmap, 900)]
)
def test_nbest_sums_the_gradient_without_a_copy_for_each(backend, score, classes):
    batch, weights, losses, gradients = nbest_case(classes)

    def run(logits, *rest):
        found, pull_back = jax.vjp(lambda x: score(x, *rest, backend=backend), logits)
        return found, pull_back(weights)[0]

    compiled = jax.jit(run).lower(*batch).compile()
    found, gradient = compiled(*batch)
    np.testing.assert_allclose(found, losses, rtol=1e-6)
    np.testing.assert_allclose(gradient, gradients.sum(1), atol=5e-6)
    shapes = [
        list(map(int, s.split(","))) for s in re.findall(r"f32\[([\d,]+)\]", compiled.as_text())
    ]
    assert max(math.prod(shape) for shape in shapes if classes in shape) < gradients.size


def test_a_gradient_for_each_hypothesis(backend):
    (logits, labels, frames), weights, _, gradients = nbest_case(30)

    def gradient(rows, weights):
        return jax.vjp(lambda x: ctc_loss(x, rows, frames, backend=backend), logits)[1](weights)[0]

    np.testing.assert_allclose(jax.vmap(gradient, 1, 1)(labels, weights), gradients, atol=5e-6)


def test_nbest_with_more_classes_in_use_than_one_gpu_pass_holds(backend):
    logits = oracle.random_batch(3, 1, 120, 0, 1000, scale=4)[0]
    labels = np.arange(1, 601).reshape(6, 100)
    _, gradient = loss_and_gradient(logits, labels, backend=backend)
    expected = sum(oracle.row_loss_and_gradient(logits[0], row)[1] for row in labels)
    np.testing.assert_allclose(gradient[0], expected, atol=1e-5)


def test_a_masked_invalid_hypothesis_leaves_the_others_alone(backend):
    logits, labels = BATCH[0][:1], np.array([[1, 2], [3, 99], [4, 4]])
    losses, gradient = loss_and_gradient(logits, labels, cotangents=[1.0, 0, 1], backend=backend)
    assert np.isnan(losses).tolist() == [False, True, False]
    expected = sum(oracle.row_loss_and_gradient(logits[0], row)[1] for row in labels[::2])
    np.testing.assert_allclose(gradient[0], expected, atol=2e-6)


def test_no_hypotheses(backend):
    losses, gradient = loss_and_gradient(
        BATCH[0][:, None], jnp.ones((6, 0, 3), int), backend=backend
    )
    assert losses.shape == (6, 0)
    assert not gradient.any()
