"""Graphs made from text accept exactly the label sequences that decode to that text."""

import functools
import itertools
import re
import string
import unicodedata

import jax
import numpy as np
import pytest
from jax.sharding import AxisType
from made_up_speech import follow, speak

from jax_ctc import LabelGraph, Vocabulary, ctc_loss, graph_decode, graph_loss, greedy_decode

VOCABULARIES = {
    "letters": Vocabulary("_|ab"),
    "pieces": Vocabulary(["<pad>", "▁a", "▁", "a", "b", "ab", "▁ba"]),
    "end marks": Vocabulary(["<pad>", "a</w>", "b</w>", "a", "b", "ab</w>"]),
    "joins": Vocabulary(["<pad>", "a", "b", "##a", "##b", "##ba"]),
    "no delimiter": Vocabulary("_ab", word_delimiter=None),
}


def weights_of_sequences(graph, vocabulary, most=4):
    """Each sequence's text and its summed weight, from logits that allow nothing else."""
    labels = range(1, len(vocabulary))
    rows = [row for size in range(most + 1) for row in itertools.product(labels, repeat=size)]
    paths = np.zeros((len(rows), 2 * most), int)
    for path, row in zip(paths, rows, strict=True):
        path[: 2 * len(row) : 2] = row
    logits = follow(vocabulary, paths, margin=60)
    weights = np.exp(-np.asarray(graph_loss(logits, graph)))
    return [vocabulary.decode(np.int32(row)) for row in rows], weights


@pytest.mark.parametrize("name", VOCABULARIES)
@pytest.mark.parametrize("pattern", ["(a|ab)(b|ba)?", "^a* [ab]{1,2}$", r"(\w|a)+b", "[^b]{2,}.?"])
def test_a_pattern_counts_each_matching_sequence_once(name, pattern):
    vocabulary = VOCABULARIES[name]
    texts, weights = weights_of_sequences(LabelGraph.from_regex(pattern, vocabulary), vocabulary)
    boundary = "" if name == "no delimiter" else "(?: |^|$)"
    expected = [bool(re.fullmatch(pattern.replace(" ", boundary), text)) for text in texts]
    assert any(expected)
    np.testing.assert_allclose(weights, expected, atol=1e-5)


@pytest.mark.parametrize("name", VOCABULARIES)
def test_phrases_have_their_weights(name):
    vocabulary, phrases = VOCABULARIES[name], {"a": -1.0, "a  ba": -2.0, "abb": 0.0, "": -0.5}
    texts, weights = weights_of_sequences(LabelGraph.from_phrases(phrases, vocabulary), vocabulary)
    space = "" if name == "no delimiter" else " "
    wanted = {space.join(phrase.split()): weight for phrase, weight in phrases.items()}
    np.testing.assert_allclose(weights, np.exp([wanted.get(x, -np.inf) for x in texts]), atol=1e-5)


@pytest.mark.parametrize(
    ("tokens", "text"),
    [
        (["<pad>", "|", "e", "\u0301", "\xe9"], "e\xe9"),
        (["<pad>", "▁", "<0xC3>", "<0xA9>", "\xe9"], "\xe9"),
        (["<pad>", "▁e", "<0xC3>", "<0xA9>", "e"], "e\xe9"),
        (["<pad>", "你", "好", "▁a", "b"], "你好 ab"),
        (["<pad>", "你", "好", "a", "##b"], "你好 ab"),
    ],
)
def test_accents_bytes_and_ideographs(tokens, text):
    vocabulary = Vocabulary(tokens)
    for graph in (
        LabelGraph.from_phrases([text], vocabulary),
        LabelGraph.from_regex(text, vocabulary),
    ):
        texts, weights = weights_of_sequences(graph, vocabulary)
        expected = np.array([found == text for found in texts])
        assert expected.any()
        np.testing.assert_allclose(weights[expected], 1, atol=1e-5)
        assert {x.replace(" ", "") for x in np.array(texts)[weights > 1e-5]} == {
            text.replace(" ", "")
        }


def accepts(graph, vocabulary, pattern):
    """Checks a graph against `re` on the text of every short label sequence."""
    texts, weights = weights_of_sequences(graph, vocabulary)
    expected = [bool(re.fullmatch(unicodedata.normalize("NFC", pattern), x)) for x in texts]
    assert any(expected)
    np.testing.assert_allclose(weights, expected, atol=1e-5, err_msg=pattern)


