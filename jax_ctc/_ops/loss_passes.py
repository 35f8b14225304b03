"""The loss's forward and backward calls as JAX primitives, and their own derivatives.

There are two ways to divide the work. In each, `forward(*inputs)` gives the losses and then what
it saves, and `backward(*inputs, *saved, cotangents)` gives the gradient.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import max_dim
from jax.interpreters import ad

from jax_ctc._plain.batch import FrameStats, real_dtype
from jax_ctc._plain.loss import LossOptions
from jax_ctc._xla import (
    CLIP,
    COMPOSED,
    KERNEL,
    PLAIN,
    ROW,
    Operands,
    Operation,
    Result,
    Signature,
    declared_buffers,
)

PLATFORMS = {"cpu": KERNEL, "cuda": KERNEL, "other": PLAIN}
_ONLY_ON_A_CPU = {"cpu": KERNEL, "cuda": COMPOSED, "other": COMPOSED}


class SeparatePasses:
    """The forward call saves statistics and checkpoints. The backward call writes the gradient.

    Args:
        signature: That of the loss alone.
        plain: The module that has it in plain JAX.
    """

    def __init__(self, signature: Signature, plain: ModuleType) -> None:
        self._signature, self._plain = signature, plain
        self._row = signature.operands["labels"]
        saved = {
            "losses": self._row,
            "frame_stats": CLIP,
            "checkpoints": self._row,
            "label_logits": self._row,
        }
        inputs_and_saved = {**signature.operands, **saved}
        changed = functools.partial(dataclasses.replace, signature)

        self.forward = Operation(
            "loss_forward",
            changed(results=self._saved),
            platforms=PLATFORMS,
            plain=self._plain_forward,
        )
        self.backward = Operation(
            "loss_backward",
            changed(
                operands=inputs_and_saved | {"cotangents": self._row},
                results=_gradient,
                sums_rows=True,
            ),
            platforms=PLATFORMS,
            plain=self._plain_backward,
        )
        # The losses' derivative along a direction. It is a primitive so that its transpose is
        # `backward`, which alone can keep a masked row's NaN out of the gradient.
        self._tangent = Operation(
            "loss_tangent",
            changed(operands=inputs_and_saved | {"direction": CLIP}),
            platforms=dict.fromkeys(PLATFORMS, PLAIN),
            plain=self._plain_tangent,
        )

        ad.primitive_jvps[self.forward.primitive] = self._forward_jvp
        ad.primitive_jvps[self.backward.primitive] = functools.partial(
            _plain_jvp, self.backward, functools.partial(self._plain_backward, recompute=True)
        )
        ad.primitive_jvps[self._tangent.primitive] = functools.partial(
            _plain_jvp, self._tangent, self._plain_tangent
        )
        ad.primitive_transposes[self._tangent.primitive] = self._tangent_transpose

    def posteriors(self, *inputs: Array, options: LossOptions, backend: str) -> Array:
        saved = self.forward(*inputs, options=options, backend=backend)
        options, cotangents = _for_posteriors(options, jnp.ones_like(saved[0]))
        return self.backward(*inputs, *saved, cotangents, options=options, backend=backend)[0]

    def _saved(self, options: LossOptions, clip: Operands) -> list[Result]:
        stats, *of_rows = declared_buffers("loss_saved", options, clip)
        checkpoints, label_logits = (x._replace(kind=self._row) for x in of_rows)
        if options.saves_occupancy:
            words = self._occupancy_words(*vars(clip).values())
            label_logits = label_logits._replace(shape=(max_dim(words, 1),))
        return [*self._signature.results(options, clip), stats, checkpoints, label_logits]

    def _occupancy_words(self, *inputs: Any) -> int:
        """Plain JAX keeps its occupancy in place of the label logits, which are never larger."""
        frames_and_pairs = self._plain.occupancy_shape(*inputs)[-2:]
        return math.prod(frames_and_pairs) * (real_dtype(inputs[0].dtype).itemsize // 4)

    def _plain_forward(self, options: LossOptions, *inputs: Any) -> list[Array]:
        """Fills the kernels' buffers with its own values. XLA drops the zeros, which go unread."""
        losses, saved = self._plain.forward(options, *inputs)
        clip = Operands(**dict(zip(self._signature.operands, inputs, strict=True)))
        stats, checkpoints, occupancy = (
            jnp.zeros(losses.shape + x.shape if x.kind is ROW else x.shape, x.dtype)
            for x in self._saved(options, clip)[1:]
        )
        if clip.logits.shape[0] != 0:
            stats = jnp.concatenate(saved.stats).view(stats.dtype)
        if occupancy.shape[-1] == self._occupancy_words(*inputs):
            occupancy = jax.lax.collapse(saved.occupancy, -2).view(occupancy.dtype)
        return [losses, stats, checkpoints, occupancy]

    def _plain_backward(
        self, options: LossOptions, *operands: Any, recompute: bool = False
    ) -> list[Array]:
        *inputs, losses, stats, _, occupancy, cotangents = operands
        gradient = functools.partial(self._plain.gradient, options, *inputs, losses, cotangents)
        if recompute or inputs[0].shape[0] == 0:
            return [gradient()]
        saved_stats, by_pair = FrameStats(*jnp.split(stats.view(losses.dtype), 2)), None
        if occupancy.shape[-1] == self._occupancy_words(*inputs):
            by_pair = occupancy.view(losses.dtype).reshape(self._plain.occupancy_shape(*inputs))
        return [gradient(saved_stats=saved_stats, saved_occupancy=by_pair)]

    def _plain_tangent(self, options: LossOptions, *operands: Any) -> list[Array]:
        *inputs, losses, _, _, _, direction = operands
        return [self._plain.tangents(options, *inputs, losses, direction)]

    def _forward_jvp(self, inputs: Any, directions: Any, **params: Any) -> Any:
        saved = self.forward(*inputs, **params)
        change = self._tangent(*inputs, *saved, ad.instantiate_zeros(directions[0]), **params)
        return saved, change + _no_changes(saved[1:])

    def _tangent_transpose(self, cotangents: Any, *operands: Any, **params: Any) -> list[Any]:
        *saved, _ = operands
        gradient = self.backward(*saved, ad.instantiate_zeros(cotangents[0]), **params)
        return [None] * len(saved) + gradient


