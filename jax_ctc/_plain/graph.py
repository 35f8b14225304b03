"""One clip's graph as a lattice of nodes and links. The twin of `core/graph.h`."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

EMPTY, WILDCARD = -1, -2  # Labels.
MOST_LINKS = 8
MOST_GAIN_NATS = 1e6

_Values = TypeVar("_Values")


class GraphOptions(NamedTuple):
    blank_id: int
    normalize: bool = True
    time_major: bool = False


class Lattice(NamedTuple):
    """Every index is in range, even if the graph is not valid."""

    columns: Array  # [N]: the class that each node emits, or V for a wildcard.
    levels: Array  # [N]: positive for a junction.
    sources: Array  # [N, K]
    # Indices into `weights`, which end with the wildcard's, then a 0, and then -inf for "none".
    link_weights: Array  # [N, K]
    final_weights: Array  # [N]
    weights: Array
    is_valid: Array

    @property
    def wildcard_weight(self) -> Array:
        return self.weights[-3]

    def fill_junctions(self, values: _Values, gather: Callable[[_Values], _Values]) -> _Values:
        """Replaces the junctions' values, a level at a time, with what `gather` gives them."""

        def fill(level: Array, values: _Values) -> _Values:
            choose = lambda new, old: jnp.where(self.levels == level, new, old)  # noqa: E731
            return jax.tree.map(choose, gather(values), values)

        return lax.fori_loop(jnp.int32(1), self.levels.max() + 1, fill, values)


def read(
    labels: Array, weights: Array, nodes: Array, links: Array, classes: int, blank_id: int
) -> Lattice:
    (arc, state, level), sources, link_arcs = nodes.T, links[..., 0], links[..., 1]
    arcs, size, count = labels.size, level.size, weights.size
    index, exists, is_junction = jnp.arange(size, dtype=jnp.int32), sources >= 0, level > 0
    emitted = jnp.pad(labels, (0, 1)).take(arc, mode="clip")
    in_order = (sources < index[:, None]) & (level.take(sources, mode="clip") < level[:, None])
    is_valid = (
        jnp.all((labels >= WILDCARD) & (labels < classes) & (labels != blank_id))
        & jnp.all(weights <= MOST_GAIN_NATS)
        & jnp.all((arc < arcs) & (state < count - 1 - arcs) & (level <= index))
        & jnp.all((arc < 0) | (~is_junction & (emitted != EMPTY)))
        & jnp.all(~exists | (sources < size) & (link_arcs < arcs))
        & jnp.all(~exists | ~is_junction[:, None] | in_order)
    )
    columns = jnp.where(arc < 0, blank_id, jnp.where(emitted == WILDCARD, classes, emitted))
    link_weights = jnp.where(exists, jnp.where(link_arcs < 0, count, link_arcs), count + 1)
    final_weights = jnp.where(state < 0, count + 1, arcs + state)
    indices = columns, jnp.maximum(level, 0), jnp.maximum(sources, 0), link_weights, final_weights
    weights = jnp.concatenate([weights, jnp.array([0, -jnp.inf], weights.dtype)])
    columns, levels, sources, link_weights, final_weights, weights = (
        jnp.where(is_valid, x, 0) for x in (*indices, weights)
    )
    return Lattice(columns, levels, sources, link_weights, final_weights, weights, is_valid)


def label_logits(logits: Array, blank_id: int) -> Array:
    """The logits that a wildcard can take: -inf in place of the blank's."""
    return jnp.where(jnp.arange(logits.shape[1])[None] == blank_id, -jnp.inf, logits)
