"""`Vocabulary.from_file` on the files that models come with."""

import io
import json
import pickle
import sys

import jax
import numpy as np
import pytest

from jax_ctc import Hotwords, Vocabulary

pytestmark = pytest.mark.floors

WAV2VEC2 = {"|": 0, "a": 1, "b": 2, "[UNK]": 3, "[PAD]": 4}
SENTENCES = ["the cat sat on the mat", "a cat and a hat", "that hat is thin"] * 5


@pytest.fixture
def folder(tmp_path):
    def write(**files):
        for name, content in files.items():
            data = json.dumps(content) if isinstance(content, dict | list) else content
            path = tmp_path / ".".join(name.rsplit("_", 1))
            path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return path if len(files) == 1 else tmp_path

    return write


@pytest.fixture(scope="module")
def sentencepiece_model():
    sentencepiece = pytest.importorskip("sentencepiece")
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES), model_writer=model, vocab_size=20, minloglevel=2
    )
    return model.getvalue(), sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


@pytest.mark.parametrize(
    "content",
    [
        "<blk> 0\n| 1\na 2\nb 3\n#0 4\n#1 5\n",
        "\ufeff<blk>\t0\r\n|\t1\r\n\r\nb\t3 \r\na\t2\r\n\r\n",
        "<blk> 0\n  1\na 2\nb 3",
        "| 1\na 2\nb 3\n",
        "0 <blk>\n1 |\n2 a\n3 b\n",
        "<blank>\n<space>\na \nb\n\n",
        "\ufeff<blank>\r \ra\rb",
        "<blk>\t0\n|\t-0\na\t-1.5\nb\t-2\n",
    ],
    ids=ascii,
)
def test_lists(folder, content):
    vocabulary = Vocabulary.from_file(folder(tokens_txt=content))
    assert (len(vocabulary), vocabulary.blank_id) == (4, 0)
    assert vocabulary.decode([2, 1, 3]) == "a b"


def test_a_dictionary_without_its_blank(folder):
    path = folder(dict_txt="~\n∅\n|\n▁\n\u2028\n")
    with pytest.raises(ValueError, match=r"`blank_id=-1`.*NeMo.*`blank_id=0`.*PaddleOCR"):
        Vocabulary.from_file(path)
    ocr = Vocabulary.from_file(path, blank_id=0)
    assert ocr.tokens == ("<blank>", "~", "∅", "|", "▁", "\u2028", " ")
    assert ocr.decode([1, 3, 6, 4]) == "~| ▁"
    nemo = Vocabulary.from_file(folder(vocab_txt="<unk>\nca\n##t\n"), blank_id=-1)
    assert (nemo.blank_id, nemo.decode([1, 2, 1])) == (3, "cat ca")


@pytest.mark.parametrize("characters", ["0|a", "a0ε", "a0∅"])
def test_a_dictionary_prints_all_that_it_lists(folder, characters):
    ocr = Vocabulary.from_file(folder(dict_txt="\r\n".join(characters)), blank_id=0)
    assert ocr.decode([1, 2, 4, 3]) == f"{characters[:2]} {characters[2]}"


def test_a_first_line_that_may_be_the_blank(folder):
    assert Vocabulary.from_file(folder(tokens_txt="-\n|\na\n"), blank_id=0).tokens == tuple("-|a")
    with pytest.raises(ValueError, match="may be the blank or a printed character"):
        Vocabulary.from_file(folder(dict_txt="-\n.\n0\n1\n"), blank_id=0)


def test_nemo_adds_its_blank_after_a_padding_token_too(folder):
    nemo = Vocabulary.from_file(folder(vocab_txt="[PAD]\n[UNK]\nca\n##t\n"), blank_id=-1)
    assert (nemo.blank_id, nemo.decode([2, 3])) == (4, "cat")


