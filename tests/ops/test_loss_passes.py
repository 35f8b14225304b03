"""However a CPU divides the passes between its two calls, the results are the same."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import packing
import pytest

from jax_ctc import ctc_loss, ctc_posteriors, packed_ctc_loss
from jax_ctc._ops import loss_primitives

# Clips, frames, labels and classes.
SHAPES = {
    "a lane for each clip, and then lone clips": (18, 23, 9, 11),
    "every class in use": (9, 90, 20, 19),
    "few classes in use": (9, 90, 5, 150),
}


@pytest.fixture(scope="module")
def cpu_kernels(kernels):
    if kernels in ("jax", "stand-in", "cuda"):
        pytest.skip("Only the CPU's kernels have a choice.")


@pytest.fixture(scope="class", params=["fused", "separate"])
def calls(request, cpu_kernels):
    """For a whole class, since each change of the choice discards every compiled program."""
    fuses = request.param == "fused"
    with mock.patch.object(loss_primitives, "_should_fuse", return_value=fuses):
        jax.clear_caches()
        yield
    jax.clear_caches()


@jax.jit
def everything(cotangents, logits, *rest):
    losses, pull_back = jax.vjp(lambda x: ctc_loss(x, *rest), logits)
    return losses, pull_back(cotangents)[0], ctc_posteriors(logits, *rest)


def possible_batch(seed, clips, frames, width, classes):
    """Confident log-probabilities, many of them exactly 0, and rows that all have an alignment."""
    logits, labels, *_ = oracle.random_batch(seed, clips, frames, width, classes, scale=12)
    rng = np.random.default_rng(seed)
    lengths = rng.integers(2 * width, frames, clips), rng.integers(0, width + 1, clips)
    return oracle.log_softmax(logits), labels, *lengths


@pytest.mark.usefixtures("calls")
class TestEitherWay:
    @pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
    @pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
    def test_bad_rows_and_cotangents(self, shape, dtype):
        logits, labels, frames, counts = possible_batch(0, *shape)
        logits = logits.astype(dtype).astype(np.float32)
        one_rounding = 0.51 * float(jnp.finfo(dtype).eps)
        expected_losses, expected = oracle.loss_and_gradient(logits, labels, frames, counts)
        _, minus_posteriors = oracle.loss_and_gradient(
            logits, labels, frames, counts, normalize=False
        )
        live = np.arange(shape[1]) < frames[:, None]
        logits[~live] = np.nan
        unusable, masked, impossible, overflowed, zeroed = range(1, 6)
        logits[[unusable, masked], 0, 0] = np.nan
        frames[impossible], counts[impossible] = 1, 2
        cotangents = np.linspace(-1.5, 2, shape[0], dtype=np.float32)
        cotangents[[masked, zeroed]], cotangents[[impossible, overflowed]] = 0, np.inf

        found = everything(cotangents, logits.astype(dtype), labels, frames, counts)
        losses, gradient, posteriors = (np.asarray(x, np.float32) for x in found)
        good = [0, *range(6, shape[0])]
        np.testing.assert_allclose(losses[good], expected_losses[good], rtol=1e-6)
        np.testing.assert_allclose(
            gradient[good], cotangents[good, None, None] * expected[good], one_rounding, 2e-5
        )
        np.testing.assert_allclose(posteriors[good], -minus_posteriors[good], one_rounding, 1e-5)
        assert not np.signbit(posteriors[good]).any()
        assert not gradient[[masked, impossible, zeroed]].any()
        assert not posteriors[impossible].any()
        for spoilt in (gradient[unusable], posteriors[unusable]):
            np.testing.assert_array_equal(
                spoilt.T, np.tile(np.where(live[unusable], np.nan, 0), (shape[3], 1))
            )
        assert np.isnan(gradient[overflowed, live[overflowed]]).all()
        assert not gradient[overflowed, ~live[overflowed]].any()

    @pytest.mark.parametrize("dtype", [np.float32, np.float16])
    def test_packed_rows_and_their_cotangents(self, dtype):
        batch = packing.random_packs(0, [[(20, 5), (3, 4), (9, 2), (12, 3)]], 48, 16, 7)
        batch = batch._replace(logits=batch.logits.astype(dtype))
        weights = np.float32([[0.5, np.inf, 0, np.inf]])
        _, expected = packing.loss_and_gradient(batch, 4, [[0.5, 0, 0, np.nan]])
        batch.logits[batch.logit_ids == 3] = np.nan
        _, pull_back = jax.vjp(
            lambda x: packed_ctc_loss(x, *batch[1:], num_segments=4), batch.logits
        )
        np.testing.assert_allclose(
            pull_back(weights)[0], expected, 0.51 * np.finfo(dtype).eps, 1e-6
        )

    def test_a_small_gradient_survives_loss_scaling_in_float16(self):
        """Unscaled, this gradient is under float16's least number."""
        logits = jnp.array([[0, 19, 0]], jnp.float16)
        gradient = jax.grad(lambda x: 2**15 * ctc_loss(x, np.array([1])))(logits)
        np.testing.assert_allclose(
            gradient[0], 2**15 * np.exp(-19) * np.array([1, -2, 1]), rtol=1e-3
        )


