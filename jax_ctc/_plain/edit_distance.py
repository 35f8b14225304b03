"""The edits between one hypothesis and one reference. The twin of `levenshtein.h`."""

import jax.numpy as jnp
from jax import Array, lax

from jax_ctc._plain import batch

# Wider integers saturate to this on their way to int32, and would then all look equal.
TOKEN_LIMIT = 2**31 - 1

_State = tuple[Array, Array, Array]  # Two antidiagonals, and the hypothesis token of each cell.


def is_bad_token(tokens: Array) -> Array:
    return (tokens < 0) | (tokens == TOKEN_LIMIT)


def edits(
    hypothesis: Array, hypothesis_length: Array, reference: Array, reference_length: Array
) -> list[Array]:
    """The distance, substitutions, insertions and deletions; all -1 if either row is invalid.

    The cells of an antidiagonal of the Levenshtein table are independent, so each step fills one.
    Cell `j` holds the cost of reaching `j` reference tokens, and how much of it is insertions.
    """
    last = hypothesis_length + reference_length
    targets = jnp.pad(reference, (1, 0))
    unreachable = jnp.full((2, targets.size), 2**30, jnp.int32)

    def shifted(cells: Array, entering: Array) -> Array:
        return jnp.concatenate([entering, cells[..., :-1]], axis=-1)

    def fill(state: _State, step: tuple[Array, Array]) -> tuple[_State, None]:
        (older, old, tokens), (antidiagonal, token) = state, step
        tokens = shifted(tokens, token[None])
        adds_cost = jnp.array([[1], [0]], jnp.int32)
        deletion = shifted(old, unreachable[:, :1]) + adds_cost
        diagonal = shifted(older, unreachable[:, :1]) + adds_cost * (tokens != targets)
        best = old + 1  # An insertion, which wins ties. A deletion comes second.
        for candidate in (deletion, diagonal):
            best = jnp.where(candidate[0] < best[0], candidate, best)
        return (old, jnp.where(antidiagonal <= last, best, old), tokens), None

    antidiagonals = jnp.arange(1, hypothesis.size + reference.size + 1)
    start = (unreachable, unreachable.at[:, 0].set(0), jnp.zeros_like(targets))
    (_, final, _), _ = lax.scan(
        fill, start, (antidiagonals, jnp.pad(hypothesis, (0, reference.size)))
    )
    distance, insertions = final[:, reference_length]
    deletions = insertions + reference_length - hypothesis_length
    valid = _is_valid(hypothesis, hypothesis_length) & _is_valid(reference, reference_length)
    counts = (distance, distance - insertions - deletions, insertions, deletions)
    return [jnp.where(valid, count, -1) for count in counts]


def _is_valid(tokens: Array, length: Array) -> Array:
    counted = jnp.arange(tokens.size) < length
    return batch.is_valid_length(length, tokens.size) & ~jnp.any(counted & is_bad_token(tokens))
