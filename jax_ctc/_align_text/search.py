"""Finds the likeliest reading of a long text, in bounded time and memory.

The cost of a search is the text's length times the transcript's length. Three things bound it. Both
are cut into pieces at anchors. Where a piece has far more text than speech, the least likely
passages are left out. A piece that is still too large raises an error.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jax_ctc._align_text import anchors
from jax_ctc._align_text.costs import Costs, SymbolCosts
from jax_ctc._align_text.heard import SPACE, Heard, Rivals
from jax_ctc._align_text.letters import TokenLetters
from jax_ctc._align_text.model import Frontier, PartContext, ReadingModel
from jax_ctc._align_text.part_reading import PartReading, read_part
from jax_ctc._align_text.trellis import State, Step, trace_back
from jax_ctc._align_text.written import Part

# A piece is refused only if it exceeds both of these limits. The first is on the shorter of its
# text and its speech, and is about three minutes. The second is on the product of their lengths.
_MOST_SHORTER_LETTERS = 3_000
_MOST_LETTER_PAIRS = 40_000_000
_MOST_KEPT_PAIRS = 2_000_000  # Pairs of a letter and a symbol in memory, at about 20 bytes each.
_SPARE_LETTERS = 5_000  # A piece keeps twice as much text as it has speech, and this much more.
_LONGEST_SHORT_SENTENCE = 20  # In letters.
_MOST_PARTS_IN_A_PASSAGE = 50
_NGRAM_LETTERS = 6  # Passages are compared with the speech by character n-grams of this length.


class _Piece(NamedTuple):
    """The text and the speech between two anchors."""

    parts: Sequence[int]  # Indices into the text's parts.
    symbols: slice


class _Cut(NamedTuple):
    """The first part and the first symbol of a piece."""

    part: int
    symbol: int


def find_reading(
    logits: np.ndarray, heard: Heard, parts: Sequence[Part], tokens: TokenLetters, costs: Costs
) -> dict[int, PartReading]:
    """Returns the reading of each part that was said or misheard, by the part's index."""
    reading, contexts = {}, _contexts(parts)
    for piece in _pieces(parts, heard):
        speech = heard[piece.symbols]
        rivals = Rivals(logits, speech, tokens)
        model = ReadingModel(costs, SymbolCosts(speech, rivals, costs))
        path = _best_path(model, parts, contexts, piece)
        for index, steps in itertools.groupby(path, lambda step: step.label.part):
            found = read_part(parts[index], list(steps), speech, rivals)
            if found.symbols:
                symbols = [piece.symbols.start + symbol for symbol in found.symbols]
                reading[index] = found._replace(symbols=symbols)
    return reading


def _contexts(parts: Sequence[Part]) -> list[PartContext]:
    contexts = []
    for _, group in itertools.groupby(parts, lambda part: part.sentence):
        sentence = list(group)
        letters = sum(len(part.pronunciation.letters) for part in sentence if not part.is_note)
        numbers = (x for x, part in enumerate(sentence) if part.pronunciation.unknown_letters)
        first_number = next(numbers, None) if letters else None
        contexts += [
            PartContext(
                starts_sentence=position == 0,
                ends_sentence=position == len(sentence) - 1,
                in_short_sentence=letters <= _LONGEST_SHORT_SENTENCE,
                is_first_number=position == first_number,
            )
            for position in range(len(sentence))
        ]
    return contexts


