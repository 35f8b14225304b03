"""Reads what a model's files state: its tokens, its blank, its delimiter and its tokenizer."""

import os
from collections.abc import Iterator
from pathlib import Path

from jax_ctc._checks import check_integer, check_model_path
from jax_ctc._vocabulary import conventions, pieces, token_list
from jax_ctc._vocabulary.characters import is_name
from jax_ctc._vocabulary.files.hugging_face import read_hugging_face
from jax_ctc._vocabulary.files.lists import read_list
from jax_ctc._vocabulary.files.spec import VocabularySpec, read_bytes
from jax_ctc._vocabulary.token_list import BLANK, HOLE, in_class_order
from jax_ctc._vocabulary.tokenizer import Tokenizer

_IN_A_FOLDER = ("tokenizer.json", "vocab.json", "tokens.txt", "units.txt", "*.model", "vocab.txt")
_SENTENCEPIECE_SUFFIXES = (".model", ".bpemodel", ".spm")


def read_vocabulary(
    path: str | os.PathLike[str], blank_id: int | None, delimiter: str | None, language: str | None
) -> VocabularySpec:
    """Returns the files' spec with the caller's choices in it, so that its blank is known."""
    given = check_model_path(path)
    file = _find_in(given) if given.is_dir() else given
    blank_id = None if blank_id is None else check_integer(blank_id, "blank_id")
    try:
        if file.suffix.lower() == ".json":
            spec = read_hugging_face(file, language, blank_id)
        elif language is not None:
            raise ValueError("`language` is for a vocab.json that holds several languages.")
        elif file.suffix.lower() in _SENTENCEPIECE_SUFFIXES:
            spec = _read_sentencepiece(file)
        else:
            spec = read_list(file, blank_id, delimiter)
            spec.tokenizer = _tokenizer_in(given, spec.tokens) if given.is_dir() else None
            if blank_id != 0 and _is_nemo_list(spec):
                spec, blank_id = _model_of_nemo_list(file, spec.tokens, blank_id)
        if len(spec.tokens) < 2:
            raise ValueError(f"It lists {'one token' if spec.tokens else 'no tokens'}.")
        _settle_blank(spec, blank_id)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Cannot read a vocabulary from {file}. {error}") from error
    if delimiter != "auto":
        spec.delimiter, spec.tokens_are_words = delimiter, False
    return spec


def _find_in(folder: Path) -> Path:
    for pattern in _IN_A_FOLDER:
        if len(files := list(folder.glob(pattern))) == 1:
            return files[0]
    raise FileNotFoundError(
        f"{folder} holds none of {', '.join(_IN_A_FOLDER)}. Pass the file that lists the tokens."
    )


def _settle_blank(spec: VocabularySpec, blank_id: int | None) -> None:
    """The caller's blank, or else the files', or else the one token that is named as a blank."""
    tokens, likely = spec.tokens, token_list.likely_blanks(spec.tokens)
    if blank_id is None:
        likely = [0, 1] if likely == [1] and token_list.starts_as_fairseq(tokens) else likely
        if spec.blank_id is None and len(likely) != 1:
            raise ValueError(_no_blank(tokens, likely))
        spec.blank_id = likely[0] if spec.blank_id is None else spec.blank_id
    elif blank_id == -1 and spec.blank_id is None and _lacks_last_blank(tokens, likely):
        spec.tokens, spec.blank_id = (*tokens, BLANK), len(tokens)
    elif blank_id != spec.blank_id:
        spec.tokens, spec.blank_id = token_list.check_blank(tokens, blank_id)
    spec.added += spec.tokens[len(tokens) :]


def _lacks_last_blank(tokens: tuple[str, ...], likely: list[int]) -> bool:
    """NeMo adds its blank even to a tokenizer that has a token for padding."""
    if not likely:
        return tokens[-1] != HOLE
    is_last_spoken = token_list.is_spoken(tokens[-1])
    return is_last_spoken and all(token_list.is_padding(tokens[label]) for label in likely)


def _no_blank(tokens: tuple[str, ...], likely: list[int]) -> str:
    if likely:
        options = " or ".join(f"`blank_id={label}` for {tokens[label]!r}" for label in likely[:4])
        return f"Several tokens could be the blank: pass {options}."
    return (
        "It does not say which class is the blank. Pass `blank_id=-1` if the blank follows the "
        "last token, as in NeMo, or `blank_id=0` if it comes first, as in PaddleOCR and "
        "SpeechBrain. WeNet and ESPnet renumber a SentencePiece model's pieces, so for those "
        "toolkits pass the model's list of tokens instead."
    )


def _read_sentencepiece(file: Path) -> VocabularySpec:
    tokenizer = Tokenizer("sentencepiece", read_bytes(file))
    tokens, engine = in_class_order(tokenizer.classes()), tokenizer.engine
    markers = tuple(token for label, token in enumerate(tokens) if engine.is_control(label))
    has_mark = any(pieces.SENTENCEPIECE_MARK in token for token in tokens)
    delimiter = pieces.SENTENCEPIECE_MARK if has_mark else "auto"
    return VocabularySpec(tokens, None, delimiter, markers, tokenizer)


def _sentencepiece_models_in(folder: Path) -> Iterator[VocabularySpec]:
    for file in sorted(folder.iterdir()):
        if file.suffix in _SENTENCEPIECE_SUFFIXES:
            yield _read_sentencepiece(file)


def _tokenizer_in(folder: Path, tokens: tuple[str, ...]) -> Tokenizer | None:
    """The folder's SentencePiece model, if there is one and the list has its pieces."""
    for model in _sentencepiece_models_in(folder):
        if all(map(is_name, set(model.tokens).difference(tokens))):
            return model.tokenizer
    return None


def _is_nemo_list(spec: VocabularySpec) -> bool:
    """NeMo's vocab.txt has a SentencePiece model's pieces with "##", and leaves out its `<unk>`."""
    if spec.blank_id is not None or token_list.likely_blanks(spec.tokens):
        return False
    has_unknown = any(map(token_list.is_unknown, spec.tokens))
    return not has_unknown and conventions.marked_pieces(spec.tokens) == pieces.JOINS_PREVIOUS


def _model_of_nemo_list(
    file: Path, listed: tuple[str, ...], blank_id: int | None
) -> tuple[VocabularySpec, int | None]:
    """Only the SentencePiece model says how many classes come before those of the list.

    A `blank_id` that follows the list's last token is moved to follow the model's.
    """

    def bare(tokens: tuple[str, ...], mark: str) -> list[str]:
        texts = (token.removeprefix(mark).strip(pieces.SENTENCEPIECE_MARK) for token in tokens)
        return [text for text in texts if not is_name(text)]

    for model in _sentencepiece_models_in(file.parent):
        if bare(model.tokens, "") == bare(listed, pieces.JOINS_PREVIOUS):
            return model, -1 if blank_id == len(listed) else blank_id
    raise ValueError(
        "It looks like NeMo's vocab.txt, which leaves out <unk> and any <s>, </s> and <pad>, so "
        "its lines are not the model's classes. Pass the tokenizer.model that came with it, with "
        "`blank_id=-1`, or give the model's own list of tokens to `Vocabulary`."
    )
