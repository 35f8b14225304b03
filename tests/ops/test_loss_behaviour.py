"""Each row of the table in docs/behaviour.md."""

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from loss_checks import assert_accurate, loss_and_gradient
from shapes import native_only

from jax_ctc import ctc_loss, ctc_posteriors, forced_align

FRAMES, WIDTH, CLASSES = 24, 6, 10
MANY_CLASSES = 257  # With these, the CPU and the GPU both take other routes.


@pytest.fixture(params=[CLASSES, *native_only(MANY_CLASSES)])
def batch(request):
    logits, labels, _, _ = oracle.random_batch(0, 3, FRAMES, WIDTH, request.param)
    return [logits, labels, np.array([24, 19, 20], np.int32), np.array([6, 4, 5], np.int32)]


def assert_only_row_1_changed(before, after):
    for old, new in zip(before, after, strict=True):
        np.testing.assert_array_equal(old[::2], new[::2])


@pytest.mark.parametrize("garbage", [np.nan, np.inf, -np.inf, 3e38])
def test_padding_has_no_effect(backend, batch, garbage):
    before = assert_accurate(batch, backend)
    batch[0][1, 19:], batch[1][1, 4:] = garbage, [2**31 - 1, -(2**31)]
    np.testing.assert_equal(loss_and_gradient(*batch, backend=backend), before)


def test_empty_rows(backend, batch):
    batch[2][:], batch[3][:] = [24, 0, 0], [0, 0, 1]
    losses, _ = assert_accurate(batch, backend)
    np.testing.assert_allclose(
        losses, [-oracle.log_softmax(batch[0][0])[:, 0].sum(), 0, np.inf], 1e-6
    )


@pytest.mark.parametrize(
    "shape", [(0, 5, 2, 3), (2, 0, 2, 3), (2, 5, 0, 3), (2, 0, 0, 3), (2, 5, 0, 1)]
)
def test_empty_axes(backend, shape):
    batch = oracle.random_batch(0, *shape)
    losses, gradient = assert_accurate(batch, backend)
    assert (losses.shape, gradient.shape) == (shape[:1], batch[0].shape)


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("mask", [-np.inf, np.finfo(np.float32).min])
def test_masked_classes(backend, batch, mask, normalize):
    spared = forced_align(*batch).path[..., None] == np.arange(batch[0].shape[-1])[None, None]
    batch[0][(np.random.default_rng(0).random(spared.shape) < 0.15) & ~spared] = mask
    losses, gradient = assert_accurate(batch, backend, normalize=normalize)
    assert np.isfinite(losses).all()
    assert not gradient[batch[0] == mask].any()


def too_few_frames(batch):
    batch[1][1], batch[2][1] = 3, 6  # Four equal labels need seven.


def no_path(batch):
    batch[0][1, :, batch[1][1, 2]] = -np.inf


def too_unlikely(batch):
    batch[1][1] = [1, 2, 3, 4, 5, 6]
    batch[0][1, :, 1:3] = -5.1e6


@pytest.mark.parametrize("spoil", [too_few_frames, no_path, too_unlikely])
def test_impossible_rows(backend, batch, spoil):
    before = loss_and_gradient(*batch, backend=backend)
    spoil(batch)
    losses, gradient = loss_and_gradient(*batch, backend=backend)
    assert losses[1] == np.inf
    assert not gradient[1].any()
    assert_only_row_1_changed(before, (losses, gradient))
    zeroed = loss_and_gradient(*batch, zero_infinity=True, backend=backend)
    np.testing.assert_equal(zeroed, (np.where(losses == np.inf, 0, losses), gradient))
    assert not ctc_posteriors(*batch, backend=backend)[1].any()


def test_a_row_just_short_of_impossible(backend, batch):
    batch[1][1] = [1, 2, 3, 4, 5, 6]
    batch[0][1, :, 1:3] -= 4.9e6
    assert 9.7e6 < assert_accurate(batch, backend)[0][1] < 1e7


def test_a_frame_of_minus_infinity_is_impossible_without_normalize(backend, batch):
    batch[0][1, 7] = -np.inf
    assert assert_accurate(batch, backend, normalize=False)[0][1] == np.inf


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf])
def test_nan_is_seen_in_any_class(backend, value, normalize):
    logits, *rest = oracle.random_batch(0, 37, 3, 1, 37, ragged=False)
    logits[np.arange(37), 1, np.arange(37)] = value
    logits[0, 1, 1:] = -np.inf
    found = loss_and_gradient(logits, *rest, normalize=normalize, backend=backend)
    assert all(np.isnan(x).all() for x in found)


BAD_ROWS = {
    "NaN": (0, (1, 18, 9), np.nan),
    "+inf": (0, (1, 0, 0), np.inf),
    "all -inf": (0, (1, 7), -np.inf),
    "blank label": (1, (1, 3), 0),
    "negative label": (1, (1, 0), -1),
    "label too large": (1, (1, 2), MANY_CLASSES),
    "huge label": (1, (1, 2), 2**31 - 1),
    "negative frames": (2, 1, -1),
    "too many frames": (2, 1, FRAMES + 1),
    "huge frames": (2, 1, 2**31 - 1),
    "negative labels": (3, 1, -(2**31)),
    "too many labels": (3, 1, WIDTH + 1),
}


