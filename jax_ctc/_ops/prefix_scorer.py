"""CTC's scores of prefixes, for a search that another model leads."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._guards import unguarded
from jax_ctc._plain import prefix_scores as plain
from jax_ctc._results import exportable_dataclass
from jax_ctc._xla import sharding


@exportable_dataclass
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class PrefixScorer:
    """CTC prefix scores for K hypotheses of each clip. Make one with `start`.

    This is the CTC part of joint CTC and attention decoding (Watanabe et al., 2017); see
    docs/joint-decoding.md. A scorer is a pytree whose shapes never change, so it can be the carry
    of `lax.while_loop`. It holds one copy of the logits, and 16 bytes for each prefix and frame. No
    gradient flows through it.

    If a jitted function takes a scorer and returns one, donate that argument (`donate_argnums`).
    Otherwise every call copies the logits.

    Example:
        >>> import jax.numpy as jnp
        >>> scorer = PrefixScorer.start(jnp.zeros((2, 3)), beam_width=1)  # Nine equal paths.
        >>> print((9 * jnp.exp(scorer.score())).round())  # Nothing, "1...", "2..."
        [[1. 4. 4.]]
        >>> print((9 * jnp.exp(scorer.extend([0], [1]).score())).round())  # "1", "1 1...", "1 2..."
        [[3. 0. 1.]]
    """

    _log_probs: Array = dataclasses.field(repr=False)  # [..., V, T]
    _is_usable: Array = dataclasses.field(repr=False)  # [...]
    _prefixes: plain.Prefixes = dataclasses.field(repr=False)
    blank_id: int = dataclasses.field(metadata={"static": True})

    @classmethod
    @unguarded
    def start(
        cls,
        logits: ArrayLike,
        logit_lengths: ArrayLike | None = None,
        *,
        beam_width: int,
        blank_id: int = 0,
    ) -> PrefixScorer:
        """Returns the scorer of `beam_width` empty prefixes for each clip.

        All of a clip's scores are NaN if one of its unpadded frames holds NaN or `+inf`, or is all
        `-inf`. The same holds under `jit` if its length is out of range.

        Args:
            logits: `[..., T, V]` scores. Log-softmax is applied.
            logit_lengths: `[...]` frames in each row of `logits`. None means all of them.
            beam_width: K, the number of prefixes.
            blank_id: The blank's class. A negative one counts from the end.
        """
        logits, lengths, blank = _checks.check_logits(logits, logit_lengths, blank_id)
        if (width := _checks.check_integer(beam_width, "beam_width")) < 1:
            raise ValueError(f"`beam_width` is {width}, but must be at least 1.")
        log_probs, is_usable, prefixes = _map_clips(plain.start, (blank, width), lengths, logits)
        return cls(log_probs, is_usable, prefixes, blank)

    @unguarded
    def score(self, candidates: ArrayLike | None = None) -> Array:
        """The log-probability that the transcript starts with each prefix and then each candidate.

        The score covers the whole prefix, so do not add it to the previous step's score. As a
        candidate, the blank means that the transcript ends here. Its score is minus the `ctc_loss`
        of the prefix.

        Args:
            candidates: `[..., K, C]` classes. A negative candidate is padding, and scores `-inf`.
                None means all V classes.

        Returns:
            `[..., K, C]` log-probabilities in float32, or in float64 for float64 logits.

        Raises:
            ValueError: If a concrete candidate is past the last class. Under `jit`, such a
                candidate scores NaN instead.
        """
        if candidates is not None:
            candidates = self._check_classes(candidates, "candidates", own_axes=1)
        state = self._is_usable, self._log_probs, self._prefixes
        return _map_clips(plain.score, (self.blank_id,), *state, candidates)

    @unguarded
    def extend(self, parents: ArrayLike, labels: ArrayLike) -> PrefixScorer:
        """Returns the scorer of K new prefixes: each an old one, followed by a label.

        Args:
            parents: `[..., K]` index of the old prefix that each new prefix continues.
            labels: `[..., K]` class to append to each parent. Appending the blank ends that
                transcript: from then on, `score` gives the same value for the blank, and `-inf` for
                every other candidate. After a negative label, every candidate scores `-inf`.

        Raises:
            ValueError: If a concrete parent or label is out of range. Under `jit`, such a value
                gives a prefix whose scores are all NaN instead.
        """
        parents = self._check_shape(parents, "parents")
        if values := _checks.checkable(parents):
            (known,), width = values, parents.shape[-1]
            _checks.reject(
                (known < 0) | (known >= width),
                known,
                "`parents` holds {value} in row {row} at position {position}, but each clip's "
                f"prefixes run from 0 to {width - 1}.",
            )
        labels = self._check_classes(labels, "labels")
        state = self._is_usable, self._log_probs, self._prefixes
        prefixes = _map_clips(plain.extend, (self.blank_id,), *state, parents, labels)
        return dataclasses.replace(self, _prefixes=prefixes)

    def _check_shape(self, values: Any, name: str, own_axes: int = 0) -> Array:
        values = _checks.to_int32(_checks.check_integers(_checks.as_array(values, name), name))
        rows = self._prefixes.last_labels.shape
        if values.ndim != len(rows) + own_axes or values.shape[: len(rows)] != rows:
            wanted = ", ".join(map(str, rows)) + ", C" * own_axes
            raise ValueError(
                f"`{name}` has shape {list(values.shape)}, but must start with the scorer's batch "
                f"axes and beam: shape [{wanted}]."
            )
        return values

    def _check_classes(self, values: Any, name: str, own_axes: int = 0) -> Array:
        values, classes = self._check_shape(values, name, own_axes), self._log_probs.shape[-2]
        if seen := _checks.checkable(values):
            (known,) = seen
            _checks.reject(
                known >= classes,
                known,
                f"`{name}` holds {{value}} in row {{row}} at position {{position}}, but classes "
                f"run from 0 to {classes - 1}. For the end of the sentence, pass the blank.",
            )
        return values


@functools.partial(jax.jit, static_argnums=(0, 1))
def _map_clips(function: Callable[..., Any], options: tuple[int, ...], *arguments: Any) -> Any:
    """Runs a function of one clip on a batch, whose shape is that of the first argument."""
    leaves, structure = jax.tree.flatten(lax.stop_gradient(arguments))
    leaves = sharding.vary_together(*leaves)
    types, rank = [jax.typeof(x) for x in leaves], leaves[0].ndim
    run: Callable[..., Any] = functools.partial(function, *options)
    for _ in range(rank):
        run = jax.vmap(run)
    mesh = sharding.mesh_of(types)
    by_clip = jax.NamedSharding(mesh, jax.P(*sharding.merge_specs(types, [rank] * len(types))))
    results = sharding.automatically_sharded(run, mesh, by_clip)(
        *jax.tree.unflatten(structure, leaves)
    )
    # Even a constant result must vary as the clips do, or it could not start a loop's carry.
    return jax.tree.map(lambda x: sharding.vary_together(x, leaves[0])[0], results)