def test_nemos_list_leaves_out_classes_that_only_its_model_has(folder, sentencepiece_model):
    data, theirs = sentencepiece_model
    pieces = map(theirs.id_to_piece, range(3, len(theirs)))
    lines = [x[1:] or x if x.startswith("▁") else f"##{x}" for x in pieces]
    path = folder(vocab_txt="\n".join(lines))
    with pytest.raises(ValueError, match=r"NeMo's vocab\.txt.*tokenizer\.model"):
        Vocabulary.from_file(path, blank_id=-1)
    folder(tokenizer_model=data)
    for blank_id in (-1, len(lines)):
        vocabulary = Vocabulary.from_file(path, blank_id=blank_id)
        assert vocabulary.blank_id == len(theirs)
        assert vocabulary.encode("that cat").tolist() == theirs.encode("that cat")


def test_a_config_may_name_its_blank(folder):
    path = folder(
        vocab_json={"<s>": 0, "<pad>": 1, " ": 2, "a": 3},
        tokenizer_config_json={"pad_token": "<pad>"},
        config_json={"blank_token_id": 0, "pad_token_id": 1},
    )
    assert Vocabulary.from_file(path).blank_id == 0


def test_repr_shows_what_was_guessed(folder):
    ocr = Vocabulary.from_file(folder(dict_txt="a\nb\n"), blank_id=0)
    assert repr(ocr).endswith("word_delimiter=' ', added=['<blank>', ' '])")
    chinese = Vocabulary(["<pad>", "<s>", "|", *"你好世界"], word_delimiter=None)
    assert repr(chinese).endswith("word_delimiter=None, silent=['<s>', '|'])")
    assert repr(Vocabulary(["<pad>", "Ġa", "b"])).endswith("byte_letters='gpt2')")
    assert repr(Vocabulary("-ab", word_delimiter=" ")).endswith("each_token_is_a_word=True)")


def test_fairseqs_order_leaves_the_blank_in_doubt(folder):
    path = folder(tokens_txt="<s> 0\n<pad> 1\n</s> 2\n<unk> 3\n  4\na 5\n")
    with pytest.raises(ValueError, match="`blank_id=0` for '<s>' or `blank_id=1`"):
        Vocabulary.from_file(path)
    assert Vocabulary.from_file(path, blank_id=0).decode([5, 4, 5]) == "a a"
    languages = {"eng": {"<s>": 0, "<pad>": 1, "|": 2, "a": 3}}
    path = folder(vocab_json=languages, config_json={"pad_token_id": 0})
    assert Vocabulary.from_file(path).blank_id == 0


def test_a_hugging_face_folder(folder):
    path = folder(
        vocab_json={"/": 0, "a": 1, "|": 2, "?": 3},
        added_tokens_json={"ä": 4, "<s>": 5, "</s>": 6},
        tokenizer_config_json={"word_delimiter_token": "/", "pad_token": {"content": "?"}},
        config_json={"pad_token_id": 3, "vocab_size": 5},
    )
    for given in (path, path / "vocab.json"):
        vocabulary = Vocabulary.from_file(given)
        assert (len(vocabulary), vocabulary.blank_id) == (5, 3)
        assert vocabulary.decode([1, 2, 0, 4]) == "a| ä"


def test_a_model_with_spare_classes_and_phonemes(folder):
    path = folder(
        vocab_json={"<pad>": 0, "aɪ": 1, "t": 2},
        tokenizer_config_json={"tokenizer_class": "Wav2Vec2PhonemeCTCTokenizer"},
        config_json={"pad_token_id": 0, "vocab_size": 8},
    )
    vocabulary = Vocabulary.from_file(path)
    assert (len(vocabulary), vocabulary.decode([2, 1])) == (8, "t aɪ")


