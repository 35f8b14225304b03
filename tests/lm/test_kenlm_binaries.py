"""`NgramModel.from_file`, on files that KenLM built."""

import gzip
import io
import json
import math
import os
import struct

import numpy as np
import pytest
from kenlm_answers import kenlm_scores
from kenlm_binaries import FOLDER, RECIPES, WORDS

from jax_ctc import NgramModel, Vocabulary
from jax_ctc._lm.kenlm import hash_search, packed_trie, read

pytestmark = pytest.mark.floors

LETTERS = Vocabulary(["<pad>", "|", *"abcdefghijklmnopqrstuvwxyzé'"])
KENLM_SCORES = json.loads((FOLDER / "scores.json").read_text())
ARPA = "\\data\\\nngram 1=3\n\\1-grams:\n-0.5 </s>\n-0.5 cat\n-1 act\n\\end\\\n"


def log10_scores(lm, sentences):
    return np.asarray(lm.score(lm.vocabulary.encode(sentences, width=128))) / math.log(10)


def assert_kenlm_scores(lm, name, change=str):
    found = log10_scores(lm, map(change, KENLM_SCORES["sentences"]))
    np.testing.assert_allclose(found, KENLM_SCORES[name], 2e-6, 2e-5)


def binary(name):
    return (FOLDER / f"{name}.bin").read_bytes()


def changed(data, offset, new):
    return data[:offset] + new + data[offset + len(new) :]


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        (tmp_path / "model").unlink(missing_ok=True)  # An earlier error may still map it.
        (tmp_path / "model").write_bytes(content)
        return NgramModel.from_file(tmp_path / "model", LETTERS, **options)

    return load


@pytest.mark.parametrize("name", RECIPES)
def test_each_kind_has_kenlm_s_scores(name):
    lm = NgramModel.from_file(FOLDER / f"{name}.bin", LETTERS, words=iter(["spare", *WORDS[::-1]]))
    assert len(lm.counts) == RECIPES[name].order
    assert_kenlm_scores(lm, name)


@pytest.mark.parametrize("kind", ["probing", "trie", "trie-a22"])
def test_a_binary_gives_the_table_of_its_arpa_file(kind, data_folder):
    def by_text(lm):
        """Each n-gram's score and back-off."""
        words, table = np.asarray(lm.words).tobytes().decode().split("\n"), np.asarray(lm.ngrams)
        texts = [()]
        for node in range(len(table) - 1):
            texts += [(*texts[node], words[w]) for w in table[slice(*table[node : node + 2, 1]), 0]]
        return dict(sorted(zip(texts, table.view(np.float32)[:-1, 2:4], strict=True)))

    arpa = NgramModel.from_file(data_folder / "speech.arpa", LETTERS)
    expected = by_text(arpa)
    path = data_folder / "kenlm_binaries" / f"speech.{kind}.bin"
    lm = NgramModel.from_file(path, LETTERS)
    found = by_text(lm)
    assert (lm.counts, list(found)) == (arpa.counts, list(expected))
    np.testing.assert_allclose(list(found.values()), list(expected.values()), 1e-6)


@pytest.mark.parametrize("kind", ["trie-q8", "trie-a22-q8", "trie-no-words"])
def test_quantized_binaries_beside_kenlm(kind, data_folder, speech):
    path = data_folder / "kenlm_binaries" / f"speech.{kind}.bin"
    words = (data_folder / "speech.arpa").read_text().split()
    lm = NgramModel.from_file(path, Vocabulary(speech["vocabulary"].tolist()), words=words)
    sentences = speech["transcripts"].tolist()
    found = np.asarray(lm.score(lm.vocabulary.encode(sentences))) / math.log(10)
    np.testing.assert_allclose(found, kenlm_scores(path, sentences), 2e-6)


def test_a_trie_is_read_in_parts(load, monkeypatch):
    monkeypatch.setattr(packed_trie, "_ENTRIES_AT_ONCE", 11)
    assert_kenlm_scores(load(binary("trie-5-compressed")), "trie-5-compressed")


