"""`ctc_loss` beside optax and PyTorch."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import peers
from benchmarks.figures import Figure, Row, megabytes, ratio
from benchmarks.harness import (
    Target,
    compare,
    eager,
    in_turns,
    jitted,
    milliseconds_of,
    summed,
    table,
    temporary_memory,
    with_gradient,
)
from benchmarks.inputs import SPEECH, Batch, random_batch, speech_batch
from benchmarks.shapes import LONE_CLIPS, SHORT_CLIPS, UNUSUAL, WORKLOADS, Shape, named
from jax_ctc import ctc_loss

PEERS = "optax", "torch"
NEVER_SLOWER = [Target("Speed-up", at_least=1)]
MANY_CLASSES = 1024
STEP = with_gradient(ctc_loss, backend="native")
# A saved gradient must be scaled for a mean, but not for a sum.
MEAN_STEP = jax.value_and_grad(lambda *batch: ctc_loss(*batch, backend="native").mean())
VALUE = summed(ctc_loss, backend="native")


def read_twice_and_write(logits: np.ndarray, pool: ThreadPoolExecutor) -> None:
    """The memory traffic of a loss and its gradient, with NumPy's loops on every core."""
    parts = np.array_split(logits.ravel(), os.cpu_count() or 1)
    list(pool.map(np.max, parts))
    list(pool.map(np.negative, parts, np.array_split(np.empty_like(logits).ravel(), len(parts))))


def beside_peers_and_variants(shape: Shape) -> Row:
    """The variants share the rounds of the float32 call, and are given as multiples of a time."""
    batch = random_batch(shape)
    float32 = Batch(*jax.device_put(batch))
    bfloat16 = float32._replace(logits=float32.logits.astype(jnp.bfloat16))
    ours = {
        "jax_ctc": jitted(STEP, *float32),
        "mean": jitted(MEAN_STEP, *float32),
        "bfloat16": jitted(STEP, *bfloat16),
        "bfloat16 mean": jitted(MEAN_STEP, *bfloat16),
        "penalty": jitted(with_gradient(ctc_loss, delay_penalty=0.01), *float32),
    }
    has_floor = shape.classes >= MANY_CLASSES
    with ThreadPoolExecutor() as pool:
        if has_floor:
            ours["floor"] = functools.partial(read_twice_and_write, batch.logits, pool)
        times = compare(ours, peers.losses(batch))
    return {
        **shape.column(),
        **{name: times[name] for name in ("jax_ctc", "optax", "PyTorch", "Speed-up")},
        "Delay penalty": ratio(times["penalty"], times["jax_ctc"]),
        "Mean of the losses": ratio(times["mean"], times["jax_ctc"]),
        "bfloat16": ratio(times["bfloat16"], times["jax_ctc"]),
        "bfloat16, mean": ratio(times["bfloat16 mean"], times["mean"]),
        "Sum / floor": ratio(times["jax_ctc"], times["floor"]) if has_floor else None,
        "Mean / floor": ratio(times["mean"], times["floor"]) if has_floor else None,
    }


workloads = table(
    "Workload",
    WORKLOADS,
    PEERS,
    [
        Target("Speed-up", at_least=10),
        Target("Speed-up", at_least=30, mean=True),  # With AVX2.
        Target("Speed-up", at_least=35, mean=True),  # With AVX-512.
        Target("bfloat16", at_most=1),
        Target("bfloat16, mean", at_most=1),
        Target("Sum / floor", at_most=1.25),
        Target("Mean / floor", at_most=1.25),
    ],
)(beside_peers_and_variants)

short = table(
    "Workload",
    SHORT_CLIPS,
    PEERS,
    [
        Target("Speed-up", at_least=10),
        Target("Speed-up", at_least=14, mean=True),
        Target("bfloat16", at_most=1),
        Target("bfloat16, mean", at_most=1),
    ],
)(beside_peers_and_variants)


@table("Workload", LONE_CLIPS, PEERS, NEVER_SLOWER)
def lone(shape: Shape) -> Row:
    batch = random_batch(shape)
    ours = {"jax_ctc": jitted(STEP, *batch), "Eager": eager(STEP, *batch)}
    return {**shape.column(), **compare(ours, peers.losses(batch))}


@table("Workload", UNUSUAL | SPEECH, PEERS, NEVER_SLOWER)
def unusual(shape: Shape | None) -> Row:
    batch = random_batch(shape) if shape else speech_batch()
    times = compare({"jax_ctc": jitted(STEP, *batch)}, peers.losses(batch))
    return {**batch.shape.column(), **times}


@table("Workload", WORKLOADS, PEERS, [Target("Speed-up", at_least=10)])
def ragged(shape: Shape) -> Row:
    batch = random_batch(shape, ragged=True)
    return {**compare({"jax_ctc": jitted(STEP, *batch)}, peers.losses(batch))}


@table("Workload", WORKLOADS | named("digits", "words"), PEERS, NEVER_SLOWER)
def value(shape: Shape) -> Row:
    batch = random_batch(shape)
    return {**compare({"jax_ctc": jitted(VALUE, *batch)}, peers.losses(batch, gradient=False))}


@table("Workload", WORKLOADS, ["optax"], NEVER_SLOWER)
def plain(shape: Shape) -> Row:
    batch = jax.device_put(random_batch(shape))
    ours = {"Plain JAX": jitted(with_gradient(ctc_loss, backend="jax"), *batch)}
    times = compare(ours, {"optax": jitted(with_gradient(peers.optax_loss), *batch)})
    return {name: times[name] for name in ("Plain JAX", "Speed-up")}


@table("Workload", WORKLOADS, PEERS)
def costs(shape: Shape) -> Row:
    """Memory, and the largest error in the gradient of the first four clips."""
    batch = random_batch(shape)
    first = Batch(*(x[:4] for x in batch))
    exact = peers.exact_gradient(first)
    steps = {"jax_ctc": STEP, "optax": with_gradient(peers.optax_loss)}
    row: Row = {"Logits": megabytes(batch.logits.nbytes)}
    for name, step in steps.items():
        row[f"Memory, {name}"] = temporary_memory(step, *batch)
    for name, step in steps.items():
        _, gradient = jitted(step, *first)()
        row[f"Error, {name}"] = f"{abs(exact - np.asarray(gradient)).max():.0e}"
    return row


@table("Workload", {"characters": WORKLOADS["characters"]}, ["optax"], [Target("Speed-up", 10)])
def compiling(shape: Shape) -> Row:
    batch = random_batch(shape)

    def compile_afresh(step: jax.stages.Wrapped) -> float:
        jax.clear_caches()
        return milliseconds_of(lambda: step.lower(*batch).compile())

    steps = {"jax_ctc": STEP, "optax": with_gradient(peers.optax_loss)}
    turns = {name: functools.partial(compile_afresh, jax.jit(x)) for name, x in steps.items()}
    times = {name: Figure.of(rounds, "ms") for name, rounds in in_turns(turns).items()}
    return {**times, "Speed-up": ratio(times["optax"], times["jax_ctc"])}
