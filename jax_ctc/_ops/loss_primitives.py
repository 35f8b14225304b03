"""The loss as a JAX primitive, and which calls take its place under differentiation.

Padded and packed batches each have a set of these, which call the same handlers.
"""

import dataclasses
import functools
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import jax
from jax import Array
from jax.interpreters import ad

from jax_ctc._ops.loss_passes import PLATFORMS, FusedPasses, SeparatePasses
from jax_ctc._plain import loss as plain_loss
from jax_ctc._plain import packed_loss as plain_packed_loss
from jax_ctc._plain.batch import real_dtype
from jax_ctc._plain.loss import LossOptions
from jax_ctc._xla import (
    CLIP,
    ROW,
    Operands,
    Operation,
    Result,
    Signature,
    default_kernels_are_for_cpu,
    default_platform_has_kernels,
)

INPUTS = {"logits": CLIP, "logit_lengths": CLIP, "labels": ROW, "label_lengths": ROW}
_MOST_FUSED_CLASSES = 256  # As in cpu/loss/loss.h.


class LossPrimitives:
    """The operations for one kind of batch.

    Args:
        signature: That of the loss alone.
        plain: The module that has it in plain JAX.
    """

    def __init__(self, signature: Signature, plain: ModuleType) -> None:
        self.loss = Operation(
            "loss", signature, platforms=PLATFORMS, plain=lambda *args: [plain.forward(*args)[0]]
        )
        self._separate = SeparatePasses(signature, plain)
        # A forward call that saves any of the gradient needs one row to a clip, also under `vmap`.
        self._by_columns = SeparatePasses(dataclasses.replace(signature, sums_rows=True), plain)
        self._fused = FusedPasses(signature, plain, self._separate)
        ad.primitive_jvps[self.loss.primitive] = self._loss_jvp

    def passes(self, options: LossOptions) -> SeparatePasses | FusedPasses:
        if options.saves_gradient:
            return self._fused
        return self._by_columns if options.saves_columns else self._separate

    def posteriors(self, *inputs: Array, options: LossOptions, backend: str) -> Array:
        # Saved columns would be those of the gradient, and the posteriors need others.
        options = _options_for_gradient(options, backend, inputs)._replace(saves_columns=False)
        return self.passes(options).posteriors(*inputs, options=options, backend=backend)

    def _loss_jvp(self, inputs: Any, directions: Any, *, options: LossOptions, backend: str) -> Any:
        """Enters the `custom_vjp` only now, after any inner `vmap` has been folded into the rows.

        A `custom_vjp` that is mapped over labels would build each row's gradient and then sum them.
        """
        options = _options_for_gradient(options, backend, inputs)

        def differentiable(logits: Array) -> list[Array]:
            if backend == "jax":
                return self._separate.forward(
                    logits, *inputs[1:], options=options, backend=backend
                )[:1]
            return [_native_loss(self, options, backend, logits, inputs[1:])]

        return jax.jvp(differentiable, (inputs[0],), (ad.instantiate_zeros(directions[0]),))


def _options_for_gradient(
    options: LossOptions, backend: str, inputs: Sequence[Array]
) -> LossOptions:
    """Chooses what the forward call saves, to suit the kernels that are likely to run.

    Shapes are fixed before the platform is known. A wrong guess costs only time. The kernels leave
    plain JAX's room unused, and plain JAX without it sweeps forward a second time. Other devices
    than a CPU run separate passes in place of fused ones.
    """
    if backend == "jax" or (backend == "auto" and not default_platform_has_kernels()):
        return options._replace(saves_occupancy=True)
    logits, logit_lengths, _, label_lengths, *_ = inputs
    # Rows that share a clip add to one gradient, so they need their cotangents first.
    if not default_kernels_are_for_cpu() or logit_lengths.shape != label_lengths.shape:
        return options
    fuses = _should_fuse(logits)
    return options._replace(saves_gradient=fuses, saves_columns=not fuses)


def _should_fuse(logits: Array) -> bool:
    """Whether a CPU should write the whole gradient in the forward call.

    That saves a second set of exponentials, and costs one more trip through the gradient's memory,
    which with many classes is no cheaper. The number of clips plays no part, since the choice
    changes the gradient's last bits.
    """
    classes = logits.shape[-1]
    return not jax.export.is_symbolic_dim(classes) and classes <= _MOST_FUSED_CLASSES


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _native_loss(
    primitives: LossPrimitives, options: LossOptions, backend: str, logits: Array, rest: Any
) -> Array:
    return primitives.loss(logits, *rest, options=options, backend=backend)[0]


def _native_loss_forward(
    primitives: LossPrimitives, options: LossOptions, backend: str, logits: Array, rest: Any
) -> tuple[Array, Any]:
    saved = primitives.passes(options).forward(logits, *rest, options=options, backend=backend)
    return saved[0], (logits, *rest, *saved)


def _native_loss_backward(
    primitives: LossPrimitives, options: LossOptions, backend: str, saved: Any, cotangents: Array
) -> Any:
    passes = primitives.passes(options)
    (gradient,) = passes.backward(*saved, cotangents, options=options, backend=backend)
    return gradient, None


_native_loss.defvjp(_native_loss_forward, _native_loss_backward)


def _loss_of_each_row(_: LossOptions, clip: Operands) -> list[Result]:
    return [Result(ROW, (), real_dtype(clip.logits.dtype))]


def _losses_of_pack(_: LossOptions, pack: Operands) -> list[Result]:
    return [Result(CLIP, pack.logit_lengths.shape, real_dtype(pack.logits.dtype))]


PADDED = LossPrimitives(
    Signature(INPUTS | {"delay_penalties": ROW}, _loss_of_each_row, rows_from="label_lengths"),
    plain_loss,
)
# To batching and sharding, a whole pack is one clip.
PACKED = LossPrimitives(
    Signature(
        dict.fromkeys(plain_packed_loss.Pack._fields, CLIP), _losses_of_pack, clips_from_own_axes=1
    ),
    plain_packed_loss,
)
