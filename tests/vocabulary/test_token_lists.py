"""A bare list of tokens gives the right text, or an error that says what to pass."""

import string
import tracemalloc

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.sharding import AxisType, PartitionSpec

from jax_ctc import Hypotheses, Vocabulary, edit_distance, greedy_decode
from jax_ctc._vocabulary.pieces import BYTE_LETTERS

pytestmark = pytest.mark.floors

BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
SHADDA, FATHA, DOT_BELOW = "\u0651\u064e\u0323"


def timed(vocabulary, tokens):
    """Each token lasts one frame."""
    labels = np.array([vocabulary.tokens.index(token) for token in tokens])
    frames = np.arange(len(labels))
    return Hypotheses(labels, len(labels), 0.0, frames, frames + 1, np.ones(len(labels)))


def icefall(text):
    return "".join(BYTE_LETTERS["icefall"][byte] for byte in text.encode())


@pytest.mark.parametrize(
    ("tokens", "said", "text"),
    [
        (["blank", *"ab|▁ "], "a| ▁b", "a| ▁b"),
        (["<blank>", *"ab▁", "<space>"], ["a", "▁", "<space>", "b"], "a▁ b"),
        (["<blank>", *"ab▁", *string.punctuation], "▁a|▁b", "a| b"),
        (["<pad>", "<unk>", *"ab", *string.punctuation], "a|b", "a b"),
        (["<blank>", "SPACE", *"ab"], ["a", "SPACE", "b"], "a b"),
        (["<blank>", *"ab\u3000 "], "a b", "a b"),
        (
            ["[PAD]", "the", "cat", "##s", "#", "###"],
            ["the", "cat", "##s", "#", "###"],
            "the cats ##",
        ),
        (["<blank>", "ca@@", "t", "a"], ["a", "ca@@", "t", "a"], "a cat a"),
        (["<blank>", "ca", "t</w>", "a</w>"], ["a</w>", "ca", "t</w>"], "a cat"),
        (["<blank>", "_a", "_ca", "t"], ["_a", "_ca", "t"], "a cat"),
        (["<blank>", "|", "a", "Ġ", "Ġcaf", "Ã©"], ["Ġ", "a", "|", "Ġcaf", "Ã©"], "a| café"),
        (["<blank>", "Ġa", "Ã", "©"], ["Ġa", "Ã", "©"], "aé"),
        (["<pad>", "|", "Ġ", "A"], "ĠA|A", "ĠA A"),  # Maltese.
        (["<blk>", "▁a", "▁", *BYTES], ["▁a", "<0xC3>", "<0xB1>"], "añ"),
        (["<blk>", *BYTES], ["<0x61>", "<0x20>", "<0xC3>", "<0xB1>"], "a ñ"),
        (["<blk>", "▁", *BYTE_LETTERS["icefall"][33:]], "▁" + icefall("你a"), "你a"),
        (["<blank>", "你", "好", "he@@", "y"], ["你", "好", "he@@", "y", "好"], "你好 hey 好"),
        (["<blank>", "你", "好", "▁HI", "▁"], ["你", "好", "▁HI", "好"], "你好 HI好"),
        (
            ["<blank>", "▁", "the", "##k", "##ing"],
            ["the", "▁", "##k", "##ing"],
            "the king",
        ),  # NeMo.
        (["\ufeff<blank>", "|", "a", "\ufeff"], "a|a", "a a"),
    ],
)
def test_conventions(tokens, said, text):
    vocabulary = Vocabulary(tokens)
    labels = [tokens.index(token) for token in said]
    assert vocabulary.decode(labels) == text
    assert vocabulary.encode(text).tolist() == labels


@pytest.mark.parametrize(
    "tokens", [[*string.ascii_letters, *string.punctuation], [*"ab▁|"], [*"ab▁▂▃▄"]]
)
def test_a_doubtful_delimiter_is_refused(tokens):
    with pytest.raises(ValueError, match="word_delimiter=None"):
        Vocabulary(["<blank>", *tokens])


