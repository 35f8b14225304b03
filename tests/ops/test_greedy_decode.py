import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import log_softmax
from shapes import native_only

from jax_ctc import Hypotheses, ctc_loss, edit_distance, greedy_decode
from jax_ctc._ops.greedy_decode import GreedyOptions, decode


def expected(logits, lengths, blank_id, merge_repeated):
    shape = logits.shape[:2]
    labels, starts, ends = np.full((3, *shape), -1)
    confidences, scores = np.zeros(shape), np.zeros(len(logits))
    for b, length in enumerate(lengths):
        log_probs = log_softmax(np.asarray(logits[b, :length]).astype(np.float64))
        path, best = log_probs.argmax(-1), log_probs.max(-1)
        runs = itertools.groupby(range(length), path.item if merge_repeated else None)
        runs = [frames for frames in (list(run) for _, run in runs) if path[frames[0]] != blank_id]
        for i, frames in enumerate(runs):
            labels[b, i], starts[b, i], ends[b, i] = path[frames[0]], frames[0], frames[-1] + 1
            confidences[b, i] = np.exp(best[frames]).mean()
        scores[b] = best.sum()
    return Hypotheses(labels, (labels >= 0).sum(-1), scores, starts, ends, confidences)


def check(backend, logits, lengths, blank_id=0, merge_repeated=True, rtol=2e-6):
    options = GreedyOptions(blank_id, merge_repeated)
    actual = decode(logits, np.int32(lengths), options, backend)
    for ours, theirs in zip(actual, expected(logits, lengths, *options[:2]), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=rtol)


@pytest.mark.parametrize(
    ("classes", "blank_id", "merge_repeated"),
    [(3, 0, True), (16, 15, False), (37, 20, True), *native_only((256, 9, True), (257, 9, True))],
)
@given(seed=st.integers(0, 2**32), lengths=st.lists(st.integers(0, 41), min_size=3, max_size=3))
def test_matches_a_loop_with_ties_and_garbage_padding(
    backend, classes, blank_id, merge_repeated, seed, lengths
):
    rng = np.random.default_rng(seed)
    frames = rng.integers(-12, 3, (3, 20, classes)).astype(np.float32)
    frames[..., 1:][frames[..., 1:] < -10] = -np.inf
    logits = frames[:, np.sort(rng.integers(0, 20, 41))]  # Repeated frames make runs.
    logits[np.arange(41) >= np.array(lengths)[:, None]] = np.nan
    check(backend, logits, lengths, blank_id, merge_repeated)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, jnp.float64])
def test_dtypes(backend, x64, dtype):
    logits = np.random.default_rng(0).normal(0, 3, (2, 19, 21)).astype(dtype)
    check(backend, logits, [19, 9], rtol=1e-13 if dtype == jnp.float64 else 2e-6)


def test_a_long_clip_is_shared_between_threads(backend):
    logits = np.random.default_rng(0).normal(0, 3, (1, 700, 1203)).astype(np.float32)
    check(backend, logits, [611])


def test_a_confident_path_keeps_the_digits_of_its_score(backend):
    check(backend, 18 * np.eye(3, dtype=np.float32)[np.arange(123).reshape(3, 41) % 3], [41, 7, 1])


@pytest.mark.parametrize("normalize", [True, False])
def test_a_bad_row_is_empty_and_leaves_the_others_alone(backend, normalize):
    logits = np.random.default_rng(0).normal(size=(6, 9, 21)).astype(np.float32)
    options = GreedyOptions(0, True, normalize)
    clean = decode(logits, np.full(6, 9, np.int32), options, backend)
    logits[0, 8, 2], logits[1, 0, 20], logits[4, 3] = np.nan, np.inf, -np.inf
    best = decode(logits, np.int32([9, 9, -1, 10, 9, 9]), options, backend)
    bad = 5 if normalize else 4
    assert np.isnan(best.scores[:bad]).all()
    assert not best.lengths[:bad].any()
    assert not best.confidences[:bad].any()
    assert (np.stack([best.labels, best.starts, best.ends])[:, :bad] == -1).all()
    assert normalize or best.scores[4] == -np.inf
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a[5], b[5]), best, clean)


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 0, 3), (2, 4, 1)])
def test_nothing_to_decode(backend, shape):
    check(backend, np.zeros(shape, np.float32), [shape[1]] * shape[0])


def test_known_answers(vectors):
    cases = [case for case in vectors if case["kind"] == "greedy"]
    assert len(cases) == 4
    for case in cases:
        best = greedy_decode(
            case["logits"], case["logit_lengths"], blank_id=case["blank"], **case["options"]
        )
        rows = [row[row >= 0].tolist() for row in np.asarray(best.labels)]
        assert rows == case["expected"]["decoded"]


def test_batch_axes_and_vmap_agree():
    logits = np.random.default_rng(0).normal(size=(2, 3, 7, 4)).astype(np.float32)
    lengths = np.arange(2, 8).reshape(2, 3)
    flat = expected(logits.reshape(6, 7, 4), lengths.ravel(), 3, True)

    def run(logits, lengths):
        return greedy_decode(logits, lengths, blank_id=-1)

    for best in (run(logits, lengths), jax.vmap(jax.vmap(run), 1, 1)(logits, lengths)):
        for ours, theirs in zip(best, flat, strict=True):
            np.testing.assert_allclose(ours.reshape(theirs.shape), theirs, rtol=2e-6)


def test_errors_can_be_counted_inside_a_differentiated_step():
    logits, labels = 2 * jax.nn.one_hot(jnp.array([[1, 1, 0, 2]]), 4), jnp.array([[1, 3, 2]])

    def step(logits):
        errors = edit_distance(greedy_decode(logits).labels, labels)
        return ctc_loss(logits, labels).sum(), errors.deletions

    gradient, deletions = jax.jit(jax.grad(step, has_aux=True))(logits)
    assert deletions.tolist() == [1]
    assert np.isfinite(gradient).all()


def test_bad_arguments():
    logits = np.zeros((2, 4, 3), np.float32)
    with pytest.raises(ValueError, match="`logit_lengths` is 5 in row 1"):
        greedy_decode(logits, [4, 5])
    with pytest.raises(ValueError, match="`blank_id` is 3"):
        greedy_decode(logits, blank_id=3)
    with pytest.raises(ValueError, match=r"time-major.*`logits.swapaxes"):
        greedy_decode(logits, [2, 2, 2, 2])
