import functools

import graph_oracle
import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from graph_oracle import WILDCARD, Spec
from numpy.testing import assert_allclose, assert_array_equal
from shapes import native_only

from jax_ctc import LabelGraph, graph_loss


@functools.cache
def _compiled(**options):
    @jax.jit
    def run(logits, graph, lengths, cotangents):
        def losses(logits, weights, final_weights, wildcard_weight):
            changed = graph._replace(
                weights=weights, final_weights=final_weights, wildcard_weight=wildcard_weight
            )
            return graph_loss(logits, changed, lengths, **options)

        found, pull_back = jax.vjp(losses, logits, *graph[1:4])
        return found, pull_back(cotangents.astype(found.dtype))

    return run


def run(logits, graph, lengths=None, cotangents=1.0, *, backend, blank_id=0, normalize=True):
    """The losses, and their gradients for the logits and the three kinds of weight, all traced."""
    compiled = _compiled(backend=backend, blank_id=blank_id, normalize=normalize)
    cotangents = np.broadcast_to(np.float64(cotangents), logits.shape[:-2])
    return jax.device_get(compiled(logits, graph, lengths, cotangents))


@functools.cache
def random_case(blank_id, normalize):
    specs = [graph_oracle.random_spec(seed, 2 + seed % 5, 9, 3, blank_id) for seed in range(24)]
    logits = oracle.random_batch(1, len(specs), 4, 0, 3, scale=2)[0]
    lengths = np.int32([4, 4, 4, 3, 4, 2, 4, 4, 1, 4, 0, 4] * 2)
    expected = [
        graph_oracle.loss_and_gradients(x[:length], spec, blank_id, normalize)
        for x, length, spec in zip(logits, lengths, specs, strict=True)
    ]
    return logits, LabelGraph.stack(spec.build() for spec in specs), lengths, expected


def assert_matches(found, expected, tolerance=3e-6):
    (loss, gradients), (expected_loss, expected_gradients) = found, expected
    assert_allclose(loss, expected_loss, rtol=tolerance, atol=tolerance)
    for gradient, wanted in zip(gradients, expected_gradients, strict=True):
        wanted = np.atleast_1d(wanted)
        assert_allclose(np.atleast_1d(gradient)[: len(wanted)], wanted, atol=tolerance)
        assert not np.atleast_1d(gradient)[len(wanted) :].any()


def row(results, index):
    return jax.tree.map(lambda x: x[index], results)


@pytest.mark.parametrize(("blank_id", "normalize"), [(0, True), (2, False)])
def test_random_graphs_match_the_sum_over_their_paths(backend, blank_id, normalize):
    *arguments, expected = random_case(blank_id, normalize)
    found = run(*arguments, blank_id=blank_id, normalize=normalize, backend=backend)
    assert 16 < np.isfinite(found[0]).sum() < len(expected)
    for index, wanted in enumerate(expected):
        assert_matches(row(found, index), wanted)


def test_float64(backend, x64):
    logits, graph, lengths, expected = random_case(0, True)
    found = run(np.float64(logits), graph, lengths, backend=backend)
    for index, wanted in enumerate(expected):
        assert_matches(row(found, index), wanted, 1e-13)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, *native_only(jnp.float16)])
def test_half_precision(backend, dtype):
    logits, graph, lengths, _ = random_case(0, True)
    logits = logits.astype(dtype)
    losses, gradients = run(logits, graph, lengths, backend=backend)
    expected, expected_gradients = run(np.float32(logits), graph, lengths, backend=backend)
    assert_allclose(losses, expected, rtol=1e-6)
    assert gradients[0].dtype == dtype
    assert_allclose(np.float32(gradients[0]), expected_gradients[0], atol=4e-3)


@functools.cache
def hub_case():
    spec, logits = graph_oracle.hub(range(1, 76)), oracle.random_batch(2, 2, 2, 0, 77, scale=3)[0]
    logits[0, :, 5] += 30  # What may follow a label is then a tiny part of its state's total.
    return spec, logits, [graph_oracle.loss_and_gradients(x, spec) for x in logits]