@pytest.mark.jax_version
@pytest.mark.parametrize("classes", [11, 300])
@pytest.mark.parametrize("mapped", ["logits", "labels", "frames", "counts", "cotangents"])
def test_mapping_a_gradient_over_any_one_argument(cpu_kernels, mapped, classes):
    """`vmap` may give rows a clip each in one call and not in the other, and they must agree."""
    names = "cotangents", "logits", "labels", "frames", "counts"
    batches = [
        (np.float32([seed, -2]), *possible_batch(seed, 2, 40, 6, classes)) for seed in (1, 2, 3)
    ]
    axes = [0 if name == mapped else None for name in names]
    stacks = [np.stack(values) for values in zip(*batches, strict=True)]
    arguments = [x if axis == 0 else x[0] for x, axis in zip(stacks, axes, strict=True)]
    losses, gradients, posteriors = jax.vmap(everything, axes)(*arguments)
    for i in range(3):
        cotangents, *batch = (
            x[i if axis == 0 else 0] for x, axis in zip(stacks, axes, strict=True)
        )
        expected_losses, expected = oracle.loss_and_gradient(*batch)
        _, minus_posteriors = oracle.loss_and_gradient(*batch, normalize=False)
        np.testing.assert_allclose(losses[i], expected_losses, rtol=1e-6)
        np.testing.assert_allclose(gradients[i], cotangents[:, None, None] * expected, atol=2e-5)
        np.testing.assert_allclose(posteriors[i], -minus_posteriors, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"merge_repeated": False, "delay_penalty": 0.1}])
def test_a_short_clip_has_the_same_bits_alone(cpu_kernels, options):
    batch = possible_batch(1, 16, 47, 20, 9)
    batch[0][::2] /= 12
    run = jax.jit(jax.value_and_grad(lambda *batch: ctc_loss(*batch, **options)))
    together = jax.vmap(run)(*batch)
    for row in range(16):
        alone = run(*(x[row] for x in batch))
        np.testing.assert_equal([np.asarray(x[row]) for x in together], [*map(np.asarray, alone)])


@pytest.mark.parametrize("classes", [40, 900])
def test_a_clip_too_long_to_keep_whole(cpu_kernels, classes):
    batch = oracle.random_batch(2, 1, 700, 340, classes)
    _, gradient, _ = everything(np.ones(1, np.float32), *batch)
    np.testing.assert_allclose(gradient, oracle.loss_and_gradient(*batch)[1], atol=1e-5)


@pytest.mark.jax_version
def test_scaling_the_gradient_needs_no_second_copy(cpu_kernels):
    logits, labels = np.zeros((16, 200, 100), np.float32), np.ones((16, 30), np.int32)
    step = jax.jit(jax.grad(lambda x, weights: ctc_loss(x, labels) @ weights))
    memory = step.lower(logits, np.ones(16, np.float32)).compile().memory_analysis()
    assert memory.temp_size_in_bytes < logits.nbytes / 10
