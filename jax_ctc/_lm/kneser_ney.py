"""Estimates an interpolated, modified Kneser-Ney model.

The method is Chen and Goodman's (1998), as Heafield and others (2013) state it for KenLM's `lmplz`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jax_ctc._lm.corpus import Corpus
from jax_ctc._lm.ngram_table import MARKERS, Ngrams, number_words

_START, _END = (list(MARKERS).index(marker) for marker in ("<s>", "</s>"))

# For counts of 0, 1, 2, and 3 or more, where the text is too small or repetitive to give its own.
_USUAL_DISCOUNTS = np.array([0, 0.5, 1, 1.5])


class _Order(NamedTuple):
    """The distinct n-grams of one length. An n-gram's index in these arrays identifies it."""

    ends: np.ndarray  # The position in the text of its last word, for one of its occurrences.
    contexts: np.ndarray  # The index, in the order below, of the n-gram without its last word.
    suffixes: np.ndarray  # The same for the n-gram without its first word.
    occurrences: np.ndarray


def estimate(corpus: Corpus, order: int) -> tuple[list[str], list[Ngrams]]:
    """Returns the model's words by id, and its n-grams of each order."""
    text, word_count = corpus.ids, len(corpus.words)
    orders = list(_count(text, word_count, order))
    model: list[Ngrams] = []
    words = np.arange(word_count, dtype=np.int32)[:, None]
    by_id, id_of = number_words(corpus.words)
    final_ids = np.array([id_of[word] for word in corpus.words], np.int32)
    # 1-grams are interpolated with the uniform distribution over all words except <s>.
    probabilities = np.array([1 / (word_count - 1)])
    last = np.zeros(1, np.intp)
    for length, ngrams in enumerate(orders, start=1):
        if length > 1:
            words = np.column_stack([words[ngrams.contexts], text[ngrams.ends]])
        counts = ngrams.occurrences
        if length < order:
            # Lower orders use continuation counts: the number of different words that came before
            # the n-gram. One that starts with <s> has none, and keeps its raw count.
            preceding = np.bincount(orders[length].suffixes, minlength=len(counts))
            counts = np.where(words[:, 0] == _START, counts, preceding)
        counts = np.where(words[:, -1] == _START, 0, counts)

        # This reproduces a quirk of `lmplz`, which shows in the scores of a small text. It sorts
        # n-grams by their words from right to left. When it estimates the discounts, it uses the
        # raw count of the last n-gram in that order, and not its continuation count.
        longer = np.flatnonzero(np.isin(ngrams.suffixes, last))
        last = longer[np.argsort(words[longer, 0])[-1:]]
        tallied = counts.copy()
        tallied[last] = ngrams.occurrences[last]

        probabilities, backoffs = _interpolate(ngrams, counts, _discounts(tallied), probabilities)
        if model:
            model[-1].backoffs[:] = np.log(backoffs)
        scores = np.log(probabilities).astype(np.float32)
        model.append(Ngrams(final_ids[words], scores, np.zeros_like(scores)))
    model[0].scores[_START] = MARKERS["<s>"] * np.log(10)
    return by_id, model


def _count(text: np.ndarray, word_count: int, order: int) -> Iterator[_Order]:
    nowhere = np.zeros(word_count, np.int32)
    yield _Order(nowhere, nowhere, nowhere, np.bincount(text, minlength=word_count))
    ends, ending_at = np.arange(len(text), dtype=np.int32), text
    for _ in range(1, order):
        ends = ends[text[ends] != _END] + 1
        keys = ending_at[ends - 1].astype(np.int64) * word_count + text[ends]
        distinct, places, occurrences = np.unique(keys, return_inverse=True, return_counts=True)
        examples = np.empty(len(distinct), np.int32)
        examples[places] = ends
        yield _Order(examples, ending_at[examples - 1], ending_at[examples], occurrences)
        ending_at = np.zeros_like(text)
        ending_at[ends] = places


def _interpolate(
    ngrams: _Order, counts: np.ndarray, discounts: np.ndarray, shorter: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the n-grams' probabilities, and each context's back-off weight."""
    taken = discounts[counts.clip(max=3)]
    totals = np.bincount(ngrams.contexts, counts, minlength=len(shorter))
    freed = np.bincount(ngrams.contexts, taken, minlength=len(shorter))
    backoffs = np.divide(freed, totals, out=np.ones(len(shorter)), where=totals > 0)
    own = (counts - taken) / totals[ngrams.contexts]
    return own + backoffs[ngrams.contexts] * shorter[ngrams.suffixes], backoffs


def _discounts(counts: np.ndarray) -> np.ndarray:
    """What to take from counts of 0, 1, 2, and 3 or more."""
    how_many = np.bincount(counts.clip(max=5), minlength=6)  # The counts of counts.
    sizes = np.arange(1, 4)
    if not how_many[sizes].all():
        return _USUAL_DISCOUNTS
    ratio = how_many[1] / (how_many[1] + 2 * how_many[2])
    discounts = sizes - (sizes + 1) * ratio * how_many[sizes + 1] / how_many[sizes]
    return np.append(0, discounts) if (discounts > 0).all() else _USUAL_DISCOUNTS
