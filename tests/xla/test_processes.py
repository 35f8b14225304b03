"""What needs fresh processes: several hosts, the compilation cache, thread counts, bad builds."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1] / "support"
PRELUDE = "import jax, numpy as np, oracle, sys\n"


def start(code, *args, **environment):
    path = os.pathsep.join([str(TESTS), *filter(None, sys.path)])
    return subprocess.Popen(
        [sys.executable, "-c", PRELUDE + code, *map(str, args)],
        env=os.environ | {"PYTHONPATH": path, "JAX_PLATFORMS": "cpu"} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output(process):
    try:
        out, errors = process.communicate(timeout=180)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return out


@pytest.mark.jax_version
@pytest.mark.slow
def test_two_processes():
    code = """
import jax_ctc
jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1])
batch = oracle.random_batch(0, 4, 20, 4, 6)
losses, gradient = oracle.loss_and_gradient(*batch)
rows = jax.NamedSharding(jax.make_mesh((2,), ("data",)), jax.P("data"))
placed = [jax.make_array_from_callback(x.shape, rows, x.__getitem__) for x in batch]
step = jax.jit(jax.value_and_grad(lambda *batch: jax_ctc.ctc_loss(*batch).sum()))
assert "all-gather" not in step.lower(*placed).compile().as_text()
total, found = step(*placed)
np.testing.assert_allclose(total, losses.sum(), rtol=1e-6)
for array, expected in ((found, gradient), (jax_ctc.ctc_loss(*placed), losses)):
    (shard,) = array.addressable_shards
    np.testing.assert_allclose(shard.data, expected[shard.index], rtol=1e-6, atol=2e-6)
print("rows from", shard.index[0].start)
"""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    processes = [start(code, address, rank) for rank in range(2)]
    assert [output(p).splitlines()[-1] for p in processes] == ["rows from 0", "rows from 2"]


@pytest.mark.slow
def test_the_compilation_cache_hits_and_thread_counts_change_no_bit(tmp_path):
    code = """
import hashlib, os
if sys.argv[1] == "one thread" and hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import jax_ctc
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
step = jax.jit(jax.value_and_grad(lambda *batch: jax_ctc.ctc_loss(*batch).sum()))
found = step(*oracle.random_batch(0, 3, 300, 40, 4000))
print(hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in found)).hexdigest())
print(events.count("/jax/compilation_cache/cache_hits"))
"""
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    first, second, single = (
        output(start(code, threads, **cache)).split() for threads in ("all", "all", "one thread")
    )
    assert first[0] == second[0] == single[0]
    assert (first[1], second[1]) == ("0", "1")


def test_a_missing_or_mismatched_extension_names_the_remedy_and_spares_jax():
    code = """
import jax_ctc_kernels.cpu as kernels
def attempt():
    try:
        import jax_ctc
    except ImportError as error:
        print(error)
for attribute, value in (("version", "0.0.1"), ("jaxlib_version", "99.0")):
    original = getattr(kernels, attribute)
    setattr(kernels, attribute, value)
    attempt()
    setattr(kernels, attribute, original)
sys.modules["jax_ctc_kernels.cpu"] = None
attempt()
print(jax.numpy.arange(4).sum())
"""
    *messages, total = output(start(code)).splitlines()
    causes = "from jax_ctc 0.0.1", "need jaxlib 99.0", "jax_ctc_kernels.cpu"
    for message, cause in zip(messages, causes, strict=True):
        assert cause in message
        assert "pip install --force-reinstall" in message
    assert total == "6"


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit")
def test_running_out_of_working_memory_is_an_error():
    code = """
import resource, jax_ctc
loss = jax.jit(jax_ctc.ctc_loss)
batch = jax.block_until_ready(jax.device_put((np.zeros((1, 2), "f"), np.ones(40_000_000, "i"))))
loss(batch[0], batch[1], None, 1).block_until_ready()
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**28, resource.RLIM_INFINITY))
try:
    loss(batch[0], batch[1], None, 40_000_000).block_until_ready()
except (jax.errors.JaxRuntimeError, ValueError) as error:
    print(error)
"""
    assert "out of memory for working space" in output(start(code))


@pytest.mark.slow
def test_the_host_backend_does_not_wait_for_its_own_thread():
    """On a CPU it calls the kernel directly. With a real callback, this program hangs."""
    code = """
import jax_ctc
jax.config.update("jax_num_cpu_devices", 2)
rows = jax.NamedSharding(jax.make_mesh((2,), ("data",)), jax.P("data"))
logits = oracle.random_batch(0, 8, 300, 0, 29)[0]
expected = jax_ctc.beam_search(logits).labels
for placed in logits, jax.device_put(logits, rows):
    found = [jax_ctc.beam_search(placed, backend="host").labels for _ in range(20)]
    print(all(np.array_equal(labels, expected) for labels in found))
"""
    assert output(start(code, PJRT_NPROC="2", NPROC="2")).split() == ["True", "True"]
