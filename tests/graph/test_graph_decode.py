import functools

import graph_oracle
import jax
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jax_ctc import LabelGraph, forced_align, graph_decode, graph_loss, greedy_decode

traced_decode = jax.jit(graph_decode, static_argnames=("blank_id", "backend"))


def classes_by_frame(best, frames, blank=0):
    path = np.full(frames, blank)
    for label, start, end in zip(best.labels, best.starts, best.ends, strict=True):
        path[start:end] = label
    return path.tolist()


def rows(result):
    result = jax.device_get(result)
    return [jax.tree.map(lambda x, i=i: x[i], result) for i in range(len(result.scores))]


@functools.cache
def random_case():
    specs = [graph_oracle.random_spec(seed, 2 + seed % 5, 9, 3, 1) for seed in range(36)]
    logits = oracle.random_batch(1, len(specs), 4, 0, 3, scale=2)[0]
    logits[::2] *= 20  # So that the best path can lie far below the frames' best classes.
    lengths = np.int32([4, 4, 4, 3, 4, 2, 4, 4, 1, 4, 0, 4] * 3)
    expected = [
        graph_oracle.best_path(x[:length], spec, 1)
        for x, length, spec in zip(logits, lengths, specs, strict=True)
    ]
    return logits, LabelGraph.stack(spec.build() for spec in specs), lengths, expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_random_graphs_give_the_best_of_their_paths(backend, dtype):
    logits, graph, lengths, expected = random_case()
    with jax.enable_x64(dtype == np.float64):
        found = rows(graph_decode(dtype(logits), graph, lengths, blank_id=1, backend=backend))
    for best, (score, path) in zip(found, expected, strict=True):
        assert_allclose(best.scores, score, rtol=2e-6, atol=2e-6)
        if score == -np.inf:
            assert best.lengths == 0
        else:
            assert classes_by_frame(best, len(path), 1) == path


def test_any_sequence_gives_the_greedy_path(backend):
    logits, _, lengths, _ = oracle.random_batch(2, 3, 21, 0, 90, scale=3)
    logits[:, 1::3] = logits[:, ::3]  # Labels that last two frames.
    logits = logits.astype(jax.numpy.bfloat16)
    logits[np.arange(3)[:, None], np.arange(21), logits.argmax(-1)] += 1
    anything = LabelGraph.from_arcs([(0, 0, label) for label in range(1, 90)], [0])
    found = graph_decode(logits, anything, lengths, backend=backend)
    for field, wanted in zip(found, greedy_decode(logits, lengths, backend="jax"), strict=True):
        assert_allclose(field, wanted, rtol=1e-5)


def assert_aligns_alike(logits, labels, lengths, counts, backend):
    best = graph_decode(logits, LabelGraph.from_labels(labels, counts), lengths, backend=backend)
    alignment = forced_align(logits, labels, lengths, counts)
    assert_array_equal(best.lengths, counts)
    assert_allclose(best.scores, alignment.scores, rtol=1e-6)
    for name in ("starts", "ends", "confidences"):
        found = np.asarray(getattr(best, name))[:, : labels.shape[1]]
        assert_allclose(found, getattr(alignment, name), rtol=1e-5, atol=1e-30)


def test_label_rows_give_the_forced_alignment_with_its_ties(backend):
    logits, *rest = oracle.random_batch(3, 4, 70, 21, 4)
    assert_aligns_alike(np.round(logits), *rest, backend)


@pytest.mark.slow
def test_a_row_too_long_to_keep_every_move(kernels, backend, optimized):
    frames, width = {"stand-in": (2048, 30), "jax": (2048, 300)}.get(kernels, (12_000, 3000))
    assert_aligns_alike(*oracle.random_batch(4, 1, frames, width, 6), backend)


@pytest.mark.native_only  # Plain JAX is the reference.
def test_backends_break_ties_alike(backend):
    specs = [graph_oracle.random_spec(seed, 12, 70, 4) for seed in range(6)]
    graph = LabelGraph.stack(spec.build() for spec in specs)
    graph = graph._replace(
        weights=np.minimum(np.round(graph.weights), 0), wildcard_weight=-np.ones(6)
    )
    logits = np.round(oracle.random_batch(5, 6, 40, 0, 4, scale=2)[0])
    for beam in (np.inf, 1.0):
        found, wanted = (
            graph_decode(logits, graph, beam_threshold=beam, backend=name)
            for name in (backend, "jax")
        )
        for field, expected in zip(found, wanted, strict=True):
            assert_allclose(field, expected, rtol=1e-5)


