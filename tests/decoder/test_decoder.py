"""`Decoder`: clips of any lengths, streams, alternatives and tuning."""

import gc
import itertools
import json
import logging
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from beam_oracle import load_model, random_ngrams
from decoder_inputs import LETTERS, VOCABULARIES, spoken
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_speech import noisy

import jax_ctc
from jax_ctc import Decoder, NgramModel, Vocabulary
from jax_ctc import _progress as progress


@pytest.fixture(scope="module")
def lm(tmp_path_factory):
    ngrams = random_ngrams(0, ["a", "ab", "aba", "bb", "cab", "cc"], order=3)
    return load_model(tmp_path_factory.mktemp("lm"), ngrams, LETTERS)


def test_every_form_of_input_gives_what_beam_search_does(lm):
    batch, lengths = np.stack([noisy(seed, 40) for seed in range(3)]), [40, 0, 17]
    decoder = Decoder(LETTERS, lm=lm, hotwords={"cab": 2}, seconds_per_frame=0.02, lm_weight=0.9)
    hotwords = jax_ctc.Hotwords.from_phrases({"cab": 2}, LETTERS)
    expected = jax_ctc.beam_search(batch, lengths, lm=lm, hotwords=hotwords, **decoder.weights)
    found = decoder.decode(batch, lengths)
    assert [[x.text] for x in found] == LETTERS.decode(expected)
    assert [[x.words] for x in found] == LETTERS.words(expected, seconds_per_frame=0.02)
    np.testing.assert_allclose([x.score for x in found], expected.scores[:, 0], 1e-6)
    assert all((x.final_text, x.final_words) == (x.text, len(x.words)) for x in found)

    clips = [clip[:length] for clip, length in zip(batch, lengths, strict=True)]
    assert decoder.decode(clips) == decoder.decode(iter(clips)) == found
    assert decoder.decode(jnp.asarray(batch), jnp.asarray(lengths)) == found
    assert decoder.decode(np.asfortranarray(clips[0])) == decoder.decode(batch)[0] == found[0]
    assert decoder.decode(batch[2], 17) == found[2]
    assert decoder.decode(clips[0].tolist()).text == found[0].text
    assert decoder.decode(jnp.bfloat16(spoken("a cab"))).text == "a cab"
    assert decoder.decode([]) == []
    assert pickle.loads(pickle.dumps(decoder)).decode(clips) == pickle.loads(pickle.dumps(found))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(decoder.decode, clips)) == found


def test_new_lengths_compile_nothing_and_keep_nothing(lm, caplog):
    decoder, logits = Decoder(LETTERS, lm=lm), spoken("a cab " * 60)
    assert decoder.decode(logits).words
    tracemalloc.start()
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        for length in range(len(logits)):
            decoder.decode(logits[:length])
    gc.collect()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert not caplog.records
    assert kept < 10 * len(logits)


@pytest.mark.parametrize("name", VOCABULARIES)
@given(
    seed=st.integers(0, 999),
    sizes=st.lists(st.integers(0, 9), min_size=1, max_size=5).filter(any),
    options=st.sampled_from([{}, {"history": 5}, {"num_hypotheses": 3, "history": 30}]),
)
@settings(max_examples=12)
def test_a_stream_only_adds_to_what_is_final(name, seed, sizes, options):
    vocabulary = VOCABULARIES[name]
    decoder = Decoder(vocabulary, seconds_per_frame=0.08, beam_width=4, **options)
    logits, stream = noisy(seed, 60, len(vocabulary)), decoder.stream()
    cuts = itertools.takewhile(lambda end: end < 60, itertools.accumulate(itertools.cycle(sizes)))
    ends = [*cuts, 60]
    partials = [stream.push(chunk) for chunk in np.split(logits, ends[:-1])]
    whole = decoder.decode(logits)
    # In any order, since words are worked out when they are read.
    for index in np.random.default_rng(seed).permutation(len(partials)):
        partial = partials[index]
        assert whole.text.startswith(partial.final_text)
        final = partial.words[: partial.final_words]
        assert final == whole.words[: len(final)]
        assert "".join(word.text for word in final) == partial.final_text.replace(" ", "")
        assert partial == decoder.stream().push(logits[: ends[index]])
    assert stream.finish() == whole


def test_a_word_is_final_once_its_delimiter_is():
    stream = Decoder(LETTERS).stream()
    partials = [stream.push(chunk) for chunk in spoken("ab c", margin=30).reshape(4, 2, 5)]
    found = [(x.text, x.final_text, x.final_words) for x in partials]
    assert found == [("a", "", 0), ("ab", "", 0), ("ab", "ab", 1), ("ab c", "ab", 1)]
    assert stream.finish() is stream.finish()
    with pytest.raises(ValueError, match="has finished"):
        stream.push(spoken("a"))


