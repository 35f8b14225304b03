"""Whatever `decode` writes as a word, models score and hotwords boost as that word."""

import math

import numpy as np
import pytest
from beam_oracle import arpa_text, random_ngrams
from host_callback import search_backend
from made_up_speech import speak

from jax_ctc import Hotwords, NgramModel, Vocabulary, beam_search, ctc_loss

pytestmark = pytest.mark.floors

BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
SHADDA, FATHA, DOT_BELOW, CIRCUMFLEX = "\u0651\u064e\u0323\u0302"
UNKNOWN = -9


@pytest.fixture
def log10_score(tmp_path):
    def score(unigrams, vocabulary, said, **options):
        entries = {(word,): (value, 0) for word, value in {"<unk>": UNKNOWN, **unigrams}.items()}
        (path := tmp_path / "model.arpa").write_text(arpa_text(entries), encoding="utf-8")
        lm = NgramModel.from_arpa(path, vocabulary, **options)
        labels = np.full(32, -1, np.int32)
        labels[: len(said)] = list(map(vocabulary.tokens.index, said))
        return round(float(lm.score(labels)) / math.log(10), 3)

    return score


def bonus(phrases, vocabulary, said):
    logits = speak(vocabulary, [*map(vocabulary.tokens.index, said)], margin=np.inf)
    hotwords = Hotwords.from_phrases(phrases, vocabulary)
    return round(float(beam_search(logits, hotwords=hotwords, hotword_bonus=1).scores[0]), 3)


ARABIC = ["|", "ب", "ر", SHADDA, FATHA]
VIETNAMESE = ["|", "v", "e", "ê", DOT_BELOW, CIRCUMFLEX]


@pytest.mark.parametrize(
    ("tokens", "said", "word"),
    [
        (ARABIC, ["ر", "ب", SHADDA, FATHA], "رب" + FATHA + SHADDA),
        (ARABIC, ["ر", "ب", FATHA, SHADDA], "رب" + SHADDA + FATHA),
        (VIETNAMESE, ["v", "ê", DOT_BELOW], "vệ"),
        (VIETNAMESE, ["v", "e", DOT_BELOW, CIRCUMFLEX], "vệ"),
        (["▁", "▁a", "é", *BYTES], ["▁a", "<0xC3>", "<0xB1>", "é"], "añé"),
        (["▁", "▁a", *BYTES], ["▁a", "<0xCC>", "<0x81>", "<0x62>"], "áb"),
        (["▁", "▁a", *BYTES], ["▁a", "<0xED>", "<0x95>", "<0x9C>"], "a한"),
        (["Ġ", "Ġcaf", "Ã", "©"], ["Ġcaf", "Ã", "©"], "café"),
        (["cat", "##s", "a"], ["cat", "##s"], "cats"),
        (["ca@@", "t", "a"], ["ca@@", "t"], "cat"),
        (["|", "a", "b", "\ufeff"], "a\ufeffb", "\ufeffab"),
        (["|", "a", "b", "\xa0"], "\xa0ab\xa0", "ab"),
        (["|", *'ab,."()'], '("ab".)', "ab"),
        (["▁", "▁a", "b,", "b"], ["▁a", "b,"], "ab"),
        (["|", *"ab-"], "a-b", "a-b"),
    ],
    ids=ascii,
)
def test_a_word_is_scored_and_boosted_however_it_is_spelled(log10_score, tokens, said, word):
    vocabulary = Vocabulary(["<blank>", *tokens])
    assert log10_score({word: -0.5}, vocabulary, said, unit="word") == -0.5
    assert bonus([word], vocabulary, said) == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mr. cat.", -1 - 0.5),
        ("cat, cat", -0.5 - 2 - 0.5),
        ("cat-like", -3),
        ("cat-", -0.5),
        ("mr-cat", -4 - 0.5),
        ('"cat"', -0.5),
        ("mat.", UNKNOWN),
        (".com", -5),
        ("cat's", UNKNOWN),
        ("'cat' 'mr.'", -0.5 - 1),
    ],
)
def test_punctuation_is_read_as_the_model_uses_it(log10_score, text, expected):
    words = {"cat": -0.5, "mr.": -1, ",": -2, "cat-like": -3, "mr": -4, ".com": -5, '"a': -6}
    vocabulary = Vocabulary(["<blank>", *" aceiklmorst.,-\"'"])
    assert log10_score(words, vocabulary, text) == expected


