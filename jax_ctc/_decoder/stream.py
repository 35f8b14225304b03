"""Transcribes a recording that arrives in chunks."""

import numpy as np
from jax.typing import ArrayLike

from jax_ctc._beam.primitive import state_size
from jax_ctc._decoder.final_words import FinalWords
from jax_ctc._decoder.host_search import HostSearch
from jax_ctc._decoder.speller import Speller, tokens_of
from jax_ctc._decoder.transcript import Transcript, best_with_alternatives


class Stream:
    """One recording that arrives in chunks. `Decoder.stream` makes it."""

    def __init__(self, search: HostSearch, speller: Speller) -> None:
        self._search = search
        options = search.plan.options
        self._state = np.zeros(state_size(options.beam_width, options.history), np.uint32)
        self._final = FinalWords(speller)
        self._result: Transcript | None = None

    def push(self, chunk: ArrayLike) -> Transcript:
        """Takes the next `[t, V]` logits, for any t, and returns the `Transcript` so far.

        Raises:
            ValueError: If the stream has finished, or for the same reasons as `Decoder.decode`. A
                call that fails leaves the stream unchanged.
        """
        if self._result is not None:
            raise ValueError("This stream has finished. Start another with `decoder.stream()`.")
        return self._step(chunk, finish=False)

    def finish(self) -> Transcript:
        """Ends the stream, and returns what `Decoder.decode` gives for all its frames."""
        if self._result is None:
            self._result = self._step(np.zeros(0), finish=True)
        return self._result

    def _step(self, chunk: ArrayLike, finish: bool) -> Transcript:
        result, final_length, closed_at, self._state = self._search(
            chunk, self._state, name="chunk", finish=finish
        )
        final = final_length.item()
        transcripts = []
        for rank, score in enumerate(result.scores.tolist()):
            if score == -np.inf:
                break
            tokens = tokens_of(result, rank)
            if finish:  # Each hypothesis keeps all of its own tokens.
                transcripts.append(self._final.finished(tokens, score))
                continue
            if rank == 0:  # They all start with the tokens that have become final.
                self._final.extend(tokens[:final], closed_at.item())
            transcripts.append(self._final.so_far(tokens[final:], score))
        return best_with_alternatives(transcripts)
