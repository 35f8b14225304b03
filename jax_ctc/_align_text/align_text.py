"""Times for the sentences and words of an imperfect transcript."""

import math
from collections.abc import Iterable, Mapping

from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._align_text.costs import COSTS
from jax_ctc._align_text.gaps import with_gaps
from jax_ctc._align_text.heard import Heard
from jax_ctc._align_text.letters import TokenLetters
from jax_ctc._align_text.murmurs import Murmurs
from jax_ctc._align_text.search import find_reading
from jax_ctc._align_text.segments import Segment, segments_of
from jax_ctc._align_text.written import Spoken, parts_of
from jax_ctc._clips import check_clip, refuse_unusable
from jax_ctc._graph.cycle_collection import without_cycle_collection
from jax_ctc._ops.greedy_decode import greedy_decode_on_host
from jax_ctc._vocabulary import Vocabulary, check_vocabulary, in_row_order, word_rules


def align_text(
    logits: ArrayLike,
    sentences: Iterable[str],
    vocabulary: Vocabulary,
    *,
    seconds_per_frame: float | None = None,
    spoken: Spoken | None = None,
    gaps: bool = False,
) -> list[Segment]:
    """Finds when each sentence and word of a written text is said in a recording.

    The recording may have speech that the text lacks, anywhere, and the text may have words and
    sentences that nobody says. Letter case, accents and punctuation do not matter. A number, or a
    word that the vocabulary cannot spell, is matched to whatever is said at that point of the
    sentence. This function runs on the host's CPU, and compiles nothing. See docs/subtitles.md.

    Args:
        logits: `[T, V]` scores or log-probabilities for the whole recording.
        sentences: The text as it is written, in the order of the recording. Each string gets one
            `Segment`, so give sentences or lines rather than pages.
        vocabulary: The acoustic model's `Vocabulary`.
        seconds_per_frame: The model's frame shift (0.02 for wav2vec2), to get times in seconds. By
            default they are frame numbers.
        spoken: Pronunciations, as a mapping or a function from a written word to one spoken form or
            a list of them: `{"1984": ["nineteen eighty four"]}`. A word is looked up as it is
            written, then without the punctuation around it, and then in lower case. A function's
            result is normalised like the rest of the text, so a romaniser can be passed as it is.
        gaps: Whether to add, in time order, a `Segment` for each stretch of speech that no sentence
            covers. Its `text` is empty, and its `words` are what the model heard.

    Returns:
        A `Segment` for each sentence, in order, with the gaps' segments between them if `gaps` is
        True.

    Raises:
        ValueError: If the logits do not fit the vocabulary or hold NaN, if the vocabulary can
            spell none of the text, or if many minutes of text and speech have nothing in common.

    Example:
        >>> import numpy as np
        >>> vocabulary = Vocabulary("_|abcdehilorty")
        >>> heard = vocabulary.encode("a bad cat hi there")
        >>> logits = 20.0 * np.eye(len(vocabulary))[heard]
        >>> unread, read = align_text(logits, ["Hello!", "Hi, there."], vocabulary)
        >>> unread.start, read.start, [word[:3] for word in read.words]
        (None, 10, [('Hi,', 10, 12), ('there.', 13, 18)])
    """
    check_vocabulary(vocabulary)
    _checks.check_seconds_per_frame(seconds_per_frame)
    gaps = _checks.check_flag(gaps, "gaps")
    logits = check_clip(logits, "logits", vocabulary)
    greedy = greedy_decode_on_host(logits, vocabulary.blank_id)
    if math.isnan(greedy.scores):
        refuse_unusable(logits, "logits")
    texts = [] if isinstance(sentences, str) else list(in_row_order(sentences))
    if isinstance(sentences, str) or not all(isinstance(text, str) for text in texts):
        raise TypeError("`sentences` must be a list of strings, such as `text.splitlines()`.")
    if not (spoken is None or callable(spoken) or isinstance(spoken, Mapping)):
        raise TypeError(f"`spoken` must be a mapping or a function, not {type(spoken).__name__}.")

    rules = word_rules(vocabulary)
    tokens = TokenLetters(rules, logits.shape[1])
    with without_cycle_collection():
        parts, heard = parts_of(texts, tokens, spoken), Heard.of(greedy, rules)
        reading = find_reading(logits, heard, parts, tokens, COSTS)
        murmurs = Murmurs(logits, vocabulary.blank_id, heard)
        segments = segments_of(texts, parts, reading, heard, murmurs)
    if gaps:
        segments = with_gaps(segments, greedy, rules, heard.frames_per_letter)
    return [_in_units(segment, seconds_per_frame) for segment in segments]


def _in_units(segment: Segment, seconds_per_frame: float | None) -> Segment:
    """Gives times in seconds, or in whole frames. Words that share a token may share a frame."""
    if not segment.words:
        return segment
    if seconds_per_frame is None:
        words = [x._replace(start=math.floor(x.start), end=math.ceil(x.end)) for x in segment.words]
    else:
        unit = float(seconds_per_frame)
        words = [x._replace(start=x.start * unit, end=x.end * unit) for x in segment.words]
    return segment._replace(start=words[0].start, end=words[-1].end, words=words)
