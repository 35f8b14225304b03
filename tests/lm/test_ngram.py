"""Loading ARPA files, and matching them to a vocabulary."""

import bz2
import functools
import gzip
import lzma
import math
import random
import re
import unicodedata

import jax
import numpy as np
import pyarrow
import pytest
from beam_oracle import arpa_text, random_ngrams, sentence_score
from hypothesis import given
from hypothesis import strategies as st
from kenlm_answers import kenlm_scores
from made_up_speech import speak

from jax_ctc import Decoder, Hotwords, NgramModel, Vocabulary, beam_search
from jax_ctc._lm import arpa as _arpa
from jax_ctc._lm import ngram_table, trie

pytestmark = pytest.mark.floors

LETTERS = Vocabulary(["<pad>", "<unk>", "|", *'abcdefghijklmnopqrstuvwxyzéß"#'])
TEXT = """\\data\\
ngram 1=6
ngram 2=3
ngram 3=1

\\1-grams:
-2\t<unk>\t0
-99\t<s>\t-0.5
-1\t</s>
-0.7\tthe\t-0.25
-1.2\tcafé\t-0.125
-1.5\tnan

\\2-grams:
-0.3\t<s> the\t-0.1
-0.4\tthe café\t-0.2
-0.6\tcafé </s>

\\3-grams:
-0.05\t<s> the café

\\end\\
"""
# Worked out by hand from TEXT, in base 10.
SCORES = {"the café": -1.15, "nan the": -3.95, "": -1.5, "the dog": -3.65}


