"""The documented error bounds, on the inputs that strain them."""

import functools

import chex
import jax
import jax.numpy as jnp
import loss_checks
import numpy as np
import oracle
import pytest

from jax_ctc import ctc_loss, ctc_posteriors, forced_align, greedy_decode

pytestmark = pytest.mark.usefixtures("optimized")
# A model ends in arithmetic, which the compiler may merge with ours. This product is never exact.
SCALE = np.float32(1.0001)
assert_accurate = functools.partial(loss_checks.assert_accurate, scale=SCALE)


@pytest.mark.slow
@pytest.mark.rounding
@pytest.mark.parametrize("noise", [0, 1e-3])
def test_long_silence(backend, noise):
    """Every frame rounds the same way, so errors add up instead of cancelling."""
    logits, labels, _, _ = oracle.random_batch(0, 4, 3000, 6, 8, scale=noise)
    logits += oracle.random_batch(1, 4, 1, 6, 8, scale=0.02)[0]
    logits[..., 0] += np.array([[0], [0.3], [5], [14]], np.float32)
    assert_accurate((logits, labels, np.full(4, 3000), np.full(4, 6)), backend)


@pytest.mark.slow
def test_long_random_clip(backend):
    assert_accurate(oracle.random_batch(2, 1, 20_000, 90, 30, scale=10), backend, 3e-5)


def test_states_far_below_the_frames_best_still_count(backend):
    """The early frames favour racing ahead, by far more than float64 spans, but only lagging ends
    well."""
    logits = np.zeros((1, 120, 4), np.float32)
    logits[0, :60, 0] = -40
    logits[0, 60:, 0] = -90
    logits[0, 60::2, 2] = logits[0, 61::2, 1] = -90
    labels = np.array([[1, 2] * 30])
    assert_accurate((logits, labels, np.array([120]), np.array([60])), backend)


def test_large_flat_vocabulary(backend):
    logits = np.full((2, 3, 200_000), -12.3, np.float32)
    logits[0, :, 0] = logits[1, :, -1] = 0
    assert_accurate((logits, np.array([[5], [9]]), np.full(2, 3), np.ones(2, int)), backend)


@pytest.mark.rounding
def test_large_scores_that_cancel(backend):
    logits, *rest = oracle.random_batch(3, 2, 64, 3, 5, ragged=False)
    logits += np.float32(3e4) * np.resize(np.float32([1, -1]), 64)[:, None]
    assert_accurate((logits, *rest), backend, normalize=False)


@pytest.mark.parametrize("classes", [pytest.param(12, marks=pytest.mark.rounding), 300])
def test_small_gradients_keep_their_digits(backend, classes):
    logits, labels, *lengths = oracle.random_batch(4, 3, 60, 10, classes, 0.1, ragged=False)
    path = np.stack([labels, labels, 0 * labels] * 1, -1).repeat(2, -1).reshape(3, 60)
    logits += 17 * np.eye(classes, dtype=np.float32)[path]
    losses, gradient = assert_accurate((logits, labels, *lengths), backend)
    _, expected = oracle.loss_and_gradient(logits * SCALE, labels, *lengths)
    largest = abs(expected).max(-1, keepdims=True)
    assert largest.max() < 1e-4
    assert (abs(gradient - expected) < 1e-4 * largest).all()
    assert (losses >= 0).all()
    assert (ctc_posteriors(logits, labels, *lengths, backend=backend) >= 0).all()


def test_the_loss_is_never_negative(backend):
    """Any class will do in the middle frame, so the true loss is 0 and rounding goes both ways."""
    logits = np.full((500, 3, 2), -np.inf, np.float32)
    logits[:, 0, 1] = logits[:, 2, 0] = 0
    logits[:, 1] = np.random.default_rng(0).standard_normal((500, 2))
    losses = ctc_loss(logits, np.ones((500, 1), int), backend=backend)
    assert 0 <= losses.min() <= losses.max() < 1e-6


def strained_logits():
    """Clips whose peaks are large, so that a peak that fails to cancel its own logit shows."""
    logits = oracle.random_batch(0, 5, 40, 0, 9)[0]
    logits[0, 30:33] = -1e9
    logits[1] += 1e4
    logits[2:] += 17 * np.eye(9, dtype=np.float32)[np.arange(1, 9).repeat(5)]
    logits[3:] *= np.float32([1.2345e7, 1.2345e10])[:, None, None]
    return logits


