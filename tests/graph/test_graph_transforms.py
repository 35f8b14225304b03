"""Label graphs under `vmap`, `grad` and sharding."""

import functools

import chex
import graph_oracle
import jax
import numpy as np
import oracle
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from loss_checks import custom_calls

from jax_ctc import LabelGraph, ctc_loss, graph_decode, graph_loss

pytestmark = pytest.mark.jax_version

LOGITS, LABELS, LENGTHS, _ = oracle.random_batch(0, 4, 9, 3, 4)
SPEC = graph_oracle.random_spec(4, 4, 12, 4)
assert_close = functools.partial(chex.assert_trees_all_close, rtol=1e-5, atol=1e-5)


def row_losses(logits, weight, labels, **options):
    graph = LabelGraph.from_labels(labels, bypass_weight=weight, insertion_weight=2 * weight)
    return graph_loss(logits, graph, **options)


def shared_losses(logits, weight, labels, **options):
    arcs = [(*arc[:3], arc[3] + weight) for arc in SPEC.arcs]
    return graph_loss(logits, LabelGraph.from_arcs(arcs, SPEC.finals), **options)


def gradients(losses, **options):
    return jax.grad(lambda *args: losses(*args, **options).sum(), (0, 1))


@functools.cache
def expected(losses):
    return jax.device_get(jax.jit(gradients(losses))(LOGITS, -1.0, LABELS))


@pytest.mark.parametrize("losses", [row_losses, shared_losses])
def test_traced_weights_have_the_slope_of_finite_differences(losses):
    above, below = (jax.jit(losses)(LOGITS, -1.0 + step, LABELS).sum() for step in (0.01, -0.01))
    np.testing.assert_allclose(expected(losses)[1], (above - below) / 0.02, rtol=2e-3)


@pytest.mark.parametrize("losses", [row_losses, shared_losses])
@pytest.mark.parametrize("backend", ["native", "jax"])
def test_vmap_is_one_call(losses, backend):
    mapped = jax.vmap(gradients(losses, backend=backend), (0, None, 0))
    for_logits, for_weight = jax.jit(mapped)(LOGITS, -1.0, LABELS)
    assert_close((for_logits, for_weight.sum()), expected(losses))
    if backend == "native":
        text, calls = custom_calls(mapped, LOGITS, -1.0, LABELS)
        assert calls == ["graph_loss_backward", "graph_loss_forward"]
        assert " while(" not in text


def test_vmap_over_the_weights_of_a_shared_graph():
    weights = np.float32([-1, -2])
    mapped = jax.jit(jax.vmap(gradients(shared_losses), (None, 0, None)))(LOGITS, weights, LABELS)
    assert_close(jax.tree.map(lambda x: x[0], mapped), expected(shared_losses))


def test_logits_broadcast_against_several_graphs():
    def total(logits, loss, labels):
        return loss(logits[:, None], labels, LENGTHS[:, None]).sum()

    labels = np.stack([LABELS, LABELS[::-1]], 1)
    assert_close(
        jax.value_and_grad(total)(LOGITS, graph_loss, LabelGraph.from_labels(labels)),
        jax.value_and_grad(total)(LOGITS, ctc_loss, labels),
    )


@pytest.mark.parametrize("losses", [row_losses, shared_losses])
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_a_sharded_batch_is_not_gathered(losses, axis_type):
    mesh = jax.make_mesh((4,), ("data",), (axis_type,), devices=jax.devices("cpu"))
    logits, labels = jax.device_put((LOGITS, LABELS), NamedSharding(mesh, P("data")))
    with jax.set_mesh(mesh):
        compiled = jax.jit(gradients(losses)).lower(logits, -1.0, labels).compile()
        found = compiled(logits, -1.0, labels)
        best = jax.jit(graph_decode)(logits, SPEC.build())
    assert "all-gather" not in compiled.as_text()
    assert_close(jax.device_get(found), expected(losses))
    assert_close(jax.device_get(best), jax.device_get(graph_decode(LOGITS, SPEC.build())))


@pytest.mark.parametrize("losses", [row_losses, shared_losses])
def test_shard_map_sums_the_gradient_of_a_replicated_weight(losses):
    mesh = jax.make_mesh((4,), ("data",), (AxisType.Auto,), devices=jax.devices("cpu"))
    specs = (P("data"), P(), P("data"))
    divided = jax.shard_map(losses, mesh=mesh, in_specs=specs, out_specs=P("data"))
    assert_close(
        jax.device_get(jax.jit(gradients(divided))(LOGITS, -1.0, LABELS)), expected(losses)
    )


def test_batches_within_max_arcs_have_one_shape(backend):
    rng = np.random.default_rng(0)

    def pronunciations(phones):
        arcs = [(u, u + 1, label) for u in range(phones) for label in rng.choice(5, 2, False) + 1]
        arcs += [(u, u + 1, None, -1.0) for u in range(0, phones, 3)]
        return LabelGraph.from_arcs(arcs, [phones])

    logits = np.float32(rng.normal(size=(2, 12, 6)))
    batches = [[pronunciations(size) for size in sizes] for sizes in [(1, 2), (8, 3), (0, 5)]]
    padded = [LabelGraph.stack(graphs, max_arcs=19) for graphs in batches]
    assert len({tuple(x.shape for x in jax.tree.leaves(graph)) for graph in padded}) == 1
    found = graph_loss(logits, padded[1], backend=backend)
    np.testing.assert_allclose(found, graph_loss(logits, LabelGraph.stack(batches[1])), 1e-6)
    with pytest.raises(ValueError, match="19 arcs, but `max_arcs` is 18"):
        LabelGraph.stack(batches[1], max_arcs=18)
    with pytest.raises(ValueError, match="Number the states without gaps"):
        LabelGraph.stack([LabelGraph.from_arcs([(0, 30, 1)], [30])], max_arcs=19)
