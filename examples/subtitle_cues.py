"""Divides timed words into cues, and decides when each cue is on the screen.

A cue is the text that is shown at one time, and a row is one line of it. Times are in seconds.
"""

import itertools
import math
from typing import NamedTuple

import regex
from uniseg.graphemecluster import grapheme_clusters
from uniseg.linebreak import line_break_boundaries
from wcwidth import wcswidth

COLUMNS = 42
SHORTEST_CUE = 0.84  # 5/6 s, with room for rounding.
LONGEST_CUE = 7.0
BETWEEN_CUES = 0.084  # Two frames of film, so that the eye notices a new cue.
SHORTEST_BLANK = 0.5  # A screen that is blank for less seems to flicker.
LINGER = 0.4  # A model's tokens end before their sounds do.
LONGEST_LINGER, LONGEST_LEAD = 1.0, 0.5  # For a cue that needs more time to be read.
COLUMNS_READ_PER_SECOND = 17
LONG_PAUSE = 0.5

# The cost of ending a cue or a row at each kind of place.
AFTER_SENTENCE, AFTER_CLAUSE, AFTER_WORD, AFTER_SHORT_WORD, UNBREAKABLE = 0, 1, 5, 9, 30
# The cost of each cue and second row, and of each flaw. A flash is a cue that is too brief to read.
EACH_CUE, SECOND_ROW = 2, 1
UNEVEN_ROWS, JOINED_SENTENCES, LONE_WORD, FLASH = 6, 6, 12, 100
EACH_SECOND_OF_PAUSE, EACH_SECOND_TOO_LONG = 10, 20

CLAUSE_END = regex.compile(r"[\p{Terminal_Punctuation}\p{Pd}…]\p{P}*$")
AFTER_DASH = regex.compile(r"(?<=\w(?:--|—))(?=\w)")
# Matches "Prof.", "J." or "5." within a sentence, but not "ill.", which may really end a sentence.
TITLE_OR_ORDINAL = regex.compile(r"\W*(\p{Lu}\w*|\d+)\.")
# In many languages short words are articles and prepositions, which belong with the next word.
SHORT_WORD = regex.compile(r"\W*(\p{Cased}{1,3}|[\d,.]*\d|&)")


class Cue(NamedTuple):
    start: float
    end: float
    text: str


class Piece(NamedTuple):
    """A word, or a part of one, after which a row may end."""

    text: str  # With the space after it.
    start: float
    end: float
    columns: int  # The width of the text, without that space.
    space: int  # The width of that space.
    break_cost: float
    ends_sentence: bool


class Division(NamedTuple):
    """A division of pieces into cues: its cost, and where its last cue and second row start."""

    cost: float
    first: int
    middle: int


def cues(segments, duration=math.inf):
    """Returns cues for the sentences that were said. No cue lasts past `duration`."""
    pieces = [piece for segment in segments if segment.text for piece in split(segment)]
    return time_on_screen(cheapest_cues(pieces), duration)


def width(text):
    columns = wcswidth(text)
    return columns if columns >= 0 else len(text)  # Control characters have no defined width.


def without_long_unsaid(segment):
    """Returns the sentence without its unsaid passages that are wider than a row, and the passages.

    An unsaid passage has no time of its own in which to be read. A short one, such as a speaker's
    name, is kept, because it can share a cue with speech.
    """
    text, words, passages, position = "", [], [], 0
    for is_unsaid, group in itertools.groupby(segment.words, lambda word: word.start == word.end):
        run, start = list(group), position
        for word in run:
            position = segment.text.index(word.text, position) + len(word.text)
        passage = segment.text[start:position]
        if is_unsaid and width(passage.strip()) > COLUMNS:
            passages.append(passage.strip())
        else:
            text += passage
            words += run
    return segment._replace(text=text.strip(), words=words), passages


def split(segment):
    """Yields the pieces of a sentence."""
    words = [part for word in segment.words for part in parts_of(word)]
    breakable, position = set(line_break_boundaries(segment.text)), 0
    for word, following in itertools.zip_longest(words, words[1:]):
        end = segment.text.index(word.text, position) + len(word.text)
        if following:
            position = segment.text.index(following.text, end)
            space = segment.text[end:position]
            cost = break_cost(word.text) if position in breakable else UNBREAKABLE
        else:
            space, cost = " ", AFTER_SENTENCE
        text, columns = word.text + space, width(word.text)
        yield Piece(text, word.start, word.end, columns, width(space), cost, not following)


def parts_of(word):
    """Divides a word after each dash, or into characters if it fits on no row.

    Each part gets a share of the word's time.
    """
    is_too_wide = width(word.text) > COLUMNS
    parts = grapheme_clusters(word.text) if is_too_wide else AFTER_DASH.split(word.text)
    start, step = word.start, (word.end - word.start) / len(word.text)
    for text in parts:
        end = start + step * len(text)
        yield word._replace(text=text, start=start, end=end)
        start = end


def break_cost(text):
    if TITLE_OR_ORDINAL.fullmatch(text):
        return UNBREAKABLE
    if CLAUSE_END.search(text):
        return AFTER_CLAUSE
    return AFTER_SHORT_WORD if SHORT_WORD.fullmatch(text) else AFTER_WORD


