"""Builds the Aho-Corasick automaton that finds hotwords, in the form of a back-off model.

It uses plain Python, since a request's few phrases would spend far longer in calls to NumPy.
"""

import numpy as np

from jax_ctc._lm.trie import ROOT
from jax_ctc._vocabulary import BOUNDARY


def phrase_automaton(rewards: dict[str, float]) -> np.ndarray:
    """Returns the table of `BackoffNode` that `xla_ffi/core/trie.h` reads.

    Each node is a prefix of some phrase. So that the beam keeps a phrase while it is incomplete,
    part of its reward is paid in advance for each character after any leading boundary. If the
    phrase then breaks off, the back-off weight takes that advance back.
    """
    advanced = _advances(rewards)
    texts = sorted(sorted(advanced), key=len)  # Level by level, with siblings adjacent and sorted.
    node_of = {text: node for node, text in enumerate(texts)}
    parents = [node_of[text[:-1]] for text in texts]
    suffixes = [ROOT] * len(texts)
    earned = [rewards.get(text, 0.0) for text in texts]
    for node, parent in enumerate(parents):
        if parent != ROOT:
            # The longest suffix that is a node has at most one character more than the parent's.
            suffix = texts[suffixes[parent]] + texts[node][-1]
            while suffix not in node_of:
                suffix = suffix[1:]
            suffixes[node] = found = node_of[suffix]
            earned[node] += earned[found]
    symbols = [ord(text[-1]) for text in texts[1:]]
    advances = list(map(advanced.get, texts))
    return _table(symbols, *map(np.array, (parents, suffixes, earned, advances)))


def _table(
    symbols: list[int],
    parents: np.ndarray,
    suffixes: np.ndarray,
    earned: np.ndarray,
    advances: np.ndarray,
) -> np.ndarray:
    table = np.zeros((len(parents) + 1, 5), np.int32)  # A last row closes the last node's children.
    symbol, first_child, score, backoff, suffix_node = table.T
    symbol[1:-1] = symbols
    first_child[:] = 1 + np.searchsorted(parents[1:], np.arange(len(table)))
    score.view(np.float32)[:-1] = earned + advances - advances[parents]
    backoff.view(np.float32)[:-1] = advances[suffixes] - advances
    suffix_node[:-1] = suffixes
    return table


def _advances(rewards: dict[str, float]) -> dict[str, float]:
    """For each prefix of a phrase, the largest advance on the reward of any longer phrase."""
    rates = {
        text: max(reward, 0.0) / len(text.lstrip(BOUNDARY)) for text, reward in rewards.items()
    }
    advanced: dict[str, float] = {}
    for text in sorted(rates, key=rates.__getitem__, reverse=True):
        rate, boundaries = rates[text], len(text) - len(text.lstrip(BOUNDARY))
        for end in range(len(text) - 1, 0, -1):
            if (beginning := text[:end]) in advanced:  # A phrase with a higher rate has the rest.
                break
            advanced[beginning] = rate * (end - boundaries)
    return dict.fromkeys(["", *rewards], 0.0) | advanced
