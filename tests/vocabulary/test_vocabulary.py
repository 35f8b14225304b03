import pathlib
import pickle
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jax_ctc import Alignment, Hypotheses, Vocabulary, forced_align, greedy_decode

pytestmark = pytest.mark.floors

LETTERS = Vocabulary(["<pad>", "<s>", "</s>", "<unk>", "|", "A", "B", "C", "É", "'"])
PIECES = Vocabulary(["<blk>", "▁", "▁a", "▁ab", "a", "b", "c", "bca", "|"])
HANZI = Vocabulary("-你好世界")


def decoded(labels, starts, ends, confidences):
    arrays = map(np.array, (starts, ends, confidences))
    return Hypotheses(np.array(labels), np.sum(np.array(labels) >= 0, -1), 0.0, *arrays)


@pytest.mark.parametrize(
    ("vocabulary", "text", "tokens"),
    [
        (LETTERS, "A CAB", ["A", "|", "C", "A", "B"]),
        (LETTERS, "A <unk>", ["A", "|", "<unk>"]),
        (PIECES, "abca c|", ["▁a", "bca", "▁", "c", "|"]),  # The longest first would take four.
        (Vocabulary("-▁ab"), "a b", ["▁", "a", "▁", "b"]),
        (Vocabulary("-| a"), "a| a", ["a", "|", " ", "a"]),
        (Vocabulary(["<blank>", "<space>", "a"]), "a a", ["a", "<space>", "a"]),
        (Vocabulary(["-", "a", "a</w>"], word_delimiter="</w>"), "aa a", ["a", "a</w>", "a</w>"]),
        (Vocabulary(["-", "hh", "ah", "h"], word_delimiter=" "), "hh ah h", ["hh", "ah", "h"]),
        (Vocabulary(["<blk>", "<SPACE>", "a"]), "a a", ["a", "<SPACE>", "a"]),
        (Vocabulary("-|\u09df\u09a8"), "\u09a8\u09af\u09bc", ["\u09a8", "\u09df"]),
        (Vocabulary("-éo\u0308"), "éö", ["é", "o", "\u0308"]),
        (HANZI, "你好世界", ["你", "好", "世", "界"]),
    ],
)
def test_spelling(vocabulary, text, tokens):
    labels = vocabulary.encode(text)
    assert [vocabulary.tokens[label] for label in labels] == tokens
    assert vocabulary.decode(labels) == text


@given(st.lists(st.lists(st.text("abc", min_size=1, max_size=6), max_size=4), max_size=4))
def test_round_trip(sentences):
    texts = [" ".join(words) for words in sentences]
    assert PIECES.decode(PIECES.encode(texts)) == texts
    upper = [text.upper() for text in texts]
    assert LETTERS.decode(LETTERS.encode(upper)) == upper


def test_padding():
    labels = LETTERS.encode(["AB", ""], width=3)
    assert labels.dtype == np.int32
    assert labels.tolist() == [[5, 6, -1], [-1, -1, -1]]
    assert LETTERS.decode([[[1, 5, 4, 4, 6, 2, 0, 0]], [[4, 7, 4] + [-100] * 5]]) == [
        ["A B"],
        ["C"],
    ]


@pytest.mark.parametrize(
    "text", ["\ufeffCÉ A\r\n", " CÉ\u00a0\tA ", "CE\u0301\nA", "|CÉ|A|"], ids=ascii
)
def test_text_reads_the_same_however_it_was_saved(text):
    assert LETTERS.encode(text).tolist() == [7, 8, 4, 5]
    assert LETTERS.character_error_rate(text, [7, 8, 4, 5]) == 0


def test_decomposed_tokens_spell_composed_text():
    jamo = Vocabulary("-|" + unicodedata.normalize("NFD", "한글"))
    assert jamo.encode("한글").tolist() == [2, 3, 4, 5, 6, 7]
    assert jamo.decode(jamo.encode("글 한")) == "글 한"
    with pytest.raises(ValueError, match="'호'"):
        jamo.encode("한호글")


@pytest.mark.parametrize("delimiter", ["▁", None])
def test_byte_pieces_join_into_characters(delimiter):
    vocabulary = Vocabulary(
        ["-", "▁", "你", "<0xE5>", "<0xA5>", "<0xBD>"], word_delimiter=delimiter
    )
    result = decoded([1, 2, 3, 4, 5, 2], range(6), range(1, 7), [1.0] * 6)
    assert vocabulary.decode(result) == "你好你"
    expected = [("你", 1, 2), ("好", 2, 5), ("你", 5, 6)]
    assert [word[:3] for word in vocabulary.words(result)] == expected