class FusedPasses:
    """The forward call makes both passes, and saves the gradient for a cotangent of 1.

    Only a CPU has this kernel, and each clip must have one row. The backward call only scales. For
    16-bit logits the saved gradient is float32, so that it is rounded once, after scaling.
    """

    def __init__(self, signature: Signature, plain: ModuleType, separate: SeparatePasses) -> None:
        self._signature, self._plain, self._separate = signature, plain, separate
        row = signature.operands["labels"]
        saved = {"losses": row, "frame_stats": CLIP, "unit_gradient": CLIP}
        changed = functools.partial(dataclasses.replace, signature, sums_rows=True)

        self.forward = Operation(
            "loss_forward",
            changed(results=self._saved),
            platforms=_ONLY_ON_A_CPU,
            composed=self._forward_elsewhere,
        )
        self.backward = Operation(
            "loss_backward",
            changed(
                operands={**signature.operands, **saved, "cotangents": row},
                results=_scaled_gradient,
                like_logits=["unit_gradient"],
            ),
            platforms=_ONLY_ON_A_CPU,
            composed=self._backward_elsewhere,
        )
        ad.primitive_jvps[self.forward.primitive] = self._forward_jvp
        ad.primitive_jvps[self.backward.primitive] = functools.partial(
            _plain_jvp, self.backward, self._recomputed_gradient
        )

    def posteriors(self, *inputs: Array, options: LossOptions, backend: str) -> Array:
        options = options._replace(gives_posteriors=True)
        saved = self.forward(*inputs, options=options, backend=backend)
        return self.backward(
            *inputs, *saved, jnp.ones_like(saved[0]), options=options, backend=backend
        )[0]

    def _saved(self, options: LossOptions, clip: Operands) -> list[Result]:
        (losses,) = self._signature.results(options, clip)
        stats, *_ = declared_buffers("loss_saved", options, clip)
        (gradient,) = _gradient(options, clip)
        return [losses, stats, gradient._replace(dtype=losses.dtype)]

    def _forward_elsewhere(
        self, logits: Array, *rest: Array, options: LossOptions, backend: str
    ) -> list[Array]:
        """Gives zeros for the gradient. Nothing reads them, so XLA drops them."""
        separate = options._replace(saves_gradient=False)
        losses, stats, *_ = self._separate.forward(logits, *rest, options=separate, backend=backend)
        return [losses, stats, jnp.zeros_like(logits, losses.dtype)]

    def _backward_elsewhere(
        self, *operands: Array, options: LossOptions, backend: str
    ) -> list[Array]:
        """Repeats the forward call. Within one program, XLA merges that with the first."""
        *inputs, _, _, _, cotangents = operands
        options = options._replace(saves_gradient=False)
        saved = self._separate.forward(*inputs, options=options, backend=backend)
        if options.gives_posteriors:
            options, cotangents = _for_posteriors(options, cotangents)
        return self._separate.backward(
            *inputs, *saved, cotangents, options=options, backend=backend
        )

    def _forward_jvp(
        self, inputs: Any, directions: Any, *, options: LossOptions, backend: str
    ) -> Any:
        def losses(logits: Array) -> Array:
            separate = options._replace(saves_gradient=False)
            return self._separate.forward(logits, *inputs[1:], options=separate, backend=backend)[0]

        _, change = jax.jvp(losses, (inputs[0],), (ad.instantiate_zeros(directions[0]),))
        saved = self.forward(*inputs, options=options, backend=backend)
        return saved, [change, *_no_changes(saved[1:])]

    def _recomputed_gradient(self, options: LossOptions, *operands: Any) -> list[Array]:
        *inputs, losses, _, _, cotangents = operands
        if options.gives_posteriors:
            options, cotangents = _for_posteriors(options, cotangents)
        return [self._plain.gradient(options, *inputs, losses, cotangents)]


