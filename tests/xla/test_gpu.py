"""What only a real GPU can show."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import oracle
import packing
import pytest

from jax_ctc import LabelGraph, beam_search, ctc_loss, forced_align, graph_loss, packed_ctc_loss

pytestmark = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")


def with_gradient(loss, logits, *rest, **options):
    losses, pull_back = jax.vjp(lambda x: loss(x, *rest, backend="native", **options), logits)
    return losses, *pull_back(jnp.ones_like(losses))


def replay(function, batches):
    """Each batch's results from a CUDA graph, after checking them against single launches."""
    compile_with = functools.partial(jax.jit, function)
    replayed = compile_with(compiler_options={"xla_gpu_graph_min_graph_size": 1})
    launched = compile_with(compiler_options={"xla_gpu_graph_min_graph_size": 1000})
    for batch in batches:
        found = jax.device_get(replayed(*batch))
        chex.assert_trees_all_equal(found, jax.device_get(launched(*batch)))
        yield batch, found


def assert_close(found, expected):
    chex.assert_trees_all_close(tuple(found), expected, rtol=1e-6, atol=5e-5)


# With over 127 labels, blocks hand on their edges through a buffer that each replay must refill.
@pytest.mark.parametrize(("frames", "labels"), [(70, 12), (400, 300)])
@pytest.mark.parametrize("classes", [20, 300])
def test_replayed_command_buffers_see_new_inputs(frames, labels, classes):
    def step(logits, *rows):
        labels, logit_lengths, label_lengths = rows
        graph = LabelGraph.from_labels(labels, label_lengths)
        return {
            "loss": with_gradient(ctc_loss, logits, *rows),
            "loss alone": ctc_loss(logits, *rows, backend="native"),
            "graph loss": with_gradient(graph_loss, logits, graph, logit_lengths),
            "alignment": forced_align(logits, *rows, backend="native"),
            "beam": beam_search(logits, logit_lengths, backend="native"),
        }

    batches = (oracle.random_batch(seed, 5, frames, labels, classes) for seed in range(4))
    for batch, found in replay(step, batches):
        expected = oracle.loss_and_gradient(*batch)
        assert_close(found["loss"], expected)
        assert_close(found["graph loss"], expected)
        np.testing.assert_array_equal(found["loss alone"], found["loss"][0])


def test_replayed_packed_rows_see_new_layouts():
    step = functools.partial(with_gradient, packed_ctc_loss, num_segments=3)
    rows = [[(400, 300), (30, 4), (170, 129)], [(20, 7), (200, 140), (0, 0)]]
    batches = (packing.random_packs(seed, rows, 620, 440, 300) for seed in range(4))
    for batch, found in replay(step, batches):
        assert_close(found, packing.loss_and_gradient(batch, 3))
