"""Teaches a small Flax model to read strings of handwritten digits, with no alignments given.

The digits are scikit-learn's copy of the UCI optical recognition set (E. Alpaydin and C. Kaynak).
"""

import jax
import numpy as np
import optax
from flax import nnx
from sklearn.datasets import load_digits
from tqdm.auto import trange

import jax_ctc

BLANK = 10  # After the digits 0 to 9.
SIZE = 8  # A digit is 8 x 8 pixels, and each column of a string is one frame.
MAX_DIGITS = 8
MAX_GAP = 2
STEPS = 700


def load_split():
    """Returns (images, digits) for 1,500 training images, and the same for 297 held-out ones."""
    data = load_digits()
    columns = (data.images / 16).swapaxes(1, 2).astype(np.float32)
    order = np.random.default_rng(0).permutation(len(columns))
    return [(columns[part], data.target[part]) for part in np.split(order, [1500])]


def write_strings(rng, images, digits, count):
    """Makes strings of 3 to 8 digits. Returns their frames, frame counts and -1-padded labels."""
    frames = np.zeros((count, MAX_DIGITS * (SIZE + MAX_GAP), SIZE), np.float32)
    lengths = np.zeros(count, np.int32)
    labels = np.full((count, MAX_DIGITS), -1, np.int32)
    for row in range(count):
        picks = rng.integers(len(images), size=rng.integers(3, MAX_DIGITS + 1))
        for place, pick in enumerate(picks):
            frames[row, lengths[row] : lengths[row] + SIZE] = images[pick]
            lengths[row] += SIZE + rng.integers(MAX_GAP + 1)
            labels[row, place] = digits[pick]
    return frames, lengths, labels


def make_model(width=64):
    rngs = nnx.Rngs(0)
    return nnx.Sequential(
        nnx.Conv(SIZE, width, 5, rngs=rngs),
        nnx.relu,
        nnx.Conv(width, width, 5, rngs=rngs),
        nnx.relu,
        nnx.Conv(width, BLANK + 1, 5, rngs=rngs),
    )


@nnx.jit
def train_step(model, optimizer, frames, lengths, labels):
    def mean_loss(model):
        return jax_ctc.ctc_loss(model(frames), labels, lengths, blank_id=BLANK).mean()

    loss, gradients = nnx.value_and_grad(mean_loss)(model)
    optimizer.update(model, gradients)
    return loss


@nnx.jit
def evaluate(model, frames, lengths, labels):
    """Returns the labels that the model reads, and their character error rate."""
    read = jax_ctc.greedy_decode(model(frames), lengths, blank_id=BLANK).labels
    return read, jax_ctc.edit_distance(read, labels).distance.sum() / (labels >= 0).sum()


def as_text(labels):
    return "".join(str(digit) for digit in labels.tolist() if digit >= 0)


def main():
    rng = np.random.default_rng(0)
    training, held_out = load_split()
    model = make_model()
    schedule = optax.cosine_decay_schedule(1e-2, STEPS)
    optimizer = nnx.Optimizer(model, optax.adamw(schedule), wrt=nnx.Param)

    for step in (progress := trange(STEPS, desc=f"Training on {jax.default_backend()}")):
        loss = train_step(model, optimizer, *write_strings(rng, *training, count=32))
        if step % 20 == 0:
            progress.set_postfix(loss=f"{loss:.3f}", refresh=False)

    frames, lengths, labels = write_strings(rng, *held_out, count=500)
    read, error_rate = evaluate(model, frames, lengths, labels)
    for row in range(5):
        print(f"written {as_text(labels[row]):8}  read {as_text(read[row])}")
    print(f"Held-out character error: {error_rate:.1%}")


if __name__ == "__main__":
    main()
