"""The loss and its gradient against independent answers."""

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from loss_checks import assert_accurate, loss_and_gradient
from shapes import native_only

from jax_ctc import ctc_loss, ctc_posteriors


@pytest.mark.parametrize(("blank", "merge"), [(0, True), (2, False)])
def test_every_labelling_matches_enumerated_alignments(backend, blank, merge):
    logits = oracle.random_batch(0, 1, 6, 0, 3)[0]
    totals = oracle.enumerate_labellings(logits[0], blank, merge)
    labels = np.array([[*row] + [-1] * (6 - len(row)) for row in totals])
    options = {"blank_id": blank, "merge_repeated": merge, "backend": backend}
    probabilities = np.array([total for total, _ in totals.values()])
    np.testing.assert_allclose(ctc_loss(logits, labels, **options), -np.log(probabilities), 1e-6)
    posteriors = [occupancy / total for total, occupancy in totals.values()]
    np.testing.assert_allclose(ctc_posteriors(logits, labels, **options), posteriors, atol=1e-6)


def padded_to(array, shape):
    return np.pad(array, [(0, size - own) for size, own in zip(shape, array.shape, strict=True)])


def test_known_answers(backend, vectors):
    cases = [
        c for c in vectors if c["kind"] == "loss" and "label_contains_blank" not in c["options"]
    ]
    assert len(cases) >= 15
    for case in cases:
        batch = [np.array(case[key]) for key in ("labels", "logit_lengths", "label_lengths")]
        padding = np.arange(case["logits"].shape[1]) >= batch[1][:, None]
        logits = np.where(padding[..., None], np.nan, case["logits"])
        batch = logits, *batch
        if backend == "jax":  # So that cases with as many classes share a program.
            shapes = (3, 20, logits.shape[-1]), (3, 5), (3,), (3,)
            batch = map(padded_to, batch, shapes)
        losses, gradient = loss_and_gradient(*batch, blank_id=case["blank"], backend=backend)
        rows, frames, _ = logits.shape
        for key, values in {"loss": losses[:rows], "grad": gradient[:rows, :frames]}.items():
            if key in case["expected"]:
                expected = case["expected"][key]
                np.testing.assert_allclose(
                    values, expected, **case["tolerance"], err_msg=case["name"]
                )


@pytest.mark.slow
def test_speech(backend, speech):
    batch = [speech[key] for key in ("logits", "labels", "logit_lengths", "label_lengths")]
    losses = ctc_loss(*batch, backend=backend)
    assert (abs(losses - speech["loss"]) <= 1e-6 * speech["loss"] + 5e-7 * batch[2]).all()
    assert_accurate([x[:4] for x in batch], backend)


@given(
    seed=st.integers(0, 2**31),
    scale=st.sampled_from([0.01, 1, 10, 1e3]),
    offset=st.sampled_from([0, -300, 1e4]),
    alphabet=st.integers(1, 8),
    options=st.sampled_from([{}, {"normalize": False}, {"merge_repeated": False}]),
)
def test_random_batches(backend, seed, scale, offset, alphabet, options):
    logits, labels, *_ = oracle.random_batch(seed, 5, 40, 21, 9, scale)
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, 41, 5), rng.integers(0, 22, 5)
    assert_accurate((logits + offset, labels % alphabet + 1, *lengths), backend, **options)


