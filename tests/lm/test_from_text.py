"""`NgramModel.from_text`."""

import collections
import math
import pathlib
import unicodedata

import numpy as np
import pytest
from made_up_speech import speak

from jax_ctc import Decoder, NgramModel, Vocabulary

pytestmark = pytest.mark.floors

ALPHABET = "abcdefghijklmnopqrstuvwxyz"
LETTERS = Vocabulary(f"-|{ALPHABET}'")


def ngrams_of(lm):
    """Each n-gram's log-probability and back-off, read as the saved format defines them."""
    words, table = bytes(lm.words).decode().split("\n"), lm.ngrams
    names = {0: ()}
    for parent in range(len(table) - 1):
        for child in range(table[parent, 1], table[parent + 1, 1]):
            names[child] = (*names[parent], words[table[child, 0]])
    return {name: table[node, 2:4].view("f4").tolist() for node, name in names.items() if node}


def log_probability(ngrams, ngram):
    if ngram in ngrams:
        return ngrams[ngram][0]
    return ngrams.get(ngram[:-1], (0, 0))[1] + log_probability(ngrams, ngram[1:])


def test_scores_are_those_of_lmplz(data_folder):
    with (data_folder / "lmplz/sentences.txt").open() as lines:
        ours = NgramModel.from_text(lines, LETTERS)
    theirs = NgramModel.from_arpa(data_folder / "lmplz/sentences.3gram.arpa.gz", LETTERS)
    assert ours.counts == theirs.counts
    found, expected = ngrams_of(ours), ngrams_of(theirs)
    found["<s>",][0] = 0  # It is never used, and toolkits differ.
    np.testing.assert_allclose([found[x] for x in expected], list(expected.values()), atol=1e-5)


def test_a_model_worked_out_by_hand():
    # With discounts of 0.5 and 1, the 1-grams a, b and </s> follow 1, 1 and 2 different words,
    # and leave half of the mass to be shared with <unk>.
    ngrams = ngrams_of(NgramModel.from_text(["a b", "a"], LETTERS, order=2))
    expected = {"<unk>": 1 / 8, "a": 1 / 4, "</s>": 3 / 8, "<s> a": 5 / 8, "a </s>": 7 / 16}
    found = {text: math.exp(ngrams[tuple(text.split())][0]) for text in expected}
    assert found == pytest.approx(expected)


rng = np.random.default_rng(0)
TEXTS = {
    "one word": ["yes"],
    "repetitive": [f"press {key} now" for key in ("one", "two", "star", "one")] * 100,
    "with unknown words": ["<s> the <unk> sat </s>", "the <UNK>"],
    "random": [" ".join(ALPHABET[i % 26] for i in rng.zipf(1.5, n % 9)) for n in range(80)],
}


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize("order", [1, 2, 3, 5])
def test_every_context_has_a_distribution(text, order):
    lm = NgramModel.from_text(iter(TEXTS[text]), LETTERS, order=order)
    ngrams = ngrams_of(lm)
    sizes = collections.Counter(map(len, ngrams))
    assert lm.counts == tuple(sizes[length] for length in range(1, order + 1))
    words = [ngram for ngram in ngrams if len(ngram) == 1]
    for context in [(), *(ngram for ngram in ngrams if len(ngram) < order)]:
        total = sum(math.exp(log_probability(ngrams, context + word)) for word in words)
        assert total == pytest.approx(1, abs=1e-5), context


