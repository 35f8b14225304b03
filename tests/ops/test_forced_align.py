"""Forced alignment's values, on every set of kernels."""

import functools

import align_oracle
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import log_softmax, random_batch
from paths import best_paths

from jax_ctc import Alignment, ctc_loss, forced_align

SMALL = (6, 40, 18, 7)  # B, T, U, V. Most tests share this shape, and so one compilation.


def assert_matches(actual, expected, rtol=2e-6):
    for name, ours, theirs in zip(actual._fields, actual, expected, strict=True):
        if name in ("scores", "confidences"):
            atol = rtol * actual.path.shape[-1] / 20 if name == "scores" else 1e-30
            np.testing.assert_allclose(ours, theirs, rtol=5 * rtol, atol=atol, err_msg=name)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=name)


def check(batch, backend, **options):
    actual = forced_align(*batch, backend=backend, **options)
    assert_matches(actual, align_oracle.align(*batch, **options))
    return actual


def assert_unaligned(alignment, row, score):
    np.testing.assert_equal(np.asarray(alignment.scores)[row], score)
    for field in (alignment.path, alignment.starts, alignment.ends):
        assert np.all(np.asarray(field)[row] == -1)
    assert np.all(np.asarray(alignment.confidences)[row] == 0)


def assert_same_rows(first, second, rows):
    for ours, theirs in zip(first, second, strict=True):
        np.testing.assert_array_equal(np.asarray(ours)[rows], np.asarray(theirs)[rows])


@pytest.mark.parametrize("merge", [True, False])
def test_matches_enumerated_paths_and_their_earliest_tie(backend, merge):
    rng = np.random.default_rng(0)
    for logits in (rng.standard_normal((5, 3)), rng.integers(0, 2, (5, 3)), np.zeros((5, 3))):
        logits = logits.astype(np.float32)
        best = best_paths(logits, merge=merge)
        labels = np.array([[*row] + [-1] * (5 - len(row)) for row in best])
        actual = forced_align(
            logits[None], labels, normalize=False, merge_repeated=merge, backend=backend
        )
        np.testing.assert_array_equal(actual.path, [path.classes for path in best.values()])
        np.testing.assert_allclose(actual.scores, [path.score for path in best.values()], atol=1e-6)


def test_known_answers(backend, vectors):
    cases = [case for case in vectors if case["kind"] == "align"]
    assert [case["blank"] for case in cases] == [5] * 4  # The last class.
    for case in cases:
        labels = np.pad(case["labels"], ((0, 0), (0, 5 - case["label_lengths"][0])))
        lengths = case["logit_lengths"], case["label_lengths"]
        actual = forced_align(case["logits"], labels, *lengths, blank_id=-1, backend=backend)
        np.testing.assert_array_equal(actual.path, case["expected"]["path"])
        expected = np.sum(case["expected"]["frame_log_prob"], -1)
        np.testing.assert_allclose(actual.scores, expected, **case["tolerance"])


def test_speech(backend, speech):
    batch = [speech[name] for name in ("logits", "labels", "logit_lengths", "label_lengths")]
    actual = forced_align(*batch, backend=backend)
    live = np.arange(batch[0].shape[1]) < batch[2][:, None]
    np.testing.assert_array_equal(actual.path, np.where(live, speech["viterbi_path"], -1))
    np.testing.assert_allclose(actual.scores, speech["viterbi_score"], rtol=1e-6)


@given(
    seed=st.integers(0, 2**16),
    scale=st.sampled_from([0.1, 1, 30]),
    tied=st.booleans(),
    masked=st.sampled_from([0, 0.1]),
)
def test_random_batches(backend, seed, scale, tied, masked):
    logits, *rest = random_batch(seed, *SMALL, scale=scale)
    logits = logits.round() if tied else logits
    logits[np.random.default_rng(seed).random(logits.shape) < masked] = -np.inf
    check((logits, *rest), backend)


