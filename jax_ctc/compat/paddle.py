"""PaddlePaddle's CTC and sequence operators, on padded or packed batches."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._guards import unguarded
from jax_ctc._ops import loss as _loss
from jax_ctc._ops import sequence_conv as _sequence_conv
from jax_ctc._ops.sequence_conv import Window
from jax_ctc._plain.batch import is_valid_length
from jax_ctc._plain.loss import LossOptions
from jax_ctc._plain.path import collapse_path
from jax_ctc.compat import _arguments, _lod, _ragged
from jax_ctc.compat._arguments import INVALID_LENGTH
from jax_ctc.compat._lod import LoDTensor, Rows
from jax_ctc.compat._reduction import REDUCTIONS, reduced_loss

__all__ = ["CTCLoss", "LoDTensor", "ctc_align", "ctc_loss", "sequence_conv", "warpctc"]


@unguarded
def ctc_loss(
    log_probs: ArrayLike,
    labels: ArrayLike,
    input_lengths: ArrayLike,
    label_lengths: ArrayLike,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
) -> Array:
    """The CTC loss, as `paddle.nn.functional.ctc_loss` gives it.

    Args:
        log_probs: `[T, B, V]` logits, despite the name. Log-softmax is applied.
        labels: `[B, U]` classes.
        input_lengths: `[B]` frames in each row.
        label_lengths: `[B]` labels in each row.
        blank: The blank's class.
        reduction: `"none"`, `"sum"`, or `"mean"`, which first divides each loss by its number of
            labels, or by 1 if it has none.
        norm_by_times: Whether to divide each row's gradient, but not its loss, by its frames.
        zero_infinity: Has no effect, since a row with too few frames already has loss 0.

    Returns:
        A scalar, or with `reduction="none"` a loss for each row.

    Example:
        >>> print(f"{ctc_loss(jnp.zeros((4, 2, 3)), [[1, 2], [2, 0]], [4, 2], [2, 1]):.3f}")
        0.971
    """
    reduction = _arguments.one_of(reduction, "reduction", *REDUCTIONS)
    checked = _check_padded_loss(log_probs, labels, input_lengths, label_lengths, blank)
    norm_by_times = _checks.check_flag(norm_by_times, "norm_by_times")
    return reduced_loss(
        *checked, zero_infinity=True, reduction=reduction, norm_by_times=norm_by_times
    )


@dataclass(frozen=True)
class CTCLoss:
    """`ctc_loss` with its options bound, as `paddle.nn.CTCLoss` is.

    Example:
        >>> print(f"{CTCLoss()(jnp.zeros((4, 2, 3)), [[1, 2], [2, 0]], [4, 2], [2, 1]):.3f}")
        0.971
    """

    blank: int = 0
    reduction: str = "mean"
    zero_infinity: bool = False

    def __call__(
        self,
        log_probs: ArrayLike,
        labels: ArrayLike,
        input_lengths: ArrayLike,
        label_lengths: ArrayLike,
        norm_by_times: bool = False,
    ) -> Array:
        batch = log_probs, labels, input_lengths, label_lengths
        return ctc_loss(*batch, self.blank, self.reduction, norm_by_times, self.zero_infinity)


@unguarded
def warpctc(
    input: ArrayLike | LoDTensor,
    label: ArrayLike | LoDTensor,
    blank: int = 0,
    norm_by_times: bool = False,
    input_length: ArrayLike | None = None,
    label_length: ArrayLike | None = None,
    *,
    max_input_length: int | None = None,
    max_label_length: int | None = None,
) -> Array:
    """The CTC loss of each row, as Paddle's `warpctc` gives it.

    Args:
        input: `[T, B, V]` logits, or a `LoDTensor` of `[N, V]`.
        label: `[B, U]` classes, or a `LoDTensor` of `[N, 1]`.
        blank: The blank's class.
        norm_by_times: Whether to divide each row's gradient, but not its loss, by its frames.
        input_length: `[B]` frames in each row of a padded `input`.
        label_length: `[B]` labels in each row of a padded `label`.
        max_input_length: The most frames in any row of a packed `input`, which also limits its
            labels. It is static under `jit`, and only saves memory. A longer row raises an error,
            or under `jit` gets a NaN loss.
        max_label_length: The same for the labels in any row of a packed `label`. It saves more
            memory than `max_input_length`. With traced offsets and neither bound, each row gets
            room for the labels of the whole batch.

    Returns:
        `[B, 1]` losses. A row with too few frames has loss 0 and a zero gradient.

    Example:
        >>> logits = LoDTensor(jnp.zeros((6, 3)), [0, 4, 6])
        >>> losses = warpctc(logits, LoDTensor([[1], [2], [2]], [0, 2, 3]))
        >>> print(jnp.array_str(losses, precision=3))
        [[1.686]
         [1.099]]
    """
    norm_by_times = _checks.check_flag(norm_by_times, "norm_by_times")
    if _is_packed(input, "input", input_length, "input_length"):
        bounds = max_input_length, max_label_length
        packed = _check_packed_loss(input, label, label_length, blank, *bounds)
        return _lod.packed_losses(*packed, norm_by_times)
    checked = _check_padded_loss(input, label, input_length, label_length, blank, max_label_length)
    return reduced_loss(
        *checked, zero_infinity=True, reduction="column", norm_by_times=norm_by_times
    )


@unguarded
def sequence_conv(
    x: LoDTensor,
    padding_data: ArrayLike | None,
    filter: ArrayLike,
    context_length: int,
    padding_trainable: bool = False,
    context_start: int = 0,
    context_stride: int = 1,
) -> LoDTensor:
    """A context window over packed rows, as Paddle's `sequence_conv` operator gives it.

    Args:
        x: A `LoDTensor` of `[N, D]` frames. Its offsets may be traced.
        padding_data: The `pad_values` of `jax_ctc.sequence_conv`, or None.
        filter: `[context_length * D, M]` weights. Row `k * D + d` multiplies feature `d` of the
            window's frame `k`.
        context_length: Frames in the window.
        padding_trainable: Whether to pad each row with `padding_data` instead of zeros.
        context_start: The offset of the window's first frame from the output frame.
        context_stride: Must be 1, as in Paddle. `jax_ctc.sequence_conv` takes any stride.

    Returns:
        A `LoDTensor` of `[N, M]` with the same offsets. Under `jit`, invalid offsets make all of it
        NaN.

    Example:
        >>> x = LoDTensor(jnp.array([[1.0], [2.0], [3.0], [4.0], [5.0]]), [0, 3, 5])
        >>> print(sequence_conv(x, None, jnp.ones((3, 1)), 3, context_start=-1).data.T)
        [[3. 6. 5. 9. 9.]]
    """
    if not isinstance(x, LoDTensor):
        raise TypeError("`x` must be a `LoDTensor`. For padded rows, use `jax_ctc.sequence_conv`.")
    window = Window(
        _checks.check_integer(context_length, "context_length"),
        _checks.check_integer(context_start, "context_start"),
        _checks.check_integer(context_stride, "context_stride"),
    )
    if window.stride != 1:
        raise ValueError(
            f"`context_stride` is {window.stride}, but must be 1, as in Paddle. "
            "`jax_ctc.sequence_conv` takes any stride."
        )
    frames = _arguments.floats(x.data, "x.data", "N, D")
    weights = _arguments.floats(filter, "filter", "context_length * D, M")
    features = frames.shape[1]
    if window.size < 1 or weights.shape[0] != window.size * features:
        raise ValueError(
            f"`filter` has {weights.shape[0]} rows, but needs `context_length` ({window.size}, "
            f"and at least 1) times the {features} features of `x`."
        )
    pad_values = None
    if _checks.check_flag(padding_trainable, "padding_trainable"):
        if padding_data is None:
            raise ValueError("`padding_trainable` needs `padding_data`.")
        pad_values = _sequence_conv.check_pad_values(padding_data, "padding_data", window, features)
    offsets, lengths = _lod.read_offsets(x.offsets, "x", frames.shape[0])
    outputs = _convolve_packed(frames, offsets, lengths, weights, pad_values, window)
    return LoDTensor(outputs, x.offsets)


@unguarded
def ctc_align(
    input: ArrayLike | LoDTensor,
    input_length: ArrayLike | None = None,
    blank: int = 0,
    merge_repeated: bool = True,
    padding_value: int = 0,
) -> tuple[Any, Any]:
    """Merges the repeats of integer paths and drops their blanks, as Paddle's `ctc_align` does.

    This is the second half of greedy decoding, and not forced alignment. Negative entries, such as
    the padding of `Alignment.path`, are dropped too.

    Args:
        input: `[B, T]` classes, or a `LoDTensor` of `[N, 1]`.
        input_length: `[B]` or `[B, 1]` frames in each row of a padded `input`.
        blank: The class to drop.
        merge_repeated: Whether to merge equal classes on adjacent frames.
        padding_value: The value that pads each row after its tokens.

    Returns:
        `(tokens, lengths)`. The tokens are padded or packed, as `input` is. The lengths are
        `[B, 1]`, and under `jit` they are -1 for a row whose length or offset is invalid.

        Outside `jit`, packed data holds just the tokens, or `[[-1]]` if there are none. Under
        `jit`, it has the size of the input, and is padded at its end.

    Example:
        >>> tokens, lengths = ctc_align([[1, 1, 0, 1], [0, 2, 2, 3]], [4, 3])
        >>> print(tokens.tolist(), lengths.tolist())
        [[1, 1, 0, 0], [2, 0, 0, 0]] [[2], [1]]
    """
    blank = _checks.check_integer(blank, "blank")
    merge_repeated = _checks.check_flag(merge_repeated, "merge_repeated")
    padding = int(np.int32(_checks.check_integer(padding_value, "padding_value")))
    if not _is_packed(input, "input", input_length, "input_length"):
        paths = _arguments.integers(input, "input", "B, T")
        lengths = _read_input_lengths(input_length, *paths.shape)
        return _align_padded(paths, lengths, blank, merge_repeated, padding)
    packed = _packed_integers(input, "input")
    tokens, offsets, counts = _align_packed(*packed, blank, merge_repeated, padding)
    if _checks.is_concrete(offsets):
        tokens, offsets = np.asarray(tokens), np.asarray(offsets)
        tokens = tokens[: offsets[-1]] if offsets[-1] else np.array([[-1]], tokens.dtype)
    return LoDTensor(tokens, offsets), counts


def _check_padded_loss(
    input: Any,
    label: Any,
    input_length: Any,
    label_length: Any,
    blank: int,
    max_label_length: int | None = None,
) -> tuple[_loss.Inputs, LossOptions]:
    logits = _arguments.floats(input, "input", "T, B, V")
    frames, batch, _ = logits.shape
    lengths = _read_input_lengths(input_length, batch, frames)
    labels, label_lengths = _pad_labels(label, label_length, batch, frames, max_label_length)
    return _loss.check_arguments(logits, labels, lengths, label_lengths, blank, time_major=True)


def _check_packed_loss(
    input: Any,
    label: Any,
    label_length: Any,
    blank: int,
    max_input_length: int | None,
    max_label_length: int | None,
) -> tuple[Rows, Rows, LossOptions]:
    logits = _arguments.floats(input.data, "input.data", "N, V")
    size, classes = logits.shape
    options = _loss.loss_options(classes, blank, normalize=True, merge_repeated=True)
    offsets, lengths = _lod.read_offsets(input.offsets, "input", size)
    longest, lengths = _ragged.fit_width(lengths, max_input_length, "max_input_length")
    longest = size if longest is None else longest

    # The labels are padded for the checks. Packed ones then reach the loss as they came.
    padded = _pad_labels(label, label_length, lengths.size, longest, max_label_length)
    labels, counts = _checks.check_labels(
        *padded, (lengths.size, longest, classes), options.blank_id
    )
    rows, width = labels.shape
    if isinstance(label, LoDTensor):
        flat, label_offsets, _ = _packed_integers(label, "label")
        label_starts = label_offsets[:-1]
    else:
        flat, label_starts = labels.reshape(rows * width), jnp.arange(rows, dtype=jnp.int32) * width
    if not jax.export.is_symbolic_dim(width):
        options = options._replace(max_label_length=width)
    return Rows(logits, offsets[:-1], lengths), Rows(flat, label_starts, counts), options


def _pad_labels(
    label: Any, label_length: Any, rows: int, frames: int, max_label_length: int | None
) -> tuple[Array, Array]:
    if _is_packed(label, "label", label_length, "label_length"):
        flat, offsets, lengths = _packed_integers(label, "label")
        labels, lengths = _ragged.pad_labels(flat, offsets[:-1], lengths, frames, max_label_length)
    else:
        labels = _arguments.integers(label, "label", "B, U")
        lengths = _arguments.column(label_length, "label_length")
    _arguments.same_rows(labels, "label", rows, "input")
    return labels, lengths


def _is_packed(batch: Any, name: str, lengths: Any, lengths_name: str) -> bool:
    if isinstance(batch, LoDTensor) != (lengths is None):
        raise TypeError(f"`{name}` must be a `LoDTensor` alone, or an array with `{lengths_name}`.")
    return lengths is None


def _read_input_lengths(input_length: Any, rows: int, frames: int) -> Array:
    lengths = _arguments.column(input_length, "input_length")
    return _arguments.lengths(lengths, "input_length", "input", rows, frames)


def _packed_integers(packed: Any, name: str) -> tuple[Array, Array, Array]:
    data_name = f"{name}.data"
    flat = _arguments.integers(_arguments.column(packed.data, data_name), data_name, "N")
    return flat, *_lod.read_offsets(packed.offsets, name, flat.size)


@functools.partial(jax.jit, static_argnames="window")
def _convolve_packed(
    frames: Array,
    offsets: Array,
    lengths: Array,
    weights: Array,
    pad_values: Array | None,
    window: Window,
) -> Array:
    gap = window.before + window.after
    frames = frames.astype(jnp.result_type(*jax.tree.leaves((frames, pad_values))))
    sources, places, starts = _lod.spread(frames.shape[0], offsets, gap)
    joined = _ragged.move_frames(frames, sources, places)
    if pad_values is not None:
        # The gap before a row holds the last row's trailing padding, then this row's leading.
        gaps = starts[:, None] + jnp.arange(-gap, 0)
        between = jnp.roll(pad_values, -window.before, axis=0).astype(joined.dtype)
        joined = joined.at[gaps].set(between, unique_indices=True)
    kernel = weights.reshape(window.size, frames.shape[1], weights.shape[1])
    outputs, _ = _sequence_conv.sequence_conv(joined, kernel, context_start=window.start)
    outputs = _ragged.move_frames(outputs, places, sources)
    return jnp.where(jnp.any(lengths < 0), jnp.nan, outputs)


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _align_padded(
    paths: Array, lengths: Array, blank: int, merge_repeated: bool, padding: int
) -> tuple[Array, Array]:
    frames = paths.shape[1]
    is_valid = is_valid_length(lengths, frames)[:, None]
    paths = jnp.where(is_valid & (jnp.arange(frames) < lengths[:, None]), paths, -1)
    unscored = jnp.zeros_like(paths, jnp.float32)
    tokens = collapse_path(paths, unscored, blank_id=blank, merge_repeated=merge_repeated)
    labels = jnp.where(tokens.labels >= 0, tokens.labels, padding)
    return labels, jnp.where(is_valid, tokens.lengths[:, None], INVALID_LENGTH)


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
def _align_packed(
    paths: Array, offsets: Array, lengths: Array, blank: int, merge_repeated: bool, padding: int
) -> tuple[Array, Array, Array]:
    sources, _, starts = _lod.spread(paths.size, jnp.where(jnp.any(lengths < 0), 0, offsets), 1)
    joined = jnp.append(paths, -1)[sources]
    tokens = collapse_path(
        joined, jnp.zeros_like(joined, jnp.float32), blank_id=blank, merge_repeated=merge_repeated
    )
    is_token = tokens.labels >= 0
    offsets = _ragged.count_below(jnp.where(is_token, tokens.starts, joined.size), starts)
    labels = jnp.where(is_token, tokens.labels, padding)[: paths.size, None]
    return labels, offsets, jnp.where(lengths < 0, INVALID_LENGTH, jnp.diff(offsets))[:, None]
