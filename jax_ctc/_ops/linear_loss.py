"""The output projection fused with the loss, so that `[B, T, V]` logits never exist.

A row's loss depends on the logits of the blank and of its own labels, and on the other classes only
through their summed exponentials. So each row gets a small vocabulary of its own: the blank, one
column for each distinct label, and one column for all the rest.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._ops.loss import Backend, checked_losses, loss_options
from jax_ctc._plain.batch import real_dtype
from jax_ctc._plain.loss import LossOptions
from jax_ctc._xla import map_shared_logits, sharding


def linear_ctc_loss(
    features: ArrayLike,
    kernel: ArrayLike,
    bias: ArrayLike | None,
    labels: ArrayLike,
    logit_lengths: ArrayLike | None = None,
    label_lengths: ArrayLike | None = None,
    *,
    blank_id: int = 0,
    normalize: bool = True,
    merge_repeated: bool = True,
    zero_infinity: bool = False,
    backend: Backend = "auto",
    chunk_size: int = 1024,
) -> Array:
    """`ctc_loss(features @ kernel + bias, ...)` for vocabularies whose logits would not fit.

    The logits are computed `chunk_size` classes at a time, and again in the backward pass. Products
    accumulate in float32 whatever the inputs' dtype, and follow `jax.default_matmul_precision`.
    Reverse-mode derivatives of any order work, and `jax.jvp` does not. The arguments not listed
    here are those of `ctc_loss`.

    Args:
        features: `[..., T, D]` inputs to the output layer.
        kernel: `[D, V]` weights, as Flax stores them.
        bias: `[V]`, or None.
        chunk_size: Classes handled at once. Working memory is a few `[..., T, chunk_size]` arrays.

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
    rows = _checks.check_labels(labels, label_lengths, shape, options.blank_id, "features")
    return _linear_losses(
        kernel,
        bias,
        (features, logit_lengths, *rows),
        options,
        _checks.check_flag(zero_infinity, "zero_infinity"),
        _checks.check_backend(backend),
        min(chunk_size, classes),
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
) -> Array:
    def losses(kernel: Array, bias: Array, *inputs: Array) -> Array:
        features, logit_lengths, labels, label_lengths = inputs
        ids, columns = _own_vocabulary(labels, label_lengths, kernel.shape[1], options.blank_id)
        rest_chunk = chunk_size if options.normalize else None
        logits = _own_logits(features, logit_lengths, kernel, bias, ids, rest_chunk)
        inputs = logits, logit_lengths, columns, label_lengths
        return checked_losses(inputs, options._replace(blank_id=0), zero_infinity, backend)

    def broadcast_losses(kernel: Array, bias: Array, *inputs: Array) -> Array:
        return map_shared_logits(functools.partial(losses, kernel, bias), *inputs)

    bias = jnp.zeros(kernel.shape[1], kernel.dtype) if bias is None else bias
    operands = sharding.vary_together(kernel, bias, *inputs)
    types = [jax.typeof(x) for x in operands[2:]]
    spec = sharding.merge_specs(types, [inputs[3].ndim] * len(types))
    mesh = sharding.mesh_of([jax.typeof(x) for x in operands])
    out_sharding = jax.NamedSharding(mesh, jax.P(*spec))
    return sharding.automatically_sharded(broadcast_losses, mesh, out_sharding)(*operands)


def _own_vocabulary(labels: Array, lengths: Array, classes: int, blank: int) -> tuple[Array, Array]:
    """Each row's `[..., U + 1]` class ids, blank first, and its labels as indices into them.

    Equal labels share a column, or the rule for repeats would be lost. Spare ids are `classes`, and
    invalid labels stay invalid.
    """
    usable = (labels >= 0) & (labels < classes) & (labels != blank)
    usable &= jnp.arange(labels.shape[-1]) < lengths[..., None]
    ordered = jnp.sort(jnp.where(usable, labels, classes))
    first = jnp.vectorize(jnp.searchsorted, signature="(u),(u)->(u)")(ordered, labels)
    ids = jnp.concatenate([jnp.full_like(lengths[..., None], blank), ordered], -1)
    repeated = (ids == jnp.roll(ids, 1, -1)) & (jnp.arange(ids.shape[-1]) > 0)
    return jnp.where(repeated, classes, ids), jnp.where(usable, first + 1, -1).astype(jnp.int32)