def test_files_that_disagree_about_the_blank(folder):
    path = folder(
        vocab_json={"<s>": 0, "<pad>": 1, "|": 2, "a": 3},
        tokenizer_config_json={"pad_token": "<pad>"},
        config_json={"pad_token_id": 0},
    )
    with pytest.raises(ValueError, match=r"config\.json makes class 0 the blank.*blank_id"):
        Vocabulary.from_file(path)
    assert [Vocabulary.from_file(path, blank_id=b).blank_id for b in (0, 1)] == [0, 1]


def test_a_vocabulary_for_each_language(folder):
    languages = {"eng": WAV2VEC2, "rus": {"<pad>": 0, "|": 1, "я": 2}}
    path = folder(vocab_json=languages, config_json={"pad_token_id": 4, "vocab_size": 5})
    assert Vocabulary.from_file(path, language="rus").decode([2, 1, 2]) == "я я"
    for language, message in (None, "pass `language`"), ("ru", "'rus', 'eng'; 'ru' is none"):
        with pytest.raises(ValueError, match=message):
            Vocabulary.from_file(path, language=language)
    folder(tokenizer_config_json={"target_lang": "eng"})
    assert Vocabulary.from_file(path).blank_id == 4


def test_a_sentencepiece_model(folder, sentencepiece_model):
    data, theirs = sentencepiece_model
    path = folder(bpe_model=data)
    with pytest.raises(ValueError, match="blank_id=-1"):
        Vocabulary.from_file(path)
    vocabulary = pickle.loads(pickle.dumps(Vocabulary.from_file(path, blank_id=-1)))
    assert vocabulary.blank_id == len(theirs)
    for text in SENTENCES[:3]:
        assert vocabulary.encode(text).tolist() == theirs.encode(text)
    with pytest.raises(ValueError, match="no token spells 'z'"):
        vocabulary.encode("the zoo")

    # WeNet numbers the pieces in its own way.
    tokens = ["<blank>", *sorted(map(theirs.id_to_piece, range(3, len(theirs))))]
    folder(units_txt="".join(f"{token} {label}\n" for label, token in enumerate(tokens)))
    wenet = Vocabulary.from_file(path.parent)
    assert [tokens[c] for c in wenet.encode("that mat")] == theirs.encode("that mat", out_type=str)


def test_byte_pieces_do_not_spell_what_the_tokenizer_normalises(folder):
    sentencepiece, model = pytest.importorskip("sentencepiece"), io.BytesIO()
    water = "\u0e19\u0e49\u0e33"  # SentencePiece takes this Thai word's last letter apart.
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*SENTENCES, water]),
        model_writer=model,
        vocab_size=280,
        hard_vocab_limit=False,
        byte_fallback=True,
        normalization_rule_name="nmt_nfkc_cf",
        minloglevel=2,
    )
    theirs = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    vocabulary = Vocabulary.from_file(folder(bpe_model=model.getvalue()), blank_id=-1)
    for text in (water, "The cat", "the 猫"):
        assert vocabulary.encode(text).tolist() == theirs.encode(text)


def test_an_export_keeps_the_tokenizer_of_its_model(folder, sentencepiece_model):
    vocabulary = Vocabulary.from_file(folder(bpe_model=sentencepiece_model[0]), blank_id=-1)
    hotwords = Hotwords.from_phrases([], vocabulary)
    exported = jax.export.export(jax.jit(lambda model: model))(hotwords)
    assert jax.export.deserialize(exported.serialize()).call(hotwords).vocabulary == vocabulary


