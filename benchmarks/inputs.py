"""The batches that are timed: random ones, and real models' logits."""

import functools
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import Unavailable
from benchmarks.shapes import Shape
from tests.support.recordings import Prompts

# A case that stands for `speech_batch()`, among shapes.
SPEECH = {"wav2vec2 on speech": None}
# The two sets of telephone prompts, by the names of their rows and columns.
PROMPTS = {"Letters": "characters", "Pieces": "pieces"}


class Batch(NamedTuple):
    logits: Any
    labels: Any
    logit_lengths: Any
    label_lengths: Any

    @property
    def shape(self) -> Shape:
        clips, frames, classes = self.logits.shape
        return Shape(clips, frames, self.labels.shape[1], classes)


def random_batch(shape: Shape, ragged: bool = False) -> Batch:
    """Standard normal float32 logits, and `random_labels`."""
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((shape.clips, shape.frames, shape.classes), np.float32)
    return Batch(logits, *random_labels(shape, ragged))


def random_labels(shape: Shape, ragged: bool = False) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Labels and both lengths. Ragged rows have from half to all of the frames and labels."""
    rng = np.random.default_rng(1)
    labels = rng.integers(1, shape.classes, (shape.clips, shape.labels), np.int32)
    shares = rng.uniform(0.5 if ragged else 1, 1, (2, shape.clips))
    frames, counts = np.ceil(shares * [[shape.frames], [shape.labels]]).astype(np.int32)
    return labels, frames, counts


def time_major(logits: np.ndarray) -> np.ndarray:
    return logits.swapaxes(0, 1).copy()


def data_folder() -> Path:
    if "JAX_CTC_TEST_DATA" not in os.environ:
        raise Unavailable("it needs the recordings in the folder that JAX_CTC_TEST_DATA names")
    return Path(os.environ["JAX_CTC_TEST_DATA"])


@functools.cache
def sentences() -> dict[str, np.ndarray]:
    """The logits of wav2vec2 on 20 synthesised sentences, with their text."""
    return dict(np.load(data_folder() / "speech_dev.npz"))


def speech_batch() -> Batch:
    batch = Batch(*(sentences()[field] for field in Batch._fields))
    return batch._replace(labels=batch.labels.clip(0))  # Not every peer takes -1 as padding.


@functools.cache
def prompts(name: str) -> Prompts:
    data_folder()
    return Prompts(name)
