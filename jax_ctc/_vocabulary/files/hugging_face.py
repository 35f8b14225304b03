"""Reads `vocab.json` or `tokenizer.json`, and the settings that Hugging Face keeps beside them."""

import json
from pathlib import Path
from typing import Any

from jax_ctc._vocabulary import conventions, pieces, token_list
from jax_ctc._vocabulary.characters import is_name
from jax_ctc._vocabulary.files.spec import VocabularySpec, read_json
from jax_ctc._vocabulary.token_list import HOLE, in_class_order
from jax_ctc._vocabulary.tokenizer import Tokenizer

_MARKER_KEYS = ("pad_token", "bos_token", "eos_token", "cls_token", "sep_token", "mask_token")


def read_hugging_face(file: Path, language: str | None, blank_id: int | None) -> VocabularySpec:
    content = read_json(file)
    settings = _beside(file, "special_tokens_map.json") | _beside(file, "tokenizer_config.json")
    model = _beside(file, "config.json")
    if _is_by_language(content):
        content = _one_language(content, language or settings.get("target_lang"))
        spec = VocabularySpec(_with_next_markers(in_class_order(content), file, settings))
        # config.json describes whichever language was saved last. Only a first class is shared.
        is_shared = model.get("pad_token_id") == 0 and token_list.starts_as_fairseq(spec.tokens)
        model = {"pad_token_id": 0} if is_shared else {}
    elif language is not None:
        raise ValueError(
            "`language` is for a vocab.json that holds several languages, and this file holds one."
        )
    elif isinstance(content, dict) and isinstance(content.get("model"), dict):
        spec = _read_tokenizer_json(content)
    else:
        spec = VocabularySpec(_with_added_tokens(content, file, settings))

    spec.markers += tuple(filter(None, (_content(settings.get(key)) for key in _MARKER_KEYS)))
    spec.lower_case = file.name == "vocab.json" and settings.get("do_lower_case") is True
    if blank_id is None:
        spec.blank_id = _stated_blank(spec.tokens, settings, model)
    _fit_to_model(spec, model.get("vocab_size"))
    _read_delimiter(spec, file, settings)
    return spec


def _read_delimiter(spec: VocabularySpec, file: Path, settings: dict[str, Any]) -> None:
    is_wav2vec2 = file.name == "vocab.json" and not conventions.marked_pieces(spec.tokens)
    is_phonemes = "Phoneme" in str(settings.get("tokenizer_class"))
    has_pipe = is_wav2vec2 and not is_phonemes and (settings or " " not in spec.tokens)
    delimiter = _content(settings.get("word_delimiter_token", "|" if has_pipe else None))
    if is_phonemes:
        # Spaces go between the phonemes, and the token between words is left out of the text.
        spec.delimiter = delimiter if delimiter in spec.tokens else " "
        spec.tokens_are_words = True
    elif delimiter and settings.get("replace_word_delimiter_char") == "":
        spec.delimiter = None
        spec.markers += (delimiter,)
    elif delimiter in spec.tokens:
        spec.delimiter = delimiter


def _beside(file: Path, name: str) -> dict[str, Any]:
    content = read_json(file.with_name(name)) if file.with_name(name).is_file() else {}
    return content if isinstance(content, dict) else {}


def _content(token: Any) -> str | None:
    """A token's text. The files give it bare, or among its options."""
    token = token.get("content") if isinstance(token, dict) else token
    return token if isinstance(token, str) else None


def _is_by_language(content: Any) -> bool:
    values = content.values() if isinstance(content, dict) else ()
    return bool(values) and all(isinstance(v, dict) for v in values) and "model" not in content


def _one_language(content: dict[str, Any], language: str | None) -> Any:
    if language is None and len(content) == 1:
        (language,) = content
    if language not in content:
        names = sorted(content, key=lambda name: not name.startswith(str(language)[:2]))
        problem = "pass `language`" if language is None else f"{language!r} is none of them"
        raise ValueError(
            f"It holds a vocabulary for each of {len(content)} languages, such as "
            f"{', '.join(map(repr, names[:5]))}; {problem}."
        )
    return content[language]


