"""The `language_model` folder that pyctcdecode, and so transformers, saves beside a model."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jax_ctc._checks import check_model_path
from jax_ctc._lm.file_format import file_format
from jax_ctc._lm.ngram import NgramModel
from jax_ctc._vocabulary import Vocabulary, check_vocabulary

_WEIGHTS_FILE, _WORDS_FILE = "attrs.json", "unigrams.txt"
_MODEL_SUFFIXES = (".arpa", ".bin", ".binary", ".safetensors")
_PYCTCDECODE_DEFAULTS = {"alpha": 0.5, "beta": 1.5, "unk_score_offset": -10.0}
_PYCTCDECODE_BEAM_WIDTH = 100
# pyctcdecode has one penalty for each unknown word, and we have one for each character. Dividing
# its penalty by the length of a long word means that few words pay more here than there. A higher
# penalty would turn unknown words into known words that sound alike.
_LONG_WORD_LENGTH = 12


def folder_arguments(path: str | os.PathLike[str], options: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `Decoder` for a model's folder. Those in `options` take precedence."""
    if not check_model_path(path).is_dir():
        raise NotADirectoryError(f"{os.fspath(path)} is not a folder.")
    arguments = dict(options)
    if arguments.get("vocabulary") is None:
        arguments["vocabulary"] = Vocabulary.from_file(path)
    folder = Path(path, "language_model")
    if folder.is_dir():
        arguments.setdefault("beam_width", _PYCTCDECODE_BEAM_WIDTH)
        for name, weight in _weights(folder / _WEIGHTS_FILE).items():
            if arguments.get(name) is None:
                arguments[name] = weight
        if "lm" not in arguments:
            progress = arguments.get("progress", True)
            arguments["lm"] = _model(folder, arguments["vocabulary"], progress)
    return arguments


def _model(folder: Path, vocabulary: Vocabulary, progress: bool) -> NgramModel:
    check_vocabulary(vocabulary)
    file, words_file = _model_file(folder), folder / _WORDS_FILE
    # pyctcdecode scores whatever lies between delimiters, but a saved model states its own unit.
    is_of_words = vocabulary.word_delimiter is not None and file_format(file) != "saved"
    return NgramModel.from_file(
        file,
        vocabulary,
        words=_lines(words_file) if words_file.exists() else None,
        unit="word" if is_of_words else None,
        progress=progress,
    )


def _model_file(folder: Path) -> Path:
    files = [
        file
        for file in sorted(folder.iterdir())
        if file.name not in (_WEIGHTS_FILE, _WORDS_FILE) and not file.name.startswith((".", "__"))
    ]
    models = (
        [file for file in files if file.suffix.lower() in _MODEL_SUFFIXES]
        or [file for file in files if file.stem.lower().endswith(".arpa")]  # A compressed one.
        or files
    )
    if not models:
        raise FileNotFoundError(
            f"{folder} holds no ARPA file or KenLM binary. Download it too, or pass `lm=None` to "
            "decode without it."
        )
    if len(models) > 1:
        raise ValueError(
            f"{folder} holds several files that could be the model: "
            f"{', '.join(file.name for file in models)}. Open one with `NgramModel.from_file`, and "
            "pass it as `lm`."
        )
    return models[0]


def _lines(file: Path) -> Iterator[str]:
    """Reads the file only if the lines are wanted, which few models need."""
    yield from file.read_text("utf-8-sig", "surrogateescape").split("\n")


def _weights(file: Path) -> dict[str, float]:
    """pyctcdecode scores a word as `alpha * ln 10 * (log10 p + offset if unknown) + beta`."""
    if not file.exists():
        return {}
    try:
        stated = json.loads(file.read_bytes(), parse_int=float)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file} is not JSON: {error}.") from error
    if not isinstance(stated, dict):
        raise ValueError(f"{file} must hold a JSON object, with `alpha` and `beta`.")
    stated.pop("score_boundary", None)  # A clip is always scored as a whole sentence.
    for name, value in stated.items():
        if name not in _PYCTCDECODE_DEFAULTS:
            known = ", ".join(_PYCTCDECODE_DEFAULTS)
            raise ValueError(f"{file} has {name!r}, which is none of {known} and score_boundary.")
        if not isinstance(value, float) or math.isnan(value):
            raise ValueError(f"In {file}, `{name}` is {json.dumps(value)}, but must be a number.")
    weights = _PYCTCDECODE_DEFAULTS | stated
    return {
        "lm_weight": weights["alpha"],
        "word_bonus": weights["beta"],
        "unknown_penalty": -weights["unk_score_offset"] * math.log(10) / _LONG_WORD_LENGTH,
    }
