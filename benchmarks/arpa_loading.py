"""Loads a made-up 4-gram model from ARPA and from its saved file, beside KenLM if installed."""

import argparse
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import beam_search_peers as peers
import harness
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"


def write_model(path, total=10_000_000, words=200_000):
    """The n-grams of a Zipf-distributed text with random scores, unordered: the slowest to load."""
    rng = np.random.default_rng(0)
    spelled = rng.choice(list(LETTERS), (2 * words, 11)).view("U11").ravel().tolist()
    names = list(dict.fromkeys(name[: 4 + i % 8] for i, name in enumerate(spelled)))[:words]
    names = pa.array(["<unk>", "<s>", "</s>", *names])
    text = 2 + (words ** rng.random(int(total / 2.7))).astype(np.int64)
    sections, ids = [np.arange(len(names))[:, None]], text
    for order in (2, 3, 4):
        keys = ids[:-1] * len(names) + text[order - 1 :]
        _, firsts, ids = np.unique(keys, return_index=True, return_inverse=True)
        sections.append(text[rng.permutation(firsts)[:, None] + np.arange(order)])
    numbers = pa.array([f"{-x:.6f}" for x in rng.uniform(0.1, 6, 100_000)])
    with pa.output_stream(path) as file:
        counts = "".join(f"ngram {ngrams.shape[1]}={len(ngrams)}\n" for ngrams in sections)
        file.write(f"\\data\\\n{counts}".encode())
        for order, ngrams in enumerate(sections, start=1):
            scores, backoffs = map(numbers.take, rng.integers(len(numbers), size=(2, len(ngrams))))
            ngram = pc.binary_join_element_wise(*map(names.take, ngrams.T), " ")
            lines = pc.binary_join_element_wise(scores, ngram, *[backoffs] * (order < 4), "\t")
            file.write("\n".join([f"\n\\{order}-grams:", *lines.to_pylist(), ""]).encode())
        file.write(b"\n\\end\\\n")


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def seconds_to_load(path):
    """What a process that has started JAX pays, with the imports that loading brings."""
    import jax

    from jax_ctc import NgramModel

    jax.block_until_ready(jax.device_put(0))
    start = time.perf_counter()
    jax.block_until_ready(NgramModel.load(path))
    return time.perf_counter() - start


def main():
    import jax

    from jax_ctc import NgramModel, Vocabulary

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", help="where to keep the model between runs")
    parser.add_argument("--ngrams", type=int, default=10_000_000, help="about how many to make")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = arguments.path or str(Path(folder, "model.arpa"))
        if not os.path.exists(path):  # In another process, to keep it out of the peak memory.
            in_new_process(write_model, path, arguments.ngrams)
        harness.print_machine("pyarrow", "safetensors")
        start = time.perf_counter()
        lm = jax.block_until_ready(NgramModel.from_arpa(path, Vocabulary("-|" + LETTERS)))
        elapsed, count = time.perf_counter() - start, sum(lm.counts)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            f"\n{count:,} n-grams, {os.path.getsize(path) / 1e6:.0f} MB; peak memory {peak:.1f} GiB"
        )
        size = sum(table.nbytes for table in jax.tree.leaves(lm))
        harness.print_target("Seconds for ten million", elapsed * 1e7 / count, 30, at_most=True)
        harness.print_target("Bytes for each", size / count, 24, at_most=True)
        lm.save(saved := Path(folder, "model.safetensors"))
        elapsed = np.median([in_new_process(seconds_to_load, saved) for _ in range(5)])
        harness.print_target(
            "Seconds for 3.5 million, saved", elapsed * 3.5e6 / count, 0.1, at_most=True
        )
        if peers.installed("kenlm"):
            import kenlm

            start = time.perf_counter()
            kenlm.Model(path)
            elapsed = time.perf_counter() - start
            print(f"\nKenLM, seconds for ten million: {elapsed * 1e7 / count:.3g}")


if __name__ == "__main__":
    main()
