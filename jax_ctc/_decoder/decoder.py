"""From logits to text, for clips of any lengths and for live streams."""

from __future__ import annotations

import copy
import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import jax
import numpy as np
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._beam.beam_search_step import check_history
from jax_ctc._beam.plan import MAX_BEAM_WIDTH, ScoringOptions, check_beam_width, plan_search
from jax_ctc._beam.pruning import PREFIXES_PER_TEXT, THRESHOLDS
from jax_ctc._clips import unpadded
from jax_ctc._decoder.folder import folder_arguments
from jax_ctc._decoder.host_search import HostSearch
from jax_ctc._decoder.speller import Speller, pause_in_frames
from jax_ctc._decoder.stream import Stream
from jax_ctc._decoder.transcript import Transcript, best_with_alternatives
from jax_ctc._decoder.tuning import best_weights
from jax_ctc._guards import unguarded
from jax_ctc._lm.hotwords import Hotwords
from jax_ctc._lm.ngram import NgramModel
from jax_ctc._progress import with_progress
from jax_ctc._vocabulary import (
    Vocabulary,
    caseless,
    check_vocabulary,
    mixed_error_rate,
    reference_texts,
    word_rules,
)

# A runner-up can differ from the best hypothesis from the start of a clip. None of its tokens can
# then become final, so all of them need room.
_HISTORY_FACTOR_FOR_LISTS = 16

Phrases = Iterable[str] | Mapping[str, float] | Hotwords


