"""Splits a plain text, in any script, into sentences."""

import itertools
import statistics

import regex
import sentencex
from subtitle_cues import width

NARROWEST_PAGE = 50  # Columns. A shorter line was probably ended on purpose.
STOP = regex.compile(r"\p{Sentence_Terminal}")
QUOTATION_MARK = regex.compile(r"""["“”„«»]|\B['‘’]|['‘’]\B""")
# Quotation marks that belong to the sentence before them: any that a space follows, a French one
# after its space, or closing ones in a script without spaces.
CLOSING_MARKS = regex.compile(r"""(?:["“”«»'‘’]+|\s»)(?!\S)|[”’»]*""")
ORDINAL_AT_END = regex.compile(r"(?<!\S)\d{1,2}\.\s*$")
SPEECH_TAG = regex.compile(r"""(?<=["“”«»'‘’])\s+\p{Ll}""")  # As in: "Who?" she asked.
# Wide characters, except Korean ones, and scripts such as Thai.
UNSPACED = r"(?!\p{Hangul})[\p{East_Asian_Width=W}\p{East_Asian_Width=F}\p{Line_Break=SA}]"
NEWLINE_WITHIN_UNSPACED = regex.compile(rf"(?<={UNSPACED})\n(?={UNSPACED})")


def split_sentences(text, language):
    lines = [regex.sub(r"[ \t]+", " ", line).strip() for line in text.splitlines()]
    paragraphs = [list(group) for has_text, group in itertools.groupby(lines, bool) if has_text]
    return [
        sentence
        for paragraph in paragraphs
        for line in unwrap(paragraph)
        for sentence in split_line(line, language)
    ]


def unwrap(lines):
    """Joins a paragraph's lines where only the page's width ended them."""
    if len(lines) == 1 or not any(map(STOP.search, lines)):
        return lines  # With no full stops, as in lyrics or headings, each line is a sentence.
    # The page's width is taken as 80% of a typical line, since wrapping by hand, or in a
    # proportional font, is ragged.
    page = max(NARROWEST_PAGE, 0.8 * statistics.median(map(width, lines[:-1])))
    joined = [lines[0]]
    for line, following in itertools.pairwise(lines):
        was_full = width(f"{line} {following.split()[0]}") > page
        if was_full or following[0].islower():
            joined[-1] += "\n" + following
        else:
            joined.append(following)
    return [NEWLINE_WITHIN_UNSPACED.sub("", line).replace("\n", " ") for line in joined]


def split_line(line, language):
    start = 0
    for end in sentence_ends(line, language):
        # A full stop after a small number may mark an ordinal or an item of a list. A false end
        # does more harm than a missed one, since a cue can still end at the pause.
        goes_on = ORDINAL_AT_END.search(line[start:end]) or SPEECH_TAG.match(line, end)
        if end == len(line) or not goes_on:
            if sentence := line[start:end].strip():
                yield sentence
            start = end


def sentence_ends(line, language):
    """Yields the offset at which each sentence ends."""
    # sentencex never splits a quotation, however long it is, so hide the quotation marks from it.
    masked, end = QUOTATION_MARK.sub(" ", line), 0
    for sentence in filter(None, map(str.strip, sentencex.segment(language, masked))):
        end = masked.index(sentence, end) + len(sentence)
        yield CLOSING_MARKS.match(line, end).end()
    yield len(line)
