"""An output layer's logits for a few classes of each row, and the log-sum-exp of all the others.

The others are computed a chunk of classes at a time, and again in the backward pass, so that
`[..., T, V]` logits never exist. In the einsums, `s` and `c` are the two axes of a chunk.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jax_ctc._plain import accurate
from jax_ctc._plain.batch import real_dtype


class Chunking(NamedTuple):
    """The classes are cut into equal sections, and a chunk takes the same span of each.

    If the kernel is sharded along V, every device holds whole sections, and so already has its own
    part of every chunk. If a chunk were one contiguous range of classes, XLA would have to gather
    the kernel from all the devices.
    """

    sections: int
    span: int
    section_per_device: bool  # Whether each section is known to lie on devices of its own.


class _Chunk(NamedTuple):
    start: Array  # Within each section.
    weights: Array  # [D, sections, span]
    logits: Array  # [..., T, sections, span]
    columns: Array  # [..., sections, span]: each class's place in the row's ids, or after them.
    is_new: Array  # [span]: the last chunk overlaps the one before.


def chosen_and_rest(
    chunking: Chunking | None, features: Array, kernel: Array, bias: Array, ids: Array
) -> Array:
    """`[..., T, K]` logits of each row's `[..., K]` ids, where an id of V has no probability.

    With a `chunking`, one more column holds the rest: the log-sum-exp of every other class.
    """
    values = _chosen(features, kernel, bias, ids)
    if chunking:
        values = jnp.concatenate([values, _rest(chunking, features, kernel, bias, ids)], -1)
    # Where it changes nothing, -inf becomes the lowest float, or `jax.debug_infs` would stop here.
    lowest = jnp.finfo(values.dtype).min
    has_higher = (values > lowest).any(-1, keepdims=True)
    return jnp.where(has_higher & (values == -jnp.inf), lowest, values)


def _chosen(features: Array, kernel: Array, bias: Array, ids: Array) -> Array:
    real, classes = real_dtype(jnp.result_type(features, kernel)), kernel.shape[1]
    in_range = jnp.minimum(ids, classes - 1)
    # Widened before the gather, so that its transpose sums the rows' gradients in full precision.
    weights = kernel.astype(real).take(in_range, axis=1, mode="clip")
    logits = jnp.einsum("...td,d...k->...tk", features.astype(real), weights)
    logits += bias.astype(real).take(in_range, mode="clip")[..., None, :]
    return jnp.where(ids[..., None, :] < classes, logits, -jnp.inf)


def _rest(chunking: Chunking, features: Array, kernel: Array, bias: Array, ids: Array) -> Array:
    def add_chunk(carry: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], None]:
        peak, total = carry
        chunk = _chunk(index, chunking, features, kernel, bias, ids)
        logits = jnp.where(_is_rest(chunk, ids), chunk.logits, -jnp.inf)
        higher = lax.stop_gradient(jnp.maximum(peak, logits.max(-1)))
        total = total * accurate.exp(peak - higher) + accurate.exp(logits - higher[..., None]).sum(
            -1
        )
        return (higher, total), None

    real = real_dtype(jnp.result_type(features, kernel))
    # A sum for each section, so that devices need not talk until the end.
    zeros = jnp.zeros_like(features.sum(-1, keepdims=True), real).repeat(chunking.sections, -1)
    start = zeros + jnp.finfo(real).min, zeros
    (peaks, totals), _ = lax.scan(add_chunk, start, _chunk_indices(kernel, chunking))
    peak = peaks.max(-1, keepdims=True)
    total = (totals * accurate.exp(peaks - peak)).sum(-1, keepdims=True)
    return jnp.where(total == 0, -jnp.inf, peak + accurate.log(jnp.where(total == 0, 1, total)))


def gradients(
    chunking: Chunking | None,
    features: Array,
    kernel: Array,
    bias: Array,
    ids: Array,
    rest: Array,
    cotangent: Array,
) -> tuple[Array, Array, Array]:
    """The gradients of the features, kernel and bias, given the last column of `chosen_and_rest`.

    The chosen classes go through the same matrix products as the rest. So there is only one
    gradient of the kernel to sum across devices.
    """
    if not chunking:
        return jax.vjp(functools.partial(_chosen, ids=ids), features, kernel, bias)[1](cotangent)
    product = functools.partial(jnp.einsum, preferred_element_type=rest.dtype)
    # Logits that overflowed are left out, since a masked row's zeros would not remove them.
    has_rest = (jnp.isfinite(rest) & (rest > jnp.finfo(rest.dtype).min))[..., None, None]
    # Summing over sections that lie on different devices is left until after the loop.
    partial_sums = "s" if chunking.section_per_device else ""

    def add_span(total: Array, part: Array, start: Array) -> Array:
        old = lax.dynamic_slice_in_dim(total, start, chunking.span, axis=-1)
        return lax.dynamic_update_slice_in_dim(total, old + part.astype(total.dtype), start, -1)

    def add_chunk(totals: tuple[Array, ...], index: Array) -> tuple[tuple[Array, ...], None]:
        by_feature, by_weight, by_bias = totals
        chunk = _chunk(index, chunking, features, kernel, bias, ids)
        is_rest = _is_rest(chunk, ids)
        log_shares = chunk.logits - rest[..., None, None]
        shares = accurate.exp(jnp.where(is_rest & has_rest, log_shares, -jnp.inf))
        # A chosen class takes its column's cotangent, and any other its share of the rest's.
        slopes = _spread(cotangent, chunk.columns) * jnp.where(is_rest, shares, chunk.is_new)
        narrow = slopes.astype(jnp.result_type(features, kernel))
        return (
            by_feature + product(f"...sc,dsc->{partial_sums}...d", narrow, chunk.weights),
            add_span(by_weight, product("...d,...sc->dsc", features, narrow), chunk.start),
            add_span(by_bias, slopes.sum(range(slopes.ndim - 2)), chunk.start),
        ), None

    by_feature = jnp.zeros_like(features, rest.dtype)
    if partial_sums:
        by_feature = by_feature[None].repeat(chunking.sections, 0)
    zeros = by_feature, *(jnp.zeros_like(_in_sections(x, chunking)) for x in (kernel, bias))
    (by_feature, by_weight, by_bias), _ = lax.scan(
        add_chunk, zeros, _chunk_indices(kernel, chunking)
    )
    by_feature = by_feature.sum(0) if partial_sums else by_feature
    return (
        by_feature.astype(features.dtype),
        by_weight.reshape(kernel.shape),
        by_bias.reshape(bias.shape),
    )


def _in_sections(weights: Array, chunking: Chunking) -> Array:
    *leading, classes = weights.shape
    return weights.reshape(*leading, chunking.sections, classes // chunking.sections)


def _chunk_indices(kernel: Array, chunking: Chunking) -> Array:
    section_size = kernel.shape[1] // chunking.sections
    return jnp.arange((section_size + chunking.span - 1) // chunking.span, dtype=jnp.int32)


def _chunk(
    index: Array, chunking: Chunking, features: Array, kernel: Array, bias: Array, ids: Array
) -> _Chunk:
    section_size, span = kernel.shape[1] // chunking.sections, chunking.span
    start = jnp.minimum(index * span, section_size - span)
    places = start + jnp.arange(span, dtype=jnp.int32)
    classes = section_size * jnp.arange(chunking.sections, dtype=jnp.int32)[:, None] + places
    count = ids.shape[-1]
    matches = jnp.where(
        classes[..., None] == ids[..., None, None, :], jnp.arange(count, dtype=jnp.int32), count
    )
    weights, offsets = (
        lax.dynamic_slice_in_dim(_in_sections(x, chunking), start, span, axis=-1)
        for x in (kernel, bias)
    )
    real = real_dtype(jnp.result_type(features, kernel))
    logits = jnp.einsum("...d,dsc->...sc", features, weights, preferred_element_type=real)
    return _Chunk(
        start, weights, logits + offsets.astype(real), matches.min(-1), places >= index * span
    )


def _is_rest(chunk: _Chunk, ids: Array) -> Array:
    """`[..., 1, sections, span]`: the classes that this chunk adds to the log-sum-exp."""
    return ((chunk.columns == ids.shape[-1]) & chunk.is_new)[..., None, :, :]


def _spread(by_column: Array, columns: Array) -> Array:
    """`[..., T, sections, span]` values of each class's column, from `[..., T, K + 1]`."""
    take = functools.partial(jnp.take, axis=-1, mode="clip")
    return jnp.vectorize(take, signature="(t,k),(s,c)->(t,s,c)")(by_column, columns)
