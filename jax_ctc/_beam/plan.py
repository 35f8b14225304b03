"""Checks a beam search's options and fills in their defaults, for every way of running one."""

import dataclasses
import functools
from typing import Any, TypedDict, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._beam.primitive import SearchOptions, Tables
from jax_ctc._beam.pruning import THRESHOLDS, default_pruning
from jax_ctc._lm.hotwords import Hotwords
from jax_ctc._lm.ngram import NgramModel
from jax_ctc._lm.trie import code_points
from jax_ctc._vocabulary import (
    BOUNDARY,
    Vocabulary,
    check_classes,
    check_vocabulary,
    composed,
    word_rules,
)

MAX_BEAM_WIDTH = 16_384

_FEWEST_TOKENS_WITH_TEXT_SCORES = 32
_DEFAULT_HOTWORD_BONUS = 4.0


class ScoringOptions(TypedDict, total=False):
    """The weights and the pruning of `beam_search`. None means the default."""

    lm_weight: ArrayLike | None
    word_bonus: ArrayLike | None
    unknown_penalty: ArrayLike | None
    hotword_bonus: ArrayLike | None
    token_threshold: ArrayLike | None
    beam_threshold: ArrayLike | None
    max_tokens: int | None


class StepOptions(ScoringOptions, total=False):
    """The options of `beam_search` that a stream's state does not hold."""

    num_hypotheses: int
    blank_id: int | None
    vocabulary: Vocabulary | None
    lm: NgramModel | None
    hotwords: Hotwords | None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SearchPlan:
    """Everything that a search needs except its logits.

    `given` holds the weights, with their defaults filled in, and any threshold or pause that the
    caller gave. `texts` holds each class's characters if hypotheses must differ as text, and is
    None otherwise.
    """

    given: dict[str, Any]
    lm: NgramModel | None
    hotwords: Hotwords | None
    texts: Any
    options: SearchOptions = dataclasses.field(metadata={"static": True})

    def tables(self, classes: int) -> Tables:
        tables = Tables.absent(classes)
        if lm := self.lm:
            tables = tables._replace(
                ngrams=lm.ngrams, lexicon=lm.lexicon, lm_spellings=lm.spellings
            )
        if hot := self.hotwords:
            tables = tables._replace(
                phrases=hot.phrases, hotword_spellings=hot.spellings, hotword_stakes=hot.stakes
            )
        if self.texts is not None:
            tables = tables._replace(texts=self.texts)
        return tables.for_classes(classes)

    def settings(self, xp: Any = jnp) -> dict[str, Any]:
        """The weights and thresholds, with default pruning. `xp` is `jax.numpy` or NumPy."""
        given = {name: xp.asarray(value, np.float32) for name, value in self.given.items()}
        if self.lm:
            given["unknown_offset"] = xp.asarray(self.lm.unknown_offset)
        pruning = default_pruning(
            given, self.hotwords, self.options.num_hypotheses, self.texts is not None, xp
        )
        return pruning | given


def plan_search(
    classes: int,
    batch: tuple[int, ...],
    *,
    beam_width: int,
    num_hypotheses: int = 1,
    history: int = 0,
    pause: ArrayLike | None = None,
    blank_id: int | None = None,
    vocabulary: Vocabulary | None = None,
    lm: NgramModel | None = None,
    hotwords: Hotwords | None = None,
    **scoring: Unpack[ScoringOptions],
) -> SearchPlan:
    """Checks the options of `beam_search`, for logits with these classes and this batch shape."""
    if unknown := scoring.keys() - ScoringOptions.__annotations__.keys():
        raise TypeError(
            f"`{min(unknown)}` is not an option of the search. See `beam_search` for the options."
        )
    _check_type(lm, "lm", NgramModel, "NgramModel.from_file(path, vocabulary)")
    _check_type(hotwords, "hotwords", Hotwords, "Hotwords.from_phrases(phrases, vocabulary)")
    blanks = _check_vocabularies(vocabulary, {"lm": lm, "hotwords": hotwords}, classes)
    blank = _checks.choose_blank(blank_id, classes, blanks)
    max_tokens = scoring.pop("max_tokens", None)
    options = search_options(
        classes, blank, beam_width, num_hypotheses, max_tokens, bool(lm or hotwords)
    )
    compares_texts = vocabulary is not None and options.num_hypotheses > 1
    texts = _class_texts(vocabulary) if compares_texts else None

    defaults = dict(_default_weights(lm.vocabulary, lm.unit)) if lm else {}
    if hotwords:
        defaults["hotword_bonus"] = _DEFAULT_HOTWORD_BONUS
    given: dict[str, Any] = {name: np.float32(value) for name, value in defaults.items()}
    for name, value in scoring.items():
        checked = None if value is None else _check_setting(value, name, batch)
        if checked is not None and (name in defaults or name in THRESHOLDS):
            given[name] = checked
    if pause is not None:
        given["pause"] = _check_setting(pause, "pause", batch)
    penalty = given.get("unknown_penalty", 0.0)
    if options.beam_width == 1 and _checks.is_concrete(penalty) and np.isinf(penalty).any():
        raise ValueError(
            "`unknown_penalty=inf` needs a `beam_width` of 2 or more, because a single prefix "
            "could end partway through a word, and so leave no result."
        )
    return SearchPlan(given, lm, hotwords, texts, options._replace(history=history))


