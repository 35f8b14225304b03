"""Independent answers for beam search: dictionaries and strings, in float64."""

import collections
import itertools
import math

import numpy as np
from oracle import log_softmax
from paths import best_paths

from jax_ctc import NgramModel


def random_ngrams(seed, words, order, keep=0.5):
    """{n-gram: (log10 probability, back-off)}. Contexts are present; suffixes need not be."""
    rng = np.random.default_rng(seed)
    words = ["<unk>", "</s>", *words]
    ngrams = {}
    level = [(word,) for word in ["<s>", *words]]
    for length in range(1, order + 1):
        for ngram in level:
            backoff = rng.uniform(-1, 0.2) if length < order and rng.random() < 0.7 else 0
            ngrams[ngram] = round(rng.uniform(-3, -0.1), 4), round(backoff, 4)
        longer = itertools.product((ngram for ngram in level if ngram[-1] != "</s>"), words)
        level = [(*context, word) for context, word in longer if rng.random() < keep]
    return ngrams


def arpa_text(ngrams):
    orders = range(1, max(map(len, ngrams)) + 1)
    counts = collections.Counter(map(len, ngrams))
    lines = ["\\data\\", *(f"ngram {order}={counts[order]}" for order in orders)]
    for order in orders:
        lines += ["", f"\\{order}-grams:"]
        for ngram, (score, backoff) in ngrams.items():
            if len(ngram) == order:
                lines.append(f"{score}\t{' '.join(ngram)}" + (f"\t{backoff}" if backoff else ""))
    return "\n".join([*lines, "", "\\end\\", ""])


def load_model(folder, ngrams, vocabulary, **options):
    (folder / "model.arpa").write_text(arpa_text(ngrams), encoding="utf-8")
    return NgramModel.from_arpa(folder / "model.arpa", vocabulary, **options)


def sentence_score(ngrams, words, unknown_penalty=0.0, end=("</s>",)):
    """The natural log-probability of `<s> words </s>`, by the definition of backing off."""

    def conditional(ngram):
        if ngram in ngrams:
            return ngrams[ngram][0]
        return ngrams.get(ngram[:-1], (0, 0))[1] + conditional(ngram[1:])

    known = ["<s>", *(word if (word,) in ngrams else "<unk>" for word in words), *end]
    total = sum(conditional(tuple(known[: last + 1])) for last in range(1, len(known)))
    letters = sum(len(word) for word in words if (word,) not in ngrams)
    return total * math.log(10) - unknown_penalty * letters


def unfinished_score(ngrams, text, unknown_penalty):
    """Of a text's finished words, plus the documented estimate for its last."""
    *finished, last = text.split(" ")
    score = sentence_score(ngrams, [word for word in finished if word], unknown_penalty, end=())
    if not last:
        return score
    mass = sum(10 ** ngrams[n][0] for n in ngrams if len(n) == 1 and n[0].startswith(last))
    unknown = 10 ** ngrams["<unk>",][0] * math.exp(-unknown_penalty * len(last))
    return score + math.log(max(min(mass, 1), unknown))


def textbook_search(
    logits, width, blank=0, token_threshold=np.inf, beam_threshold=np.inf, bias=lambda _: 0
):
    """[(labels, score)], best first, trying every label on every prefix. `bias` only ranks them."""
    beam = {(): (0.0, -np.inf)}  # The scores of ending in a blank, and in a label.
    for frame in log_softmax(np.asarray(logits, np.float64)):
        frame = np.where(frame >= frame.max() - token_threshold, frame, -np.inf)
        moved = collections.defaultdict(lambda: [-np.inf, -np.inf])
        for prefix, (in_blank, in_label) in beam.items():
            either = np.logaddexp(in_blank, in_label)
            moved[prefix][0] = either + frame[blank]
            for label in set(range(len(frame))) - {blank}:
                repeats = prefix[-1:] == (label,)
                routes = [((*prefix, label), in_blank if repeats else either)]
                for target, score in routes + [(prefix, in_label)] * repeats:
                    moved[target][1] = np.logaddexp(moved[target][1], score + frame[label])
        totals = {prefix: np.logaddexp(*scores) + bias(prefix) for prefix, scores in moved.items()}
        best = sorted(totals, key=totals.get, reverse=True)[:width]
        floor = max(totals[best[0]] - beam_threshold, -1e300)
        beam = {prefix: moved[prefix] for prefix in best if totals[prefix] >= floor}
    return [(prefix, np.logaddexp(*scores)) for prefix, scores in beam.items()]


def best_alignments(logits, blank=0):
    """{labels: [(start, end, confidence)]} of each labelling's best path, from all V ** T."""
    scores = log_softmax(np.asarray(logits, np.float64))
    return {
        labels: [
            (start, end, np.exp(scores[start:end, label]).mean())
            for label, (start, end) in zip(labels, path.spans, strict=True)
        ]
        for labels, path in best_paths(scores, blank).items()
    }


def listed(result, row=()):
    """[(labels, score)] of one row's hypotheses, less the missing ones."""
    fields = (np.asarray(x)[row] for x in (result.labels, result.lengths, result.scores))
    return [
        (tuple(labels[:length].tolist()), float(score))
        for labels, length, score in zip(*fields, strict=True)
        if score != -np.inf
    ]


def assert_same_list(actual, expected, atol=2e-5):
    assert [labels for labels, _ in actual] == [labels for labels, _ in expected]
    np.testing.assert_allclose([s for _, s in actual], [s for _, s in expected], 2e-6, atol)
