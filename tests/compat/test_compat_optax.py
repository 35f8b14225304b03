"""The optax adapter, beside optax."""

import compat_forms as forms
import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from devices import four_devices
from jax.sharding import AxisType

from jax_ctc.compat import optax

pytestmark = pytest.mark.floors


@pytest.fixture
def original(default_promotion):
    return pytest.importorskip("optax")


def with_gradient(loss, logits, *rest):
    losses, pullback = jax.vjp(lambda logits: loss(logits, *rest), logits)
    return losses, pullback(jnp.ones_like(losses))[0]


def batch_with_gaps():
    """The rows have a repeat, no labels, padding at the start, and too few frames. Blank 2."""
    logits = oracle.random_batch(0, 4, 7, 3, 4)[0]
    skipped = np.zeros((4, 7), np.float32)
    skipped[0, 3] = skipped[1, 5:] = skipped[2, :2] = skipped[3, 2:] = 1
    labels = np.int32([[1, 1, 0], [0, 0, 0], [3, 0, 0], [1, 1, 0]])
    return logits, skipped, labels, forms.paddings(np.array([3, 0, 2, 2]), 3)


def test_agrees_on_masks_with_gaps(original):
    logits, labels, _, counts = oracle.random_batch(1, 4, 20, 4, 6)
    skipped = np.random.default_rng(0).random((4, 20)) < 0.3
    rest = (np.float32(skipped), labels, forms.paddings(counts, 4))
    run = jax.jit(with_gradient, static_argnums=0)
    losses, gradient = run(original.ctc_loss, logits, *rest)
    logits[skipped] = np.nan
    ours = run(optax.ctc_loss, logits, *rest)
    np.testing.assert_allclose(optax.ctc_loss(logits, *rest), losses, rtol=1e-5)
    np.testing.assert_allclose(ours[0], losses, rtol=1e-5)
    np.testing.assert_allclose(ours[1], gradient, atol=1e-5)


@pytest.mark.parametrize(
    ("frame_mask", "label_mask", "message"),
    [
        ([0, 0.5], [0, 0], "`logit_paddings` holds 0.5 in row 1 at position 1"),
        ([0, 0], [1, 0], "`label_paddings` has a label after padding in row 1"),
    ],
)
def test_bad_masks(frame_mask, label_mask, message):
    masks = np.float32([[0, 0], frame_mask]), np.float32([[0, 0], label_mask])
    arguments = np.zeros((2, 2, 3)), masks[0], np.array([[1, 2]] * 2), masks[1]
    with pytest.raises(ValueError, match=message):
        optax.ctc_loss(*arguments)
    assert np.isnan(jax.jit(optax.ctc_loss)(*arguments)).tolist() == [False, True]


def test_a_weight_of_0_hides_an_impossible_row(original):
    logits, *rest = batch_with_gaps()

    def weighted(loss):
        def total(logits):
            return (loss(logits, *rest, blank_id=2) * np.float32([1, 2, 3, 0])).sum()

        return jax.jit(jax.value_and_grad(total))(logits)

    for ours, theirs in zip(weighted(optax.ctc_loss), weighted(original.ctc_loss), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize("log_epsilon", [-1e5, -300.0, -np.inf])
def test_an_impossible_row_costs_minus_log_epsilon(log_epsilon):
    logits, *rest = batch_with_gaps()
    losses, gradient = with_gradient(optax.ctc_loss, logits, *rest, 2, log_epsilon)
    assert losses[3] == -log_epsilon
    assert not gradient[3].any()
    np.testing.assert_array_equal(losses[:3], optax.ctc_loss(logits, *rest, 2)[:3])


def test_forward_probs_and_their_gradient(original):
    logits, skipped, labels, padded = batch_with_gaps()

    def run(function, logits):
        def total(logits):
            losses, in_blank, in_label = function(logits, skipped, labels, padded, blank_id=2)
            # optax goes on into the padding, and its unreached states only lie near -1e5.
            in_blank = jnp.where(np.pad(padded, [(0, 0), (1, 0)]), -1e5, in_blank)
            states = jnp.concatenate([in_blank, jnp.where(padded, -1e5, in_label)], -1)
            states = jnp.where(states < -9e4, -1e5, states)
            return states.sum() + losses[:3].sum(), (states, losses[:3])

        return jax.tree.leaves(jax.jit(jax.grad(total, has_aux=True))(logits))

    expected = run(original.ctc_loss_with_forward_probs, logits)
    logits[skipped == 1] = np.nan
    for ours, theirs in zip(run(optax.ctc_loss_with_forward_probs, logits), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-4, strict=True)


def test_forward_probs_of_unreached_states_and_bad_rows():
    logits, skipped, labels, padded = batch_with_gaps()
    logits[0, :, 0], labels[2, 0] = -np.inf, 9
    run = jax.jit(optax.ctc_loss_with_forward_probs, static_argnums=4)
    losses, in_blank, in_label = map(np.asarray, run(logits, skipped, labels, padded, 2, -500.0))
    assert losses[0] == 500
    assert (in_label[:, 0, 2] == -500).all()
    assert in_label[-1, 0, 1] > -50
    assert (in_label[:, 1] == -500).all()
    assert (in_blank[:, 1, 1:] == -500).all()
    np.testing.assert_allclose(in_blank[-1, 1, 0], -losses[1], rtol=1e-6)
    assert np.isnan(in_blank).any((0, 2)).tolist() == [False, False, True, False]


@pytest.mark.jax_version
@pytest.mark.slow
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_forward_probs_of_a_sharded_batch(axis_type):
    def last_frame(*batch):
        return optax.ctc_loss_with_forward_probs(*batch, 2)[1][-1]

    expected = np.asarray(last_frame(*batch_with_gaps()))
    rows = jax.P("data")
    with jax.set_mesh(jax.make_mesh((4,), ("data",), (axis_type,), devices=four_devices())):
        batch = jax.device_put(batch_with_gaps(), rows)
        for run in last_frame, jax.shard_map(last_frame, in_specs=rows, out_specs=rows):
            np.testing.assert_allclose(jax.jit(run)(*batch), expected, rtol=1e-6)


def test_vmap_over_masks_runs_one_branch():
    """Only the second layer's mask has gaps, and its frames still move."""
    logits, skipped, *rows = batch_with_gaps()
    masks = np.stack([np.sort(skipped), skipped])

    def layer(logits, mask):
        return with_gradient(optax.ctc_loss, logits, mask, *rows, 2)

    layers = jax.jit(jax.vmap(layer)).lower(np.stack([logits, logits]), masks)
    assert "stablehlo.case" in layers.as_text()
    losses, gradients = layers.compile()(np.stack([logits, logits]), masks)
    for index, mask in enumerate(masks):
        expected_losses, expected_gradient = layer(logits, mask)
        np.testing.assert_allclose(losses[index], expected_losses, rtol=1e-6)
        np.testing.assert_allclose(gradients[index], expected_gradient, atol=1e-6)