def test_clips_may_come_as_lists_or_as_an_array_of_objects():
    decoder, clips = Decoder(LETTERS), [spoken("a")[:0], spoken("a cab"), spoken("b")]
    for form in np.array(clips, object), [clip.tolist() for clip in clips]:
        assert [x.text for x in decoder.decode(form)] == ["", "a cab", "b"]
    assert decoder.stream().push([]).text == ""


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tensors_may_come_straight_from_a_pytorch_model(dtype):
    torch = pytest.importorskip("torch")
    logits = torch.tensor(spoken("a cab"), dtype=getattr(torch, dtype), requires_grad=True)
    decoder = Decoder(LETTERS)
    assert decoder.decode(logits).text == decoder.stream().push(logits).text == "a cab"
    assert [x.text for x in decoder.decode([logits, logits[:2]])] == ["a cab", "a"]
    batch = decoder.decode(torch.stack([logits, logits]), torch.tensor([10, 2]))
    assert [x.text for x in batch] == ["a cab", "a"]


def test_traced_logits_are_refused():
    with pytest.raises(TypeError, match="Call it outside `jit`"):
        jax.jit(Decoder(LETTERS).decode)(spoken("a"))


def test_error_rates_take_transcripts():
    heard = Decoder(LETTERS).decode([spoken("a cab"), spoken("b c")])
    assert LETTERS.word_error_rate(heard, ["a cab", "b b"]) == 0.25
    assert LETTERS.character_error_rate(heard[1], "b b") == pytest.approx(1 / 3)


def test_a_refused_chunk_costs_a_stream_nothing():
    stream = Decoder(LETTERS).stream()
    stream.push(spoken("ab"))
    with pytest.raises(ValueError, match="Frame 0 of `chunk` holds nan"):
        stream.push(np.full((2, 5), np.nan))
    assert stream.push(spoken("c")).text == "abc"


def test_a_clip_that_no_known_words_fit_is_refused(lm):
    only_c_then_b = np.where(np.eye(5)[[4, 3]], 0, -np.inf)
    assert Decoder(LETTERS, lm=lm).decode(only_c_then_b).text == "cb"
    with pytest.raises(ValueError, match="No text of known words fits `logits`"):
        Decoder(LETTERS, lm=lm, unknown_penalty=np.inf).decode(only_c_then_b)


def test_alternatives_differ_as_text():
    logits = np.log(np.float32([[1e-9, 0.1, 0.6, 0.3, 1e-9], [0.55, 0.45, 1e-9, 1e-9, 1e-9]]))
    best = Decoder(LETTERS, num_hypotheses=3).decode(logits)
    assert [x.text for x in (best, *best.alternatives)] == ["a", "b", ""]
    np.testing.assert_allclose(np.exp(best.alternatives[0].score), 0.3 * 0.55, 1e-5)
    assert best.alternatives[0].words[0][:3] == ("b", 0, 1)
    assert Decoder(LETTERS).decode(logits).alternatives == ()


def test_each_hotword_has_its_own_weight():
    logits = spoken("ab ca", margin=20)
    logits[0, 3] = logits[6, 2] = 14  # "bb" and "aa", each 6 nats behind.
    assert Decoder(LETTERS, hotwords={"bb": 2, "aa": 1}).decode(logits).text == "bb ca"
    assert Decoder(LETTERS, hotwords={"bb": 1, "aa": 2}).decode(logits).text == "ab aa"


def test_a_vocabulary_may_list_tokens_past_the_logits():
    decoder = Decoder(Vocabulary([*"-|abc", "<s>", "</s>"]), hotwords=["cab"], num_hypotheses=2)
    stream = decoder.stream()
    stream.push(spoken("a cab"))
    assert decoder.decode(spoken("a cab")).text == stream.finish().text == "a cab"


def test_tuning_finds_the_weight_that_corrects_a_word(tmp_path):
    ngrams = {("<unk>",): (-5, 0), ("</s>",): (-1, 0), ("cab",): (-1, 0), ("bab",): (-3, 0)}
    decoder = Decoder(LETTERS, lm=load_model(tmp_path, ngrams, LETTERS), unknown_penalty=np.inf)
    clips = [spoken("bab"), spoken("bab cab")]
    clips[0][0, 4] = 9  # The model makes up 4.6 nats for each unit of weight.
    assert [x.text for x in decoder.decode(clips)] == ["bab", "bab cab"]
    tuned = decoder.tune(clips, ["cab", "bab cab"])
    assert tuned.weights == {"lm_weight": 0.8, "word_bonus": 0.5, "unknown_penalty": np.inf}
    assert [x.text for x in tuned.decode(clips)] == ["cab", "bab cab"]
    assert decoder.tune(clips, ["bab", "bab cab"]).weights == decoder.weights
    with pytest.raises(ValueError, match="differ in letter case"):
        decoder.tune(clips, ["CAB", "BAB CAB"])
    with pytest.raises(ValueError, match="2 hypotheses for 1 references"):
        decoder.tune(clips, ["cab"])
    with pytest.raises(ValueError, match="no weights to tune"):
        Decoder(LETTERS).tune(clips, ["cab", "cab"])


