"""A recording and its text in, subtitles out, with a Hugging Face CTC model.

pip install ".[examples]" torch transformers soundfile soxr
python examples/subtitles.py talk.mp3 talk.txt talk.srt
python examples/subtitles.py talk.mp3 out_of_step.vtt talk.vtt talk.jsonl
"""

import argparse
import functools
import json
import math
import sys
from pathlib import Path

import numpy as np
from subtitle_cues import COLUMNS, cues, retime, without_long_unsaid
from subtitle_formats import Subtitles, has_cues, timestamp
from subtitle_sentences import split_sentences
from tqdm.auto import tqdm
from transcribe import DEFAULT_MODEL, WINDOW_SECONDS, AcousticModel, check_audio

import jax_ctc

# A sentence falls below this if its text has one clear word too many or too few.
LEAST_CONFIDENCE = 0.4


@functools.cache  # A pipe can be read only once.
def read_text(parser, path):
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        parser.error(f"cannot read {path}: {error}")
    except UnicodeError as error:
        parser.error(f"{path} is not UTF-8 ({error}); save it as that")
    if "\0" in text:
        parser.error(f"{path} is not UTF-8 text (it has null bytes); save it as that")
    # Concatenated files have byte order marks in the middle, and old files may end with Ctrl-Z.
    return text.replace("\ufeff", "").removesuffix("\x1a")


def read_sentences(parser, path, language="en"):
    return split_sentences(read_text(parser, path), language)


def read_subtitles(parser, path):
    """Returns the file's subtitles, or None if it is plain text."""
    text = read_text(parser, path)
    if path.suffix.lower() not in (".srt", ".vtt") and not has_cues(text):
        return None
    try:
        return Subtitles.from_string(text)
    except ValueError as error:
        parser.error(f"cannot read {path}: {error}")


def to_subtitles(segments, duration=math.inf):
    shown = []
    for segment in segments:
        shortened, passages = without_long_unsaid(segment)
        shown.append(shortened)
        for passage in passages:
            print(f"Left out, as it is not said: {passage}")
    return Subtitles.from_cues(cues(shown, duration))


def to_json_lines(segments):
    records = (
        segment._asdict() | {"words": [word._asdict() for word in segment.words]}
        for segment in segments
    )
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def report_differences(segments):
    for segment in segments:
        if segment.text and segment.start is None:
            print(f"Not said: {segment.text}")
        elif not segment.text and segment.words:
            span = " to ".join(timestamp(time, "vtt") for time in (segment.start, segment.end))
            print(f"No text for {span}: {' '.join(word.text for word in segment.words)}")
        elif segment.text and segment.confidence < LEAST_CONFIDENCE:
            print(f"Check at {timestamp(segment.start, 'vtt')}: {segment.text}")


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0],
        epilog=f"Cues made from plain text have one or two rows of up to {COLUMNS} columns.",
    )
    parser.add_argument("recording", help="WAV, FLAC, Ogg or MP3, at any sampling rate")
    parser.add_argument("text", type=Path, help="plain text, or SRT or WebVTT to re-time; UTF-8")
    parser.add_argument("outputs", type=Path, nargs="+", help="names ending in .srt, .vtt, .jsonl")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a Hugging Face name or a folder")
    parser.add_argument("--language", default="en", help="the text's language code, such as de")
    arguments = parser.parse_args()
    for output in arguments.outputs:
        is_known = output.suffix.lower() in (".srt", ".vtt", ".jsonl")
        if not is_known or not output.parent.is_dir() or output.is_dir():
            parser.error(f"{output} must end in .srt, .vtt or .jsonl, in a folder that exists")
        if output.resolve() == arguments.text.resolve():
            parser.error(f"{output} would replace the text; choose another name")
    return parser, arguments


def align(arguments, sentences, duration):
    model = AcousticModel(arguments.model)
    windows, count = model.chunks(arguments.recording), math.ceil(duration / WINDOW_SECONDS)
    logits = np.concatenate([*tqdm(windows, "Listening", count, leave=False, disable=None)])
    step = 1 / model.frames_per_second
    return jax_ctc.align_text(
        logits, sentences, model.vocabulary, seconds_per_frame=step, gaps=True
    )


def main():
    sys.stdout.reconfigure(errors="backslashreplace")  # The report quotes text in any script.
    parser, arguments = parse_arguments()
    duration = check_audio(parser, arguments.recording)
    if original := read_subtitles(parser, arguments.text):
        sentences = [cue.text for cue in original.cues]
    else:
        sentences = read_sentences(parser, arguments.text, arguments.language)
    if not sentences or not duration:
        parser.error(f"{arguments.recording if sentences else arguments.text} is empty")

    try:
        segments = align(arguments, sentences, duration)
    except ValueError as error:
        parser.error(str(error))
    written = [segment for segment in segments if segment.text]
    if all(segment.start is None for segment in written):
        sys.exit(f"None of {arguments.text} is said in {arguments.recording}.")
    report_differences(segments)

    if original:
        new_cues = retime(original.cues, written, duration)
        for old, new in zip(original.cues, new_cues, strict=True):
            if new is None:
                print(f"Left out, with no room between its neighbours: {old.text}")
        subtitles = original.with_times(new_cues)
    else:
        subtitles = to_subtitles(written, duration)
    for output in arguments.outputs:
        kind = output.suffix.lower().removeprefix(".")
        content = to_json_lines(segments) if kind == "jsonl" else subtitles.to_string(kind)
        output.write_text(content, encoding="utf-8")
    print(f"Wrote {len(subtitles.entries)} cues to {', '.join(map(str, arguments.outputs))}")


if __name__ == "__main__":
    main()