def test_python_syntax():
    vocabulary = Vocabulary(["<pad>", " ", "é", "-", "{", "]", "1"])
    patterns = [r"\w[\d-]", re.escape("é -{"), r"[]1]\u00e9?", r"(?:\{|(?P<x>1))+?", "1{,2}", "{1]"]
    patterns += [
        r"\A1\Z",
        "^1$|^é$",
        "(1|^)é(-|$)",
        "(?:^1)+",
        r"[^\W1]|\N{HYPHEN-MINUS}(?#c)",
        "(|1)*",
        "(?#a|b)1",
        r"1\W1",
    ]
    graphs = [LabelGraph.from_regex(pattern, vocabulary) for pattern in patterns]
    batch = LabelGraph.stack(graphs)  # One shape, so one compilation.
    for row, pattern in enumerate(patterns):
        accepts(jax.tree.map(lambda array, row=row: array[row], batch), vocabulary, pattern)


@pytest.mark.parametrize(
    ("tokens", "patterns"),
    [
        (
            ["e", "\u0301", "\u0323", "\xe9", "x"],
            [".", "..", "[\xe0-\xff]x?", r"\w+", "e\u0301\u0323"],
        ),
        (["\u1100", "\u1102", "\u1161", "\u11a8", "가"], ["[가-다]", r"\w{2}", "[^가]", "가.*"]),
    ],
    ids=["accents", "jamo"],
)
@pytest.mark.parametrize("delimiter", [None, "|"])
def test_a_class_matches_whole_characters_however_tokens_divide_them(tokens, patterns, delimiter):
    vocabulary = Vocabulary(["<pad>", *tokens, *(delimiter or "")], word_delimiter=delimiter)
    batch = LabelGraph.stack([LabelGraph.from_regex(x, vocabulary) for x in patterns])
    for row, pattern in enumerate(patterns):
        accepts(jax.tree.map(lambda array, row=row: array[row], batch), vocabulary, pattern)


def test_a_range_matches_what_byte_pieces_spell():
    vocabulary = Vocabulary(["<pad>", "▁", "<0xC3>", "<0xA8>", "<0xA9>", "<0xAA>", "<0xB1>"])
    accepts(LabelGraph.from_regex("[è-ê]", vocabulary), vocabulary, "[è-ê]")


def test_a_graph_does_not_grow_with_the_ways_to_write_an_accent():
    accented = [c for c in map(chr, range(0xC0, 0x250)) if c.isalpha()]
    letters = [*string.ascii_letters, *accented, *map(chr, range(0x4E00, 0x5600))]
    for marks in ("", "\u0300\u0301\u0308"):
        vocabulary = Vocabulary(["<blank>", " ", *letters, *marks])
        for pattern, places in (".*", 3), (r"\w+", 2), (".{3}", 4):
            arcs = LabelGraph.from_regex(pattern, vocabulary).labels.size
            assert arcs < 1.2 * places * len(vocabulary)


def test_any_text_of_a_real_ocr_dictionary(data_folder):
    ocr = Vocabulary.from_file(data_folder / "outside/paddleocr/ppocrv5_dict.txt")
    labels = ocr.encode("Café 你好")
    logits = np.zeros((len(labels), len(ocr)), np.float32)
    logits[range(len(labels)), labels] = 30
    for pattern, text in (".*", "Café 你好"), (r"\w+", "Café你好"):
        found = ocr.decode(graph_decode(logits, LabelGraph.from_regex(pattern, ocr)))
        assert found == text


def test_tags_may_come_before_the_text():
    vocabulary = Vocabulary(["<blank>", "</s>", "▁yes", "▁no", "<|en|>"])
    logits = 20 * np.eye(5, dtype=np.float32)[[4, 0, 4, 1, 2]]
    for graph in (
        LabelGraph.from_regex("((yes|no) )*", vocabulary),
        LabelGraph.from_phrases(["yes", "no yes"], vocabulary),
    ):
        assert vocabulary.decode(graph_decode(logits, graph)) == "yes"
        assert abs(float(graph_loss(logits, graph))) < 1e-5
    letters = Vocabulary(["<pad>", "<s>", "|", "a", "b"])
    keywords = LabelGraph.from_phrases(["ab"], letters, wildcard_weight=-2)
    assert letters.decode(graph_decode(20.0 * np.eye(5)[[1, 3, 4, 1]], keywords)) == "ab"


