"""Reads what a model's files state: its tokens, its blank, its delimiter and its tokenizer."""

import dataclasses
import json
import os
import re
from pathlib import Path
from typing import Any

from jax_ctc._checks import check_integer
from jax_ctc._text import pieces, token_list
from jax_ctc._text.characters import is_name
from jax_ctc._text.token_list import BLANK, HOLE, in_class_order
from jax_ctc._text.tokenizer import Tokenizer

MAX_FILE_BYTES = 64 << 20

_IN_A_FOLDER = ("tokenizer.json", "vocab.json", "tokens.txt", "units.txt", "*.model", "vocab.txt")
_SENTENCEPIECE_SUFFIXES = (".model", ".bpemodel", ".spm")
_MARKER_KEYS = ("pad_token", "bos_token", "eos_token", "cls_token", "sep_token", "mask_token")
_TOKEN_AND_NUMBER = re.compile(r"[ \t]*?([^ \t]*)[ \t]+(-?\d[\d.e+-]{0,20})[ \t]*")
_NUMBER_AND_TOKEN = re.compile(r"[ \t]*(\d{1,20})[ \t]+([^ \t]*)[ \t]*")


@dataclasses.dataclass
class Statement:
    """What the files say. `blank_id` is None and `delimiter` is "auto" where they say nothing."""

    tokens: tuple[str, ...]
    blank_id: int | None = None
    delimiter: str | None = "auto"
    markers: tuple[str, ...] = ()
    tokenizer: Tokenizer | None = None


def read_vocabulary(
    path: str | os.PathLike[str], blank_id: int | None, delimiter: str | None, language: str | None
) -> Statement:
    """Returns the files' statement with the caller's choices in it, so that its blank is known."""
    given = Path(path)
    file = _find_in(given) if given.is_dir() else given
    blank_id = None if blank_id is None else check_integer(blank_id, "blank_id")
    try:
        if file.suffix.lower() == ".json":
            found = _read_hugging_face(file, language, blank_id)
        elif language is not None:
            raise ValueError("`language` is for a vocab.json that holds several.")
        elif file.suffix.lower() in _SENTENCEPIECE_SUFFIXES:
            found = _read_sentencepiece(file)
        else:
            found = _read_list(file, blank_id, delimiter)
            found.tokenizer = _tokenizer_in(given, found.tokens) if given.is_dir() else None
        if len(found.tokens) < 2:
            raise ValueError(f"It lists {'one token' if found.tokens else 'no tokens'}.")
        _settle_blank(found, blank_id)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Cannot read a vocabulary from {file}. {error}") from error
    if delimiter != "auto":
        found.delimiter = delimiter
    return found


def _find_in(folder: Path) -> Path:
    for pattern in _IN_A_FOLDER:
        if len(found := list(folder.glob(pattern))) == 1:
            return found[0]
    raise FileNotFoundError(
        f"{folder} holds none of {', '.join(_IN_A_FOLDER)}. Pass the file that lists the tokens."
    )


def _read_bytes(file: Path) -> bytes:
    with file.open("rb") as stream:
        data = stream.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"{file.name} is over {MAX_FILE_BYTES >> 20} MiB, which no vocabulary is.")
    if not data:
        raise ValueError(f"{file.name} is empty.")
    if data.startswith(b"version https://git-lfs"):
        raise ValueError(f"{file.name} is a Git LFS pointer; fetch the file with `git lfs pull`.")
    return data


def _read_text(file: Path) -> str:
    try:
        text = _read_bytes(file).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"Line {line} of {file.name} is not UTF-8 text; save it so.") from error
    if text.count("\0") > 2:
        raise ValueError(f"{file.name} is binary or UTF-16, and must be UTF-8 text.")
    return text


def _read_json(file: Path) -> Any:
    try:
        return json.loads(_read_text(file))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{file.name} is not JSON: {error}.") from error


