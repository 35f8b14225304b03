"""Finds the likeliest reading of a long text, in bounded time and memory.

A search costs the text's length times the speech's. So both are cut into pieces at anchors, text
that cannot have been read is left out, and a piece that is still too large is refused.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jax_ctc._align_text import anchors
from jax_ctc._align_text.costs import Costs, SymbolCosts
from jax_ctc._align_text.heard import SPACE, Heard, Rivals
from jax_ctc._align_text.letters import TokenLetters
from jax_ctc._align_text.model import Frontier, Place, ReadingModel
from jax_ctc._align_text.part_reading import PartReading, read_part
from jax_ctc._align_text.trellis import State, Step, trace_back
from jax_ctc._align_text.written import Part

# A piece's time is linear while its text or its speech is within about three minutes' worth.
_MOST_SHORTER_LETTERS = 3_000
_MOST_LETTER_PAIRS = 40_000_000
_MOST_KEPT_PAIRS = 2_000_000  # At about 20 bytes each.
_SPARE_LETTERS = 5_000  # Of text that is searched, beyond twice the speech.
_MOST_LETTERS_IF_SHORT = 20
_PASSAGE_PARTS = 50
_PASSAGE_MATCH = 6  # Letters.


class _Piece(NamedTuple):
    parts: Sequence[int]
    symbols: slice


def find_reading(
    logits: np.ndarray, heard: Heard, parts: Sequence[Part], tokens: TokenLetters, costs: Costs
) -> dict[int, PartReading]:
    """Of each part that was said or misheard, by its index."""
    reading, places = {}, _places(parts)
    for piece in _pieces(parts, heard):
        speech = heard[piece.symbols]
        rivals = Rivals(logits, speech, tokens)
        model = ReadingModel(costs, SymbolCosts(speech, rivals, costs))
        path = _best_path(model, parts, places, piece)
        for index, steps in itertools.groupby(path, lambda step: step.label.part):
            found = read_part(parts[index], list(steps), speech, rivals)
            if found.symbols:
                symbols = [piece.symbols.start + symbol for symbol in found.symbols]
                reading[index] = found._replace(symbols=symbols)
    return reading


def _places(parts: Sequence[Part]) -> list[Place]:
    places = []
    for _, group in itertools.groupby(parts, lambda part: part.sentence):
        sentence = list(group)
        letters = sum(len(part.pronunciation.letters) for part in sentence if not part.is_note)
        numbers = (x for x, part in enumerate(sentence) if part.pronunciation.unknown_letters)
        first_number = next(numbers, None) if letters else None
        is_short = letters <= _MOST_LETTERS_IF_SHORT
        places += [
            Place(x == 0, x == len(sentence) - 1, is_short, x == first_number)
            for x in range(len(sentence))
        ]
    return places


def _best_path(
    model: ReadingModel, parts: Sequence[Part], places: Sequence[Place], piece: _Piece
) -> list[Step]:
    """Keeps the states of one block of parts at a time, and builds earlier blocks again."""

    def build(frontier: Frontier, block: Sequence[int]) -> Frontier:
        for index in block:
            frontier = model.add(frontier, index, parts[index], places[index])
        return frontier

    place = piece.symbols.stop - piece.symbols.start
    *blocks, last_block = _blocks(parts, piece.parts, _MOST_KEPT_PAIRS // (place + 1))
    checkpoints = [model.start(starts_recording=piece.symbols.start == 0)]
    for block in blocks:
        checkpoints.append(Frontier(*(State(x.costs) for x in build(checkpoints[-1], block))))
    steps, source, place = trace_back(build(checkpoints[-1], last_block).ready, place)
    for block in reversed(blocks):
        which = checkpoints.pop().index(source)
        earlier, source, place = trace_back(build(checkpoints[-1], block)[which], place)
        steps += earlier
    return steps[::-1]


def _blocks(parts: Sequence[Part], indices: Sequence[int], letters: int) -> list[list[int]]:
    """Runs of parts with about so many letters each."""
    blocks: list[list[int]] = [[]]
    size = 0
    for index in indices:
        if size > letters:
            blocks.append([])
            size = 0
        blocks[-1].append(index)
        size += parts[index].size
    return blocks


def _pieces(parts: Sequence[Part], heard: Heard) -> list[_Piece]:
    """Raises ValueError if one of them would take too long."""
    written = [part.pronunciation.letters for part in parts]
    offsets = itertools.accumulate(map(len, written), initial=0)
    part_at = {x: index for index, x in enumerate(offsets) if index < len(parts) and written[index]}
    symbol_at = np.flatnonzero(~heard.is_symbol(SPACE))
    cuts = anchors.find_cuts("".join(written), part_at, heard.symbols.replace(SPACE, ""))
    inner = [(part_at[cut.written], int(symbol_at[cut.heard])) for cut in cuts]
    pieces = []
    for (first, start), (last, end) in itertools.pairwise(
        [(0, 0), *inner, (len(parts), len(heard))]
    ):
        speech = heard.symbols[start:end].replace(SPACE, "")
        kept = _plausible(parts, range(first, last), speech)
        sizes = len(speech), sum(parts[index].size for index in kept)
        if min(sizes) > _MOST_SHORTER_LETTERS and sizes[0] * sizes[1] > _MOST_LETTER_PAIRS:
            raise ValueError(
                f"The text and the recording never agree from {first / len(parts):.0%} to "
                f"{last / len(parts):.0%} of the text, and from {start / len(heard):.0%} to "
                f"{end / len(heard):.0%} of the speech, which is too long a stretch to search. "
                "Check that the text belongs to this recording, that it is in the spoken order, "
                "and that the model knows the language. If so, leave out that part of the text."
            )
        pieces.append(_Piece(kept, slice(start, end)))
    return pieces


def _plausible(parts: Sequence[Part], indices: range, speech: str) -> Sequence[int]:
    """Of far more text than the speech could hold, the passages that are most like it."""
    most_letters = _SPARE_LETTERS + 2 * len(speech)
    if sum(parts[index].size for index in indices) <= most_letters:
        return indices
    passages = list(_passages(parts, indices))
    heard = set(_runs_of_letters(speech))
    texts = ("".join(parts[x].pronunciation.letters for x in passage) for passage in passages)
    shares = np.array([len(heard.intersection(_runs_of_letters(x))) / (len(x) + 1) for x in texts])
    # A misheard passage is vouched for by its neighbours, and those at the ends by the anchors.
    scores = shares + np.convolve(shares, np.ones(5) / 5)[2:-2]
    sizes = np.array([sum(parts[index].size for index in passage) for passage in passages])
    from_an_end = np.minimum(np.cumsum(sizes) - sizes, sizes.sum() - np.cumsum(sizes))
    scores[from_an_end <= min(2 * len(speech), _SPARE_LETTERS // 2)] = np.inf
    kept: list[int] = []
    for best in np.argsort(-scores, kind="stable"):
        kept += passages[best]
        most_letters -= sizes[best]
        if most_letters < 0:
            break
    return sorted(kept)


def _passages(parts: Sequence[Part], indices: range) -> Iterator[list[int]]:
    """Sentences, or pieces of very long ones."""
    for _, group in itertools.groupby(indices, lambda index: parts[index].sentence):
        while passage := list(itertools.islice(group, _PASSAGE_PARTS)):
            yield passage


def _runs_of_letters(text: str) -> Iterator[str]:
    return (text[i : i + _PASSAGE_MATCH] for i in range(len(text) - _PASSAGE_MATCH + 1))
