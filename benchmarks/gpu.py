"""The CUDA kernels beside their peers, by the wall clock and by the card's own.

With JAX_PLATFORMS=cpu, every table runs on the CPU instead, which tries the code.
"""

import functools
import os
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import card, packed_loss, peers
from benchmarks.figures import Figure, Row
from benchmarks.harness import (
    Call,
    Target,
    Unavailable,
    compare,
    in_new_process,
    in_turns,
    jitted,
    one_turn,
    settings,
    speed_up,
    summed,
    table,
    with_gradient,
)
from benchmarks.inputs import Batch, random_batch, random_labels
from benchmarks.operations import transcripts
from benchmarks.shapes import (
    OTHER_MODELS,
    PACKINGS,
    PAIRS,
    WORKLOADS,
    Packing,
    Pairs,
    Shape,
    listed,
    named,
)
from jax_ctc import (
    LabelGraph,
    beam_search,
    ctc_loss,
    edit_distance,
    forced_align,
    graph_decode,
    graph_loss,
    greedy_decode,
    linear_ctc_loss,
    packed_ctc_loss,
)

DECODED = named("ocr", "single", "characters", "subwords", "large-vocabulary")
LOSS_PEERS = "optax", "torch"
EACH_LOSS = Target("Speed-up on the card", at_least=3)
MANY_CLASSES = 1024
FEATURES = 512  # Of the layer before the logits.


def set_up() -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch shares the card.
    jax.config.update("jax_platforms", "cpu" if _is_trial() else "cuda,cpu")


def _is_trial() -> bool:
    return os.environ.get("JAX_PLATFORMS") == "cpu"


def torch_device() -> str:
    return "cpu" if _is_trial() else "cuda"


def beside(ours: Call, makers: Mapping[str, Callable[[], Call]]) -> Row:
    """Both times of our call and of each peer's that can be made and run, and our kernels' own."""
    theirs = {}
    for name, make in makers.items():
        try:
            call = make()
            if name not in settings.without:
                jax.block_until_ready(call())
            theirs[name] = call
        except (Unavailable, RuntimeError) as error:  # As when it runs out of memory.
            print(f"Without {name}: {textwrap.shorten(str(error), 100)}")
    if not theirs:
        raise Unavailable("no peer ran")
    wall = compare({"jax_ctc": ours}, theirs)

    turns: dict[str, Call] = {
        name: functools.partial(card.activity_of, call)
        for name, call in {"jax_ctc": ours, **theirs}.items()
    }
    turns |= {name: lambda: card.NO_ACTIVITY for name in turns if name in settings.without}
    rounds = in_turns(turns)
    busy = {name: card.busy_time(activities) for name, activities in rounds.items()}
    busy["Speed-up"] = speed_up(busy, theirs)

    columns = "jax_ctc", *makers, "Speed-up"
    return {
        **{name: wall.get(name) for name in columns},
        **{f"{name} on the card": busy.get(name) for name in columns},
        "Our span on the card": card.span(rounds["jax_ctc"]),
        "Our kernels, in µs": card.each_kernel(rounds["jax_ctc"]),
    }


@functools.cache
def bytes_per_millisecond() -> float:
    """Bytes read plus bytes written in a copy of 1 GiB on the card."""
    source = jax.random.normal(jax.random.key(0), (2**28,))
    copy = jitted(jnp.negative, source)
    jax.block_until_ready(copy())
    rounds = in_turns({"copy": functools.partial(card.activity_of, copy)})
    return 2 * source.nbytes / card.busy_time(rounds["copy"]).value


def losses(
    shape: Shape, ragged: bool = False, dtype: str = "float32", gradient: bool = True
) -> Row:
    import torch

    batch = random_batch(shape, ragged)
    in_jax = Batch(*jax.device_put(batch._replace(logits=batch.logits.astype(jnp.dtype(dtype)))))
    in_torch = batch._replace(logits=torch.from_numpy(batch.logits).to(getattr(torch, dtype)))
    step = with_gradient if gradient else summed
    torch_loss = functools.partial(peers.torch_loss, in_torch, gradient, device=torch_device())
    makers: dict[str, Callable[[], Call]] = {
        "optax": lambda: jitted(step(peers.optax_loss), *in_jax),
        "PyTorch": torch_loss,
        "cuDNN": functools.partial(torch_loss, cudnn=True),
    }
    row = beside(jitted(step(ctc_loss, backend="native"), *in_jax), makers)

    busy, over_floor = row["jax_ctc on the card"], None
    if shape.classes >= MANY_CLASSES and isinstance(busy, Figure) and not ragged:
        passes = 3 if gradient else 1  # Of the logits across memory.
        floor = passes * in_jax.logits.nbytes / bytes_per_millisecond()
        over_floor = busy.scaled(1 / floor, "x")
    return {**shape.column(), **row, "Time / floor": over_floor}


loss = table(
    "Workload",
    WORKLOADS,
    LOSS_PEERS,
    [
        EACH_LOSS,
        Target("Speed-up on the card", at_least=8, mean=True),
        Target("Time / floor", at_most=1.25),
    ],
)(losses)
value = table("Workload", WORKLOADS, LOSS_PEERS)(functools.partial(losses, gradient=False))
ragged = table("Workload", WORKLOADS, LOSS_PEERS, [EACH_LOSS])(
    functools.partial(losses, ragged=True)
)
bfloat16 = table("Workload", WORKLOADS, LOSS_PEERS, [EACH_LOSS])(
    functools.partial(losses, dtype="bfloat16")
)
other_shapes = table(
    "Workload", OTHER_MODELS | named("plates", "one word"), LOSS_PEERS, [EACH_LOSS]
)(losses)