def test_a_speech_model_with_both_a_space_and_a_pipe_is_refused():
    with pytest.raises(ValueError, match=r"word_delimiter='\|'"):
        Vocabulary(["[PAD]", "[UNK]", " ", "a", "|"])


def test_tags_are_no_part_of_the_text():
    vocabulary = Vocabulary(["<blank>", "▁hi", "<|en|>", "<|NEUTRAL|>", "<|unk|>"])
    assert vocabulary.decode([2, 3, 1, 4]) == "hi<|unk|>"


def test_printed_marks_stay_without_a_delimiter():
    vocabulary = Vocabulary(["<blank>", *"你好世界们|▁▂▃", *"^`{}~<>"], word_delimiter=None)
    assert vocabulary.decode([1, 6, 7]) == "你|▁"


@pytest.mark.parametrize(
    "name", ["[PAD]", "<blank>", "<BLK>", "<ctc_blank>", "<ctc>", "<eps>", "blank", "_blank_", "∅"]
)
@pytest.mark.parametrize("first", ["aa", "a", "<s>", "<unk>", "<sos/eos>", "|", "-", "SIL"])
def test_no_other_token_becomes_the_blank(first, name):
    with pytest.raises(ValueError, match="pass `blank_id=2`"):
        Vocabulary([first, "b", name])
    assert Vocabulary([first, "b", name], blank_id=-1).blank_id == 2


@pytest.mark.parametrize("name", ["ctc_blank", "BLANK_TOKEN", "«blank»", "</blank>", "_blank"])
def test_a_blank_is_known_by_its_name_in_any_dress(name):
    assert Vocabulary([name, " ", "a"]).decode([2, 1, 2]) == "a a"
    with pytest.raises(ValueError, match="pass `blank_id=2`"):
        Vocabulary(["&", "a", name])


@pytest.mark.parametrize(
    "tokens",
    [["<noise>", "a", "~"], ["[SIL]", "a", "<none>"], "&a-", "-a_", ["-", "a", ""], "#$%a", "-.01"],
    ids=str,
)
def test_a_first_token_that_may_be_printed_is_not_the_blank_unasked(tokens):
    with pytest.raises(ValueError, match="If it is this token, pass `blank_id=0`"):
        Vocabulary(tokens)
    assert Vocabulary(tokens, blank_id=0).blank_id == 0


@pytest.mark.parametrize("tokens", ["-|ab", "_'ab -", "-ab'*", "-ab-", "#'ab", ["[B]", "a"]])
def test_the_usual_stand_ins_are_the_blank(tokens):
    assert Vocabulary(tokens).blank_id == 0


def test_phonemes_are_not_run_together_unasked():
    phonemes = ["<blank>", "AA", "AE", "K", "S", "SH", "HH"]
    with pytest.raises(ValueError, match='word_delimiter=" "'):
        Vocabulary(phonemes)
    assert Vocabulary(phonemes, word_delimiter=" ").decode([4, 6]) == "S HH"


def test_a_token_listed_twice_is_encoded_as_toolkits_train():
    assert Vocabulary(["<blank>", *" aba "]).encode("a b").tolist() == [4, 5, 3]
    assert Vocabulary("a-a-", blank_id=3).encode("-a").tolist() == [1, 2]


def test_sentence_markers_as_the_blank():
    with pytest.raises(ValueError, match="pass `blank_id=2`"):
        Vocabulary(["|", "a", "[PAD]", "<s>", "</s>"], blank_id=-1)
    assert Vocabulary(["<s>", "<pad>", "</s>", "|", "a"], blank_id=0).decode([4, 3, 4]) == "a a"
    assert Vocabulary(["-", "▁the", "blank", "pad", "ness", "ment", "tion"]).blank_id == 0


def test_a_list_without_the_blank():
    starts = ("0", "<unk>", "<s>", "<space>")
    for tokens, blank_id in ([*" ab'"], -1), *(([first, "a"], None) for first in starts):
        with pytest.raises(ValueError, match=f"leave out the blank.*blank_id={len(tokens)}"):
            Vocabulary(tokens, blank_id=blank_id)
    best = greedy_decode(9.0 * np.eye(5)[[1, 4, 3, 2]], blank_id=-1)
    assert Vocabulary(" ab-", blank_id=4).decode(best) == "a-b"
    with pytest.raises(ValueError, match=r"decoder wrote class 3.*blank_id=4"):
        Vocabulary(" ab-", blank_id=-1).decode(best)


