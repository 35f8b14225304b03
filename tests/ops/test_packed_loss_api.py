"""The packed loss's errors, and how it behaves under JAX's transformations."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import packing
import pytest
from devices import four_devices
from jax import NamedSharding, P
from jax.experimental import checkify
from jax.sharding import AxisType

import jax_ctc

ROWS = [[(9, 3), (0, 0), (4, 1)], [(2, 3), (11, 2), (6, 0)], [(20, 6)], [(5, 2), (5, 1), (5, 3)]]
BATCH = packing.random_packs(0, ROWS, 20, 6, 7)
WEIGHTS = np.linspace(0.5, 2, 12, dtype=np.float32).reshape(4, 3)
LOSSES, GRADIENT = packing.loss_and_gradient(BATCH, 3, WEIGHTS)
loss = functools.partial(jax_ctc.packed_ctc_loss, num_segments=3, zero_infinity=True)


def with_gradient(loss):
    def objective(*batch):
        losses = loss(*batch)
        return (losses * WEIGHTS).sum(), losses

    return jax.grad(objective, has_aux=True)


def assert_right(gradient, losses):
    np.testing.assert_allclose(losses, np.where(np.isinf(LOSSES), 0, LOSSES), rtol=1e-6)
    np.testing.assert_allclose(gradient, GRADIENT, atol=4e-6)


def small(**changes):
    return {
        "logits": np.zeros((2, 4, 3), np.float32),
        "labels": np.array([[1, 2, -1], [1, 2, 2]]),
        "logit_segment_ids": np.array([[1, 1, 2, 0], [0, 2, 2, 1]]),
        "label_segment_ids": np.array([[1, 2, 0], [2, 2, 1]]),
    } | changes


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"logit_segment_ids": np.array([[1, 1, 2, 0], [1, 4, 2, 2]])},
            "`logit_segment_ids` holds 4 in row 1 at position 1, but ids run from 1 to",
        ),
        (
            {"label_segment_ids": np.array([[1, 2, -1], [1, 2, 2]])},
            "`label_segment_ids` holds -1 in row 0 at position 2",
        ),
        (
            {"logit_segment_ids": np.array([[1, 1, 2, 0], [1, 2, 0, 2]])},
            "`logit_segment_ids` holds 2 in row 1 at positions that are not adjacent",
        ),
        ({"labels": np.array([[1, 2, 0], [1, 0, 2]])}, "`labels` holds 0 in row 1 at position 1"),
        ({"labels": np.array([[3, 2, 0], [1, 1, 2]])}, "`labels` holds 3 in row 0 at position 0"),
        ({"delay_penalty": np.float32([[0, 0, 0], [0, 1e6, 0]])}, "is 1000000.0 in row (1, 1)"),
        ({}, "Row 1 has a segment of 2 labels, but `max_label_length` is 1"),
    ],
)
def test_bad_values_raise_or_are_reported_under_debug_checks(changes, message):
    bounded = functools.partial(loss, max_label_length=2 if changes else 1)
    with pytest.raises(ValueError, match=re.escape(message)):
        bounded(**small(**changes))
    with jax_ctc.debug_checks():
        error, losses = jax.jit(checkify.checkify(bounded))(**small(**changes))
    assert message in error.get()
    assert np.isnan(losses).any()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"logit_segment_ids": np.array([4, 3])}, ValueError, r"needs an id .* shape \[2, 4\]"),
        ({"label_segment_ids": np.ones((2, 4), int)}, ValueError, r"`labels`: shape \[2, 3\]"),
        ({"logit_segment_ids": np.ones((2, 4), bool)}, TypeError, "must hold integers"),
        ({"logit_segment_ids": np.full((2, 4), 2**32 + 1)}, ValueError, "holds 4294967297"),
        ({"labels": np.array([1, 2, 2])}, ValueError, r"the batch shape of `logits`, \[2\]"),
        ({"num_segments": 0}, ValueError, "`num_segments` is 0, but must be at least 1"),
        ({"num_segments": 2.0}, TypeError, "`num_segments` must be an integer, and static"),
        ({"max_label_length": -1}, ValueError, "`max_label_length` is -1"),
        ({"delay_penalty": np.ones(2)}, ValueError, r"shape \[2, 3\]"),
        (
            {"logits": np.full((2, 8, 3), 1 / 3), "logit_segment_ids": np.ones((2, 8), int)},
            ValueError,
            "holds probabilities",
        ),
    ],
)
def test_bad_arguments(changes, error, message):
    with pytest.raises(error, match=message):
        loss(**small(**changes))


def test_new_ids_do_not_recompile():
    compilations = []

    def note(event, *_, **__):
        compilations.extend([event] if "backend_compile" in event else [])

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        with_gradient(loss)(*packing.random_packs(1, ROWS[::-1], 21, 6, 7))
        assert compilations
        compilations.clear()
        with_gradient(loss)(*packing.random_packs(2, [[(21, 1)]] * 4, 21, 6, 7))
        assert not compilations
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


@pytest.mark.parametrize("backend", ["native", "jax"])
def test_memory_does_not_grow_with_a_padded_copy(backend):
    def temporary_bytes(num_segments):
        logits, labels = jnp.zeros((2, 1024, 1024)), jnp.zeros((2, 64), jnp.int32)
        total = functools.partial(loss, num_segments=num_segments, backend=backend)
        gradient = jax.jit(jax.grad(lambda *batch: total(*batch).sum()))
        compiled = gradient.lower(logits, labels, logits[..., 0].astype(int), labels).compile()
        return compiled.memory_analysis().temp_size_in_bytes / logits.nbytes

    assert temporary_bytes(32) < (0.2 if backend == "native" else 3)


def test_memory_on_a_cpu_is_not_that_of_one_huge_clip():
    shapes = [((30_000, 32), float), ((8_000,), int), ((30_000,), int), ((8_000,), int)]
    gradient = jax.jit(jax.grad(lambda *batch: loss(*batch).sum()))
    compiled = gradient.lower(*(np.zeros(*x) for x in shapes)).compile()
    if jax.default_backend() != "cpu":
        pytest.skip("A GPU needs `max_label_length` for this.")
    assert compiled.memory_analysis().temp_size_in_bytes < 1e6


@pytest.mark.jax_version
def test_vmap_and_any_batch_axes(backend):
    own = functools.partial(loss, backend=backend)

    def nested(*batch):
        return jax.vmap(own)(*(x.reshape(2, 2, *x.shape[1:]) for x in batch)).reshape(4, 3)

    assert_right(*jax.jit(with_gradient(nested))(*BATCH))


def test_vmap_over_labels_alone():
    lists = np.stack([BATCH.labels, np.where(BATCH.labels < 7, 7 - BATCH.labels, 0)])

    def summed(logits, _, *ids):
        return jax.vmap(lambda labels: loss(logits, labels, *ids))(lists).sum(0)

    gradient, _ = jax.jit(with_gradient(summed))(*BATCH)
    _, of_second = packing.loss_and_gradient(BATCH._replace(labels=lists[1]), 3, WEIGHTS)
    np.testing.assert_allclose(gradient, GRADIENT + of_second, atol=4e-6)


@pytest.mark.slow
@pytest.mark.jax_version
def test_second_derivatives_and_forward_mode():
    direction = np.random.default_rng(0).standard_normal(GRADIENT.shape, np.float32)
    ahead, behind = (
        packing.loss_and_gradient(
            BATCH._replace(logits=BATCH.logits + np.float64(step) * direction), 3, WEIGHTS
        )[1]
        for step in (1e-5, -1e-5)
    )

    @jax.jit
    def run(logits, *rest):
        def gradient(logits):
            return with_gradient(loss)(logits, *rest)[0]

        return (
            jax.jvp(lambda x: loss(x, *rest, backend="jax"), (logits,), (direction,))[1],
            jax.jvp(gradient, (logits,), (direction,))[1],
            jax.vjp(gradient, logits)[1](direction)[0],
        )

    slopes, *products = run(*BATCH)
    by_frame = (GRADIENT * direction).sum(-1)
    expected = [by_frame.sum(-1, where=BATCH.logit_ids == s) for s in (1, 2, 3)]
    np.testing.assert_allclose(slopes * WEIGHTS, np.transpose(expected), atol=1e-5)
    for product in products:
        np.testing.assert_allclose(product, (ahead - behind) / 2e-5, atol=1e-5)


@pytest.mark.jax_version
@pytest.mark.parametrize("backend", ["native", "jax"])
@pytest.mark.parametrize("how", ["automatic", "explicit", "shard_map"])
def test_each_device_takes_its_own_rows(backend, how):
    axis_type = AxisType.Explicit if how == "explicit" else AxisType.Auto
    mesh = jax.make_mesh((4,), ("data",), (axis_type,), devices=four_devices())

    def own(*batch):
        return loss(*batch[:-1], delay_penalty=batch[-1], backend=backend)

    if how == "shard_map":
        own = jax.shard_map(own, mesh=mesh, in_specs=P("data"), out_specs=P("data"))
    with jax.set_mesh(mesh):
        batch = jax.device_put((*BATCH, 0 * WEIGHTS), NamedSharding(mesh, P("data")))
        compiled = jax.jit(with_gradient(own)).lower(*batch).compile()
        gradient, losses = compiled(*batch)
    assert_right(gradient, losses)
    assert gradient.addressable_shards[0].data.shape == (1, 20, 7)
    assert not re.search("all-(gather|to-all)", compiled.as_text())


@pytest.mark.jax_version
@pytest.mark.parametrize(
    "specs", [[P("data"), P(), P(), P()], [P(None, "data"), P(), P(None, "data"), P()]]
)
def test_other_layouts_on_an_explicit_mesh(specs):
    mesh = jax.make_mesh((4,), ("data",), (AxisType.Explicit,), devices=four_devices())
    with jax.set_mesh(mesh):
        batch = jax.device_put(list(BATCH), [NamedSharding(mesh, spec) for spec in specs])
        assert_right(*jax.jit(with_gradient(loss))(*batch))


@pytest.mark.jax_version
@pytest.mark.parametrize("backend", ["native", "jax"])
def test_export_with_symbolic_shapes(backend):
    shapes = jax.export.symbolic_args_specs(tuple(BATCH), ("b, t, 7", "b, u", "b, t", "b, u"))
    targets = ("find_clips", "loss_forward", "loss_backward")
    checks = [jax.export.DisabledSafetyCheck.custom_call(f"jax_ctc_cpu_{x}") for x in targets]
    total = jax.value_and_grad(lambda *batch: loss(*batch, backend=backend).sum())
    exported = jax.export.export(jax.jit(total), disabled_checks=checks)(*shapes)
    value, gradient = jax.export.deserialize(exported.serialize()).call(*BATCH)
    np.testing.assert_allclose(value, LOSSES.sum(where=np.isfinite(LOSSES)), rtol=1e-6)
    np.testing.assert_allclose(gradient, packing.loss_and_gradient(BATCH, 3)[1], atol=4e-6)