@pytest.mark.parametrize("beam", [np.inf, 30.0])
def test_a_large_graph_that_the_speech_is_not_in(kernels, backend, beam):
    if kernels in ("jax", "stand-in"):
        pytest.skip("the CPU's kernels search large graphs in their own way")
    rng = np.random.default_rng(0)
    rows = rng.integers(1, 20, (3000, 6))
    weights = np.where(rng.random(rows.shape) < 0.1, -rng.random(rows.shape), 0)
    arcs = [
        (6 * row + u if u else 0, 6 * row + u + 1, rows[row, u], weights[row, u])
        for row, u in np.ndindex(rows.shape)
    ]
    graph = LabelGraph.from_arcs(arcs, range(6, rows.size + 1, 6))
    logits = 8 * rng.standard_normal((3, 12, 20), np.float32)
    found, wanted = (
        graph_decode(logits, graph, beam_threshold=beam, backend=name) for name in (backend, "jax")
    )
    assert_array_equal(found.labels, wanted.labels)
    assert_allclose(found.scores, wanted.scores, rtol=1e-6)


def test_pruning_drops_a_path_that_starts_badly(backend):
    graph = LabelGraph.from_arcs([(0, 1, 1), (1, 3, 2), (0, 2, 2), (2, 3, 1)], [3])
    logits = np.float32([[-50, 0, -5], [-50, 0, -9]])
    for beam, labels in [(5.5, [2, 1]), (4.5, [-1, -1])]:
        best = traced_decode(logits, graph, beam_threshold=beam, backend=backend)
        assert best.labels.tolist() == labels


def test_bad_rows_have_no_tokens(backend):
    logits, labels, lengths, _ = oracle.random_batch(6, 6, 9, 3, 5, ragged=False)
    lengths[0], logits[0, 8:] = 8, np.nan
    lengths[1], lengths[2], logits[3, 2, 1], labels[4, 0], logits[5, 1] = 2, 10, np.nan, 5, -np.inf
    found = rows(traced_decode(logits, LabelGraph.from_labels(labels), lengths, backend=backend))
    assert found[0].labels[:4].tolist() == [*labels[0], -1]
    assert_array_equal([best.scores for best in found[1:]], [-np.inf] + [np.nan] * 4)
    for best in found[1:]:
        assert (best.lengths, best.confidences.max()) == (0, 0)
        assert {*best.labels, *best.starts, *best.ends} == {-1}


@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 2)])
def test_empty_sizes(backend, shape):
    graph = LabelGraph.from_arcs([(0, 1, None, -1.0)], {1: -0.5})
    best = graph_decode(np.zeros(shape, np.float32), graph, backend=backend)
    assert best.labels.shape == shape[:2]
    assert best.scores.tolist() == [-1.5] * shape[0]


@functools.cache
def results_of_corrupt_graphs(kernels):
    """The losses, the best paths' scores and a gradient, for graphs with one wrong number each."""
    rng, count = np.random.default_rng(7), 150
    graph = LabelGraph.stack([graph_oracle.random_spec(4, 5, 14, 3).build()] * count)
    for row in range(1, count):
        values = graph[[0, 4, 5][row % 3]][row].reshape(-1)
        values[rng.integers(values.size)] = rng.choice([-(2**31), -3, 0, 1, 7, 25, 2**31 - 1])
    logits = oracle.random_batch(8, 1, 5, 0, 3)[0]
    backend = "jax" if kernels == "jax" else "native"

    @jax.jit
    def run(graph):
        losses, gradient = jax.vjp(lambda x: graph_loss(x, graph, backend=backend), logits)
        scores = graph_decode(logits, graph, backend=backend).scores
        return losses, scores, gradient(np.ones(count, np.float32))

    return jax.device_get(run(graph))


@pytest.mark.native_only  # Plain JAX is the reference.
def test_corrupt_graphs_are_refused_alike_and_never_followed_out_of_bounds(kernels):
    losses, scores, _ = results_of_corrupt_graphs(kernels)
    assert_array_equal(np.isnan(losses), np.isnan(scores))
    assert 30 < np.isnan(losses).sum() < 120
    assert_allclose([losses, scores], results_of_corrupt_graphs("jax")[:2], rtol=1e-5)


def test_scores_that_are_not_normalised_are_taken_as_they_are(backend):
    logits = np.float32(np.random.default_rng(0).normal(size=(9, 4)))
    graph = LabelGraph.from_arcs([(0, 1, 1), (0, 1, 2), (1, 2, 3)], [2])
    best = graph_decode(logits, graph, normalize=False, backend=backend)
    labels = np.asarray(best.labels)[:2]
    np.testing.assert_array_equal(labels, np.asarray(graph_decode(logits, graph).labels)[:2])
    expected = forced_align(logits, labels, normalize=False)
    np.testing.assert_allclose(best.scores, expected.scores, 1e-5)
    np.testing.assert_allclose(best.confidences[:2], expected.confidences, 1e-5)
