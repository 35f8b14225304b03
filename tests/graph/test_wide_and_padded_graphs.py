"""States with many arcs, and padding, which the builder and the CPU's kernels treat apart."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jax_ctc import LabelGraph, ctc_loss, forced_align, graph_decode, graph_loss

FIRST, MIDDLE, LAST = [1, 2, 3], range(1, 76), [2, 40]
CLASSES = 76


def wide_graph():
    """One label of FIRST, one of MIDDLE, and then perhaps one of LAST."""
    arcs = [(0, 1, label) for label in FIRST] + [(1, 2, label) for label in MIDDLE]
    arcs += [(2, 3, None), *((3, 4, label) for label in LAST)]
    return LabelGraph.from_arcs(arcs, finals=[2, 4])


@pytest.mark.parametrize("max_arcs", [None, 200])
def test_a_wide_graph_agrees_with_the_list_of_its_sequences(backend, max_arcs):
    rows = np.array([list(itertools.product(FIRST, MIDDLE, [*LAST, -1]))] * 4)
    logits = 3 * np.random.default_rng(0).standard_normal((4, 6, CLASSES), np.float32)
    logits[:2, :, 2] += 8  # Repeats of this label need a blank between them.
    graph = LabelGraph.stack([wide_graph()] * 4, max_arcs=max_arcs)

    def summed(logits):
        return -jax.nn.logsumexp(-ctc_loss(logits[:, None], rows), axis=1).sum()

    loss, gradient = jax.value_and_grad(lambda x: graph_loss(x, graph, backend=backend).sum())(
        logits
    )
    expected_loss, expected_gradient = jax.value_and_grad(summed)(logits)
    assert_allclose(loss, expected_loss, rtol=1e-5)
    assert_allclose(gradient, expected_gradient, atol=1e-5)

    best = graph_decode(logits, graph, backend=backend)
    scores = np.asarray(forced_align(logits[:, None], rows).scores)
    assert_allclose(best.scores, scores.max(1), rtol=1e-5)
    assert_array_equal(best.labels[:, :3], rows[0, scores.argmax(1)])


def test_backends_break_a_wide_graphs_ties_alike(kernels, backend):
    if kernels == "jax":
        pytest.skip("it is the reference")
    logits = np.float32(np.random.default_rng(0).integers(0, 2, (8, 6, CLASSES)))
    found, expected = (
        graph_decode(logits, wide_graph(), backend=name) for name in (backend, "jax")
    )
    assert_array_equal(found.labels, expected.labels)
    assert_array_equal(found.starts, expected.starts)


def test_graphs_of_labels_stack_as_they_do_when_traced():
    def stacked(*rows):
        return LabelGraph.stack(map(LabelGraph.from_labels, rows))

    rows = np.array([1, 2, 2]), np.array([3])
    for found, expected in zip(stacked(*rows), jax.jit(stacked)(*rows), strict=True):
        assert isinstance(found, jax.Array)
        assert_array_equal(found, expected, strict=True)