def test_one_graph_with_many_arcs_at_a_state_serves_a_batch(backend):
    spec, logits, expected = hub_case()
    losses, gradients = run(logits, spec.build(), cotangents=[1, -2], backend=backend)
    assert_allclose(losses, [loss for loss, _ in expected], rtol=1e-6)
    first, second = (gradients for _, gradients in expected)
    assert_allclose(gradients[0], [first[0], -2 * second[0]], atol=3e-6)
    assert_allclose(gradients[1], first[1] - 2 * second[1], atol=3e-6)


def test_links_grow_linearly_with_the_arcs():
    assert (graph_oracle.hub(range(1, 1001)).build().links[..., 0] >= 0).sum() < 12 * 3000
    skippable = [(i, i + 1, label) for i in range(1000) for label in (1 + i % 2, None)]
    assert (LabelGraph.from_arcs(skippable, [1000]).links[..., 0] >= 0).sum() < 12 * 2000


@pytest.mark.parametrize(
    ("frames", "width", "classes", "scale"),
    [(150, 37, 6, 10), (33, 0, 4, 1), *native_only((48, 15, 40, 1))],
)
def test_label_rows_around_a_chunk_give_the_ctc_loss(backend, frames, width, classes, scale):
    logits, labels, lengths, counts = oracle.random_batch(3, 3, frames, width, classes, scale)
    graph = LabelGraph.from_labels(labels, counts)
    losses, gradients = run(logits, graph, lengths, backend=backend)
    expected, expected_gradient = oracle.loss_and_gradient(logits, labels, lengths, counts)
    assert_allclose(losses, expected, rtol=1e-6, atol=5e-7 * frames)
    assert_allclose(gradients[0], expected_gradient, atol=1e-5)
    assert_allclose(gradients[1], -1.0 * (np.arange(width) < counts[:, None]), atol=1e-5)


@pytest.mark.slow
def test_a_long_row_keeps_its_accuracy(kernels, backend, optimized):
    """It also outgrows a block's threads and shared memory."""
    frames = 700 if kernels == "stand-in" else 3000
    logits, labels, *lengths = oracle.random_batch(4, 1, frames, 400, 5, scale=10)
    losses, gradients = run(logits, LabelGraph.from_labels(labels), backend=backend)
    expected, expected_gradient = oracle.loss_and_gradient(logits, labels, *lengths)
    assert_allclose(losses, expected, rtol=1e-6)
    assert_allclose(gradients[0], expected_gradient, atol=3e-5)


def test_a_row_read_correctly_keeps_its_small_gradient(backend):
    logits = 17 * np.eye(5, dtype=np.float32)[[[0, 1, 1, 0, 2, 3, 0]]]
    _, expected = oracle.loss_and_gradient(logits, [[1, 2, 3]], [7], [3])
    _, gradients = run(logits, LabelGraph.from_labels([[1, 2, 3]]), backend=backend)
    assert_allclose(gradients[0], expected, rtol=1e-4, atol=1e-12)


def test_a_wildcard_far_below_the_blank(backend):
    logits = np.float32([[500, 0, 1], [600, 2, -np.inf]])
    loss, gradients = run(logits, LabelGraph.from_arcs([(0, 1, WILDCARD)], [1]), backend=backend)
    assert_allclose(loss, 500 - np.log((1 + np.e) / 2), rtol=1e-6)
    assert_allclose(gradients[0], [[1, -1 / (1 + np.e), -np.e / (1 + np.e)], [0] * 3], atol=1e-6)


