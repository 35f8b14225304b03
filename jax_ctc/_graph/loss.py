"""The CTC loss of a weighted set of label sequences."""

import functools
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import max_dim
from jax.interpreters import ad
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._checks import Backend
from jax_ctc._graph.call import GraphOperation, check_graph, graph_operands, leading_operands
from jax_ctc._graph.label_graph import LabelGraph
from jax_ctc._guards import unguarded
from jax_ctc._plain import accurate
from jax_ctc._plain import graph_loss as plain
from jax_ctc._plain.batch import real_dtype
from jax_ctc._plain.graph import GraphOptions
from jax_ctc._xla import CLIP, Operands, Result, declared_buffers, sharding


@unguarded
def graph_loss(
    logits: ArrayLike,
    graph: LabelGraph,
    logit_lengths: ArrayLike | None = None,
    *,
    blank_id: int | None = None,
    normalize: bool = True,
    zero_infinity: bool = False,
    backend: Backend = "auto",
) -> Array:
    """The CTC loss of all the label sequences in a graph together.

    The loss sums over every path from the graph's start to a final state:

        graph_loss = -log(sum(exp(path's log-weight - ctc_loss(logits, path's labels))))

    It can be negative if some log-weights are positive, or if two paths have the same labels.
    Padding, impossible rows and NaN are treated as in `ctc_loss`. The loss is differentiable with
    respect to the logits and the graph's weights, but only once, and only in reverse mode. See
    docs/graphs.md.

    Args:
        logits: `[..., T, V]` scores in float16, bfloat16, float32 or float64.
        graph: One `LabelGraph` that all the clips share, or a batch with one graph for each clip.
            Batch axes of `logits` that have size 1 broadcast against the graphs' batch axes.
        logit_lengths: `[...]` frames in each row of `logits`. None means all of them.
        blank_id: The blank's class. A negative one counts from the end. The default is
            `graph.blank_id` for a graph that was built from a vocabulary, and 0 otherwise.
        normalize: Whether to apply log-softmax. If not, the scores are used as given.
        zero_infinity: Whether a row with no path has loss 0 instead of `+inf`.
        backend: `"native"` runs the C++ or CUDA kernels, and raises an error if the device has
            none. `"jax"` runs plain JAX, which works on any device. `"auto"` uses the kernels if
            the device has them, and plain JAX otherwise.

    Returns:
        `[...]` losses in float32, or in float64 for float64 logits.

    Raises:
        TypeError: If a dtype is wrong, or a mask is passed as lengths.
        ValueError: If shapes do not match, or a concrete label, weight or length is out of range.
            Under `jit`, such a value gives its row a NaN loss instead, and `debug_checks` can
            report it.

    Example:
        >>> import jax.numpy as jnp
        >>> from jax_ctc import LabelGraph
        >>> either = LabelGraph.from_arcs([(0, 1, 1), (0, 1, 2)], finals=[1])
        >>> logits = jnp.log(jnp.array([[0.5, 0.3, 0.2]]))
        >>> round(float(jnp.exp(-graph_loss(logits, either))), 4)
        0.5
    """
    logits, logit_lengths, _ = _checks.check_logits(logits, logit_lengths, 0, for_loss=True)
    graph, blank = check_graph(graph, logits.shape, blank_id)
    return _losses(
        logits,
        logit_lengths,
        graph,
        GraphOptions(blank, _checks.check_flag(normalize, "normalize")),
        _checks.check_flag(zero_infinity, "zero_infinity"),
        _checks.check_backend(backend),
    )


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
def _losses(
    logits: Array,
    logit_lengths: Array,
    graph: LabelGraph,
    options: GraphOptions,
    zero_infinity: bool,
    backend: str,
) -> Array:
    # The kernels give a wildcard the summed probability of all labels, and this turns that sum into
    # a mean. With the sum, a wildcard would be free, and a model would learn to emit bursts of
    # labels for one wildcard to absorb.
    labels = jnp.asarray(max_dim(logits.shape[-1] - 1, 1), real_dtype(logits.dtype))
    graph = graph._replace(wildcard_weight=graph.wildcard_weight - accurate.log(labels))
    operands = sharding.vary_together(*graph_operands(logits, logit_lengths, graph))
    losses = _differentiable(options, backend, *operands)
    return jnp.where(losses == jnp.inf, 0, losses) if zero_infinity else losses


def _value(_: GraphOptions, clip: Operands) -> list[Result]:
    return [Result(CLIP, (), clip.weights.dtype)]


def _saved(options: GraphOptions, clip: Operands) -> list[Result]:
    return _value(options, clip) + declared_buffers("graph_loss_saved", options, clip)


def _gradients(_: GraphOptions, clip: Operands) -> list[Result]:
    return [
        Result(CLIP, clip.logits.shape, clip.logits.dtype, like_logits=True),
        Result(CLIP, clip.weights.shape, clip.weights.dtype),
    ]


def _plain_forward(options: GraphOptions, *operands: Array) -> list[Array]:
    """The backward pass recomputes, so nothing reads these zeros and XLA drops them."""
    clip = Operands(**dict(zip(_loss.for_each.signature.operands, operands, strict=True)))
    unused = [jnp.zeros(x.shape, x.dtype) for x in _saved(options, clip)[1:]]
    return [plain.loss(options, *operands), *unused]


def _plain_backward(options: GraphOptions, *operands: Array) -> list[Array]:
    *inputs, loss, _, _, cotangent = operands
    return plain.gradients(options, loss, cotangent, *inputs)


_loss = GraphOperation("graph_loss", [], _value, lambda *args: [plain.loss(*args)])
_forward = GraphOperation("graph_loss_forward", [], _saved, _plain_forward)
_backward = GraphOperation(
    "graph_loss_backward",
    ["losses", "frame_stats", "checkpoints", "cotangents"],
    _gradients,
    _plain_backward,
)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _differentiable(options: GraphOptions, backend: str, *operands: Array) -> Array:
    return _loss(*operands, options=options, backend=backend)[0]


def _forward_rule(options: GraphOptions, backend: str, *operands: Array) -> tuple[Array, Any]:
    losses, *saved = _forward(*operands, options=options, backend=backend)
    return losses, (*operands, losses, *saved)


def _backward_rule(options: GraphOptions, backend: str, saved: Any, cotangents: Array) -> Any:
    for_logits, for_weights = _backward(*saved, cotangents, options=options, backend=backend)
    weights = jax.typeof(leading_operands(saved).weights)
    for_weights = for_weights.sum(tuple(range(for_weights.ndim - weights.ndim)))
    if (mesh := jax.typeof(for_weights).sharding.mesh).explicit_axes:
        # The batch may be sharded although the graphs are not.
        for_weights = jax.reshard(for_weights, jax.NamedSharding(mesh, weights.sharding.spec))
    return for_logits, None, None, for_weights, None, None


def _refuse_second_derivative(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("`graph_loss` has no second derivatives. For plain label rows, use `ctc_loss`.")


_differentiable.defvjp(_forward_rule, _backward_rule)
for _operation in (_forward.for_each, _forward.shared, _backward.for_each, _backward.shared):
    ad.primitive_jvps[_operation.primitive] = _refuse_second_derivative