def _settle_blank(found: Statement, blank_id: int | None) -> None:
    """The caller's blank, or else the files', or else the one token that is named as a blank."""
    tokens, likely = found.tokens, token_list.likely_blanks(found.tokens)
    if blank_id is None:
        if found.blank_id is None and len(likely) != 1:
            raise ValueError(_no_blank(tokens, likely))
        found.blank_id = likely[0] if found.blank_id is None else found.blank_id
    elif blank_id == -1 and not likely and found.blank_id is None and tokens[-1] != HOLE:
        found.tokens, found.blank_id = (*tokens, BLANK), len(tokens)
    elif blank_id != found.blank_id:
        found.tokens, found.blank_id = token_list.check_blank(tokens, blank_id)


def _no_blank(tokens: tuple[str, ...], likely: list[int]) -> str:
    if likely:
        options = " or ".join(f"`blank_id={label}` for {tokens[label]!r}" for label in likely[:4])
        return f"Several tokens could be the blank: pass {options}."
    return (
        "It does not say which class is the blank. Pass `blank_id=-1` if the blank follows the "
        "last token, as in NeMo, or `blank_id=0` if it comes first, as in PaddleOCR and "
        "SpeechBrain. WeNet and ESPnet number a SentencePiece model's pieces anew: pass their "
        "list of tokens instead."
    )


def _read_hugging_face(file: Path, language: str | None, blank_id: int | None) -> Statement:
    content = _read_json(file)
    settings = _beside(file, "special_tokens_map.json") | _beside(file, "tokenizer_config.json")
    model = _beside(file, "config.json")
    if _is_by_language(content):
        content = _one_language(content, language or settings.get("target_lang"))
        # The other files describe whichever language was saved last.
        found, model = Statement(in_class_order(content)), {}
    elif language is not None:
        raise ValueError("`language` is for a vocab.json that holds several, and this holds one.")
    elif isinstance(content, dict) and isinstance(content.get("model"), dict):
        found = _read_tokenizer_json(content)
    else:
        found = Statement(_with_added_tokens(content, file, settings))

    found.markers += tuple(filter(None, (_content(settings.get(key)) for key in _MARKER_KEYS)))
    is_wav2vec2 = file.name == "vocab.json" and not pieces.marked_pieces(found.tokens)
    usual = "|" if is_wav2vec2 and (settings or " " not in found.tokens) else None
    delimiter = _content(settings.get("word_delimiter_token", usual))
    if "Phoneme" in str(settings.get("tokenizer_class")):
        found.delimiter = " "
    elif delimiter in found.tokens:
        found.delimiter = delimiter
    if blank_id is None:
        found.blank_id = _stated_blank(found.tokens, settings, model)
    _fit_to_model(found, model.get("vocab_size"))
    return found


def _beside(file: Path, name: str) -> dict[str, Any]:
    content = _read_json(file.with_name(name)) if file.with_name(name).is_file() else {}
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
            f"It should map tokens to classes, but {odd[0]!r} has no whole number. Pass the "
            "model's folder, or give its list of tokens to `Vocabulary`."
        )
    described = settings.get("added_tokens_decoder")
    described = described if isinstance(described, dict) else {}
    added = {_content(token) or HOLE: int(label) for label, token in described.items()}
    added |= _beside(file, "added_tokens.json")
    taken = set(content.values())
    return in_class_order({t: c for t, c in added.items() if c not in taken} | content)


def _read_tokenizer_json(content: dict[str, Any]) -> Statement:
    # Labels are padded by `encode`, and never cut short.
    content = content | {"padding": None, "truncation": None}
    tokenizer = Tokenizer("tokenizers", json.dumps(content).encode())
    found = Statement(in_class_order(_classes(tokenizer)), tokenizer=tokenizer)
    steps = [content.get("pre_tokenizer") or {}, content.get("decoder") or {}, content["model"]]
    for step in steps:  # It grows by the members of each sequence.
        steps += step.get("pretokenizers", step.get("decoders", []))
        keys = ("replacement", "continuing_subword_prefix", "end_of_word_suffix")
        marks = [step.get(key) for key in (*keys, "word_delimiter_token")]
        marks.append(pieces.BYTE_LEVEL_SPACE if step.get("type") == "ByteLevel" else None)
        for mark in filter(None, marks):
            if any(token.startswith(mark) or token.endswith(mark) for token in found.tokens):
                found.delimiter = mark
    special = [
        token["content"] for token in content.get("added_tokens", []) if token.get("special")
    ]
    found.markers = tuple(t for t in special if is_name(t) and not token_list.is_unknown(t))
    return found


