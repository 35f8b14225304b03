"""Beam search over streams, a chunk at a time."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, Unpack

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._beam.plan import SearchPlan, StepOptions, check_beam_width, plan_search
from jax_ctc._beam.primitive import run_search, state_size
from jax_ctc._checks import KernelBackend
from jax_ctc._guards import unguarded
from jax_ctc._results import Hypotheses, exportable_dataclass

MAX_HISTORY = 2**24
_HISTORY_PER_PREFIX = 16
_LEAST_DEFAULT_HISTORY = 256


@exportable_dataclass
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class BeamState:
    """The state of `beam_search_step` for a batch of streams. Make one with `start`.

    It is a pytree with one array, whose shape never changes. You may index or stack the array along
    its batch axes. Its contents are private, and only the version of jax_ctc that wrote them can
    read them.

    Attributes:
        memory: `[..., size]` uint32: 112 bytes for each prefix and 20 for each token of history.
        beam_width: How many prefixes survive each frame.
        history: How many tokens that are not yet final each stream can hold, in all its prefixes
            together.
    """

    memory: Array = dataclasses.field(repr=False)
    beam_width: int = dataclasses.field(metadata={"static": True})
    history: int = dataclasses.field(metadata={"static": True})

    @classmethod
    @unguarded
    def start(
        cls,
        batch_shape: int | tuple[int, ...] = (),
        *,
        beam_width: int = 16,
        history: int | None = None,
    ) -> BeamState:
        """Returns the state of streams that have not begun.

        Args:
            batch_shape: The batch axes of the chunks to come, or the number of streams.
            beam_width: How many prefixes survive each frame, up to 16,384.
            history: How many tokens that are not yet final each stream can hold. The default is
                `max(16 * beam_width, 256)`. When the prefixes need more room, the older half of the
                best prefix is made final early.
        """
        width = check_beam_width(beam_width)
        history = check_history(history, width)
        batch = batch_shape if isinstance(batch_shape, tuple | list) else (batch_shape,)
        return cls(jnp.zeros((*batch, state_size(width, history)), jnp.uint32), width, history)


def check_history(history: Any, beam_width: int) -> int:
    if history is None:
        return max(_HISTORY_PER_PREFIX * beam_width, _LEAST_DEFAULT_HISTORY)
    history = _checks.check_integer(history, "history")
    if not 1 <= history <= MAX_HISTORY:
        raise ValueError(f"`history` is {history}, but must be from 1 to {MAX_HISTORY:,}.")
    return history


@unguarded
def beam_search_step(
    state: BeamState,
    logits: ArrayLike,
    logit_lengths: ArrayLike | None = None,
    *,
    pause: ArrayLike | None = None,
    reset: ArrayLike = False,
    finish: ArrayLike = False,
    backend: KernelBackend = "auto",
    **options: Unpack[StepOptions],
) -> tuple[BeamState, Hypotheses, Array]:
    """Runs `beam_search` on the next chunk of each stream in a batch.

    A label becomes final once no later frame can change it. Each step returns hypotheses that start
    after the labels which earlier steps made final. The first `final_lengths` labels of these
    hypotheses have become final in this step, so keep them: no later step returns them.

    The final labels, times and confidences do not depend on how the frames are cut into chunks.
    They equal those of `beam_search` on the whole clip, unless labels are made final early, by a
    `pause` or because the state's `history` is full.

    Args:
        state: From `BeamState.start`, or from the last step.
        logits: `[..., T, V]` next frames of each stream.
        logit_lengths: `[...]` frames in each chunk, which may be 0. The default is all T.
        pause: The length of silence that ends an utterance, in frames: one number, or one for each
            stream. Once the best hypothesis has emitted no token for this long, its last word ends
            and all its labels become final. By default, silence ends nothing.
        reset: Whether to clear a stream's state before this chunk: one flag, or one for each
            stream.
        finish: Whether this chunk is a stream's last: one flag, or one for each stream. The
            language model then scores the last word and the end of the sentence, the best
            hypothesis becomes final, and the stream's state is cleared.
        backend: As for `beam_search`.
        **options: The options of `beam_search`, except `beam_width`, which the state holds. A
            stream must keep the same `lm`, `hotwords` and weights from start to finish.

    Returns:
        `(state, hypotheses, final_lengths)`. The fields of the `Hypotheses` have shapes
        `[..., N, history + T]` and `[..., N]`. Their times and scores are counted from the start of
        the stream. `final_lengths` is `[...]` int32.

        After a bad frame, length, weight or threshold, a stream returns empty hypotheses that score
        NaN, until it is reset or finished.

    Example:
        >>> logits = 20 * jnp.eye(3)[jnp.array([1, 0, 2, 2, 0])]
        >>> state, result, final = beam_search_step(BeamState.start(), logits[:3])
        >>> print(result.labels[0, : result.lengths[0]], final)
        [1 2] 1
        >>> state, result, final = beam_search_step(state, logits[3:], finish=True)
        >>> print(result.labels[0, :final], result.starts[0, :final], result.ends[0, :final])
        [2] [2] [4]
    """
    if not isinstance(state, BeamState):
        raise TypeError(
            f"`state` is a {type(state).__name__}; pass `BeamState.start(batch_shape)`."
        )
    if misplaced := options.keys() & {"beam_width", "history"}:
        raise TypeError(f"`{min(misplaced)}` belongs to the state; pass it to `BeamState.start`.")
    logits, logit_lengths, _ = _checks.check_logits(logits, logit_lengths, 0)
    batch = logit_lengths.shape
    if state.memory.shape[:-1] != batch:
        raise ValueError(
            f"`state` has batch shape {list(state.memory.shape[:-1])}, but `logits` has "
            f"{list(batch)}. Each stream needs a chunk, though its length may be 0."
        )
    plan = plan_search(
        logits.shape[-1],
        batch,
        beam_width=state.beam_width,
        history=state.history,
        pause=pause,
        **options,
    )
    flags = {"reset": reset, "finish": finish}
    flags = {name: _check_flags(value, name, batch) for name, value in flags.items()}
    return _step(state, logits, logit_lengths, plan, flags, _checks.check_kernel_backend(backend))


def _check_flags(flags: Any, name: str, batch: tuple[int, ...]) -> Any:
    flags = _checks.as_array(flags, name)
    if flags.dtype != bool or flags.shape not in ((), batch):
        raise TypeError(
            f"`{name}` must be True or False, or one flag for each stream (shape {list(batch)}), "
            f"but is {flags.dtype}{list(flags.shape)}."
        )
    return flags


@functools.partial(jax.jit, static_argnames="backend")
def _step(
    state: BeamState,
    logits: Array,
    logit_lengths: Array,
    plan: SearchPlan,
    flags: dict[str, Array],
    backend: str,
) -> tuple[BeamState, Hypotheses, Array]:
    hypotheses, final_lengths, _, memory = run_search(
        logits,
        logit_lengths,
        plan.settings() | flags,
        plan.tables(logits.shape[-1]),
        state.memory,
        options=plan.options,
        backend=backend,
    )
    return dataclasses.replace(state, memory=memory), hypotheses, final_lengths
