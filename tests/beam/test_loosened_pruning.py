"""The default thresholds loosen where hotwords and lists need it, alike on every device."""

import functools

import jax
import numpy as np
import pytest
from beam_oracle import assert_same_list, listed, load_model, random_ngrams
from host_callback import search_backend
from made_up_speech import speak

import jax_ctc
from jax_ctc import Hotwords, Vocabulary

VOCABULARY = Vocabulary("-|abcde")
OFF = {"token_threshold": np.inf, "beam_threshold": np.inf}


@pytest.fixture(scope="module")
def search(kernels):
    with search_backend(kernels) as backend:
        yield functools.partial(jax_ctc.beam_search, backend=backend, beam_width=8)


def with_rivals(text, **rivals):
    """16 frames. A rival such as `c=(0, 9)` is 9 nats behind the text's label 0."""
    logits = speak(VOCABULARY, VOCABULARY.encode(text, width=8), margin=60)
    for letter, (place, deficit) in rivals.items():
        logits[2 * place, VOCABULARY.tokens.index(letter)] = 60 - deficit
    return logits


@pytest.mark.parametrize(
    ("weight", "rivals", "expected"),
    [
        (5, {"c": (0, 19)}, "cab"),  # Far beyond both thresholds, and repaid.
        (5, {"c": (0, 21)}, "dab"),
        (5, {"c": (0, 0.1), "e": (2, -70)}, "dae"),  # The advance on "ca" must not oust "da".
        (-5, {"c": (0, -19)}, "dab"),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_heavy_hotword_decides_as_with_no_pruning(search, weight, rivals, expected, sign):
    hotwords = Hotwords.from_phrases({"cab": sign * weight}, VOCABULARY)
    for thresholds in {}, OFF:
        options = {"hotwords": hotwords, "hotword_bonus": sign * 4, **thresholds}
        assert VOCABULARY.decode(search(with_rivals("dab", **rivals), **options)) == [expected]


def test_a_threshold_that_is_given_holds_for_hotwords_too(search):
    hotwords = Hotwords.from_phrases({"cab": 5}, VOCABULARY)
    for threshold in OFF:
        result = search(with_rivals("dab", c=(0, 19)), hotwords=hotwords, **{threshold: 7.0})
        assert VOCABULARY.decode(result) == ["dab"]


def test_a_list_of_texts_is_full_however_far_behind_the_rest_are(search):
    logits = with_rivals("ab cd", e=(4, 25), d=(1, 30))
    result = search(logits, num_hypotheses=4, vocabulary=VOCABULARY)
    assert VOCABULARY.decode(result) == ["ab cd", "ab ce", "ad cd", "ad ce"]
    np.testing.assert_allclose(result.scores, [0, -25, -30, -55], atol=1e-4)


@pytest.mark.parametrize("num_hypotheses", [1, 3])
def test_the_cpu_and_the_gpu_prune_alike(search, kernels, tmp_path, num_hypotheses):
    if kernels not in ("stand-in", "cuda"):
        pytest.skip("Needs the CUDA kernel")
    options = {
        "lm": load_model(tmp_path, random_ngrams(0, ["a", "ab", "bb", "cab"], 3), VOCABULARY),
        "hotwords": Hotwords.from_phrases({"ab a": 1.5, "de": 2}, VOCABULARY),
        "vocabulary": VOCABULARY,
        "num_hypotheses": num_hypotheses,
        "hotword_bonus": 4 if num_hypotheses == 1 else 1,
    }
    logits = 9 * np.random.default_rng(0).standard_normal((8, 24, 7), np.float32)
    found = jax.device_get(search(logits, **options))
    expected = jax.device_get(search(logits, **options, backend="host"))
    for row in range(8):
        assert_same_list(listed(found, row), listed(expected, row))
