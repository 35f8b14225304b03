"""Each segment of a packed row has the loss and the gradient that it would have alone."""

import functools

import jax
import jax.numpy as jnp
import loss_checks
import numpy as np
import packing
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shapes import native_only

from jax_ctc import packed_ctc_loss
from jax_ctc._ops import loss_primitives, packed_loss

# Each segment's frames and labels: ordinary, no labels, empty, no frames, and too few frames.
MIXED = [
    [(20, 5), (7, 0), (0, 0), (0, 2), (3, 4)],
    [(1, 1), (33, 9), (2, 3), (9, 2), (0, 0)],
    [(0, 0)] * 5,
]
SEGMENTS, FRAMES, WIDTH = 5, 48, 16
WEIGHTS = np.linspace(-1, 2, 15, dtype=np.float32).reshape(3, SEGMENTS)


def mixed(classes=6, seed=0, **how):
    return packing.random_packs(seed, MIXED, FRAMES, WIDTH, classes, **how)


@functools.cache
def _compiled(**options):
    @jax.jit
    def run(weights, penalty, logits, *rest):
        penalty = 0 if penalty is None else penalty
        loss = functools.partial(packed_ctc_loss, delay_penalty=penalty, **options)
        losses, pull_back = jax.vjp(lambda x: loss(x, *rest), logits)
        return losses, pull_back(jnp.broadcast_to(weights, losses.shape).astype(losses.dtype))[0]

    return run


def loss_and_gradient(batch, num_segments=SEGMENTS, weights=WEIGHTS, penalty=None, **options):
    run = _compiled(num_segments=num_segments, **options)
    return tuple(map(np.array, run(np.asarray(weights), penalty, *batch)))


def assert_accurate(batch, backend, num_segments=SEGMENTS, weights=WEIGHTS, bound=None, **options):
    losses, gradient = loss_and_gradient(
        batch, num_segments, weights, backend=backend, max_label_length=bound, **options
    )
    expected = packing.loss_and_gradient(batch, num_segments, weights, **options)
    np.testing.assert_allclose(losses, expected[0], rtol=1e-6, atol=1e-5)
    np.testing.assert_allclose(gradient, expected[1], rtol=0, atol=1e-5)
    assert not gradient[batch.logit_ids == 0].any()
    return losses, gradient


@given(st.data())
def test_any_layout(backend, data):
    segment = st.tuples(st.integers(0, FRAMES // SEGMENTS), st.integers(0, WIDTH // SEGMENTS))
    rows = data.draw(st.lists(st.tuples(*[segment] * SEGMENTS), min_size=3, max_size=3))
    seed, shuffle = data.draw(st.integers(0, 99)), data.draw(st.booleans())
    assert_accurate(packing.random_packs(seed, rows, FRAMES, WIDTH, 6, shuffle), backend)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"blank_id": -1, "normalize": False, "merge_repeated": False, "penalty": np.float32(0.1)},
        {"penalty": WEIGHTS / 10},
    ],
    ids=["default", "all changed", "a penalty for each"],
)
def test_options_with_empty_and_impossible_segments(backend, options):
    losses, _ = assert_accurate(mixed(blank_id=options.get("blank_id", 0)), backend, **options)
    assert losses[0, 2:].tolist() == [0, np.inf, np.inf]
    assert not losses[2].any()


def test_value_alone_and_zero_infinity(backend):
    batch = mixed(classes=300)
    losses = packed_ctc_loss(*batch, num_segments=SEGMENTS, zero_infinity=True, backend=backend)
    expected, _ = packing.loss_and_gradient(batch, SEGMENTS)
    np.testing.assert_allclose(losses, np.where(expected == np.inf, 0, expected), rtol=1e-6)


