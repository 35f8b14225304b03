"""What the operations on label graphs share: their checks and their first operands."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_ctc import _checks
from jax_ctc._graph.label_graph import LabelGraph, check_weights
from jax_ctc._graph.lattice_builder import LINK_FIELDS, NODE_FIELDS
from jax_ctc._plain.batch import real_dtype
from jax_ctc._plain.graph import EMPTY, MOST_LINKS, WILDCARD
from jax_ctc._xla import CLIP, KERNEL, PLAIN, SHARED, Operands, Operation, Result, Signature


class GraphOperands(NamedTuple):
    """The operands that every kernel on graphs starts with."""

    logits: Array
    logit_lengths: Array
    labels: Array
    weights: Array  # Of the arcs, then of the final states, and last the wildcard's.
    nodes: Array
    links: Array


def check_graph(graph: Any, logits_shape: tuple[int, ...], blank_id: Any) -> tuple[LabelGraph, int]:
    """Checks a graph against the logits. Returns it with array fields, and the blank's class."""
    if not isinstance(graph, LabelGraph):
        raise TypeError(
            f"`graph` must be a LabelGraph, but is {type(graph).__name__}. Build one from labels "
            "with `LabelGraph.from_labels`, and a batch with `LabelGraph.stack`."
        )
    arrays = {name: _checks.as_array(x, f"graph.{name}") for name, x in graph._asdict().items()}
    graph = LabelGraph(**arrays)
    batch, clips, classes = graph.labels.shape[:-1], logits_shape[:-2], logits_shape[-1]
    if batch and (
        len(batch) != len(clips) or any(a not in (1, b) for a, b in zip(clips, batch, strict=True))
    ):
        raise ValueError(
            f"`graph` has batch shape {list(batch)}, but `logits` has {list(clips)}. Pass one "
            "graph, or one for each clip. Only `logits` may broadcast."
        )
    if not _shapes_agree(graph):
        shapes = ", ".join(f"{name} {list(x.shape)}" for name, x in arrays.items())
        raise ValueError(f"The arrays of `graph` do not fit together: {shapes}.")
    blank = _checks.choose_blank(blank_id, classes, {"`graph`": graph.blank_id})
    if values := _checks.checkable(graph.labels):
        (labels,) = values
        found = f"Arc {{position}}{' of row {row}' if batch else ''} has the label {{value}}"
        _checks.reject(
            (labels >= classes) | (labels < min(EMPTY, WILDCARD)),
            labels,
            f"{found}, but classes run from 0 to {classes - 1}. Check the vocabulary's size.",
        )
        _checks.reject(
            labels == blank,
            labels,
            f"{found}, which is the blank. A graph holds no blanks; check `blank_id`.",
        )
    check_weights(graph)
    return graph, blank


def _shapes_agree(graph: LabelGraph) -> bool:
    if min(graph.labels.ndim, graph.final_weights.ndim) < 1 or graph.links.ndim < 3:
        return False
    *batch, arcs = graph.labels.shape
    states = graph.final_weights.shape[-1]
    nodes, links_per_node, _ = graph.links.shape[-3:]
    return (
        graph.weights.shape == (*batch, arcs)
        and (graph.outputs.size == 0 or graph.outputs.shape == (*batch, arcs))
        and graph.blank_in_shape.ndim >= 2
        and graph.final_weights.shape == (*batch, states)
        and graph.wildcard_weight.shape == tuple(batch)
        and graph.nodes.shape == (*batch, nodes, NODE_FIELDS)
        and graph.links.shape == (*batch, nodes, links_per_node, LINK_FIELDS)
        and links_per_node <= MOST_LINKS
    )


def graph_operands(logits: Array, logit_lengths: Array, graph: LabelGraph) -> GraphOperands:
    if (batch := graph.labels.shape[:-1]) and batch != logit_lengths.shape:
        logits = jnp.broadcast_to(logits, batch + logits.shape[-2:])
        logit_lengths = jnp.broadcast_to(logit_lengths, batch)
    parts = graph.weights, graph.final_weights, graph.wildcard_weight[..., None]
    weights = jnp.concatenate([x.astype(real_dtype(logits.dtype)) for x in parts], -1)
    labels, nodes, links = (x.astype(np.int32) for x in (graph.labels, graph.nodes, graph.links))
    return GraphOperands(logits, logit_lengths, labels, weights, nodes, links)


def leading_operands(operands: Sequence[Array]) -> GraphOperands:
    return GraphOperands(*operands[: len(GraphOperands._fields)])


class GraphOperation:
    """An operation on `GraphOperands`, and then on further operands that are per clip."""

    def __init__(
        self,
        name: str,
        further: Sequence[str],
        results: Callable[[Any, Operands], Sequence[Result]],
        plain: Callable[..., Sequence[Array]],
    ) -> None:
        def operation(kind: Any) -> Operation:
            operands: Mapping[str, Any] = (
                {"logits": CLIP, "logit_lengths": CLIP}
                | dict.fromkeys(("labels", "weights", "nodes", "links"), kind)
                | dict.fromkeys(further, CLIP)
            )
            platforms = {"cpu": KERNEL, "cuda": KERNEL, "other": PLAIN}
            return Operation(name, Signature(operands, results), platforms=platforms, plain=plain)

        self.for_each, self.shared = operation(CLIP), operation(SHARED)

    def __call__(self, *operands: Array, options: Any, backend: str) -> list[Array]:
        # A lone clip counts as having its own graph, so that `vmap` over both stays one call.
        leading = leading_operands(operands)
        is_shared = leading.labels.ndim <= leading.logit_lengths.ndim
        operation = self.shared if is_shared else self.for_each
        return operation(*operands, options=options, backend=backend)
