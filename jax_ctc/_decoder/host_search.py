"""Runs a planned beam search on one clip or chunk in NumPy, so that no length compiles anything."""

import math
from typing import Any

import numpy as np

from jax_ctc._beam.plan import SearchPlan
from jax_ctc._beam.primitive import Tables, run_search_on_host, settings_vector
from jax_ctc._clips import check_clip, refuse_unusable
from jax_ctc._guards import unguarded
from jax_ctc._vocabulary import Vocabulary

_check_clip_from_any_device = unguarded(check_clip)


class HostSearch:
    """A search that is ready to run. The plan's arrays must be in NumPy, so none is copied."""

    def __init__(self, plan: SearchPlan, vocabulary: Vocabulary) -> None:
        self.plan, self._vocabulary = plan, vocabulary
        self._tables = Tables(*map(np.ascontiguousarray, plan.tables(len(vocabulary))))
        settings = plan.settings(np)
        self._settings_by_finish = {
            finish: settings_vector(settings | {"finish": finish}) for finish in (False, True)
        }

    def __call__(
        self, logits: Any, *state: np.ndarray, name: str, finish: bool = False
    ) -> tuple[Any, ...]:
        """Returns what `run_search` does. Error messages refer to the logits as `name`."""
        check = check_clip if isinstance(logits, np.ndarray) else _check_clip_from_any_device
        logits = check(logits, name, self._vocabulary)
        tables = self._tables.for_classes(logits.shape[1])
        results = run_search_on_host(
            logits, self._settings_by_finish[finish], tables, *state, options=self.plan.options
        )
        hypotheses, *_ = results
        score = hypotheses.scores.item(0)
        if score == -math.inf:
            raise ValueError(
                f"No text of known words fits `{name}`. A frame gives the blank a probability of "
                "0, so even the empty text is impossible. Use a finite `unknown_penalty`."
            )
        if math.isnan(score):
            refuse_unusable(logits, name)
            raise ValueError("A stream can hold at most 2^31 frames. Finish it, and start another.")
        return results
