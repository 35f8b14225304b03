"""N-best lists, second derivatives, posteriors, sharding and the fused projection."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks.figures import Row, ratio
from benchmarks.harness import (
    Target,
    compare,
    jitted,
    summed,
    table,
    temporary_memory,
    time_calls,
    with_gradient,
)
from benchmarks.inputs import random_batch, random_labels
from benchmarks.peers import optax_loss
from benchmarks.shapes import SHAPES, Shape, named
from jax_ctc import ctc_loss, ctc_posteriors, linear_ctc_loss

BATCHES = named("usual batch", "large batch")
HYPOTHESES = 16
FEATURES = 512


def set_up() -> None:
    jax.config.update("jax_num_cpu_devices", 2)


@table("Workload", BATCHES, targets=[Target("Alike", at_most=4), Target("Unrelated", at_most=4)])
def nbest(shape: Shape) -> Row:
    """A list's time over that of one row a clip. The rows are padded to T, as a decoder's are."""
    rng, (logits, labels, *_) = np.random.default_rng(0), random_batch(shape)
    logits = jax.device_put(logits)

    def lists(share_changed: float) -> np.ndarray:
        others = rng.integers(1, shape.classes, (shape.clips, HYPOTHESES, shape.labels), np.int32)
        rows = np.where(rng.random(others.shape) < share_changed, others, labels[:, None])
        return np.pad(rows, [(0, 0), (0, 0), (0, shape.frames - shape.labels)], constant_values=-1)

    step = with_gradient(lambda logits, rows: ctc_loss(logits[:, None], rows))
    calls = {
        "Alike": jitted(step, logits, lists(0.1)),
        "Unrelated": jitted(step, logits, lists(1)),
    }
    times = time_calls({"one row": jitted(with_gradient(ctc_loss), logits, labels), **calls})
    return {
        **shape.column(),
        **{name: ratio(times[name], times["one row"]) for name in calls},
        "Memory": temporary_memory(step, logits, lists(1)),
    }


def hessian_product(loss: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, *rows: jax.jvp(lambda x: jax.grad(summed(loss))(x, *rows), (x,), (x,))[1]


def posteriors_from_optax(logits: Any, *rows: Any) -> Any:
    return jax.nn.softmax(logits) - jax.grad(summed(optax_loss))(logits, *rows)


DERIVATIVES = {
    "Hessian-vector product": (hessian_product(ctc_loss), hessian_product(optax_loss)),
    "`ctc_posteriors`": (ctc_posteriors, posteriors_from_optax),
}


@table("Call", DERIVATIVES, ["optax"])
def derivatives(functions: tuple[Callable[..., Any], Callable[..., Any]]) -> Row:
    (ours, theirs), batch = functions, random_batch(SHAPES["usual batch"])
    return {
        **compare({"jax_ctc": jitted(ours, *batch)}, {"optax": jitted(theirs, *batch)}),
        "Memory, jax_ctc": temporary_memory(ours, *batch),
        "Memory, optax": temporary_memory(theirs, *batch),
    }


@table("Workload", BATCHES)
def sharding(shape: Shape) -> Row:
    rows = jax.NamedSharding(jax.make_mesh((2,), ("data",)), jax.P("data"))
    whole, step = random_batch(shape), with_gradient(ctc_loss)
    split = jax.device_put(whole, rows)
    times = time_calls({"two": jitted(step, *split), "one": jitted(step, *whole)})
    return {
        "Multiple of one device's time": ratio(times["two"], times["one"]),
        "Memory, one device": temporary_memory(step, *whole),
        "Memory, each of two": temporary_memory(step, *split),
    }


TIMED_PROJECTION = SHAPES["huge vocabulary"]


@table(
    "B",
    {str(clips): TIMED_PROJECTION._replace(clips=clips) for clips in (4, 16, 160)},
    targets=[Target("Speed-up", at_least=0.72)],
)
def projection(shape: Shape) -> Row:
    """With gradients for the features, the kernel and the bias. Only the smallest is timed."""
    rng = np.random.default_rng(0)
    sizes = (shape.clips, shape.frames, FEATURES), (FEATURES, shape.classes), (shape.classes,)
    arguments = *(0.2 * rng.standard_normal(x, np.float32) for x in sizes), *random_labels(shape)
    fused, unfused = (
        jax.value_and_grad(summed(loss), (0, 1, 2))
        for loss in (linear_ctc_loss, lambda x, w, bias, *rows: ctc_loss(x @ w + bias, *rows))
    )
    row: Row = dict.fromkeys(["Fused", "Unfused", "Speed-up"])
    if shape == TIMED_PROJECTION:
        row |= compare(
            {"Fused": jitted(fused, *arguments)}, {"Unfused": jitted(unfused, *arguments)}
        )
    return row | {
        "Memory, fused": temporary_memory(fused, *arguments),
        "Memory, unfused": temporary_memory(unfused, *arguments),
    }
