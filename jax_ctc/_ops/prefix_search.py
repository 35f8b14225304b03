"""Beam search as a JAX primitive, on checked arguments."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax
from jax.typing import ArrayLike

from jax_ctc._results import Hypotheses
from jax_ctc._xla import CLIP, ROW, Result
from jax_ctc._xla.table_operation import TableOperation

if TYPE_CHECKING:
    from jax_ctc._lm.hotwords import Hotwords
    from jax_ctc._lm.ngram import NgramModel

_WORDS_PER_SLOT = (
    60  # kBytesPerSlot of the CUDA kernel, whose handler checks every size.
)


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


def _results(options: SearchOptions, logits: ShapeDtypeStruct, *rest: Any) -> list[Result]:
    """The fields of `Hypotheses`."""
    hypotheses = (options.num_hypotheses,)
    lengths, scores = (Result(ROW, hypotheses, dtype) for dtype in (jnp.int32, jnp.float32))
    integers, floats = (x._replace(shape=(*hypotheses, logits.shape[0])) for x in (lengths, scores))
    return [integers, lengths, scores, integers, integers, floats]


def _cuda_workspace(options: SearchOptions, logits: ShapeDtypeStruct, *rest: Any) -> list[Result]:
    """The fields of `BeamWorkspace`, in 32-bit words."""
    frames = logits.shape[0]
    words_per_frame = (4, 1, 4 * options.max_tokens, 4 * options.beam_width)
    return [
        Result(CLIP, (frames, 4 if logits.dtype == jnp.float64 else 2), jnp.int32),
        *(Result(ROW, (frames, words), jnp.int32) for words in words_per_frame),
        Result(ROW, (options.beam_width, _WORDS_PER_SLOT), jnp.int32),
    ]


_operation = TableOperation("beam_search", results=_results, workspace={"cuda": _cuda_workspace})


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
            tables=(*lm_tables, *hotword_tables),
            options=options,
            backend=backend,
        )
    )
