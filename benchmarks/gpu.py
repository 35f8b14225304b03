"""Times every CUDA kernel beside its peers, in milliseconds.

python benchmarks/gpu.py [table ...] [--only WORKLOAD ...]

A cell holds the wall time of one call, then the time that the card spent on it. Peers run in
another process, after our time is printed, so that one which crashes costs only its own cell.
"""

import argparse
import functools
import multiprocessing
import os
import statistics
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Two processes and PyTorch share the card.

import gpu_calls as calls
import harness
import jax
import torch
from workloads import WORKLOADS

# B, T, U, V
UNTUNED = {
    "sentencepiece": (32, 250, 60, 1025),
    "mandarin speech": (48, 250, 40, 4233),
    "chinese text lines": (128, 80, 25, 6625),
    "half a minute": (16, 1500, 400, 501),
    "plates": (1024, 24, 7, 37),
    "one word": (1, 30, 6, 63),
}
DECODING = {name: WORKLOADS[name] for name in ("ocr", "characters", "subwords", "large-vocabulary")}
ALIGNING = DECODING | {"five minutes": (1, 15_000, 4200, 32)}
# B, tokens a row
COMPARING = {"words": (1024, 20), "characters": (256, 250), "paragraphs": (16, 2000)}


class Table(NamedTuple):
    title: str
    shapes: dict
    make_inputs: Callable
    contenders: dict  # By name, ours first: inputs -> a call, or None if it cannot take them.
    memory_passes: int = 0  # How often the logits must cross memory.


def loss_table(title, shapes, **options):
    return Table(title, shapes, functools.partial(calls.random_rows, **options), calls.LOSSES, 3)


TABLES = {
    "loss": loss_table("Value and gradient", WORKLOADS),
    "ragged": loss_table("Ragged lengths", WORKLOADS, ragged=True),
    "bfloat16": loss_table("bfloat16", WORKLOADS, dtype=torch.bfloat16),
    "untuned": loss_table("Other shapes", UNTUNED),
    "align": Table("forced_align", ALIGNING, calls.random_rows, calls.ALIGNERS),
    "graphs": Table("graph_loss on label rows", DECODING, calls.random_rows, calls.GRAPH_LOSSES),
    "greedy": Table("greedy_decode", DECODING, calls.confident_rows, calls.GREEDY_DECODERS),
    "edits": Table("edit_distance", COMPARING, calls.token_pairs, calls.EDIT_COUNTERS),
    "beam": Table("beam_search, width 16", DECODING, calls.confident_rows, calls.BEAM_DECODERS),
}


class Timing(NamedTuple):
    wall: float
    device: float | None

    def __str__(self):
        return " / ".join(harness.milliseconds(time) for time in self if time)


warnings.filterwarnings("ignore", module="torch.profiler")  # Its advice would split a row.


def device_seconds(call):
    """The summed duration of the card's work for one call. CUPTI sees every framework's kernels."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        jax.block_until_ready(call())
    return sum(event.self_device_time_total for event in profile.key_averages()) / 1e6


def measure(table, workload, contender):
    table = TABLES[table]
    call = table.contenders[contender](*table.make_inputs(*table.shapes[workload]))
    if call is None:
        return "n/a"
    wall = harness.seconds(call, budget=0.1)
    # Slow calls are loops of thousands of launches, which take the profiler minutes to digest.
    return Timing(wall, device_seconds(call) if wall < 0.008 else None)


class Peers:
    """Measures in another process, and replaces it when it dies or its CUDA context does."""

    pool = None

    def measure(self, *case):
        self.pool = self.pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            return self.pool.submit(measure, *case).result()
        except Exception as error:
            self.stop()
            return f"failed ({type(error).__name__})"

    def stop(self):
        if self.pool:
            self.pool.shutdown()
        self.pool = None


@functools.cache
def bytes_per_second():
    """Bytes read plus bytes written in a 1 GiB copy on the card."""
    source = torch.randn(2**28, device="cuda")
    target = source.clone()
    return 2 * source.nbytes / device_seconds(calls.waiting(lambda: target.copy_(source)))


def compare(name, workloads, peers):
    table = TABLES[name]
    ours, *others = table.contenders
    columns = [*table.contenders, "Speed-up", *["Over memory"] * bool(table.memory_passes)]
    harness.print_header(table.title, "Workload", "Shape", *columns)
    speed_ups = []
    for workload in filter((workloads or table.shapes).__contains__, table.shapes):
        shape, mine = table.shapes[workload], measure(name, workload, ours)
        print(f"| {workload} | {', '.join(map(str, shape))} | {mine} ", end="", flush=True)
        cells = [peers.measure(name, workload, peer) for peer in others]
        timed = [cell for cell in cells if isinstance(cell, Timing)]
        best = [min(filter(None, times), default=0) for times in zip(*timed, strict=True)]
        ratios = [theirs / our for theirs, our in zip(best, mine, strict=False) if theirs and our]
        speed_ups += ratios[:1]
        cells.append(" / ".join(f"{ratio:.1f}x" for ratio in ratios))
        if table.memory_passes:
            floor = table.memory_passes * table.make_inputs(*shape)[0].nbytes / bytes_per_second()
            busy = mine.device or mine.wall  # A slow call is not profiled.
            cells.append(f"{busy / floor:.2f}x" if shape[-1] >= 1024 else "")
        harness.print_row(*cells)
    if table.memory_passes and speed_ups:
        harness.print_target("Least speed-up", min(speed_ups), 2)
        harness.print_target("Geometric mean", statistics.geometric_mean(speed_ups), 4)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"from {', '.join(TABLES)}; all by default")
    parser.add_argument("--only", nargs="+", help="the names of workloads")
    arguments = parser.parse_args()
    harness.print_machine("optax", "torch", "torchaudio")
    print(f"A copy moves {bytes_per_second() / 1e12:.2f} TB/s")
    peers = Peers()
    for name in arguments.tables or TABLES:
        compare(name, arguments.only, peers)
    peers.stop()
