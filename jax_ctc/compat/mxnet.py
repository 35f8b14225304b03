"""The CTC loss of Apache MXNet: the operator and the Gluon block."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._guards import unguarded
from jax_ctc._ops import loss as _loss
from jax_ctc.compat import _arguments

__all__ = ["CTCLoss", "ctc_loss"]

_BLANK_AND_PADDING = {"first": (0, 0), "last": (-1, -1)}
# No label, length or padding has this value, so the loss refuses it wherever it counts.
_NOT_WHOLE = -2


@unguarded
def ctc_loss(
    data: ArrayLike,
    label: ArrayLike,
    data_lengths: ArrayLike | None = None,
    label_lengths: ArrayLike | None = None,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: str = "first",
) -> Array:
    """The CTC loss of each row, as `mxnet.nd.ctc_loss` gives it.

    Labels and lengths may be floats that hold whole numbers.

    Args:
        data: `[T, B, V]` logits.
        label: `[B, U]` classes. Without `label_lengths`, a row ends at its first padding value.
        data_lengths: `[B]` frames in each row.
        label_lengths: `[B]` labels in each row.
        use_data_lengths: Whether `data_lengths` is given.
        use_label_lengths: Whether `label_lengths` is given.
        blank_label: `"first"`: the blank is class 0, and labels are padded with 0. `"last"`: it is
            class `V - 1`, and they are padded with -1.

    Returns:
        `[B]` losses. A row with too few frames has loss 0 and a zero gradient.

    Example:
        >>> label = jnp.array([[1.0, 2.0], [2.0, 0.0]])
        >>> losses = ctc_loss(jnp.zeros((4, 2, 3)), label, [4, 2], use_data_lengths=True)
        >>> print(jnp.array_str(losses, precision=3))
        [1.686 1.099]
    """
    for name, lengths, flag in (
        ("data_lengths", data_lengths, use_data_lengths),
        ("label_lengths", label_lengths, use_label_lengths),
    ):
        if _checks.check_flag(flag, f"use_{name}") != (lengths is not None):
            raise ValueError(f"Pass `{name}` and `use_{name}=True` together, or neither.")
    blank_label = _arguments.one_of(blank_label, "blank_label", *_BLANK_AND_PADDING)
    return _losses(data, "data", "TNC", label, data_lengths, label_lengths, blank_label)


@dataclass(frozen=True)
class CTCLoss:
    """The CTC loss, as `mxnet.gluon.loss.CTCLoss` gives it: blank last, labels padded with -1.

    Attributes:
        layout: `"NTC"` for `[B, T, V]` logits, or `"TNC"` for `[T, B, V]`.
        label_layout: `"NT"` for `[B, U]` labels, or `"TN"` for `[U, B]`.
        weight: A factor on every loss.

    Example:
        >>> losses = CTCLoss()(jnp.zeros((2, 4, 3)), [[0, 1], [1, -1]], [4, 2])
        >>> print(jnp.array_str(losses, precision=3))
        [1.686 1.099]
    """

    layout: str = "NTC"
    label_layout: str = "NT"
    weight: float | None = None

    def __post_init__(self) -> None:
        _arguments.one_of(self.layout, "layout", "NTC", "TNC")
        _arguments.one_of(self.label_layout, "label_layout", "NT", "TN")

    @unguarded
    def __call__(
        self,
        pred: ArrayLike,
        label: ArrayLike,
        pred_lengths: ArrayLike | None = None,
        label_lengths: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Array:
        """`[B]` losses, each times its `sample_weight`, which is `[B]`, `[B, 1]` or one number."""
        label = _checks.as_array(label, "label")
        label = label.T if self.label_layout == "TN" else label
        losses = _losses(pred, "pred", self.layout, label, pred_lengths, label_lengths, "last")
        if sample_weight is not None:
            weights = _checks.as_array(sample_weight, "sample_weight")
            if weights.size != 1 and weights.shape not in (losses.shape, (*losses.shape, 1)):
                raise ValueError(
                    f"`sample_weight` has shape {list(weights.shape)}, but needs one weight for "
                    f"each of the {losses.size} rows."
                )
            losses *= weights.reshape(-1)
        return losses if self.weight is None else losses * self.weight


def _losses(
    logits: Any,
    name: str,
    layout: str,
    label: Any,
    lengths: Any,
    label_lengths: Any,
    blank_label: str,
) -> Array:
    blank, padding = _BLANK_AND_PADDING[blank_label]
    labels = _arguments.integers(_whole_numbers(label, "label"), "label", "B, U")
    logits = _arguments.floats(logits, name, ", ".join(layout))
    _arguments.same_rows(labels, "label", logits.shape[layout.index("N")], name)
    if label_lengths is None:
        xp, (values,) = _arguments.in_one_namespace(labels)
        width = labels.shape[1]
        label_lengths = xp.where(values == padding, xp.arange(width), width).min(-1, initial=width)
    else:
        label_lengths = _whole_numbers(label_lengths, "label_lengths")
    if lengths is not None:
        lengths = _whole_numbers(lengths, "data_lengths")
    checked = _loss.check_arguments(
        logits, labels, lengths, label_lengths, blank, time_major=layout == "TNC"
    )
    return _loss.checked_losses(*checked, zero_infinity=True)


def _whole_numbers(values: Any, name: str) -> Array:
    values = _checks.as_array(values, name)
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return values
    xp, (values,) = _arguments.in_one_namespace(values)
    values = values.astype(np.promote_types(values.dtype, np.float32))
    values = xp.clip(xp.nan_to_num(values, nan=_NOT_WHOLE), _NOT_WHOLE, 2.0**30)
    fractional = values != xp.round(values)
    position = " at position {position}" if values.ndim > 1 else ""
    message = f"`{name}` holds {{value}} in row {{row}}{position}, but must hold whole numbers."
    _arguments.reject(fractional, values, message)
    return xp.where(fractional, _NOT_WHOLE, values).astype(np.int32)
