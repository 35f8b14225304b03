"""Probabilities passed as logits decode badly, so they are refused where they can be seen."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_ctc import beam_search, forced_align, greedy_decode

LOGITS = np.random.default_rng(0).normal(size=(2, 6, 30)).astype(np.float32)
LENGTHS = np.int32([6, 3])
CALLS = {
    "greedy_decode": greedy_decode,
    "beam_search": beam_search,
    "forced_align": lambda logits, lengths: forced_align(logits, [[1], [2]], lengths),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray, jnp.bfloat16, np.float16])
def test_probabilities_are_refused(name, convert):
    probabilities = np.array(jax.nn.softmax(LOGITS))
    probabilities[1, 3:] = -7  # Padding does not count.
    with pytest.raises(ValueError, match=r"holds probabilities.*log"):
        CALLS[name](convert(probabilities), LENGTHS)


def test_logits_that_only_start_like_probabilities_pass():
    logits = LOGITS.copy()
    logits[0] = 1 / 30
    assert greedy_decode(logits, LENGTHS).lengths[0] == 0
    assert greedy_decode(np.eye(3)[[1, 0, 2]]).labels.tolist() == [1, 2, -1]
    constant = jnp.asarray(logits)
    assert jax.jit(lambda lengths: greedy_decode(constant, lengths))(LENGTHS).lengths[0] == 0
