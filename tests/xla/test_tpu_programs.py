"""The programs that a platform without kernels gets: lowered for a TPU, and compiled for a CPU."""

import contextlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import oracle
import packing
import pytest
from loss_checks import custom_calls

from jax_ctc import (
    LabelGraph,
    PrefixScorer,
    _self_check,
    ctc_loss,
    ctc_posteriors,
    forced_align,
    graph_decode,
    greedy_decode,
    linear_ctc_loss,
    packed_ctc_loss,
)
from jax_ctc._plain import accurate

FRAMES = 23
FEW_CLASSES = oracle.random_batch(0, 3, FRAMES, 5, 7)
MANY_CLASSES = oracle.random_batch(1, 3, FRAMES, 5, 300)


@pytest.fixture
def on_a_tpu_machine(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    jax.clear_caches()
    yield
    jax.clear_caches()


def export_for_tpu(function, *arguments):
    any_platform = [jax.export.DisabledSafetyCheck.platform()]
    export = jax.export.export(jax.jit(function), platforms=["tpu"], disabled_checks=any_platform)
    return export(*arguments)


def tpu_program(function, *arguments):
    return jax.jit(export_for_tpu(function, *arguments).call).lower(*arguments).compile()


def sweeps(program):
    return program.as_text().count(f'"known_trip_count":{{"n":"{FRAMES}"}}')


def training_step(loss, **options):
    return jax.value_and_grad(lambda *batch: loss(*batch, **options).sum())


def assert_right(step, batch):
    losses, gradient = oracle.loss_and_gradient(*batch)
    found_loss, found_gradient = step(*batch)
    np.testing.assert_allclose(found_loss, losses.sum(), rtol=1e-6)
    np.testing.assert_allclose(found_gradient, gradient, atol=2e-6)


def with_identity_layer(logits, *rest):
    return linear_ctc_loss(logits, jnp.eye(logits.shape[-1]), None, *rest)


@pytest.mark.parametrize("loss", [ctc_loss, with_identity_layer])
def test_a_gradient_takes_one_sweep_each_way(on_a_tpu_machine, loss):
    program = tpu_program(training_step(loss), *FEW_CLASSES)
    assert sweeps(program) == 2
    assert_right(program, FEW_CLASSES)


def test_a_packed_gradient_takes_one_sweep_each_way(on_a_tpu_machine):
    batch = packing.random_packs(0, [[(5, 2), (FRAMES - 7, 3)]], FRAMES, 6, 5)
    program = tpu_program(training_step(packed_ctc_loss, num_segments=2), *batch)
    assert sweeps(program) == 2
    np.testing.assert_allclose(
        program(*batch)[1], packing.loss_and_gradient(batch, 2)[1], atol=2e-6
    )


def test_posteriors_take_one_sweep_each_way(on_a_tpu_machine):
    program = tpu_program(ctc_posteriors, *FEW_CLASSES)
    assert sweeps(program) == 2
    _, gradient = oracle.loss_and_gradient(*FEW_CLASSES, normalize=False)
    np.testing.assert_allclose(program(*FEW_CLASSES), -gradient, atol=2e-6)


def test_memory_with_many_classes(on_a_tpu_machine, default_promotion):
    batch = jax.ShapeDtypeStruct((8, 100, 4096), np.float32), np.ones((8, 20), np.int32)

    def memory(loss, **options):
        program = tpu_program(training_step(loss, **options), *batch)
        return program.memory_analysis().temp_size_in_bytes

    def optax_loss(logits, labels):
        return optax.ctc_loss(logits, jnp.zeros(logits.shape[:2]), labels, jnp.zeros(labels.shape))

    assert memory(ctc_loss) <= memory(ctc_loss, backend="jax") < memory(optax_loss)


@pytest.mark.parametrize("batch", [FEW_CLASSES, MANY_CLASSES], ids=["few", "many"])
@pytest.mark.native_only
def test_other_devices_of_a_tpu_machine_keep_their_kernels(on_a_tpu_machine, kernels, batch):
    step = training_step(ctc_loss)
    assert custom_calls(step, *batch)[1] == ["loss_backward", "loss_forward"]
    assert_right(jax.jit(step), batch)


@pytest.mark.jax_version
@pytest.mark.parametrize(("batch", "count"), [(FEW_CLASSES, 3), (MANY_CLASSES, 2)])
def test_a_program_exported_from_a_machine_with_kernels(batch, count):
    program = tpu_program(training_step(ctc_loss), *batch)
    assert sweeps(program) == count
    assert_right(program, batch)


@pytest.mark.jax_version
def test_symbolic_shapes(on_a_tpu_machine):
    shapes = jax.export.symbolic_args_specs(FEW_CLASSES, ("b, t, _", "b, u", "b", "b"))
    assert_right(export_for_tpu(training_step(ctc_loss), *shapes).call, FEW_CLASSES)


@pytest.mark.parametrize(
    "score",
    [
        ctc_loss,
        with_identity_layer,
        lambda logits, labels: forced_align(logits, labels).confidences.sum(),
    ],
    ids=["ctc_loss", "linear_ctc_loss", "forced_align"],
)
def test_gradients_use_no_coarse_function(score):
    assert_accurate_functions(jax.value_and_grad(score), np.array([1, 2]))


def test_decoders_use_no_coarse_function():
    assert_accurate_functions(greedy_decode)
    assert_accurate_functions(graph_decode, LabelGraph.from_labels(np.array([1, 2])))


def test_prefix_scores_use_no_coarse_function():
    assert_accurate_functions(
        lambda x: PrefixScorer.start(x, beam_width=1).extend([0], [1]).score()
    )


def assert_accurate_functions(function, *rest):
    text = export_for_tpu(function, np.zeros((5, 3), np.float32), *rest).mlir_module()
    calls = re.findall(r"stablehlo\.(?:exponential|log|power).*", text)
    assert calls
    assert all(re.match(r"stablehlo\.exponential .*HIGHEST", call) for call in calls)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_our_logarithms_are_within_two_roundings(x64, optimized, dtype):
    random = np.random.default_rng(0)
    values = np.concatenate([10 ** random.uniform(-30, 30, 5000), random.uniform(-1, 3, 20000)])
    values = np.append(values, [0, -1, -2, 1, np.inf, -np.inf, np.nan]).astype(dtype)
    for ours, exact in (accurate.log, np.log), (accurate.log1p, np.log1p):
        with np.errstate(all="ignore"):
            expected = exact(values.astype(np.longdouble))
        np.testing.assert_allclose(jax.jit(ours)(values), expected, rtol=2 * np.finfo(dtype).eps)


def test_logsumexp_and_its_derivative():
    values = np.float32([[1000, 1001, -np.inf], [-np.inf] * 3, [0, np.inf, 0], [0, np.nan, 0]])
    with jax.numpy_rank_promotion("allow"), np.errstate(invalid="ignore"):
        np.testing.assert_allclose(accurate.logsumexp(values), np.logaddexp.reduce(values, -1))
    shares = jax.grad(accurate.logsumexp)(values[0])
    np.testing.assert_allclose(shares, [1 / (1 + np.e), np.e / (1 + np.e), 0], rtol=1e-6)


@pytest.mark.parametrize(
    ("platform", "error", "passes"),
    [("cpu", 1e-5, False), ("gpu", 1e-5, False), ("tpu", 1e-5, True), ("tpu", 1e-3, False)],
)
def test_the_self_check_allows_more_rounding_on_unmeasured_devices(
    monkeypatch, platform, error, passes
):
    monkeypatch.setattr(_self_check, "ctc_loss", lambda *row: ctc_loss(*row) * (1 + error))
    monkeypatch.setattr(_self_check, "_platform", lambda: platform)
    with contextlib.nullcontext() if passes else pytest.raises(AssertionError, match="tolerance"):
        _self_check.CHECKS["ctc_loss"]()
