"""Beam search as a JAX primitive, on checked arguments."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ctc._results import Hypotheses
from jax_ctc._xla import CLIP, HOST, KERNEL, ROW, SHARED, Operands, Operation, Result, Signature

if TYPE_CHECKING:
    from jax_ctc._lm.hotwords import Hotwords
    from jax_ctc._lm.ngram import NgramModel


class SearchOptions(NamedTuple):
    """The static options, which reach the handlers as attributes."""

    blank_id: int
    beam_width: int
    num_hypotheses: int
    max_tokens: int
    time_major: bool = False


class Settings(NamedTuple):
    """The traced options, in the order of `BeamSettings` in core/text_scorer.h."""

    lm_weight: ArrayLike = 0.0
    word_bonus: ArrayLike = 0.0
    unknown_offset: ArrayLike = 0.0
    unknown_penalty: ArrayLike = 0.0
    hotword_bonus: ArrayLike = 0.0
    token_threshold: ArrayLike = np.inf
    beam_threshold: ArrayLike = np.inf


def _results(options: SearchOptions, clip: Operands) -> list[Result]:
    """The fields of `Hypotheses`."""
    hypotheses, frames = (options.num_hypotheses,), clip.logits.shape[0]
    lengths, scores = (Result(ROW, hypotheses, dtype) for dtype in (jnp.int32, jnp.float32))
    integers, floats = (x._replace(shape=(*hypotheses, frames)) for x in (lengths, scores))
    return [integers, lengths, scores, integers, integers, floats]


_TABLES = ("ngrams", "lexicon", "lm_spellings", "phrases", "hotword_spellings")
_operation = Operation(
    "beam_search",
    Signature(
        {"logits": CLIP, "logit_lengths": CLIP, "settings": ROW} | dict.fromkeys(_TABLES, SHARED),
        _results,
        rows_from="settings",
        rows_from_own_axes=1,
    ),
    platforms={"cpu": KERNEL, "cuda": KERNEL, "other": HOST},
)


def prefix_search(
    logits: Array,
    logit_lengths: Array,
    settings: Settings,
    lm: NgramModel | None,
    hotwords: Hotwords | None,
    options: SearchOptions,
    backend: str = "auto",
) -> Hypotheses:
    """Searches `[..., T, V]` logits. Each of the settings is a scalar or has the batch shape."""
    absent = np.zeros((logits.shape[-1], 0), np.int32)
    lm_tables = (lm.ngrams, lm.lexicon, lm.spellings) if lm else (absent,) * 3
    hotword_tables = (hotwords.phrases, hotwords.spellings) if hotwords else (absent,) * 2
    zeros = jnp.zeros_like(logit_lengths, jnp.float32)  # With the lengths' shape and sharding.
    vectors = jnp.stack([zeros + jnp.float32(value) for value in settings], axis=-1)
    return Hypotheses(
        *_operation(
            lax.stop_gradient(logits),
            logit_lengths,
            lax.stop_gradient(vectors),
            *lm_tables,
            *hotword_tables,
            options=options,
            backend=backend,
        )
    )
