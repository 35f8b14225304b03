"""The most probable path through the frames among those that a graph allows."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._checks import Backend
from jax_ctc._graph.call import GraphOperation, check_graph, graph_operands
from jax_ctc._graph.label_graph import LabelGraph
from jax_ctc._guards import unguarded
from jax_ctc._plain import graph_decode as plain
from jax_ctc._plain.graph import GraphOptions
from jax_ctc._results import Hypotheses
from jax_ctc._xla import CLIP, Operands, Result, sharding


@unguarded
def graph_decode(
    logits: ArrayLike,
    graph: LabelGraph,
    logit_lengths: ArrayLike | None = None,
    *,
    blank_id: int | None = None,
    normalize: bool = True,
    beam_threshold: ArrayLike | None = None,
    backend: Backend = "auto",
) -> Hypotheses:
    """Finds the most probable alignment of any label sequence in a graph.

    This is the Viterbi algorithm. It is exact unless `beam_threshold` is given. Logits and weights
    are rounded to multiples of 2^-28 and then summed exactly, so every backend finds the same path.

    A row with no path gets a score of `-inf`. A row with NaN or `+inf` in an unpadded frame gets a
    score of NaN. In both cases the row has no tokens, and other rows are unaffected. No gradient
    flows through the result. See docs/graphs.md.

    Args:
        logits: `[..., T, V]` scores in float16, bfloat16, float32 or float64.
        graph: One `LabelGraph` that all the clips share, or a batch with one graph for each clip.
            Batch axes of `logits` that have size 1 broadcast against the graphs' batch axes.
        logit_lengths: `[...]` frames in each row of `logits`. None means all of them.
        blank_id: The blank's class. A negative one counts from the end. The default is
            `graph.blank_id` for a graph that was built from a vocabulary, and 0 otherwise.
        normalize: Whether to apply log-softmax. It changes scores and confidences, not the path.
        beam_threshold: After each frame, drop the paths that score more than this many nats below
            the best one. Pruning saves time on a CPU, but it can lose the best path, or leave no
            path that reaches a final state. The threshold may be traced. By default nothing is
            pruned.
        backend: `"native"` runs the C++ or CUDA kernels, and raises an error if the device has
            none. `"jax"` runs plain JAX, which works on any device. `"auto"` uses the kernels if
            the device has them, and plain JAX otherwise.

    Returns:
        `Hypotheses` with the best path's tokens, their frames and their confidences. A wildcard arc
        emits no token. The score is the path's log-probability plus its log-weights in the graph.

    Raises:
        TypeError: If a dtype is wrong, or a mask is passed as lengths.
        ValueError: If shapes do not match, or a concrete label, weight or length is out of range.
            Under `jit`, such a value gives its row a NaN score instead, and `debug_checks` can
            report it.

    Example:
        >>> import jax.numpy as jnp
        >>> from jax_ctc import LabelGraph
        >>> two_labels = LabelGraph.from_arcs([(0, 1, 1), (0, 1, 2), (1, 2, 2)], finals=[2])
        >>> probabilities = jnp.array([[0.1, 0.8, 0.1], [0.6, 0.1, 0.3], [0.8, 0.1, 0.1]])
        >>> best = graph_decode(jnp.log(probabilities), two_labels)
        >>> print(best.labels, best.starts)
        [ 1  2 -1] [ 0  1 -1]
    """
    logits, logit_lengths, _ = _checks.check_logits(logits, logit_lengths, 0)
    beam = _checks.as_array(np.inf if beam_threshold is None else beam_threshold, "beam_threshold")
    if beam.ndim or (_checks.is_concrete(beam) and not np.asarray(beam) >= 0):
        raise ValueError(f"`beam_threshold` is {beam_threshold!r}; use a scalar of at least 0.")
    graph, blank = check_graph(graph, logits.shape, blank_id)
    options = GraphOptions(blank, _checks.check_flag(normalize, "normalize"))
    return _decode(logits, logit_lengths, graph, beam, options, _checks.check_backend(backend))


@functools.partial(jax.jit, static_argnums=(4, 5))
def _decode(
    logits: Array,
    logit_lengths: Array,
    graph: LabelGraph,
    beam: Array,
    options: GraphOptions,
    backend: str,
) -> Hypotheses:
    operands = graph_operands(logits, logit_lengths, graph)
    beams = jnp.zeros_like(operands.logit_lengths, jnp.float32) + beam.astype(jnp.float32)
    *fields, paths = _operation(
        *lax.stop_gradient([*operands, beams]), options=options, backend=backend
    )
    best = Hypotheses(*fields)
    if graph.outputs.size == 0:
        return best
    rewrite = _with_outputs
    graph_axis = 0 if graph.labels.ndim > 1 else None
    for _ in best.lengths.shape:
        rewrite = jax.vmap(rewrite, in_axes=(0, 0, graph_axis, graph_axis))
    shardings = Hypotheses._make(jax.typeof(field).sharding for field in best)
    rewrite = sharding.automatically_sharded(
        rewrite, jax.typeof(best.labels).sharding.mesh, shardings
    )
    arc_of_node = graph.nodes[..., 0]  # The first field of GraphNode.
    return rewrite(best, paths, graph.outputs, arc_of_node)


def _with_outputs(best: Hypotheses, path: Array, outputs: Array, arc_of_node: Array) -> Hypotheses:
    """Gives one clip's tokens their arcs' output labels. `path` has a node for each frame."""
    if path.size == 0:
        return best
    written = outputs.astype(jnp.int32)[arc_of_node[path[best.starts]]]
    is_kept = (best.labels >= 0) & (written >= 0)
    places = jnp.where(is_kept, jnp.cumsum(is_kept) - 1, path.size)

    def kept(values: Array, padding: int) -> Array:
        return jnp.full_like(values, padding).at[places].set(values, mode="drop")

    return best._replace(
        labels=kept(written, -1),
        lengths=is_kept.sum(dtype=jnp.int32),
        starts=kept(best.starts, -1),
        ends=kept(best.ends, -1),
        confidences=kept(best.confidences, 0),
    )


def _results(_: GraphOptions, clip: Operands) -> list[Result]:
    """The fields of `Hypotheses`, and then the node of each frame."""
    length, score = (Result(CLIP, (), dtype) for dtype in (jnp.int32, clip.weights.dtype))
    integers, reals = (x._replace(shape=clip.logits.shape[:1]) for x in (length, score))
    return [integers, length, score, integers, integers, reals, integers]


_operation = GraphOperation("graph_decode", ["beam_thresholds"], _results, plain.decode)