def test_a_slow_list_shows_progress(monkeypatch, capsys):
    clips = [spoken("a"), spoken("b"), spoken("c")]
    Decoder(LETTERS).decode(clips)
    monkeypatch.setattr(progress, "_PATIENCE", -1)
    Decoder(LETTERS, progress=False).decode(clips)
    assert not capsys.readouterr().err
    assert [x.text for x in Decoder(LETTERS).decode(clips)] == ["a", "b", "c"]
    assert "1/3" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("logits", "error", "message"),
    [
        (np.zeros((7, 6)), ValueError, "has 5 tokens, but `logits` has 6 classes"),
        (spoken("abca").T, ValueError, "has 8 classes"),
        (np.full((3, 5), 0.2), ValueError, "probabilities"),
        ([spoken("a"), np.full((3, 5), 0.2)], ValueError, r"`logits\[1\]` holds probabilities"),
        ([spoken("a"), np.zeros((7, 6))], ValueError, r"`logits\[1\]` has 6 classes"),
        (spoken("a")[0], ValueError, r"\[T, V\] or \[B, T, V\], but is \[5\]"),
        ([spoken("a"), np.full((1, 5), np.inf)], ValueError, r"Frame 0 of `logits\[1\]` holds inf"),
        (np.full((1, 5), -np.inf), ValueError, "nothing but -inf"),
        ([spoken("a")[None]], ValueError, r"`logits\[0\]` must have shape \[T, V\]"),
        (np.zeros((1, 1, 2, 5)), ValueError, r"\[T, V\] or \[B, T, V\]"),
        (np.zeros((2, 5), int), TypeError, "must be float16"),
        ("clip.wav", TypeError, "is a str"),
    ],
)
def test_bad_logits_are_refused_by_name(logits, error, message):
    with pytest.raises(error, match=message):
        Decoder(LETTERS).decode(logits)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"vocabulary": list("-|abc")}, TypeError, "must be a Vocabulary"),
        ({"vocabulary": Vocabulary("-|cba")}, ValueError, "another vocabulary"),
        ({"lm": "model.arpa"}, TypeError, "NgramModel.from_file"),
        ({"hotwords": "cab"}, TypeError, "list of strings"),
        ({"seconds_per_frame": 0}, ValueError, "must be positive"),
        ({"beam_width": 1, "unknown_penalty": np.inf}, ValueError, "`beam_width` of 2 or more"),
        ({"history": 0}, ValueError, "`history` is 0"),
        ({"blank_id": 1}, TypeError, "belongs to the vocabulary"),
        ({"alpha": 0.5}, TypeError, "`alpha` is not an option"),
    ],
)
def test_bad_options_are_refused_by_name(lm, options, error, message):
    with pytest.raises(error, match=message):
        Decoder(**{"vocabulary": LETTERS, "lm": lm} | options)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "most_errors"), [("characters", 0.1032), ("pieces", 0.15)])
def test_real_speech(data_folder, name, most_errors):
    speech = np.load(data_folder / f"prompts_{name}.npz")
    vocabulary = Vocabulary(speech["vocabulary"].tolist(), blank_id=int(speech["blank_id"]))
    clips = np.split(speech["logits"], np.cumsum(speech["logit_lengths"])[:-1])
    lm = NgramModel.from_arpa(data_folder / "general.arpa.gz", vocabulary)
    decoder = Decoder(vocabulary, lm=lm)
    texts = [x.text for x in decoder.decode(clips)]
    assert vocabulary.word_error_rate(texts, speech["transcripts"].tolist()) <= most_errors

    # With the default history, real speech forces no decision that changes a label.
    joined, stream = np.concatenate(clips), decoder.stream()
    for start in range(0, len(joined), 8):
        stream.push(joined[start : start + 8])
    unlimited = jax_ctc.beam_search(joined, lm=lm, blank_id=vocabulary.blank_id)
    assert [stream.finish().words] == vocabulary.words(unlimited)

    lists = Decoder(vocabulary, lm=lm, num_hypotheses=10).decode(clips)
    assert {len({x.text for x in (best, *best.alternatives)}) for best in lists} == {10}


def test_a_transcript_pickles_as_plain_data():
    vocabulary = Vocabulary(["<blank>", "|", *map(chr, range(0x4E00, 0x5E00))])
    logits = np.zeros((2, len(vocabulary)), np.float32)
    logits[[0, 1], [2, 3]] = 30
    decoder = Decoder(vocabulary)
    for transcript in decoder.decode(logits), decoder.stream().push(logits):
        assert len(data := pickle.dumps(transcript)) < 500
        assert pickle.loads(data)._asdict() == transcript._asdict()
    listed = Decoder(vocabulary, num_hypotheses=2).decode(logits / 3)
    (alternative,) = json.loads(json.dumps(listed._asdict()))["alternatives"]
    assert alternative["text"] == listed.alternatives[0].text
