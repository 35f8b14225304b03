"""Audio files in, timed text out, with a Hugging Face CTC model and an optional language model.

pip install ".[text]" torch transformers soundfile soxr
python examples/transcribe.py talk.wav interview.flac --lm model.bin --words
"""

import argparse
import math
import os

import numpy as np
import soundfile
import soxr
import torch
from huggingface_hub import snapshot_download
from transformers import AutoFeatureExtractor, AutoModelForCTC

import jax_ctc

DEFAULT_MODEL = "facebook/wav2vec2-base-960h"
# The model hears a long file a window at a time, with some context on each side.
WINDOW_SECONDS, CONTEXT_SECONDS = 20, 2
LONGEST_PAUSE_IN_A_LINE, LONGEST_LINE = 0.5, 8.0  # Seconds.


def model_folder(name, *more_files):
    """Returns a local folder with the model's vocabulary, and the files that match `more_files`."""
    patterns = ["*.json", "*.model", *more_files]
    return name if os.path.isdir(name) else snapshot_download(name, allow_patterns=patterns)


class AcousticModel:
    def __init__(self, name):
        self.vocabulary = jax_ctc.Vocabulary.from_file(model_folder(name))
        self.extractor = AutoFeatureExtractor.from_pretrained(name)
        self.network = AutoModelForCTC.from_pretrained(name, dtype=torch.float32).eval()
        self.rate = self.extractor.sampling_rate
        # Models state their frame rate in different ways, so measure it on two lengths of silence.
        short, long = (len(self.logits(np.zeros(n * self.rate, np.float32))) for n in (1, 3))
        self.frames_per_second = (long - short) / 2

    def logits(self, audio):
        audio = np.pad(audio, (0, max(self.rate // 10 - len(audio), 0)))  # Enough for a frame.
        features = self.extractor(audio, sampling_rate=self.rate, return_tensors="pt")
        with torch.inference_mode():
            return self.network(**features).logits[0].float().numpy()

    def chunks(self, path):
        """Yields the file's logits, a window at a time.

        It reads the file once from start to end, and keeps the overlap, as some codecs cannot seek.
        """
        with soundfile.SoundFile(path) as file:
            audio = np.zeros(0, np.float32)
            for second in range(0, math.ceil(file.frames / file.samplerate), WINDOW_SECONDS):
                before = min(second, CONTEXT_SECONDS)
                size = (before + WINDOW_SECONDS + CONTEXT_SECONDS) * file.samplerate
                fresh = file.read(size - len(audio), "float32", always_2d=True).mean(axis=1)
                audio = np.concatenate([audio, fresh])
                logits = self.logits(soxr.resample(audio, file.samplerate, self.rate))
                first = round(before * self.frames_per_second)
                yield logits[first : first + round(WINDOW_SECONDS * self.frames_per_second)]
                audio = audio[(before + WINDOW_SECONDS - CONTEXT_SECONDS) * file.samplerate :]


def check_audio(parser, path):
    """Returns the file's length in seconds, or stops the program if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return soundfile.info(file).duration
    except (OSError, soundfile.LibsndfileError) as error:
        parser.error(f"cannot read {path}: {error}")


def lines(words):
    """Groups words into lines, which end at a pause or when they have lasted too long."""
    line = []
    for word in words:
        if line and (
            word.start - line[-1].end > LONGEST_PAUSE_IN_A_LINE
            or word.end - line[0].start > LONGEST_LINE
        ):
            yield line
            line = []
        line.append(word)
    if line:
        yield line


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", help="WAV, FLAC, Ogg or MP3, at any sampling rate")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a Hugging Face name or a folder")
    parser.add_argument(
        "--lm",
        help="a language model (ARPA, KenLM binary or saved), to replace any in the model's folder",
    )
    parser.add_argument("--hotwords", nargs="+", default=[], help="phrases to favour")
    parser.add_argument("--words", action="store_true", help="print a line for each word")
    arguments = parser.parse_args()
    for path in arguments.files:
        check_audio(parser, path)

    model = AcousticModel(arguments.model)
    vocabulary = model.vocabulary
    options = {"hotwords": arguments.hotwords, "seconds_per_frame": 1 / model.frames_per_second}
    try:
        if arguments.lm:  # Use our default weights, as the folder's are for its own language model.
            lm = jax_ctc.NgramModel.from_file(arguments.lm, vocabulary)
            decoder = jax_ctc.Decoder(vocabulary, lm=lm, **options)
        else:
            folder = model_folder(arguments.model, "language_model/*")
            decoder = jax_ctc.Decoder.from_folder(folder, **options)
    except (ModuleNotFoundError, OSError, ValueError) as error:
        parser.error(str(error))
    space = " " if vocabulary.word_delimiter else ""
    for path in arguments.files:
        stream = decoder.stream()
        for chunk in model.chunks(path):
            stream.push(chunk)
        words = stream.finish().words
        print(path)
        groups = [[word] for word in words] if arguments.words else lines(words)
        for line in groups:
            print(f"{line[0].start:8.2f} {line[-1].end:8.2f}  {space.join(w.text for w in line)}")


if __name__ == "__main__":
    main()