def _classes(tokenizer: Tokenizer) -> dict[str, int]:
    try:
        return tokenizer.classes()
    except ImportError:
        raise
    except Exception as error:  # `tokenizers` raises nothing more specific.
        raise ValueError(f"The {tokenizer.library} library cannot parse it: {error}") from error


def _stated_blank(
    tokens: tuple[str, ...], settings: dict[str, Any], model: dict[str, Any]
) -> int | None:
    """Hugging Face's CTC models train with `pad_token_id` as the blank, and decode without
    `pad_token`. Those of other kinds, whose tokenizers a CTC head may borrow, have no blank.
    """
    padding, trained = _content(settings.get("pad_token")), model.get("pad_token_id")
    listed = tokens.index(padding) if padding in tokens else None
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


def _fit_to_model(found: Statement, classes: Any) -> None:
    """Gives each of the model's classes a token, and drops the tokens past them."""
    if isinstance(classes, int) and 0 < classes <= 2 * len(found.tokens) + 1000:
        found.tokens = (*found.tokens, *[HOLE] * classes)[:classes]
    if found.blank_id is not None and found.blank_id >= len(found.tokens):
        found.tokens, found.blank_id = token_list.check_blank(found.tokens, found.blank_id)


def _read_sentencepiece(file: Path) -> Statement:
    tokenizer = Tokenizer("sentencepiece", _read_bytes(file))
    tokens, engine = in_class_order(_classes(tokenizer)), tokenizer.engine
    markers = tuple(token for label, token in enumerate(tokens) if engine.is_control(label))
    has_mark = any(pieces.SENTENCEPIECE_MARK in token for token in tokens)
    delimiter = pieces.SENTENCEPIECE_MARK if has_mark else "auto"
    return Statement(tokens, None, delimiter, markers, tokenizer)


def _tokenizer_in(folder: Path, tokens: tuple[str, ...]) -> Tokenizer | None:
    """The folder's SentencePiece model, if there is one and the list has its pieces."""
    for file in sorted(folder.iterdir()):
        if file.suffix in _SENTENCEPIECE_SUFFIXES:
            model = _read_sentencepiece(file)
            if all(map(is_name, set(model.tokens).difference(tokens))):
                return model.tokenizer
    return None


def _read_list(file: Path, blank_id: int | None, delimiter: str | None) -> Statement:
    if file.suffix.lower() in (".yaml", ".yml", ".nemo"):
        raise ValueError(
            "It holds a model's settings. Give the list of tokens in it to `Vocabulary`, or pass "
            "the model's SentencePiece file."
        )
    # Not `splitlines`, which also breaks at characters that may be tokens.
    lines = re.split(r"\r\n?|\n", _read_text(file).rstrip("\r\n"))
    rows = {number: line for number, line in enumerate(lines, start=1) if line.strip(" \t")}
    pairs = {number: _TOKEN_AND_NUMBER.fullmatch(line) for number, line in rows.items()}
    if rows and all(pairs.values()):
        return _read_numbered({n: (pair[1], pair[2]) for n, pair in pairs.items() if pair})
    swapped = {number: _NUMBER_AND_TOKEN.fullmatch(line) for number, line in rows.items()}
    if rows and all(swapped.values()):
        return _read_numbered({n: (pair[2], pair[1]) for n, pair in swapped.items() if pair})
    if 2 * sum(map(bool, pairs.values())) > len(rows):
        odd = [number for number in rows if not pairs[number]]
    else:
        odd = [number for number, line in rows.items() if re.search(r"\S[ \t]+\S", line)]
    if odd:
        raise ValueError(
            f"Line {odd[0]} is {rows[odd[0]][:60]!r}, but every line must hold one token, or "
            "every line a token and its class."
        )
    tokens = tuple(line.strip(" \t") or line[:1] for line in lines)
    _check_white_lines(tokens, delimiter)
    return _read_plain(tokens, blank_id, delimiter)


