"""Prefix beam search, with an optional n-gram language model and hotwords."""

import functools

import jax
from jax import Array
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._beam.plan import SearchPlan, check_countable, plan_search
from jax_ctc._beam.primitive import run_search
from jax_ctc._checks import KernelBackend
from jax_ctc._guards import unguarded
from jax_ctc._lm.hotwords import Hotwords
from jax_ctc._lm.ngram import NgramModel
from jax_ctc._results import Hypotheses
from jax_ctc._vocabulary import Vocabulary


@unguarded
def beam_search(
    logits: ArrayLike,
    logit_lengths: ArrayLike | None = None,
    *,
    beam_width: int = 16,
    num_hypotheses: int = 1,
    blank_id: int | None = None,
    vocabulary: Vocabulary | None = None,
    lm: NgramModel | None = None,
    lm_weight: ArrayLike | None = None,
    word_bonus: ArrayLike | None = None,
    unknown_penalty: ArrayLike | None = None,
    hotwords: Hotwords | None = None,
    hotword_bonus: ArrayLike | None = None,
    token_threshold: ArrayLike | None = None,
    beam_threshold: ArrayLike | None = None,
    max_tokens: int | None = None,
    backend: KernelBackend = "auto",
) -> Hypotheses:
    """Finds the most probable label sequences, summing over each one's alignments.

    This is the prefix beam search of Hannun et al. (2014), https://arxiv.org/abs/1408.2873. The
    score of a hypothesis, in nats, is

        log p(labels | logits)
        + lm_weight * log p(words)
        + word_bonus * (number of words)
        + hotword_bonus * (number of words within hotword phrases)

    Without pruning, the first term is minus `ctc_loss`. Each weight and threshold is a scalar or
    has the batch shape. They are traced, so new values never cause a recompilation. No gradient
    flows through the result. See docs/beam-search.md.

    Args:
        logits: `[..., T, V]` unnormalised scores or log-probabilities, of any float type.
        logit_lengths: `[...]` frames in each row. The default is all T.
        beam_width: How many prefixes survive each frame, up to 16,384.
        num_hypotheses: N, the number of hypotheses to return for each clip, up to `beam_width`.
        blank_id: The class of the blank. Negative values count from the end. The default is the
            blank of `vocabulary`, `lm` or `hotwords` if one of those is given, and 0 otherwise.
        vocabulary: If it is given, the N hypotheses are N different texts. Without it, two of them
            may spell the same text with other word pieces or extra delimiters. It is static under
            `jit`.
        lm: An `NgramModel` of words or tokens. The search can still write words that the model does
            not know.
        lm_weight: The weight of the language model's log-probability. The default is 0.5 for a
            vocabulary of characters. For a vocabulary of word pieces, it is 0.25 with a model of
            words, and 0.15 with a model of the pieces.
        word_bonus: The score that is added for each word, or for each token if `lm` is a model of
            tokens. The default is 0.5 for a vocabulary of characters. For word pieces, it is 1 with
            a model of words, and 0.75 with a model of the pieces. It has no effect without `lm`.
        unknown_penalty: The penalty for each character of a word that `lm` does not know. It is
            subtracted from the word's log-probability. The default is 0.8, and `inf` forbids such
            words.
        hotwords: The `Hotwords` to favour. They work with or without `lm`.
        hotword_bonus: Each time a phrase occurs, the score gains `hotword_bonus * (the phrase's
            weight) * (its number of words)`. The default is 4.
        token_threshold: In each frame, ignore the classes whose log-probability is more than this
            below the best class's. `inf` turns this pruning off. The default is 7 without `lm`, and
            `4 + 4 * abs(lm_weight)` with it. If `num_hypotheses > 1`, the default is `inf`, unless
            you pass a `vocabulary` and neither threshold. Hotwords, `unknown_penalty=inf` and
            n-best lists raise the default, as docs/beam-search.md#pruning describes.
        beam_threshold: Drop the prefixes that score more than this below the best prefix. The
            default is 7 without `lm`, and `7 + 4 * abs(lm_weight)` with it. It is raised or turned
            off in the same cases as `token_threshold`. If it is finite and `num_hypotheses` is 1,
            prefixes are also recombined: of those with the same last label, language model state
            and hotword state, only the best is kept.
        max_tokens: In each frame, extend prefixes by only this many of the best labels. The default
            is `beam_width + 1`, which cannot change the result. With `lm` or `hotwords`, it is
            `max(beam_width + 1, 32)`.
        backend: `"native"` runs the CPU or CUDA kernel, and raises an error if the device has none.
            `"host"` runs the CPU kernel, through a callback if the device is not a CPU. `"auto"` is
            `"native"` if the device has a kernel, and `"host"` otherwise. There is no `"jax"`
            backend.

    Returns:
        `Hypotheses` whose fields have shapes `[..., N, T]` and `[..., N]`. The N hypotheses are
        distinct, and the best comes first. If fewer than N are found, the rest are empty and score
        `-inf`. Scores are float32. A hypothesis takes its times and confidences from its best
        alignment that survived pruning.

        A clip with NaN or `+inf` in an unpadded frame gets empty hypotheses that score NaN. So does
        a clip with an invalid length, weight or threshold under `jit`.

    Example:
        In this example the best single path is two blanks. But three paths spell `[1]`, and
        together they are more probable.

        >>> import jax.numpy as jnp
        >>> logits = jnp.log(jnp.array([[0.6, 0.4], [0.6, 0.4]]))
        >>> result = beam_search(logits, num_hypotheses=3)
        >>> result.labels.tolist()
        [[1, -1], [-1, -1], [-1, -1]]
        >>> [round(p, 2) for p in jnp.exp(result.scores).tolist()]
        [0.64, 0.36, 0.0]
    """
    logits, logit_lengths, _ = _checks.check_logits(logits, logit_lengths, 0)
    plan = plan_search(
        logits.shape[-1],
        logit_lengths.shape,
        beam_width=beam_width,
        num_hypotheses=num_hypotheses,
        blank_id=blank_id,
        vocabulary=vocabulary,
        lm=lm,
        lm_weight=lm_weight,
        word_bonus=word_bonus,
        unknown_penalty=unknown_penalty,
        hotwords=hotwords,
        hotword_bonus=hotword_bonus,
        token_threshold=token_threshold,
        beam_threshold=beam_threshold,
        max_tokens=max_tokens,
    )
    check_countable(plan.options.beam_width, logits.shape[-2], "frames")
    return _search(logits, logit_lengths, plan, _checks.check_kernel_backend(backend))


@functools.partial(jax.jit, static_argnames="backend")
def _search(logits: Array, logit_lengths: Array, plan: SearchPlan, backend: str) -> Hypotheses:
    tables = plan.tables(logits.shape[-1])
    hypotheses, *_ = run_search(
        logits, logit_lengths, plan.settings(), tables, options=plan.options, backend=backend
    )
    return hypotheses
