"""`Decoder.from_folder` beside transformers, on one core, with folders that transformers saves."""

import gzip
import re
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.figures import Row, percent
from benchmarks.harness import compare, table, use_one_core
from benchmarks.inputs import data_folder, prompts, sentences
from jax_ctc import Decoder

set_up = use_one_core
MODELS: dict[str, tuple[str, dict[str, float]]] = {
    "General": ("general.arpa.gz", {}),
    "General, other weights": (
        "general.arpa.gz",
        {"alpha": 0.8, "beta": 0.5, "unk_score_offset": -4.0},
    ),
    "Small": ("speech.arpa", {}),
}


def clips_and_texts(speech: str) -> tuple[list[np.ndarray], list[str]]:
    if speech == "prompts":
        letters = prompts("characters")
        return [clip.astype(np.float32) for clip in letters.clips], letters.transcripts
    rows = zip(sentences()["logits"], sentences()["logit_lengths"], strict=True)
    return [x[:length] for x, length in rows], sentences()["transcripts"].tolist()


def in_capitals(source: Path, folder: Path) -> Path:
    """pyctcdecode needs a model's words in the vocabulary's letter case."""
    if source.suffix != ".gz":
        return source
    text, path = gzip.decompress(source.read_bytes()).decode(), folder / source.stem
    path.write_text(re.sub(r"(?<=[\t ])[a-z']+(?=\s)", lambda word: word[0].upper(), text))
    return path


@table(
    "Language model and speech",
    {
        f"{model}; {speech}": (model, speech)
        for model in MODELS
        for speech in ("prompts", "sentences")
    },
    ["transformers", "pyctcdecode"],
)
def errors(case: tuple[str, str]) -> Row:
    model, speech = case
    (file, weights), (clips, said) = MODELS[model], clips_and_texts(speech)
    with tempfile.TemporaryDirectory() as scratch:
        folder, arpa = Path(scratch, "processor"), in_capitals(data_folder() / file, Path(scratch))
        processor = peers.saved_processor(
            folder, data_folder() / "outside/wav2vec2", arpa, **weights
        )
        decoder = Decoder.from_folder(folder, progress=False)
    ours = {"jax_ctc": peers.each_clip(lambda clip: decoder.decode(clip).text, clips)}
    theirs = {"transformers": peers.each_clip(lambda clip: processor.decode(clip).text, clips)}
    rate = decoder.vocabulary.word_error_rate
    found = {f"Error, {who}": percent(rate(read(), said)) for who, read in (ours | theirs).items()}
    return {**found, "Speed-up": compare(ours, theirs)["Speed-up"]}
