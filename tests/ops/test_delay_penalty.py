"""The delay penalty: its values, its limit, and what it does to a model."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import oracle
import pytest
from devices import four_devices
from jax import P
from jax.sharding import AxisType
from paths import every_path
from shapes import native_only

import jax_ctc
from jax_ctc import ctc_loss, ctc_posteriors

BATCH = oracle.random_batch(0, 4, 21, 5, 6)


@functools.partial(jax.jit, static_argnames=("backend", "normalize", "merge_repeated"))
def loss_and_gradient(logits, *rows, **options):
    losses, pull_back = jax.vjp(lambda x: ctc_loss(x, *rows, **options), logits)
    return losses, pull_back(jnp.ones_like(losses))[0]


def assert_right(batch, backend, **options):
    losses, gradient = loss_and_gradient(*batch, backend=backend, **options)
    expected_losses, expected_gradient = oracle.loss_and_gradient(*jax.device_get(batch), **options)
    frames = batch[0].shape[1]
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-6, atol=5e-7 * frames)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-5 + 1e-7 * frames)


def enumerate_paths(logits, labels, penalty, merge):
    """The loss and the posteriors, straight from the definition."""
    log_probs = oracle.log_softmax(np.float64(logits))
    frames = len(logits)
    total, occupancy = 0.0, np.zeros(logits.shape)
    for path in every_path(log_probs, merge=merge):
        if list(path.labels) == labels:
            gain = penalty * sum((frames - 1) / 2 - start for start, _ in path.spans)
            weight = np.exp(path.score + gain)
            total += weight
            occupancy[range(frames), path.classes] += weight
    return -np.log(total), occupancy / total


@pytest.mark.parametrize("merge", [True, False])
def test_against_enumeration(backend, merge):
    logits = oracle.random_batch(1, 5, 6, 0, 3)[0]
    labels = np.int32([[1, 2, 1], [2, 2, -1], [1, -1, -1], [-1, -1, -1], [2, 1, -1]])
    lengths, penalties = np.int32([6, 5, 6, 4, 2]), np.float32([0.3, 2.0, -0.7, 0.5, 0.1])
    options = {"delay_penalty": penalties, "merge_repeated": merge, "backend": backend}
    losses, gradient = loss_and_gradient(logits, labels, lengths, **options)
    posteriors = np.asarray(ctc_posteriors(logits, labels, lengths, **options))
    np.testing.assert_array_equal(ctc_loss(logits, labels, lengths, **options), losses)
    losses, gradient = np.asarray(losses), np.asarray(gradient)
    for row, frames in enumerate(lengths):
        clip, wanted = logits[row, :frames], [c for c in labels[row] if c > 0]
        loss, expected = enumerate_paths(clip, wanted, penalties[row], merge)
        np.testing.assert_allclose(losses[row], loss, atol=3e-6)
        np.testing.assert_allclose(posteriors[row, :frames], expected, atol=1e-6)
        softmax = np.exp(oracle.log_softmax(clip))
        np.testing.assert_allclose(gradient[row, :frames], softmax - expected, atol=1e-6)


@pytest.mark.parametrize(
    ("frames", "width", "classes"), [(48, 16, 300), *native_only((290, 130, 20))]
)
def test_sizes_around_chunks_warps_and_tiles(backend, frames, width, classes):
    batch = oracle.random_batch(frames, 4, frames, width, classes, scale=2)
    assert_right(batch, backend, delay_penalty=np.float32([0.02, 1.3, -0.4, 0]))


@pytest.mark.slow
def test_long_clips_stay_accurate(backend, optimized):
    batch = oracle.random_batch(2, 2, 2000, 200, 20, ragged=False)
    assert_right(batch, backend, delay_penalty=np.float32([0.013, 2.1]), normalize=False)


def test_float64(backend, x64):
    batch = np.float64(BATCH[0]), *BATCH[1:]
    actual = loss_and_gradient(*batch, delay_penalty=0.1, backend=backend)
    for ours, theirs in zip(
        actual, oracle.loss_and_gradient(*batch, delay_penalty=0.1), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


def test_a_traced_zero_changes_nothing(backend):
    penalized = loss_and_gradient(*BATCH, delay_penalty=0.0, backend=backend)
    for ours, theirs in zip(penalized, loss_and_gradient(*BATCH, backend=backend), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-7, atol=3e-7)


def test_nbest_list_with_a_penalty_for_each_row(backend):
    logits, labels, _, counts = BATCH
    penalties = np.float32([0.1, 0, -0.2, 0.4])
    options = {"delay_penalty": penalties[None], "backend": backend}
    losses, gradient = loss_and_gradient(
        logits[:1, None], labels[None], None, counts[None], **options
    )
    copies = logits[[0] * 4], labels, [21] * 4, counts
    expected = oracle.loss_and_gradient(*copies, delay_penalty=penalties)
    np.testing.assert_allclose(losses[0], expected[0], rtol=1e-6)
    np.testing.assert_allclose(gradient[0, 0], expected[1].sum(0), atol=1e-5)


def test_vmap_over_penalties(backend):
    penalties = np.float32([0.1, 0.5])
    run = functools.partial(loss_and_gradient, *BATCH, backend=backend)
    losses, gradients = jax.vmap(lambda penalty: run(delay_penalty=penalty))(penalties)
    for i, penalty in enumerate(penalties):
        expected = oracle.loss_and_gradient(*BATCH, delay_penalty=penalty)
        np.testing.assert_allclose(losses[i], expected[0], rtol=1e-6)
        np.testing.assert_allclose(gradients[i], expected[1], atol=1e-5)


@pytest.mark.jax_version
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_sharded_batch(axis_type):
    with jax.set_mesh(jax.make_mesh((4,), ("data",), (axis_type,), devices=four_devices())):
        batch = jax.device_put(BATCH, P("data"))
        assert_right(batch, "native", delay_penalty=0.1)
        run = functools.partial(loss_and_gradient, delay_penalty=0.1)
        losses, _ = jax.jit(jax.shard_map(run, in_specs=P("data"), out_specs=P("data")))(*batch)
    expected, _ = oracle.loss_and_gradient(*BATCH, delay_penalty=0.1)
    np.testing.assert_allclose(losses, expected, rtol=1e-6)


def test_bad_rows(backend):
    """At the limit, a masked label stays impossible and the other rows stay possible."""
    logits, labels = np.zeros((8, 2, 3), np.float32), np.int32([[1]] * 8)
    logits[:2, :, 1] = -np.inf
    largest = 55555
    penalties = np.float32([largest, -largest] * 2 + [largest + 1, np.nan, -np.inf, 0])
    losses, gradient = loss_and_gradient(logits, labels, delay_penalty=penalties, backend=backend)
    early, late = np.log(9 / 2) - largest / 2, np.log(9) - largest / 2
    expected = [np.inf, np.inf, early, late, np.nan, np.nan, np.nan, np.log(3)]
    np.testing.assert_allclose(losses, expected, rtol=1e-6)
    np.testing.assert_array_equal(np.isnan(gradient).any((1, 2)), np.isnan(expected))


@pytest.mark.parametrize(
    ("penalty", "error", "message"),
    [
        (1e5, ValueError, "is 100000.0 in row 0.*under about 1e6"),
        (np.nan, ValueError, "is nan"),
        ([0.1, 0.2], ValueError, r"one for each row of `labels`: shape \[4\]"),
        (True, TypeError, "real number"),
        (None, TypeError, "real number"),
    ],
)
def test_errors(penalty, error, message):
    with pytest.raises(error, match=message):
        ctc_loss(*BATCH, delay_penalty=penalty)


@pytest.mark.jax_version
@pytest.mark.parametrize("function", [ctc_loss, ctc_posteriors])
def test_its_own_derivative_is_refused(function):
    with pytest.raises(TypeError, match="stop_gradient"):
        jax.grad(lambda penalty: function(*BATCH, delay_penalty=penalty).sum())(0.0)


@pytest.mark.jax_version
@pytest.mark.slow
@pytest.mark.parametrize("backend", ["native", "jax"])
def test_second_derivatives(backend, x64):
    logits, *rows = oracle.random_batch(0, 2, 6, 2, 3)

    @jax.jit
    @jax.checkpoint
    def total(logits, penalty):
        return ctc_loss(logits, *rows, delay_penalty=penalty, backend=backend).sum()

    logits, direction = np.float64(logits), np.float64(logits[::-1])
    _, curvature = jax.jvp(lambda x: jax.grad(total)(x, 0.3), (logits,), (direction,))
    after, before = (
        oracle.loss_and_gradient(logits + step * direction, *rows, delay_penalty=0.3)[1]
        for step in (1e-5, -1e-5)
    )
    np.testing.assert_allclose(curvature, (after - before) / 2e-5, atol=1e-8)


def test_linear_loss():
    kernel = np.eye(6, dtype=np.float32)
    losses = jax_ctc.linear_ctc_loss(BATCH[0], kernel, None, *BATCH[1:], delay_penalty=0.2)
    expected, _ = oracle.loss_and_gradient(*BATCH, delay_penalty=0.2)
    np.testing.assert_allclose(losses, expected, rtol=1e-5)


@pytest.mark.slow
def test_a_causal_model_learns_to_emit_earlier(default_promotion, optimized):
    """One noisy sound begins in each clip. A model that waits has heard more of it."""
    rng = np.random.default_rng(0)
    labels, onsets = rng.integers(1, 5, (256, 1)), rng.integers(0, 10, (256, 1))
    sounds = np.eye(5)[labels * (np.arange(20) >= onsets)]
    heard = np.float32(sounds + 0.25 * rng.standard_normal(sounds.shape)).cumsum(1)
    start = [np.float32(0.1 * rng.standard_normal(shape)) for shape in [(5, 32), (32, 5)]]
    optimizer = optax.adam(0.03)

    def model(weights):
        return jax.nn.relu(heard @ weights[0]) @ weights[1]

    @jax.jit
    def train(penalty):
        def step(_, state):
            gradient = jax.grad(lambda w: ctc_loss(model(w), labels, delay_penalty=penalty).mean())
            updates, moments = optimizer.update(gradient(state[0]), state[1])
            return optax.apply_updates(state[0], updates), moments

        return model(jax.lax.fori_loop(0, 200, step, (start, optimizer.init(start)))[0])

    delays = []
    for penalty in (0.0, 0.05):
        decoded = jax_ctc.greedy_decode(train(penalty))
        assert jax_ctc.edit_distance(decoded.labels, labels).distance.mean() < 0.2
        delays.append(np.mean(decoded.starts[:, :1] - onsets))
    assert delays[1] < delays[0] - 0.5
