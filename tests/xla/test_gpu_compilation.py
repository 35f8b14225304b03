"""Compiles for GPUs with XLA's CUDA plugin, which needs no GPU, and reads the programs it made."""

import itertools
import math
import os
import re
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from functions import BOTH_PASSES, FUNCTIONS, LOGITS
from jax.experimental import topologies

from jax_ctc._ops import loss_primitives
from jax_ctc._xla import extensions

SIZES = {"b": 16, "t": 200, "u": 30}  # In place of the symbols in the functions' shapes.
LOGITS_SIZE = SIZES["b"] * SIZES["t"] * LOGITS.shape[-1]

# XLA's GpuTargetConfigProto, as text, with the figures from NVIDIA's data sheets.
TARGET = """
platform_name: "CUDA"
dnn_version_info {{ major: 9 minor: 7 }}
gpu_device_info {{
  cuda_compute_capability {{ major: {major} minor: {minor} }}
  core_count: {cores} fpus_per_core: {fpus} clock_rate_ghz: {ghz}
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: {threads}
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: {shared} shared_memory_per_core: {shared}
  l2_cache_size: {cache} device_memory_size: {memory} memory_bandwidth: {bandwidth}
}}"""
CARDS = {
    "H100": TARGET.format(
        major=9, minor=0, cores=132, fpus=128, ghz=1.98, threads=2048,
        shared=227 << 10, cache=50 << 20, memory=80 << 30, bandwidth=3350 * 10**9,
    ),
    "T4": TARGET.format(
        major=7, minor=5, cores=40, fpus=64, ghz=1.59, threads=1024,
        shared=64 << 10, cache=4 << 20, memory=15 << 30, bandwidth=320 * 10**9,
    ),
}  # fmt: skip

pytestmark = [pytest.mark.slow, pytest.mark.nvidia, pytest.mark.usefixtures("optimized")]


on_every_machine = pytest.mark.parametrize(("card", "count"), [*itertools.product(CARDS, [1, 2])])


@pytest.fixture(autouse=True)
def on_a_gpu_machine(monkeypatch):
    """What the loss saves depends on the default platform."""
    monkeypatch.setattr(loss_primitives, "default_kernels_are_for_cpu", lambda: False)
    jax.clear_caches()


def make_mesh(card="H100", count=2):
    """Devices that exist only for the compiler."""
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    if "cuda" not in extensions.by_platform:
        give_up(extensions.cuda_problem)
    jax.devices()  # Loads the plugin, and hands it our handlers.
    try:
        topology = topologies.get_topology_desc(
            platform="cuda", target_config=CARDS[card], topology=f"1x1x{count}"
        )
    except (NotImplementedError, RuntimeError) as error:
        give_up(f"needs XLA's CUDA plugin, as CONTRIBUTING.md describes: {error}")
    return jax.sharding.Mesh(topology.devices, ("batch",))


def placed(mesh, shape, dtype, *axes):
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    return jax.ShapeDtypeStruct(shape, dtype, sharding=jax.NamedSharding(mesh, jax.P(*axes)))


def enlarged(mesh, argument, symbols):
    """The type of a large argument, with its batch axis split among the devices."""
    if symbols is None:
        return jax.tree.map(lambda leaf: placed(mesh, leaf.shape, leaf.dtype), argument)
    axes = symbols.split(", ")
    shape = [SIZES.get(axis, size) for axis, size in zip(axes, argument.shape, strict=True)]
    return placed(mesh, shape, argument.dtype, *("batch" if axis == "b" else None for axis in axes))


def compile_on(mesh, call, function):
    """The text of the program for `call`, which takes the arguments of that row of the table."""
    pairs = zip(function.arguments, function.shapes, strict=True)
    arguments = [enlarged(mesh, argument, symbols) for argument, symbols in pairs]
    return jax.jit(call, keep_unused=True).lower(*arguments).compile().as_text()


def sizes_made_by(program, instructions):
    """The number of elements in each array that such instructions give, fused ones included."""
    results = re.findall(rf" = (.*?) (?:{instructions})(?:-start)?\(", program)
    shapes = re.findall(r"\[([\d,]*)\]", " ".join(results))
    return [math.prod(int(size) for size in shape.split(",") if size) for shape in shapes]