def _with_added_tokens(content: Any, file: Path, settings: dict[str, Any]) -> tuple[str, ...]:
    if isinstance(content, list):
        return in_class_order(content)
    if not isinstance(content, dict):
        raise ValueError("It holds neither a list of tokens nor a mapping from token to class.")
    if all(key.isdecimal() and isinstance(token, str) for key, token in content.items()):
        content = {token: int(key) for key, token in content.items()}
    if odd := [key for key, label in content.items() if not isinstance(label, int)]:
        raise ValueError(
            f"It should map tokens to classes, but the class of {odd[0]!r} is not an integer. "
            "Pass the model's folder, or give its list of tokens to `Vocabulary`."
        )
    taken = set(content.values())
    added = _added_tokens(file, settings).items()
    return in_class_order({token: label for token, label in added if label not in taken} | content)


def _added_tokens(file: Path, settings: dict[str, Any]) -> dict[str, int]:
    described = settings.get("added_tokens_decoder")
    described = described if isinstance(described, dict) else {}
    added = {_content(token) or HOLE: int(label) for label, token in described.items()}
    return added | _beside(file, "added_tokens.json")


def _with_next_markers(
    tokens: tuple[str, ...], file: Path, settings: dict[str, Any]
) -> tuple[str, ...]:
    """One language's tokens, and the added markers whose classes follow on from them.

    The other added tokens were numbered for some other language.
    """
    by_class = {label: token for token, label in _added_tokens(file, settings).items()}
    while is_name(token := by_class.get(len(tokens), HOLE)) and token not in tokens:
        tokens = (*tokens, token)
    return tokens


def _read_tokenizer_json(content: dict[str, Any]) -> VocabularySpec:
    # Labels are padded by `encode`, and never cut short.
    content = content | {"padding": None, "truncation": None}
    tokenizer = Tokenizer("tokenizers", json.dumps(content).encode())
    spec = VocabularySpec(in_class_order(tokenizer.classes()), tokenizer=tokenizer)
    steps = [content.get("pre_tokenizer") or {}, content.get("decoder") or {}, content["model"]]
    for step in steps:  # It grows by the members of each sequence.
        steps += step.get("pretokenizers", step.get("decoders", []))
        keys = ("replacement", "continuing_subword_prefix", "end_of_word_suffix")
        marks = [step.get(key) for key in (*keys, "word_delimiter_token")]
        marks.append(pieces.BYTE_LEVEL_SPACE if step.get("type") == "ByteLevel" else None)
        for mark in filter(None, marks):
            if any(token.startswith(mark) or token.endswith(mark) for token in spec.tokens):
                spec.delimiter = mark
    special = [
        token["content"] for token in content.get("added_tokens", []) if token.get("special")
    ]
    spec.markers = tuple(t for t in special if is_name(t) and not token_list.is_unknown(t))
    return spec


def _stated_blank(
    tokens: tuple[str, ...], settings: dict[str, Any], model: dict[str, Any]
) -> int | None:
    """The blank that the model's files name, or None if they name none.

    A Hugging Face CTC model trains with config.json's `blank_token_id` as the blank, or else its
    `pad_token_id`. When decoding, the tokenizer drops its own `pad_token`, so the two should agree.
    A tokenizer that was borrowed from another kind of model may have no blank at all.
    """
    padding, trained = _content(settings.get("pad_token")), model.get("pad_token_id")
    listed = tokens.index(padding) if padding in tokens else None
    if isinstance(model.get("blank_token_id"), int):
        trained = model["blank_token_id"]
        listed = trained  # The tokenizer's padding then has no say.
    if not isinstance(trained, int) or trained < 0:
        likely = token_list.likely_blanks(tokens)
        return listed if not likely or listed in likely else None
    if listed not in (None, trained):
        raise ValueError(
            f"config.json makes class {trained} the blank, but the tokenizer makes it {padding!r}, "
            f"class {listed}. Pass as `blank_id` the class that the model emits most."
        )
    if trained >= max(len(tokens) + 1, model.get("vocab_size") or 0):
        raise ValueError(f"config.json makes class {trained} the blank, past the last class.")
    if trained < len(tokens) and listed is None:
        token_list.check_blank(tokens, trained)
    return trained


def _fit_to_model(spec: VocabularySpec, classes: Any) -> None:
    """Gives each of the model's classes a token, and drops the tokens past them."""
    if isinstance(classes, int) and 0 < classes <= 2 * len(spec.tokens) + 1000:
        spec.tokens = (*spec.tokens, *[HOLE] * classes)[:classes]
    if spec.blank_id is not None and spec.blank_id >= len(spec.tokens):
        spec.tokens, spec.blank_id = token_list.check_blank(spec.tokens, spec.blank_id)
