"""The CTC loss, and the posteriors that are its gradient."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._checks import Backend
from jax_ctc._guards import unguarded
from jax_ctc._ops import loss_primitives
from jax_ctc._ops.delay_penalty import check_delay_penalty, penalty_of_each_row
from jax_ctc._plain.loss import LossOptions
from jax_ctc._results import Hypotheses, labels_of
from jax_ctc._xla import map_shared_logits

Inputs = tuple[Array, Array, Array, Array]  # logits, logit_lengths, labels, label_lengths


@unguarded
def ctc_loss(
    logits: ArrayLike,
    labels: ArrayLike | Hypotheses,
    logit_lengths: ArrayLike | None = None,
    label_lengths: ArrayLike | None = None,
    *,
    blank_id: int = 0,
    normalize: bool = True,
    merge_repeated: bool = True,
    zero_infinity: bool = False,
    delay_penalty: ArrayLike = 0.0,
    backend: Backend = "auto",
) -> Array:
    """The connectionist temporal classification loss of each row (Graves et al., 2006).

    The loss is `-log p(labels | logits)`, where the probability is summed over every alignment of
    the labels to the frames. See docs/loss.md for recipes, and docs/behaviour.md for edge cases.

    Padding has no effect and gets a zero gradient. A row with no valid alignment, such as one with
    more labels than frames, has loss `+inf` and a zero gradient. NaN or `+inf` in an unpadded frame
    makes the row's loss NaN. That row's gradient is then NaN too, unless you mask its loss out, for
    example with `jnp.where`.

    Args:
        logits: `[..., T, V]` scores in float16, bfloat16, float32 or float64. Batch axes of size 1
            broadcast without a copy, so `logits[:, None]` scores an n-best list.
        labels: `[..., U]` classes, none of them the blank. It may also be a decoder's `Hypotheses`.
            Only each clip's best hypothesis is then scored, unless you pass `logits[:, None]`.
        logit_lengths: `[...]` frames in each row of `logits`. None means all of them.
        label_lengths: `[...]` labels in each row. None drops trailing negative entries, such as -1
            or -100; any other padding needs lengths.
        blank_id: The blank's class. A negative one counts from the end.
        normalize: Whether to apply log-softmax to the logits. If False, they are used as given, and
            the gradient is minus `ctc_posteriors`.
        merge_repeated: Whether a label may last several frames. If not, each takes exactly one.
        zero_infinity: Whether a row with no alignment has loss 0 instead of `+inf`.
        delay_penalty: Trains a streaming model to emit labels sooner (Yao et al., 2023). For each
            label that starts at frame `t`, an alignment's log-probability gains
            `delay_penalty * ((logit_length - 1) / 2 - t)`, so the loss can be negative. Pass one
            number, or one for each row. It may be traced, but not differentiated.
            `abs(delay_penalty) * logit_length * label_length` must stay under about 1e6.
        backend: `"native"` runs the C++ or CUDA kernels, and raises an error if the device has
            none. `"jax"` runs plain JAX, which works on any device and supports `jax.jvp`. `"auto"`
            uses the kernels if the device has them, and plain JAX otherwise.

    Returns:
        `[...]` losses in float32, or in float64 for float64 logits.

    Raises:
        TypeError: If a dtype is wrong, or a mask is passed as lengths.
        ValueError: If shapes do not match, or a concrete label, length or penalty is out of range.
            Under `jit`, such a value gives its row a NaN loss instead, and `debug_checks` can
            report it.

    Example:
        >>> import jax.numpy as jnp
        >>> logits = jnp.zeros((2, 4, 3))  # Two clips of four frames; the blank and two classes.
        >>> labels = jnp.array([[1, 2], [2, -1]])
        >>> with jnp.printoptions(precision=3):
        ...     print(ctc_loss(logits, labels, logit_lengths=jnp.array([4, 2])))
        [1.686 1.099]
    """
    inputs, options = check_arguments(
        logits, labels, logit_lengths, label_lengths, blank_id, normalize, merge_repeated
    )
    _checks.refuse_probabilities_for_loss(*inputs[:2])
    zero_infinity = _checks.check_flag(zero_infinity, "zero_infinity")
    penalty = check_delay_penalty(delay_penalty, inputs[1], inputs[3])
    return checked_losses(inputs, options, zero_infinity, _checks.check_backend(backend), penalty)


@unguarded
def ctc_posteriors(
    logits: ArrayLike,
    labels: ArrayLike | Hypotheses,
    logit_lengths: ArrayLike | None = None,
    label_lengths: ArrayLike | None = None,
    *,
    blank_id: int = 0,
    normalize: bool = True,
    merge_repeated: bool = True,
    delay_penalty: ArrayLike = 0.0,
    backend: Backend = "auto",
) -> Array:
    """The probability that each frame emits each class, given the labels.

    The arguments are those of `ctc_loss`. The result is differentiable.

    Returns:
        `[..., T, V]` probabilities in the logits' dtype. They sum to 1 on each unpadded frame. They
        are 0 on padding and in rows with no alignment, and NaN in rows whose loss is NaN.

    Example:
        >>> import jax.numpy as jnp
        >>> with jnp.printoptions(precision=2):
        ...     print(ctc_posteriors(jnp.zeros((2, 3)), jnp.array([2])))
        [[0.33 0.   0.67]
         [0.33 0.   0.67]]
    """
    inputs, options = check_arguments(
        logits, labels, logit_lengths, label_lengths, blank_id, normalize, merge_repeated
    )
    _checks.refuse_probabilities_for_loss(*inputs[:2])
    penalty = check_delay_penalty(delay_penalty, inputs[1], inputs[3])
    return _posteriors(inputs, options, _checks.check_backend(backend), penalty)


def loss_options(
    classes: int, blank_id: int, normalize: bool, merge_repeated: bool, time_major: bool = False
) -> LossOptions:
    return LossOptions(
        _checks.check_blank(blank_id, classes),
        _checks.check_flag(normalize, "normalize"),
        _checks.check_flag(merge_repeated, "merge_repeated"),
        time_major,
    )


def check_arguments(
    logits: ArrayLike,
    labels: ArrayLike | Hypotheses,
    logit_lengths: ArrayLike | None,
    label_lengths: ArrayLike | None,
    blank_id: int,
    normalize: bool = True,
    merge_repeated: bool = True,
    time_major: bool = False,
) -> tuple[Inputs, LossOptions]:
    """Checks the arguments of `ctc_loss`. Time-major logits are `[T, ..., V]`."""
    logits = _checks.check_floats(logits, "logits", "T, V")
    shape = logits.shape
    if time_major:
        shape = (*shape[1:-1], shape[0], shape[-1])
    options = loss_options(shape[-1], blank_id, normalize, merge_repeated, time_major)
    logit_lengths = _checks.check_frame_lengths(logit_lengths, "logit_lengths", "logits", shape)
    labels, label_lengths = _checks.check_labels(
        labels_of(labels, len(shape) - 2), label_lengths, shape, options.blank_id
    )
    return (logits, logit_lengths, labels, label_lengths), options


@functools.partial(jax.jit, static_argnames=("options", "zero_infinity", "backend"))
def checked_losses(
    inputs: Inputs,
    options: LossOptions,
    zero_infinity: bool = False,
    backend: str = "auto",
    delay_penalty: Array | None = None,
) -> Array:
    """`ctc_loss` once its arguments have been checked."""
    options = options._replace(has_delay_penalty=delay_penalty is not None)
    run = functools.partial(loss_primitives.PADDED.loss, options=options, backend=backend)
    run = functools.partial(map_shared_logits, run)
    run_on_logits = _from_time_major(run) if options.time_major else run
    (losses,) = run_on_logits(*inputs, penalty_of_each_row(delay_penalty, inputs[0], inputs[3]))
    return jnp.where(losses == jnp.inf, 0, losses) if zero_infinity else losses


def _from_time_major(function: Callable[..., Any]) -> Callable[..., Any]:
    """Transposes anew in the backward pass. That is free, and saving the result would be a copy."""
    return jax.checkpoint(
        lambda logits, *rest: function(jnp.moveaxis(logits, 0, -2), *rest),
        policy=lambda primitive, *_, **__: primitive is not lax.transpose_p,
        prevent_cse=False,
    )


@functools.partial(jax.jit, static_argnums=(1, 2))
def _posteriors(
    inputs: Inputs, options: LossOptions, backend: str, delay_penalty: Array | None
) -> Array:
    options = options._replace(has_delay_penalty=delay_penalty is not None)
    run = functools.partial(loss_primitives.PADDED.posteriors, options=options, backend=backend)
    return map_shared_logits(run, *inputs, penalty_of_each_row(delay_penalty, inputs[0], inputs[3]))