@table("Workload", PACKINGS)
def packed(packing: Packing) -> Row:
    """Beside `ctc_loss` on the same clips, padded."""
    clips = packed_loss.random_clips(packing)
    batch, pack = packed_loss.padded(clips), packed_loss.packed(clips, packing.row_frames)
    _, _, logit_ids, _ = pack
    bounds = {"num_segments": int(logit_ids.max()), "max_label_length": batch.shape.labels}
    ours = jitted(with_gradient(packed_ctc_loss, **bounds, backend="native"), *pack)
    padded = functools.partial(jitted, with_gradient(ctc_loss, backend="native"), *batch)
    return {"Padded B, T, U, V": listed(batch.shape), **beside(ours, {"Padded": padded})}


@table("Workload", named("subwords", "large-vocabulary"))
def linear(shape: Shape) -> Row:
    """In bfloat16, with the gradients of the features and the kernel."""
    rng, rows = np.random.default_rng(0), random_labels(shape)
    features = rng.standard_normal((shape.clips, shape.frames, FEATURES), np.float32)
    kernel = rng.standard_normal((FEATURES, shape.classes), np.float32) / FEATURES**0.5
    layer = features.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)

    def fused(layer: Any, *rows: Any) -> jax.Array:
        features, kernel = layer
        return linear_ctc_loss(features, kernel, None, *rows, backend="native")

    def projected(layer: Any, *rows: Any) -> jax.Array:
        features, kernel = layer
        return ctc_loss(features @ kernel, *rows, backend="native")

    makers = {"Projection": lambda: jitted(with_gradient(projected), layer, *rows)}
    return {**shape.column(), **beside(jitted(with_gradient(fused), layer, *rows), makers)}


@table("Workload", DECODED, ["torch"], [EACH_LOSS])
def graphs(shape: Shape) -> Row:
    """`graph_loss` and its gradient on rows of labels, beside PyTorch's plain loss."""
    batch = random_batch(shape)
    graph = LabelGraph.from_labels(batch.labels, batch.label_lengths)
    step = with_gradient(graph_loss, backend="native")
    makers = {"PyTorch": lambda: peers.torch_loss(batch, device=torch_device())}
    ours = jitted(step, batch.logits, graph, batch.logit_lengths)
    return {**shape.column(), **beside(ours, makers)}


@table("Workload", DECODED | named("five minutes"), ["torch", "torchaudio"])
def align(shape: Shape) -> Row:
    batch = random_batch(shape)
    makers = {"torchaudio": lambda: peers.torchaudio_aligner(batch, device=torch_device())}
    return {**shape.column(), **beside(jitted(forced_align, *batch, backend="native"), makers)}


def beside_plain_jax(function: Callable[..., Any], *arguments: Any) -> Row:
    makers = {"Plain JAX": lambda: jitted(function, *arguments, backend="jax")}
    return beside(jitted(function, *arguments, backend="native"), makers)


def confident_clips(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Logits and lengths. Each frame has a likely class and a runner-up, both usually the blank."""
    logits, _, lengths, _ = random_batch(shape)
    rng, frames = np.random.default_rng(2), (shape.clips, shape.frames, 1)
    for margin in (3, 7):
        raised = np.where(rng.random(frames) < 0.3, rng.integers(shape.classes, size=frames), 0)
        heights = rng.standard_normal(frames) + margin + np.log(shape.classes)
        np.put_along_axis(logits, raised, heights, axis=-1)
    return logits, lengths


@table("Workload", DECODED)
def greedy(shape: Shape) -> Row:
    logits, lengths = confident_clips(shape)
    return {"B, T, V": listed(logits.shape), **beside_plain_jax(greedy_decode, logits, lengths)}


@table("Workload", DECODED)
def graph_paths(shape: Shape) -> Row:
    """`graph_decode` on rows of labels."""
    batch = random_batch(shape)
    graph = LabelGraph.from_labels(batch.labels, batch.label_lengths)
    return {**shape.column(), **beside_plain_jax(graph_decode, batch.logits, graph)}


@table(
    "Workload", {name: PAIRS[name] for name in ("rows of words", "unrelated rows", "paragraphs")}
)
def edits(pairs: Pairs) -> Row:
    row = beside_plain_jax(edit_distance, *transcripts(pairs))
    return {"Rows, tokens": listed((pairs.rows, pairs.tokens)), **row}


def torchaudio_search_milliseconds(shape: Shape) -> float:
    call = peers.torchaudio_cuda_decoder(*confident_clips(shape), width=16)
    call()
    return one_turn(call)


@table("Workload", DECODED, ["torch", "torchaudio"])
def beam(shape: Shape) -> Row:
    """At width 16, beside our own search on the machine's cores."""
    logits, lengths = confident_clips(shape)
    search = functools.partial(jitted, beam_search, beam_width=16, backend="native")
    on_host = jax.device_put((logits, lengths), jax.devices("cpu")[0])
    row = beside(search(logits, lengths), {"Our CPU kernel": lambda: search(*on_host)})
    try:  # In another process, because it crashes on some cards.
        row["torchaudio"] = Figure(in_new_process(torchaudio_search_milliseconds, shape), "ms")
    except (ImportError, RuntimeError):
        row["torchaudio"] = "failed"
    return {"B, T, V": listed(logits.shape), **row}
