"""The inputs that the loss is timed on."""

import numpy as np
from harness import speech

# B, T, U, V
WORKLOADS = {
    "warp-english": (64, 150, 40, 28),
    "warp-mandarin": (64, 150, 20, 5000),
    "ocr": (512, 64, 16, 96),
    "single": (1, 500, 100, 32),
    "characters": (32, 800, 250, 32),
    "subwords": (64, 400, 100, 1024),
    "large-vocabulary": (32, 400, 80, 16384),
    "long-form": (4, 8000, 2000, 32),
}
SHORT_CLIPS = {
    "digits": (1024, 16, 4, 31),
    "plates": (2048, 23, 5, 37),
    "few plates": (64, 26, 7, 68),
    "words": (512, 32, 10, 63),
    "handwritten words": (256, 48, 12, 80),
    "scene text": (1024, 40, 10, 130),
    "long words": (512, 64, 15, 96),
}
UNTUNED = {
    "odd V": (24, 333, 47, 1025),
    "three classes": (48, 211, 30, 3),
    "one clip, many classes": (1, 1000, 120, 30001),
    "one short clip": (1, 50, 12, 45),
    "one label": (64, 200, 1, 61),
    "U near T": (16, 410, 390, 211),
    "tiny": (2, 12, 3, 11),
}


def random_batch(clips, frames, width, classes, ragged=False, dtype=np.float32):
    """Standard normal logits, and `random_labels`."""
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((clips, frames, classes), np.float32).astype(dtype, copy=False)
    return logits, *random_labels(clips, frames, width, classes, ragged, rng)


def random_labels(clips, frames, width, classes, ragged=False, seed=0):
    """Labels and both lengths. Ragged rows have a half to all of the frames and of the labels."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(1, classes, (clips, width), np.int32)
    fractions = rng.uniform(0.5 if ragged else 1, 1, (2, clips))
    return labels, *np.ceil(fractions * [[frames], [width]]).astype(np.int32)


def speech_batch():
    """A trained model's confident logits, if JAX_CTC_TEST_DATA has them."""
    if data := speech():
        names = "logits", "labels", "logit_lengths", "label_lengths"
        logits, labels, *lengths = (data[name] for name in names)
        yield "wav2vec2 speech", (logits, labels.clip(0), *lengths)
