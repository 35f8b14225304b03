"""Bad arguments are refused with their name and the likely cause."""

import contextlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify

from jax_ctc import ctc_loss, debug_checks

GOOD = {
    "logits": np.zeros((2, 7, 5), np.float32),
    "labels": np.array([[1, 2, 3], [4, 1, 2]]),
    "logit_lengths": np.array([7, 6]),
    "label_lengths": np.array([3, 3]),
}


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"logits": np.zeros(5)}, ValueError, r"`logits` must have shape \[..., T, V\]"),
        ({"logits": GOOD["labels"]}, TypeError, "`logits` must be float16.*right order"),
        ({"logits": np.zeros((2, 7, 0))}, ValueError, "0 classes"),
        ({"logits": np.zeros((7, 2, 5))}, ValueError, "time-major"),
        ({"logits": np.zeros((7, 2, 5)), "logit_lengths": None}, ValueError, "time-major"),
        ({"labels": np.ones((2, 3))}, TypeError, "`labels` must hold integers"),
        ({"labels": np.ones(6, int)}, ValueError, "concatenated labels"),
        ({"labels": np.ones((2, 4, 3), int)}, ValueError, r"n-best list, pass `logits\[:, None\]`"),
        ({"labels": np.ones((1, 3), int)}, ValueError, "Only `logits` may broadcast"),
        ({"labels": [[1, 2], [3]]}, ValueError, "`labels` is ragged"),
        ({"logit_lengths": np.zeros((2, 7))}, TypeError, "`logit_lengths` looks like a mask"),
        ({"label_lengths": np.ones((2, 3), bool)}, TypeError, "`label_lengths` looks like a mask"),
        (
            {"logit_lengths": np.array([[7], [6]])},
            ValueError,
            r"`logit_lengths` has shape \[2, 1\]",
        ),
        ({"label_lengths": 3}, ValueError, "one length for each row of `labels`"),
        ({"logit_lengths": np.array([7.0, 6.0])}, TypeError, "must hold integers"),
        ({"blank_id": 5}, ValueError, "`blank_id` is 5, but there are 5 classes; use 0 to 4"),
        ({"blank_id": -6}, ValueError, "`blank_id` is -6"),
        ({"blank_id": 1.0}, TypeError, "`blank_id` must be an integer"),
        ({"normalize": "no"}, TypeError, "`normalize` must be True or False"),
        ({"backend": "cuda"}, ValueError, "`backend` is 'cuda'"),
    ],
)
def test_shapes_dtypes_and_options(change, error, message):
    with pytest.raises(error, match=message):
        jax.eval_shape(lambda: ctc_loss(**GOOD | change))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"labels": [[1, 2, 3], [4, 5, 2]]},
            "holds 5 in row 1 at position 1, but classes run from",
        ),
        ({"labels": [[1, -1, 3], [4, 1, 2]], "label_lengths": None}, "holds -1 in row 0 at posi"),
        ({"labels": [[1, 2, 0], [4, 1, 2]], "label_lengths": None}, "blank, pass `label_lengths`"),
        ({"logit_lengths": [7, 8]}, "`logit_lengths` is 8 in row 1, but must be between 0 and 7"),
        ({"label_lengths": [-2, 3]}, "`label_lengths` is -2 in row 0"),
    ],
)
def test_values_are_refused_when_concrete_and_under_checkify(change, message):
    arguments = {k: jnp.asarray(v) for k, v in (GOOD | change).items() if v is not None}
    with pytest.raises(ValueError, match=re.escape(message)) as concrete:
        ctc_loss(**arguments)

    def step(arguments):
        return jax.grad(lambda x: ctc_loss(**arguments | {"logits": x}).sum())(arguments["logits"])

    for checked in (
        jax.jit(checkify.checkify(step)),
        checkify.checkify(jax.jit(lambda a: step(a))),
    ):
        with debug_checks():
            error, _ = checked(arguments)
        assert error.get().startswith(str(concrete.value))


@debug_checks()
def test_checkify_passes_good_rows():
    error, losses = checkify.checkify(jax.jit(ctc_loss))(**GOOD)
    assert error.get() is None
    np.testing.assert_array_equal(losses, ctc_loss(**GOOD))


def test_rows_are_named_by_all_their_batch_axes():
    with pytest.raises(ValueError, match=r"holds 9 in row \(1, 0\) at position 2"):
        ctc_loss(GOOD["logits"][:, None], [[[1, 2, 3]], [[1, 2, 9]]])


@pytest.mark.parametrize("order", [(True, False, True), (False, True, False)])
def test_what_is_checked_does_not_depend_on_what_ran_before(order):
    loss = jax.jit(lambda arguments: ctc_loss(**arguments))
    checked = jax.jit(checkify.checkify(loss))
    bad = GOOD | {"logit_lengths": np.array([7, 8])}
    for is_on in order:
        with debug_checks() if is_on else contextlib.nullcontext():
            assert np.isnan(loss(bad)).tolist() == [False, True]
            assert (checked(bad)[0].get() is not None) == is_on
            # An effect would slow every call of the user's jitted step.
            assert bool(jax.make_jaxpr(loss)(bad).effects) == is_on


@pytest.mark.parametrize("text", ["the", ["the", "cat"], [["t", "h", "e"]]])
def test_text_in_place_of_labels_is_named(text):
    with pytest.raises(TypeError, match=r"`labels` holds text.*vocabulary\.encode"):
        ctc_loss(np.zeros((9, 4), np.float32), text)