@pytest.mark.native_only
def test_label_counts_around_every_vector_warp_and_block(backend):
    counts = [n + d for n in (4, 8, 16, 32, 48, 64, 128, 256, 512) for d in (-1, 0, 1)]
    logits, labels, *_ = oracle.random_batch(1, len(counts), 640, 513, 23)
    counts = np.array([0, 1, *counts[2:]])
    assert_accurate((logits, labels, counts * 9 // 8 + 40, counts), backend)


@pytest.mark.parametrize("width", [511, *native_only(512, 1030)])
def test_widths_around_a_block_with_barely_enough_frames(backend, width):
    logits, labels, *_ = oracle.random_batch(2, 2, width + 5, width, 700)
    labels[0] = np.arange(width) % 699 + 1
    assert_accurate((logits, labels, np.array([width, width + 5]), np.full(2, width)), backend)


@pytest.mark.parametrize("classes", [300, *native_only(900)])
def test_an_nbest_list_that_uses_hundreds_of_classes(backend, classes):
    logits, labels, *_ = oracle.random_batch(7, 6, 170, 140, classes, ragged=False)
    counts, weights = np.array([140, 3, 0, 129, 128, 77]), np.float32([1, -2, 0.5, 3, 0, 1])
    rows = labels, np.array([165]), counts
    losses, gradient = loss_and_gradient(logits[:1], *rows, cotangents=weights, backend=backend)
    alone = oracle.loss_and_gradient(logits[[0] * 6], labels, np.full(6, 165), counts)
    np.testing.assert_allclose(losses, alone[0], rtol=1e-6)
    np.testing.assert_allclose(gradient[0], np.tensordot(weights, alone[1], 1), atol=5e-5)


@pytest.mark.parametrize(
    ("frames", "width", "classes"), [(17, 8, 3), *native_only((3, 2, 4), (80, 20, 256))]
)
def test_short_clips_around_every_group_of_lanes(backend, frames, width, classes):
    logits, labels, *_ = oracle.random_batch(frames, 35, frames, width, classes, scale=3)
    rng = np.random.default_rng(frames)
    lengths = rng.integers(0, frames + 1, 35), rng.integers(0, width + 1, 35)
    logits[np.arange(frames) >= lengths[0][:, None]] = np.nan
    assert_accurate((logits, labels, *lengths), backend)


def test_frame_counts_around_every_chunk(backend):
    logits, labels, *_ = oracle.random_batch(3, 51, 50, 6, 12, blank_id=5)
    frames = np.arange(51)
    assert_accurate((logits, labels, frames, np.minimum(frames // 2, 6)), backend, blank_id=5)


@pytest.mark.parametrize(
    "classes",
    [2, 1025, *native_only(3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 128, 129, 157, 158, 256, 257, 8193)],
)
def test_class_counts_around_every_vector_and_table(backend, classes):
    for width in (2, 14):  # Few and many of the classes in use.
        logits, labels, frames, _ = oracle.random_batch(classes, 2, 35, 14, classes, blank_id=-1)
        assert_accurate((logits, labels, frames, np.array([width, 1])), backend, blank_id=-1)


@pytest.mark.parametrize(
    ("frames", "classes"),
    [(40, 101), *native_only((40, 3), (90, 3), (90, 24), (40, 301), (40, 1040))],
)
@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_rounds_only_the_gradient(backend, dtype, frames, classes):
    logits, *rest = oracle.random_batch(4, 3, frames, 12, classes, scale=3)
    logits[0] *= 1e-5  # Subnormal in float16.
    logits[1, :, 2], logits[2, 3, 1] = -np.inf, np.inf
    logits = logits.astype(dtype)
    losses, gradient = loss_and_gradient(logits, *rest, backend=backend)
    assert (losses.dtype, gradient.dtype) == (np.float32, dtype)
    wide_losses, wide_gradient = loss_and_gradient(
        logits.astype(np.float32), *rest, backend=backend
    )
    np.testing.assert_allclose(losses, wide_losses, rtol=2e-7)
    info = jnp.finfo(dtype)
    np.testing.assert_allclose(
        gradient.astype(np.float32), wide_gradient, rtol=0.51 * float(info.eps), atol=1e-7
    )


@pytest.mark.parametrize(
    ("frames", "classes"), [(90, 6), *native_only((70, 3), (90, 3), (70, 301))]
)
def test_float64(backend, x64, frames, classes):
    logits, *rest = oracle.random_batch(5, 4, frames, 19, classes, scale=5)
    logits = logits.astype(np.float64) / 3
    losses, gradient = loss_and_gradient(logits, *rest, backend=backend)
    expected_losses, expected_gradient = oracle.loss_and_gradient(logits, *rest)
    assert losses.dtype == gradient.dtype == np.float64
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-13)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-12)


def test_check_grads(backend, x64):
    logits, *rest = oracle.random_batch(6, 2, 20, 4, 5)
    loss = jax.jit(lambda x: ctc_loss(x, *rest, backend=backend))
    check_grads(loss, (logits.astype(np.float64),), order=1, modes=["rev"])
