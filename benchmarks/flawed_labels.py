"""Trains the digits example on labels of which a third are wrong, with and without bypass arcs."""

from typing import Any

import numpy as np
import optax
from flax import nnx

from benchmarks.figures import Row, percent
from benchmarks.harness import table
from examples import train_digits as example
from jax_ctc import LabelGraph, ctc_loss, graph_loss

DIGITS = example.BLANK
SEEDS = range(1, 6)
OPTIMIZER = optax.adamw(optax.cosine_decay_schedule(1e-2, example.STEPS))


@nnx.jit(static_argnums=0)
def train_step(bypass_weight: float | None, model: Any, optimizer: Any, batch: Any) -> None:
    frames, lengths, labels = batch

    def loss(model: Any) -> Any:
        if bypass_weight is None:
            return ctc_loss(model(frames), labels, lengths, blank_id=example.BLANK).mean()
        graph = LabelGraph.from_labels(labels, bypass_weight=bypass_weight)
        return graph_loss(model(frames), graph, lengths, blank_id=example.BLANK).mean()

    optimizer.update(model, nnx.grad(loss)(model))


def held_out_error(bypass_weight: float | None, share_wrong: float, seed: int) -> float:
    """An image with a wrong label keeps it, as in a real data set, so the model can learn it."""
    rng = np.random.default_rng(seed)
    (images, digits), (test_images, test_digits) = example.load_split()
    is_wrong = rng.permutation(len(digits)) < share_wrong * len(digits)
    digits = np.where(is_wrong, (digits + rng.integers(1, DIGITS, len(digits))) % DIGITS, digits)
    model = example.make_model()
    optimizer = nnx.Optimizer(model, OPTIMIZER, wrt=nnx.Param)
    for _ in range(example.STEPS):
        batch = example.write_strings(rng, images, digits, count=32)
        train_step(bypass_weight, model, optimizer, batch)
    test = example.write_strings(np.random.default_rng(0), test_images, test_digits, count=500)
    _, error = example.evaluate(model, *test)
    return float(error)


@table(
    "Loss",
    {"`ctc_loss`": None, "`bypass_weight=-1`": -1.0, "`bypass_weight=0`": 0.0},
    ["flax", "optax"],
)
def digits(bypass_weight: float | None) -> Row:
    errors = [held_out_error(bypass_weight, 1 / 3, seed) for seed in SEEDS]
    return {
        "A third wrong": percent(sum(errors) / len(errors)),
        "Range over seeds": f"{min(errors):.1%} to {max(errors):.1%}",
        "None wrong": percent(held_out_error(bypass_weight, 0, SEEDS[0])),
    }
