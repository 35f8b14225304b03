"""The loss as JAX primitives, and how each is differentiated.

`loss` gives the value alone. Under differentiation it becomes `forward`, which also saves frame
statistics and checkpoints, and then `backward`, which writes the gradient once, already scaled.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct
from jax.core import max_dim, min_dim
from jax.interpreters import ad

from jax_ctc._plain import loss as plain
from jax_ctc._plain.batch import FrameStats, real_dtype
from jax_ctc._plain.loss import LossOptions
from jax_ctc._xla import CLIP, ROW, Operation, Result

# These size the buffers that the kernels lay out. Handlers check that they suffice.
_CHUNK_FRAMES = 16
_SWEEP_PAIRS = 512
_DIRECT_CLASSES = 256

_INPUTS = (CLIP, CLIP, ROW, ROW)  # logits, logit_lengths, labels, label_lengths
_SAVED = (ROW, CLIP, ROW)  # losses, frame statistics, checkpoints


def _opaque(per: Any, shape: tuple[int, ...], logits: ShapeDtypeStruct) -> Result:
    """Space for reals that only the kernels read. As integers, JAX leaves them alone."""
    words = real_dtype(logits.dtype).itemsize // 4
    return Result(per, (*shape[:-1], shape[-1] * words), jnp.uint32)


def _losses(_: LossOptions, logits: ShapeDtypeStruct, *rest: Any) -> list[Result]:
    return [Result(ROW, (), real_dtype(logits.dtype))]


def _stats(_: LossOptions, logits: ShapeDtypeStruct, *rest: Any) -> list[Result]:
    return [_opaque(CLIP, (logits.shape[0], 2), logits)]


def _saved(options: LossOptions, logits: ShapeDtypeStruct, *rest: Any) -> list[Result]:
    frames, pairs = logits.shape[0], rest[1].shape[-1] + 1
    chunks = (frames + _CHUNK_FRAMES - 1) // _CHUNK_FRAMES
    shape = (frames, pairs) if options.saves_occupancy else (chunks, 4 * max_dim(2 * pairs, 16))
    return [*_losses(options, logits), *_stats(options, logits), _opaque(ROW, shape, logits)]


def _sweep_edges(_: LossOptions, logits: ShapeDtypeStruct, *rest: Any) -> list[Result]:
    """What one tile of pairs hands to the next, in each direction, for rows wider than a block."""
    several_tiles = min_dim(rest[1].shape[-1] // _SWEEP_PAIRS, 1)
    return [_opaque(ROW, (several_tiles * logits.shape[0], 4), logits)]


def _class_slots(_: LossOptions, logits: ShapeDtypeStruct, *rest: Any) -> list[Result]:
    """A numbering of the classes in use, for vocabularies too large to accumulate directly."""
    classes = logits.shape[1]
    many_classes = min_dim(classes // (_DIRECT_CLASSES + 1), 1)
    return [Result(CLIP, (many_classes * (2 * classes + 1),), jnp.int32)]


def _plain_forward(options: LossOptions, *inputs: Any) -> list[Array]:
    losses, saved = plain.forward(options, *inputs)
    if options.saves_occupancy:
        return [
            losses,
            jnp.stack(saved.stats, -1).view(jnp.uint32),
            saved.occupancy.view(jnp.uint32),
        ]
    # The backward pass recomputes, so nothing reads these zeros and XLA drops them.
    _, stats, checkpoints = _saved(options, *inputs)
    shapes = stats.shape, losses.shape + checkpoints.shape
    return [losses, *(jnp.zeros(shape, jnp.uint32) for shape in shapes)]


def _plain_backward(options: LossOptions, *operands: Any) -> list[Array]:
    logits, length, labels, label_lengths, losses, stats, occupancy, cotangents = operands
    saved = None
    if options.saves_occupancy:
        saved = plain.Saved(FrameStats(*stats.view(losses.dtype).T), occupancy.view(losses.dtype))
    rows = labels, label_lengths, losses, cotangents
    return [plain.gradient(options, logits, length, *rows, saved)]


def _plain_tangent(options: LossOptions, *operands: Any) -> list[Array]:
    logits, length, labels, label_lengths, losses, _, _, direction = operands
    return [plain.tangents(options, logits, length, labels, label_lengths, losses, direction)]


loss = Operation(
    "loss",
    operands=_INPUTS,
    results=_losses,
    plain=lambda *args: [plain.forward(*args)[0]],
    workspace={"cpu": _stats, "cuda": lambda *args: _stats(*args) + _sweep_edges(*args)},
)
forward = Operation(
    "loss_forward",
    operands=_INPUTS,
    results=_saved,
    plain=_plain_forward,
    workspace={"cuda": _sweep_edges},
)
backward = Operation(
    "loss_backward",
    operands=(*_INPUTS, *_SAVED, ROW),
    results=lambda _, logits, *rest: [Result(CLIP, logits.shape, logits.dtype, like_logits=True)],
    plain=_plain_backward,
    workspace={"cuda": _class_slots},
    sums_rows=True,
)
# The losses' derivative along a direction. It is a primitive so that its transpose is `backward`,
# which alone can keep a masked row's NaN out of the gradient.
_tangent = Operation(
    "loss_tangent",
    operands=(*_INPUTS, *_SAVED, CLIP),
    results=_losses,
    plain=_plain_tangent,
)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _native_loss(options: LossOptions, backend: str, *inputs: Array) -> Array:
    return loss(*inputs, options=options, backend=backend)[0]


def _native_loss_forward(options: LossOptions, backend: str, *inputs: Array) -> tuple[Array, Any]:
    saved = forward(*inputs, options=options, backend=backend)
    return saved[0], (*inputs, *saved)


def _native_loss_backward(options: LossOptions, backend: str, saved: Any, cotangents: Array) -> Any:
    return backward(*saved, cotangents, options=options, backend=backend)[0], None, None, None


_native_loss.defvjp(_native_loss_forward, _native_loss_backward)


def _loss_jvp(inputs: Any, directions: Any, *, options: LossOptions, backend: str) -> Any:
    """Enters the `custom_vjp` only now, after any inner `vmap` has been folded into the rows.

    A `custom_vjp` that is mapped over labels would build each row's gradient and then sum them.
    """

    def differentiable(logits: Array) -> list[Array]:
        if backend == "jax":
            saving = options._replace(saves_occupancy=True)
            return forward(logits, *inputs[1:], options=saving, backend=backend)[:1]
        return [_native_loss(options, backend, logits, *inputs[1:])]

    return jax.jvp(differentiable, (inputs[0],), (ad.instantiate_zeros(directions[0]),))


def _forward_jvp(inputs: Any, directions: Any, **params: Any) -> Any:
    saved = forward(*inputs, **params)
    change = _tangent(*inputs, *saved, ad.instantiate_zeros(directions[0]), **params)
    return saved, change + [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in saved[1:]]


def _tangent_transpose(cotangents: Any, *operands: Any, **params: Any) -> list[Any]:
    *saved, _ = operands
    return [None] * len(saved) + backward(*saved, ad.instantiate_zeros(cotangents[0]), **params)


def _plain_jvp(operation: Operation, operands: Any, directions: Any, **params: Any) -> Any:
    """Higher derivatives come from plain JAX, through the logits and the last operand."""
    moving = [i for i in (0, len(operands) - 1) if not isinstance(directions[i], ad.Zero)]

    def function(*moved: Array) -> list[Array]:
        replaced = dict(enumerate(operands)) | dict(zip(moving, moved, strict=True))
        recomputing = params["options"]._replace(saves_occupancy=False)
        return operation.plain(*replaced.values(), options=recomputing)

    _, change = jax.jvp(function, [operands[i] for i in moving], [directions[i] for i in moving])
    return operation(*operands, **params), change


ad.primitive_jvps[loss.primitive] = _loss_jvp
ad.primitive_jvps[forward.primitive] = _forward_jvp
ad.primitive_jvps[backward.primitive] = functools.partial(_plain_jvp, backward)
ad.primitive_jvps[_tangent.primitive] = functools.partial(_plain_jvp, _tangent)
ad.primitive_transposes[_tangent.primitive] = _tangent_transpose