def _own_logits(
    features: Array, lengths: Array, kernel: Array, bias: Array, ids: Array, chunk_size: int | None
) -> Array:
    """The logits of each row's `ids`. Given a chunk size, the other classes make one more."""
    real = real_dtype(jnp.result_type(features, kernel))
    # NaN is kept out of the products, where even a zero cotangent would carry it to the kernel.
    finite = jnp.isfinite(features).all(-1, keepdims=True)
    live = jnp.arange(features.shape[-2]) < lengths[..., None]
    features = jnp.where(finite & live[..., None], features, 0)

    # Widened before the gather, so that its transpose sums the rows' gradients in full precision.
    weights = kernel.astype(real).take(ids, axis=1, mode="clip")
    logits = jnp.einsum("...td,d...u->...tu", features.astype(real), weights)
    logits += bias.astype(real).take(ids, mode="clip")[..., None, :]
    logits = jnp.where(ids[..., None, :] < kernel.shape[1], logits, -jnp.inf)
    if chunk_size is not None:
        rest = _log_sum_of_rest(chunk_size, features, kernel, bias, ids)
        logits = jnp.concatenate([logits, rest[..., None]], -1)
    return logits + jnp.where(finite, 0, jnp.nan).astype(real)


def _chunk_logits(
    index: Array, size: int, features: Array, kernel: Array, bias: Array, ids: Array
) -> tuple[Array, Array, Array]:
    """A chunk's first class, its weights, and its logits with -inf for those counted elsewhere."""
    start = jnp.minimum(index * size, kernel.shape[1] - size)  # The last chunk overlaps.
    classes = start + jnp.arange(size)
    counted = (ids[..., None] == classes).any(-2) | (classes < index * size)
    weights = lax.dynamic_slice_in_dim(kernel, start, size, axis=1)
    real = real_dtype(jnp.result_type(features, kernel))
    offsets = jnp.where(counted, -jnp.inf, lax.dynamic_slice_in_dim(bias, start, size).astype(real))
    logits = jnp.matmul(features, weights, preferred_element_type=real)
    return start, weights, logits + offsets[..., None, :]


def _chunk_indices(kernel: Array, size: int) -> Array:
    return jnp.arange(-(-kernel.shape[1] // size))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _log_sum_of_rest(size: int, features: Array, kernel: Array, bias: Array, ids: Array) -> Array:
    """`[..., T]` logsumexp over the classes that are not among each row's `ids`."""

    def add_chunk(carry: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], None]:
        peak, total = carry
        _, _, logits = _chunk_logits(index, size, features, kernel, bias, ids)
        higher = lax.stop_gradient(jnp.maximum(peak, logits.max(-1)))
        total = total * jnp.exp(peak - higher) + jnp.exp(logits - higher[..., None]).sum(-1)
        return (higher, total), None

    real = real_dtype(jnp.result_type(features, kernel))
    zeros = jnp.zeros_like(features.sum(-1), real)
    (peak, total), _ = lax.scan(
        add_chunk, (zeros + jnp.finfo(real).min, zeros), _chunk_indices(kernel, size)
    )
    return jnp.where(total == 0, -jnp.inf, peak + jnp.log(jnp.where(total == 0, 1, total)))


def _rest_forward(size: int, *operands: Array) -> tuple[Array, tuple[Array, ...]]:
    rest = _log_sum_of_rest(size, *operands)
    return rest, (*operands, rest)


def _rest_backward(
    size: int, saved: tuple[Array, ...], cotangent: Array
) -> tuple[Array | None, ...]:
    features, kernel, bias, ids, rest = saved
    rest = jnp.where(rest == -jnp.inf, 0, rest)
    product = functools.partial(jnp.einsum, preferred_element_type=rest.dtype)

    def add_slice(total: Array, part: Array, start: Array) -> Array:
        old = lax.dynamic_slice_in_dim(total, start, size, axis=-1)
        return lax.dynamic_update_slice_in_dim(total, old + part.astype(total.dtype), start, -1)

    def add_chunk(totals: tuple[Array, ...], index: Array) -> tuple[tuple[Array, ...], None]:
        start, weights, logits = _chunk_logits(index, size, features, kernel, bias, ids)
        slopes = jnp.exp(logits - rest[..., None]) * cotangent[..., None]
        narrow = slopes.astype(jnp.result_type(features, kernel))
        return (
            totals[0] + product("...v,dv->...d", narrow, weights),
            add_slice(totals[1], product("...d,...v->dv", features, narrow), start),
            add_slice(totals[2], slopes.sum(range(slopes.ndim - 1)), start),
        ), None

    zeros = jnp.zeros_like(features, rest.dtype), jnp.zeros_like(kernel), jnp.zeros_like(bias)
    totals, _ = lax.scan(add_chunk, tuple(zeros), _chunk_indices(kernel, size))
    return totals[0].astype(features.dtype), totals[1], totals[2], None


_log_sum_of_rest.defvjp(_rest_forward, _rest_backward)
