"""The checks that every job makes of a clip."""

from typing import Any

import numpy as np

from jax_ctc import _checks
from jax_ctc._text.vocabulary import Vocabulary


def check_clip(logits: Any, name: str, vocabulary: Vocabulary) -> np.ndarray:
    """`[T, V]` logits that fit the vocabulary. `name` is what errors call them."""
    logits = np.asarray(_checks.check_floats(logits, name, "T, V"))
    if logits.ndim != 2:
        raise ValueError(f"`{name}` must have shape [T, V], but has {list(logits.shape)}.")
    vocabulary._check_classes(logits.shape[1])
    _checks.refuse_probabilities(logits, len(logits))
    return logits


def refuse_unusable(logits: np.ndarray, name: str) -> None:
    """Names the frame that made a kernel's score NaN, if one did."""
    with np.errstate(invalid="ignore"):
        peaks = logits.max(axis=1).astype(np.float64)
    for frame in np.flatnonzero(~np.isfinite(peaks))[:1]:
        found = "nothing but -inf" if peaks[frame] < 0 else peaks[frame]
        raise ValueError(f"Frame {frame} of `{name}` holds {found}. Did the model overflow?")
