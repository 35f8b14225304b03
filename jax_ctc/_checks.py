"""Checks the public functions' arguments, and brings them to the form that the kernels take.

Shapes and dtypes are checked at trace time. Values are checked here if they are concrete, or under
`debug_checks`; otherwise the kernels turn invalid rows into NaN.
"""

import contextlib
import operator
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import checkify

_FLOATS = tuple(map(jnp.dtype, (jnp.float32, jnp.bfloat16, jnp.float16, jnp.float64)))
_NUMPY = (np.ndarray, np.generic)
_INT32 = np.iinfo(np.int32)
_FEWEST_REAL_FRAMES = 8
# Part of the key of JAX's caches, so that a function traced one way is never reused the other way.
_checks_traced_values = jax.make_user_context(default_value=False)

Backend = Literal["auto", "native", "jax"]
KernelBackend = Literal["auto", "native", "host"]  # For an operation with no plain-JAX form.
_BACKENDS, _KERNEL_BACKENDS = get_args(Backend), get_args(KernelBackend)


@contextlib.contextmanager
def debug_checks() -> Iterator[None]:
    """Within this context, `checkify` reports traced labels and lengths that are invalid.

    Under `jit`, a bad value cannot raise an error, and only makes its row NaN. With this context
    and `checkify`, you get the message that the same value would raise outside `jit`. The checks
    are off by default, because they slow every call of a jitted function even without `checkify`,
    and make `jax.export` fail.

    Example:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> from jax.experimental import checkify
        >>> from jax_ctc import ctc_loss
        >>> checked_loss = jax.jit(checkify.checkify(ctc_loss))
        >>> with debug_checks():
        ...     error, _ = checked_loss(jnp.zeros((9, 5)), jnp.array([1, 7]))
        >>> print(error.get().partition(",")[0])
        `labels` holds 7 in row 0 at position 1
    """
    with _checks_traced_values(True):
        yield


def check_backend(backend: str) -> str:
    if backend not in _BACKENDS:
        raise ValueError(f'`backend` is {backend!r}; use "auto", "native" or "jax".')
    return backend


def check_kernel_backend(backend: str) -> str:
    if backend not in _KERNEL_BACKENDS:
        raise ValueError(f'`backend` is {backend!r}; use "auto", "native" or "host".')
    return backend


def check_flag(flag: Any, name: str) -> bool:
    if not isinstance(flag, (int, np.bool_)):
        raise TypeError(f"`{name}` must be True or False, and static under jit, but is {flag!r}.")
    return bool(flag)


def check_integer(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(
            f"`{name}` must be an integer, and static under jit, but is {value!r}."
        ) from None


def check_seconds_per_frame(seconds: Any) -> None:
    if seconds is not None and not seconds > 0:
        raise ValueError(f"`seconds_per_frame` must be positive, not {seconds}.")


def check_blank(blank_id: Any, classes: int) -> int:
    """The blank as an index from the start."""
    blank = check_integer(blank_id, "blank_id")
    if classes == 0:
        raise ValueError("`logits` has 0 classes on its last axis, and needs at least the blank.")
    if not -classes <= blank < classes:
        raise ValueError(
            f"`blank_id` is {blank}, but there are {classes} classes; use 0 to {classes - 1}, or "
            "-1 for the last. The blank counts as a class."
        )
    return blank % classes if blank < 0 else blank


def choose_blank(blank_id: Any, classes: int, carried: Mapping[str, int | None]) -> int:
    """The blank's class: `blank_id`, or else that of an argument's vocabulary, or else 0.

    `carried` maps the name of each such argument, as errors show it, to its blank. Raises
    ValueError if any two of the blanks differ.
    """
    blanks = {owner: int(blank) for owner, blank in carried.items() if blank is not None}
    source = "`blank_id`"
    if blank_id is None and blanks:
        owner, blank_id = next(iter(blanks.items()))
        source = f"that of {owner}"
        if blank_id >= classes:
            raise ValueError(
                f"The blank of {owner} is class {blank_id}, but `logits` has {classes} classes. "
                "Is the vocabulary another model's?"
            )
    chosen = check_blank(0 if blank_id is None else blank_id, classes)
    for owner, blank in blanks.items():
        if blank != chosen:
            raise ValueError(
                f"The blank of {owner} is class {blank}, but {source} is {chosen}. Use one "
                "vocabulary throughout, and leave `blank_id` out."
            )
    return chosen


def as_array(values: Any, name: str) -> Any:
    """A JAX array as it is, and anything else as a NumPy array, which is cheaper to check."""
    if isinstance(values, (np.ndarray, Array)):
        return values
    if isinstance(values, tuple) and hasattr(values, "labels"):
        raise TypeError(
            f"`{name}` must be an array, but is a decoder's result; pass its `.labels`."
        )
    try:
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))
        return jnp.asarray(values) if traced else np.asarray(values)
    except ValueError as error:
        raise ValueError(f"`{name}` is ragged; pad its rows to one length.") from error