def test_the_content_decides_the_format(load, tmp_path):
    for content in (ARPA.encode(), gzip.compress(ARPA.encode())):
        assert log10_scores(load(content), ["cat act"]) == pytest.approx(-2)
    assert load(ARPA.encode("utf-16"), encoding="utf-16").counts == (3,)
    load(binary("probing-5")).save(tmp_path / "saved.arpa")
    assert_kenlm_scores(NgramModel.from_file(tmp_path / "saved.arpa", LETTERS), "probing-5")
    with pytest.raises(ValueError, match="cut short"):
        load((tmp_path / "saved.arpa").read_bytes()[:-9])
    with pytest.raises(ValueError, match="KenLM binary"):
        load(gzip.compress(binary("trie-2")))
    with pytest.raises(ValueError, match="empty"):
        load(b"")
    with pytest.raises(ValueError, match="from_text"):
        load(b"The cat sat.\n")
    with pytest.raises(FileNotFoundError):
        NgramModel.from_file(tmp_path / "missing.bin", LETTERS)


def test_a_pipe_is_read_once():
    source, sink = os.pipe()
    with open(sink, "w") as file:
        file.write(ARPA)
    with open(source):
        assert NgramModel.from_file(f"/dev/fd/{source}", LETTERS).counts == (3,)


def test_a_saved_model_is_matched_to_another_vocabulary(load, tmp_path):
    load(binary("trie-6-pruned")).save(tmp_path / "saved")
    capitals = Vocabulary([*"ÉZYXWVUTSRQPONMLKJIHGFEDCBA'|", "<pad>"], blank_id=-1)
    lm = NgramModel.from_file(tmp_path / "saved", capitals)
    assert lm.vocabulary == capitals
    assert_kenlm_scores(lm, "trie-6-pruned", str.upper)


@pytest.mark.parametrize("name", ["probing-3-no-words", "trie-3-no-words"])
def test_a_binary_without_words_needs_all_of_them(load, name):
    with pytest.raises(ValueError, match="Pass them as `words`"):
        load(binary(name))
    with pytest.raises(ValueError, match="lacks 2 of the 10"):
        load(binary(name), words=WORDS[2:])
    for wrong in ("unigrams.txt", [word.encode() for word in WORDS]):
        with pytest.raises(TypeError, match="list of words"):
            load(binary(name), words=wrong)
    assert_kenlm_scores(load(binary(name), words=io.StringIO("\r\n".join(WORDS))), name)
    assert_kenlm_scores(load(binary(name) + b"A decoder's own data.", words=WORDS), name)


@pytest.mark.parametrize("name", ["probing-4-rest", "trie-6-quantized-compressed"])
def test_a_binary_cut_anywhere_is_refused(load, name):
    data = binary(name)
    for size in [*range(40, len(data), 37), *range(len(data) - 90, len(data))]:
        with pytest.raises(ValueError, match="cut short"):
            load(data[:size])


@pytest.mark.parametrize(
    ("name", "offset", "new", "cause"),
    [
        ("trie-2", 34, b"incomplete\n", "did not finish"),
        ("trie-2", 49, b"4", "format has version 4"),
        ("trie-2", 60, struct.pack(">f", 1), "big-endian"),
        ("trie-2", 88, b"\1", "counts no n-grams"),
        ("trie-2", 96, b"\6", "number 6, is an unknown"),
        ("trie-2", 104, b"\0", "layout has version 0"),
        ("trie-2", 116, struct.pack("<Q", 2**40), "the limit is"),
        ("trie-2", 136, b"\0\0", "words do not fit their hashes"),
        ("trie-2", 224, struct.pack("<f", np.nan), "not a logarithm"),
        ("trie-2", 248, b"\xff", "pointers to 2-grams"),
        ("trie-2", 432, bytes(60), "words of its 2-grams"),
        ("trie-6-pruned", 1850, bytes(5), "n-grams have no context"),
        ("trie-2-quantized-compressed", 224, b"\1", "quantization has version 1"),
        ("trie-2-quantized-compressed", 225, b"\x20", "scores of 32 bits"),
        ("probing-2", 92, struct.pack("<f", np.nan), "no valid size"),
        ("probing-2", 92, struct.pack("<f", 1.25), "damaged"),
        ("probing-2", 132, b"\5", "misnumbered"),
        ("probing-2", 600, bytes(60), "table of 2-grams has lost"),
        ("probing-2", 600, bytes(range(1, 61)), "table of 2-grams has lost"),
        ("probing-2", 352, struct.pack("<2f", -1, -0.0), r"no words fit the hashes of \d+ 2-grams"),
    ],
)
def test_errors_name_the_cause(load, name, offset, new, cause):
    with pytest.raises(ValueError, match=cause):
        load(changed(binary(name), offset, new))


