"""`Decoder(pause=...)`: what a silence closes, and that streams still equal `decode`."""

import functools
import itertools

import numpy as np
import pytest
from decoder_inputs import LETTERS, VOCABULARIES, spoken
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_speech import follow, noisy

from jax_ctc import Decoder, NgramModel, Vocabulary

certain = functools.partial(follow, margin=30)


@pytest.mark.parametrize("name", VOCABULARIES)
@given(
    seed=st.integers(0, 999),
    sizes=st.lists(st.integers(1, 9), min_size=1, max_size=5),
    pause=st.sampled_from([1, 2, 4]),
    options=st.sampled_from([{}, {"history": 5}, {"num_hypotheses": 3}]),
)
@settings(max_examples=10)
def test_streams_with_pauses_keep_their_word_and_equal_decode(name, seed, sizes, pause, options):
    vocabulary = VOCABULARIES[name]
    decoder = Decoder(vocabulary, pause=pause, beam_width=4, **options)
    logits = noisy(seed, 60, len(vocabulary))
    logits[20:26, 0] = logits[-pause:, 0] = 90
    cuts = itertools.takewhile(lambda end: end < 60, itertools.accumulate(itertools.cycle(sizes)))
    whole, stream = decoder.decode(logits), decoder.stream()
    for chunk in np.split(logits, list(cuts)):
        so_far = stream.push(chunk)
        assert whole.text.startswith(so_far.final_text)
        assert so_far.words[: so_far.final_words] == whole.words[: so_far.final_words]
    assert (so_far.final_text, so_far.final_words) == (whole.text, len(whole.words))
    assert so_far == decoder.stream().push(logits)
    assert stream.finish() == whole


@pytest.mark.parametrize(("pause", "unit"), [(7, None), (6.5, None), (0.56, 0.08), (0.5, 0.08)])
def test_the_last_word_is_final_after_just_that_long(pause, unit):
    vocabulary = VOCABULARIES["pieces"]
    stream = Decoder(vocabulary, pause=pause, seconds_per_frame=unit).stream()
    stream.push(certain(vocabulary, [1, 2]))
    finals = [stream.push(certain(vocabulary, [0])).final_text for _ in range(8)]
    assert finals == [""] * 6 + ["ab"] * 2


def test_a_pause_ends_a_word_and_times_run_on():
    logits = certain(LETTERS, [2, 0, 0, 3, 0, 0, 0, 4])
    assert Decoder(LETTERS).decode(logits).text == "abc"
    words = Decoder(LETTERS, pause=3).decode(logits).words
    assert [word[:3] for word in words] == [("ab", 0, 4), ("c", 7, 8)]
    assert Decoder(LETTERS, pause=np.inf).decode(logits).text == "abc"


def test_a_hotword_may_start_in_doubt_long_after_a_pause():
    logits = np.concatenate([spoken("a"), certain(LETTERS, [0] * 9), spoken("cab")])
    logits[11, 0] = 14  # The blank beats "c".
    assert Decoder(LETTERS, pause=3, hotwords=["cab"]).decode(logits).text == "a cab"


@pytest.mark.parametrize(
    ("pause", "error"),
    [(0, ValueError), (-1, ValueError), (np.nan, ValueError), ("1", TypeError), (True, TypeError)],
)
def test_a_bad_pause_is_refused(pause, error):
    with pytest.raises(error, match="`pause`"):
        Decoder(LETTERS, pause=pause)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["characters", "pieces"])
def test_real_speech_is_final_after_a_pause(data_folder, name):
    speech = np.load(data_folder / f"prompts_{name}.npz")
    vocabulary = Vocabulary(speech["vocabulary"].tolist(), blank_id=int(speech["blank_id"]))
    clips = np.split(speech["logits"], np.cumsum(speech["logit_lengths"])[:-1])
    lm = NgramModel.from_arpa(data_folder / "general.arpa.gz", vocabulary)
    unit = float(speech["seconds_per_frame"])
    decoder = Decoder(vocabulary, lm=lm, seconds_per_frame=unit, pause=0.6)
    silence = certain(vocabulary, [vocabulary.blank_id] * round(0.7 / unit))
    finals = [decoder.stream().push(np.concatenate([x, silence])).final_text for x in clips]
    without, with_pauses = (
        vocabulary.word_error_rate(texts, speech["transcripts"].tolist())
        for texts in (Decoder(vocabulary, lm=lm).decode(clips), finals)
    )
    assert with_pauses <= without + 0.003


def test_seconds_are_not_taken_for_frames():
    vocabulary = Vocabulary("-|a")
    with pytest.raises(ValueError, match="pass `seconds_per_frame` too"):
        Decoder(vocabulary, pause=0.5)
    assert Decoder(vocabulary, pause=1e30).decode(9.0 * np.eye(3)[[2, 0, 2]]).text == "aa"