def test_holes_and_shared_classes():
    vocabulary = Vocabulary({"|": 0, "a": 1, "b": 3, "[UNK]": 3, "[PAD]": 4, "c": 4}, blank_id=4)
    assert vocabulary.tokens == ("|", "a", "", "[UNK]", "[PAD]")
    assert Vocabulary({"a": 1, " ": 2}).decode([1, 2, 1]) == "a a"


@pytest.mark.parametrize(
    ("tokens", "said", "words"),
    [
        (["你", "好", "▁HEL", "LO", "。"], ["你", "好", "▁HEL", "LO", "你", "。"], [1, 1, 2, 2]),
        (["▁你", "好", "▁A", "B"], ["▁你", "好", "B", "B", "▁A"], [1, 1, 2, 1]),
        (["你", "he@@", "y"], ["你", "你", "he@@", "y", "你"], [1, 1, 2, 1]),
        (["▁a", "b", *BYTES], ["▁a", "<0xE5>", "<0xA5>", "<0xBD>", "b"], [1, 3, 1]),
        (["▁a", "か", "\u3099"], ["か", "\u3099", "か"], [2, 1]),
    ],
)
def test_chinese_among_pieces_is_timed_by_the_token(tokens, said, words):
    vocabulary = Vocabulary(["<blank>", *tokens])
    found = vocabulary.words(timed(vocabulary, said))
    assert [word.end - word.start for word in found] == words
    text = vocabulary.decode(timed(vocabulary, said))
    assert "".join(word.text for word in found) == text.replace(" ", "")


VOCABULARIES = [
    Vocabulary(
        ["<pad>", "<s>", "<unk>", "|", "ب", SHADDA, FATHA, "ê", "e", DOT_BELOW, ".", "\xa0"]
    ),
    Vocabulary(["<blk>", "▁", "▁a", "ab", "b", "▁b", "a", "é", "\u0301", "你", "\ufeff"]),
    Vocabulary(["<blk>", "▁a", "▁你", "好", "ing", "<unk>"]),
    Vocabulary(["[PAD]", "a", "ab", "##b", "##a", "你", "[UNK]"]),
    Vocabulary(["<blank>", "a@@", "b", "ab", "c@@", "你"]),
    Vocabulary(["<blank>", "a", "b</w>", "ab</w>"]),
    Vocabulary(["<blank>", "Ġ", "Ġa", "b", "Ã©", "ä½ł"]),
    Vocabulary(["<blank>", "你", "好", "a", "\u0301"]),
    Vocabulary(["<blank>", "hh", "ah", "h"], word_delimiter=" "),
]


@pytest.mark.parametrize("vocabulary", VOCABULARIES, ids=lambda v: ascii(v.tokens[1:4]))
@given(data=st.data())
def test_whatever_decode_writes_can_be_encoded(vocabulary, data):
    labels = data.draw(st.lists(st.integers(1, len(vocabulary) - 1), max_size=5))
    text = vocabulary.decode(np.array(labels, int))
    again = vocabulary.decode(vocabulary.encode(text))
    if "你" in text or "好" in text:  # A space beside Chinese is not kept.
        again, text = again.replace(" ", ""), text.replace(" ", "")
    assert again.split() == text.split()


@pytest.mark.parametrize("vocabulary", VOCABULARIES, ids=lambda v: ascii(v.tokens[1:4]))
def test_word_ids_are_equal_where_words_are(vocabulary):
    rng = np.random.default_rng(0)
    labels = rng.integers(1, len(vocabulary), (200, 6), np.int32)
    lengths = rng.integers(0, 7, 200, np.int32)
    ids = np.asarray(jax.jit(jax.vmap(vocabulary.word_ids))(labels, lengths))
    labels[np.arange(6) >= lengths[:, None]] = -1
    frames = np.broadcast_to(np.arange(6), labels.shape)
    rows = vocabulary.words(Hypotheses(labels, lengths, 0.0, frames, frames + 1, frames))
    assert (ids >= 0).sum(-1).tolist() == list(map(len, rows))
    pairs = set(zip((word.text for row in rows for word in row), ids[ids >= 0], strict=True))
    assert len(pairs) == len({text for text, _ in pairs}) == len({id_ for _, id_ in pairs})


