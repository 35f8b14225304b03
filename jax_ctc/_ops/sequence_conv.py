"""Convolution over rows of different lengths, each padded at its own two ends."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._checks import Backend
from jax_ctc._guards import unguarded
from jax_ctc._plain.batch import is_valid_length, nan_derivatives
from jax_ctc._xla.sharding import automatically_sharded, merge_specs, mesh_of


class Window(NamedTuple):
    """Output `t` reads `size` frames from frame `t * stride + start` on."""

    size: int
    start: int
    stride: int

    @property
    def before(self) -> int:
        """How far windows reach before a row's first frame."""
        return max(0, -self.start)

    @property
    def after(self) -> int:
        """How far windows reach past a row's last frame, at stride 1."""
        return max(0, self.start + self.size - 1)


@unguarded
def sequence_conv(
    inputs: ArrayLike,
    kernel: ArrayLike,
    lengths: ArrayLike | None = None,
    *,
    context_start: int | None = None,
    context_stride: int = 1,
    pad_values: ArrayLike | None = None,
    backend: Backend = "auto",
) -> tuple[Array, Array]:
    """A 1-D convolution that gives each padded row the result that it would have unpadded.

    Output `t` is the sum over `k` of `inputs[t * context_stride + context_start + k] @ kernel[k]`.
    Where the window reaches before a row's start or past its length, it reads zeros, or
    `pad_values` if they are given. The padding in `inputs` has no effect, even if it is NaN, and
    gets a zero gradient. The result is differentiable in `inputs`, `kernel` and `pad_values`.

    Args:
        inputs: `[..., T, D]` frames of floats.
        kernel: `[K, D, M]` weights.
        lengths: `[...]` frames in each row. None means all of them.
        context_start: The offset of the window's first frame from the output frame. The default,
            `-(K // 2)`, centres the window. `1 - K` makes it causal, and 0 makes it look only
            ahead.
        context_stride: Frames from one window to the next.
        pad_values: `[before + after, D]` frames to use in place of zeros. The first
            `before = max(0, -context_start)` of them go before every row, and the last
            `after = max(0, context_start + K - 1)` go after it.
        backend: Every choice runs XLA's convolution, which is each device's native kernel.

    Returns:
        `(outputs, output_lengths)`. The outputs are `[..., ceil(T / context_stride), M]`, in the
        arguments' promoted dtype, and are 0 past their lengths. The lengths are `[...]`, and equal
        `ceil(lengths / context_stride)`.

    Raises:
        TypeError: If a dtype is wrong, or a mask is passed as lengths.
        ValueError: If shapes do not match, or a concrete length is out of range. Under `jit`, such
            a length gives its row NaN outputs and length -1 instead, and `debug_checks` can report
            it.

    Example:
        >>> import jax.numpy as jnp
        >>> inputs = jnp.array([[1.0, 2.0, 3.0, 4.0], [1.0, 2.0, jnp.nan, jnp.nan]])[..., None]
        >>> outputs, lengths = sequence_conv(inputs, jnp.ones((3, 1, 1)), [4, 2])
        >>> print(outputs[..., 0])
        [[3. 6. 9. 7.]
         [3. 3. 0. 0.]]
    """
    _checks.check_backend(backend)
    inputs = _checks.check_floats(inputs, "inputs", "T, D")
    kernel = _checks.check_floats(kernel, "kernel", "K, D, M")
    features = inputs.shape[-1]
    if kernel.ndim != 3 or kernel.shape[0] == 0 or kernel.shape[1] != features:
        raise ValueError(
            f"`kernel` has shape {list(kernel.shape)}, but must be [K, {features}, M] with K at "
            f"least 1, since `inputs` has {features} features. An [M, D, K] one needs `kernel.T`."
        )
    size = kernel.shape[0]
    window = Window(
        size,
        _checks.check_integer(
            -(size // 2) if context_start is None else context_start, "context_start"
        ),
        _checks.check_integer(context_stride, "context_stride"),
    )
    if window.stride < 1:
        raise ValueError(f"`context_stride` is {window.stride}, but must be at least 1.")
    if pad_values is not None:
        pad_values = check_pad_values(pad_values, "pad_values", window, features)
    if lengths is not None:
        lengths = _checks.check_frame_lengths(lengths, "lengths", "inputs", inputs.shape)
    return _convolve(inputs, kernel, lengths, pad_values, window)


def check_pad_values(values: ArrayLike, name: str, window: Window, features: int) -> Array:
    checked = _checks.check_floats(values, name, "P, D")
    if checked.shape != (window.before + window.after, features):
        raise ValueError(
            f"`{name}` has shape {list(checked.shape)}, but must be "
            f"[{window.before + window.after}, {features}]: the window reaches {window.before} "
            f"frames before a row and {window.after} after it."
        )
    return checked


@functools.partial(jax.jit, static_argnames="window")
def _convolve(
    inputs: Array, kernel: Array, lengths: Array | None, pad_values: Array | None, window: Window
) -> tuple[Array, Array]:
    run: Callable[..., Any] = functools.partial(_convolve_row, window=window)
    for _ in inputs.shape[:-2]:
        run = jax.vmap(run, (0, None, 0, None))
    rows = [jax.typeof(x) for x in jax.tree.leaves((inputs, lengths))]
    if any(spec := merge_specs(rows, [inputs.ndim - 2] * len(rows))):
        # On an explicit mesh, `vmap` refuses to mix sharded rows with replicated arguments.
        mesh = mesh_of(rows)
        run = automatically_sharded(run, mesh, jax.NamedSharding(mesh, jax.P(*spec)))
    return run(inputs, kernel, lengths, pad_values)


def _convolve_row(
    row: Array, kernel: Array, length: Array | None, pad_values: Array | None, window: Window
) -> tuple[Array, Array]:
    dtype = jnp.result_type(*jax.tree.leaves((row, kernel, pad_values)))
    row, kernel, frames = row.astype(dtype), kernel.astype(dtype), row.shape[0]
    if length is not None:
        valid = is_valid_length(length, frames)
        # A bad length does not say what is padding. NaN would reach the kernel's gradient.
        counts = jnp.where(valid, jnp.arange(frames)[:, None] < length, jnp.isfinite(row))
        row = jnp.where(counts, row, 0)
    low, high = -window.start, window.start + window.size - 1  # Negative padding crops.
    if pad_values is not None:
        before, after = jnp.split(pad_values.astype(dtype), [window.before])
        row = jnp.pad(row, ((window.before, window.after), (0, 0)))
        row = lax.dynamic_update_slice(row, before, (0, 0))
        end = window.before + (frames if length is None else length)
        row = lax.dynamic_update_slice_in_dim(row, after, end, axis=0)
        low, high = low - window.before, high - window.after
    if window.stride > 1 and jax.export.is_symbolic_dim(frames):
        # JAX cannot transpose a convolution that may leave frames over, so pad to fit exactly.
        left_over = frames - 1 - (frames - 1) // window.stride * window.stride
        row = lax.pad(row, jnp.zeros((), dtype), [(low, high - left_over, 0), (0, 0, 0)])
        low = high = 0
    (outputs,) = lax.conv_general_dilated(
        row[None], kernel, [window.stride], [(low, high)], dimension_numbers=("NWC", "WIO", "NWC")
    )
    if length is None:
        return outputs, jnp.int32(outputs.shape[0])
    count = -(-length // window.stride)
    outputs = jnp.where(~valid | (jnp.arange(outputs.shape[0])[:, None] < count), outputs, 0)
    nan_if_invalid = jnp.where(valid, 0, jnp.nan).astype(dtype)
    return nan_derivatives(~valid, outputs) + nan_if_invalid, jnp.where(valid, count, -1)