def test_bypass_and_insertion_arcs(backend):
    logits, labels = oracle.random_batch(5, 3, 5, 0, 3)[0], [[1, 1, 2], [2, -1, -1], [-1] * 3]
    bypass = -np.float32([[1, 2, 0.5]] * 3)
    graph = jax.jit(LabelGraph.from_labels)(
        np.int32(labels), bypass_weight=bypass, insertion_weight=-1.5, wildcard_weight=-0.25
    )
    losses, gradients = run(logits, graph, backend=backend)
    for index, count in enumerate([3, 1, 0]):
        arcs = [(u, u + 1, labels[index][u], 0.0) for u in range(count)]
        arcs += [(u, u + 1, WILDCARD, bypass[index, u]) for u in range(count)]
        arcs += [(u, u, WILDCARD, -1.5) for u in range(count + 1)]
        loss, wanted = graph_oracle.loss_and_gradients(logits[index], Spec(arcs, {count: 0}, -0.25))
        assert_allclose(losses[index], loss, rtol=2e-6)
        assert_allclose(gradients[0][index], wanted[0], atol=2e-6)
        used = [*range(count), *range(3, 3 + count), *range(6, 7 + count)]
        assert_allclose(gradients[1][index, used], wanted[1], atol=2e-6)
        assert_allclose(gradients[3][index], wanted[3], atol=2e-6)


def test_bad_rows_affect_no_other(backend):
    logits, labels, lengths, counts = oracle.random_batch(6, 12, 20, 4, 5, ragged=False)
    clean = run(logits, LabelGraph.from_labels(labels, counts), lengths, backend=backend)
    lengths[1], logits[1, 17:] = 17, np.nan
    lengths[2] = 3  # Too few frames.
    logits[3, :, labels[3, 0]] = -np.inf
    logits[4, 18, 0], logits[5, 0, 1] = np.nan, np.inf
    labels[6, 1], labels[7, 2], labels[8, 0] = 5, 0, -2
    lengths[9], counts[10] = 21, 5
    logits[11] = np.nan  # Masked by its cotangent.
    graph = jax.jit(LabelGraph.from_labels)(labels, counts)
    losses, gradients = run(logits, graph, lengths, [1.0] * 11 + [0], backend=backend)

    jax.tree.map(assert_array_equal, row((losses, gradients), 0), row(clean, 0))
    assert np.isfinite(losses[1])
    assert np.isfinite(gradients[0][1]).all()
    assert not gradients[0][1, 17:].any()
    assert_array_equal(losses[2:], [np.inf] * 2 + [np.nan] * 8)
    for gradient in gradients:
        assert not gradient[[2, 3, 11]].any()
        assert np.isnan(gradient[4:11]).all()


def test_zero_infinity(backend):
    graph = LabelGraph.from_arcs([(0, 1, 1, -np.inf)], [1])
    logits = np.zeros((3, 2), np.float32)
    assert graph_loss(logits, graph, zero_infinity=True, backend=backend) == 0


@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 2), (2, 3, 1)])
def test_empty_sizes(backend, shape):
    graph = LabelGraph.from_arcs([], {0: -1.5})
    losses, gradients = run(np.zeros(shape, np.float32), graph, backend=backend)
    assert_allclose(losses, [1.5 + shape[1] * np.log(shape[2])] * shape[0], rtol=1e-6)
    assert_allclose(gradients[2], [-shape[0]], rtol=1e-6)


def test_weights_out_of_range_give_nan(backend):
    graph = LabelGraph.from_arcs([(0, 0, 1), (0, 0, 2)], [0])
    weights = np.float32([[np.nan, 0], [np.inf, 0], [9e5, 9e5], [-1e30, 2e3]])
    graphs = LabelGraph.stack([graph] * 4)._replace(weights=weights)
    losses, _ = run(np.zeros((4, 3, 3), np.float32), graphs, backend=backend)
    assert_allclose(losses, [np.nan] * 3 + [3 * np.log(3) - 4e3], rtol=1e-6)


@pytest.mark.jax_version
def test_a_second_derivative_is_refused_by_name():
    graph = LabelGraph.from_arcs([(0, 1, 1)], [1])
    with pytest.raises(TypeError, match="`graph_loss` has no second derivatives"):
        jax.hessian(graph_loss)(np.zeros((3, 2), np.float32), graph)
