"""The Keras adapter, beside Keras on its JAX backend."""

import os
import pickle
import subprocess
import sys

import compat_forms as forms
import jax
import numpy as np
import oracle
import pytest

from jax_ctc import compat, ctc_loss

pytestmark = [pytest.mark.floors, pytest.mark.usefixtures("default_promotion")]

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


def test_minus_one_is_padding():
    losses = compat.keras.ctc(np.float32(forms.padded_with(-1, LABELS, COUNTS)), LOGITS)
    np.testing.assert_array_equal(losses, compat.keras.ctc(TARGETS, LOGITS))


def dense_model(keras, *first_layers, policy="float32"):
    """Its logits start as its inputs."""
    layer = keras.layers.Dense(4, kernel_initializer="identity", dtype=policy)
    return keras.Sequential([keras.Input((None, 4)), *first_layers, layer])


@pytest.mark.slow
def test_an_impossible_row_leaves_the_validation_loss_falling(keras):
    held_out = np.pad(TARGETS, [(0, 0), (0, 4)])
    held_out[0] = 1  # Seven equal labels need thirteen frames.

    def validation_losses(loss):
        model = dense_model(keras)
        model.compile(keras.optimizers.SGD(0.1), loss)
        run = model.fit(LOGITS, TARGETS, 8, 3, validation_data=(LOGITS, held_out), verbose=0)
        return run.history["val_loss"]

    ours = validation_losses(compat.keras.CTC())
    np.testing.assert_allclose(ours, validation_losses(keras.losses.CTC()), rtol=1e-3)
    assert ours[0] > ours[1] > ours[2]


def masked_batch(frames):
    """Frames of zeros, which `Masking` masks, at the end of some rows and inside others."""
    inputs = LOGITS[:, :frames].copy()
    inputs[:4, -2:] = inputs[2:6, 1] = 0
    kept = inputs.any(-1)
    moved = np.take_along_axis(inputs, np.argsort(~kept, stable=True)[..., None], 1)
    return inputs, oracle.loss_and_gradient(moved, LABELS, kept.sum(-1), COUNTS, 0)[0]


@pytest.mark.slow
@pytest.mark.parametrize(("policy", "frames"), [("float32", 8), ("mixed_bfloat16", 12)])
def test_fit_skips_masked_frames(keras, policy, frames):
    inputs, losses = masked_batch(frames)
    # Both layers have the policy, since Keras 3.13 loses the mask of an input that a layer casts.
    model = dense_model(keras, keras.layers.Masking(dtype=policy), policy=policy)
    model.compile(keras.optimizers.SGD(0.1), compat.keras.CTC())
    weights = np.linspace(0.5, 1.5, 8)
    first, second = model.fit(inputs, TARGETS, 8, 2, 0, sample_weight=weights).history["loss"]
    tolerance = 1e-5 if policy == "float32" else 1e-2
    np.testing.assert_allclose(first, np.mean(losses * weights), rtol=tolerance)
    assert second < first


def test_the_function_skips_masked_frames(keras):
    inputs, losses = masked_batch(12)
    masking = keras.layers.Masking()
    np.testing.assert_allclose(compat.keras.ctc(TARGETS, masking(inputs)), losses, rtol=1e-5)
    with pytest.raises(ValueError, match=r"as many rows as frames.*`CTC\(\)`"):
        compat.keras.ctc(TARGETS, masking(inputs[:, :8]))


def test_symbolic_tensors_make_a_model_that_survives_saving(keras, tmp_path):
    ours = compat.keras
    inputs, masked_losses = masked_batch(12)
    batch = TARGETS, inputs, COUNTS, FRAMES

    def results(targets, logits, counts, frames):
        return [
            ours.ctc(targets, keras.layers.Masking()(logits)),
            ours.CTC(None)(targets, keras.layers.Masking()(logits)),
            ours.ctc_loss(targets, logits, counts, output_length=frames),
            ours.ctc_batch_cost(targets - 1, keras.ops.softmax(logits), frames, counts),
            *ours.ctc_decode(logits, frames, "beam_search", beam_width=4, top_paths=2),
            ours.backend.ctc_decode(keras.ops.softmax(logits), frames)[0][0],
        ]

    symbols = [keras.Input(shape) for shape in [(None,), (None, 4), (), ()]]
    outputs = results(*symbols)
    shapes = [(None,)] * 3 + [(None, 1), (2, None, None), (None, 2), (None, None)]
    assert [output.shape for output in outputs] == shapes
    keras.Model(symbols, outputs).save(path := tmp_path / "model.keras")
    found = keras.models.load_model(path).predict_on_batch(list(batch))
    np.testing.assert_allclose(found[0], masked_losses, rtol=1e-5)
    for result, expected in zip(found, results(*batch), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-5)


