"""Beam search as JAX primitives, on checked arguments: for whole clips, and for streams."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ctc._results import Hypotheses
from jax_ctc._xla import (
    CLIP,
    HOST,
    KERNEL,
    ROW,
    SHARED,
    Operands,
    Operation,
    Result,
    Signature,
    declared_buffers,
    extensions,
)

# The traced options, in the order that core/beam_settings.h declares.
SETTINGS = tuple(extensions.host.module.beam_settings.split(", "))
_UNSET = dict.fromkeys(SETTINGS, 0.0) | {"pause": np.inf}


class SearchOptions(NamedTuple):
    """The static options, which reach the handlers as attributes."""

    blank_id: int
    beam_width: int
    num_hypotheses: int
    max_tokens: int
    history: int = 0  # No limit.
    time_major: bool = False


class Tables(NamedTuple):
    """The tables of the language model, the hotwords and the vocabulary.

    The kernels always take all of them. One that is not in use has no columns.
    """

    ngrams: Any
    lexicon: Any
    lm_spellings: Any
    phrases: Any
    hotword_spellings: Any
    hotword_stakes: Any
    texts: Any  # Each class's characters, if hypotheses must differ as text.

    @classmethod
    def absent(cls, classes: int) -> "Tables":
        return cls(*[np.zeros((classes, 0), np.int32)] * len(cls._fields))

    def for_classes(self, classes: int) -> "Tables":
        """Drops the rows of any tokens that a vocabulary lists beyond the logits' classes."""
        if len(self.texts) == len(self.lm_spellings) == len(self.hotword_spellings) == classes:
            return self
        per_class = ("lm_spellings", "hotword_spellings", "hotword_stakes", "texts")
        return self._replace(**{name: getattr(self, name)[:classes] for name in per_class})


def _result_types(options: SearchOptions, longest: Any) -> list[tuple[tuple[int, ...], Any]]:
    """One row's shapes and dtypes for `Hypotheses`, then for `final_lengths` and `closed_at`."""
    each, tokens = (options.num_hypotheses,), (options.num_hypotheses, longest)
    integers, floats = (tokens, np.int32), (tokens, np.float32)
    lengths, scores, count = (each, np.int32), (each, np.float32), ((), np.int32)
    return [integers, lengths, scores, integers, integers, floats, count, count]


def _results(options: SearchOptions, clip: Operands) -> list[Result]:
    longest = clip.logits.shape[0] + (options.history if hasattr(clip, "state") else 0)
    return [Result(ROW, *kind) for kind in _result_types(options, longest)]


def _operation(name: str, *state: str) -> Operation:
    operands = {"logits": CLIP, "logit_lengths": CLIP, "settings": ROW}
    operands |= dict.fromkeys(Tables._fields, SHARED) | dict.fromkeys(state, ROW)
    return Operation(
        name,
        Signature(operands, _results, rows_from="settings", rows_from_own_axes=1, state=state),
        platforms={"cpu": KERNEL, "cuda": KERNEL, "other": HOST},
    )


_WHOLE, _STEP = _operation("beam_search"), _operation("beam_search_step", "state")


@functools.lru_cache
def state_size(beam_width: int, history: int) -> int:
    """The number of uint32 in a stream's state. All zeros is a stream that has not begun."""
    options = SearchOptions(0, beam_width, 1, 1, history)
    return declared_buffers("beam_state", options, Operands())[0].shape[0]


def run_search(
    logits: Array,
    logit_lengths: Array,
    settings: Mapping[str, Any],
    tables: Tables,
    *state: Array,
    options: SearchOptions,
    backend: str = "auto",
) -> tuple[Any, ...]:
    """Searches `[..., T, V]` logits, from a stream's state if there is one.

    Each setting is a scalar or has the batch shape. A missing setting is turned off.

    Returns `(hypotheses, final_lengths, closed_at)`, followed by the new state if one was given.
    `closed_at` is the frame at which a pause last made every label final, or 0 if none has.
    """
    zeros = jnp.zeros_like(logit_lengths, jnp.float32)  # With the lengths' shape and sharding.
    columns = [zeros + jnp.float32(settings.get(name, _UNSET[name])) for name in SETTINGS]
    logits, vectors = lax.stop_gradient((logits, jnp.stack(columns, axis=-1)))
    operation = _STEP if state else _WHOLE
    return _split(
        operation(logits, logit_lengths, vectors, *tables, *state, options=options, backend=backend)
    )


def settings_vector(settings: Mapping[str, Any]) -> np.ndarray:
    return np.array([settings.get(name, _UNSET[name]) for name in SETTINGS], np.float32)


def run_search_on_host(
    logits: np.ndarray,
    settings: np.ndarray,
    tables: Tables,
    *state: np.ndarray,
    options: SearchOptions,
) -> tuple[Any, ...]:
    """`run_search` for one `[T, V]` clip of any length, with nothing to compile."""
    frames = len(logits)
    types = _result_types(options, frames + (options.history if state else 0))
    results = [*itertools.starmap(np.empty, types), *map(np.empty_like, state)]
    arrays = [np.ascontiguousarray(logits), np.array(frames, np.int32), settings, *tables, *state]
    (_STEP if state else _WHOLE).fill_on_host(arrays, results, options)
    return _split(results)


def _split(results: list[Any]) -> tuple[Any, ...]:
    fields = len(Hypotheses._fields)
    return Hypotheses(*results[:fields]), *results[fields:]
