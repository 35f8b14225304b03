"""Hotwords for one call of a `Decoder`, their letter case, and decoders in forked workers."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from beam_oracle import load_model, random_ngrams
from decoder_inputs import LETTERS, spoken
from made_up_speech import noisy

from jax_ctc import Decoder, Hotwords, Vocabulary

BOTH_CASES = Vocabulary("-|actACT")


@pytest.mark.parametrize(
    "hotwords", [["cab"], {"ab": 2, "c": -1}, [], Hotwords.from_phrases(["b a"], LETTERS)]
)
@pytest.mark.parametrize("own", [(), ["bb"]])
def test_a_request_is_decoded_as_by_a_decoder_with_its_hotwords(tmp_path, own, hotwords):
    lm = load_model(tmp_path, random_ngrams(0, ["a", "ab", "bb"], order=2), LETTERS, unit="word")
    options = {"lm": lm, "hotword_bonus": 6, "lm_weight": 0.3, "pause": 4}
    decoder, clips = Decoder(LETTERS, hotwords=own, **options), [noisy(0, 80), noisy(1, 80)]
    before = decoder.decode(clips)
    expected = Decoder(LETTERS, hotwords=hotwords, **options).decode(clips)
    assert decoder.decode(clips, hotwords=hotwords) == expected
    stream = decoder.stream(hotwords=hotwords)
    assert decoder.decode(clips, hotwords=None) == before
    stream.push(clips[0])
    assert stream.finish() == expected[0]


def test_a_request_keeps_tuned_weights():
    logits = spoken("ab", margin=20)
    logits[0, 3] = 15  # "bb" is 5 nats behind.
    tuned = Decoder(LETTERS, hotwords=["bb"]).tune([logits], ["bb"])
    assert Decoder(LETTERS).decode(logits, hotwords=["bb"]).text == "ab"
    assert tuned.decode(logits, hotwords=["bb", "c"]).text == "bb"


def test_a_request_copies_no_model(tmp_path):
    words = ["".join(word) for word in np.random.default_rng(0).choice([*"abc"], (150, 9))]
    lm = load_model(tmp_path, random_ngrams(0, set(words), order=2), LETTERS)
    decoder = Decoder(LETTERS, lm=lm)
    decoder.stream(hotwords=["a"])
    tracemalloc.start()
    decoder.decode(spoken("cab"), hotwords=["cab"])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < lm.ngrams.nbytes / 4


@pytest.mark.parametrize(
    ("vocabulary", "phrases", "matched"),
    [
        (Vocabulary("-|ACT"), ["Cat"], ["CAT"]),
        (Vocabulary("-|act"), ["CAT", "Tat"], ["cat"]),
        (BOTH_CASES, ["cat"], ["cat", "Cat", "CAT"]),
        (BOTH_CASES, ["CAT"], ["cat", "Cat", "CAT"]),
        (BOTH_CASES, ["Cat"], ["Cat"]),
        (BOTH_CASES, ["CAT", "act"], ["CAT"]),
    ],
)
def test_case_counts_only_if_both_sides_have_both_cases(vocabulary, phrases, matched):
    def is_matched(text):
        logits = 40.0 * np.eye(len(vocabulary))[vocabulary.encode(text)]
        return Decoder(vocabulary).decode(logits, hotwords=phrases).score > 3.9

    texts = [text for text in ("cat", "Cat", "CAT") if set(text) <= set(vocabulary.tokens)]
    assert list(filter(is_matched, texts)) == matched


def test_a_decoder_starts_no_backend():
    """JAX fails at once if anything asks for this platform."""
    code = """
import numpy as np
from jax_ctc import Decoder, Hotwords, NgramModel, Vocabulary

vocabulary, logits = Vocabulary("-|abc"), 20.0 * np.eye(5)[[4, 2, 3, 0, 0]]
hotwords = Hotwords.from_phrases(["cab"], vocabulary)
lm = NgramModel.from_text(["a cab", "cab cab"], vocabulary)
decoder = Decoder(vocabulary, lm=lm, hotwords=hotwords, num_hypotheses=2, pause=2, hotword_bonus=3)
decoder = decoder.tune([logits], ["cab"])
(padded,) = decoder.decode(logits[None], [4], hotwords=["a"])
print(padded.words[0].text, decoder.stream(hotwords={"b": 2}).push(logits).final_text)
"""
    environment = os.environ | {"JAX_PLATFORMS": "none", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=False
    )
    assert done.stdout == "cab cab\n", done.stderr
