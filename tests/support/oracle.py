"""Independent answers: the textbook recursion on logarithms, and brute force."""

import numpy as np
from paths import every_path


def log_softmax(logits):
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _forward(scores, states, blank, merge, gains):
    """Log-probabilities of reaching each of the 2U + 1 states, before each frame's emission."""
    skips = (states != blank) & ((states != np.roll(states, 2)) | (not merge))
    stays = (states == blank) | merge
    arrivals = np.full((len(scores), len(states)), -np.inf, scores.dtype)
    arrivals[:1, :2] = 0
    for t in range(1, len(scores)):
        last = np.concatenate([[-np.inf] * 2, arrivals[t - 1] + scores[t - 1, states] + gains])
        moved = np.logaddexp(last[1:-1], np.where(skips, last[:-2], -np.inf))
        arrivals[t] = np.logaddexp(np.where(stays, last[2:], -np.inf), moved)
    return arrivals


def row_loss_and_gradient(logits, labels, blank=0, normalize=True, merge=True, delay_penalty=0):
    """For one unpadded row, in float64."""
    logits = np.asarray(logits, np.float64)
    if len(logits) == 0:
        return (np.inf if len(labels) else 0.0), np.zeros_like(logits)
    scores = log_softmax(logits) if normalize else logits
    states = np.full(2 * len(labels) + 1, blank)
    states[1::2] = labels
    # In each frame, a state loses the penalty for every label that has not started.
    gains = -float(delay_penalty) * (np.arange(len(states))[::-1] // 2)
    alpha = _forward(scores, states, blank, merge, gains) + scores[:, states] + gains
    beta = _forward(scores[::-1], states[::-1], blank, merge, gains[::-1])[::-1, ::-1]
    log_likelihood = np.logaddexp.reduce(alpha[-1, -2:])
    log_likelihood += float(delay_penalty) * len(labels) * (len(logits) - 1) / 2
    if log_likelihood < scores.max(-1).sum() - 1e7 or log_likelihood == -np.inf:
        return np.inf, np.zeros_like(logits)
    posteriors = np.zeros_like(logits)
    np.add.at(posteriors.T, states, np.exp(log_softmax(alpha + beta)).T)
    return -log_likelihood, normalize * np.exp(log_softmax(logits)) - posteriors


def loss_and_gradient(
    logits,
    labels,
    logit_lengths,
    label_lengths,
    blank_id=0,
    normalize=True,
    merge_repeated=True,
    delay_penalty=0,
):
    """For a padded batch."""
    logits = np.asarray(logits).astype(np.float64)
    losses, gradient = np.zeros(len(logits)), np.zeros_like(logits)
    for b, (frames, count) in enumerate(zip(logit_lengths, label_lengths, strict=True)):
        with np.errstate(all="ignore"):
            losses[b], gradient[b, :frames] = row_loss_and_gradient(
                logits[b, :frames],
                np.asarray(labels[b][:count]),
                blank_id % logits.shape[-1],
                normalize,
                merge_repeated,
                np.broadcast_to(delay_penalty, len(logits))[b],
            )
    return losses, gradient


def enumerate_labellings(logits, blank=0, merge=True):
    """Every labelling's probability and `[T, V]` joint occupancy, from all V ** T paths."""
    scores = log_softmax(np.asarray(logits, np.float64))
    one_hot, totals = np.eye(scores.shape[1]), {}
    for path in every_path(scores, blank, merge):
        share = np.exp(path.score)
        total, occupancy = totals.get(path.labels, (0.0, 0.0))
        totals[path.labels] = total + share, occupancy + share * one_hot[path.classes]
    return totals


def random_batch(seed, batch, frames, width, classes, scale=1.0, ragged=True, blank_id=0):
    """(logits, labels, logit_lengths, label_lengths). The first row is always full."""
    rng = np.random.default_rng(seed)
    logits = (scale * rng.standard_normal((batch, frames, classes))).astype(np.float32)
    labels = (blank_id + rng.integers(1, max(classes, 2), (batch, width))) % classes
    fractions = rng.uniform(0.3 if ragged else 1, 1, (2, batch))
    fractions[:, :1] = 1
    logit_lengths = np.ceil(frames * fractions[0]).astype(np.int32)
    label_lengths = np.round(width * fractions[0] * fractions[1]).astype(np.int32)
    return logits, labels.astype(np.int32), logit_lengths, label_lengths