@pytest.fixture
def load(tmp_path):
    def load(content, vocabulary=LETTERS, name="model.arpa", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return NgramModel.from_arpa(tmp_path / name, vocabulary, **options)

    return load


def log10_scores(lm, sentences, vocabulary=LETTERS):
    return np.asarray(lm.score(vocabulary.encode(sentences, width=48))) / math.log(10)


def assert_known_scores(lm, vocabulary=LETTERS, change=str):
    found = log10_scores(lm, map(change, SCORES), vocabulary)
    np.testing.assert_allclose(found, list(SCORES.values()), 1e-5)


SAME_MODEL = {
    "as it is": TEXT,
    "CRLF": TEXT.replace("\n", "\r\n"),
    "CR": TEXT.replace("\n", "\r"),
    "spaces": TEXT.replace("\t", "  "),
    "tabs": TEXT.replace(" ", "\t"),
    "padded lines": TEXT.replace("\n", " \t\n "),
    "blank lines": TEXT.replace("\n", "\n\n"),
    "no blank lines": TEXT.replace("\n\n", "\n").rstrip(),
    "byte-order mark": "\ufeff" + TEXT,
    "text before the header": b"Mod\xe8le, by SRILM\n\n# ngram 1=2\n" + TEXT.encode(),
    "text after the end": TEXT + "A note.\n",
    "IRSTLM's counts": re.sub(r"ngram (\d)=", r"ngram  \1=     ", TEXT),
    "exponents": TEXT.replace("-0.05", "-5E-02").replace("-99", "-inf").replace("\t0\n", "\t+0.\n"),
    "back-off on the longest": TEXT.replace("<s> the café", "<s> the café\t-3"),
    "empty last order": TEXT.replace("=1\n", "=1\nngram 4=0\n").replace(
        "\\end", "\\4-grams:\n\\end"
    ),
    "markers in capitals": re.sub("<.*?>", lambda marker: marker[0].upper(), TEXT),
    "a sign and a remark in a count": TEXT.replace("1=6", "1=+6 words"),
    "both <unk> and <UNK>": TEXT.replace("1=6", "1=7").replace("-2\t<unk>", "-3\t<unk>\n-2\t<UNK>"),
    "a second </s>": TEXT.replace("1=6", "1=7").replace("nan", "nan\n-3\t</s>"),
    "a repeated 2-gram": TEXT.replace("2=3", "2=4").replace("é </s>", "é </s>\n-3\t<s> the"),
    "a byte-order mark in a word": TEXT.replace("nan", "\ufeffnan"),
    "any bytes in words": TEXT.replace("1=6", "1=9")
    .encode()
    .replace(b"nan", b"nan\n-5\tcaf\xe9\n-5\ta\x0cb\x0b\n-5\ta\0b"),
    "a very long word": TEXT.replace("1=6", "1=7").replace("nan", "nan\n-5\t" + "a" * 100_000),
    "upper case": re.sub("the|café|nan", lambda word: word[0].upper(), TEXT),
    "decomposed accents": unicodedata.normalize("NFD", TEXT),
    "odd words": TEXT.replace("1=6", "1=9").replace("nan", 'nan\n-5 "\n-5 #a\n-5 a\xa0\u2028b'),
}


@pytest.mark.parametrize("variant", SAME_MODEL)
def test_ways_of_writing_one_model(load, variant):
    assert_known_scores(load(SAME_MODEL[variant]))


def test_compression_and_encodings(load):
    zstd = functools.partial(pyarrow.compress, codec="zstd", asbytes=True)
    for compress in (bytes, gzip.compress, bz2.compress, lzma.compress, zstd):
        for name in ("model.arpa", "model.arpa.gz"):  # The content decides.
            assert_known_scores(load(compress(TEXT.encode()), name=name))
    for encoding in ("latin-1", "utf-16"):
        assert_known_scores(load(TEXT.encode(encoding), encoding=encoding))


FAULTS = [
    ("", "line 1: the file is empty"),
    (gzip.compress(b"\n\n", mtime=0), "the file is empty"),
    ("A corpus\n" * 20_000 + TEXT, "line 10000: found no `.data.` line"),
    (TEXT.replace("nan", "n" * (2 << 20)), "line 12: it is over 1,048,576 bytes"),
    ("\\data\\\n" + "".join(f"ngram {n}=1\n" for n in range(1, 999)), "line 102: .* at most 100"),
    (TEXT.replace("2=3", "2=" + "9" * 5000), "line 3: expected"),
    (TEXT.replace("2=3", "2=2000000000"), "line 19: expected a 2-gram"),
    (TEXT.encode("utf-16"), "UTF-16"),
    (b"mmap lm http://kheafield.com/code format version 5\n\0", "line 1: this is a KenLM binary"),
    ("iARPA\n\n" + TEXT, "line 1: this is IRSTLM's iARPA"),
    ("qARPA 3 256 256 256\n\n" + TEXT, "line 1: this is IRSTLM's qARPA"),
    (TEXT.encode("latin-1"), "such as b'caf.xe9'.*`encoding`"),
    (TEXT.replace("ngram 2", "ngram 4"), "line 3: expected `ngram 2=COUNT`"),
    (TEXT.replace("2=3", "2=30000000000"), "line 3: a model needs"),
    (TEXT.replace("2=3", "2=4"), "line 19: expected a 2-gram.*too high"),
    (TEXT.replace("2=3", "2=2"), "line 17: expected `.3-grams:`.*too low"),
    (TEXT[: TEXT.index("-0.6")], "line 16: the file ends with 1 of its 3 2-grams missing"),
    (TEXT[: TEXT.index(" café\t-0.2")], "line 16: expected a 2-gram"),
    (TEXT.replace("\\end\\", ""), "line 20: expected `.end.`, but the file ends"),
    (TEXT.replace("-0.4", "-0,4"), "line 16: '-0,4' is not a log-probability"),
    (TEXT.replace("-0.4", "0.4"), "line 16: '0.4' is not a log-probability"),
    (TEXT.replace("-0.2\n", "nan\n"), "line 16: 'nan' is not a back-off"),
    (TEXT.replace("the café\t", "the cat\t"), "line 16: 'cat' is not among the 1-grams"),
]


@pytest.mark.parametrize(("content", "message"), FAULTS, ids=[message for _, message in FAULTS])
@pytest.mark.parametrize("at_once", [30, 1 << 24])
def test_faults_are_named_with_their_line(load, monkeypatch, content, message, at_once):
    monkeypatch.setattr(_arpa, "_CHARACTERS_AT_ONCE", at_once)
    with pytest.raises(ValueError, match=message):
        load(content)


def test_every_truncation_is_an_error(load):
    for size in range(len(TEXT) - 1):
        with pytest.raises(ValueError, match=r"model\.arpa, line \d+"):
            load(TEXT[:size])
    with pytest.raises(ValueError, match=r"line \d+: cannot read on"):
        load(gzip.compress(TEXT.encode())[:-30], name="model.arpa.gz")


@pytest.mark.parametrize(("order", "words", "keep"), [(1, 5, 1), (2, 120, 0.4), (7, 3, 0.45)])
def test_scores_follow_the_definition(load, order, words, keep):
    names = ["".join(chr(ord("a") + int(digit)) for digit in str(i * 7)) for i in range(words)]
    ngrams = random_ngrams(order, names, order, keep)
    lm = load(arpa_text(ngrams), unit="word")
    contexts = [[word for word in ngram if word[0] != "<"] for ngram in ngrams]

    @given(st.lists(st.sampled_from([*contexts, ["zz"]]), max_size=4))
    def check(pieces):
        sentence = [word for piece in pieces for word in piece][:12]
        found = log10_scores(lm, [" ".join(sentence)]) * math.log(10)
        np.testing.assert_allclose(found, sentence_score(ngrams, sentence), 1e-5)

    check()


@pytest.mark.parametrize("has_unknown", [True, False])
def test_scores_match_kenlm(tmp_path, data_folder, speech, has_unknown):
    text = (data_folder / "speech.arpa").read_text()
    if not has_unknown:
        text = re.sub(r".*<unk>.*\n", "", text).replace("1=731", "1=730")
    (path := tmp_path / "model.arpa").write_text(text)
    vocabulary, sentences = (
        Vocabulary(speech["vocabulary"].tolist()),
        speech["transcripts"].tolist(),
    )
    found = NgramModel.from_arpa(path, vocabulary).score(vocabulary.encode(sentences))
    np.testing.assert_allclose(found / math.log(10), kenlm_scores(path, sentences), 1e-5)


@pytest.mark.parametrize("variant", ["a second </s>", "a repeated 2-gram", "both <unk> and <UNK>"])
def test_kenlm_reads_repeats_as_we_do(tmp_path, variant):
    (path := tmp_path / "model.arpa").write_text(SAME_MODEL[variant], encoding="utf-8")
    np.testing.assert_allclose(kenlm_scores(path, SCORES), list(SCORES.values()), 1e-5)


def test_other_toolkits_files_score_as_in_kenlm(data_folder):
    compared = 0
    for pattern in ("kenlm/*.arpa", "kaldi/*.arpa", "mitlm/*.hyp", "pocketsphinx/*.lm*"):
        for path in sorted((data_folder / "outside").glob(pattern)):
            words = _arpa.read_arpa(path, encoding="utf-8", progress=False).words[3:]
            vocabulary = Vocabulary(["<blank>", " ", *sorted(set("".join(words)))])
            lm = NgramModel.from_arpa(path, vocabulary, unit="word")
            rng = random.Random(0)  # Unlike NumPy's, its numbers stay the same in every version.
            sentences = [" ".join(rng.choices(words, k=4)) for _ in range(300)]
            if (expected := kenlm_scores(path, sentences)) is None:
                continue  # KenLM is stricter than we are.
            found = np.asarray(lm.score(vocabulary.encode(sentences, width=96))) / math.log(10)
            np.testing.assert_allclose(found, expected, 1e-5)
            compared += 1
    assert compared >= 6


def test_contexts_that_pruning_removed(load):
    ngrams = random_ngrams(0, ["a", "b"], 5, keep=0.7)
    rng = np.random.default_rng(0)
    ngrams = {words: x for words, x in ngrams.items() if len(words) == 1 or rng.random() < 0.6}
    sentences = [" ".join(rng.choice(["a", "b", "z"], 7)) for _ in range(200)]
    found = log10_scores(load(arpa_text(ngrams), unit="word"), sentences) * math.log(10)
    expected = [sentence_score(ngrams, sentence.split()) for sentence in sentences]
    np.testing.assert_allclose(found, expected, 1e-5)


@pytest.mark.parametrize("word_bits", [3, 55])
def test_small_blocks_and_batches_give_the_same_table(load, monkeypatch, word_bits):
    """With 55 bits for a word, keys are as long as a huge model's, and sort only roughly."""
    rng = np.random.default_rng(0)
    ngrams = random_ngrams(0, ["a", "b", "abcdefgh", "abcdefghi", "abcdefgh" * 3], 4, keep=0.3)
    ngrams = {words: x for words, x in ngrams.items() if len(words) == 1 or rng.random() < 0.7}
    expected = load(arpa_text(ngrams), unit="word").ngrams
    monkeypatch.setattr(_arpa, "_CHARACTERS_AT_ONCE", 100)
    monkeypatch.setattr(ngram_table, "_BATCH_ROWS", 17)
    monkeypatch.setattr(ngram_table, "Trie", lambda symbol_bits: trie.Trie(word_bits))
    monkeypatch.setattr(trie, "_SEARCH_RUN", 5)
    np.testing.assert_array_equal(load(arpa_text(ngrams), unit="word").ngrams, expected)


def test_damaged_files_load_or_name_their_fault(load):
    rng, outcomes = np.random.default_rng(0), set()
    scraps = [b"", b"\n", b"\t", b" ", b"\xff", b"\0", b"-", b"9", b"e999", b"nan", b"\\", b"<s>"]
    for trial in range(400):
        data = gzip.compress(TEXT.encode(), mtime=0) if trial % 10 == 0 else TEXT.encode()
        for _ in range(rng.integers(1, 4)):
            start, source = rng.integers(len(data), size=2)
            scrap = data[source : source + 20] if rng.random() < 0.2 else scraps[rng.integers(12)]
            data = data[:start] + scrap + data[start + rng.integers(3) :]
        try:
            lm = load(data, unit="word")
        except ValueError as error:
            outcomes.add(bool(re.search(r"line \d+: |model's words|The model", str(error))))
        else:
            outcomes.add("loaded" if np.isfinite(np.asarray(lm.ngrams).view("f4")).all() else "NaN")
    assert outcomes == {True, "loaded"}


def test_unknown_words_stay_possible_in_a_closed_vocabulary(load):
    logits = 12.0 * np.eye(len(LETTERS))[LETTERS.encode("the cafe")]
    logits[-1, LETTERS.encode("é")] = 4
    for text in (
        TEXT.replace("-2\t<unk>\t0\n", "").replace("1=6", "1=5"),
        TEXT.replace("-2\t<unk>", "-99\t<unk>"),
    ):
        lm = load(text)
        assert LETTERS.decode(beam_search(logits, lm=lm)) == ["the cafe"]
        assert log10_scores(lm, ["cafe"]) < -99


@pytest.mark.parametrize("unknown", ["-3.1", "-5", "-7", "-20", "-99", "0"])
def test_a_rare_unknown_word_does_not_join_words(load, unknown):
    labels = LETTERS.encode("the xyz qrs")
    logits = 12.0 * np.eye(len(LETTERS), dtype=np.float32)[labels]
    logits[7, LETTERS.blank_id] = 8  # The second space is only 98% certain.
    found, expected = (
        Decoder(LETTERS, lm=load(TEXT.replace("-2\t<unk>", f"{value}\t<unk>"))).decode(logits)
        for value in (unknown, -3)
    )
    assert found.text == "the xyz qrs"
    assert found.score == pytest.approx(expected.score, abs=1e-3)


def test_an_unknown_token_is_no_likelier_than_the_rarest(load):
    lm = load(unigrams(a=-0.3, b=-6, **{"|": -0.3, "<unk>": -99}))
    assert lm.unknown_offset == pytest.approx(93 * math.log(10))


def unigrams(**log10_probabilities):
    return arpa_text({(word,): (value, 0) for word, value in log10_probabilities.items()})


def test_turkish_letter_case(load):
    upper = Vocabulary("-|IİKLRB")
    lm = load(unigrams(bir=-0.5, ılık=-1), upper)
    found = log10_scores(lm, ["BİR", "ILIK", "BIR"], upper)
    np.testing.assert_allclose(found[:2], [-0.5, -1], 1e-5)
    assert found[2] < -2
    english = log10_scores(load(unigrams(bill=-0.5), upper), ["BILL"], upper)
    np.testing.assert_allclose(english, -0.5, 1e-5)


def test_rare_symbols_do_not_hide_a_model_of_tokens(load):
    common = {"|": -0.7, "a": -0.5, "b": -0.6}
    lm = load(unigrams(**common, **dict.fromkeys("0123456789", -5)))
    np.testing.assert_allclose(log10_scores(lm, ["a b"]), -1.8, 1e-5)
    pieces = Vocabulary(["<blk>", "▁", "▁the", "▁cat", *"stheca"])
    lm = load(unigrams(**{"▁the": -0.5, "▁ca": -1.5, "s": -0.7, "▁th": -1.5, "at": -1.5}), pieces)
    np.testing.assert_allclose(log10_scores(lm, ["thes"], pieces), -1.2, 1e-5)


def test_nemos_codes_are_read_as_pieces(load):
    tokens = ["<unk>", "▁", "▁the", "▁cat", *"stheca"]
    text = unigrams(**{chr(100 + label): -1 - label for label in range(9)})
    pieces = Vocabulary(tokens, blank_id=len(tokens))
    np.testing.assert_allclose(log10_scores(load(text, pieces), ["the cats"], pieces), -12, 1e-5)
    assert "NeMo's codes" in repr(load(text, pieces))
    with pytest.raises(ValueError, match="NeMo's codes"):
        load(text, Vocabulary(["<blk>", *tokens]))


@pytest.mark.parametrize("mark", ["#", "_", "Ġ"])
@pytest.mark.parametrize("unit", [None, "token"])
def test_another_mark_for_the_start_of_a_word(load, mark, unit):
    pieces = Vocabulary(["<blk>", "▁", "▁on", "▁mat", *"sonmat#"])
    scores = {f"{mark}on": -1.5, f"{mark}mat": -2, mark: -2.25, "s": -0.5, "a": -0.25}
    lm = load(unigrams(**scores), pieces, unit=unit)
    np.testing.assert_allclose(log10_scores(lm, ["on a mats"], pieces), -6.5, 1e-5)
    assert f"its {mark} stands for ▁" in repr(lm)


def test_pieces_that_mark_words_in_another_way_are_refused(load):
    pieces = Vocabulary(["<blk>", "▁", "▁on", "▁mat", *"sonmat"])
    with pytest.raises(ValueError, match="such as 'on</w>', 'mat</w>', do not mark words with '▁'"):
        load(unigrams(s=-0.5, a=-0.5, **{"on</w>": -1, "mat</w>": -2}), pieces, unit="token")


def test_guesses_are_shown_and_saved(load, tmp_path):
    assert repr(load(TEXT)) == "NgramModel(counts=(6, 3, 1), unit='word', blank_id=0)"
    assert "Turkish" in repr(load(unigrams(bir=-0.5, ılık=-1), Vocabulary("-|IİKLRB")))
    load(TEXT.replace("-2\t<unk>", "-4\t<unk>"), Vocabulary("-|ACEFHNTÉ")).save(tmp_path / "saved")
    assert repr(jax.device_put(NgramModel.load(tmp_path / "saved"))).endswith(
        "unknown_offset=2.30, guesses=('letter case is ignored',))"
    )


def test_other_marks_are_judged_by_the_words_around_them(load):
    assert load(unigrams(the=-0.4, cat=-0.4, **{"_": -1, "<sp>": -1})).unit == "word"
    assert load(unigrams(a=-0.3, b=-0.3, **{"|": -2})).unit == "token"
    with pytest.raises(ValueError, match="none of them holds the word delimiter"):
        load(unigrams(a=-0.4, b=-0.4, **{"<w>": -0.6}))
    with pytest.raises(ValueError, match="are not tokens of the vocabulary"):
        load(unigrams(at=-0.4, the=-0.4, **{"c@@": -0.7}))


@pytest.mark.parametrize(
    ("tokens", "delimiter", "phrases", "text", "count"),
    [
        ("-スズキギ", None, ["スズキ"], "スズキスズギ", 1),
        ("-삼서성", None, ["삼서"], "삼성삼서", 1),
        ("-|かが", "|", ["か"], "がかが", 1),
        ("-|かが", "|", ["か", "が"], "がかが", 3),
        ("-|中ｶﾅ", "|", ["ｶﾅ"], "中ｶﾅ中", 1),
        (["-", "京", "東京", "京都"], " ", ["京"], "東京 京 京都", 1),
    ],
)
def test_hotwords_match_whole_characters(tokens, delimiter, phrases, text, count):
    vocabulary = Vocabulary(tokens, word_delimiter=delimiter)
    logits = speak(vocabulary, text, margin=np.inf)
    hotwords = Hotwords.from_phrases(phrases, vocabulary)
    result = beam_search(logits, hotwords=hotwords, hotword_bonus=1)
    np.testing.assert_allclose(result.scores, count, atol=1e-5)


@pytest.mark.parametrize("delimiters", ["", "|"])
def test_a_script_without_spaces(load, delimiters):
    vocabulary = Vocabulary(f"-我们你好世{delimiters}")
    lm = load(unigrams(我=-0.5, 你=-0.7, 好=-1), vocabulary)
    np.testing.assert_allclose(log10_scores(lm, ["你好"], vocabulary), -1.7, 1e-5)
    with pytest.raises(ValueError, match="a model of the vocabulary's tokens"):
        load(unigrams(我=-0.3, 你=-0.5, 你好=-1), vocabulary)

    logits = 9.0 * np.eye(len(vocabulary))[[1, 2, 3, 4, 2]]
    logits[2, 5] = 8
    result = beam_search(logits, hotwords=Hotwords.from_phrases(["世好"], vocabulary))
    assert vocabulary.decode(result) == ["我们世好们"]


def test_letter_case_is_reconciled(load):
    upper = Vocabulary("-|ACDEFGHNOTÉ")
    assert_known_scores(load(TEXT, upper), upper, str.upper)
    both = Vocabulary("-|acdefghnotéACDNT")
    assert_known_scores(load(TEXT, both), both, str.title)
    # Of two spellings, the more probable stands for both, unless the vocabulary tells them apart.
    mixed = TEXT.replace("1=6", "1=7").replace("nan", "nan\n-1.6\tThe")
    assert_known_scores(load(mixed, upper), upper, str.upper)
    np.testing.assert_allclose(log10_scores(load(mixed, both), ["The"], both), -3.1, 1e-5)


@pytest.mark.parametrize("space", ["|", "<space>", "<SPACE>"])
def test_a_model_of_characters_is_recognised(load, space):
    ngrams = random_ngrams(0, [space, *"ABC"], 3)
    lm = load(arpa_text(ngrams))
    assert lm.unit == "token"
    found = log10_scores(lm, ["ab cz"]) * math.log(10)
    np.testing.assert_allclose(found, sentence_score(ngrams, ["A", "B", space, "C", "Z"]), 1e-5)


def test_a_rare_capital_token_keeps_its_own_score(load):
    vocabulary = Vocabulary("-|aA")
    lm = load(arpa_text({("a",): (-0.2, 0), ("|",): (-0.5, 0), ("A",): (-4, 0)}), vocabulary)
    np.testing.assert_allclose(log10_scores(lm, ["a", "A"], vocabulary), [-0.2, -4], 1e-5)


def test_models_that_cannot_work_are_refused(load):
    with pytest.raises(ValueError, match=r"such as 'the', 'café', 'nan', cannot be spelled"):
        load(TEXT, Vocabulary("-|абв"))
    with pytest.raises(ValueError, match="are not tokens of the vocabulary"):
        load(TEXT, Vocabulary("-thecafén"), unit="token")
    with pytest.raises(ValueError, match="needs a vocabulary with a `word_delimiter`"):
        load(TEXT, Vocabulary("-thecafén"))
    with pytest.raises(ValueError, match="none of them holds the word delimiter"):
        load(arpa_text(random_ngrams(0, "abc", 2)))
    for unit, message in {None: "are not tokens", "word": "cannot be spelled"}.items():
        with pytest.raises(ValueError, match=message):
            load(arpa_text(random_ngrams(0, ["▁the", "▁a", "ing"], 2, keep=1)), unit=unit)
    with pytest.raises(ValueError, match="holds no words"):
        load(arpa_text(random_ngrams(0, [], 2)))
    with pytest.raises(TypeError, match="must be a Vocabulary"):
        load(TEXT, list("-|abc"))
    with pytest.raises(ValueError, match="`unit` must be"):
        load(TEXT, unit="character")


def test_an_ngram_takes_under_24_bytes(load):
    lm = load(arpa_text(random_ngrams(0, [a + b for a in "abcde" for b in "abcde"], 3)))
    assert sum(table.nbytes for table in jax.tree.leaves(lm)) < 24 * sum(lm.counts)


def test_invalid_labels_have_no_score(load):
    lm = load(TEXT)
    with pytest.raises(ValueError, match="which is the blank"):
        lm.score([3, 0, 4])
    with pytest.raises(TypeError, match=r"vocabulary\.encode"):
        lm.score("the café")
    labels = np.int32([[3, 0], [3, 99], [3, 4], [3, 4]])
    scores = jax.jit(NgramModel.score)(lm, labels, np.int32([2, 2, 3, 2]))
    assert np.isnan(scores).tolist() == [True, True, True, False]


def test_bad_hotwords_are_refused():
    with pytest.raises(TypeError, match=r"pass \['jax'\]"):
        Hotwords.from_phrases("jax", LETTERS)
    with pytest.raises(ValueError, match="phrase 'jax 2': no token spells '2'"):
        Hotwords.from_phrases(["jax 2"], LETTERS)
    with pytest.raises(ValueError, match="weight of 'jax' is nan"):
        Hotwords.from_phrases({"jax": np.nan}, LETTERS)
    with pytest.raises(ValueError, match="no words"):
        Hotwords.from_phrases(["jax", " "], LETTERS)