def test_keywords_that_only_a_mark_separates_are_two_words():
    vocabulary = Vocabulary("_|ab/(你")
    keywords = LabelGraph.from_phrases(["a", "b"], vocabulary, wildcard_weight=-2)
    logits = 20.0 * np.eye(len(vocabulary))[vocabulary.encode("(a/b你a")]
    found = vocabulary.words(graph_decode(logits, keywords))
    assert [word[:2] for word in found] == [("a", 1), ("b", 3), ("a", 5)]


def test_a_name_lends_no_letters():
    vocabulary = Vocabulary(["<pad>", "<unk>", "|", *"NU"])
    for pattern in ("N|nun", "[a-z]+"):
        with pytest.raises(ValueError, match="Only the letter case differs"):
            LabelGraph.from_regex(pattern, vocabulary)
    for pattern in (".*", "<unk>"):
        graph = LabelGraph.from_regex(pattern, vocabulary)
        assert vocabulary.decode(graph_decode(9.0 * np.eye(5)[[1]], graph)) == "<unk>"


def test_a_graph_is_plain_arrays_in_a_fixed_order(tmp_path):
    vocabulary = Vocabulary("abcdefgh|-", blank_id=-1)
    graph = LabelGraph.from_phrases([*"hgfedcba"], vocabulary)
    assert [label for label in graph.labels[:9] if label != 8] == list(range(8))
    np.savez(tmp_path / "graph.npz", **graph._asdict())
    assert LabelGraph(**np.load(tmp_path / "graph.npz")).blank_id == 9
    keywords = LabelGraph.from_phrases(["ab"], VOCABULARIES["pieces"], wildcard_weight=-2)
    phrases = LabelGraph.from_phrases(["ab"], VOCABULARIES["pieces"])
    first, second = (LabelGraph.stack([x], max_arcs=64) for x in (keywords, phrases))
    assert [array.shape for array in first] == [array.shape for array in second]


def test_a_graph_carries_its_vocabularys_blank():
    vocabulary = Vocabulary(["<unk>", "▁a", "b", "<blank>"], blank_id=-1)
    graph = LabelGraph.from_phrases(["ab"], vocabulary)
    logits = np.log(np.float32([[0.1, 0.6, 0.1, 0.2], [0.1, 0.1, 0.1, 0.7], [0.1, 0.1, 0.5, 0.3]]))
    expected = ctc_loss(logits, [1, 2], blank_id=3)
    exported = jax.export.export(jax.jit(functools.partial(graph_loss, backend="jax")))(
        logits, graph
    )
    restored = jax.export.deserialize(exported.serialize()).call
    for loss in (graph_loss, restored, functools.partial(graph_loss, blank_id=-1)):
        np.testing.assert_allclose(loss(logits, graph), expected, 1e-6)
    batch = LabelGraph.stack([LabelGraph.from_regex("ab", vocabulary), LabelGraph.from_labels([2])])
    assert vocabulary.decode(graph_decode(logits[None], batch)) == ["ab", "b"]
    with pytest.raises(ValueError, match="blank of `graph` is class 3, but `blank_id` is 0"):
        graph_decode(logits, graph, blank_id=0)
    with pytest.raises(ValueError, match="different blanks"):
        LabelGraph.stack([graph, LabelGraph.from_phrases(["a"], VOCABULARIES["letters"])])


@pytest.mark.parametrize("name", VOCABULARIES)
def test_phrases_amid_other_speech(name):
    vocabulary = VOCABULARIES[name]
    labels = vocabulary.encode("ab ab bb a bb ab" if name != "no delimiter" else "abbbab")
    logits = speak(vocabulary, labels, margin=20)
    best = graph_decode(logits, LabelGraph.from_phrases(["ab"], vocabulary, wildcard_weight=-3))
    assert vocabulary.decode(best) == ("ab ab ab" if name != "no delimiter" else "abab")


@pytest.mark.parametrize("name", [name for name in VOCABULARIES if name != "no delimiter"])
def test_a_phrase_is_not_found_inside_a_word(name):
    vocabulary = VOCABULARIES[name]
    labels = vocabulary.encode("bab abb aab")
    logits = speak(vocabulary, labels, margin=20)
    best = graph_decode(logits, LabelGraph.from_phrases(["ab"], vocabulary, wildcard_weight=-3))
    assert vocabulary.decode(best) == ""


