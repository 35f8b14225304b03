"""Runs the kernel that finds which pairs of a context and a suffix a probing table holds."""

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jax_ctc._lm.threads import map_in_threads
from jax_ctc._lm.trie import rough_order
from jax_ctc._xla import extensions

_KEYS_IN_A_FILTER_CELL = 3.5  # At most.
_PAIRS_IN_A_TASK = 10**8
# Python sees an interrupt only between calls, so each lasts under a second.
_COST_OF_A_CALL = 8 * _PAIRS_IN_A_TASK * (os.cpu_count() or 1)
# The unit of cost is one pair whose data is in the cache. A group's first pairs cost more, since
# they miss the cache. Each term also has a cost, since most terms lead to a match, which misses it
# too.
_UNCACHED_PAIRS, _COST_OF_AN_UNCACHED_PAIR, _COST_OF_A_TERM = 2 * 10**6, 10, 200


class Terms(NamedTuple):
    """One half of each hash to try. Two halves make a pair only if their groups are the same."""

    values: np.ndarray  # uint64.
    groups: np.ndarray
    rows: np.ndarray  # What a match reports for each.


class Matches(NamedTuple):
    """Pairs whose exclusive or is a key, as their `Terms.rows`, and the slot of that key."""

    firsts: np.ndarray
    suffixes: np.ndarray
    slots: np.ndarray


def find_matches(
    table: np.ndarray, keys: int, firsts: Terms, suffixes: Terms, report: Callable[[float], None]
) -> Matches:
    """Tries every pair in each group.

    Args:
        table: The slots, each of which starts with its key.
        keys: How many of them are in use.
        firsts: The terms for first words.
        suffixes: The terms for suffixes.
        report: Called with the fraction of the work that was done since its last call.
    """
    firsts, suffixes = map_in_threads(_by_group, (firsts, suffixes))
    tasks, costs = _tasks(firsts.groups, suffixes.groups)
    cell_bits = max(int(keys / _KEYS_IN_A_FILTER_CELL).bit_length(), 1)
    bloom_filter = np.full(2 * 2**cell_bits, ~np.uint64(0))  # It has two arrays of cells.
    _call("filter_ngram_hashes", [table], [bloom_filter])

    calls = np.flatnonzero(np.diff(costs.cumsum() // _COST_OF_A_CALL)) + 1
    operands = [table, bloom_filter, firsts.values, suffixes.values]
    matches = np.empty((keys + keys // 64 + 64, 3), np.uint32)  # A key may match several pairs.
    count = np.zeros(1, np.uint64)
    total = costs.sum()
    for batch, batch_costs in zip(np.split(tasks, calls), np.split(costs, calls), strict=True):
        _call("match_ngram_hashes", [*operands, batch], [matches, count])
        report(batch_costs.sum() / total if total else 1)
    first, suffix, slot = matches[: count[0]].T
    return Matches(firsts.rows[first], suffixes.rows[suffix], slot.copy())


def _by_group(terms: Terms) -> Terms:
    order = rough_order(terms.groups.astype(np.int64))  # Exact, for keys of 31 bits.
    return Terms(*(field.take(order) for field in terms))


def _tasks(first_groups: np.ndarray, suffix_groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows of the kernel's `SearchTask`, and the cost of each."""
    group_count = 1 + max(first_groups.max(initial=0), suffix_groups.max(initial=0))
    firsts = np.bincount(first_groups, minlength=group_count)
    suffixes = np.bincount(suffix_groups, minlength=group_count)
    parts = -(-firsts * suffixes // _PAIRS_IN_A_TASK)
    group = np.repeat(np.arange(group_count), parts)
    part = np.arange(len(group)) - (parts.cumsum() - parts)[group]
    firsts_end, suffixes_end = firsts.cumsum()[group], suffixes.cumsum()[group]
    firsts, suffixes, parts = firsts[group], suffixes[group], parts[group]
    columns = firsts_end - firsts, firsts_end, suffixes_end - suffixes, suffixes_end, part, parts
    pairs = firsts * suffixes
    waits = _COST_OF_AN_UNCACHED_PAIR * pairs.clip(max=_UNCACHED_PAIRS)
    costs = (pairs + waits + _COST_OF_A_TERM * (firsts + suffixes)) // parts
    return np.stack(columns, axis=1, dtype=np.int32), costs


def _call(kernel: str, operands: list[np.ndarray], results: list[np.ndarray]) -> None:
    def as_rows_of_bytes(arrays: list[np.ndarray]) -> list[np.ndarray]:
        return [(array[:, None] if array.ndim == 1 else array).view(np.uint8) for array in arrays]

    extensions.host.module.call(kernel, as_rows_of_bytes(operands), as_rows_of_bytes(results), {})