def check(program, calls, logits_on_a_device, *, may_transpose=False):
    assert set(re.findall(r'custom_call_target="jax_ctc_cuda_(\w+)"', program)) == calls
    assert not sizes_made_by(program, "all-gather|all-to-all|collective-permute")
    # XLA also gathers by summing zero-padded shards.
    assert max(sizes_made_by(program, "all-reduce"), default=0) < logits_on_a_device
    if calls:  # Otherwise the layouts are XLA's own choice.
        copies = sizes_made_by(program, "copy" if may_transpose else "copy|transpose")
        assert logits_on_a_device not in copies


def check_with_its_gradient(mesh, function):
    logits_on_a_device = LOGITS_SIZE // mesh.size
    check(compile_on(mesh, function.call, function), function.handlers, logits_on_a_device)
    if function.gradient_handlers is not None:

        @jax.grad
        def gradient(*inputs):
            first_result = jax.tree.leaves(function.call(*inputs))[0]
            return jnp.square(first_result).mean()

        check(
            compile_on(mesh, gradient, function),
            function.gradient_handlers,
            logits_on_a_device,
            may_transpose=function.plain_gradient,
        )


@pytest.mark.parametrize(
    "name", [name for name, row in FUNCTIONS.items() if row.handlers is not None]
)
def test_every_function(name):
    check_with_its_gradient(make_mesh(), FUNCTIONS[name])


@pytest.mark.jax_version
@on_every_machine
def test_the_loss(card, count):
    check_with_its_gradient(make_mesh(card, count), FUNCTIONS["ctc_loss"])


@on_every_machine
def test_the_digits_example_s_train_step(card, count, default_promotion):
    import optax
    from flax import nnx

    mesh = make_mesh(card, count)
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "train_digits.py"))

    def start():
        model = example["make_model"]()
        return model, nnx.Optimizer(model, optax.adamw(1e-2), wrt=nnx.Param)

    def step(state, *batch):
        trained = nnx.merge(graph, state)
        return example["train_step"](*trained, *batch), nnx.state(trained)

    graph, state = nnx.split(nnx.eval_shape(start))
    strings, frames = 512, 80
    lowered = jax.jit(step).lower(
        jax.tree.map(lambda x: placed(mesh, x.shape, x.dtype), state),
        placed(mesh, (strings, frames, example["SIZE"]), jnp.float32, "batch"),
        placed(mesh, (strings,), jnp.int32, "batch"),
        placed(mesh, (strings, example["MAX_DIGITS"]), jnp.int32, "batch"),
    )
    logits = strings * frames * (example["BLANK"] + 1)
    # On a T4, XLA runs the model's float32 convolutions with their channels first.
    check(lowered.compile().as_text(), BOTH_PASSES, logits // mesh.size, may_transpose=card == "T4")


def test_a_program_traced_for_a_cpu_still_calls_the_cuda_kernels(monkeypatch):
    monkeypatch.setattr(loss_primitives, "default_kernels_are_for_cpu", lambda: True)
    check_with_its_gradient(make_mesh(), FUNCTIONS["ctc_loss"])


@pytest.mark.jax_version
@pytest.mark.parametrize("count", [1, 2])
def test_the_checks_see_a_gather_a_copy_and_a_missing_handler(count):
    def compile_a_call(target, **layouts):
        def call(logits, *_):
            return jax.ffi.ffi_call(target, jax.typeof(logits), **layouts)(logits)

        return compile_on(make_mesh(count=count), call, FUNCTIONS["ctc_loss"])

    with pytest.raises(jax.errors.JaxRuntimeError, match="jax_ctc_cuda_missing"):
        compile_a_call("jax_ctc_cuda_missing")
    # With no rule for sharding, and in a layout that its operand does not have.
    program = compile_a_call("jax_ctc_cuda_loss", input_layouts=[(2, 1, 0)])
    assert {LOGITS_SIZE, LOGITS_SIZE // count} & {*sizes_made_by(program, "copy|transpose")}
    assert bool(sizes_made_by(program, "all-gather")) == (count > 1)
