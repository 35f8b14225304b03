"""A recording and its text in, subtitles out, with a Hugging Face CTC model.

pip install torch transformers soundfile soxr pysubs2
python examples/subtitles.py talk.mp3 talk.txt talk.srt
"""

import argparse
import math
import re
import sys
import textwrap
from pathlib import Path

import numpy as np
import pysubs2
from tqdm.auto import tqdm
from transcribe import WINDOW_SECONDS, AcousticModel, check_audio, lines

import jax_ctc

COLUMNS = 42
LINGER_SECONDS = 0.4  # A model's tokens end before their sounds do.
# After a line, or a full stop that ends no title or initial, and that no small letter follows.
SENTENCE_END = re.compile(
    r"\n|(?<=[。！？])(?![」』”])"
    r"|(?:(?<=[.!?…])|(?<=[.!?…][\"'”’»)]))(?<!\b[A-Z]\.)(?<!\b[DMS][rst]\.)(?<!Mrs\.)\s+(?![\sa-z])"
)


def read_sentences(parser, path):
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        parser.error(f"cannot read {path}: {error}")
    except UnicodeError as error:
        parser.error(f"{path} is not UTF-8 ({error}); save it as that")
    return [sentence for sentence in map(str.strip, SENTENCE_END.split(text)) if sentence]


def cues(segments):
    """Groups of words that fit on two rows, and that hold no long pause."""
    for segment in segments:
        for line in lines(segment.words):
            words = iter(line)
            text = " ".join(word.text for word in line)
            rows = textwrap.wrap(text, COLUMNS, break_long_words=False, break_on_hyphens=False)
            for pair in (rows[i : i + 2] for i in range(0, len(rows), 2)):
                shown = [next(words) for row in pair for _ in row.split()]
                yield shown[0].start, shown[-1].end, "\n".join(pair)


def to_subtitles(segments):
    subtitles, found = pysubs2.SSAFile(), list(cues(segments))
    next_starts = [start for start, _, _ in found[1:]] + [np.inf]
    for (start, end, text), next_start in zip(found, next_starts, strict=False):
        event = pysubs2.SSAEvent(
            round(1000 * start), round(1000 * min(end + LINGER_SECONDS, next_start))
        )
        event.plaintext = text.translate(
            str.maketrans("{}", "()")
        )  # Braces would be hidden as tags.
        subtitles.append(event)
    return subtitles


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recording", help="WAV, FLAC, Ogg or MP3, at any sampling rate")
    parser.add_argument("text", type=Path, help="UTF-8; it may have omissions and unread passages")
    parser.add_argument("output", type=Path, help="a name that ends in .srt or .vtt")
    parser.add_argument("--model", default="facebook/wav2vec2-base-960h", help="a name or a folder")
    arguments = parser.parse_args()
    if (
        arguments.output.suffix.lower() not in (".srt", ".vtt")
        or not arguments.output.parent.is_dir()
    ):
        parser.error(f"{arguments.output} must end in .srt or .vtt, in a folder that exists")
    seconds = check_audio(parser, arguments.recording)
    sentences = read_sentences(parser, arguments.text)
    if not sentences or not seconds:
        parser.error(f"{arguments.recording if sentences else arguments.text} is empty")

    model = AcousticModel(arguments.model)
    windows, count = model.chunks(arguments.recording), math.ceil(seconds / WINDOW_SECONDS)
    logits = np.concatenate([*tqdm(windows, "Listening", count, leave=False, disable=None)])
    try:
        segments = jax_ctc.align_text(
            logits, sentences, model.vocabulary, seconds_per_frame=1 / model.frames_per_second
        )
    except ValueError as error:
        parser.error(str(error))
    unsaid = [segment.text for segment in segments if segment.start is None]
    if len(unsaid) == len(segments):
        sys.exit(f"None of {arguments.text} is said in {arguments.recording}.")
    to_subtitles(segments).save(arguments.output)
    for sentence in unsaid:
        print(f"Not said: {sentence}")
    print(f"Wrote {len(segments) - len(unsaid)} of {len(segments)} sentences to {arguments.output}")


if __name__ == "__main__":
    main()
