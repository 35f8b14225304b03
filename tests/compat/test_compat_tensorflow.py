import functools

import compat_forms as forms
import jax
import numpy as np
import oracle
import pytest

from jax_ctc.compat.tensorflow import SparseTensor, ctc_greedy_decoder, ctc_loss

LOGITS = oracle.random_batch(0, 3, 6, 4, 4)[0]
LABELS = forms.sparse(np.array([[0, 0, 1, 1], [1, 1, 2, 0], [2, 2, 2, 2]]), [4, 3, 4])
eagerly_and_jitted = pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])


@eagerly_and_jitted
@pytest.mark.parametrize(("collapse", "merge"), [(True, True), (True, False), (False, False)])
def test_repeat_options(wrap, collapse, merge):
    rows = [[0, 1], [1, 2], [2]] if collapse else [[0, 0, 1, 1], [1, 1, 2], [2, 2, 2, 2]]
    expected = [
        -np.log(oracle.enumerate_labellings(x[:4], 3, merge)[(*row,)][0])
        for x, row in zip(LOGITS, rows, strict=True)
    ]

    def loss(labels):
        return ctc_loss(labels, None, [4, 4, 4], collapse, merge, time_major=False, logits=LOGITS)

    np.testing.assert_allclose(wrap(loss)(LABELS), expected, rtol=1e-5)


def test_more_labels_than_frames_is_judged_before_collapsing():
    def loss(logits, labels, ignore=False):
        return ctc_loss(labels, logits, [6, 6, 3], True, True, ignore, time_major=False)

    with pytest.raises(ValueError, match="Row 2 has 4 labels"):
        loss(LOGITS, LABELS)
    assert np.isnan(jax.jit(loss)(LOGITS, LABELS)).tolist() == [False, False, True]
    losses, pullback = jax.vjp(lambda logits: loss(logits, LABELS, True), LOGITS)
    assert (losses > 0).tolist() == [True, True, False]
    assert losses[2] == 0
    assert pullback(np.ones(3, np.float32))[0].any((1, 2)).tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        ([[1, 0], [0, 0]], "out of order after entry 0"),
        ([[0, 1], [0, 0]], "out of order after entry 0"),
        ([[0, 0], [3, 0]], "Entry 1 of `labels.indices` is in row 3"),
    ],
)
def test_bad_indices(indices, message):
    labels = SparseTensor(np.array(indices), np.array([0, 1]), np.array([3, 2]))
    with pytest.raises(ValueError, match=message):
        _collapsing_loss(labels)
    assert np.isnan(jax.jit(_collapsing_loss)(labels)).all()


def _collapsing_loss(labels):
    return ctc_loss(labels, LOGITS, [6, 6, 6], preprocess_collapse_repeated=True, time_major=False)


def test_dense_labels_are_refused():
    with pytest.raises(TypeError, match="must be a `SparseTensor`"):
        ctc_loss([[0], [1], [2]], LOGITS, [6, 6, 6], time_major=False)


def test_greedy_known_answers(vectors):
    for case in (case for case in vectors if case["kind"] == "greedy"):
        (decoded,), scores = ctc_greedy_decoder(
            case["logits"].swapaxes(0, 1),
            case["logit_lengths"],
            blank_index=case["blank"],
            **case["options"],
        )
        rows = case["expected"]["decoded"]
        assert decoded.indices.tolist() == [
            [b, i] for b, row in enumerate(rows) for i in range(len(row))
        ]
        assert decoded.values.tolist() == [token for row in rows for token in row]
        assert decoded.dense_shape.tolist() == [len(rows), max(map(len, rows))]
        assert {array.dtype.name for array in decoded} == {"int64"}
        expected = np.reshape(case["expected"]["neg_sum_logits"], (-1, 1))
        np.testing.assert_allclose(scores, expected, **case["tolerance"])


def test_a_jitted_result_is_padded_and_goes_back_into_the_loss():
    inputs, lengths = LOGITS.swapaxes(0, 1), np.array([6, 0, 5])
    (exact,), scores = ctc_greedy_decoder(inputs, lengths)
    (padded,), jitted_scores = jax.jit(ctc_greedy_decoder)(inputs, lengths)
    extra = 18 - len(exact.values)
    assert padded.indices.tolist() == exact.indices.tolist() + [[3, 0]] * extra
    assert padded.values.tolist() == exact.values.tolist() + [-1] * extra
    assert padded.dense_shape.tolist() == exact.dense_shape.tolist()
    peaks = np.sum(LOGITS.max(-1), -1, where=forms.counted(lengths, 6), keepdims=True)
    np.testing.assert_allclose([scores, jitted_scores], [-peaks] * 2, rtol=1e-6)
    loss = functools.partial(ctc_loss, inputs=inputs, sequence_length=lengths)
    np.testing.assert_array_equal(jax.jit(loss)(padded), loss(exact))


@eagerly_and_jitted
def test_no_frames(wrap):
    (decoded,), scores = wrap(ctc_greedy_decoder)(np.zeros((0, 2, 3)), np.array([0, 0]))
    assert decoded.indices.shape == (0, 2)
    assert decoded.dense_shape.tolist() == [2, 0]
    assert scores.tolist() == [[0], [0]]