def check_floats(values: Any, name: str, axes: str) -> Array:
    """An array of floats that ends in the named axes, such as "T, V"."""
    values = as_array(values, name)
    if values.dtype not in _FLOATS:
        raise TypeError(
            f"`{name}` must be float16, bfloat16, float32 or float64, but is {values.dtype}. "
            "Are the arguments in the right order?"
        )
    if values.ndim <= axes.count(","):
        raise ValueError(f"`{name}` must have shape [..., {axes}], but has {list(values.shape)}.")
    return values


def check_lengths(lengths: Any, name: str, owner: str, batch: tuple[int, ...], size: int) -> Array:
    """int32 lengths, one for each row of the array `owner`, whose rows are `size` long."""
    lengths = as_array(lengths, name)
    if lengths.dtype == bool or lengths.shape == (*batch, size):
        raise TypeError(
            f"`{name}` looks like a mask ({lengths.dtype}{list(lengths.shape)}), but must hold one "
            f"integer for each row of `{owner}`. Pass `mask.sum(-1)`, or `(1 - paddings).sum(-1)`, "
            "as integers."
        )
    if lengths.shape != batch:
        raise ValueError(
            f"`{name}` has shape {list(lengths.shape)}, but needs one length for each row of "
            f"`{owner}`: shape {list(batch)}.{_layout_hint(owner, (*batch, size), lengths.shape)}"
        )
    given = check_integers(lengths, name)
    lengths = to_int32(given)
    if values := checkable(given, lengths):
        shown, known = values
        reject(
            (known < 0) | (known > size),
            shown,
            f"`{name}` is {{value}} in row {{row}}, but must be between 0 and {size}, the padded "
            f"length of `{owner}`. Was it counted before subsampling or truncation?",
        )
    return lengths


def check_frame_lengths(lengths: Any, name: str, owner: str, shape: tuple[int, ...]) -> Array:
    """The lengths of an array of shape `[..., T, D]`. None means every frame."""
    batch, size = shape[:-2], shape[-2]
    if lengths is not None:
        return check_lengths(lengths, name, owner, batch, size)
    return (jnp if any(map(jax.export.is_symbolic_dim, shape)) else np).full(batch, size, np.int32)


def check_tokens(tokens: Any, lengths: Any, name: str, lengths_name: str) -> tuple[Array, Array]:
    """int32 `[..., U]` tokens and their lengths. None drops trailing negative entries."""
    tokens = to_int32(check_integers(as_array(tokens, name), name))
    if tokens.ndim == 0:
        raise ValueError(f"`{name}` must have shape [..., U], but is a scalar.")
    if lengths is not None:
        return tokens, check_lengths(
            lengths, lengths_name, name, tokens.shape[:-1], tokens.shape[-1]
        )
    xp, values = (np, np.asarray(tokens)) if is_concrete(tokens) else (jnp, tokens)
    positions = xp.arange(1, tokens.shape[-1] + 1, dtype=np.int32)
    return tokens, xp.max(xp.where(values >= 0, positions, 0), axis=-1, initial=0)


def check_logits(
    logits: Any, logit_lengths: Any, blank_id: Any, for_loss: bool = False
) -> tuple[Array, Array, int]:
    """The logits, their lengths and the blank's index."""
    logits = check_floats(logits, "logits", "T, V")
    blank = check_blank(blank_id, logits.shape[-1])
    lengths = check_frame_lengths(logit_lengths, "logit_lengths", "logits", logits.shape)
    (refuse_probabilities_for_loss if for_loss else refuse_probabilities)(logits, lengths)
    return logits, lengths, blank


