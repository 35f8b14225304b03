"""The output projection fused with the loss, so that `[B, T, V]` logits never exist.

A row's loss depends on the logits of the blank and of its own labels, and on the other classes only
through their summed exponentials. So each row gets a small vocabulary of its own: the blank, one
column for each distinct label, and one column for all the rest.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import min_dim
from jax.sharding import AbstractMesh
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._checks import Backend
from jax_ctc._guards import unguarded
from jax_ctc._ops import projection
from jax_ctc._ops.delay_penalty import check_delay_penalty
from jax_ctc._ops.loss import checked_losses, loss_options
from jax_ctc._ops.projection import Chunking
from jax_ctc._plain.batch import is_valid_length
from jax_ctc._plain.loss import LossOptions
from jax_ctc._results import Hypotheses, labels_of
from jax_ctc._xla import sharding

_Layer = tuple[Array, Array, Array]  # features, kernel, bias


@unguarded
def linear_ctc_loss(
    features: ArrayLike,
    kernel: ArrayLike,
    bias: ArrayLike | None,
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
    chunk_size: int = 1024,
) -> Array:
    """`ctc_loss(features @ kernel + bias, ...)` without storing the `[..., T, V]` logits.

    Use it when a large vocabulary's logits would not fit in memory. They are computed `chunk_size`
    classes at a time, and recomputed in the backward pass, so it saves memory and not arithmetic.
    Matrix products accumulate in at least float32, and follow `jax.default_matmul_precision`.
    Gradients and second derivatives work, but `jax.jvp` of the loss itself does not. `kernel` may
    be sharded along either axis. The arguments that are not listed here are those of `ctc_loss`.

    Args:
        features: `[..., T, D]` inputs to the output layer.
        kernel: `[D, V]` weights, as Flax stores them.
        bias: `[V]`, or None.
        chunk_size: How many classes are computed at once. Working memory is a few
            `[..., T, chunk_size]` arrays.

    Returns:
        `[...]` losses in float32, or in float64 for float64 inputs.

    Example:
        >>> import jax.numpy as jnp
        >>> features, kernel = jnp.ones((1, 1, 8)), jnp.zeros((8, 50_000))
        >>> print(jnp.exp(linear_ctc_loss(features, kernel, None, jnp.array([[7]]))).round(-1))
        [50000.]
    """
    features = _checks.check_floats(features, "features", "T, D")
    kernel = _checks.check_floats(kernel, "kernel", "D, V")
    if kernel.ndim != 2 or kernel.shape[0] != features.shape[-1]:
        raise ValueError(
            f"`kernel` has shape {list(kernel.shape)}, but must be [D, V] with the "
            f"D = {features.shape[-1]} of `features`. Is it transposed?"
        )
    classes = kernel.shape[1]
    bias = None if bias is None else _checks.check_floats(bias, "bias", "V")
    if bias is not None and bias.shape != (classes,):
        raise ValueError(f"`bias` has shape {list(bias.shape)}, but `kernel` has V = {classes}.")
    if _checks.check_integer(chunk_size, "chunk_size") < 1:
        raise ValueError(f"`chunk_size` is {chunk_size}, but must be at least 1.")
    options = loss_options(classes, blank_id, normalize, merge_repeated)
    shape = (*features.shape[:-1], classes)
    logit_lengths = _checks.check_frame_lengths(logit_lengths, "logit_lengths", "features", shape)
    labels = labels_of(labels, len(shape) - 2)
    labels, label_lengths = _checks.check_labels(
        labels, label_lengths, shape, options.blank_id, "features"
    )
    return _linear_losses(
        kernel,
        bias,
        (features, logit_lengths, labels, label_lengths),
        options,
        _checks.check_flag(zero_infinity, "zero_infinity"),
        _checks.check_backend(backend),
        chunk_size,
        check_delay_penalty(delay_penalty, logit_lengths, label_lengths),
    )


@functools.partial(jax.jit, static_argnums=(3, 4, 5, 6))
def _linear_losses(
    kernel: Array,
    bias: Array | None,
    inputs: tuple[Array, ...],
    options: LossOptions,
    zero_infinity: bool,
    backend: str,
    chunk_size: int,
    delay_penalty: Array | None,
) -> Array:
    bias = jnp.zeros(kernel.shape[1], kernel.dtype) if bias is None else bias
    kernel, bias, *batch = sharding.vary_together(kernel, bias, *inputs)
    features, logit_lengths, labels, label_lengths = batch
    spec = sharding.merge_specs([jax.typeof(x) for x in batch], [label_lengths.ndim] * len(batch))
    mesh = sharding.mesh_of([jax.typeof(x) for x in (kernel, bias, *batch)])
    by_row = jax.NamedSharding(mesh, jax.P(*spec))

    def prepare_rows(logit_lengths: Array, labels: Array, lengths: Array) -> tuple[Array, ...]:
        ids, columns = _own_vocabulary(labels, lengths, kernel.shape[1], options.blank_id)
        return jnp.broadcast_to(logit_lengths, lengths.shape), ids, columns

    logit_lengths, ids, columns = sharding.automatically_sharded(prepare_rows, mesh, by_row)(
        logit_lengths, labels, label_lengths
    )
    chunking = _chunking(kernel, mesh, chunk_size) if options.normalize else None
    logits = _own_logits(chunking, (features, kernel, bias), logit_lengths, ids)
    inputs = logits, logit_lengths, columns, label_lengths
    return checked_losses(
        inputs, options._replace(blank_id=0), zero_infinity, backend, delay_penalty
    )


def _chunking(kernel: Array, mesh: AbstractMesh, chunk_size: int) -> Chunking:
    """Gives a whole number of sections to each device that the classes may be spread over."""
    classes = kernel.shape[1]
    known = sharding.explicit_devices(jax.typeof(kernel), axis=1)
    # An array's type does not show how automatic mesh axes split it, nor a mesh that appears only
    # in a `jit`'s `in_shardings`. So assume that every such device may hold a part.
    unknown = jax.device_count() if mesh.empty else sharding.automatic_devices(mesh)
    sections = known if jax.export.is_symbolic_dim(classes) else math.gcd(classes, known * unknown)
    span = min_dim(max(chunk_size // sections, 1), classes // sections)
    return Chunking(sections, span, section_per_device=sections == known > 1)


def _own_vocabulary(labels: Array, lengths: Array, classes: int, blank: int) -> tuple[Array, Array]:
    """Each row's `[..., U + 1]` class ids, blank first, and its labels as indices into them.

    Equal labels must share one column, that of their first occurrence, so that the loss still sees
    them as repeats. Unused columns get the id `classes`. Invalid labels get the index -1, so they
    stay invalid.
    """
    width = labels.shape[-1]
    positions = jnp.arange(width, dtype=jnp.int32)
    is_label = (labels >= 0) & (labels < classes) & (labels != blank)
    is_label &= positions < lengths[..., None]
    first = jnp.where(labels[..., None] == labels[..., None, :], positions, width).min(
        -1, initial=width
    )
    ids = jnp.where(is_label & (first == positions), labels, classes)
    blanks = jnp.full((*labels.shape[:-1], 1), blank, jnp.int32)
    return jnp.concatenate([blanks, ids], -1), jnp.where(is_label, first + 1, -1)


def _frames_that_count(features: Array, lengths: Array) -> Array:
    """Each row's features, with zeros for padding. An invalid length leaves no padding."""
    frames, lengths = features.shape[-2], lengths[..., None]
    counts = (jnp.arange(frames) < lengths) | ~is_valid_length(lengths, frames)
    return jnp.where(counts[..., None], features, 0)