def cheapest_cues(pieces):
    """Divides the pieces into cues, timed as they are spoken, at the least total cost."""
    best = [Division(0, 0, 0)]  # Entry n is for the first n pieces.
    for last in range(1, len(pieces) + 1):
        choices = []
        for first in reversed(range(last)):
            layouts = list(row_layouts(pieces[first:last]))
            if not layouts:
                break
            layout_cost, top_row = min(layouts)
            cost = best[first].cost + layout_cost + cue_cost(pieces, first, last)
            choices.append(Division(cost, first, first + top_row))
        best.append(min(choices))

    found, last = [], len(pieces)
    while last:
        _, first, middle = best[last]
        rows = (pieces[first:middle], pieces[middle:last])
        text = "\n".join("".join(piece.text for piece in row).strip() for row in rows if row)
        found.append(Cue(pieces[first].start, pieces[last - 1].end, text))
        last = first
    return found[::-1]


def row_layouts(shown):
    """Yields the cost of each way to fit pieces on the screen, and how many are on its top row."""
    edges = list(itertools.accumulate(piece.columns + piece.space for piece in shown))
    total = edges[-1] - shown[-1].space
    # Sentences that share a cue should at least have a row each.
    joins = len([piece for piece in shown[:-1] if piece.ends_sentence])
    if total <= COLUMNS or len(shown) == 1:
        yield JOINED_SENTENCES * joins, len(shown)
    for count, (piece, edge) in enumerate(zip(shown[:-1], edges, strict=False), 1):
        top, bottom = edge - piece.space, total - edge
        if top <= COLUMNS and bottom <= COLUMNS:
            unevenness = abs(top - bottom) / max(top, bottom, 1)
            cost = SECOND_ROW + piece.break_cost + UNEVEN_ROWS * unevenness**2
            yield cost + JOINED_SENTENCES * (joins - 1 if piece.ends_sentence else joins), count


def cue_cost(pieces, first, last):
    """The cost of showing `pieces[first:last]` together, whatever their rows."""
    opening, closing = pieces[first], pieces[last - 1]
    next_start = pieces[last].start if last < len(pieces) else math.inf
    # A bad break costs more between cues than between rows, since the viewer cannot read ahead.
    cost = EACH_CUE + 2 * closing.break_cost
    cost += EACH_SECOND_TOO_LONG * max(closing.end + LINGER - opening.start - LONGEST_CUE, 0)
    for piece, following in itertools.pairwise(pieces[first:last]):
        cost += EACH_SECOND_OF_PAUSE * max(following.start - piece.end - LONG_PAUSE, 0)
        if piece.ends_sentence:
            cost += JOINED_SENTENCES
    if next_start - BETWEEN_CUES - opening.start < SHORTEST_CUE:
        cost += FLASH
    is_whole_sentence = closing.ends_sentence and (first == 0 or pieces[first - 1].ends_sentence)
    if last - first == 1 and not is_whole_sentence:
        cost += LONE_WORD
    return cost


def time_on_screen(spoken, duration):
    """Extends each cue beyond its speech until it can be read, without making cues overlap."""
    shown = []
    for cue, following in itertools.zip_longest(spoken, spoken[1:]):
        earliest = shown[-1].end + BETWEEN_CUES if shown else 0
        latest = following.start - BETWEEN_CUES if following else duration
        start = max(cue.start, earliest)
        read = start + width(cue.text) / COLUMNS_READ_PER_SECOND
        end = max(cue.end + LINGER, start + SHORTEST_CUE, min(read, cue.end + LONGEST_LINGER))
        end = min(end, max(cue.end, start + LONGEST_CUE))
        if end > latest or (following and following.start - end < SHORTEST_BLANK):
            end = max(latest, start + BETWEEN_CUES)
        start = max(min(start, end - SHORTEST_CUE), cue.start - LONGEST_LEAD, earliest)
        shown.append(Cue(start, end, cue.text))
    return shown


def retime(old_cues, segments, duration):
    """Returns a file's cues with new times, given a segment for each cue.

    A cue that is not said, such as "[door slams]", is shifted as much as the last spoken cue before
    it, or the first spoken cue if none is before it. If it then has no room, it becomes None.
    """
    said = [i for i, segment in enumerate(segments) if segment.start is not None]
    spoken = [Cue(segments[i].start, segments[i].end, segments[i].text) for i in said]
    new = dict(zip(said, time_on_screen(spoken, duration), strict=True))
    for before, after in itertools.pairwise([-1, *said, len(old_cues)]):
        guide = before if before in new else after
        shift = new[guide].start - old_cues[guide].start
        earliest = new[before].end + BETWEEN_CUES if before in new else 0
        latest = new[after].start - BETWEEN_CUES if after in new else duration
        for i in range(before + 1, after):
            old = old_cues[i]
            length = max(old.end - old.start, SHORTEST_CUE)
            start = max(min(old.start + shift, latest - SHORTEST_CUE), earliest)
            if start <= latest - SHORTEST_CUE:
                new[i] = Cue(start, min(start + length, latest), old.text)
                earliest = new[i].end + BETWEEN_CUES
    return [new.get(i) for i in range(len(old_cues))]
