"""The graphs of rows of labels, built in JAX so that every argument may be traced."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jax_ctc._graph.lattice_builder import NONE
from jax_ctc._plain.batch import is_valid_length
from jax_ctc._plain.graph import EMPTY, WILDCARD
from jax_ctc._xla import sharding

_Arrays = tuple[Array, ...]


@jax.jit
def graphs_of_rows(
    labels: Array, lengths: Array, bypass: Any, insertion: Any, wildcard: Any
) -> _Arrays:
    """The arrays of a `LabelGraph`, in the order of its fields."""
    has_wildcards = bypass is not None or insertion is not None
    width = labels.shape[-1]

    def for_each_row(weight: Any, name: str, *own: int) -> Array:
        shape = (*lengths.shape, *own)
        weight = jnp.asarray(-jnp.inf if weight is None else weight, float)
        if weight.shape not in ((), shape):
            raise ValueError(
                f"`{name}` has shape {list(weight.shape)}, but must be a scalar or {list(shape)}."
            )
        return jnp.broadcast_to(weight, shape)

    def build(
        labels: Array, length: Array, bypass: Array, loops: Array, wildcard: Array
    ) -> _Arrays:
        states = jnp.arange(width + 1, dtype=jnp.int32)
        # A negative label within the length is invalid. It must not be read as EMPTY or WILDCARD.
        ids = jnp.where(states[:-1] < length, jnp.where(labels < 0, WILDCARD - 1, labels), EMPTY)
        weights = jnp.zeros(width, float)
        if has_wildcards:
            ids = jnp.pad(ids, (0, 2 * width + 1), constant_values=WILDCARD)
            counts = jnp.concatenate([states[:-1] < length, states <= length])
            extra = jnp.where(counts, jnp.concatenate([bypass, loops]), -jnp.inf)
            weights = jnp.concatenate([weights, extra])
        finals = jnp.where(states == length, jnp.zeros((), float), -jnp.inf)
        finals = jnp.where(is_valid_length(length, width), finals, jnp.nan)
        nodes, links = _lattice_of_row(labels, length, has_wildcards)
        no_outputs, no_blank = jnp.zeros(0, jnp.int32), jnp.zeros((0, 0), jnp.int32)
        return ids, weights, finals, wildcard, nodes, links, no_outputs, no_blank

    def build_all(labels: Array, lengths: Array, bypass: Any, loops: Any, wildcard: Any) -> _Arrays:
        build_rows = build
        for _ in lengths.shape:
            build_rows = jax.vmap(build_rows)
        return build_rows(
            labels,
            lengths,
            for_each_row(bypass, "bypass_weight", width),
            for_each_row(loops, "insertion_weight", width + 1),
            for_each_row(wildcard, "wildcard_weight"),
        )

    types = [jax.typeof(labels), jax.typeof(lengths)]
    mesh, batch_spec = sharding.mesh_of(types), sharding.merge_specs(types, [lengths.ndim] * 2)
    run = sharding.automatically_sharded(
        build_all, mesh, jax.NamedSharding(mesh, jax.P(*batch_spec))
    )
    return run(labels, lengths, bypass, insertion, wildcard)


def _lattice_of_row(labels: Array, length: Array, has_wildcards: bool) -> tuple[Array, Array]:
    """The nodes and links of a row of U labels, in which arc u leads from state u to u + 1.

    With wildcards, arc U + u bypasses label u, and arc 2U + u loops at state u. The nodes are each
    state's blank, then its wildcard, and then the label that leaves it.
    """
    width, period = labels.size, 3 if has_wildcards else 2
    index = jnp.arange(period * (width + 1) - 1, dtype=jnp.int32)
    u, kind = index // period, index % period
    is_blank, is_label = kind == 0, kind == period - 1
    padded = jnp.pad(labels, 1, constant_values=NONE)
    differs = jnp.repeat(padded[1:] != padded[:-1], period)[:-1]
    bypass, loop = width + u - 1, 2 * width + u

    def link(distance: int, arc: Array | int, exists: Array | bool = True) -> Array:
        source = jnp.where(exists, jnp.maximum(index - distance, NONE), NONE)
        return jnp.stack([source, jnp.zeros_like(source) + arc], -1)

    if has_wildcards:
        into_blank = [link(1, NONE), link(-1, NONE), link(0, NONE, False), link(0, NONE, False)]
        into_label = [link(1, u), link(2, u), link(3, u, differs), link(0, NONE, False)]
        into_wildcard = [link(1, loop), link(2, loop), link(4, bypass), link(5, bypass)]
    else:
        into_blank = into_wildcard = [link(1, NONE), link(0, NONE, False)]
        into_label = [link(1, u), link(2, u, differs)]
    state = u + is_label.astype(jnp.int32)
    counts = state <= length
    links = jnp.select(
        [mask[:, None, None] for mask in (~counts, is_blank, is_label)],
        [NONE, jnp.stack(into_blank, 1), jnp.stack(into_label, 1)],
        jnp.stack(into_wildcard, 1),
    )
    arc = jnp.where(is_blank | ~counts, NONE, jnp.where(is_label, u, loop))
    return jnp.stack([arc, state, jnp.zeros_like(state)], -1), links