@functools.lru_cache(maxsize=16)
def _default_weights(vocabulary: Vocabulary, unit: str) -> dict[str, float]:
    """The default weights, which depend on whether the tokens are characters or word pieces.

    With word pieces, a hypothesis can drop a whole word by taking the blank in one uncertain frame.
    A language model always prefers that, since every word lowers its score. So word pieces get a
    lower `lm_weight` and a higher `word_bonus`.
    """
    rules = word_rules(vocabulary)
    lengths = [len(composed(piece.text)) for piece in rules.pieces if piece.text]
    is_divided = rules.layout in ("start", "end")
    weight, bonus = 0.5, 0.5
    if is_divided and sum(length > 1 for length in lengths) > len(lengths) / 3:
        weight, bonus = (0.25, 1.0) if unit == "word" else (0.15, 0.75)
    return {"lm_weight": weight, "word_bonus": bonus, "unknown_penalty": 0.8}


def search_options(
    classes: int,
    blank_id: int,
    beam_width: Any,
    num_hypotheses: Any,
    max_tokens: Any = None,
    scores_text: bool = False,
    count_name: str = "num_hypotheses",
) -> SearchOptions:
    """Checks the static options."""
    width = check_beam_width(beam_width)
    count = _checks.check_integer(num_hypotheses, count_name)
    if not 1 <= count <= width:
        raise ValueError(
            f"`{count_name}` is {count}, but must be from 1 to `beam_width`, which is {width}."
        )
    if max_tokens is None:
        # Of a frame's best `width + 1` labels, at most one repeats a prefix's last label. The
        # others already give `width` better extensions than any further label could.
        max_tokens = max(width + 1, _FEWEST_TOKENS_WITH_TEXT_SCORES) if scores_text else width + 1
    tokens = _checks.check_integer(max_tokens, "max_tokens")
    if tokens < 1:
        raise ValueError(f"`max_tokens` is {tokens}, but must be at least 1.")
    tokens = min(tokens, max(classes - 1, 1))
    check_countable(width, tokens + 1, "`max_tokens`")
    return SearchOptions(blank_id, width, count, tokens)


def check_beam_width(beam_width: Any) -> int:
    width = _checks.check_integer(beam_width, "beam_width")
    if not 1 <= width <= MAX_BEAM_WIDTH:
        raise ValueError(f"`beam_width` is {width}, but must be from 1 to {MAX_BEAM_WIDTH:,}.")
    return width


def check_countable(beam_width: int, size: Any, name: str) -> None:
    """Refuses sizes that would overflow the int32 indices of the kernels' candidates and tokens."""
    if not jax.export.is_symbolic_dim(size) and size * beam_width >= 2**30:
        raise ValueError(f"`beam_width` times {name} must be under 2^30: {beam_width} x {size:,}.")


@functools.lru_cache(maxsize=16)
def _class_texts(vocabulary: Vocabulary) -> np.ndarray:
    between_words = "" if vocabulary.word_delimiter is None else BOUNDARY
    alphabet = word_rules(vocabulary).alphabet()
    return code_points(
        [alphabet.symbols(x.replace(BOUNDARY, between_words)) for x in alphabet.texts]
    )


def _check_type(model: Any, name: str, kind: type, recipe: str) -> None:
    if model is not None and not isinstance(model, kind):
        raise TypeError(f"`{name}` is a {type(model).__name__}; pass `{recipe}`.")


def _check_vocabularies(
    given: Vocabulary | None, models: dict[str, Any], classes: int
) -> dict[str, int]:
    """Checks that the vocabularies of the arguments fit the logits and each other.

    Returns each one's blank, by the name of its argument.
    """
    owners = {name: model.vocabulary for name, model in models.items() if model}
    if given is not None:
        check_vocabulary(given)
        for name, model in models.items():
            if model and model.vocabulary.tokens != given.tokens:
                raise ValueError(
                    f"`{name}` was built for another vocabulary. Build it again for this one, or "
                    f"pass `{name}.vocabulary`."
                )
        owners["vocabulary"] = given
    for name, vocabulary in owners.items():
        subject = "The vocabulary" if name == "vocabulary" else f"The vocabulary of `{name}`"
        check_classes(vocabulary, classes, subject)
    return {f"`{name}`": vocabulary.blank_id for name, vocabulary in owners.items()}


def _check_setting(value: Any, name: str, batch: tuple[int, ...]) -> Any:
    value = _checks.as_array(value, name)
    if not jnp.issubdtype(value.dtype, jnp.number) or value.shape not in ((), batch):
        raise TypeError(
            f"`{name}` must be a number, or one for each row (shape {list(batch)}), but is "
            f"{value.dtype}{list(value.shape)}."
        )
    if not _checks.is_concrete(value):
        return value
    value = np.asarray(value, np.float32)  # Also spares integers a compilation of their own.
    if name in THRESHOLDS:
        is_valid, rule = value >= 0, "is a distance below the best: use 0 or more, or `inf`"
    elif name == "pause":
        is_valid, rule = value >= 1, "counts frames, so must be at least 1, or None for no pauses"
    elif name == "unknown_penalty":
        is_valid, rule = value > -np.inf, "must be finite, or `inf` to forbid unknown words"
    else:
        is_valid, rule = np.isfinite(value), "must be finite"
    if not is_valid.all():
        raise ValueError(f"`{name}` is {value}, but {rule}.")
    return value
