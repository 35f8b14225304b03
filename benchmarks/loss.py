"""Times ctc_loss beside optax and PyTorch, on the CPU. gpu.py does so on a GPU.

python benchmarks/loss.py [table ...] [--only WORKLOAD ...] [--isa NAME]
"""

import argparse
import functools
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from harness import (
    milliseconds,
    print_header,
    print_machine,
    print_row,
    print_target,
    seconds,
    temporary_bytes,
)
from workloads import SHORT_CLIPS, UNTUNED, WORKLOADS, random_batch, speech_batch

import jax_ctc
from jax_ctc._xla.extensions import by_platform

# A virtual machine that hands freed pages back to its host has spells of slow page faults, up to
# half a second long. A median over a shorter time can fall wholly within one.
timer = functools.partial(seconds, budget=2)


def optax_loss(logits, labels, logit_lengths, label_lengths):
    logit_paddings = jnp.arange(logits.shape[1]) >= logit_lengths[:, None]
    label_paddings = jnp.arange(labels.shape[1]) >= label_lengths[:, None]
    return optax.ctc_loss(logits, 1.0 * logit_paddings, labels, 1.0 * label_paddings)


def summed(loss, gradient=True):
    def total(*batch):
        return loss(*batch).sum()

    return jax.value_and_grad(total) if gradient else total


def jax_call(loss, batch, gradient=True):
    return functools.partial(jax.jit(summed(loss, gradient)), *jax.device_put(batch))


def torch_call(batch, gradient=True):
    """PyTorch at its best, with time-major logits."""
    logits, labels, *lengths = batch
    dtype = getattr(torch, logits.dtype.name)
    logits = torch.from_numpy(logits.swapaxes(0, 1).astype(np.float32, order="C"))
    logits = logits.to(dtype).requires_grad_(gradient)
    rows = torch.from_numpy(labels).long(), *map(torch.from_numpy, lengths)

    def call():
        log_probs = logits.log_softmax(-1, dtype=torch.float32)  # Its CTC takes no 16-bit floats.
        loss = torch.nn.functional.ctc_loss(log_probs, *rows, reduction="sum")
        if gradient:
            torch.autograd.grad(loss, logits)

    return call


def compare(title, batches, gradient=True):
    """Prints a table, and returns each row's speed-up over the faster peer."""
    print_header(
        f"{title} (ms)", "Workload", "B, T, U, V", "jax_ctc", "optax", "PyTorch", "Speed-up"
    )
    speed_ups = []
    for name, batch in batches:
        losses = functools.partial(jax_ctc.ctc_loss, backend="native"), optax_loss
        calls = [*(jax_call(loss, batch, gradient) for loss in losses), torch_call(batch, gradient)]
        times = list(map(timer, calls))
        speed_ups.append(min(times[1:]) / times[0])
        (clips, frames, classes), width = batch[0].shape, batch[1].shape[1]
        shape = f"{clips}, {frames}, {width}, {classes}"
        print_row(name, shape, *map(milliseconds, times), f"{speed_ups[-1]:.1f}x")
    return speed_ups


def batches(shapes, **options):
    return ((name, random_batch(*shape, **options)) for name, shape in shapes.items())


def headline(title, shapes, mean=35, **options):
    speed_ups = compare(title, batches(shapes, **options))
    print_target("Least speed-up", min(speed_ups), 10)
    print_target("Geometric mean", statistics.geometric_mean(speed_ups), mean)


def never_slower(title, batches, gradient=True):
    if speed_ups := compare(title, batches, gradient):
        print_target("Least speed-up", min(speed_ups), 1)


def bfloat16(shapes):
    print_header("bfloat16 (ms)", "Workload", "bfloat16", "float32", "Ratio")
    ratios = []
    for name, shape in shapes.items():
        inputs = (random_batch(*shape, dtype=dtype) for dtype in (jnp.bfloat16, np.float32))
        times = [timer(jax_call(jax_ctc.ctc_loss, batch)) for batch in inputs]
        ratios.append(times[0] / times[1])
        print_row(name, *map(milliseconds, times), f"{ratios[-1]:.2f}")
    print_target("Largest ratio", max(ratios), 1, at_most=True)


