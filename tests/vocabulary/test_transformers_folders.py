"""Folders that transformers saves give the labels and the text that its own tokenizers do."""

import json

import numpy as np
import pytest
from made_up_speech import speak

from jax_ctc import LabelGraph, NgramModel, Vocabulary, graph_loss

pytestmark = pytest.mark.floors

transformers = pytest.importorskip("transformers")

SPECIAL = {"pad_token": "[PAD]", "unk_token": "[UNK]"}


def numbered(*tokens):
    return {token: label for label, token in enumerate([*tokens, "[UNK]", "[PAD]"])}


def saved(folder, tokens, kind="Wav2Vec2CTCTokenizer", **options):
    (source := folder / "source.json").write_text(json.dumps(tokens))
    theirs = getattr(transformers, kind)(str(source), **SPECIAL, **options)
    theirs.save_pretrained(folder / "model")
    config = {"vocab_size": len(theirs), "pad_token_id": theirs.pad_token_id}
    transformers.Wav2Vec2Config(**config).save_pretrained(folder / "model")
    return Vocabulary.from_file(folder / "model"), theirs


@pytest.mark.parametrize(
    ("tokens", "options", "text"),
    [
        (numbered(*"|abs"), {}, "ab ba"),
        (numbered(*"|ABS"), {"do_lower_case": True}, "aB ßa"),
        (numbered(*"|abAB"), {"do_lower_case": True}, "aB ba"),
        (numbered(*" ab"), {}, "ab ba"),
        (numbered(*" ab|"), {}, "ab ba"),
        (numbered(*"/ab|"), {"word_delimiter_token": "/"}, "a|b ba"),
        (numbered(*"|你好"), {"replace_word_delimiter_char": ""}, "你好"),
        ({"tur": numbered(*"|abş"), "eng": numbered(*"|b")}, {"target_lang": "tur"}, "aş ba"),
        (
            numbered("|", "aɪ", "t", "h"),
            {
                "kind": "Wav2Vec2PhonemeCTCTokenizer",
                "word_delimiter_token": "|",
                "do_phonemize": False,
            },
            "h aɪ | t aɪ",
        ),
    ],
    ids=[
        "plain",
        "capitals",
        "both cases",
        "space",
        "space and pipe",
        "slash",
        "unspaced",
        "MMS",
        "phonemes",
    ],
)
def test_the_same_labels_and_text(tmp_path, tokens, options, text):
    ours, theirs = saved(tmp_path, tokens, **options)
    assert (len(ours), ours.blank_id) == (len(theirs), theirs.pad_token_id)
    assert ours.encode(text).tolist() == theirs(text).input_ids
    assert ours.word_error_rate(ours.encode(text), text) == 0
    logits = speak(ours, text, margin=30)
    assert abs(float(graph_loss(logits, LabelGraph.from_phrases([text], ours)))) < 1e-5
    spoken = [label for label, token in enumerate(ours.tokens) if token[0] not in "<["]
    for labels in np.random.default_rng(0).choice(spoken, (50, 6)):
        expected = theirs.decode(labels.tolist(), group_tokens=False)
        assert ours.decode(labels).split() == expected.split()


def test_a_saved_model_keeps_the_letter_case(tmp_path):
    vocabulary, _ = saved(tmp_path, numbered(*"|AB"), do_lower_case=True)
    assert "lower_case=True" in repr(vocabulary)
    (arpa := tmp_path / "m.arpa").write_text(
        "\\data\\\nngram 1=2\n\\1-grams:\n-1 AB\n0 </s>\n\\end\\\n"
    )
    NgramModel.from_arpa(arpa, vocabulary).save(tmp_path / "m.safetensors")
    lm = NgramModel.load(tmp_path / "m.safetensors")
    assert lm.vocabulary == vocabulary
    assert float(lm.score(lm.vocabulary.encode("Ab"))) == pytest.approx(-np.log(10))