def test_options(backend):
    check(random_batch(1, *SMALL), backend, normalize=False, merge_repeated=False)


@functools.cache
def edge_case_batch(classes, merge):
    lengths = [(247, 7), (248, 8), (249, 63), (496, 255), (497, 256), (640, 320), (1100, 513)]
    lengths += [(1030, 1023), (1024, 1024), (1100, 1030)]
    logits, labels, *_ = random_batch(2, len(lengths), 1100, 1030, classes)
    labels[-3:] = 1 + np.arange(1030) % 4  # No repeats, so that these tight rows fit.
    batch = logits.round(), labels, *np.transpose(lengths)
    return batch, align_oracle.align(*batch, merge_repeated=merge)


@pytest.mark.native_only
@pytest.mark.parametrize(("classes", "merge"), [(5, True), (1040, False)])
def test_lengths_around_vectors_tiles_and_chunks(kernels, classes, merge):
    batch, expected = edge_case_batch(classes, merge)
    assert np.isfinite(expected[1]).all()
    assert_matches(forced_align(*batch, merge_repeated=merge, backend="native"), expected)


def test_one_long_clip_whose_labels_bunch_up(backend):
    """The path runs along both edges of the reachable band, and threads share the clip."""
    logits, labels, *lengths = random_batch(3, 1, 3000, 1600, 30)
    logits[0, 900:2100, 0] += 50
    check((logits, labels, *lengths), backend)


@pytest.mark.native_only
def test_an_n_best_list_shares_its_clip(kernels):
    """Rows differ in length and validity, on a clip that is long enough for checkpoints."""
    logits, _, frames, _ = random_batch(1, 2, 1500, 0, 6)
    _, labels, _, counts = random_batch(2, 6, 0, 1040, 6)
    counts[1], labels[3, 0] = 0, -1
    actual = traced("native")(
        logits[:, None], labels.reshape(2, 3, -1), frames[:, None], counts.reshape(2, 3)
    )
    actual = jax.device_get(actual)
    assert np.isnan(actual.scores[1, 0])
    valid = np.arange(6) != 3
    batch = [x[valid] for x in (logits.repeat(3, 0), labels, frames.repeat(3), counts)]
    rows = Alignment(*(np.reshape(x, (6, *x.shape[2:]))[valid] for x in actual))
    assert_matches(rows, align_oracle.align(*batch))


def test_tiny_margins_decide_after_large_sums(backend):
    """Every path pays 1e6 nats, beside which float32 could not tell 1e-6 from 0."""
    logits, labels, frames, counts = random_batch(4, *SMALL, scale=1e-3)
    logits = (logits * 2**20).round() / 2**20
    logits[:, 0, -1], labels = 1e6, np.minimum(labels, SMALL[-1] - 2)
    assert np.isfinite(check((logits, labels, frames, counts), backend).scores).all()


def test_a_constant_added_to_a_frame_changes_nothing(backend):
    logits, *rest = random_batch(5, *SMALL)
    logits = (4 * logits).round()
    logits[:, 3] = 0
    expected = forced_align(logits, *rest, backend=backend)
    logits[:, 3], logits[:, 5] = np.finfo(np.float32).min, logits[:, 5] + 1e7
    assert_same_rows(forced_align(logits, *rest, backend=backend), expected, slice(None))


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision(backend, dtype):
    logits, *rest = random_batch(6, *SMALL)
    actual = check((logits.astype(dtype), *rest), backend)
    assert [x.dtype for x in actual] == ["int32", "float32", "int32", "int32", "float32"]


def test_float64(backend, x64):
    logits, *rest = random_batch(7, *SMALL)
    batch = logits.astype(np.float64) * np.pi, *rest
    actual = forced_align(*batch, backend=backend)
    assert_matches(actual, align_oracle.align(*batch), rtol=1e-13)
    assert [x.dtype for x in actual] == ["int32", "float64", "int32", "int32", "float64"]