class Decoder:
    """Turns logits into timed text, with an optional language model and hotwords.

    A decoder runs the kernel of `beam_search` on the host's CPU. It compiles nothing, so clips may
    have any lengths. It is immutable and releases the GIL while it searches, so threads can share
    one. See docs/decoding.md.

    Args:
        vocabulary: The acoustic model's `Vocabulary`.
        lm: An `NgramModel` of words or tokens, built for this vocabulary.
        hotwords: Phrases to favour: a list, a mapping from each phrase to its weight, or
            `Hotwords`.
        seconds_per_frame: The model's frame shift (0.02 for wav2vec2), to get times in seconds.
        pause: The length of silence that ends an utterance. Once the best hypothesis has emitted no
            token for this long, its last word ends and all its text becomes final. The unit is
            seconds if `seconds_per_frame` is given, and frames otherwise.
        beam_width: How many prefixes survive each frame. If `num_hypotheses > 1`, it is raised to
            at least `2 * num_hypotheses`.
        num_hypotheses: The most texts to find for each clip. The runners-up go in the transcript's
            `alternatives`.
        history: How many tokens that are not yet final the search can hold, as in
            `BeamState.start`. If `num_hypotheses > 1`, the default is 16 times the default there.
        progress: Whether to show a progress bar when `tune`, or `decode` of several clips, takes
            over a second.
        **options: `lm_weight`, `word_bonus`, `unknown_penalty`, `hotword_bonus`, `token_threshold`,
            `beam_threshold` and `max_tokens`, as for `beam_search` and with its defaults.

    Attributes:
        vocabulary: The vocabulary that it was given.
        weights: The weights in use, by name. Pass them to another `Decoder` or to `beam_search`.

    Example:
        >>> decoder = Decoder(Vocabulary("-|act"), seconds_per_frame=0.5)
        >>> transcript = decoder.decode(20.0 * np.eye(5)[[2, 1, 3, 3, 2, 0, 4]])
        >>> transcript.text, transcript.words[1][:3]
        ('a cat', ('cat', 1.0, 3.5))
    """

    @unguarded
    def __init__(
        self,
        vocabulary: Vocabulary,
        *,
        lm: NgramModel | None = None,
        hotwords: Phrases | None = (),
        seconds_per_frame: float | None = None,
        pause: float | None = None,
        beam_width: int = 16,
        num_hypotheses: int = 1,
        history: int | None = None,
        progress: bool = True,
        **options: Unpack[ScoringOptions],
    ) -> None:
        check_vocabulary(vocabulary)
        _checks.check_seconds_per_frame(seconds_per_frame)
        if "blank_id" in options:
            raise TypeError("`blank_id` belongs to the vocabulary; pass it to `Vocabulary`.")
        beam_width = check_beam_width(beam_width)
        count = _checks.check_integer(num_hypotheses, "num_hypotheses")
        if count > 1:
            beam_width = min(max(beam_width, PREFIXES_PER_TEXT * count), MAX_BEAM_WIDTH)
        room = check_history(history, beam_width)
        if history is None and count > 1:
            room *= _HISTORY_FACTOR_FOR_LISTS
        self.vocabulary, self._progress = vocabulary, progress
        unit = None if seconds_per_frame is None else float(seconds_per_frame)
        self._speller = Speller(vocabulary, unit, pause_in_frames(pause, unit))
        self._arguments: dict[str, Any] = {
            "beam_width": beam_width,
            "num_hypotheses": count,
            "history": room,
            "pause": self._speller.pause,
            "lm": _on_host(lm) if isinstance(lm, NgramModel) else lm,
            "hotwords": _as_hotwords(hotwords, vocabulary),
            **options,
        }
        self._search = self._plan()

    @classmethod
    def from_folder(cls, path: str | os.PathLike[str], **options: Any) -> Decoder:
        """Makes the decoder for a Hugging Face model, in place of `Wav2Vec2ProcessorWithLM`.

        The vocabulary comes from the folder's tokenizer files. If there is a `language_model/`
        subfolder, the decoder also uses the n-gram model in it and the weights in its `attrs.json`,
        and `beam_width` defaults to 100, as in transformers. See docs/model-files.md.

        Args:
            path: A local folder, as from `save_pretrained` or `snapshot_download`.
            **options: Any arguments of `Decoder`. They override what the folder says, so `lm=None`
                decodes without a language model.

        Raises:
            ValueError: If one of the files is malformed.
        """
        return cls(**folder_arguments(path, options))

    @property
    def weights(self) -> dict[str, float]:
        given = self._search.plan.given.items()
        weights = {name: x for name, x in given if name not in (*THRESHOLDS, "pause")}
        # Through `str`, so that float32's 0.8 does not read as 0.800000011920929.
        return {name: float(str(x)) for name, x in weights.items()}

    def __repr__(self) -> str:
        settings = {"beam_width": self._search.plan.options.beam_width} | self.weights
        return f"Decoder({self.vocabulary}, {', '.join(f'{k}={v}' for k, v in settings.items())})"

    @unguarded
    def decode(
        self,
        logits: ArrayLike | Iterable[ArrayLike],
        logit_lengths: ArrayLike | None = None,
        *,
        hotwords: Phrases | None = None,
    ) -> Any:
        """Transcribes one clip, or many.

        Args:
            logits: One `[T, V]` clip; a padded `[B, T, V]` batch; or a list or generator of clips
                with any lengths. They are unnormalised scores or log-probabilities.
            logit_lengths: The frames in each row of a padded array. The default is all T.
            hotwords: Phrases to favour in this call, in place of the decoder's own. Pass `[]` to
                use no hotwords.

        Returns:
            A `Transcript` for one clip, and otherwise a list of them.

        Raises:
            ValueError: If the logits do not fit the vocabulary, are probabilities, or hold NaN.
        """
        clips, search = unpadded(logits, logit_lengths, "logits"), self._search_for(hotwords)
        if isinstance(clips, np.ndarray):
            return self._transcribe(search, clips, "logits")
        tracked = self._tracked(clips, "Decoding", "clip")
        return [self._transcribe(search, x, f"logits[{row}]") for row, x in enumerate(tracked)]

    @unguarded
    def stream(self, *, hotwords: Phrases | None = None) -> Stream:
        """Returns a `Stream`, which transcribes a recording that arrives in chunks.

        `stream.push(chunk)` takes `[t, V]` logits, for any t, and returns the `Transcript` so far.
        `stream.finish()` returns what `decode` gives for all the frames.

        Args:
            hotwords: Phrases to favour in this stream, in place of the decoder's own. Pass `[]` to
                use no hotwords.

        Example:
            >>> logits = 20.0 * np.eye(5)[[2, 1, 3, 3, 2, 0, 4]]
            >>> stream = Decoder(Vocabulary("-|act")).stream()
            >>> so_far = stream.push(logits[:5])
            >>> so_far.text, so_far.final_text
            ('a ca', 'a')
            >>> stream.push(logits[5:]).text, stream.finish().final_text
            ('a cat', 'a cat')
        """
        return Stream(self._search_for(hotwords), self._speller)

    @unguarded
    def tune(
        self,
        clips: ArrayLike | Iterable[ArrayLike],
        references: Iterable[str],
        logit_lengths: ArrayLike | None = None,
    ) -> Decoder:
        """Returns a decoder like this one, with the `weights` that gave the fewest word errors.

        This is a grid search, which decodes the clips a few hundred times. Use clips with a
        thousand words or more in all, and evaluate the result on other clips. The current weights
        are kept unless others do better. In a script without spaces, such as Chinese, each
        character counts as a word.

        Args:
            clips: A list of `[T, V]` logits, or a padded batch.
            references: The true text of each clip, in the vocabulary's letter case and punctuation.
            logit_lengths: The frames in each row of a padded batch.
        """
        if not self.weights:
            raise ValueError("This decoder has no weights to tune; give it `lm` or `hotwords`.")
        rows = unpadded(clips, logit_lengths, "clips")
        rows = [rows] if isinstance(rows, np.ndarray) else list(rows)
        texts = reference_texts(references, word_rules(self.vocabulary))

        def heard(search: HostSearch) -> list[str]:
            return [self._transcribe(search, x, f"clips[{n}]").text for n, x in enumerate(rows)]

        _check_letter_case(heard(self._search), texts)
        weights = best_weights(
            self.weights,
            lambda weights: mixed_error_rate(heard(self._plan(**weights)), texts),
            functools.partial(self._tracked, description="Tuning", unit="trial"),
        )
        return self._with(weights)

    def _plan(self, **changes: Any) -> HostSearch:
        vocabulary, arguments = self.vocabulary, self._arguments | changes
        plan = plan_search(len(vocabulary), (), vocabulary=vocabulary, **arguments)
        return HostSearch(plan, vocabulary)

    def _search_for(self, hotwords: Phrases | None) -> HostSearch:
        if hotwords is None:
            return self._search
        return self._plan(hotwords=_as_hotwords(hotwords, self.vocabulary))

    def _with(self, weights: dict[str, float]) -> Decoder:
        decoder = copy.copy(self)
        decoder._arguments = self._arguments | weights  # noqa: SLF001
        decoder._search = self._plan(**weights)  # noqa: SLF001
        return decoder

    def _tracked(self, items: Iterable[Any], description: str, unit: str) -> Any:
        return with_progress(items, description, unit) if self._progress else items

    def _transcribe(self, search: HostSearch, clip: Any, name: str) -> Transcript:
        result, *_ = search(clip, name=name)
        text_of, words_of = self._speller.text_of, self._speller.words_of
        transcripts = [
            Transcript(text_of(result, rank), score, functools.partial(words_of, result, rank))
            for rank, score in enumerate(result.scores.tolist())
            if score > -np.inf
        ]
        return best_with_alternatives(transcripts)


def _as_hotwords(hotwords: Phrases | None, vocabulary: Vocabulary) -> Hotwords | None:
    if hotwords is None:
        return None
    if isinstance(hotwords, Hotwords):
        return _on_host(hotwords)
    phrases = hotwords if isinstance(hotwords, Mapping | str) else list(hotwords)
    return Hotwords.from_phrases(phrases, vocabulary) if phrases else None


def _on_host(model: Any) -> Any:
    """Fetches a model's arrays from any device. Those on the host are not copied."""
    arrays = {name: x for name, x in vars(model).items() if isinstance(x, jax.Array)}
    return dataclasses.replace(model, **jax.device_get(arrays)) if arrays else model


def _check_letter_case(heard: list[str], references: list[str]) -> None:
    """Refuses references in another letter case than the decoder's.

    Every word would count as wrong, so tuning would only learn to write fewer words.
    """
    folded = (list(map(caseless, texts)) for texts in (heard, references))
    if mixed_error_rate(heard, references) > mixed_error_rate(*folded) + 0.4:
        raise ValueError(
            f"`references` and the vocabulary differ in letter case: the first reference is "
            f"{references[0]!r}, and its clip decodes to {heard[0]!r}. Convert the references with "
            "`str.upper` or `str.lower`."
        )
