"""Made-up speech: the logits of a model that is sure of what it hears."""

import numpy as np


def speak(vocabulary, said, margin=12.0):
    """`[2U, V]` logits for a text or its labels: a frame for each label, and a blank after it.

    Each frame's class leads the others by `margin`, and infinity leaves them no chance.
    Negative labels, which are padding, are silence.
    """
    labels = vocabulary.encode(said) if isinstance(said, str) else np.asarray(said)
    blanks = np.full_like(labels, vocabulary.blank_id)
    path = np.stack([np.where(labels < 0, blanks, labels), blanks], -1).ravel()
    return follow(vocabulary, path, margin)


def follow(vocabulary, path, margin=12.0):
    """Logits in which the path's class leads each frame by `margin`."""
    on_path = np.asarray(path)[..., None] == np.arange(len(vocabulary))
    lead, rest = (0, -np.inf) if margin == np.inf else (margin, 0)
    return np.where(on_path, lead, rest).astype(np.float32)


def noisy(seed, frames, classes=5):
    """A random path with many blanks. Some of its frames are in doubt."""
    rng = np.random.default_rng(seed)
    path = np.eye(classes)[rng.integers(-2, classes, frames).clip(0)]
    margins = rng.choice([3, 20], (frames, 1))
    return np.float32(margins * path + rng.standard_normal((frames, classes)))
