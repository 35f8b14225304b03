"""The recipes of docs/loss.md, inside a jitted step whose batch has an invalid row."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest

import jax_ctc

pytestmark = pytest.mark.usefixtures("default_promotion")

PAGE = Path(__file__).parents[2] / "docs" / "loss.md"


@pytest.mark.parametrize("name", ["loss_with_priors", "expected_errors"])
def test_an_invalid_row_shows_and_spoils_no_other(name):
    source = re.search(rf"^def {name}\(.*?\n\n\n", PAGE.read_text("utf-8"), re.DOTALL | re.M)[0]

    @jax.jit
    def step(logits, *rows):
        names = dict(zip(["labels", "logit_lengths", "label_lengths"], rows, strict=True))
        names |= {"jax": jax, "jnp": jnp, "jax_ctc": jax_ctc, "rows": rows}
        exec(source, names)
        return jax.value_and_grad(names[name])(logits)

    good = oracle.random_batch(0, 3, 12, 3, 5)
    assert np.isfinite(step(*good)[0])
    for argument, value in [(0, np.nan), (1, 0), (1, 99), (2, 99), (3, 99)]:
        batch = [np.array(x) for x in good]
        batch[3][1] = 1
        batch[argument][1] = value
        loss, gradient = step(*batch)
        assert np.isnan(loss)
        assert np.isfinite(gradient[::2]).all()