@pytest.mark.slow
@pytest.mark.rounding
@pytest.mark.parametrize("backend", ["native", "jax"])
def test_scaling_in_the_same_program_changes_nothing(backend):
    """The compiler would like to fuse the product with our first subtraction."""
    inputs, scale = strained_logits(), np.float32(1 / 0.7)
    labels = np.tile(np.arange(1, 9), (5, 1))
    direction = np.cos(np.arange(inputs.size, dtype=np.float32)).reshape(inputs.shape)

    def everything(logits):
        def gradient(logits):
            return jax.grad(lambda x: ctc_loss(x, labels, backend=backend).sum())(logits)

        def best_score(logits):
            alignment = forced_align(logits, labels, backend=backend)
            return alignment.scores.sum(), alignment

        return (
            ctc_loss(logits, labels, backend=backend),
            *jax.jvp(gradient, (logits,), (direction,)),
            ctc_posteriors(logits, labels, backend=backend),
            jax.grad(best_score, has_aux=True)(logits),
            greedy_decode(logits, backend=backend),
        )

    found = jax.jit(lambda inputs, scale: everything(inputs * scale))(inputs, scale)
    chex.assert_trees_all_close(found, jax.jit(everything)(inputs * scale), rtol=1e-6, atol=2e-5)
    losses, gradient = oracle.loss_and_gradient(inputs * scale, labels, [40] * 5, [8] * 5)
    np.testing.assert_allclose(found[0], losses, rtol=1e-6, atol=2e-5, equal_nan=False)
    np.testing.assert_allclose(found[1], gradient, atol=1.4e-5)


RAMP = np.linspace(0, 1, 20, dtype=np.float32)[None, None]
PRODUCERS = {  # Each one's dtype, its slope, and its function.
    "a bias in bfloat16": (jnp.bfloat16, 1, lambda x: x + RAMP.astype(x.dtype)),
    "a bias in float16": (jnp.float16, 1, lambda x: x + RAMP.astype(x.dtype)),
    "a temperature": (jnp.float32, 1 / 0.7, lambda x: x / 0.7),
    "a multiply and add": (jnp.float32, 1.37, lambda x: x * 1.37 + RAMP),
}


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["native", "jax"])
@pytest.mark.parametrize(
    "producer",
    [
        pytest.param("a bias in bfloat16", marks=pytest.mark.rounding),
        "a bias in float16",
        "a temperature",
        pytest.param("a multiply and add", marks=pytest.mark.rounding),
    ],
)
def test_logits_computed_in_the_same_program(backend, producer):
    """XLA may then compute them again for each use, with other roundings."""
    dtype, slope, produce = PRODUCERS[producer]
    rng = np.random.default_rng(0)
    labels, path = np.array([[1, 2], [3, 4]]), np.zeros((2, 12), int)
    path[:, [2, 5]] = labels
    inputs = (rng.standard_normal((2, 12, 20)) + 12 * np.eye(20)[path]).astype(dtype)

    def total(logits):
        return ctc_loss(logits, labels, backend=backend).sum()

    loss, gradient = jax.jit(lambda x: jax.value_and_grad(total)(produce(x)))(inputs)
    logits = np.asarray(produce(jnp.asarray(inputs)), np.float64)
    expected = oracle.loss_and_gradient(logits, labels, [12, 12], [2, 2])
    np.testing.assert_allclose(loss, expected[0].sum(), rtol=1e-3, atol=5e-7)
    error = np.linalg.norm(gradient.astype(np.float32) - expected[1]) / np.linalg.norm(expected[1])
    assert error < (1e-4 if dtype == jnp.float32 else 1e-2)

    def curvature(x):
        return jax.jvp(jax.grad(lambda x: total(produce(x))), (x,), (jnp.cos(x),))[1]

    flat = rng.standard_normal(inputs.shape).astype(dtype)
    logits, step = np.float64(produce(flat)), 1e-5 * slope * np.cos(np.float64(flat))
    ahead, behind = (
        oracle.loss_and_gradient(x, labels, [12, 12], [2, 2])[1]
        for x in (logits + step, logits - step)
    )
    found = np.float64(jax.jit(curvature)(flat))
    np.testing.assert_allclose(found, slope * (ahead - behind) / 2e-5, atol=0.02)