def test_mapping_in_any_order_with_the_blank_last():
    vocabulary = Vocabulary({"b": 2, "[PAD]": 3, "|": 0, "a": 1}, blank_id=-1)
    assert (vocabulary.tokens, vocabulary.blank_id) == (("|", "a", "b", "[PAD]"), 3)
    assert pickle.loads(pickle.dumps(vocabulary)).encode("a b").tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    ("vocabulary", "text", "message"),
    [
        (LETTERS, "A 4B", r"text 1: .*'4' \(DIGIT FOUR\) in '4B'\. Remove"),
        (LETTERS, "A’B", 'RIGHT SINGLE QUOTATION MARK.*Write "\'" in its place'),
        (LETTERS, "BÀ", "'À' .*Write 'A' in its place"),
        (Vocabulary(["-", "▁HI", "▁YO", "U"]), "YOHI", "put a space before it"),
        (Vocabulary(["-", "▁HI", "▁YO", "U"]), "HI U", "none can start a word"),
        (Vocabulary(["-", "HI"], word_delimiter=" "), "hi", r"use `text.upper\(\)`"),
        (Vocabulary("-AH", word_delimiter=" "), "A HA", "'HA' is not a token"),
        (LETTERS, "Cab,", r"'a' .*letter case differs: use `text.upper\(\)`"),
        (LETTERS, "x", "'x' .*Remove"),
        (PIECES, "Abc", r"'A' .*letter case differs: use `text.lower\(\)`"),
        (HANZI, "你-好", "stands for the blank"),
    ],
)
def test_text_that_cannot_be_encoded(vocabulary, text, message):
    with pytest.raises(ValueError, match=message):
        vocabulary.encode(["", text])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Vocabulary({"|": 0, "a": 1, "[PAD]": 2}), ValueError, "pass `blank_id=2`"),
        (lambda: Vocabulary(["-", "a", "[PAD]"]), ValueError, "pass `blank_id=2`"),
        (lambda: Vocabulary(["<unk>", "▁a", "<blk>"]), ValueError, "pass `blank_id=2`"),
        (lambda: Vocabulary(["<blk> 0", "a 1"]), ValueError, "first column"),
        (lambda: Vocabulary(["<unk>\t0", "a\t-1.5"]), ValueError, "first column"),
        (lambda: LETTERS.word_error_rate({"u": "A"}, {"u": "B"}), TypeError, "row order"),
        (lambda: LETTERS.encode({"A", "B"}), TypeError, "row order"),
        (lambda: Vocabulary("-ab", blank_id=4), ValueError, "blank needs a token too"),
        (lambda: Vocabulary({"-": 0, "a": 10**12}), ValueError, "there are only 2 tokens"),
        (lambda: Vocabulary({"eng": {"a": 0}}), TypeError, "only one of them"),
        (lambda: Vocabulary(["-\r\n", "a\r\n"]), ValueError, "line break"),
        (lambda: Vocabulary("vocab.json"), TypeError, "from_file"),
        (lambda: Vocabulary(pathlib.Path("tokens")), TypeError, "from_file"),
        (lambda: Vocabulary({"a": 1, "-": 0}.keys()), TypeError, "no class order"),
        (lambda: Vocabulary([b"a"]), TypeError, "not a string"),
        (lambda: Vocabulary("-ab", word_delimiter="|"), ValueError, "no token starts or ends"),
        (lambda: LETTERS.encode("ABC", width=2), ValueError, "needs 3 labels"),
        (lambda: LETTERS.encode([["A"]]), TypeError, "Text 0 is a list"),
        (lambda: LETTERS.decode([5, 10]), ValueError, "Label 10 is past"),
        (lambda: LETTERS.decode([5, 0, 5]), ValueError, "per-frame classes"),
        (lambda: LETTERS.decode([[5], [5, 6]]), ValueError, "ragged"),
        (lambda: LETTERS.decode(np.zeros((4, 10))), TypeError, "Logits go through"),
        (lambda: LETTERS.words(np.array([5])), TypeError, "Alignment or Hypotheses"),
        (lambda: LETTERS.word_error_rate(["A"], ["A", "B"]), ValueError, "1 hypotheses for 2"),
        (lambda: LETTERS.word_error_rate("A", " "), ValueError, "undefined"),
        (lambda: LETTERS.word_error_rate([[[5], [6]]], ["A"]), ValueError, "pass the best"),
    ],
)
def test_misuse_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_words_weigh_confidence_by_frames_and_leave_out_delimiters():
    result = decoded(
        [4, 5, 6, 4, 7, -1], [0, 2, 5, 8, 9, -1], [1, 5, 6, 9, 11, -1], [0, 1, 0.2, 0, 0.5, 0]
    )
    assert LETTERS.words(result) == [("AB", 2, 6, 0.8), ("C", 9, 11, 0.5)]
    assert LETTERS.words(result, seconds_per_frame=0.5) == [("AB", 1, 3, 0.8), ("C", 4.5, 5.5, 0.5)]


