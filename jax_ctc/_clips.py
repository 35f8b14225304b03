"""Brings clips to the host in whatever form they come, and checks them for every job."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from jax_ctc import _checks
from jax_ctc._vocabulary import Vocabulary, check_classes


def check_clip(logits: Any, name: str, vocabulary: Vocabulary) -> np.ndarray:
    """`[T, V]` logits that fit the vocabulary. Error messages refer to them as `name`."""
    logits = _on_host(logits, name)
    if logits.shape == (0,):  # What `tolist` leaves of a clip with no frames.
        return np.zeros((0, len(vocabulary)), np.float32)
    if logits.ndim != 2:
        raise ValueError(f"`{name}` must have shape [T, V], but has {list(logits.shape)}.")
    _checks.check_floats(logits, name, "T, V")
    try:
        check_classes(vocabulary, logits.shape[1])
        _checks.refuse_probabilities(logits, len(logits))
    except ValueError as error:
        raise ValueError(str(error).replace("`logits`", f"`{name}`")) from None
    return logits


def unpadded(logits: Any, logit_lengths: Any, name: str) -> np.ndarray | Iterable[Any]:
    """Cuts off any padding. Returns one clip as an array, and several as a list or iterable."""
    if isinstance(logits, str | bytes | Mapping | Set):
        raise TypeError(f"`{name}` is a {type(logits).__name__}; pass an array or a list of them.")
    if _lists_clips(logits):
        if logit_lengths is not None:
            raise TypeError(
                "`logit_lengths` is for a padded array. In a list, cut each clip to its length."
            )
        return list(logits) if isinstance(logits, np.ndarray) else logits
    array = _on_host(logits, name)
    if array.ndim not in (2, 3):
        raise ValueError(f"`{name}` must be [T, V] or [B, T, V], but is {list(array.shape)}.")
    if logit_lengths is None:
        return array if array.ndim == 2 else list(array)
    lengths = _on_host(logit_lengths, "logit_lengths")
    lengths = np.asarray(_checks.check_frame_lengths(lengths, "logit_lengths", name, array.shape))
    if array.ndim == 2:
        return array[:lengths]
    return [clip[:length] for clip, length in zip(array, lengths.tolist(), strict=True)]


def refuse_unusable(logits: np.ndarray, name: str) -> None:
    """Raises an error that names the first frame with NaN, +inf or only -inf, if there is one."""
    with np.errstate(invalid="ignore"):
        peaks = logits.max(axis=1).astype(np.float64)
    if not np.isfinite(peaks).all():
        frame = np.isfinite(peaks).argmin()
        found = "nothing but -inf" if peaks[frame] < 0 else peaks[frame]
        raise ValueError(f"Frame {frame} of `{name}` holds {found}. Did the model overflow?")


def _lists_clips(logits: Any) -> bool:
    if isinstance(logits, np.ndarray):  # NumPy stores clips of different lengths as objects.
        return logits.dtype == object and logits.ndim == 1
    if isinstance(logits, Sequence) and len(logits) > 0:
        shape = np.shape(logits[0])
        return len(shape) > 1 or shape == (0,)  # Otherwise it lists the frames of one clip.
    return isinstance(logits, Iterable) and not hasattr(logits, "shape")


def _on_host(values: Any, name: str) -> np.ndarray:
    if hasattr(values, "detach"):  # PyTorch hides gradients, GPUs and bfloat16 from NumPy.
        values = values.detach().cpu()
        values = values.float() if "bfloat16" in str(values.dtype) else values
    values = _checks.as_array(values, name)
    if not _checks.is_concrete(values):
        raise TypeError(
            f"`{name}` is traced, but this function runs on the host. Call it outside `jit`."
        )
    return np.asarray(values)
