"""Fixtures that run one suite over every set of kernels."""

import gc
import importlib
import importlib.util
import json
import os
from pathlib import Path

import hypothesis
import jax
import numpy as np
import pytest

from jax_ctc._ops import segment_ids
from jax_ctc._xla import KERNEL, PLAIN, extensions

jax.config.update("jax_num_cpu_devices", 4)  # For the sharding tests.
# JAX reads NumPy inputs in place, and tests alter theirs between calls. Subprocesses stay async.
jax.config.update("jax_cpu_enable_async_dispatch", False)
jax.config.update("jax_default_matmul_precision", "highest")  # GPUs would round to 10 bits.
# Users may turn these on, and nothing of ours may then fail.
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")
# Compiling is most of the suite's time, and these cut it fivefold. See the `optimized` fixture.
jax.config.update("jax_disable_most_optimizations", True)
XLA_FLAGS = [os.environ.get("XLA_FLAGS", ""), "--xla_cpu_parallel_codegen_split_count=1"]
if jax.__version_info__ < (0, 11):
    XLA_FLAGS.append("--xla_cpu_use_fusion_emitters=false")
os.environ["XLA_FLAGS"] = " ".join(XLA_FLAGS)
jax.config.update("jax_traceback_in_locations_limit", 0)  # pytest's deep stacks slow lowering.
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

CPU = extensions.by_platform["cpu"]
# The CUDA kernels, compiled for the host. See tests/stand_in.
STAND_IN = None
if importlib.util.find_spec("jax_ctc_kernels.stand_in"):
    STAND_IN = extensions.Extension("cuda", importlib.import_module("jax_ctc_kernels.stand_in"))
    STAND_IN.register("cpu")


def pytest_addoption(parser):
    parser.addoption(
        "--kernels",
        help="Comma-separated, from baseline, avx2, avx512, jax, stand-in and cuda. Each must be "
        "available. The default is all that are.",
    )


def pytest_configure(config):
    """With no choice of tests, runs the quick ones, on the kernels that users get."""
    chosen = any(config.getoption(name) for name in ("markexpr", "keyword", "kernels"))
    if not chosen and config.args_source == pytest.Config.ArgsSource.TESTPATHS:
        config.option.markexpr = "not (slow or plain_jax or stand_in)"


def pytest_generate_tests(metafunc):
    if "kernels" not in metafunc.fixturenames:
        return
    available = [*CPU.module.supported_isas(), "jax"]
    available += ["stand-in"] * bool(STAND_IN) + ["cuda"] * (jax.default_backend() == "gpu")
    asked = metafunc.config.getoption("kernels")
    names = asked.split(",") if asked else available
    if missing := set(names) - set(available):
        raise pytest.UsageError(f"--kernels asks for {missing}, but only {available} can run")
    metafunc.parametrize("kernels", names, indirect=True, scope="module")


def pytest_itemcollected(item):
    if "kernels" in getattr(item, "fixturenames", ()):
        item.add_marker("kernels")
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if "jax" in (parameters.get("kernels"), parameters.get("backend")):
        item.add_marker("plain_jax")
    if parameters.get("kernels") == "stand-in":
        item.add_marker("stand_in")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    # Changing to the stand-in or back discards every compiled program, so do it only once.
    items.sort(key=lambda item: item.get_closest_marker("stand_in") is not None)
    # Each shape is a new program for plain JAX, which takes a second to trace and compile.
    items[:] = [
        item
        for item in items
        if not (item.get_closest_marker("native_only") and item.get_closest_marker("plain_jax"))
    ]


def pytest_collection_finish():
    """Tracing makes so many objects that Python would keep searching all the others for garbage."""
    gc.freeze()
    gc.set_threshold(50_000, 10, 1000)


def _use(name):
    extension = STAND_IN if name == "stand-in" else CPU
    if extensions.by_platform["cpu"] is not extension:
        extensions.by_platform["cpu"] = extension
        # A GPU has no kernel for this one.
        segment_ids.operation.platforms["cpu"] = PLAIN if extension is STAND_IN else KERNEL
        jax.clear_caches()
    isas = CPU.module.supported_isas()
    CPU.module.use_isa(name if name in isas else isas[-1])
    on_host = name in (*isas, "stand-in")
    jax.config.update("jax_default_device", jax.devices("cpu")[0] if on_host else None)


@pytest.fixture(scope="module")
def kernels(request):
    """The name of the kernels that native calls now reach."""
    _use(request.param)
    return request.param


@pytest.fixture(autouse=True)
def _own_kernels(request):
    """Gives a test that asks for no kernels the default ones, whatever ran before it."""
    _use(request.getfixturevalue("kernels") if "kernels" in request.fixturenames else None)


@pytest.fixture(scope="module")
def backend(kernels):
    """The `backend` argument that reaches each set of kernels in turn."""
    return "jax" if kernels == "jax" else "native"


@pytest.fixture
def optimized():
    """Compiles as users do, for tests that depend on rounding or that run for long."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture
def default_promotion():
    """For programs written as users write them. optax's optimisers need it too."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture(scope="session")
def data_folder():
    """Known answers from other projects, which are not distributed with this one."""
    if folder := os.environ.get("JAX_CTC_TEST_DATA"):
        return Path(folder)
    pytest.skip("JAX_CTC_TEST_DATA is not set")


@pytest.fixture(scope="session")
def vectors(data_folder):
    """The cases of vectors.json and vectors_large.json, with their logits as float32 arrays."""
    names = ("vectors.json", "vectors_large.json")
    cases = [case for name in names for case in json.loads((data_folder / name).read_text())]
    return [case | {"logits": np.array(case["logits"], object).astype("float32")} for case in cases]


@pytest.fixture(scope="session")
def speech(data_folder):
    return dict(np.load(data_folder / "speech_dev.npz"))