def test_padding_has_no_effect(backend):
    logits, labels, frames, counts = random_batch(8, *SMALL)
    expected = forced_align(logits, labels, frames, counts, backend=backend)
    logits[np.arange(SMALL[1]) >= frames[:, None]] = np.nan
    padding = np.arange(SMALL[2]) >= counts[:, None]
    for args in [
        (np.where(padding, 2**31 - 1, labels), frames, counts),
        (np.where(padding, -100, labels), frames),
    ]:
        assert_same_rows(forced_align(logits, *args, backend=backend), expected, slice(None))


def test_impossible_rows_are_those_of_the_loss(backend):
    logits, labels, frames, counts = random_batch(9, *SMALL, ragged=False)
    expected = forced_align(logits, labels, frames, counts, backend=backend)
    frames[0] = counts[0] - 1
    labels[1], frames[1] = 1, 2 * counts[1] - 2
    logits[2, :, labels[2, 4]] = -np.inf
    logits[3, :, labels[3, 4]] = np.finfo(np.float32).min
    logits[4, :, labels[4, 4]] = -1.1e7
    actual = forced_align(logits, labels, frames, counts, backend=backend)
    assert_unaligned(actual, slice(5), -np.inf)
    assert_same_rows(actual, expected, 5)
    np.testing.assert_array_equal(
        np.isinf(ctc_loss(logits, labels, frames, counts)), np.isinf(actual.scores)
    )


def test_unusable_frames_give_nan(backend):
    logits, *rest = random_batch(10, *SMALL)
    expected = forced_align(logits, *rest, backend=backend)
    logits[0, 3, 2], logits[1, 0, 0], logits[2, 5] = np.nan, np.inf, -np.inf
    actual = forced_align(logits, *rest, backend=backend)
    assert_unaligned(actual, slice(3), np.nan)
    assert_same_rows(actual, expected, slice(3, None))
    as_given = forced_align(logits, *rest, normalize=False, merge_repeated=False, backend=backend)
    assert_unaligned(as_given, slice(2), np.nan)
    assert_unaligned(as_given, 2, -np.inf)


@pytest.mark.parametrize(
    ("array", "index", "value", "message"),
    [
        (1, (2, 0), 0, "which is the blank"),
        (1, (2, 1), -1, "classes run from 0 to 6"),
        (1, (2, 1), 2**31 - 1, "classes run from 0 to 6"),
        (2, 2, -1, "`logit_lengths` is -1 in row 2"),
        (2, 2, 41, "`logit_lengths` is 41 in row 2"),
        (3, 2, -(2**31), "`label_lengths` is -2147483648 in row 2"),
        (3, 2, 2**31 - 1, "`label_lengths` is 2147483647 in row 2"),
    ],
)
def test_invalid_rows(backend, array, index, value, message):
    batch = random_batch(11, *SMALL)
    expected = forced_align(*batch, backend=backend)
    batch[array][index] = value
    with pytest.raises(ValueError, match=message):
        forced_align(*batch, backend=backend)
    actual = traced(backend)(*batch)
    assert_unaligned(actual, 2, np.nan)
    assert_same_rows(actual, expected, [0, 1, 3, 4, 5])


@functools.cache
def traced(backend):
    return jax.jit(functools.partial(forced_align, backend=backend))


def test_empty_rows(backend):
    logits, labels, frames, counts = random_batch(12, *SMALL)
    frames[:2], counts[1:3] = 0, 0
    actual = check((logits, labels, frames, counts), backend)
    blanks = log_softmax(logits[2, : frames[2]])[:, 0].sum()
    np.testing.assert_allclose(actual.scores[:3], [-np.inf, 0, blanks], rtol=1e-6)


@pytest.mark.parametrize("shape", [(0, 4, 2, 3), (2, 0, 2, 3), (2, 4, 0, 1)])
def test_empty_axes(backend, shape):
    check(random_batch(13, *shape, ragged=False), backend)
