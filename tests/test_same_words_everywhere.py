"""Every feature finds the same words, with every kind of vocabulary.

Each text is put together from words that the test chooses, so it knows the answers beforehand.
"""

import math
import random
import unicodedata
from typing import NamedTuple

import numpy as np
import pytest
from beam_oracle import arpa_text
from made_up_speech import speak

import jax_ctc
from jax_ctc import Decoder, Hypotheses, LabelGraph, NgramModel, Vocabulary

WIDTH = 96  # Labels. One shape for every text, so that nothing compiles twice.
SURROUNDINGS = [("", "")] * 3 + [("", "."), ("", ","), ('"', '"'), ("'", "'"), ("‘", "’")]
SURROUNDINGS += [("(", ")."), ("'", ",'")]
MARKS = ".,\"'‘’()"
LATIN = ["cat", "cats", "at", "cat's", "act", "café", "vệ", "ışık"]
KOREAN = ["가", "각", "가나"]
CHINESE = ["你", "好"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def letters(words, form="NFC"):
    return sorted(set(unicodedata.normalize(form, "".join(words))))


def gpt2(text):
    """GPT-2 writes printable bytes as themselves, and numbers the others from U+0100."""
    others = [byte for byte in range(256) if not chr(byte).isprintable() or byte == 32]
    return "".join(chr(256 + others.index(b) if b in others else b) for b in text.encode())


class Kind(NamedTuple):
    vocabulary: Vocabulary
    spaced: list[str]  # Its words that stand between spaces.
    unspaced: list[str]  # Those that may follow another with no space.
    has_marks: bool = True


def kind(tokens, spaced, unspaced=(), has_marks=True, **options):
    return Kind(Vocabulary(["<blank>", *tokens], **options), spaced, list(unspaced), has_marks)


PLAIN = [*letters(LATIN + KOREAN), *MARKS]
CAPITALS = [word.replace("i", "İ").upper() for word in LATIN]
KINDS = {
    "characters": kind(["|", *dict.fromkeys(PLAIN)], LATIN + KOREAN),
    "capitals": kind([" ", *dict.fromkeys([*letters(CAPITALS), *MARKS, "İ"])], CAPITALS),
    "accents and jamo apart": kind(
        ["|", *dict.fromkeys([*letters(LATIN + KOREAN, "NFD"), *MARKS])], LATIN + KOREAN
    ),
    "pieces": kind(
        ["▁", "▁cat", "▁a", "ct", "s,", '▁"', *dict.fromkeys(PLAIN), *CHINESE],
        LATIN + KOREAN,
        CHINESE,
    ),
    "byte pieces": kind(["▁", "▁ca", *"actsı", *MARKS, *BYTES], LATIN + KOREAN),
    "byte-level": kind(
        [gpt2(x) for x in [" cat", "é", *"‘’ı", *map(chr, range(128))]]
        + [x for x in gpt2("".join(LATIN + KOREAN)) if not x.isascii()],
        LATIN + KOREAN,
    ),
    "continued": kind(
        ["cat", *CHINESE, *(y for x in dict.fromkeys(PLAIN) for y in (x, f"##{x}"))], LATIN + KOREAN
    ),
    "end marks": kind(
        ["cat</w>", *(y for x in dict.fromkeys(PLAIN) for y in (x, f"{x}</w>"))], LATIN + KOREAN
    ),
    "whole words": kind(LATIN + KOREAN, LATIN + KOREAN, has_marks=False, word_delimiter=" "),
    "no delimiter": kind([*CHINESE, "が", "。"], [], [*CHINESE, "が"], has_marks=False),
}


class Sample(NamedTuple):
    text: str
    written: list[str]  # Its words with their punctuation.
    bare: list[str]


def random_text(kind, rng):
    text, written, bare = "", [], []
    for _ in range(rng.randint(1, 6)):
        word = rng.choice(kind.spaced + kind.unspaced)
        is_unspaced = word in kind.unspaced
        before, after = rng.choice(SURROUNDINGS) if kind.has_marks and not is_unspaced else ("", "")
        needs_space = bare and not (is_unspaced and bare[-1] in kind.unspaced)
        text += (" " if needs_space else "") + before + word + after
        written.append(before + word + after)
        bare.append(word)
    return Sample(text, written, bare)


@pytest.mark.parametrize("name", KINDS)
def test_every_feature_finds_the_same_words(name, tmp_path):
    kind, rng = KINDS[name], random.Random(name)
    vocabulary, lexicon = kind.vocabulary, kind.spaced + kind.unspaced
    # Each word has a score of its own, so a total says which words were found.
    value = {word: 1 + place / 7 + place**2 / 50 for place, word in enumerate(lexicon)}
    modelled = lexicon if vocabulary.word_delimiter is None else kind.spaced
    unigrams = {("<unk>",): (-50, 0)} | {(word,): (-value[word], 0) for word in modelled}
    (arpa := tmp_path / "model.arpa").write_text(arpa_text(unigrams), encoding="utf-8")
    lm = NgramModel.from_arpa(arpa, vocabulary)
    plain = Decoder(vocabulary)
    favouring = Decoder(vocabulary, hotwords=value, hotword_bonus=1, token_threshold=1)
    wanted = lexicon[::2]
    keywords = LabelGraph.from_phrases(wanted, vocabulary, wildcard_weight=-1.0)
    id_of = {}

    for _ in range(25):
        text, written, bare = random_text(kind, rng)
        said = unicodedata.normalize(rng.choice(["NFC", "NFD"]), text)
        labels = vocabulary.encode(said, width=WIDTH)
        logits = speak(vocabulary, labels, margin=30)
        frames = 2 * np.arange(WIDTH)
        words = vocabulary.words(Hypotheses(labels, None, 0.0, frames, frames + 1, np.ones(WIDTH)))
        assert [word.text for word in words] == written

        ids = np.asarray(vocabulary.word_ids(labels))
        for word, id_ in zip(written, ids[ids >= 0], strict=True):
            assert id_of.setdefault(word, id_) == id_
        assert len(set(id_of.values())) == len(id_of)

        other = random_text(kind, rng)
        other_labels = vocabulary.encode(other.text, width=WIDTH)
        edits = int(jax_ctc.edit_distance(vocabulary.word_ids(other_labels), ids).distance)
        for heard, said in (other_labels, labels), (other_labels, text), (other.text, labels):
            assert vocabulary.word_error_rate(heard, said) == edits / len(written)

        stream, cuts = plain.stream(), sorted(rng.choices(range(len(logits)), k=20))
        for chunk in np.split(logits, cuts):
            so_far = stream.push(chunk)
            assert so_far.words[: so_far.final_words] == words[: so_far.final_words]
        assert so_far.words == stream.finish().words == words
        assert so_far.text == stream.finish().text == vocabulary.decode(labels)

        total = sum(value[word] for word in bare)
        if set(bare) <= set(modelled):
            assert float(lm.score(labels)) == pytest.approx(-total * math.log(10), rel=1e-5), text
        assert favouring.decode(logits).score == pytest.approx(total, rel=1e-5), text

        found = vocabulary.words(jax_ctc.graph_decode(logits, keywords))
        assert [x.text.strip(MARKS) for x in found] == [x for x in bare if x in wanted], text

        cased = [rng.choice([str, str.upper, str.lower])(word) for word in written]
        (segment,) = jax_ctc.align_text(logits, [" ".join(cased)], vocabulary)
        assert segment.confidence > 0.99, cased
        aligned = iter(segment.words)
        for word, text in zip(words, cased, strict=True):
            while text:  # A token may hold several characters, each of which is a word here.
                part = next(aligned)
                assert text.startswith(part.text), cased
                assert word.start <= part.start <= part.end <= word.end, cased
                text = text.removeprefix(part.text)


@pytest.mark.parametrize(
    ("tokens", "delimiter"),
    [
        (["\u1100", "\u1161", "\u11a8", "你", "a", "<unk>"], None),
        (["Ġa", "b", "Ċ", "Ã", "Ã©", "ä½ł"], "Ġ"),
        (["▁", "▁of▁the", "▁a", "你好", "你", "好", "。", "b"], "▁"),
        (["a", "##b", "你", "▁", "##\u0301", "[UNK]"], "##"),
    ],
    ids=["no delimiter", "byte-level", "tokens of several words", "continued"],
)
def test_the_words_of_any_labels_agree(tokens, delimiter):
    """A model may write what no text would be encoded as."""
    vocabulary = Vocabulary(["<blank>", *tokens], word_delimiter=delimiter)
    rows = np.random.default_rng(0).integers(1, len(vocabulary), (60, 7), np.int32)
    ids, decoder = np.asarray(vocabulary.word_ids(rows)), Decoder(vocabulary)
    edits = jax_ctc.edit_distance(ids[::-1], ids).distance.sum()
    assert vocabulary.word_error_rate(rows[::-1], rows) == int(edits) / (ids >= 0).sum()
    assert vocabulary.word_error_rate(rows, vocabulary.decode(rows)) == 0
    for row, row_ids in zip(rows, ids, strict=True):
        logits = speak(vocabulary, row, margin=30)
        whole, stream = decoder.decode(logits), decoder.stream()
        assert len(whole.words) == (row_ids >= 0).sum()
        assert "".join(word.text for word in whole.words) == whole.text.replace(" ", "")
        for frame in logits:
            so_far = stream.push(frame[None])
            assert so_far.words[: so_far.final_words] == whole.words[: so_far.final_words]
            assert whole.text.startswith(so_far.final_text)
        assert (so_far.text, so_far.words) == (whole.text, whole.words)
        assert (stream.finish().text, stream.finish().words) == (whole.text, whole.words)
