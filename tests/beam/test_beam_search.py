"""The search itself, on every set of kernels."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from beam_oracle import (
    assert_same_list,
    best_alignments,
    listed,
    load_model,
    random_ngrams,
    sentence_score,
    textbook_search,
    unfinished_score,
)
from host_callback import search_backend
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_speech import speak
from oracle import enumerate_labellings, log_softmax

import jax_ctc
from jax_ctc import Hotwords, NgramModel, Vocabulary

UNPRUNED = {"beam_width": 400, "num_hypotheses": 400}  # Holds every labelling of 5 frames of 4.


@pytest.fixture(scope="module")
def search(kernels):
    with search_backend(kernels) as backend:
        yield functools.partial(jax_ctc.beam_search, backend=backend)


def normal(seed, *shape, scale=2.0):
    return (scale * np.random.default_rng(seed).standard_normal(shape)).astype(np.float32)


def assert_scores_every_labelling(result, logits, text_score=lambda _: 0, blank=0):
    expected = {
        labels: np.log(probability) + text_score(np.array(labels, int))
        for labels, (probability, _) in enumerate_labellings(logits, blank).items()
    }
    found = listed(result)
    assert sorted(labels for labels, _ in found) == sorted(expected)
    scores = [score for _, score in found]
    assert scores == sorted(scores, reverse=True)
    np.testing.assert_allclose(scores, [expected[labels] for labels, _ in found], 2e-6, 2e-5)


@pytest.mark.parametrize("blank", [0, -1])
def test_unpruned_search_matches_enumeration(search, blank):
    logits = normal(0, 5, 4)
    result = jax.device_get(search(logits, blank_id=blank, **UNPRUNED))
    assert_scores_every_labelling(result, logits, blank=blank % 4)
    spans = best_alignments(logits, blank % 4)
    for rank, (labels, _) in enumerate(listed(result)):
        found = [x[rank] for x in (result.starts, result.ends, result.confidences)]
        padding = [(-1, -1, 0)] * (5 - len(labels))
        np.testing.assert_allclose(np.transpose(found), spans[labels] + padding, 1e-5)
    missing = result.scores == -np.inf
    assert missing.sum() == 400 - len(spans)
    assert (result.labels[missing] == -1).all()
    assert (result.lengths[missing] == 0).all()


def test_unpruned_scores_are_minus_the_loss(search):
    logits = normal(1, 5, 4, scale=100)  # Far beyond what float64 probabilities hold.
    logits[2, 1] = -np.inf
    logits[3, 2] = np.finfo(np.float32).min
    result = jax.device_get(search(logits, **UNPRUNED))
    found = result.scores > -np.inf
    losses = jax_ctc.ctc_loss(logits[None], result.labels)
    np.testing.assert_allclose(result.scores[found], -losses[found], 2e-6, 1e-5)
    assert found.sum() > 50


@given(
    seed=st.integers(0, 999),
    scale=st.sampled_from([0.1, 2.0, 6.0]),
    token_threshold=st.sampled_from([np.inf, 6.0, 1.0]),
    beam_threshold=st.sampled_from([np.inf, 3.0]),
)
@settings(max_examples=12)
def test_pruning_is_the_textbooks(search, seed, scale, token_threshold, beam_threshold):
    logits = normal(seed, 2, 40, 9, scale=scale)
    logits[..., 0] += scale
    lengths = np.array([40, seed % 40])
    thresholds = {"token_threshold": token_threshold, "beam_threshold": beam_threshold}
    result = search(logits, lengths, beam_width=5, num_hypotheses=5, **thresholds)
    for row, length in enumerate(lengths):
        expected = textbook_search(logits[row, :length], 5, **thresholds)
        assert_same_list(listed(result, row), expected)


@pytest.mark.parametrize(
    ("classes", "width", "frames"), [(2, 1, 9), (33, 32, 4), (300, 3, 6), (1100, 2, 3), (7, 260, 5)]
)
def test_sizes_around_vectors_and_blocks(search, classes, width, frames):
    logits = normal(classes, frames, classes, scale=1)
    off = {"token_threshold": np.inf, "beam_threshold": np.inf}
    result = search(logits, beam_width=width, num_hypotheses=width, **off)
    assert_same_list(listed(result), textbook_search(logits, width))


def test_more_labels_than_shared_memory_holds(search):
    logits = normal(7, 2, 3300)
    result = search(logits, beam_width=2, num_hypotheses=2, max_tokens=3200)
    assert_same_list(listed(result), textbook_search(logits, 2))


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16, jnp.float64])
def test_other_float_types(search, x64, dtype):
    logits = jnp.asarray(normal(2, 6, 40), dtype) + (1e9 if dtype == jnp.float64 else 0)
    result = search(logits, beam_width=3, num_hypotheses=3)
    assert_same_list(listed(result), textbook_search(logits, 3))


def test_equal_logits_give_distinct_hypotheses(search):
    found = listed(search(np.zeros((6, 200), np.float32), beam_width=8, num_hypotheses=8))
    assert len(dict(found)) == 8
    assert max(max(labels) for labels, _ in found) <= 9  # Ties go to the lower classes.


def test_ties_go_to_the_lower_class_as_in_greedy_decoding(search):
    rng = np.random.default_rng(0)
    logits = np.zeros((4, 60, 9), np.float32)
    np.put_along_axis(logits[:, ::2], rng.integers(1, 9, (4, 30, 2)), 20, axis=-1)
    logits[:, 1::2, 0] = 20
    expected = jax_ctc.greedy_decode(logits).labels
    np.testing.assert_array_equal(search(logits, beam_width=3).labels[:, 0], expected)


def test_long_clips_keep_their_digits(search):
    pause, doubt = [0, -np.inf, -np.inf], [-np.inf, np.log(0.6), np.log(0.4)]
    logits = np.tile(np.float32([pause, doubt, pause]), (100, 1))
    result = search(logits, beam_width=2)
    assert listed(result)[0][0] == (1,) * 100  # Real doubled labels survive.
    np.testing.assert_allclose(result.scores, 100 * np.log(0.6), 3e-7)
    np.testing.assert_array_equal(result.starts[0, :100], np.arange(1, 300, 3))


def test_bad_rows_are_nan_and_leave_the_others_alone(search):
    logits = normal(3, 8, 40, 9)
    lengths = np.int32([40, 40, 40, 20, 0, 41, -1, 40])
    weights = np.float32([5] * 7 + [np.nan])
    run = jax.jit(lambda x, n, w: search(x, n, num_hypotheses=2, beam_threshold=w))
    clean = jax.device_get(run(logits, lengths, weights))
    logits[0, 35, 2], logits[1, 0, 0], logits[2, 39], logits[3:5, 20:] = (
        np.nan,
        np.inf,
        -np.inf,
        np.nan,
    )
    result = jax.device_get(run(logits, lengths, weights))
    bad = [0, 1, 2, 5, 6, 7]
    assert np.isnan(result.scores[bad]).all()
    assert not result.lengths[bad].any()
    assert not result.confidences[bad].any()
    assert (np.stack([result.labels, result.starts, result.ends])[:, bad] == -1).all()
    for before, after in zip(clean, result, strict=True):
        np.testing.assert_array_equal(before[3:5], after[3:5])
    assert listed(result, 4) == [((), 0.0)]


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 0, 3), (2, 4, 1)])
def test_empty_axes(search, shape):
    result = search(np.zeros(shape, np.float32), num_hypotheses=2)
    assert result.labels.shape == (shape[0], 2, shape[1])
    np.testing.assert_array_equal(result.scores, np.tile([0, -np.inf], (shape[0], 1)))


@pytest.mark.parametrize(
    "tokens", [["-", "|", "a", "b"], ["-", "▁a", "b", "ab"], ["-", "a", "b▁", "a▁"]], ids=str
)
def test_word_model_and_hotwords_match_enumeration(search, tmp_path, tokens):
    vocabulary = Vocabulary(tokens)
    ngrams = random_ngrams(0, ["a", "b", "ab", "aba", "bb", "abab", "aab"], order=3)
    phrases = ["ab", "a a", "a ab a", "aab"]

    def text_score(labels):
        words = vocabulary.decode(labels).split()
        runs = [" ".join(words[i:j]) for j in range(len(words) + 1) for i in range(j)]
        hot = sum(len(run.split()) for run in runs if run in phrases)
        return 0.7 * sentence_score(ngrams, words, 0.3) + 1.1 * len(words) + 2.5 * hot

    logits = normal(4, 5, 4)
    result = search(
        logits,
        lm=load_model(tmp_path, ngrams, vocabulary),
        lm_weight=0.7,
        word_bonus=1.1,
        unknown_penalty=0.3,
        hotwords=Hotwords.from_phrases(phrases, vocabulary),
        hotword_bonus=2.5,
        **UNPRUNED,
    )
    assert_scores_every_labelling(result, logits, text_score)


def test_token_model_and_hotwords_without_spaces_match_enumeration(search, tmp_path):
    vocabulary = Vocabulary("-你好吗")
    ngrams = random_ngrams(1, "你好", order=4)
    phrases = ["你好", "好", "你好你吗", "好好"]

    def text_score(labels):
        text = vocabulary.decode(labels)
        hot = sum(text.startswith(phrase, i) for phrase in phrases for i in range(len(text)))
        return 0.5 * sentence_score(ngrams, text) + 0.5 * len(text) - 2 * hot

    logits = normal(5, 5, 4)
    lm, hotwords = (
        load_model(tmp_path, ngrams, vocabulary),
        Hotwords.from_phrases(phrases, vocabulary),
    )
    result = search(logits, lm=lm, hotwords=hotwords, hotword_bonus=-2, **UNPRUNED)
    assert_scores_every_labelling(result, logits, text_score)


@given(
    seed=st.integers(0, 999),
    weight=st.sampled_from([0.5, 2.0, -0.3]),
    bonus=st.sampled_from([0.0, 3.0, -1.0]),
    beam_threshold=st.sampled_from([np.inf, 4.0]),
    tokens=st.sampled_from(["-▁abc", ("-", "▁a", "b", "▁cab", "▁b")]),
)
@settings(max_examples=12)
def test_pruning_with_a_model_is_the_textbooks(
    search, tmp_path, seed, weight, bonus, beam_threshold, tokens
):
    vocabulary = Vocabulary(tokens)
    ngrams = random_ngrams(0, ["a", "ab", "aba", "bb", "cab", "cc"], order=3)

    def text(labels):
        return "".join(vocabulary.tokens[label] for label in labels).replace("▁", " ")

    def bias(labels):
        return weight * unfinished_score(ngrams, text(labels), 0.8) + bonus * len(
            text(labels).split()
        )

    logits = normal(seed, 20, 5)
    options = {"beam_width": 6, "num_hypotheses": 6, "beam_threshold": beam_threshold}
    lm = load_model(tmp_path, ngrams, vocabulary)
    result = search(logits, lm=lm, lm_weight=weight, word_bonus=bonus, **options)
    expected = []
    for labels, score in textbook_search(logits, 6, beam_threshold=beam_threshold, bias=bias):
        words = text(labels).split()
        expected.append(
            (labels, score + weight * sentence_score(ngrams, words, 0.8) + bonus * len(words))
        )
    assert_same_list(listed(result), sorted(expected, key=lambda pair: -pair[1]))


@pytest.mark.parametrize("bonus", [3.0, -2.0])
def test_the_cpus_bounds_on_hotwords_lose_nothing(search, kernels, tmp_path, bonus):
    """The CUDA kernel looks every extension up, so it is the independent answer."""
    if kernels not in ("stand-in", "cuda"):
        pytest.skip("Needs the CUDA kernel")
    vocabulary = Vocabulary(["-", "▁a", "b", "▁cab", "▁b", "a", "▁"])
    options = {
        "lm": load_model(tmp_path, random_ngrams(0, ["a", "ab", "bb", "cab"], 3), vocabulary),
        "hotwords": Hotwords.from_phrases({"ab a": 1, "bab": 2, "cab": -1}, vocabulary),
        "hotword_bonus": bonus,
        "beam_width": 5,
        "num_hypotheses": 5,
    }
    logits = normal(10, 6, 16, 7)
    expected, found = search(logits, **options), search(logits, **options, backend="host")
    for row in range(6):
        assert_same_list(listed(found, row), listed(expected, row))


def test_unfinished_words_compete_fairly(search, tmp_path):
    """With one prefix in the beam, the model must act before the word ends."""
    vocabulary = Vocabulary("-|abcde")
    ngrams = {("<unk>",): (-4, 0), ("</s>",): (-1, 0), ("cab",): (-1, 0)}
    logits = speak(vocabulary, "dab bedded")
    logits[0, 4] = 11
    result = search(logits, beam_width=1, lm=load_model(tmp_path, ngrams, vocabulary))
    assert vocabulary.decode(result) == ["cab bedded"]


def test_a_hotword_beyond_the_usual_threshold_wins(search):
    vocabulary = Vocabulary("-|abcde")
    logits = speak(vocabulary, "dab bed", margin=30)
    logits[0, 4] = 22.5
    hotwords = Hotwords.from_phrases(["cab bed"], vocabulary)
    assert vocabulary.decode(search(logits, beam_width=2, hotwords=hotwords)) == ["cab bed"]


def test_old_doubts_do_not_crowd_out_new_ones(search, tmp_path):
    """Two near ties would fill a beam of 4, and "b" must stay in it until the word after it."""
    vocabulary = Vocabulary("-|abcd")
    ngrams = {(word,): (-1, 0) for word in ["<unk>", "</s>", *"abcd"]} | {("a", "c"): (-9, 0)}
    logits = speak(vocabulary, "a d a d a c", margin=20)
    logits[[0, 8, 16], 3] = 19.99, 19.98, 19
    options = {"beam_width": 4, "lm": load_model(tmp_path, ngrams, vocabulary, unit="word")}
    assert vocabulary.decode(search(logits, **options)) == ["a d a d b c"]
    assert vocabulary.decode(search(logits, beam_threshold=np.inf, **options)) == ["a d a d a c"]


@pytest.mark.parametrize("tokens", [["-", "|", "a", "b"], ["-", "▁a", "b", "▁ab"]], ids=str)
def test_a_list_holds_the_best_labelling_of_each_text(search, tokens):
    vocabulary, logits = Vocabulary(tokens), normal(8, 5, 4)
    exact = {labels: np.log(p) for labels, (p, _) in enumerate_labellings(logits).items()}
    best = {}
    for labels in sorted(exact, key=exact.get, reverse=True):
        best.setdefault(vocabulary.decode(np.array(labels, int)), exact[labels])
    found = listed(search(logits, vocabulary=vocabulary, **UNPRUNED))
    texts = [vocabulary.decode(np.array(labels, int)) for labels, _ in found]
    assert sorted(texts) == sorted(best)
    assert texts[:3] == list(best)[:3]
    assert all(score <= exact[labels] + 1e-5 for labels, score in found)


@pytest.mark.parametrize("weight", [0.5, 0.0, -0.2])
def test_forbidding_unknown_words_matches_enumeration(search, tmp_path, weight):
    vocabulary, words = Vocabulary("-|ab"), ["a", "ab", "aba", "bb"]
    ngrams, logits = random_ngrams(0, words, order=2), normal(9, 5, 4)
    expected = []
    for labels, (probability, _) in enumerate_labellings(logits).items():
        text = vocabulary.decode(np.array(labels, int)).split()
        if set(text) <= set(words):
            expected.append((labels, np.log(probability) + weight * sentence_score(ngrams, text)))
    options = {"lm_weight": weight, "word_bonus": 0, "unknown_penalty": np.inf}
    result = search(logits, lm=load_model(tmp_path, ngrams, vocabulary), **options, **UNPRUNED)
    assert_same_list(listed(result), sorted(expected, key=lambda pair: -pair[1]))


@pytest.mark.parametrize("thresholds", [{}, {"token_threshold": 1, "beam_threshold": 1}], ids=str)
def test_a_forbidden_word_does_not_cost_the_others(search, tmp_path, thresholds):
    vocabulary = Vocabulary("-|abcde")
    ngrams = {(word,): (-1, 0) for word in ["<unk>", "</s>", "bad", "decade"]}
    options = {"lm": load_model(tmp_path, ngrams, vocabulary), "unknown_penalty": np.inf}
    logits = np.stack([speak(vocabulary, text, 40) for text in ("bad dec", "eee bad")])
    result = search(logits, beam_width=2, **options, **thresholds)
    assert vocabulary.decode(result) == [["bad"], ["bad"]]
    lone = jax.jit(lambda x: search(logits, beam_width=1, lm=options["lm"], unknown_penalty=x))
    assert np.isnan(lone(np.inf).scores).all()


def test_corrupt_tables_cannot_read_out_of_bounds(search, tmp_path):
    vocabulary = Vocabulary("-|ab")
    models = {
        "lm": load_model(tmp_path, random_ngrams(0, ["aa", "ab", "bb"], 3), vocabulary),
        "hotwords": Hotwords.from_phrases(["ab a"], vocabulary),
    }
    rng = np.random.default_rng(0)

    def corrupt(table):
        junk = rng.choice(np.int32([-(2**31), -7, 0, 3, 40, 2**31 - 1]), table.shape)
        return np.where(rng.random(table.shape) < 0.2, junk, table) if table.ndim else table

    for _ in range(10):
        result = search(normal(6, 12, 4), **jax.tree.map(corrupt, models))
        assert np.isin(result.labels, [-1, 1, 2, 3]).all()


def test_speech(search, kernels, speech, data_folder):
    rows = slice(4 if kernels == "stand-in" else None)
    logits, lengths = speech["logits"][rows], speech["logit_lengths"][rows]
    vocabulary = Vocabulary(speech["vocabulary"].tolist())
    lm = NgramModel.from_arpa(data_folder / "speech.arpa", vocabulary)
    result = jax.device_get(search(logits, lengths, beam_width=100, lm=lm))
    best = result.labels[:, 0]
    assert vocabulary.word_error_rate(best, speech["transcripts"][rows].tolist()) <= 41 / 459

    def true_and_found(**options):
        result = search(logits, lengths, **options)
        return -jax_ctc.ctc_loss(logits, result.labels[:, 0], lengths), result.scores[:, 0]

    true, found = true_and_found()
    assert (found < true + 1e-4).all()  # Pruning can only lose alignments.
    assert (true >= true_and_found(token_threshold=np.inf, beam_threshold=np.inf)[0]).all()
    first = log_softmax(logits[0])[result.starts[0, 0, 0] : result.ends[0, 0, 0], best[0, 0]]
    np.testing.assert_allclose(result.confidences[0, 0, 0], np.exp(first).mean(), 1e-5)