@pytest.mark.parametrize("case", BAD_ROWS)
def test_bad_rows_are_nan_unless_masked(backend, batch, case):
    options = {"zero_infinity": True, "backend": backend}
    before = loss_and_gradient(*batch, cotangents=[1.0, 1, 1], **options)
    argument, index, value = BAD_ROWS[case]
    batch[argument][index] = value
    losses, gradient = loss_and_gradient(*batch, cotangents=[1.0, 1, 1], **options)
    assert np.isnan(losses[1])
    assert np.isnan(gradient[1, :19]).all()
    assert argument == 2 or not gradient[1, 19:].any()
    assert_only_row_1_changed(before, (losses, gradient))

    masked = loss_and_gradient(*batch, cotangents=[1.0, 0, 1], **options)
    assert not masked[1][1].any()
    assert_only_row_1_changed(before, masked)


def test_the_gradient_is_scaled_by_the_cotangent(backend, batch):
    weights = np.array([-2.5, 1e-20, 65536.0])
    _, gradient = loss_and_gradient(*batch, cotangents=weights, backend=backend)
    _, expected = oracle.loss_and_gradient(*batch)
    np.testing.assert_allclose(gradient / weights[:, None, None], expected, atol=2e-6)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint32, np.int64, np.uint64])
def test_integer_dtypes(batch, x64, dtype):
    batch[1] = batch[1].clip(max=np.iinfo(np.int8).max)
    converted = [batch[0], *(x.astype(dtype) for x in batch[1:])]
    np.testing.assert_array_equal(ctc_loss(*converted), ctc_loss(*batch))
    np.testing.assert_array_equal(jax.jit(ctc_loss)(*converted), ctc_loss(*batch))


def test_huge_integers_do_not_wrap_around(batch, x64):
    batch[1] = batch[1] + np.array([[0], [2**32], [0]])
    assert np.isnan(jax.jit(ctc_loss)(*batch)).tolist() == [False, True, False]
    with pytest.raises(ValueError, match=str(batch[1][1, 0])):
        ctc_loss(*batch)


def test_lists_and_any_number_of_batch_axes(batch):
    expected = ctc_loss(*batch)
    np.testing.assert_array_equal(ctc_loss(*(x.tolist() for x in batch)), expected)
    np.testing.assert_array_equal(ctc_loss(*(x[1] for x in batch)), expected[1])
    np.testing.assert_array_equal(ctc_loss(*(x[None, :, None] for x in batch))[0, :, 0], expected)
    assert ctc_loss(batch[0][0], []) == ctc_loss(batch[0][0], [-1])


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_default_lengths(batch, wrap):
    logits, labels, _, counts = batch
    labels = np.where(np.arange(WIDTH) < counts[:, None], labels, [[-1], [-100], [-1]])
    expected = ctc_loss(logits, labels, np.full(3, FRAMES), counts)
    np.testing.assert_array_equal(wrap(ctc_loss)(logits, jnp.asarray(labels)), expected)


@pytest.mark.parametrize(
    ("frames", "classes"),
    [
        (37, 20),
        *native_only((90, 20)),
        pytest.param(90, 6000, marks=[pytest.mark.slow, pytest.mark.native_only]),
    ],
)
def test_same_bits_alone_in_company_and_again(backend, frames, classes):
    """With 6,000 classes, threads share a lone clip's frames, but not those of a large batch."""
    batch = oracle.random_batch(1, 17, frames, 18, classes)
    together = loss_and_gradient(*batch, backend=backend)
    np.testing.assert_equal(loss_and_gradient(*batch, backend=backend), together)
    others = [np.concatenate([x[:1], x[:0:-1]]) for x in batch]
    np.testing.assert_equal(
        [x[0] for x in loss_and_gradient(*others, backend=backend)], [x[0] for x in together]
    )
    if backend == "native":
        alone = loss_and_gradient(*(x[:1] for x in batch), backend=backend)
        np.testing.assert_equal([x[0] for x in alone], [x[0] for x in together])


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("classes", [37, 301])
@pytest.mark.native_only  # XLA chooses the order of its own sums.
def test_same_bits_wherever_a_row_lies_in_memory(kernels, dtype, classes):
    logits, *rest = oracle.random_batch(2, 1, 19, 5, classes, ragged=False)
    copies = [np.repeat(x, 8, 0) for x in (logits.astype(dtype), *rest)]
    for values in loss_and_gradient(*copies, backend="native"):
        assert (values == values[0]).all()


def test_posteriors_sum_to_one_on_real_frames(backend, batch):
    batch[0][2, 3, 3] = np.nan
    posteriors = np.asarray(ctc_posteriors(*batch, backend=backend))
    live = np.arange(FRAMES) < batch[2][:, None]
    np.testing.assert_allclose(posteriors[:2].sum(-1), live[:2], atol=1e-6)
    np.testing.assert_array_equal(np.isnan(posteriors[2]).all(-1), live[2])
    _, minus_expected = oracle.loss_and_gradient(*(x[:2] for x in batch), normalize=False)
    np.testing.assert_allclose(posteriors[:2], -minus_expected, atol=2e-6)