@pytest.mark.parametrize(("classes", "bound"), [(259, 33), *native_only((5, None), (131, None))])
def test_boundaries_around_every_chunk_and_vector(backend, classes, bound):
    """A GPU reads few classes whole, numbers those in use among many, and may copy their logits."""
    sizes = [1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33]
    # The first row's segments end at those places, and the second's have those lengths.
    rows = [
        [(frames, frames // 2) for frames in np.diff([0, *sizes])],
        [(frames, frames // 2) for frames in sizes],
        [(min(labels + 15, 48), labels) for labels in sizes],
    ]
    batch = packing.random_packs(1, rows, 376, 181, classes, shuffle=False)
    assert_accurate(batch, backend, len(sizes), 1.0, bound)


@pytest.mark.native_only
def test_segments_that_span_several_blocks_of_a_gpu(backend):
    rows = [[(150, 127), (161, 128), (5, 2)], [(15, 3), (160, 129), (290, 257)]]
    assert_accurate(packing.random_packs(2, rows, 470, 390, 40), backend, 3, 1.0)


@pytest.mark.parametrize("classes", [6, 300])
@pytest.mark.native_only  # Plain JAX has no checkpoints.
def test_checkpoints_that_are_made_again_change_no_bit(backend, classes, monkeypatch):
    rows = [[(150, 130), (20, 3), (2, 4)], [(0, 0), (33, 17), (17, 0)]]
    batch = packing.random_packs(4, rows, 180, 140, classes)
    weights = np.float32([[1, 2, 3], [4, 5, 0]])
    monkeypatch.setattr(loss_primitives, "_should_fuse", lambda *_: False)
    saving = assert_accurate(batch, backend, 3, weights)
    monkeypatch.setattr(packed_loss, "_should_save_checkpoints", lambda *_: False)
    found = loss_and_gradient(
        batch, 3, weights, backend=backend, max_label_length=139
    )  # Traced anew.
    jax.tree.map(np.testing.assert_array_equal, found, saving)


def test_few_large_segments_are_shared_between_threads():
    batch = packing.random_packs(3, [[(170, 20), (90, 31)]], 280, 60, 4000)
    assert_accurate(batch, "native", 2, 1.0)


@pytest.mark.parametrize("dtype", [*native_only(np.float16), jnp.bfloat16, np.float32, np.float64])
def test_every_dtype_equals_ctc_loss(backend, dtype):
    with jax.enable_x64(dtype is np.float64):
        batch = mixed(classes=259, scale=4)
        batch = batch._replace(logits=batch.logits.astype(dtype))
        losses, gradient = loss_and_gradient(batch, backend=backend)
        clips = packing.padded(batch, SEGMENTS, loss_checks.LONG_FRAMES, WIDTH)
        expected = loss_checks.loss_and_gradient(
            *clips, cotangents=WEIGHTS.ravel(), backend=backend
        )
    assert (losses.dtype, gradient.dtype) == (expected[0].dtype, dtype)
    by_clip = packing.padded(batch._replace(logits=gradient), SEGMENTS, clips[0].shape[1], WIDTH)
    # The kernels do the very same arithmetic. Plain JAX sums in another order.
    tolerance = 8 * float(jnp.finfo(dtype).eps) if backend == "jax" else 0
    np.testing.assert_allclose(losses.ravel(), expected[0], rtol=tolerance)
    np.testing.assert_allclose(np.float64(by_clip[0]), np.float64(expected[1]), 0, tolerance)


@pytest.mark.parametrize("shape", [(0, 4, 2), (2, 0, 2), (2, 4, 0)], ids=["B", "T", "U"])
def test_axes_of_size_zero(backend, shape):
    rows, frames, width = shape
    ids = np.ones((rows, frames), np.int32), np.ones((rows, width), np.int32)
    batch = packing.Packed(np.zeros((rows, frames, 3), np.float32), ids[1], *ids)
    assert_accurate(batch, backend, 2, 1.0)


@pytest.mark.parametrize("fault", ["NaN", "inf", "blank", "class", "penalty", "too long"])
def test_a_bad_segment_affects_no_other(backend, fault):
    batch, penalty = mixed(shuffle=False), np.zeros_like(WEIGHTS)
    run = functools.partial(loss_and_gradient, penalty=penalty, backend=backend, max_label_length=9)
    losses, gradient = run(batch)
    frames, labels = batch.logit_ids[1] == 2, np.flatnonzero(batch.label_ids[1] == 2)
    if fault in ("NaN", "inf"):
        batch.logits[1, frames.argmax(), 3] = float(fault)
    elif fault == "penalty":
        penalty[1, 1] = 1e9
    elif fault == "too long":
        for array in (batch.labels, batch.label_ids):
            array[1] = np.insert(array[1], labels[0], array[1, labels[0]])[:-1]
    else:
        batch.labels[1, labels[-1]] = 0 if fault == "blank" else 6
    losses[1, 1], gradient[1, frames] = np.nan, np.nan
    jax.tree.map(np.testing.assert_array_equal, run(batch), (losses, gradient))

    weights = WEIGHTS.copy()
    weights[1, 1], gradient[1, frames] = 0, 0
    np.testing.assert_array_equal(run(batch, weights=weights)[1], gradient)


def test_nan_stays_in_its_segment_in_a_large_batch(backend, optimized):
    """There, the maximum of XLA's CPU backend skips a NaN, so its frame has a finite peak."""
    batch = packing.random_packs(0, [[(30, 3), (40, 3)]] * 12, 70, 6, 7, shuffle=False)
    expected, _ = assert_accurate(batch, backend, 2, 1.0)
    first_labels = batch.labels[:, 0]
    batch.logits[np.arange(12), 1, first_labels], expected[:, 0] = np.nan, np.nan
    losses, gradient = loss_and_gradient(batch, 2, 1.0, backend=backend, max_label_length=None)
    np.testing.assert_array_equal(losses, expected)
    np.testing.assert_array_equal(np.isnan(gradient).any(-1), batch.logit_ids == 1)


@pytest.mark.parametrize("ids", ["logit_ids", "label_ids"])
@pytest.mark.parametrize("value", [-1, SEGMENTS + 1, 1], ids=["negative", "large", "scattered"])
def test_a_bad_traced_id_makes_its_row_invalid(backend, ids, value):
    batch = mixed(shuffle=False)
    losses, gradient = loss_and_gradient(batch, backend=backend)
    getattr(batch, ids)[0, -1] = value
    losses[0], gradient[0] = np.nan, np.nan
    found = loss_and_gradient(batch, backend=backend)
    jax.tree.map(np.testing.assert_array_equal, found, (losses, gradient))

    weights = WEIGHTS.copy()
    weights[0], gradient[0] = 0, 0
    found = loss_and_gradient(batch, weights=weights, backend=backend)
    np.testing.assert_array_equal(found[1], gradient)
