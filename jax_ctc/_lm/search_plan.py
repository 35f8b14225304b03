"""Checks a beam search's options and fills in their defaults, for every way of running one."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._lm.class_spellings import BOUNDARY, code_points, spellings
from jax_ctc._lm.hotwords import Hotwords
from jax_ctc._lm.ngram import NgramModel
from jax_ctc._ops.prefix_search import SearchOptions, Tables
from jax_ctc._text.vocabulary import Vocabulary, check_vocabulary

MAX_BEAM_WIDTH = 16_384

# Default pruning in nats: a base, plus what the language model can make up per unit of its weight.
_THRESHOLD = 7.0
_THRESHOLD_PER_LM_WEIGHT = 4.0
_FEWEST_TOKENS_WITH_TEXT_SCORES = 32


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SearchPlan:
    """All of a search but its logits. `given` holds the traced options that have no default."""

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
            tables = tables._replace(phrases=hot.phrases, hotword_spellings=hot.spellings)
        return tables if self.texts is None else tables._replace(texts=self.texts)

    def settings(self, xp: Any = jnp) -> dict[str, Any]:
        """The traced options, worked out with `jax.numpy` or with NumPy."""
        given = {name: xp.asarray(value, np.float32) for name, value in self.given.items()}
        # The rest of an n-best list can lie any distance below the best.
        threshold: Any = _THRESHOLD if self.options.num_hypotheses == 1 else np.inf
        if self.lm:
            given["unknown_offset"] = xp.asarray(self.lm.unknown_offset)
            threshold += _THRESHOLD_PER_LM_WEIGHT * abs(given["lm_weight"])
        if self.hotwords:
            threshold += xp.asarray(self.hotwords.most_words) * abs(given["hotword_bonus"])
        return {"token_threshold": threshold, "beam_threshold": threshold} | given


def plan_search(
    classes: int,
    batch: tuple[int, ...],
    *,
    beam_width: int,
    num_hypotheses: int = 1,
    blank_id: int = 0,
    vocabulary: Vocabulary | None = None,
    lm: NgramModel | None = None,
    lm_weight: ArrayLike | None = None,
    word_bonus: ArrayLike | None = None,
    unknown_penalty: ArrayLike | None = None,
    hotwords: Hotwords | None = None,
    hotword_bonus: ArrayLike | None = None,
    token_threshold: ArrayLike | None = None,
    beam_threshold: ArrayLike | None = None,
    max_tokens: int | None = None,
    history: int = 0,
) -> SearchPlan:
    """Takes the options of `beam_search`, for logits with so many classes and this batch shape."""
    blank = _checks.check_blank(blank_id, classes)
    _check_model(lm, "lm", NgramModel, "NgramModel.from_arpa(path, vocabulary)", classes, blank)
    recipe = "Hotwords.from_phrases(phrases, vocabulary)"
    _check_model(hotwords, "hotwords", Hotwords, recipe, classes, blank)
    options = search_options(
        classes, blank, beam_width, num_hypotheses, max_tokens, bool(lm or hotwords)
    )
    texts = None
    if vocabulary is not None:
        check_vocabulary(vocabulary)
        _check_fit("vocabulary", len(vocabulary), vocabulary.blank_id, classes, blank)
        texts = _class_texts(vocabulary) if options.num_hypotheses > 1 else None

    chosen = {"token_threshold": token_threshold, "beam_threshold": beam_threshold}
    defaults: dict[str, Any] = {}
    if lm:
        chosen.update(lm_weight=lm_weight, word_bonus=word_bonus, unknown_penalty=unknown_penalty)
        defaults |= default_weights(lm)
    if hotwords:
        chosen["hotword_bonus"] = hotword_bonus
        defaults["hotword_bonus"] = 4.0
    given = {name: np.float32(value) for name, value in defaults.items()} | {
        name: _check_setting(value, name, batch)
        for name, value in chosen.items()
        if value is not None
    }
    return SearchPlan(given, lm, hotwords, texts, options._replace(history=history))


def default_weights(lm: NgramModel) -> dict[str, float]:
    return {"lm_weight": 0.5, "word_bonus": 0.5, "unknown_penalty": 0.8}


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
        # All of the best W + 1 labels but a prefix's own last one outscore every later label.
        max_tokens = max(width + 1, scores_text * _FEWEST_TOKENS_WITH_TEXT_SCORES)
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
    """The kernels number a frame's candidates, and a clip's tokens, in int32."""
    if not jax.export.is_symbolic_dim(size) and size * beam_width >= 2**30:
        raise ValueError(f"`beam_width` times {name} must be under 2^30: {beam_width} x {size:,}.")


def _class_texts(vocabulary: Vocabulary) -> np.ndarray:
    between_words = "" if vocabulary.word_delimiter is None else BOUNDARY
    return code_points([text.replace(BOUNDARY, between_words) for text in spellings(vocabulary)])


def _check_model(model: Any, name: str, kind: type, recipe: str, classes: int, blank: int) -> None:
    if model is None:
        return
    if not isinstance(model, kind):
        raise TypeError(f"`{name}` is a {type(model).__name__}; pass `{recipe}`.")
    _check_fit(name, model.spellings.shape[0], model.blank_id, classes, blank)  # type: ignore[attr-defined]


def _check_fit(name: str, tokens: int, its_blank: int, classes: int, blank: int) -> None:
    owner = "`vocabulary` is" if name == "vocabulary" else f"`{name}` was built for"
    if tokens != classes:
        raise ValueError(
            f"{owner} a vocabulary of {tokens} tokens, but `logits` has {classes} classes. The "
            "vocabulary needs a token for each class, the blank included."
        )
    if its_blank != blank:
        raise ValueError(
            f"`blank_id` is {blank}, but {owner} a vocabulary whose blank is {its_blank}; pass "
            "`blank_id=vocabulary.blank_id`."
        )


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
    if name.endswith("threshold"):
        is_valid, rule = value >= 0, "is a distance below the best: use 0 or more, or `inf`"
    elif name == "unknown_penalty":
        is_valid, rule = value > -np.inf, "must be finite, or `inf` to forbid unknown words"
    else:
        is_valid, rule = np.isfinite(value), "must be finite"
    if not is_valid.all():
        raise ValueError(f"`{name}` is {value}, but {rule}.")
    return value