def _finite(features: Array) -> Array:
    """Keeps NaN out of the products, where even a zero cotangent would carry it to the kernel."""
    return jnp.where(jnp.isfinite(features), features, 0)


@unguarded
def _own_logits_forward(
    chunking: Chunking | None, layer: _Layer, lengths: Array, ids: Array
) -> tuple[Array, Any]:
    def run(features: Array, kernel: Array, bias: Array, lengths: Array, ids: Array) -> Array:
        features = _frames_that_count(features, lengths)
        logits = projection.chosen_and_rest(chunking, _finite(features), kernel, bias, ids)
        nan_unless_finite = (0 * lax.stop_gradient(features)).sum(-1, keepdims=True)
        return logits + nan_unless_finite.astype(logits.dtype)

    by_row = jax.typeof(lengths).sharding
    logits = sharding.automatically_sharded(run, by_row.mesh, by_row)(*layer, lengths, ids)
    return logits, (layer, lengths, ids, logits[..., -1])


@unguarded
def _own_logits_backward(chunking: Chunking | None, saved: Any, cotangent: Array) -> Any:
    def run(layer: _Layer, lengths: Array, ids: Array, rest: Array, cotangent: Array) -> _Layer:
        features, kernel, bias = layer
        features, pull_back = jax.vjp(lambda x: _frames_that_count(x, lengths), features)
        by_feature, by_weight, by_bias = projection.gradients(
            chunking, _finite(features), kernel, bias, ids, rest, cotangent
        )
        return pull_back(by_feature)[0], by_weight, by_bias

    layer, lengths, *_ = saved
    mesh = jax.typeof(lengths).sharding.mesh
    like_layer = tuple(jax.NamedSharding(mesh, jax.typeof(x).sharding.spec) for x in layer)
    return sharding.automatically_sharded(run, mesh, like_layer)(*saved, cotangent), None, None


# Each pass enters automatic sharding on its own: in a partly manual `shard_map`, JAX cannot carry
# a residual from one automatic region to another.
@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _own_logits(chunking: Chunking | None, layer: _Layer, lengths: Array, ids: Array) -> Array:
    """The logits of each row's own vocabulary."""
    return _own_logits_forward(chunking, layer, lengths, ids)[0]


_own_logits.defvjp(_own_logits_forward, _own_logits_backward)