def _for_posteriors(options: LossOptions, cotangents: Array) -> tuple[LossOptions, Array]:
    """Without its softmax term, the gradient is minus the posteriors."""
    return options._replace(normalize=False), -cotangents


def _no_changes(saved: list[Array]) -> list[Any]:
    return [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in saved]


def _gradient(_: LossOptions, clip: Operands) -> list[Result]:
    return [Result(CLIP, clip.logits.shape, clip.logits.dtype, like_logits=True)]


def _scaled_gradient(options: LossOptions, clip: Operands) -> list[Result]:
    (gradient,) = _gradient(options, clip)
    is_same_type = gradient.dtype == clip.unit_gradient.dtype
    return [gradient._replace(reuses="unit_gradient" if is_same_type else None)]


def _plain_jvp(
    operation: Operation, on_clip: Callable[..., Any], operands: Any, directions: Any, **params: Any
) -> Any:
    """Higher derivatives come from plain JAX, through the logits and the last operand.

    `on_clip` must compute everything from the logits, since what was saved has no derivative.
    """
    moving = [i for i in (0, len(operands) - 1) if not isinstance(directions[i], ad.Zero)]

    def function(*moved: Array) -> list[Array]:
        replaced = dict(enumerate(operands)) | dict(zip(moving, moved, strict=True))
        return operation.signature.map_clips(on_clip, *replaced.values(), options=params["options"])

    _, change = jax.jvp(function, [operands[i] for i in moving], [directions[i] for i in moving])
    return operation(*operands, **params), change
