"""Trains the digits example on labels of which a third are wrong, with and without bypass arcs.

python benchmarks/flawed_labels.py
"""

import functools
import sys
from pathlib import Path

import numpy as np
import optax
from flax import nnx
from harness import print_header, print_row

import jax_ctc

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import train_digits as example

DIGITS = example.BLANK
SEEDS = range(1, 6)
OPTIMIZER = optax.adamw(optax.cosine_decay_schedule(1e-2, example.STEPS))


def plain_loss(logits, labels, lengths):
    return jax_ctc.ctc_loss(logits, labels, lengths, blank_id=example.BLANK)


@functools.cache
def bypassing(weight):
    def loss(logits, labels, lengths):
        graph = jax_ctc.LabelGraph.from_labels(labels, bypass_weight=weight)
        return jax_ctc.graph_loss(logits, graph, lengths, blank_id=example.BLANK)

    return loss


@functools.partial(nnx.jit, static_argnums=0)
def train_step(loss, model, optimizer, frames, lengths, labels):
    gradients = nnx.grad(lambda model: loss(model(frames), labels, lengths).mean())(model)
    optimizer.update(model, gradients)


def held_out_error(loss, share_wrong, seed):
    """An image with a wrong label keeps it, as in a real data set, so the model can learn it."""
    rng = np.random.default_rng(seed)
    (images, digits), held_out = example.load_split()
    is_wrong = rng.permutation(len(digits)) < share_wrong * len(digits)
    digits = (digits + is_wrong * rng.integers(1, DIGITS, len(digits))) % DIGITS
    model = example.make_model()
    optimizer = nnx.Optimizer(model, OPTIMIZER, wrt=nnx.Param)
    for _ in range(example.STEPS):
        train_step(loss, model, optimizer, *example.write_strings(rng, images, digits, count=32))
    test = example.write_strings(np.random.default_rng(0), *held_out, count=500)
    return float(example.evaluate(model, *test)[1])


if __name__ == "__main__":
    losses = {"ctc_loss": plain_loss} | {f"bypass_weight={x}": bypassing(x) for x in (-1.0, 0.0)}
    print_header("Held-out character error", "Wrong labels", "Loss", "Mean", "Each seed")
    for share, seeds in [(1 / 3, SEEDS), (0, SEEDS[:1])]:
        for name, loss in losses.items():
            errors = [held_out_error(loss, share, seed) for seed in seeds]
            each = ", ".join(f"{error:.1%}" for error in errors)
            print_row(f"{share:.0%}", name, f"{np.mean(errors):.1%}", each)