def test_word_error_under_jit(speech):
    vocabulary = Vocabulary(speech["vocabulary"])

    @jax.jit
    def word_error(logits, lengths, labels):
        heard, said = map(vocabulary.word_ids, (greedy_decode(logits, lengths), labels))
        return edit_distance(heard, said).distance.sum(), (said >= 0).astype(int).sum()

    labels = vocabulary.encode(speech["transcripts"])
    edits, words = word_error(speech["logits"], speech["logit_lengths"], labels)
    assert round(int(edits) / int(words), 3) == 0.131


@pytest.mark.jax_version
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_word_ids_under_sharding_export_and_the_transfer_guard(axis_type):
    vocabulary = Vocabulary("-|ab")
    labels = vocabulary.encode(["ab a", "b"] * len(jax.devices()))
    with jax.transfer_guard("disallow"):
        expected = vocabulary.word_ids(labels)
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 4"), np.int32)
    exported = jax.export.export(jax.jit(vocabulary.word_ids))(rows)
    np.testing.assert_array_equal(exported.call(labels), expected)
    with jax.set_mesh(jax.make_mesh((len(jax.devices()),), ("x",), (axis_type,))):
        found = jax.jit(vocabulary.word_ids)(jax.device_put(labels, PartitionSpec("x")))
    np.testing.assert_array_equal(found, expected)


def test_word_ids_of_invalid_rows():
    vocabulary = Vocabulary("-|ab")
    with pytest.raises(ValueError, match="Label 9 is past"):
        vocabulary.word_ids([2, 9])

    @jax.jit
    def distance(labels, lengths):
        ids = vocabulary.word_ids(labels, lengths)
        return edit_distance(ids, ids).distance

    labels = np.int32([[2, 9], [2, 9], [2, 3]])
    assert distance(labels, np.int32([2, 1, 3])).tolist() == [-1, 0, -1]
    assert vocabulary.word_ids(np.zeros((2, 0), int)).shape == (2, 0)


@pytest.mark.parametrize("vocabulary", VOCABULARIES, ids=lambda v: ascii(v.tokens[1:4]))
def test_error_rates_of_strings_do_not_depend_on_the_vocabulary(vocabulary):
    assert vocabulary.word_error_rate(["the cat", "a part"], ["the hat", "apart"]) == 3 / 3
    assert vocabulary.character_error_rate(["a part"], ["apart"]) == 1 / 5
    assert vocabulary.word_error_rate("a|b c▁d e</w>f", "a b c d e f") == 6 / 6
    assert vocabulary.word_error_rate("你好 世", "你好 世界") == 1 / 2
    assert vocabulary.character_error_rate("你好世界|", "你好 世界") == 2 / 5
    assert vocabulary.character_error_rate("\ufeffe\u0301\xa0\ta\r\n", "é a") == 0


def test_labels_without_a_delimiter_have_no_word_error():
    vocabulary = Vocabulary("-ab")
    with pytest.raises(ValueError, match="no `word_delimiter`"):
        vocabulary.word_error_rate([[1, 2]], ["a b"])
    assert vocabulary.character_error_rate([[1, 2]], ["a b"]) == 0
    assert vocabulary.word_error_rate([[1, 2], [1, -1]], ["ab", "b"]) == 1 / 2


def test_one_long_row_does_not_pad_the_others():
    references = ["a b"] * 2000 + ["ab " * 3000]
    tracemalloc.start()
    rate = Vocabulary("-|ab").word_error_rate(["a a"] * 2000 + references[-1:], references)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rate == 2000 / 7000
    assert peak < 2000 * 3000 * 4 / 2
