"""Times n-best lists, second derivatives, posteriors, sharding and the fused projection.

Each runs at a usual size and at ten times that, beside what a user would otherwise do.

python benchmarks/scale.py [table ...]
"""

import functools
import sys
import time

import jax
import numpy as np
from harness import milliseconds, print_header, print_machine, print_row, print_target, seconds
from workloads import WORKLOADS, random_batch

from jax_ctc import ctc_loss, ctc_posteriors, linear_ctc_loss

jax.config.update("jax_num_cpu_devices", 2)
COLUMNS = "Case", "ms", "Temporary MB"


def measure(name, function, *args, once=False):
    """Prints a row, and returns the time and the memory. `once` skips the warm-up."""
    compiled = jax.jit(function).lower(*args).compile()
    memory = compiled.memory_analysis().temp_size_in_bytes
    if once:
        start = time.perf_counter()
        jax.block_until_ready(compiled(*args))
        elapsed = time.perf_counter() - start
    else:
        elapsed = seconds(lambda: compiled(*args))
    print_row(name, milliseconds(elapsed), f"{memory / 1e6:,.1f}")
    return elapsed, memory


def step(loss, argnums=0):
    return jax.value_and_grad(lambda *args: loss(*args).sum(), argnums)


def nbest():
    print_header("N-best lists: T 400, U 100 padded to 400, V 1024, N 16", *COLUMNS)
    rng, ratios = np.random.default_rng(0), []
    for clips in (16, 160):
        logits, labels, *_ = jax.device_put(random_batch(clips, 400, 100, 1024))
        single, _ = measure(f"B {clips}, one row a clip", step(ctc_loss), logits, labels)
        for kind, changed in (("a tenth", 0.1), ("all", 1)):
            others = rng.integers(1, 1024, (clips, 16, 100), np.int32)
            rows = np.where(rng.random(others.shape) < changed, others, np.asarray(labels)[:, None])
            rows = jax.device_put(np.pad(rows, [(0, 0), (0, 0), (0, 300)], constant_values=-1))
            function = step(lambda logits, rows: ctc_loss(logits[:, None], rows))
            name = f"B {clips}, 16 rows that differ in {kind} of their labels"
            ratios.append(measure(name, function, logits, rows)[0] / single)
    print_target("Worst cost in single losses", max(ratios), 4, at_most=True)


def derivatives():
    import optax

    def optax_loss(logits, labels):
        return optax.ctc_loss(logits, 0 * logits[..., 0], labels, 0.0 * labels)

    def product(loss):
        return lambda x, labels: jax.jvp(lambda x: step(loss)(x, labels)[1], (x,), (x,))[1]

    print_header("Second derivatives and posteriors: T 400, U 100, V 256", *COLUMNS)
    for clips in (16, 160):
        batch = jax.device_put(random_batch(clips, 400, 100, 256)[:2])
        measure(f"B {clips}, Hessian-vector product", product(ctc_loss), *batch)
        measure(f"B {clips}, the same with optax", product(optax_loss), *batch)
        measure(f"B {clips}, `ctc_posteriors`", ctc_posteriors, *batch)
        measure(
            f"B {clips}, softmax less optax's gradient",
            lambda x, labels: jax.nn.softmax(x) - step(optax_loss)(x, labels)[1],
            *batch,
        )


def delay_penalty():
    print_header("Delay penalty, with the gradient", *COLUMNS)
    for name in ("ocr", "characters", "long-form"):
        batch = jax.device_put(random_batch(*WORKLOADS[name]))
        for penalty in (0.0, 0.01):
            loss = functools.partial(ctc_loss, delay_penalty=penalty)
            measure(f"{name}, penalty {penalty}", step(loss), *batch)


def sharding():
    devices = jax.device_count()
    print_header("Sharding: T 400, U 100, V 256; memory is per device", *COLUMNS)
    rows = jax.NamedSharding(jax.make_mesh((devices,), ("data",)), jax.P("data"))
    for clips in (16, 160):
        batch = random_batch(clips, 400, 100, 256)
        measure(f"B {clips}, one device", step(ctc_loss), *jax.device_put(batch))
        measure(f"B {clips}, {devices} devices", step(ctc_loss), *jax.device_put(batch, rows))


def projection(clips):
    print_header(f"Fused projection: B {clips}, T 500, U 100, D 512, V 65,536", *COLUMNS)
    rng, once = np.random.default_rng(0), jax.default_backend() == "cpu"
    shapes = (clips, 500, 512), (512, 65536), (65536,)
    layer = [0.2 * rng.standard_normal(shape, np.float32) for shape in shapes]
    args = jax.device_put([*layer, rng.integers(1, 65536, (clips, 100), np.int32)])
    fused = measure("`linear_ctc_loss`", step(linear_ctc_loss, (0, 1, 2)), *args, once=once)
    unfused = step(lambda x, kernel, bias, labels: ctc_loss(x @ kernel + bias, labels), (0, 1, 2))
    if clips > 16:  # Its logits and their gradient would not fit.
        memory = jax.jit(unfused).lower(*args).compile().memory_analysis().temp_size_in_bytes
        print_row("unfused", "not run", f"{memory / 1e6:,.1f}")
        return
    baseline = measure("unfused", unfused, *args, once=once)
    print_target("Time ratio", fused[0] / baseline[0], 1.4, at_most=True)
    print_target("Memory ratio", fused[1] / baseline[1], 0.1, at_most=True)


TABLES = {
    "nbest": nbest,
    "derivatives": derivatives,
    "delay-penalty": delay_penalty,
    "sharding": sharding,
    "projection": lambda: projection(16),
    "large-projection": lambda: projection(160),
}

if __name__ == "__main__":
    print_machine("optax")
    for table in sys.argv[1:] or TABLES:
        TABLES[table]()
