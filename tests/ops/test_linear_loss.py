"""linear_ctc_loss against the projection done in float64 and the oracle."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from devices import four_devices
from jax import P
from jax.sharding import AxisType
from jax.test_util import check_grads

from jax_ctc import ctc_loss, linear_ctc_loss


def make_case(classes=50, dtype=np.float32, blank_id=0):
    rng = np.random.default_rng(0)
    features, labels, *lengths = oracle.random_batch(0, 4, 20, 6, 8)
    labels = (blank_id + 1 + labels * 7 % (classes - 1)) % classes
    labels[0, :3] = labels[0, 5]
    layer = 0.5 * rng.standard_normal((8, classes)), rng.standard_normal(classes)
    return [*(x.astype(dtype) for x in (features, *layer)), labels, *lengths]


def expected(features, kernel, bias, *rest, weights=1.0, **options):
    features, kernel, bias = (x.astype(np.float64) for x in (features, kernel, bias))
    losses, slopes = oracle.loss_and_gradient(features @ kernel + bias, *rest, **options)
    slopes *= np.reshape(weights, (-1, 1, 1))
    return losses, slopes @ kernel.T, np.einsum("btd,btv->dv", features, slopes), slopes.sum((0, 1))


def found(*case, weights=1.0, loss=linear_ctc_loss, **options):
    @jax.jit
    def run(*case):
        losses, pull_back = jax.vjp(lambda *layer: loss(*layer, *case[3:], **options), *case[:3])
        return losses, *pull_back(jnp.zeros_like(losses) + jnp.asarray(weights, losses.dtype))

    return run(*case)


def assert_close(actual, wanted, tolerance=3e-6):
    for x, y in zip(actual, wanted, strict=True):
        scale = abs(y[np.isfinite(y)]).max()
        np.testing.assert_allclose(np.asarray(x, np.float64), y, rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize(
    ("classes", "chunk_size", "options"),
    [
        (50, 16, {}),
        (50, 25, {"blank_id": -1, "merge_repeated": False}),
        (50, 1024, {"normalize": False}),
        (3, 2, {}),  # No class is left over.
    ],
)
def test_values_and_gradients(classes, chunk_size, options):
    case = make_case(classes, blank_id=options.get("blank_id", 0))
    assert_close(found(*case, chunk_size=chunk_size, **options), expected(*case, **options))


def test_bfloat16():
    case = make_case(dtype=jnp.bfloat16)
    losses, *gradients = found(*case, chunk_size=16)
    assert [x.dtype for x in (losses, *gradients)] == [jnp.float32] + [jnp.bfloat16] * 3
    assert_close([losses], expected(*case)[:1])
    assert_close(gradients, expected(*case)[1:], tolerance=1e-2)


def test_padding_impossible_rows_and_masked_bad_rows():
    case, weights = make_case(), [1, 0, 2, 0]
    case[4][2], case[2][1] = 1, -np.inf
    wanted = expected(*case, weights=weights)
    case[0][1, 0, 0], case[0][2, 1:], case[3][3, 0] = np.nan, np.nan, 50
    losses, *gradients = found(*case, weights=weights, chunk_size=16)
    np.testing.assert_allclose(losses, [wanted[0][0], np.nan, np.inf, np.nan], rtol=1e-6)
    assert_close(gradients, wanted[1:])


def test_a_confident_model_keeps_its_small_gradients():
    path = np.array([[3, 3, 0, 7, 0, 7]])
    case = 17 * np.eye(8)[path], np.eye(8, 40), np.zeros(40)
    case = (
        *(x.astype(np.float32) for x in case),
        np.array([[3, 7, 7]]),
        np.array([6]),
        np.array([3]),
    )
    assert_close(found(*case, chunk_size=16)[1:], expected(*case)[1:], tolerance=1e-4)


def test_no_bias_no_batch_and_nbest():
    features, kernel, _, labels, *_ = make_case()
    for args in ((features[0], labels[0]), (features[:1], labels), (features, labels[:, :0])):
        unfused = ctc_loss(args[0] @ kernel, args[1])
        np.testing.assert_allclose(linear_ctc_loss(args[0], kernel, None, args[1]), unfused, 2e-6)


def test_second_derivatives(x64):
    case = make_case(12, np.float64)
    loss = jax.jit(lambda *layer: linear_ctc_loss(*layer, *case[3:], chunk_size=5))
    check_grads(loss, case[:3], order=2, modes=["rev"])


@pytest.mark.parametrize("mode", ["automatic", "explicit", "shard_map"])
def test_sharded_batch(mode):
    axis_type = AxisType.Auto if mode == "automatic" else AxisType.Explicit
    mesh = jax.make_mesh((4,), ("data",), (axis_type,), devices=four_devices())
    specs = P("data"), P(), P(), P("data"), P("data"), P("data")
    loss = functools.partial(linear_ctc_loss, chunk_size=16)
    if mode == "shard_map":
        loss = jax.shard_map(loss, in_specs=specs, out_specs=P("data"))
    with jax.set_mesh(mesh):
        results = found(*jax.device_put(tuple(make_case()), specs), loss=loss)
    assert_close(results, expected(*make_case()))
    assert results[1].addressable_shards[0].data.shape == (1, 20, 8)


def test_memory_is_under_a_tenth_of_the_unfused_form():
    floats = [jax.ShapeDtypeStruct(s, np.float32) for s in ((16, 500, 512), (512, 65536), (65536,))]

    def temporary_bytes(loss):
        step = jax.jit(jax.grad(lambda *case: loss(*case).sum(), (0, 1, 2)))
        compiled = step.lower(*floats, np.ones((16, 100), np.int32)).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    unfused = temporary_bytes(lambda x, kernel, bias, labels: ctc_loss(x @ kernel + bias, labels))
    assert temporary_bytes(linear_ctc_loss) < unfused / 10


@pytest.mark.parametrize(
    ("index", "change", "message"),
    [
        (1, np.transpose, "Is it transposed"),
        (2, lambda bias: bias[1:], r"`bias` has shape \[49\]"),
        (3, lambda labels: labels + 50, "classes run from 0 to 49"),
        (0, lambda features: features.swapaxes(0, 1), "time-major.*`features.swapaxes"),
    ],
)
def test_errors(index, change, message):
    case = make_case()
    case[index] = change(case[index])
    with pytest.raises(ValueError, match=message):
        linear_ctc_loss(*case)