@pytest.mark.parametrize("name", ["probing-5", "trie-5-compressed", "trie-4-quantized-pruned"])
def test_random_damage_is_refused_or_loses_no_ngram(tmp_path, name):
    """The files have no checksum, so a changed score can pass."""
    data, rng = binary(name), np.random.default_rng(0)
    rows = len(read.read_binary(FOLDER / f"{name}.bin", None, "utf-8", progress=False)[1])
    for trial, offset in enumerate([*range(88, 150, 3), *rng.integers(len(data), size=40)]):
        (path := tmp_path / str(trial)).write_bytes(changed(data, offset, rng.bytes(1)))
        try:
            _, table, _ = read.read_binary(path, None, "utf-8", progress=False)
        except ValueError as error:
            assert str(error).startswith(str(path))  # noqa: PT017
        else:
            assert len(table) == rows
            assert np.isfinite(table.view(np.float32)[:, 2:4]).all()


def test_a_long_conversion_says_to_save(load, monkeypatch, capsys):
    load(binary("probing-2"))
    monkeypatch.setattr(read, "_SECONDS_WORTH_SAVING", 0)
    load(binary("probing-2"), progress=False)
    assert "save" not in capsys.readouterr().err
    load(binary("probing-2"))
    assert "`NgramModel.save`" in capsys.readouterr().err


def test_the_search_finds_exactly_the_pairs_in_a_table(monkeypatch):
    """Its groups are large enough for buckets, threads, several tasks each, and several calls."""
    monkeypatch.setattr(hash_search, "_PAIRS_IN_A_TASK", 100_000)
    monkeypatch.setattr(hash_search, "_COST_OF_A_CALL", 5_000_000)
    rng = np.random.default_rng(0)

    def terms(sizes):
        groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
        values = rng.integers(2**64, size=len(groups), dtype=np.uint64)
        return hash_search.Terms(values, groups, np.arange(len(groups)))

    firsts, suffixes = terms([1500, 0, 3, 700, 1, 40]), terms([900, 5, 2000, 90, 1, 40, 7])
    firsts.values[firsts.groups == 5] = firsts.values[firsts.groups == 5][::2].repeat(2)  # Collide.
    first, suffix = np.nonzero(firsts.groups[:, None] == suffixes.groups)
    hashes = firsts.values[first] ^ suffixes.values[suffix]
    keys = np.unique(rng.choice(hashes, 40_000))
    table = np.zeros(60_000, [("key", "<u8"), ("score", "<f4")])
    for key in keys.tolist():
        slot = key % len(table)
        while table["key"][slot]:
            slot = (slot + 1) % len(table)
        table["key"][slot] = key

    shares = []
    found = hash_search.find_matches(table, len(keys), firsts, suffixes, shares.append)
    order, is_key = np.lexsort([found.suffixes, found.firsts]), np.isin(hashes, keys)
    np.testing.assert_array_equal(found.firsts[order], first[is_key])
    np.testing.assert_array_equal(found.suffixes[order], suffix[is_key])
    np.testing.assert_array_equal(table["key"][found.slots[order]], hashes[is_key])
    assert len(shares) > 2
    assert sum(shares) == pytest.approx(1)
