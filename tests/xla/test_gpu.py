"""What only a real GPU can show."""

import functools

import chex
import jax
import numpy as np
import oracle
import pytest

from jax_ctc import beam_search, ctc_loss, forced_align

pytestmark = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")


def step(logits, labels, logit_lengths, label_lengths):
    rows = labels, logit_lengths, label_lengths
    losses, pull_back = jax.vjp(lambda x: ctc_loss(x, *rows, backend="native"), logits)
    return (
        (losses, *pull_back(np.ones(losses.shape, np.float32))),
        forced_align(logits, *rows, backend="native"),
        beam_search(logits, logit_lengths, backend="native"),
    )


@pytest.mark.parametrize("classes", [20, 300])
def test_replayed_command_buffers_see_new_inputs(classes):
    compile_with = functools.partial(jax.jit, step)
    replayed = compile_with(compiler_options={"xla_gpu_graph_min_graph_size": 1})
    launched = compile_with(compiler_options={"xla_gpu_graph_min_graph_size": 1000})
    for seed in range(4):
        batch = oracle.random_batch(seed, 5, 70, 12, classes)
        found = jax.device_get(replayed(*batch))
        chex.assert_trees_all_equal(found, jax.device_get(launched(*batch)))
        for values, expected in zip(found[0], oracle.loss_and_gradient(*batch), strict=True):
            np.testing.assert_allclose(values, expected, rtol=1e-6, atol=1e-5)
