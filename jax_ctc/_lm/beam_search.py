"""Prefix beam search, with an optional n-gram language model and hotwords."""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._lm.hotwords import Hotwords
from jax_ctc._lm.ngram import NgramModel
from jax_ctc._ops.prefix_search import SearchOptions, Settings, prefix_search
from jax_ctc._results import Hypotheses

MAX_BEAM_WIDTH = 16_384

# Default pruning in nats: a base, plus what the language model can make up per unit of its weight.
_THRESHOLD = 7.0
_THRESHOLD_PER_LM_WEIGHT = 4.0
_FEWEST_TOKENS_WITH_TEXT_SCORES = 32


def beam_search(
    logits: ArrayLike,
    logit_lengths: ArrayLike | None = None,
    *,
    beam_width: int = 16,
    num_hypotheses: int = 1,
    blank_id: int = 0,
    lm: NgramModel | None = None,
    lm_weight: ArrayLike = 0.5,
    word_bonus: ArrayLike = 0.5,
    unknown_penalty: ArrayLike = 0.8,
    hotwords: Hotwords | None = None,
    hotword_bonus: ArrayLike = 4.0,
    token_threshold: ArrayLike | None = None,
    beam_threshold: ArrayLike | None = None,
    max_tokens: int | None = None,
    backend: Literal["auto", "native", "host"] = "auto",
) -> Hypotheses:
    """Finds the most probable label sequences, summing over each one's alignments.

    This is the prefix beam search of Hannun et al. (2014), https://arxiv.org/abs/1408.2873. A
    hypothesis scores, in natural logarithms,

        log p(labels | logits) + lm_weight * log p(words) + word_bonus * words
                               + hotword_bonus * words in hotwords

    Without pruning, the first term is minus `ctc_loss`. The weights and thresholds are traced, so
    new values never recompile; each is a scalar or has the batch shape. No gradient flows through.

    Args:
        logits: `[..., T, V]` unnormalised scores or log-probabilities, of any float type.
        logit_lengths: `[...]` frames in each row. The default is all T.
        beam_width: How many prefixes survive each frame, up to 16,384.
        num_hypotheses: How many to return, N, up to `beam_width`.
        blank_id: The class of the blank. Negative values count from the end.
        lm: A language model of words or tokens. Words that it lacks remain possible.
        lm_weight: The weight of the model's log-probability.
        word_bonus: What each of the model's words adds. It has no effect without `lm`.
        unknown_penalty: What each character of an unknown word takes from its log-probability.
        hotwords: Phrases to favour, with or without `lm`.
        hotword_bonus: What each word of such a phrase adds.
        token_threshold: Ignore a class in frames where its log-probability is this far below the
            best. The default is 7 plus 4 `lm_weight` plus the longest hotword's bonus, or `inf`
            (off) if `num_hypotheses > 1`.
        beam_threshold: Drop prefixes that score this far below the best, with the same default.
            If it is finite and `num_hypotheses` is 1, also drop prefixes that differ from a
            better one only too long ago to matter.
        max_tokens: Extend prefixes by only this many of each frame's best labels. The default is
            `beam_width + 1`, which loses nothing, and at least 32 with `lm` or `hotwords`.
        backend: `"native"` runs the CPU or CUDA kernel, or says why it cannot. `"host"` runs the
            CPU kernel through a callback, as `"auto"` does on other platforms.

    Returns:
        `Hypotheses` with fields `[..., N, T]` and `[..., N]`: distinct and best first. Times and
        confidences are those of each one's best surviving alignment. Scores are float32. Missing
        hypotheses are empty and score `-inf`. A row with NaN or `+inf` in a frame that counts, or
        with a traced length or setting that is invalid, is empty and scores NaN.

    Example:
        The best path is two blanks, but three paths spell `[1]`.

        >>> logits = jnp.log(jnp.array([[0.6, 0.4], [0.6, 0.4]]))
        >>> result = beam_search(logits, num_hypotheses=3)
        >>> result.labels.tolist()
        [[1, -1], [-1, -1], [-1, -1]]
        >>> [round(p, 2) for p in jnp.exp(result.scores).tolist()]
        [0.64, 0.36, 0.0]
    """
    logits, logit_lengths, blank_id = _checks.check_logits(logits, logit_lengths, blank_id)
    if backend not in ("auto", "native", "host"):
        raise ValueError(f'`backend` is {backend!r}; use "auto", "native" or "host".')
    classes = logits.shape[-1]
    _check_model(lm, "lm", NgramModel, "NgramModel.from_arpa(path, vocabulary)", classes, blank_id)
    _check_model(
        hotwords,
        "hotwords",
        Hotwords,
        "Hotwords.from_phrases(phrases, vocabulary)",
        classes,
        blank_id,
    )
    options = search_options(
        logits.shape, blank_id, beam_width, num_hypotheses, max_tokens, bool(lm or hotwords)
    )
    given = {"token_threshold": token_threshold, "beam_threshold": beam_threshold}
    given = {name: value for name, value in given.items() if value is not None}
    if lm:
        given.update(lm_weight=lm_weight, word_bonus=word_bonus, unknown_penalty=unknown_penalty)
    if hotwords:
        given["hotword_bonus"] = hotword_bonus
    given = {name: _check_setting(x, name, logit_lengths.shape) for name, x in given.items()}
    return _search(logits, logit_lengths, given, lm, hotwords, options, backend)


