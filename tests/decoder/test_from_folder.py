"""`Decoder.from_folder`, on folders laid out as transformers and pyctcdecode save them."""

import gzip
import json
import math
import shutil

import numpy as np
import pytest
from kenlm_binaries import FOLDER, WORDS

from jax_ctc import Decoder, NgramModel, Vocabulary

TOKENS = ["<pad>", "|", *"abcdefghijklmnopqrstuvwxyzé"]
ATTRS = {"alpha": 0.7, "beta": 1.25, "unk_score_offset": -3.0, "score_boundary": True}
KENLM_SCORES = json.loads((FOLDER / "scores.json").read_text())


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(TOKENS)}))
    (inner := tmp_path / "language_model").mkdir()
    (inner / "attrs.json").write_text(json.dumps(ATTRS))
    (inner / "unigrams.txt").write_text("\n".join(WORDS) + "\n", encoding="utf-8")
    shutil.copy(FOLDER / "probing-5.bin", inner / "5gram.bin")
    return tmp_path


def certain(decoder, text):
    """Decodes frames that leave no doubt, so that the score is all the language model's."""
    labels = np.asarray(decoder.vocabulary.encode(text))
    frames = np.stack([labels, np.zeros_like(labels)], axis=1).ravel()
    transcript = decoder.decode(100.0 * np.eye(len(TOKENS))[frames])
    assert transcript.text == text
    return transcript.score


def assert_pyctcdecode_scores(decoder, name):
    for text, log10 in zip(KENLM_SCORES["sentences"], KENLM_SCORES[name], strict=True):
        # An unknown word of twelve letters costs the offset exactly.
        words = text.replace("dog", "hippopotamus").split()
        log10 += ATTRS["unk_score_offset"] * words.count("hippopotamus")
        expected = ATTRS["alpha"] * log10 * math.log(10) + ATTRS["beta"] * len(words)
        assert certain(decoder, " ".join(words)) == pytest.approx(expected, abs=1e-3)


def test_words_score_as_pyctcdecode_defines(folder):
    for name in (".gitattributes", "README.md", "._5gram.bin"):
        (folder / "language_model" / name).write_text("Not the model.")
    assert_pyctcdecode_scores(Decoder.from_folder(folder), "probing-5")


def test_a_binary_without_words_takes_them_from_the_folder(folder):
    shutil.copy(FOLDER / "trie-3-no-words.bin", folder / "language_model" / "5gram.bin")
    (folder / "language_model" / "unigrams.txt").write_bytes("\r\n".join(WORDS).encode("utf-8-sig"))
    assert_pyctcdecode_scores(Decoder.from_folder(str(folder)), "trie-3-no-words")


def test_a_saved_model_of_tokens_stays_one(folder):
    lm = NgramModel.from_text(["a cat", "the act"], Vocabulary(TOKENS), unit="token")
    (folder / "language_model" / "5gram.bin").unlink()
    lm.save(folder / "language_model" / "lm.safetensors")
    expected = certain(Decoder.from_folder(folder, lm=lm), "the cat")
    assert certain(Decoder.from_folder(folder), "the cat") == expected


def test_a_compressed_arpa_file_is_found_among_other_files(folder):
    inner = folder / "language_model"
    (inner / "5gram.bin").unlink()
    (inner / "README.md").write_text("Not the model.")
    arpa = b"\\data\\\nngram 1=2\n\\1-grams:\n-0.5 </s>\n-1 cat\n\\end\\\n"
    (inner / "lm.arpa.gz").write_bytes(gzip.compress(arpa))
    expected = ATTRS["alpha"] * -1.5 * math.log(10) + ATTRS["beta"]
    assert certain(Decoder.from_folder(folder), "cat") == pytest.approx(expected, abs=1e-3)


def test_the_vocabulary_is_checked_before_it_is_used(folder):
    assert Decoder.from_folder(folder, vocabulary=None).vocabulary == Vocabulary(TOKENS)
    with pytest.raises(TypeError, match="Vocabulary"):
        Decoder.from_folder(folder, vocabulary=TOKENS)


def test_options_take_the_place_of_the_folder_s_own(folder):
    decoder = Decoder.from_folder(folder, lm_weight=0.25, word_bonus=None, seconds_per_frame=0.5)
    assert (decoder.weights["lm_weight"], decoder.weights["word_bonus"]) == (0.25, 1.25)
    (folder / "language_model" / "5gram.bin").unlink()
    assert Decoder.from_folder(folder, lm=None).weights == {}
    (folder / "vocab.json").unlink()
    lm = NgramModel.from_file(FOLDER / "trie-2.bin", Vocabulary(TOKENS))
    decoder = Decoder.from_folder(folder, vocabulary=lm.vocabulary, lm=lm)
    assert_pyctcdecode_scores(decoder, "trie-2")


def test_what_the_folder_lacks_takes_its_default(folder):
    (folder / "language_model" / "attrs.json").write_text('{"alpha": 1}', encoding="utf-16")
    weights = {"lm_weight": 1, "word_bonus": 1.5, "unknown_penalty": 10 * math.log(10) / 12}
    assert Decoder.from_folder(folder).weights == pytest.approx(weights)
    (folder / "language_model" / "attrs.json").unlink()
    lm = NgramModel.from_file(FOLDER / "probing-5.bin", Vocabulary(TOKENS))
    assert Decoder.from_folder(folder).weights == Decoder(lm.vocabulary, lm=lm).weights
    shutil.rmtree(folder / "language_model")
    assert certain(Decoder.from_folder(folder), "a dog") == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("attrs.json", "", "attrs.json is not JSON"),
        ("attrs.json", "[0.5]", "must hold a JSON object"),
        ("attrs.json", '{"Alpha": 0.5}', "has 'Alpha'"),
        ("attrs.json", '{"alpha": "0,5"}', '`alpha` is "0,5", but must be a number'),
        ("attrs.json", '{"beta": true}', "`beta` is true"),
        ("attrs.json", '{"beta": NaN}', "`beta` is NaN"),
        ("5gram.bin", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("3gram.arpa", "", "several files that could be the model: 3gram.arpa, 5gram.bin"),
    ],
)
def test_a_bad_file_is_named(folder, name, content, cause):
    (folder / "language_model" / name).write_text(content)
    with pytest.raises(ValueError, match=cause):
        Decoder.from_folder(folder)


def test_missing_files_are_named(folder):
    for read in Decoder.from_folder, Vocabulary.from_file:
        with pytest.raises(FileNotFoundError, match="snapshot_download"):
            read("owner/model")
    with pytest.raises(NotADirectoryError):
        Decoder.from_folder(folder / "vocab.json")
    (folder / "language_model" / "5gram.bin").unlink()
    with pytest.raises(FileNotFoundError, match="no ARPA file or KenLM binary"):
        Decoder.from_folder(folder)