def _best_path(
    model: ReadingModel, parts: Sequence[Part], contexts: Sequence[PartContext], piece: _Piece
) -> list[Step]:
    """The Viterbi path through a piece, with checkpoints so that its memory is bounded.

    The parts are cut into blocks. The forward pass keeps only the frontier before each block. The
    traceback then builds each block's states again from that frontier, last block first.
    """

    def build(frontier: Frontier, block: Sequence[int]) -> Frontier:
        for index in block:
            frontier = model.add(frontier, index, parts[index], contexts[index])
        return frontier

    symbol_count = piece.symbols.stop - piece.symbols.start
    *blocks, last_block = _blocks(parts, piece.parts, _MOST_KEPT_PAIRS // (symbol_count + 1))
    checkpoints = [model.start(starts_recording=piece.symbols.start == 0)]
    for block in blocks:
        # Copies without their arcs let the block's other states be freed.
        checkpoints.append(Frontier(*(State(x.costs) for x in build(checkpoints[-1], block))))

    steps, origin, place = trace_back(build(checkpoints[-1], last_block).ready, symbol_count)
    for block in reversed(blocks):
        # The path so far starts at a state of a checkpoint. Follow that state's arcs further back.
        field = Frontier._fields[checkpoints.pop().index(origin)]
        earlier, origin, place = trace_back(getattr(build(checkpoints[-1], block), field), place)
        steps += earlier
    return steps[::-1]


def _blocks(parts: Sequence[Part], indices: Sequence[int], letters: int) -> list[list[int]]:
    """Cuts the indices into runs whose parts have about `letters` letters in all."""
    blocks: list[list[int]] = [[]]
    size = 0
    for index in indices:
        if size > letters:
            blocks.append([])
            size = 0
        blocks[-1].append(index)
        size += parts[index].size
    return blocks


def _cuts(parts: Sequence[Part], heard: Heard) -> list[_Cut]:
    """The start, each anchor, and the end. Anchors are found among letters without spaces."""
    written = [part.pronunciation.letters for part in parts]
    offsets = itertools.accumulate(map(len, written), initial=0)
    part_at = {x: index for index, x in enumerate(offsets) if index < len(parts) and written[index]}
    symbol_at = np.flatnonzero(~heard.is_symbol(SPACE))
    cuts = anchors.find_cuts("".join(written), part_at, heard.symbols.replace(SPACE, ""))
    inner = [_Cut(part_at[cut.written], int(symbol_at[cut.heard])) for cut in cuts]
    return [_Cut(0, 0), *inner, _Cut(len(parts), len(heard))]


def _pieces(parts: Sequence[Part], heard: Heard) -> list[_Piece]:
    """Cuts the text and the speech into pieces. Raises ValueError if one is too large to search."""
    pieces = []
    for start, end in itertools.pairwise(_cuts(parts, heard)):
        speech = heard.symbols[start.symbol : end.symbol].replace(SPACE, "")
        kept = _likely_parts(parts, range(start.part, end.part), speech)
        written_letters = sum(parts[index].size for index in kept)
        if (
            min(written_letters, len(speech)) > _MOST_SHORTER_LETTERS
            and written_letters * len(speech) > _MOST_LETTER_PAIRS
        ):
            raise ValueError(
                f"The text and the recording never agree from {start.part / len(parts):.0%} to "
                f"{end.part / len(parts):.0%} of the text, and from "
                f"{start.symbol / len(heard):.0%} to {end.symbol / len(heard):.0%} of the speech, "
                "which is too long a stretch to search. "
                "Check that the text belongs to this recording, that it is in the spoken order, "
                "and that the model knows the language. If so, leave out that part of the text."
            )
        pieces.append(_Piece(kept, slice(start.symbol, end.symbol)))
    return pieces


def _likely_parts(parts: Sequence[Part], indices: range, speech: str) -> Sequence[int]:
    """The parts to search. If there is far more text than speech, only similar passages stay."""
    most_letters = _SPARE_LETTERS + 2 * len(speech)
    if sum(parts[index].size for index in indices) <= most_letters:
        return indices
    passages = list(_passages(parts, indices))
    heard = set(_ngrams(speech))
    texts = ("".join(parts[x].pronunciation.letters for x in passage) for passage in passages)
    shares = np.array([len(heard.intersection(_ngrams(x))) / (len(x) + 1) for x in texts])
    # A passage scores the share of its n-grams that were heard, plus the mean share of the five
    # passages around it. So a badly heard passage stays if its neighbours were clearly read.
    scores = shares + np.convolve(shares, np.ones(5) / 5)[2:-2]
    # The text next to an anchor was probably read, so it always stays.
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
    """Groups the indices by sentence, and cuts up any very long sentence."""
    for _, group in itertools.groupby(indices, lambda index: parts[index].sentence):
        while passage := list(itertools.islice(group, _MOST_PARTS_IN_A_PASSAGE)):
            yield passage


def _ngrams(text: str) -> Iterator[str]:
    return (text[i : i + _NGRAM_LETTERS] for i in range(len(text) - _NGRAM_LETTERS + 1))