def refuse_probabilities(logits: Any, lengths: Any) -> None:
    """Refuses concrete `[..., T, V]` logits if each unpadded frame is a distribution.

    Looking at the first frame is enough to accept nearly all real logits. One-hot frames are
    accepted too, since they come from tests and examples, not from a softmax.
    """
    if not (is_concrete(logits) and is_concrete(lengths) and logits.size):
        return
    near = logits if isinstance(logits, np.ndarray) else _start_on_host(logits)
    first = near[(0,) * (near.ndim - 1)]
    if not 0 <= first[0] <= 1 or not _are_distributions(first):
        return
    values, lengths = jax.device_get((logits, lengths))
    frames = values[np.arange(values.shape[-2]) < np.asarray(lengths)[..., None]]
    if _are_distributions(frames) and ((frames > 0) & (frames < 1)).any():
        raise ValueError(
            "`logits` holds probabilities: every frame is non-negative and sums to 1. Pass their "
            "logarithm, `jnp.log(probabilities)`, or the model's output before its softmax."
        )


def refuse_probabilities_for_loss(logits: Any, lengths: Any) -> None:
    """`refuse_probabilities`, but only on the host, so that training never waits for a device.

    Very short clips are accepted, because the published test cases of warp-ctc and others pass
    probabilities as logits.
    """
    if is_concrete(logits) and logits.shape[-2] >= _FEWEST_REAL_FRAMES and _is_on_host(logits):
        refuse_probabilities(logits, lengths)


def _is_on_host(array: Any) -> bool:
    return isinstance(array, np.ndarray) or next(iter(array.devices())).platform == "cpu"


def _start_on_host(logits: Array) -> np.ndarray:
    """A NumPy array that starts with the logits' first frame. On a CPU, this copies nothing."""
    if _is_on_host(logits):
        return np.asarray(logits if logits.is_fully_replicated else logits.addressable_data(0))
    if not jax.sharding.get_abstract_mesh().empty:  # Under a mesh, one shard cannot be read.
        return np.full(1, np.nan)
    with jax.ensure_compile_time_eval():
        shard = logits.addressable_data(0)
        sizes = (*(1 for _ in shard.shape[1:]), shard.shape[-1])
        return jax.device_get(jax.lax.slice(shard, (0,) * shard.ndim, sizes))


def _are_distributions(frames: np.ndarray) -> bool:
    if not ((frames >= 0) & (frames <= 1)).all():
        return False
    return bool((np.abs(frames.sum(-1, dtype=np.float64) - 1) < 0.02).all())


def check_labels(
    labels: Any,
    label_lengths: Any,
    logits_shape: tuple[int, ...],
    blank: int,
    owner: str = "logits",
) -> tuple[Array, Array]:
    """Labels and their lengths, for logits that may broadcast against them."""
    given = check_integers(as_array(labels, "labels"), "labels")
    batch, classes = logits_shape[:-2], logits_shape[-1]
    if given.ndim != len(batch) + 1:
        raise ValueError(
            f"`labels` has shape {list(given.shape)}, but must have the {len(batch)} batch axes of "
            f"`{owner}` and then one for the labels. Pad the rows to one length. For concatenated "
            f"labels, use `jax_ctc.compat`. For an n-best list, pass `{owner}[:, None]`."
        )
    if any(ours not in (1, theirs) for ours, theirs in zip(batch, given.shape, strict=False)):
        hint = _layout_hint(owner, logits_shape[:-1], given.shape[:-1])
        raise ValueError(
            f"`labels` has batch shape {list(given.shape[:-1])}, but `{owner}` has {list(batch)}. "
            f"Only `{owner}` may broadcast.{hint}"
        )
    labels, lengths = check_tokens(given, label_lengths, "labels", "label_lengths")
    if values := checkable(given, labels, lengths):
        shown, ids, counts = values
        counted = is_counted(ids, counts)
        found = "`labels` holds {value} in row {row} at position {position}"
        reject(
            counted & ((ids < 0) | (ids >= classes)),
            shown,
            f"{found}, but classes run from 0 to {classes - 1}. If it is padding, keep it past "
            "`label_lengths`; otherwise check the vocabulary's size.",
        )
        reject(
            counted & (ids == blank),
            shown,
            f"{found}, which is the blank. If the rows are padded with the blank, pass "
            "`label_lengths` that leave the padding out; otherwise check `blank_id`.",
        )
    return labels, lengths


