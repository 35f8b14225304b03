"""Brute force: every path through the frames, and the labels that each one spells."""

import itertools
from typing import NamedTuple

import numpy as np


class Path(NamedTuple):
    classes: list  # One for each frame.
    score: float
    labels: tuple
    spans: list  # Each label's first frame, and the frame after its last.


def label_spans(classes, blank=0, merge=True):
    runs = [list(run) for _, run in itertools.groupby(classes)] if merge else [[c] for c in classes]
    ends = itertools.accumulate(map(len, runs))
    return [(end - len(run), end) for run, end in zip(runs, ends, strict=True) if run[0] != blank]


def every_path(scores, blank=0, merge=True):
    """All V ** T paths through `[T, V]` scores, which add up along a path."""
    frames, width = np.shape(scores)
    rows = np.asarray(scores, np.float64).tolist()
    for classes in itertools.product(range(width), repeat=frames):
        spans = label_spans(classes, blank, merge)
        score = sum(row[c] for row, c in zip(rows, classes, strict=True))
        yield Path(list(classes), score, tuple(classes[start] for start, _ in spans), spans)


def best_paths(scores, blank=0, merge=True):
    """{labels: their best path}. Of paths that tie, the one whose labels come earliest."""
    ranked = sorted(
        every_path(scores, blank, merge), key=lambda path: (path.score, -sum(map(sum, path.spans)))
    )
    return {path.labels: path for path in ranked}
