"""The adapter for TensorFlow's beam search decoder."""

import functools

import jax
import numpy as np
import pytest
from beam_oracle import assert_same_list, textbook_search

from jax_ctc.compat.tensorflow import ctc_beam_search_decoder

INPUTS = 2 * np.random.default_rng(0).standard_normal((5, 3, 4), np.float32)
LENGTHS = np.int32([5, 2, 4])


def paths(decoded, scores, row):
    return [
        (tuple(np.asarray(path.values)[np.asarray(path.indices)[:, 0] == row].tolist()), score)
        for path, score in zip(decoded, np.asarray(scores)[row], strict=True)
    ]


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_time_major_with_the_blank_last(transform):
    decode = transform(functools.partial(ctc_beam_search_decoder, beam_width=4, top_paths=3))
    result = decode(INPUTS, LENGTHS)
    for row, length in enumerate(LENGTHS):
        assert_same_list(paths(*result, row), textbook_search(INPUTS[:length, row], 4, 3)[:3])


def test_time_major_inputs_are_not_copied():
    inputs = jax.device_put(np.zeros((50, 3, 2000), np.float32), jax.devices("cpu")[0])
    compiled = jax.jit(ctc_beam_search_decoder).lower(inputs, LENGTHS).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < inputs.nbytes / 10


def test_known_answers(vectors):
    cases = [case for case in vectors if case["kind"] == "beam"]
    assert cases
    for case in cases:
        classes, blank = case["logits"].shape[-1], case["blank"]
        order = [*range(blank), *range(blank + 1, classes), blank]
        inputs = case["logits"][..., order].swapaxes(0, 1)
        decoded, scores = ctc_beam_search_decoder(inputs, case["logit_lengths"], **case["options"])
        np.testing.assert_allclose(scores, case["expected"]["log_prob"], **case["tolerance"])
        for row, expected in enumerate(case["expected"]["decoded"]):
            assert [[order[c] for c in path] for path, _ in paths(decoded, scores, row)] == expected


def test_only_merge_repeated_spoils_doubled_labels():
    inputs = 9 * np.eye(3, dtype=np.float32)[[0, 2, 0, 1], None]
    kept, merged = (ctc_beam_search_decoder(inputs, [4], merge_repeated=m) for m in (False, True))
    assert paths(*kept, 0) == [((0, 0, 1), kept[1][0, 0])]
    assert paths(*merged, 0) == [((0, 1), kept[1][0, 0])]


def test_too_many_paths_are_refused():
    with pytest.raises(ValueError, match="`top_paths` is 5, but must be from 1 to `beam_width`"):
        ctc_beam_search_decoder(INPUTS, LENGTHS, 4, 5)
    with pytest.raises(ValueError, match="Row 1 has only 1 labellings"):
        ctc_beam_search_decoder(INPUTS, [5, 0, 4], 4, 3)


@pytest.mark.parametrize("merge_repeated", [False, True])
def test_against_tensorflow_when_nothing_is_pruned(merge_repeated):
    tf = pytest.importorskip("tensorflow")
    arguments = INPUTS, LENGTHS, 400, 6, merge_repeated
    decoded, scores = ctc_beam_search_decoder(*arguments)
    their_decoded, their_scores = tf.compat.v1.nn.ctc_beam_search_decoder(*arguments)
    np.testing.assert_allclose(scores, their_scores, 1e-5)
    for ours, theirs in zip(decoded, their_decoded, strict=True):
        for field in ours._fields:
            np.testing.assert_array_equal(getattr(ours, field), getattr(theirs, field), strict=True)


MASKED = np.float32([[[0, 0.1, 0.3]], [[0, -np.inf, -np.inf]]])  # Only "0" and "1 0" are left.


def test_labellings_that_a_mask_rules_out_score_minus_infinity():
    decoded, scores = ctc_beam_search_decoder(MASKED, [2], 8, 3)
    assert [path.values.tolist() for path in decoded] == [[0], [1, 0], []]
    assert np.isfinite(scores).tolist() == [[True, True, False]]


def test_tensorflow_also_pads_with_minus_infinity():
    tf = pytest.importorskip("tensorflow")
    _, theirs = tf.nn.ctc_beam_search_decoder(MASKED, [2], 8, 3)
    assert theirs[0, -1] == -np.inf
