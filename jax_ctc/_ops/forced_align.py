"""Forced alignment: the most probable path through the frames that spells given labels."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._checks import Backend
from jax_ctc._guards import unguarded
from jax_ctc._ops.loss import Inputs, check_arguments
from jax_ctc._ops.loss_primitives import INPUTS
from jax_ctc._plain import forced_align as plain
from jax_ctc._plain.batch import real_dtype
from jax_ctc._plain.loss import LossOptions
from jax_ctc._results import Alignment, Hypotheses
from jax_ctc._xla import (
    CLIP,
    KERNEL,
    PLAIN,
    ROW,
    Operands,
    Operation,
    Result,
    Signature,
    map_shared_logits,
)


@unguarded
def forced_align(
    logits: ArrayLike,
    labels: ArrayLike | Hypotheses,
    logit_lengths: ArrayLike | None = None,
    label_lengths: ArrayLike | None = None,
    *,
    blank_id: int = 0,
    normalize: bool = True,
    merge_repeated: bool = True,
    backend: Backend = "auto",
) -> Alignment:
    """Finds the most probable alignment of each row's labels to its frames.

    This is the Viterbi algorithm on the lattice of `ctc_loss`, with no pruning. Logits are rounded
    to multiples of 2^-28 and then summed exactly, so every backend finds the same path. Among
    equally probable paths, the result is the one on which every label starts and ends earliest. See
    docs/alignment.md.

    A row with no alignment gets a score of `-inf`. A row with NaN or `+inf` in an unpadded frame
    gets a score of NaN. In both cases the row's `path`, `starts` and `ends` are all -1, and other
    rows are unaffected. Scores and confidences are differentiable, with the path held fixed.

    Args:
        logits: `[..., T, V]` scores in float16, bfloat16, float32 or float64. Batch axes of size 1
            broadcast without a copy, so `logits[:, None]` aligns an n-best list.
        labels: `[..., U]` classes, none of them the blank.
        logit_lengths: `[...]` frames in each row of `logits`. None means all of them.
        label_lengths: `[...]` labels in each row. None drops trailing negative entries, such as -1
            or -100; any other padding needs lengths.
        blank_id: The blank's class. A negative one counts from the end.
        normalize: Whether to apply log-softmax. It changes scores and confidences, not the path.
        merge_repeated: Whether a label may last several frames. If not, each takes exactly one.
        backend: `"native"` runs the C++ or CUDA kernels, and raises an error if the device has
            none. `"jax"` runs plain JAX, which works on any device. `"auto"` uses the kernels if
            the device has them, and plain JAX otherwise.

    Returns:
        An `Alignment`: the class of each frame, the path's log-probability, and each label's frames
        and confidence. `Vocabulary.words` turns it into word timestamps.

    Raises:
        TypeError: If a dtype is wrong, or a mask is passed as lengths.
        ValueError: If shapes do not match, or a concrete label or length is out of range. Under
            `jit`, such a value gives its row a NaN score instead, and `debug_checks` can report it.

    Example:
        >>> import jax.numpy as jnp
        >>> probabilities = jnp.array([[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.3, 0.6, 0.1],
        ...                            [0.5, 0.1, 0.4], [0.9, 0.05, 0.05]])
        >>> alignment = forced_align(jnp.log(probabilities), jnp.array([1, 2]))
        >>> print(alignment.path, alignment.starts, alignment.ends)
        [0 1 1 2 0] [1 3] [3 4]
        >>> [round(confidence, 2) for confidence in alignment.confidences.tolist()]
        [0.7, 0.4]
    """
    inputs, options = check_arguments(
        logits, labels, logit_lengths, label_lengths, blank_id, normalize, merge_repeated
    )
    logits, logit_lengths, _, _ = inputs
    _checks.refuse_probabilities(logits, logit_lengths)
    return _align(inputs, options, _checks.check_backend(backend))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _align(inputs: Inputs, options: LossOptions, backend: str) -> Alignment:
    run = functools.partial(_operation, options=options, backend=backend)
    return Alignment(*map_shared_logits(run, *inputs))


def _results(_: LossOptions, clip: Operands) -> list[Result]:
    """The fields of `Alignment`."""
    frames, width, real = clip.logits.shape[0], clip.labels.shape[-1], real_dtype(clip.logits.dtype)
    spans = [Result(ROW, (width,), dtype) for dtype in (jnp.int32, jnp.int32, real)]
    return [Result(ROW, (frames,), jnp.int32), Result(ROW, (), real), *spans]


def _differentiable_results(options: LossOptions, clip: Operands) -> list[Result]:
    _, scores, _, _, confidences = _results(options, clip)
    return [scores, confidences]


_operation = Operation(
    "forced_align",
    Signature(INPUTS, _results, rows_from="label_lengths"),
    platforms={"cpu": KERNEL, "cuda": KERNEL, "other": PLAIN},
    plain=plain.align,
)
_RESCORING = Signature(
    {"logits": CLIP, "logit_lengths": CLIP, "labels": ROW, "path": ROW, "scores": ROW},
    _differentiable_results,
    rows_from="scores",
)


def _align_jvp(inputs: Any, directions: Any, *, options: LossOptions, backend: str) -> Any:
    result = Alignment(*_operation(*inputs, options=options, backend=backend))
    logits, logit_lengths, labels, _ = inputs
    direction, *_ = directions

    def rescore(logits: jax.Array) -> list[jax.Array]:
        operands = logits, logit_lengths, labels, result.path, result.scores
        return _RESCORING.map_clips(plain.rescore, *operands, options=options)

    _, (scores, confidences) = jax.jvp(rescore, (logits,), (ad.instantiate_zeros(direction),))
    fixed = jax.tree.map(lambda x: ad.Zero(jax.typeof(x).to_tangent_aval()), result)
    return list(result), list(fixed._replace(scores=scores, confidences=confidences))


ad.primitive_jvps[_operation.primitive] = _align_jvp