def _check_white_lines(tokens: tuple[str, ...], delimiter: str | None) -> None:
    """A stray line would shift every later class, and an editor may have emptied the space's."""
    has_blank = bool(token_list.likely_blanks(tokens))
    if HOLE in tokens[not has_blank :]:
        raise ValueError(
            f"Line {tokens.index(HOLE, not has_blank) + 1} is empty. Delete it, or if it stands "
            "for a class, write a space or a name such as <pad> there."
        )
    if " " in tokens and delimiter == "auto" and (mark := _speech_delimiter(tokens)):
        raise ValueError(
            f"Line {tokens.index(' ') + 1} holds only a space, though {mark!r} seems to part "
            "words. Delete the line, or if it stands for a class, pass `word_delimiter`."
        )


def _speech_delimiter(tokens: tuple[str, ...]) -> str | None:
    """A delimiter that no dictionary for OCR has. Those list "|" among other symbols."""
    is_pipe = "|" in tokens and not pieces.RARE_SYMBOLS.intersection(tokens)
    return pieces.marked_pieces(tokens) or ("<space>" if "<space>" in tokens else "|" * is_pipe)


def _read_numbered(rows: dict[int, tuple[str, str]]) -> Statement:
    """Lines of a token and a number: its class, or its score in SentencePiece's `.vocab`."""
    tokens = [token or " " for token, _ in rows.values()]
    if not all(number.isdecimal() for _, number in rows.values()):
        if any(not n.startswith("-") and n.strip("0.") for _, n in rows.values()):
            raise ValueError("Its second column holds neither classes nor SentencePiece's scores.")
        return Statement(tuple(tokens))
    classes = [int(number) for _, number in rows.values()]
    is_dense = max(classes) < 2 * len(classes) and 2 * len(set(classes)) > len(classes)
    if not is_dense:
        raise ValueError(
            "Its second column holds counts, not classes. For fairseq's dictionary, pass "
            "`['<blank>', '<pad>', '</s>', '<unk>', *tokens]` to `Vocabulary`."
        )
    by_class: dict[int, str] = {}
    for line, token, label in zip(rows, tokens, classes, strict=True):
        if by_class.setdefault(label, token) != token:
            raise ValueError(f"Line {line} gives {token!r} the class of {by_class[label]!r}.")
    ordered = [by_class.get(label, HOLE) for label in range(max(classes) + 1)]
    if ordered[0] == "<eps>" and token_list.likely_blanks(ordered) == [1]:
        raise ValueError(
            "It is a decoding graph's symbol table, whose numbers may be the classes plus 1. Pass "
            "the model's own list, such as units.txt."
        )
    while len(ordered) > 1 and re.fullmatch(r"#\d+", ordered[-1]):  # Only k2's graphs use these.
        ordered.pop()
    is_blank_left_out = ordered[0] == HOLE and not token_list.likely_blanks(ordered)
    return Statement(tuple(ordered), 0 if is_blank_left_out else None)


def _read_plain(tokens: tuple[str, ...], blank_id: int | None, delimiter: str | None) -> Statement:
    """One token a line. PaddleOCR's models put a blank before them, and most a space after."""
    if token_list.likely_blanks(tokens):
        return Statement(tokens)
    if blank_id == 0 and tokens[0] not in (HOLE, "-", "_") and not is_name(tokens[0]):
        tokens = (BLANK, *tokens)
    if tokens[0] not in (HOLE, BLANK) or blank_id not in (None, 0):
        return Statement(tokens)
    if delimiter == " " or (delimiter == "auto" and not _speech_delimiter(tokens)):
        return Statement((*tokens, " "), 0, " ")
    return Statement(tokens, 0)
