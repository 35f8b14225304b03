"""Independent answers for alignment: the textbook Viterbi search in float64."""

import numpy as np
from oracle import log_softmax
from paths import label_spans


def viterbi(scores, labels, blank=0, merge=True):
    """The best path of one unpadded row, or None."""
    states = np.full(2 * len(labels) + 1, blank)
    states[1::2] = labels
    allowed = [(states == blank) | merge, states >= 0, states != blank]
    allowed[2] &= (states != np.roll(states, 2)) | (not merge)
    penalties = np.where(allowed, 0, -np.inf)
    best = np.where(np.arange(len(states)) == 0, 0, -np.inf)
    moves = []
    for frame in scores:
        padded = np.concatenate([[-np.inf] * 2, best])
        sources = np.stack([padded[2:], padded[1:-1], padded[:-2]]) + penalties
        moves.append(sources.argmax(0).astype(np.int8))
        best = sources.max(0) + frame[states]
    state = len(states) - 1 - best[::-1][:2].argmax()
    if best[state] == -np.inf or best[state] < scores.max(-1).sum() - 1e7:
        return None
    path = []
    for move in reversed(moves):
        path.append(states[state])
        state -= int(move[state])
    return path[::-1]


def align(
    logits, labels, logit_lengths, label_lengths, blank_id=0, normalize=True, merge_repeated=True
):
    """The five fields of an `Alignment`, for a padded batch."""
    logits, blank = np.asarray(logits).astype(np.float64), blank_id % logits.shape[-1]
    paths, scores = np.full(logits.shape[:2], -1), np.full(len(logits), -np.inf)
    starts, ends = np.full((2, *labels.shape), -1)
    confidences = np.zeros(labels.shape)
    for b, (frames, count) in enumerate(zip(logit_lengths, label_lengths, strict=True)):
        row = logits[b, :frames]
        path = viterbi(row, labels[b, :count], blank, merge_repeated)
        if path is None:
            continue
        log_probs = (log_softmax(row) if normalize else row)[range(frames), path]
        paths[b, :frames], scores[b] = path, log_probs.sum()
        for u, (start, end) in enumerate(label_spans(path, blank, merge_repeated)):
            starts[b, u], ends[b, u] = start, end
            confidences[b, u] = np.exp(log_probs[start:end]).mean()
    return paths, scores, starts, ends, confidences