def is_counted(rows: Any, lengths: Any) -> Any:
    """Which entries of `[..., U]` rows lie within their lengths, in NumPy or in JAX."""
    xp = np if isinstance(rows, np.ndarray) else jnp
    return xp.arange(rows.shape[-1]) < lengths[..., None]


def is_concrete(array: Any) -> bool:
    """Whether this process can read the array's values now."""
    return not isinstance(array, jax.core.Tracer) and getattr(array, "is_fully_addressable", True)


def _layout_hint(owner: str, leading: tuple[int, ...], other_batch: tuple[int, ...]) -> str:
    if owner in ("logits", "features", "inputs") and leading[1:] == other_batch:
        return f" Are time-major and batch-major mixed up? Pass `{owner}.swapaxes(0, 1)`."
    return ""


def check_model_path(path: str | os.PathLike[str]) -> Path:
    """A model's file or folder, which must exist. Users may give its name on the Hub instead."""
    if not os.path.exists(path):
        raise FileNotFoundError(
            f"{os.fspath(path)} does not exist. For a model on the Hugging Face Hub, pass what "
            "`huggingface_hub.snapshot_download(name)` returns."
        )
    return Path(path)


def check_integers(values: Any, name: str) -> Any:
    if jnp.issubdtype(values.dtype, jnp.integer):
        return values
    if values.size == 0:  # NumPy makes floats of an empty list.
        return values.astype(np.int32)
    if values.dtype.kind == "U":
        raise TypeError(f"`{name}` holds text. To make labels, call `vocabulary.encode(text)`.")
    raise TypeError(f"`{name}` must hold integers, but is {values.dtype}; use `.astype(int)`.")


def to_int32(values: Any) -> Any:
    """Converts to int32 with saturation, so that a huge value cannot wrap to a valid one."""
    if values.dtype == np.int32:
        return values
    if not np.can_cast(values.dtype, np.int32):
        bound = values.dtype.type
        values = values.clip(bound(max(_INT32.min, jnp.iinfo(bound).min)), bound(_INT32.max))
    return values.astype(np.int32)


def checkable(*arrays: Any) -> list[Any]:
    """The arrays in a form that `reject` can check, or an empty list if they cannot be checked.

    Concrete arrays become NumPy arrays. Traced ones can be checked only under `debug_checks`.
    """
    if all(map(is_concrete, arrays)):
        return [np.asarray(array) for array in arrays]
    return [_whole(jnp.asarray(array)) for array in arrays] if _checks_traced_values.value else []


def _whole(array: Array) -> Array:
    """On an explicit mesh, only a replicated array can be indexed at its first bad value."""
    mesh = jax.typeof(array).sharding.mesh
    return jax.reshard(array, jax.NamedSharding(mesh, jax.P())) if mesh.explicit_axes else array


def reject(bad: Any, values: Any, message: str) -> None:
    """Reports the first bad value, filling in the message's {value}, {row} and {position}."""
    concrete = isinstance(bad, _NUMPY)
    if bad.size == 0 or (concrete and not bad.any()):
        return
    index = (np if concrete else jnp).unravel_index(bad.argmax(), bad.shape)
    fields = {f"i{axis}": i for axis, i in enumerate(index)}
    slots = [f"{{{field}}}" for field in fields]
    position = slots.pop() if "{position}" in message else None
    row = f"({', '.join(slots)})" if len(slots) > 1 else "".join(slots) or "0"
    message = message.format(value="{value}", row=row, position=position)
    if concrete:
        raise ValueError(message.format(value=values[index], **fields))
    checkify.debug_check(~bad.any(), message, value=values[index], **fields)
