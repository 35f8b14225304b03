"""The CTC operator of `mxnet.nd`."""

from typing import Any

from jax import Array
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._guards import unguarded
from jax_ctc._ops import loss as _loss
from jax_ctc.compat import _arguments

__all__ = ["CTCLoss", "ctc_loss"]

_BLANK_AND_PADDING = {"first": (0, 0), "last": (-1, -1)}


@unguarded
def ctc_loss(
    data: ArrayLike,
    label: ArrayLike,
    data_lengths: ArrayLike | None = None,
    label_lengths: ArrayLike | None = None,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: str = "first",
    *,
    name: str | None = None,
) -> Array:
    """The CTC loss of each row, as `mxnet.nd.ctc_loss` and `mxnet.nd.CTCLoss` give it.

    Labels and lengths may be floats that hold whole numbers.

    Args:
        data: `[T, B, V]` logits.
        label: `[B, U]` classes. Without `label_lengths`, a row ends at its first padding value.
        data_lengths: `[B]` frames in each row.
        label_lengths: `[B]` labels in each row. If `data_lengths` is not used, these may be passed
            as the third positional argument.
        use_data_lengths: Whether `data_lengths` is given.
        use_label_lengths: Whether `label_lengths` is given.
        blank_label: `"first"`: the blank is class 0, and labels are padded with 0. `"last"`: it is
            class `V - 1`, and they are padded with -1.
        name: Ignored.

    Returns:
        `[B]` losses. A row with too few frames has loss 0 and a zero gradient.

    Example:
        >>> import jax.numpy as jnp
        >>> label = jnp.array([[1.0, 2.0], [2.0, 0.0]])
        >>> losses = ctc_loss(jnp.zeros((4, 2, 3)), label, [4, 2], use_data_lengths=True)
        >>> print(jnp.array_str(losses, precision=3))
        [1.686 1.099]
    """
    use_data_lengths = _checks.check_flag(use_data_lengths, "use_data_lengths")
    use_label_lengths = _checks.check_flag(use_label_lengths, "use_label_lengths")
    if use_label_lengths and not use_data_lengths and label_lengths is None:
        data_lengths, label_lengths = None, data_lengths  # MXNet lists only the inputs in use.
    for argument, lengths, flag in (
        ("data_lengths", data_lengths, use_data_lengths),
        ("label_lengths", label_lengths, use_label_lengths),
    ):
        if flag != (lengths is not None):
            raise ValueError(f"Pass `{argument}` and `use_{argument}=True` together, or neither.")
    blank_label = _arguments.one_of(blank_label, "blank_label", *_BLANK_AND_PADDING)
    return losses_of(data, "data", "TNC", label, data_lengths, label_lengths, blank_label)


CTCLoss = ctc_loss  # MXNet registers the operator under both names.


def losses_of(
    logits: Any,
    name: str,
    layout: str,
    label: Any,
    lengths: Any,
    label_lengths: Any,
    blank_label: str,
) -> Array:
    """The operator, on logits in either of Gluon's layouts."""
    blank, padding = _BLANK_AND_PADDING[blank_label]
    labels = _arguments.integers(_arguments.whole_numbers(label, "label"), "label", "B, U")
    logits = _arguments.floats(logits, name, ", ".join(layout))
    _arguments.same_rows(labels, "label", logits.shape[layout.index("N")], name)
    if label_lengths is None:
        xp, (values,) = _arguments.in_one_namespace(labels)
        width = labels.shape[1]
        label_lengths = xp.where(values == padding, xp.arange(width), width).min(-1, initial=width)
    else:
        label_lengths = _arguments.whole_numbers(label_lengths, "label_lengths")
    if lengths is not None:
        lengths = _arguments.whole_numbers(lengths, "data_lengths")
    checked = _loss.check_arguments(
        logits, labels, lengths, label_lengths, blank, time_major=layout == "TNC"
    )
    return _loss.checked_losses(*checked, zero_infinity=True)
