"""Loads a made-up 4-gram model in each format, beside KenLM, and estimates a model from text.

The files take some minutes to make and 2 GB of disk, and are kept in build/benchmarks.
"""

import functools
import hashlib
import math
import shutil
import subprocess
import time
from pathlib import Path
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.figures import Figure, Row, megabytes, ratio
from benchmarks.harness import Target, Unavailable, in_new_process, in_turns, peak_megabytes, table
from jax_ctc import NgramModel, Vocabulary

FOLDER = Path(__file__).parents[1] / "build" / "benchmarks"
WORDS = 200_000
MODEL_TEXT_WORDS = 7_400_000  # They hold about 19 million n-grams.
CORPUS_WORDS = 10_000_000
VOCABULARY = Vocabulary("-|" + ascii_uppercase)


def made_up_text(length: int) -> tuple[list[str], np.ndarray]:
    """Random words, and a Zipf-distributed text of their indices."""
    rng = np.random.default_rng(0)
    spelled = rng.choice(list(ascii_uppercase), (2 * WORDS, 11)).view("U11").ravel().tolist()
    words = list(dict.fromkeys(word[: 4 + i % 8] for i, word in enumerate(spelled)))[:WORDS]
    return words, (WORDS ** rng.random(length)).astype(np.int64) - 1


def write_corpus(path: Path) -> None:
    """Sentences with a capital, a comma and a full stop."""
    words, text = made_up_text(CORPUS_WORDS)
    with path.open("w") as file:
        for halves in text.reshape(-1, 2, 10):
            first, second = (" ".join(words[i] for i in half) for half in halves)
            print(f"{first}, {second}.".capitalize(), file=file)


def write_arpa(path: Path) -> None:
    """The n-grams of a text with random scores, in random order, which is the slowest to load."""
    rng, (words, text) = np.random.default_rng(1), made_up_text(MODEL_TEXT_WORDS)
    names = pa.array([*words, "<unk>", "<s>", "</s>"])
    sections, ids = [np.arange(len(names))[:, None]], text
    for order in (2, 3, 4):
        keys = ids[:-1] * len(names) + text[order - 1 :]
        _, firsts, ids = np.unique(keys, return_index=True, return_inverse=True)
        sections.append(text[rng.permutation(firsts)[:, None] + np.arange(order)])
    numbers = pa.array([f"{-x:.6f}" for x in rng.uniform(0.1, 6, 100_000)])
    with path.open("wb") as file:
        counts = "".join(f"ngram {ngrams.shape[1]}={len(ngrams)}\n" for ngrams in sections)
        file.write(f"\\data\\\n{counts}".encode())
        for order, ngrams in enumerate(sections, start=1):
            scores, backoffs = map(numbers.take, rng.integers(len(numbers), size=(2, len(ngrams))))
            ngram = pc.binary_join_element_wise(*map(names.take, ngrams.T), " ")
            fields = (scores, ngram) if order == len(sections) else (scores, ngram, backoffs)
            lines = pc.binary_join_element_wise(*fields, "\t").to_pylist()
            file.write("\n".join([f"\n\\{order}-grams:", *lines, ""]).encode())
        file.write(b"\n\\end\\\n")


def file_of(kind: str) -> Path:
    """It is made only once."""
    path, unfinished = FOLDER / f"model.{kind}", FOLDER / f"unfinished.{kind}"
    if path.exists():
        return path
    FOLDER.mkdir(parents=True, exist_ok=True)
    if kind == "txt":
        write_corpus(unfinished)
    elif kind == "arpa":
        write_arpa(unfinished)
    elif kind == "safetensors":
        NgramModel.from_file(file_of("arpa"), VOCABULARY).save(unfinished)
    elif shutil.which("build_binary"):
        subprocess.run(["build_binary", kind, file_of("arpa"), unfinished], check=True)
    else:
        raise Unavailable("it needs KenLM's program build_binary")
    return unfinished.rename(path)


class Cost(NamedTuple):
    seconds: float
    peak_megabytes: float
    log10_scores: np.ndarray


def cost_of(library: str, path: Path) -> Cost:
    """What a new process pays for a model, with the imports that loading brings."""
    with path.open("rb") as file:  # Brings it into the page cache.
        hashlib.file_digest(file, "md5")
    start = time.perf_counter()
    if library == "KenLM":
        import kenlm

        model = kenlm.Model(str(path))
    elif path.suffix == ".txt":
        with path.open() as lines:
            model = NgramModel.from_text(lines, VOCABULARY)
    else:
        model = NgramModel.from_file(path, VOCABULARY, progress=False)
    seconds, peak = time.perf_counter() - start, peak_megabytes()
    # The model's own text reaches its longest n-grams, which random words hardly would.
    words, text = made_up_text(8000)
    sentences = [" ".join(words[i] for i in row) for row in text.reshape(-1, 4)]
    if library == "KenLM":
        return Cost(seconds, peak, np.array([model.score(x) for x in sentences]))
    return Cost(seconds, peak, np.asarray(model.score(VOCABULARY.encode(sentences))) / math.log(10))


COLUMNS = "Size", "jax_ctc", "KenLM", "Speed-up", "Peak, jax_ctc", "Peak, KenLM"
SOURCES = {
    "ARPA": "arpa",
    "KenLM's trie": "trie",
    "KenLM's probing tables": "probing",
    "Saved by `save`": "safetensors",
    "`from_text`": "txt",
}


@table(
    "Source",
    SOURCES,
    ["pyarrow", "kenlm"],
    [
        Target("Speed-up", at_least=1, rows=["ARPA"]),
        Target("jax_ctc", at_most=10, rows=["KenLM's trie"]),
        Target("jax_ctc", at_most=60, rows=["KenLM's probing tables"]),
        Target("jax_ctc", at_most=30, rows=["`from_text`"]),
        Target("Peak, jax_ctc", at_most=870, rows=["ARPA"]),  # 45 bytes for each n-gram.
        Target("Peak, jax_ctc", at_most=2000, rows=["`from_text`"]),
    ],
)
def models(kind: str) -> Row:
    path = file_of(kind)
    libraries = ["jax_ctc"] if kind in ("safetensors", "txt") else ["jax_ctc", "KenLM"]
    costs = in_turns({x: functools.partial(in_new_process, cost_of, x, path) for x in libraries})
    times = {name: Figure.of([x.seconds for x in rounds], "s") for name, rounds in costs.items()}
    row: Row = dict.fromkeys(COLUMNS)
    row |= {"Size": megabytes(path.stat().st_size), **times}
    if "KenLM" in times:
        row["Speed-up"] = ratio(times["KenLM"], times["jax_ctc"])
    for library, rounds in costs.items():
        row[f"Peak, {library}"] = Figure(max(cost.peak_megabytes for cost in rounds), "MB")
        expected = costs["jax_ctc"][0].log10_scores
        np.testing.assert_allclose(rounds[0].log10_scores, expected, atol=1e-4)
    return row