def read_twice_and_write(logits, pool):
    """The least that any loss and gradient must do, with NumPy's loops on every core."""
    parts = np.array_split(logits.ravel(), os.cpu_count())
    list(pool.map(np.max, parts))
    list(pool.map(np.negative, parts, np.array_split(np.empty_like(logits).ravel(), len(parts))))


def memory_floor(shapes):
    print_header("Beside bare memory traffic (ms)", "Workload", "jax_ctc", "Floor", "Ratio")
    for name, batch in batches({name: shape for name, shape in shapes.items() if shape[3] >= 1024}):
        with ThreadPoolExecutor() as pool:
            floor = timer(functools.partial(read_twice_and_write, batch[0], pool))
        ours = timer(jax_call(jax_ctc.ctc_loss, batch))
        print_row(name, milliseconds(ours), milliseconds(floor), f"{ours / floor:.2f}")


def plain_jax(shapes):
    print_header('backend="jax" (ms)', "Workload", "jax_ctc", "optax", "Speed-up")
    ratios = []
    for name, batch in batches(shapes):
        losses = functools.partial(jax_ctc.ctc_loss, backend="jax"), optax_loss
        ours, theirs = (timer(jax_call(loss, batch)) for loss in losses)
        ratios.append(theirs / ours)
        print_row(name, milliseconds(ours), milliseconds(theirs), f"{ratios[-1]:.1f}x")
    print_target("Least speed-up", min(ratios), 1)


def costs(shapes):
    columns = "Logits MB", "Temporary MB", "optax", "Compile ms", "optax"
    print_header("Memory and compile time", "Workload", *columns)
    ratios = []
    for name, batch in batches(shapes):
        sizes, times = [batch[0].nbytes], []
        for loss in (jax_ctc.ctc_loss, optax_loss):
            jax.clear_caches()
            start = time.perf_counter()
            sizes.append(temporary_bytes(summed(loss), *batch))
            times.append(time.perf_counter() - start)
        ratios.append(times[0] / times[1])
        print_row(name, *(f"{size / 1e6:,.1f}" for size in sizes), *map(milliseconds, times))
    print_target("Median share of optax's compile time", statistics.median(ratios), 0.1, True)


def accuracy(shapes):
    print_header("Largest gradient error", "Workload", "jax_ctc", "optax")
    for name, (logits, *rest) in batches(shapes):
        batch = [x[:4] for x in (logits, *rest)]
        exact = torch.tensor(batch[0], dtype=torch.float64, requires_grad=True)
        rows = (torch.from_numpy(x).long() for x in batch[1:])
        log_probs = exact.log_softmax(-1).transpose(0, 1)
        torch.nn.functional.ctc_loss(log_probs, *rows, reduction="sum").backward()
        gradients = (jax_call(loss, batch)()[1] for loss in (jax_ctc.ctc_loss, optax_loss))
        print_row(
            name, *(f"{abs(exact.grad.numpy() - np.asarray(x)).max():.0e}" for x in gradients)
        )


TABLES = {
    "full": lambda shapes: headline("Value and gradient, full lengths", shapes),
    "ragged": lambda shapes: headline("Value and gradient, ragged lengths", shapes, ragged=True),
    "short": lambda _: headline("Short clips", SHORT_CLIPS, mean=14),
    "bfloat16": bfloat16,
    "floor": memory_floor,
    "loss-only": lambda shapes: never_slower("Loss only", batches(shapes), gradient=False),
    "untuned": lambda _: never_slower("Other inputs", [*batches(UNTUNED), *speech_batch()]),
    "plain": plain_jax,
    "costs": costs,
    "accuracy": accuracy,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"from {', '.join(TABLES)}; all by default")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--isa", help="narrower CPU kernels than the widest: avx2 or baseline")
    arguments = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    if arguments.isa:
        by_platform["cpu"].module.use_isa(arguments.isa)
    print_machine("optax", "torch")
    for table in arguments.tables or TABLES:
        TABLES[table]({name: WORKLOADS[name] for name in arguments.only})
