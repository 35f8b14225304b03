"""Reads and writes SRT and WebVTT files.

A file's cues keep their names, settings and markup, and its other blocks are kept too, so that
re-timing changes only times. Subtitle libraries would lose some of that, since they convert each
file to a format of their own.
"""

import html
import re
from typing import NamedTuple

from subtitle_cues import Cue

TIME = r"(?:\d+:)?\d+:\d+(?:[.,]\d+)?"
TIMING = re.compile(rf"\s*({TIME})\s*-->\s*({TIME})(\s.*)?")
LIKE_A_TIMING = re.compile(r"\s*-?\d+:\d+\S*\s*[-–—]+\s*>")
VTT_BLOCK = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)(\s|$)")
TAGS = {
    "srt": re.compile(r"(</?(?:[bisu]|font\b[^>]*)>|\{\\[^}]*\})", re.IGNORECASE),
    # Ruby text, in <rt>, shows how the text before it is pronounced, so it is not more speech.
    "vtt": re.compile(r"(<rt>.*?</rt>|<[^<>]*>)"),
}
TIME_TAG = re.compile(
    rf"<{TIME}>"
)  # These are dropped, as re-timing could leave one outside its cue.
SHARED_TAG = re.compile(r"</?[biu]>", re.IGNORECASE)
# SRT has no escapes. An invisible word joiner after these hides them from a player's parser.
SRT_MARKUP_START = re.compile(r"<(?=\S)|&(?=#?\w+;)|\{(?=\\|\w:)|\\(?=[Nnh])|--(?=>)")
WORD_JOINER = "\u2060"


class Entry(NamedTuple):
    """A cue as a file holds it."""

    start: float
    end: float
    markup: str
    name: str = ""
    settings: str = ""


class Subtitles(NamedTuple):
    kind: str  # "srt" or "vtt", which decides what the markup means.
    blocks: list[Entry | str]  # The strings are WebVTT's header, notes, styles and regions.

    @classmethod
    def from_cues(cls, cues):
        return cls("vtt", [Entry(cue.start, cue.end, escape(cue.text, "vtt")) for cue in cues])

    @classmethod
    def from_string(cls, text):
        """Parses a file. A malformed cue raises a ValueError that names its line."""
        kind = "vtt" if text.lstrip().startswith("WEBVTT") else "srt"
        blocks = []
        for number, lines in split_blocks(text, kind):
            if kind == "vtt" and VTT_BLOCK.match(lines[0]):
                blocks.append("\n".join(lines))
                continue
            name = lines.pop(0).strip() if len(lines) > 1 and is_timing(lines[1]) else ""
            if timing := TIMING.fullmatch(lines[0]):
                start, end, settings = timing.groups("")
                markup = "\n".join(lines[1:])
                if plain_text(markup, kind):  # An empty cue shows nothing.
                    blocks.append(Entry(to_seconds(start), to_seconds(end), markup, name, settings))
            else:
                raise ValueError(
                    f"the cue at line {number} needs times such as "
                    f"'{timestamp(1, kind)} --> {timestamp(2.5, kind)}', but has {lines[:2]}"
                )
        return cls(kind, blocks)

    @property
    def entries(self):
        return [block for block in self.blocks if isinstance(block, Entry)]

    @property
    def cues(self):
        return [Cue(e.start, e.end, plain_text(e.markup, self.kind)) for e in self.entries]

    def with_times(self, cues):
        """Each entry takes the times of the corresponding cue, or is left out if that is None."""
        cues, blocks = iter(cues), []
        for block in self.blocks:
            if isinstance(block, str):
                blocks.append(block)
            elif cue := next(cues):
                markup = TIME_TAG.sub("", block.markup) if self.kind == "vtt" else block.markup
                blocks.append(block._replace(start=cue.start, end=cue.end, markup=markup))
        return self._replace(blocks=blocks)

    def to_string(self, kind):
        blocks = self.blocks if kind == self.kind else self.converted(kind)
        has_header = bool(blocks) and isinstance(blocks[0], str)
        written, number = ["WEBVTT"] if kind == "vtt" and not has_header else [], 0
        for block in blocks:
            if isinstance(block, str):
                written.append(block)
                continue
            number += 1
            name = block.name if kind == "vtt" and block.name else number
            timing = f"{timestamp(block.start, kind)} --> {timestamp(block.end, kind)}"
            written.append(f"{name}\n{timing}{block.settings}\n{block.markup}".rstrip())
        return "".join(block + "\n\n" for block in written)

    def converted(self, kind):
        """Returns the entries in the other format, keeping only the styles that both have."""
        entries = []
        for entry in self.entries:
            markup = ""
            for part in TAGS[self.kind].split(entry.markup):
                if SHARED_TAG.fullmatch(part):
                    markup += part.lower()
                elif not TAGS[self.kind].fullmatch(part):
                    markup += escape(unescape(part, self.kind), kind)
            rows = filter(str.strip, markup.splitlines())  # A blank row would end the cue.
            entries.append(Entry(entry.start, entry.end, "\n".join(rows)))
        return entries


def has_cues(text):
    """Whether the text starts as a subtitle file does."""
    opening = [line for line in text.splitlines() if line.strip()][:2]
    return text.lstrip().startswith("WEBVTT") or any(map(is_timing, opening))


def is_timing(line):
    return LIKE_A_TIMING.match(line) is not None


def split_blocks(text, kind):
    """Returns, for each block, the number of its first line and the list of its lines.

    Blank lines are not enough to find the blocks. A file that was edited by hand may lack them
    between cues, or have them within a cue.
    """
    numbered = [(n, line.rstrip()) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    blocks, previous_number, follows_name = [], -1, False
    for (number, line), (_, following) in zip(numbered, [*numbered[1:], (0, "")], strict=False):
        follows_blank = number > previous_number + 1
        is_number = line.strip().isdecimal()
        is_other_block = kind == "vtt" and follows_blank and VTT_BLOCK.match(line)
        could_be_name = is_number or (kind == "vtt" and follows_blank and not is_other_block)
        is_name = could_be_name and is_timing(following) and not is_timing(line)
        has_bad_timing = is_number and follows_blank and re.match(r"\s*\d+:\d", following)
        starts_cue = is_name or has_bad_timing or (is_timing(line) and not follows_name)
        if starts_cue or is_other_block or not blocks:
            blocks.append((number, []))
        blocks[-1][1].append(line)
        previous_number, follows_name = number, is_name
    return blocks


def plain_text(markup, kind):
    """What a viewer reads, on one line."""
    return " ".join(unescape(TAGS[kind].sub("", markup), kind).split())


def escape(text, kind):
    if kind == "vtt":
        return html.escape(text, quote=False)
    return SRT_MARKUP_START.sub(rf"\g<0>{WORD_JOINER}", text)


def unescape(markup, kind):
    return html.unescape(markup) if kind == "vtt" else markup.replace(WORD_JOINER, "")


def to_seconds(timestamp):
    fields = timestamp.replace(",", ".").split(":")
    return sum(float(field) * 60**place for place, field in enumerate(reversed(fields)))


def timestamp(seconds, kind):
    whole, milliseconds = divmod(round(1000 * seconds), 1000)
    point = "." if kind == "vtt" else ","
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"
