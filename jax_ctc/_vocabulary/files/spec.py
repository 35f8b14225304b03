"""What a model's files say about its vocabulary, and helpers that read those files."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from jax_ctc._vocabulary.tokenizer import Tokenizer

MAX_FILE_BYTES = 64 << 20


@dataclasses.dataclass
class VocabularySpec:
    """What a model's files say of its vocabulary.

    Attributes:
        tokens: In class order.
        blank_id: None if the files do not say.
        delimiter: "auto" if they do not say.
        markers: Tokens that write nothing, besides those that are known by their names.
        tokenizer: The model's own tokenizer, if its files include one.
        lower_case: Whether the tokenizer takes any letter case, and writes small letters.
        tokens_are_words: Whether spaces go between all tokens, whatever the delimiter.
        added: The tokens that no file lists, and that the model is taken to have.
    """

    tokens: tuple[str, ...]
    blank_id: int | None = None
    delimiter: str | None = "auto"
    markers: tuple[str, ...] = ()
    tokenizer: Tokenizer | None = None
    lower_case: bool = False
    tokens_are_words: bool = False
    added: tuple[str, ...] = ()


def read_bytes(file: Path) -> bytes:
    with file.open("rb") as stream:
        data = stream.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(
            f"{file.name} is over {MAX_FILE_BYTES >> 20} MiB, which is too large for a vocabulary."
        )
    if not data:
        raise ValueError(f"{file.name} is empty.")
    if data.startswith(b"version https://git-lfs"):
        raise ValueError(f"{file.name} is a Git LFS pointer; fetch the file with `git lfs pull`.")
    return data


def read_text(file: Path) -> str:
    try:
        text = read_bytes(file).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"Line {line} of {file.name} is not UTF-8 text. Save the file as UTF-8."
        ) from error
    if text.count("\0") > 2:
        raise ValueError(f"{file.name} is binary or UTF-16, and must be UTF-8 text.")
    return text


def read_json(file: Path) -> Any:
    try:
        return json.loads(read_text(file))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{file.name} is not JSON: {error}.") from error