def test_a_tokenizer_json_splits_by_its_merges(folder):
    pytest.importorskip("tokenizers")
    tokens = ["<pad>", "▁", "a", "b", "c", "▁a", "bc", "ab"]
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    content = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": metaspace,
        "truncation": {"max_length": 2, "strategy": "LongestFirst", "stride": 0},
        "model": {
            "type": "BPE",
            "vocab": {token: label for label, token in enumerate(tokens)},
            "merges": [["a", "b"], ["▁", "a"], ["b", "c"]],
        },
    }
    vocabulary = Vocabulary.from_file(folder(tokenizer_json=content))
    assert [tokens[c] for c in vocabulary.encode("ABC")] == ["▁", "ab", "c"]
    assert [tokens[c] for c in Vocabulary(tokens).encode("abc")] == ["▁a", "bc"]
    with pytest.raises(ValueError, match="no token spells 'x'"):  # The tokenizer would drop it.
        vocabulary.encode("axb")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokens_txt", "", "is empty"),
        ("tokens_txt", "abc\n", "one token"),
        ("tokens_txt", "<blk> 0\na\nb 2\nc 3\n", "Line 2 is 'a'"),
        ("tokens_txt", "# The alphabet\n<blk>\na\n", "Line 1 is"),
        ("tokens_txt", "<blk> 0\na 1\nb 1\n", "Line 3 gives 'b' the class of 'a'"),
        ("tokens_txt", "<eps> 0\n<blk> 1\na 2\n", "symbol table"),
        ("dict_txt", "| 94802\nE 51860\nT 38431\n", "counts, not classes"),
        ("dict_txt", "a\né\n".encode("latin-1"), "Line 2 of dict.txt is not UTF-8"),
        ("dict_txt", "a\nb\n".encode("utf-16-le"), "UTF-16"),
        ("dict_txt", "<blank>\na\n\nb\n", "Line 3 is empty"),
        ("dict_txt", "<blank>\n|\n \nb\n", "Line 3 holds only a space"),
        ("labels_csv", "id,char\n0,<pad>\n1,a\n", "table with commas"),
        ("tokens_txt", "IQ== 0\nIHRoZQ== 1\naW5n 2\n", "base64"),
        ("config_yaml", "labels:\n- a\n", "model's settings"),
        ("vocab_json", '{"a": 0,', "vocab.json is not JSON"),
        ("vocab_json", {"model_type": "wav2vec2"}, "'model_type' is not an integer"),
        ("vocab_json", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("tokenizer_json", {"model": {"type": "none"}}, "cannot parse it"),
        ("bpe_model", "weights", "cannot parse it"),
    ],
)
def test_faults_are_named(folder, name, content, message):
    with pytest.raises(ValueError, match=message):
        Vocabulary.from_file(folder(**{name: content}))


def test_a_missing_package_gives_the_install_command(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    with pytest.raises(ImportError, match=r'pip install ".\[text\]"'):
        Vocabulary.from_file(folder(bpe_model="pieces"))


def test_real_models(data_folder):
    outside = data_folder / "outside"
    wav2vec2 = Vocabulary.from_file(outside / "wav2vec2")
    assert wav2vec2.encode("A CAT").tolist() == [7, 4, 19, 7, 6]
    parakeet = Vocabulary.from_file(outside / "parakeet")
    assert parakeet.tokens == tuple(np.load(data_folder / "prompts_pieces.npz")["vocabulary"])
    assert (parakeet.blank_id, parakeet.encode("press one").tolist()) == (1024, [24, 380, 165])

    ocr = Vocabulary.from_file(outside / "paddleocr/ppocrv5_dict.txt")
    assert (len(ocr), ocr.encode(" a b")[1]) == (18385, 18384)
    assert ocr.decode(ocr.encode("a|b ▁ 你好")) == "a|b ▁ 你好"
    for name in ("en_dict.txt", "arabic_dict.txt"):
        ocr = Vocabulary.from_file(outside / "paddleocr" / name, blank_id=0)
        assert ocr.decode(ocr.encode("a 1")) == "a 1"
        assert ocr.encode("a 1")[1] == len(ocr) - 1  # Both also list a space, which goes unused.

    for name, text in {"librispeech": "THE CAT'S ABODE", "paraformer": "医需 company 黄"}.items():
        wenet = Vocabulary.from_file(outside / f"wenet/{name}.words.txt")
        assert wenet.decode(wenet.encode(text)) == text