@pytest.mark.jax_version
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_keywords_among_pieces_in_a_sharded_batch(axis_type):
    vocabulary, devices = VOCABULARIES["pieces"], len(jax.devices())
    labels = vocabulary.encode(["ab ba ab", "aba ab a"] * devices, width=8).clip(0)
    logits = follow(vocabulary, labels, margin=20)
    keywords = LabelGraph.from_phrases(["ab"], vocabulary, wildcard_weight=-3)
    with jax.set_mesh(jax.make_mesh((devices,), ("x",), (axis_type,))):
        best = jax.jit(graph_decode)(jax.device_put(logits, jax.P("x")), keywords)
    assert vocabulary.decode(best) == ["ab ab", "ab"] * devices


def test_keywords_in_real_speech_whose_blank_is_last(data_folder):
    prompts = np.load(data_folder / "prompts_pieces.npz")
    vocabulary = Vocabulary(prompts["vocabulary"].tolist(), blank_id=int(prompts["blank_id"]))
    logits, wanted = np.float32(prompts["logits"]), {"press", "conference", "the"}
    keywords = LabelGraph.from_phrases(wanted, vocabulary, wildcard_weight=-2.0)
    found = {word[:2] for word in vocabulary.words(graph_decode(logits, keywords))}
    heard = vocabulary.words(greedy_decode(logits, blank_id=-1))
    assert len(found) > 50
    assert {word[:2] for word in heard if word.text in wanted} <= found
    inside_longer = {x.start for x in heard if x.text in ("there", "then", "these", "pressed")}
    assert inside_longer
    assert inside_longer.isdisjoint(start for _, start in found)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("a|c", "no token spells 'c'"),
        ("A", "letter case"),
        ("[A-Z]", r"`\[A-Z\]` matches. Only the letter case"),
        (r"a\d", r"no token has a character that `\\d` matches"),
        ("a(", "not a regular expression"),
        (r"(a)\1", "has a back-reference"),
        (r"a\b", r"has `\\b`"),
        ("(?>a)", "has an atomic group"),
        ("a*+", "has a possessive repeat"),
        ("(?i:a)", "has a flag"),
        ("a^b", "No sequence"),
        pytest.param("a|" * 200_000, "too large", id="long"),
        ("a(?=b)", "no flags, back-references, look-arounds"),
        ("(?i)a", "no flags"),
        pytest.param(".*a.{40}", "too large", marks=pytest.mark.slow),
        pytest.param("((a{999}){999}){999}", "too large", marks=pytest.mark.slow),
    ],
)
def test_bad_patterns(pattern, message):
    with pytest.raises(ValueError, match=message):
        LabelGraph.from_regex(pattern, VOCABULARIES["letters"])


def test_bad_phrases():
    vocabulary = VOCABULARIES["letters"]
    with pytest.raises(ValueError, match="phrase 'a bc': no token spells 'c'"):
        LabelGraph.from_phrases(["a", "a bc"], vocabulary)
    with pytest.raises(ValueError, match="is empty"):
        LabelGraph.from_phrases([], vocabulary)
    with pytest.raises(TypeError, match="list of strings"):
        LabelGraph.from_phrases("ab", vocabulary)
    with pytest.raises(ValueError, match="No sequence of this vocabulary's tokens"):
        LabelGraph.from_regex("b", Vocabulary(["<pad>", "▁a", "▁ab"]))


def test_every_spoken_plate_is_read_under_a_pattern(data_folder):
    plates = np.load(data_folder / "plates.npz")
    vocabulary = Vocabulary(plates["vocabulary"].tolist())
    letter = (
        "ALPHA|BRAVO|CHARLIE|DELTA|ECHO|FOXTROT|GOLF|HOTEL|INDIA|JULIET|KILO|LIMA|MIKE|NOVEMBER|"
        "OSCAR|PAPA|QUEBEC|ROMEO|SIERRA|TANGO|UNIFORM|VICTOR|WHISKEY|XRAY|YANKEE|ZULU"
    )
    digit = "ZERO|ONE|TWO|THREE|FOUR|FIVE|SIX|SEVEN|EIGHT|NINE"
    graph = LabelGraph.from_regex(
        f"(({letter}) ){{2}}(({digit}) ){{2}}(({letter}) ){{3}}", vocabulary
    )
    lengths = plates["logit_lengths"]
    logits = np.zeros((len(lengths), lengths.max(), len(vocabulary)), np.float32)
    logits[np.arange(lengths.max()) < lengths[:, None]] = plates["logits"]
    best = jax.jit(graph_decode)(logits, graph, lengths)
    assert vocabulary.decode(best) == plates["transcripts"].tolist()