def search_options(
    shape: tuple[int, ...],
    blank_id: int,
    beam_width: Any,
    num_hypotheses: Any,
    max_tokens: Any = None,
    scores_text: bool = False,
    count_name: str = "num_hypotheses",
) -> SearchOptions:
    """Checks the static options, for logits of shape `[..., T, V]`."""
    width = _checks.check_integer(beam_width, "beam_width")
    count = _checks.check_integer(num_hypotheses, count_name)
    if not 1 <= width <= MAX_BEAM_WIDTH:
        raise ValueError(f"`beam_width` is {width}, but must be from 1 to {MAX_BEAM_WIDTH:,}.")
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
    tokens = min(tokens, max(shape[-1] - 1, 1))
    for size, name in (shape[-2], "frames"), (tokens + 1, "`max_tokens`"):
        if not jax.export.is_symbolic_dim(size) and size * width >= 2**30:
            raise ValueError(f"`beam_width` times {name} must be under 2^30: {width} x {size:,}.")
    return SearchOptions(blank_id, width, count, tokens)


def _check_model(model: Any, name: str, kind: type, recipe: str, classes: int, blank: int) -> None:
    if model is None:
        return
    if not isinstance(model, kind):
        raise TypeError(f"`{name}` is a {type(model).__name__}; pass `{recipe}`.")
    tokens, its_blank = model.spellings.shape[0], model.blank_id  # type: ignore[attr-defined]
    if tokens != classes:
        raise ValueError(
            f"`{name}` was built for a vocabulary of {tokens} tokens, but `logits` has {classes} "
            "classes. The vocabulary needs a token for each class, the blank included."
        )
    if its_blank != blank:
        raise ValueError(
            f"`blank_id` is {blank}, but `{name}` was built for a vocabulary whose blank is "
            f"{its_blank}; pass `blank_id=vocabulary.blank_id`."
        )


def _check_setting(value: Any, name: str, batch: tuple[int, ...]) -> Array:
    value = _checks.as_array(value, name)
    if not jnp.issubdtype(value.dtype, jnp.number) or value.shape not in ((), batch):
        raise TypeError(
            f"`{name}` must be a number, or one for each row (shape {list(batch)}), but is "
            f"{value.dtype}{list(value.shape)}."
        )
    if _checks.is_concrete(value):
        value = np.asarray(value, np.float32)  # Also spares integers a compilation of their own.
        if name.endswith("threshold") and not (value >= 0).all():
            raise ValueError(
                f"`{name}` is {value}, but is a distance below the best: use 0 or more, or `inf`."
            )
        if not name.endswith("threshold") and not np.isfinite(value).all():
            raise ValueError(f"`{name}` is {value}, but must be finite.")
    return value


@functools.partial(jax.jit, static_argnums=(5, 6))
def _search(
    logits: Array,
    logit_lengths: Array,
    given: dict[str, Array],
    lm: NgramModel | None,
    hotwords: Hotwords | None,
    options: SearchOptions,
    backend: str,
) -> Hypotheses:
    # The rest of an n-best list can lie any distance below the best.
    threshold: ArrayLike = _THRESHOLD if options.num_hypotheses == 1 else np.inf
    if lm:
        threshold += _THRESHOLD_PER_LM_WEIGHT * abs(given["lm_weight"])
    if hotwords:
        threshold += hotwords.most_words * abs(given["hotword_bonus"])
    settings = Settings(
        unknown_offset=lm.unknown_offset if lm else 0.0,
        token_threshold=threshold,
        beam_threshold=threshold,
    )._replace(**given)
    return prefix_search(logits, logit_lengths, settings, lm, hotwords, options, backend)