@pytest.mark.slow
def test_another_program_loads_a_model_compiled_with_the_function(keras, tmp_path):
    model = dense_model(keras)
    model.compile("sgd", compat.keras.ctc)
    model.save(path := tmp_path / "model.keras")
    program = (
        "from jax_ctc.compat.keras import ctc; import keras; "
        f"assert keras.models.load_model({str(path)!r}).loss is ctc"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_functions_do_not_import_keras_before_its_backend_is_chosen(monkeypatch):
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    program = "import sys; from jax_ctc.compat.keras import ctc; assert 'keras' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("padding", [-1, 3, 99])
def test_ctc_batch_cost(padding):
    probabilities = np.float32(np.exp(oracle.log_softmax(LOGITS)))
    probabilities[0, :, LABELS[0, 0] - 1] = 0
    logits = np.log(np.float64(probabilities) + 1e-7)
    expected = oracle.loss_and_gradient(logits, LABELS - 1, FRAMES, COUNTS, 3)[0][:, None]
    labels = np.float32(forms.padded_with(padding, LABELS - 1, COUNTS))
    for cost in compat.keras.ctc_batch_cost, jax.jit(compat.keras.ctc_batch_cost):
        for counts in COUNTS, np.full((8, 1), 3):
            losses = cost(labels, probabilities, FRAMES[:, None], counts)
            np.testing.assert_allclose(losses, expected, rtol=1e-5)


def test_ctc_batch_cost_of_bad_and_impossible_rows():
    labels, counts = np.int32([[0, 0], [99, 0], [0, 1]]), np.int32([2, 2, 3])
    uniform, frames = np.full((3, 2, 3), 1 / 3, np.float32), np.int32([2, 2, 2])
    losses = jax.jit(compat.keras.ctc_batch_cost)(labels, uniform, frames, counts)
    np.testing.assert_array_equal(losses, [[1e5], [np.nan], [np.nan]])
    with pytest.raises(ValueError, match="holds 99 in row 1 at position 0"):
        compat.keras.ctc_batch_cost(labels, uniform, frames, frames)


@pytest.mark.parametrize("padding", [np.nan, -1, -1e-7])
def test_padded_probabilities_have_a_zero_gradient(padding):
    @jax.grad
    def gradient(probabilities):
        return compat.keras.ctc_batch_cost(LABELS - 1, probabilities, FRAMES, COUNTS).sum()

    probabilities = np.float32(np.exp(oracle.log_softmax(LOGITS)))
    expected = gradient(probabilities)
    is_padding = np.arange(12) >= FRAMES[:, None]
    probabilities[is_padding] = padding
    assert is_padding.any()
    assert not expected[is_padding].any()
    np.testing.assert_array_equal(gradient(probabilities), expected)


def test_logits_are_not_taken_for_probabilities():
    with pytest.raises(ValueError, match="in row 0, but must hold probabilities"):
        compat.keras.ctc_batch_cost(LABELS - 1, LOGITS, FRAMES, COUNTS)
    with pytest.raises(ValueError, match="in row 0, but must hold probabilities"):
        compat.keras.backend.ctc_decode(LOGITS, FRAMES)


def test_decoding_probabilities():
    """The best path is two blanks, but the three paths of label 0 outweigh it."""
    probabilities = np.float32([[[0.4, 0, 0.6]] * 2])
    (labels,), scores = compat.keras.backend.ctc_decode(probabilities, [2.0])
    assert labels.tolist() == [[-1, -1]]
    np.testing.assert_allclose(scores, -np.log([[0.36]]), rtol=1e-5)
    paths, scores = compat.keras.backend.ctc_decode(probabilities, [2], False, top_paths=2)
    assert [path.tolist() for path in paths] == [[[0, -1]], [[-1, -1]]]
    np.testing.assert_allclose(scores, np.log([[0.64, 0.36]]), rtol=1e-5)


@pytest.mark.slow
def test_a_softmax_head_learns_through_the_layer(keras, tmp_path):
    """As Keras's text recognisers do: labels are an input, padded with 99."""
    words = forms.padded_with(99, LABELS - 1, COUNTS)
    path = np.full((8, 6), 3)
    path[:, ::2] = np.minimum(words, 3)
    images = np.eye(4, dtype=np.float32)[path]

    image, labels = keras.Input((6, 4)), keras.Input((None,))
    head = keras.layers.Dense(4, "softmax", kernel_initializer="zeros")(image)
    model = keras.Model([image, labels], compat.keras.CTCLayer(name="ctc")(labels, head))
    model.compile(keras.optimizers.Adam(0.3))
    losses = model.fit([images, words], epochs=30, verbose=0).history["loss"]
    untrained = ctc_loss(0 * images, LABELS - 1, None, COUNTS, blank_id=3)
    np.testing.assert_allclose(losses[0], untrained.sum(), rtol=1e-5)
    (read,), _ = compat.keras.backend.ctc_decode(keras.Model(image, head)(images), np.full(8, 6))
    np.testing.assert_array_equal(read[:, :3], forms.padded_with(-1, LABELS - 1, COUNTS))

    model.save(path := tmp_path / "model.keras")
    assert type(keras.models.load_model(path).get_layer("ctc")) is compat.keras.CTCLayer


def test_the_layer_skips_masked_frames(keras):
    inputs, losses = masked_batch(12)
    blank_last = np.roll(np.exp(oracle.log_softmax(inputs)), -1, -1) * inputs.any(-1)[..., None]
    layer = compat.keras.CTCLayer()
    layer(TARGETS - 1, keras.layers.Masking()(blank_last))
    np.testing.assert_allclose(layer.losses[0][:, 0], losses, rtol=1e-4)
