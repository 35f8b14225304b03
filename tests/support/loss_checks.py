"""Runs the loss, and holds it to the documented bounds."""

import functools

import jax
import numpy as np
import oracle

from jax_ctc import ctc_loss

LONG_FRAMES = 81  # From here on, the CPU's vectors run along a row's labels and not across clips.
# Calls that differ only in which of these they spell out then share a compiled program.
DEFAULTS = {"backend": "auto", "blank_id": 0, "normalize": True, "merge_repeated": True}


@functools.cache
def _compiled(**options):
    @jax.jit
    def run(cotangents, scale, logits, *rest):
        logits = logits if scale is None else logits * scale
        losses, pull_back = jax.vjp(lambda x: ctc_loss(x, *rest, **options), logits)
        return losses, pull_back(cotangents.astype(losses.dtype))[0]

    return run


def loss_and_gradient(*batch, cotangents=1.0, scale=None, **options):
    """Under `jit`, so that labels and lengths are traced. It first scales the logits, if asked."""
    rows = np.broadcast_shapes(np.shape(batch[0])[:-2], np.shape(batch[1])[:-1])
    cotangents = np.broadcast_to(np.float64(cotangents), rows)
    return tuple(map(np.asarray, _compiled(**DEFAULTS | options)(cotangents, scale, *batch)))


def paddings(batch, backend):
    """The batch as it is. If its clips are short, also padded to reach the CPU's other kernel."""
    logits, *rest = batch
    if backend == "native" and logits.shape[1] < LONG_FRAMES:
        yield np.pad(logits, [(0, 0), (0, LONG_FRAMES - logits.shape[1]), (0, 0)]), *rest
    yield batch


def assert_accurate(batch, backend, gradient_bound=None, scale=None, **options):
    scaled = batch if scale is None else (batch[0] * scale, *batch[1:])
    expected_losses, expected_gradient = oracle.loss_and_gradient(*scaled, **options)
    for padded in paddings(batch, backend):
        losses, gradient = loss_and_gradient(*padded, backend=backend, scale=scale, **options)
        for row, frames in enumerate(batch[2]):
            np.testing.assert_allclose(
                losses[row], expected_losses[row], rtol=1e-6, atol=5e-7 * frames
            )
            bound = gradient_bound or 1e-5 + 1e-7 * frames
            np.testing.assert_allclose(
                gradient[row, :frames], expected_gradient[row, :frames], rtol=0, atol=bound
            )
            assert not gradient[row, frames:].any()
    return losses, gradient


def custom_calls(function, *args):
    """The compiled program's text, and the names of the kernels that it calls."""
    text = jax.jit(function).lower(*args).compile().as_text()
    targets = [part.split('"')[0] for part in text.split('custom_call_target="jax_ctc_')[1:]]
    return text, sorted(target.split("_", 1)[1] for target in targets)
