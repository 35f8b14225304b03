"""Best-path decoding."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._checks import Backend
from jax_ctc._guards import unguarded
from jax_ctc._plain import greedy_decode as plain
from jax_ctc._plain.batch import real_dtype
from jax_ctc._plain.greedy_decode import GreedyOptions
from jax_ctc._results import Hypotheses
from jax_ctc._xla import CLIP, KERNEL, PLAIN, Operands, Operation, Result, Signature


@unguarded
def greedy_decode(
    logits: ArrayLike,
    logit_lengths: ArrayLike | None = None,
    *,
    blank_id: int = 0,
    merge_repeated: bool = True,
    backend: Backend = "auto",
) -> Hypotheses:
    """Takes each frame's best class, merges repeats and drops blanks.

    Ties go to the lowest class. Padding has no effect. A row has no tokens and a NaN score if an
    unpadded frame holds NaN or `+inf`, or is all `-inf`. No gradient flows through the result, so
    it can be computed inside a differentiated function.

    Args:
        logits: `[..., T, V]` scores in float16, bfloat16, float32 or float64. Log-softmax is
            applied, so log-probabilities give the same result.
        logit_lengths: `[...]` frames in each row of `logits`. None means all of them.
        blank_id: The blank's class. A negative one counts from the end.
        merge_repeated: Whether a token may last several frames. If not, every frame that is not
            blank is a token.
        backend: `"native"` runs the C++ or CUDA kernels, and raises an error if the device has
            none. `"jax"` runs plain JAX, which works on any device. `"auto"` uses the kernels if
            the device has them, and plain JAX otherwise.

    Returns:
        `Hypotheses` with each row's tokens, padded to T. A score is the log-probability of the best
        path alone, and not the sum over all paths that spell the same tokens.

    Raises:
        TypeError: If a dtype is wrong, or a mask is passed as lengths.
        ValueError: If shapes do not match, or a concrete length is out of range. Under `jit`, such
            a length gives its row no tokens and a NaN score instead, and `debug_checks` can report
            it.

    Example:
        >>> import jax
        >>> best = greedy_decode(5 * jax.nn.one_hot([2, 2, 0, 2, 1], 3))
        >>> print(best.labels, best.starts, best.ends)
        [ 2  2  1 -1 -1] [ 0  3  4 -1 -1] [ 2  4  5 -1 -1]
    """
    logits, logit_lengths, blank = _checks.check_logits(logits, logit_lengths, blank_id)
    options = GreedyOptions(blank, _checks.check_flag(merge_repeated, "merge_repeated"))
    return decode(logits, logit_lengths, options, _checks.check_backend(backend))


def _hypotheses(_: GreedyOptions, clip: Operands) -> list[Result]:
    real, per_frame = real_dtype(clip.logits.dtype), clip.logits.shape[:1]
    tokens = Result(CLIP, per_frame, jnp.int32)
    count, score = Result(CLIP, (), jnp.int32), Result(CLIP, (), real)
    return [tokens, count, score, tokens, tokens, Result(CLIP, per_frame, real)]


_operation = Operation(
    "greedy_decode",
    Signature({"logits": CLIP, "logit_lengths": CLIP}, _hypotheses),
    platforms={"cpu": KERNEL, "cuda": KERNEL, "other": PLAIN},
    plain=plain.decode,
)


@functools.partial(jax.jit, static_argnames=("options", "backend"))
def decode(
    logits: Array, lengths: Array, options: GreedyOptions, backend: str = "auto"
) -> Hypotheses:
    """`greedy_decode` on checked arguments. Time-major logits are read where they lie."""
    logits = lax.stop_gradient(jnp.moveaxis(logits, 0, -2) if options.time_major else logits)
    return Hypotheses(*_operation(logits, lengths, options=options, backend=backend))


def greedy_decode_on_host(logits: np.ndarray, blank_id: int) -> Any:
    """One clip's `Hypotheses`, in NumPy."""
    options = GreedyOptions(blank_id, merge_repeated=True)
    return Hypotheses._make(_operation.on_host(logits, np.int32(len(logits)), options=options))
