"""The Keras adapter, beside Keras on its JAX backend."""

import os
import pickle

import compat_forms as forms
import jax
import numpy as np
import oracle
import pytest

from jax_ctc import compat

pytestmark = pytest.mark.usefixtures("default_promotion")

LOGITS, LABELS, FRAMES, COUNTS = oracle.random_batch(0, 8, 12, 3, 4)
TARGETS = np.float32(forms.padded_with(0, LABELS, COUNTS))


@pytest.fixture
def keras():
    os.environ.setdefault("KERAS_BACKEND", "jax")
    keras = pytest.importorskip("keras")
    if keras.backend.backend() != "jax":
        pytest.skip("Keras is not on its JAX backend")
    return keras


def test_ctc_loss(keras):
    def with_gradient(loss):
        def total(logits):
            return loss(LABELS - 1, logits, COUNTS, np.float32(FRAMES), 3).sum()

        return jax.jit(jax.value_and_grad(total))(LOGITS)

    results = map(with_gradient, (compat.keras.ctc_loss, keras.ops.ctc_loss))
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"merge_repeated": False, "mask_index": None},
        {"strategy": "beam_search", "beam_width": 64, "top_paths": 3, "mask_index": 1},
    ],
)
def test_ctc_decode(keras, options):
    arguments = LOGITS[:3, :4, :3], np.int32([4, 3, 2])  # So few that the beam prunes nothing.
    labels, scores = jax.jit(lambda *x: keras.ops.ctc_decode(*x, **options))(*arguments)
    ours = compat.keras.ctc_decode(*arguments, **options)
    np.testing.assert_array_equal(ours[0], labels, strict=True)
    np.testing.assert_allclose(ours[1], scores, rtol=1e-5, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_fit_follows_keras_and_survives_saving(keras, tmp_path, policy):
    def fit(loss):
        layer = keras.layers.Dense(4, kernel_initializer="zeros", dtype=policy)
        model = keras.Sequential([keras.Input((None, 4)), layer])
        model.compile(keras.optimizers.SGD(0.1), loss)
        weights = np.linspace(0.5, 1.5, 8)
        history = model.fit(LOGITS, TARGETS, 4, 5, verbose=0, shuffle=False, sample_weight=weights)
        return model, history.history["loss"]

    (model, ours), (_, theirs) = fit(compat.keras.CTC()), fit(keras.losses.CTC())
    np.testing.assert_allclose(ours, theirs, rtol=1e-5 if policy == "float32" else 1e-2)
    assert ours[-1] < 0.9 * ours[0]

    model.save(path := tmp_path / "model.keras")
    assert type(keras.models.load_model(path).loss) is compat.keras.CTC


@pytest.mark.parametrize("reduction", [None, "sum", "mean_with_sample_weight"])
def test_loss_class_reduces_as_keras_does(keras, reduction):
    ours = pickle.loads(pickle.dumps(compat.keras.CTC(reduction)))
    batch = TARGETS, LOGITS, np.linspace(0, 3, 8)
    theirs = keras.losses.CTC(reduction)
    assert ours.get_config() == theirs.get_config()
    np.testing.assert_allclose(jax.jit(ours)(*batch), jax.jit(theirs)(*batch), rtol=1e-5)


def test_loss_class_needs_the_jax_backend(keras, monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "torch")
    with pytest.raises(RuntimeError, match="KERAS_BACKEND=jax"):
        compat.keras.CTC()


@pytest.mark.parametrize(("row", "message"), [([1, 0, 2], "the blank"), ([1, 1.5, 0], "whole")])
def test_bad_targets(row, message):
    targets = np.float32([[1, 2, 0], row])
    with pytest.raises(ValueError, match=message):
        compat.keras.ctc(targets, LOGITS[:2])
    assert np.isnan(jax.jit(compat.keras.ctc)(targets, LOGITS[:2])).tolist() == [False, True]