def test_words_of_pieces():
    result = decoded([7, 2, 5, 1, 6], range(5), range(1, 6), [1.0] * 5)
    assert [word[:3] for word in PIECES.words(result)] == [("bca", 0, 1), ("ab", 1, 3), ("c", 4, 5)]


def test_words_of_a_batch_with_an_impossible_row():
    logits = 20 * np.eye(5, dtype=np.float32)[[[0, 1, 1, 0, 2]] * 2]
    alignment = forced_align(logits, HANZI.encode(["你好", "界界界界"]))
    aligned, impossible = HANZI.words(alignment)
    assert [word[:3] for word in aligned] == [("你", 1, 3), ("好", 4, 5)]
    assert impossible == []
    assert HANZI.decode(alignment) == ["你好", ""]


def test_an_alignment_made_with_another_blank_is_refused():
    alignment = Alignment(*map(np.array, ([0, 1, 0], -1.0, [1], [2], [1.0])))
    with pytest.raises(ValueError, match=r"blank_id=vocabulary\.blank_id"):
        Vocabulary("ab-", blank_id=-1).words(alignment)


def test_error_rates_pool_the_corpus():
    hypotheses, references = ["A B", "CAB"], ["A B C", "CAT"]  # T has no token.
    for given_as in (hypotheses, iter(hypotheses), LETTERS.encode(hypotheses)):
        assert LETTERS.word_error_rate(given_as, references) == 2 / 4
    assert LETTERS.character_error_rate(hypotheses, references) == 3 / 8
    assert HANZI.word_error_rate(HANZI.encode("你好界"), "你好 世界") == 1 / 4
    assert HANZI.character_error_rate(HANZI.encode("你好界"), "你好 世界") == 1 / 4


def test_a_wav2vec2_vocabulary_for_a_script_without_spaces():
    vocabulary = Vocabulary(["<pad>", "<unk>", "|", *"你好世界"], word_delimiter=None)
    assert vocabulary.decode([3, 4, 2, 5]) == "你好世"
    assert vocabulary.character_error_rate([[3, 1, 5]], ["你好世"]) == 1 / 3


def test_speech(speech):
    vocabulary, transcripts = Vocabulary(speech["vocabulary"]), speech["transcripts"]
    labels = vocabulary.encode(transcripts)
    counted = np.arange(labels.shape[1]) < speech["label_lengths"][:, None]
    np.testing.assert_array_equal(labels, np.where(counted, speech["labels"], -1))

    alignment = forced_align(speech["logits"], labels, speech["logit_lengths"])
    rows = vocabulary.words(alignment, seconds_per_frame=0.02)
    for words, transcript, seconds in zip(rows, transcripts, speech["seconds"], strict=True):
        assert [word.text for word in words] == transcript.split()
        times = [0, *(time for word in words for time in word[1:3]), seconds]
        assert times == sorted(times)
    assert rows[0][0][:3] == ("PLEASE", pytest.approx(0.2), pytest.approx(0.5))


def test_a_decoders_words_are_those_of_aligning_its_labels(speech):
    vocabulary = Vocabulary(speech["vocabulary"])
    logits, lengths = speech["logits"], speech["logit_lengths"]
    result = greedy_decode(logits, lengths)
    assert round(vocabulary.word_error_rate(result, speech["transcripts"]), 3) == 0.131
    aligned = vocabulary.words(forced_align(logits, result.labels, lengths))
    for ours, theirs in zip(vocabulary.words(result), aligned, strict=True):
        assert ours == [(*word[:3], pytest.approx(word.confidence, rel=1e-5)) for word in theirs]
