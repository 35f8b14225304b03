"""The named tuples that decoding, alignment and scoring return, and how exports store types."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array

_Class = TypeVar("_Class", bound=type)


def exportable(cls: _Class) -> _Class:
    """Lets a serialised `jax.export` take or return a named tuple. The file stores its name."""
    jax.export.register_namedtuple_serialization(cls, serialized_name=f"jax_ctc.{cls.__name__}")
    return cls


def exportable_dataclass(
    cls: _Class,
    to_json: Callable[[Any], dict[str, Any]] | None = None,
    from_json: Callable[[dict[str, Any]], Any] | None = None,
) -> _Class:
    """`exportable` for a dataclass that is a pytree. Its static fields are stored as JSON.

    `to_json` and `from_json` convert those that are not numbers, strings or flat tuples.
    """

    def restore(data: bytes) -> tuple[Any, ...]:
        fields = json.loads(data, object_hook=from_json)
        return tuple(tuple(field) if isinstance(field, list) else field for field in fields)

    jax.export.register_pytree_node_serialization(
        cls,
        serialized_name=f"jax_ctc.{cls.__name__}",
        serialize_auxdata=lambda fields: json.dumps(fields, default=to_json).encode(),
        deserialize_auxdata=restore,
    )
    return cls


@exportable
class Hypotheses(NamedTuple):
    """Decoded label rows, with the timing and confidence of each token.

    `...` stands for the batch axes. The result of `beam_search` has one more axis after them, which
    lists each clip's hypotheses, best first. Past a row's length, integer fields hold -1 and
    confidences hold 0, so `labels` can be passed directly to `ctc_loss`, `forced_align` or
    `edit_distance`.

    Attributes:
        labels: `[..., T]` decoded tokens, without blanks.
        lengths: `[...]` number of tokens in each row.
        scores: `[...]` log-probability of each row.
        starts: `[..., T]` first frame of each token.
        ends: `[..., T]` frame after the last one of each token.
        confidences: `[..., T]` mean probability of each token's class over its frames.
    """

    labels: Array
    lengths: Array
    scores: Array
    starts: Array
    ends: Array
    confidences: Array


def labels_of(source: Any, batch_rank: int | None = None) -> Any:
    """Labels as they are, or those of a decoder's result.

    `batch_rank` is the number of batch axes of the logits or references that the labels go with. If
    the result has one more batch axis than that, it holds an n-best list for each clip, and only
    each list's best hypothesis is returned.
    """
    if not isinstance(source, Hypotheses):
        return source
    if batch_rank is None or batch_rank < 0 or source.labels.ndim != batch_rank + 2:
        return source.labels
    if batch_rank == 0 and not isinstance(source.scores, jax.core.Tracer):
        scores = np.asarray(source.scores)
        # An n-best list is sorted by score. Unsorted rows must be a batch of clips instead, so they
        # are returned whole, and the caller refuses their shape.
        if (scores[1:] > scores[:-1]).any():
            return source.labels
    return source.labels[..., 0, :]


@exportable
class Alignment(NamedTuple):
    """The result of `forced_align`: the most probable path that spells the given labels.

    `...` stands for the batch axes. Past a row's frames or labels, integer fields hold -1 and
    confidences hold 0.

    Attributes:
        path: `[..., T]` class emitted at each frame, blanks included.
        scores: `[...]` log-probability of each path.
        starts: `[..., U]` first frame of each label.
        ends: `[..., U]` frame after the last one of each label.
        confidences: `[..., U]` mean probability of each label's class over its frames.
    """

    path: Array
    scores: Array
    starts: Array
    ends: Array
    confidences: Array


@exportable
class Edits(NamedTuple):
    """The fewest edits that turn each reference into its hypothesis.

    Every field is an int32 array with the batch shape.

    Attributes:
        distance: Sum of the other three fields.
        substitutions: The number of reference tokens that the hypothesis replaces.
        insertions: The number of hypothesis tokens that the reference lacks.
        deletions: The number of reference tokens that the hypothesis lacks.
    """

    distance: Array
    substitutions: Array
    insertions: Array
    deletions: Array
