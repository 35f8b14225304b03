"""Pads the arrays of several graphs to one size."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_ctc import _checks
from jax_ctc._graph.lattice_builder import LINK_FIELDS, NODE_FIELDS, NONE
from jax_ctc._plain.graph import EMPTY, MOST_LINKS

_PADDING = {
    "labels": EMPTY,
    "weights": -math.inf,
    "final_weights": -math.inf,
    "wildcard_weight": 0,
    "nodes": NONE,
    "links": NONE,
    "outputs": EMPTY,
    "blank_in_shape": 0,
}
# An arc with a label needs at most two nodes: one for the label, and one for the blank after it. An
# empty arc needs about two junctions. A third node for each arc leaves room for the junctions of
# states with many arcs.
_NODES_PER_ARC = 3


def stack_arrays(graphs: Sequence[dict[str, Any]], max_arcs: int | None) -> dict[str, Any]:
    """Takes and returns the fields of `LabelGraph`, by name."""
    columns = {name: [graph[name] for graph in graphs] for name in _PADDING}
    if max_arcs is not None or any(outputs.size for outputs in columns["outputs"]):
        pairs = zip(columns["outputs"], columns["labels"], strict=True)
        columns["outputs"] = [outputs if outputs.size else labels for outputs, labels in pairs]
    shapes = {
        name: tuple(map(max, zip(*(array.shape for array in arrays), strict=True)))
        for name, arrays in columns.items()
    }
    if max_arcs is not None:
        shapes |= _fixed_shapes(shapes, _checks.check_integer(max_arcs, "max_arcs"))
    return {name: _padded(arrays, shapes[name], _PADDING[name]) for name, arrays in columns.items()}


def _fixed_shapes(needed: dict[str, tuple[int, ...]], max_arcs: int) -> dict[str, tuple[int, ...]]:
    *batch, arcs = needed["labels"]
    *_, states = needed["final_weights"]
    *_, needed_nodes, _ = needed["nodes"]
    if arcs > max_arcs:
        raise ValueError(f"A graph has {arcs} arcs, but `max_arcs` is {max_arcs}.")
    if states > max_arcs + 1:
        raise ValueError(
            f"A graph has a state {states - 1}, but with `max_arcs={max_arcs}` states must run "
            f"from 0 to {max_arcs}. Number the states without gaps."
        )
    nodes = _NODES_PER_ARC * max_arcs + 1
    while nodes < needed_nodes:  # Only a long run of optional, recurring labels needs more.
        nodes *= 4
    return dict.fromkeys(("labels", "weights", "outputs"), (*batch, max_arcs)) | {
        "final_weights": (*batch, max_arcs + 1),
        "nodes": (*batch, nodes, NODE_FIELDS),
        "links": (*batch, nodes, MOST_LINKS, LINK_FIELDS),
    }


def _is_concrete_and_unsharded(array: Any) -> bool:
    return isinstance(array, jax.Array) and _checks.is_concrete(array) and len(array.devices()) == 1


def _padded(arrays: Sequence[Any], shape: tuple[int, ...], padding: Any) -> Any:
    # NumPy pads JAX's arrays too where it can, since `jnp.pad` compiles for each size of graph.
    on_devices = [array for array in arrays if not isinstance(array, np.ndarray)]
    if all(map(_is_concrete_and_unsharded, on_devices)):
        arrays = [np.asarray(array) for array in arrays]
        stacked: Any = np.full((len(arrays), *shape), padding, np.result_type(*arrays))
        for row, array in enumerate(arrays):
            corner = tuple(slice(size) for size in array.shape)
            stacked[(row, *corner)] = array
        return jax.device_put(stacked) if on_devices else stacked

    def pad(array: Any) -> Any:
        widths = [(0, size - own) for size, own in zip(shape, array.shape, strict=True)]
        return jnp.pad(array, widths, constant_values=padding) if widths else array

    return jnp.stack(list(map(pad, arrays)))
