"""Independent answers for label graphs, by listing every path through the graph and the frames."""

import collections
from typing import NamedTuple

import numpy as np
from oracle import log_softmax
from paths import every_path

from jax_ctc import LabelGraph

WILDCARD = LabelGraph.WILDCARD


class Spec(NamedTuple):
    arcs: list
    finals: dict
    wildcard_weight: float = 0.0

    def build(self):
        return LabelGraph.from_arcs(self.arcs, self.finals, wildcard_weight=self.wildcard_weight)


def random_spec(seed, states, arcs, classes, blank=0):
    """With cycles, parallel arcs, repeated labels, wildcards, empty arcs and positive weights."""
    rng = np.random.default_rng(seed)
    labels = [c for c in range(classes) if c != blank] * 2 + [None, None, WILDCARD]
    order = rng.permutation(states)
    chosen = []
    while len(chosen) < arcs:
        (source, target), label = rng.integers(states, size=2), labels[rng.integers(len(labels))]
        if label is not None or order[source] < order[target]:
            chosen.append((int(source), int(target), label, rng.normal(-seed % 2, 1)))
    if seed % 3 == 0:  # Without positive weights, the CPU's search drops hopeless paths.
        chosen = [(*arc[:3], -abs(arc[3])) for arc in chosen]
    finals = {int(state): -rng.random() for state in rng.integers(states, size=2)}
    return Spec(chosen, finals, -rng.random())


def graph_paths(spec, most_labels):
    """For each label sequence, its paths as (log-weight, arcs, final state)."""
    leaving = collections.defaultdict(list)
    for index, arc in enumerate(spec.arcs):
        leaving[arc[0]].append((index, *arc[1:]))
    found, pending = collections.defaultdict(list), [(0, (), 0.0, ())]
    while pending:
        state, labels, weight, used = pending.pop()
        if state in spec.finals:
            found[labels].append((weight + spec.finals[state], used, state))
        for index, target, label, more in leaving[state]:
            longer = labels if label is None else (*labels, label)
            if len(longer) <= most_labels:
                pending.append((target, longer, weight + more, (*used, index)))
    return found


def _alignments(scores, blank):
    """Each sequence of columns, with its labels and its score. The last column is the wildcard."""
    wildcard = scores.shape[1] - 1
    for path in every_path(scores, blank):
        yield path.classes, tuple(WILDCARD if c == wildcard else c for c in path.labels), path.score


def loss_and_gradients(logits, spec, blank=0, normalize=True):
    """The loss, and its gradients for the logits, the arcs, the states and the wildcard."""
    logits = np.asarray(logits, np.float64)
    scores = log_softmax(logits) if normalize else logits
    of_labels = np.exp(scores) * (np.arange(scores.shape[1]) != blank)
    wildcard = (
        np.log(of_labels.sum(-1, keepdims=True) / (scores.shape[1] - 1)) + spec.wildcard_weight
    )
    scores = np.concatenate([scores, wildcard], 1)
    paths = graph_paths(spec, len(logits))
    weight_of = {labels: sum(np.exp(x[0]) for x in found) for labels, found in paths.items()}
    occupancy, likelihoods = np.zeros_like(scores), collections.Counter()
    for path, labels, score in _alignments(scores, blank):
        likelihoods[labels] += np.exp(score)
        occupancy[range(len(path)), path] += np.exp(score) * weight_of.get(labels, 0)
    by_arc, by_state = np.zeros(len(spec.arcs)), np.zeros(len(spec.build().final_weights))
    for labels, found in paths.items():
        for weight, used, state in found:
            np.add.at(by_arc, list(used), np.exp(weight) * likelihoods[labels])
            by_state[state] += np.exp(weight) * likelihoods[labels]
    if (total := by_state.sum()) == 0:
        return np.inf, (0 * logits, by_arc, by_state, 0.0)
    by_class = occupancy[:, :-1] + occupancy[:, -1:] * of_labels / of_labels.sum(-1, keepdims=True)
    gradient = normalize * np.exp(log_softmax(logits)) - by_class / total
    wildcards = occupancy[:, -1].sum()
    return -np.log(total), (gradient, -by_arc / total, -by_state / total, -wildcards / total)


def best_path(logits, spec, blank=0):
    """The best score, and the class of each frame on its path, with the blank for a wildcard."""
    scores = log_softmax(np.asarray(logits, np.float64))
    wildcard = np.delete(scores, blank, 1).max(-1, keepdims=True) + spec.wildcard_weight
    weight_of = {labels: max(x)[0] for labels, x in graph_paths(spec, len(logits)).items()}
    score, path = max(
        (score + weight_of.get(labels, -np.inf), path)
        for path, labels, score in _alignments(np.concatenate([scores, wildcard], 1), blank)
    )
    return score, [blank if c == scores.shape[1] else c for c in path]


def hub(labels, seed=0):
    """Every label arrives at one state, and leaves it or the state an empty arc on."""
    weights = iter(np.random.default_rng(seed).normal(-1, 1, 3 * len(labels)))
    arcs = [(a, b, c, next(weights)) for a, b in [(0, 1), (1, 1), (2, 3)] for c in labels]
    return Spec([*arcs, (1, 2, None, -0.5)], {1: -1.0, 3: 0.0})