def test_beam_search_scores_punctuation_as_the_model_does(tmp_path, kernels):
    """Every labelling of four frames, so that each estimate for an unfinished word must cancel."""
    vocabulary = Vocabulary("-|a.,")
    ngrams = random_ngrams(0, ["a", "aa.", "a.a", ".a", ","], 2)
    (path := tmp_path / "model.arpa").write_text(arpa_text(ngrams))
    lm = NgramModel.from_arpa(path, vocabulary, unit="word")
    logits = np.random.default_rng(0).normal(size=(4, 5)).astype(np.float32)
    options = {"beam_width": 256, "num_hypotheses": 256, "lm_weight": 1, "word_bonus": 0}
    with search_backend(kernels) as backend:
        found = beam_search(logits, lm=lm, unknown_penalty=0, backend=backend, **options)
    exists = np.isfinite(np.asarray(found.scores))
    labels = np.asarray(found.labels)[exists]
    expected = lm.score(labels) - ctc_loss(logits[None], labels)
    np.testing.assert_allclose(np.asarray(found.scores)[exists], expected, 1e-5)
    assert len(labels) == 189


def test_hotwords_read_phrases_as_encode_does():
    vocabulary = Vocabulary("-|ab.,你好")
    assert bonus(["a|b"], vocabulary, "a|b") == 2
    assert bonus(["a. b"], vocabulary, "a.|b,") == 2
    assert bonus(["a b"], vocabulary, "a,|b") == 0
    assert bonus(["ab"], vocabulary, "你ab好") == 1
    assert bonus({"a b": 1.5, "b": -1, "ab": 9}, vocabulary, "a|b") == 2


def test_a_phrase_is_put_in_the_vocabularys_letter_case():
    assert bonus(["Ab"], Vocabulary("-|AB"), "AB") == 1
    assert bonus(["IŞIK"], Vocabulary("-|ıişk"), "ışık") == 1
    assert bonus(["Ab"], Vocabulary("-|abAB"), "ab") == 0


def test_a_phrase_that_no_case_spells_is_refused_for_its_real_fault():
    with pytest.raises(ValueError, match="no token spells '-'"):
        Hotwords.from_phrases(["Ab-ba"], Vocabulary("_|AB"))


def test_an_apostrophe_within_a_word_is_no_quotation_mark():
    assert bonus(["a"], Vocabulary("-|ab'"), "'a'|a'b|b'a") == 1


def test_ignoring_case_keeps_different_words_apart(log10_score):
    words = {"Masse": -0.5, "Maße": -1, "die": -0.4, "Straße": -2}
    small = Vocabulary("-|adeimrstß")
    assert [log10_score(words, small, word) for word in ("masse", "maße")] == [-0.5, -1]
    capitals = Vocabulary("-|ADEIMRST")
    assert [log10_score(words, capitals, word) for word in ("MASSE", "STRASSE")] == [-0.5, -2]
    assert log10_score({"οδος": -0.5}, Vocabulary("-|ΟΔΣ"), "ΟΔΟΣ") == -0.5

    words, both = {"us": -0.3, "US": -4, "use": -0.6}, Vocabulary("-|useUSE")
    found = [log10_score(words, both, word) for word in ("us", "US", "Us", "USE")]
    assert found == [-0.3, -4, -0.3, -0.6]


@pytest.mark.parametrize("space", ["|", "#", "<w>"])
def test_a_character_models_space(log10_score, space):
    vocabulary = Vocabulary("-ab|# ")
    model = {"a": -0.5, "b": -0.6, space: -0.7}
    assert log10_score(model, vocabulary, "a b", unit="token") == -1.8
    del model[space]
    assert log10_score(model, vocabulary, "a b", unit="token") == -1.1
