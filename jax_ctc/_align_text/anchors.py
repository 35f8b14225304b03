"""Finds anchors: places where a long text and a recording's greedy transcript certainly match.

The cost of a search is the text's length times the transcript's length. Cutting both at anchors
makes it linear. Beam pruning would not work here, because the right path can fall any distance
behind the best one while it skips unread pages.
"""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_MATCH = 10  # Letters that must agree.
_MOST_REPEATS = 64  # If the same letters are heard more often, only this many places are tried.
_SUPPORT = 8  # A cut needs this many evenly spaced matches on each side.
_LEAST_PIECE = 600  # Letters between cuts.


class Anchor(NamedTuple):
    """An offset in the written letters, and the one in the heard letters that matches it."""

    written: int
    heard: int


def find_cuts(written: str, word_starts: Iterable[int], heard: str) -> list[Anchor]:
    """The anchors at which to cut, in order. Each is at the start of a written word."""
    chain = longest_chain(_matches(written, word_starts, heard))
    in_step = [_are_in_step(*pair) for pair in itertools.pairwise(chain)]
    cuts = [Anchor(0, 0)]
    for index in range(_SUPPORT, len(chain) - _SUPPORT):
        is_far = chain[index].written - cuts[-1].written >= _LEAST_PIECE
        if is_far and all(in_step[index - _SUPPORT : index + _SUPPORT]):
            cuts.append(chain[index])
    return cuts[1:]


def _matches(written: str, word_starts: Iterable[int], heard: str) -> Iterator[Anchor]:
    """Matches of `_MATCH` letters, sorted by written offset and then by falling heard offset."""
    places = defaultdict(list)
    for start in range(len(heard) - _MATCH + 1):
        places[heard[start : start + _MATCH]].append(start)
    runs = {start: written[start : start + _MATCH] for start in word_starts}
    totals, so_far = Counter(runs.values()), Counter[str]()
    for start, run in runs.items():
        if found := places.get(run):
            # A refrain's hundredth repeat in the text is about its hundredth in the speech.
            expected = len(found) * so_far[run] // totals[run]
            first = max(min(expected - _MOST_REPEATS // 2, len(found) - _MOST_REPEATS), 0)
            so_far[run] += 1
            yield from (Anchor(start, x) for x in reversed(found[first : first + _MOST_REPEATS]))


def _are_in_step(first: Anchor, second: Anchor) -> bool:
    """Whether two anchors are about as far apart in the text as in the speech.

    The distances are not exactly equal, because of misheard words and numbers that are read out.
    """
    written, heard = second.written - first.written, second.heard - first.heard
    return abs(written - heard) <= _MATCH + min(written, heard) // 4


def longest_chain(anchors: Iterable[Anchor]) -> list[Anchor]:
    """The longest chain of anchors in which both offsets rise: a longest increasing subsequence.

    The anchors must be sorted as `_matches` sorts them.
    """
    # `last_anchors[n]` ends the chain of n + 1 anchors that ends earliest in the heard letters.
    last_anchors: list[Anchor] = []
    before: dict[Anchor, Anchor] = {}
    for anchor in anchors:
        length = bisect.bisect_left(last_anchors, anchor.heard, key=lambda last: last.heard)
        if length == len(last_anchors):
            last_anchors.append(anchor)
        elif anchor.heard < last_anchors[length].heard:
            last_anchors[length] = anchor
        else:
            continue
        if length > 0:
            before[anchor] = last_anchors[length - 1]
    chain = last_anchors[-1:]
    while chain and chain[-1] in before:
        chain.append(before[chain[-1]])
    return chain[::-1]