PIECES = ["<blk>", "▁", "▁the", "▁cat", "at", *ALPHABET]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
# The tokens, a text as people write it, as the acoustic model does, and the model's words.
WRITINGS = {
    "capitals": (f"-|{ALPHABET.upper()}", "The cat, THE dog.", "THE CAT THE DOG", "the cat dog"),
    "hyphens": (f"_|{ALPHABET}", "well-fed—(cat)", "well fed cat", "well fed cat"),
    "written marks": (f"_|{ALPHABET}-,.", "A well-fed cat.", "a well-fed, cat.", "a well fed cat"),
    "both cases": ("-|abcIUSus.", "US cab us.", "US cab us.", "US cab us"),
    "apostrophes": (LETTERS.tokens, "‘Don’t,’ cats' don't", "don't cats'", "don't cats'"),
    "a curly apostrophe": (f"-|{ALPHABET}’", "it's 'it’s'", "it’s", "it’s"),
    "no apostrophe": (f"-|{ALPHABET}", "it's so", "its so", "its so"),
    "no accents": (f"-|{ALPHABET}", "Café ﬁ\xadnale", "cafe finale", "cafe finale"),
    "accents": ("-|cafeé", unicodedata.normalize("NFD", "CAFÉ ") + "café", "café", "café"),
    "sharp s": (f"-|{ALPHABET.upper()}", "Straße", "STRASSE", "strasse"),
    "Turkish": ("-|ıilkrb", "ILIK BİR ılık", "ılık bir", "ılık bir"),
    "Greek": ("-|οδςσ", "ΟΔΟΣ οδός", "οδος", "οδος"),
    "digits": (LETTERS.tokens, "\ufeffgate 42 now\r\n", "gate now", "gate 42 now"),
    "a name": (["-", "|", "[noise]", *"abc"], "cab [noise]", "cab [noise]", "cab [noise]"),
    "pieces": (PIECES, "The cats!", "the cats", "the cats"),
    "bytes": (PIECES + BYTES, "The café’s", "the café’s", "the café’s"),
    "Chinese": ("-我们你好", "你好，我们。", "你好我们", "你 好 我 们"),
    "Chinese with a delimiter": ("-|我们你好", "你好我们", "你好我们", "你 好 我 们"),
    "Chinese in words": ("-我们你好。", "你好 他们。", "你好们。", "你 好 们 。"),
}


@pytest.mark.parametrize("case", WRITINGS)
def test_the_words_are_those_that_decoding_looks_up(case):
    tokens, text, heard, words = WRITINGS[case]
    vocabulary = Vocabulary(tokens)
    lm = NgramModel.from_text([text, "", "…"], vocabulary, order=1)
    ngrams = ngrams_of(lm)
    assert {word for (word,) in ngrams} == {"<unk>", "<s>", "</s>", *words.split()}

    # A class for each frame, and no choice: only an unknown word can make the penalty matter.
    logits = speak(vocabulary, heard, margin=np.inf)
    assert Decoder(vocabulary, lm=lm, unknown_penalty=np.inf).decode(logits).text == heard


@pytest.mark.parametrize(
    ("tokens", "expected"), [(PIECES, "▁the ▁cat s"), ("-|THECAS", "T H E | C A T S")]
)
def test_a_model_of_tokens(tokens, expected):
    lm = NgramModel.from_text(["The cats!"], Vocabulary(tokens), order=12, unit="token")
    assert max(ngrams_of(lm), key=len) == ("<s>", *expected.split(), "</s>")


def test_a_little_text_on_the_subject_helps(data_folder):
    prompts = np.load(data_folder / "prompts_characters.npz")
    vocabulary = Vocabulary(prompts["vocabulary"].tolist())
    clips = np.split(prompts["logits"].astype(np.float32), prompts["logit_lengths"].cumsum()[:-1])
    lm = NgramModel.from_text(prompts["written"][::2].tolist(), vocabulary)
    plain, helped = (
        vocabulary.word_error_rate(
            [found.text for found in Decoder(vocabulary, lm=model).decode(clips[1::2])],
            prompts["transcripts"][1::2].tolist(),
        )
        for model in (None, lm)
    )
    assert helped < plain - 0.01


@pytest.mark.parametrize(
    ("sentences", "options", "error", "message"),
    [
        ("corpus.txt", {}, TypeError, "is one str; pass a list"),
        (pathlib.Path("corpus.txt"), {}, TypeError, "an open text file"),
        (["a", b"b"], {}, TypeError, r"`sentences\[1\]` is b'b'"),
        ([], {}, ValueError, "holds no words"),
        (["", "?!"], {}, ValueError, "holds no words"),
        (["a"], {"order": 0}, ValueError, "must be from 1 to 100"),
        (["a"], {"order": 2.5}, TypeError, "order"),
        (["кот и пёс"], {}, ValueError, "cannot be spelled"),
        (["кот и пёс"], {"unit": "token"}, ValueError, "no token writes most"),
    ],
)
def test_bad_input_is_named(sentences, options, error, message):
    with pytest.raises(error, match=message):
        NgramModel.from_text(sentences, LETTERS, **options)
