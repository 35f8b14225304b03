"""The CTC loss of Apache MXNet: the operator, which is in `nd`, and the Gluon block."""

from dataclasses import dataclass

from jax import Array
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._guards import unguarded
from jax_ctc.compat import _arguments
from jax_ctc.compat.mxnet import nd
from jax_ctc.compat.mxnet.nd import ctc_loss, losses_of

__all__ = ["CTCLoss", "ctc_loss", "nd"]


@dataclass(frozen=True)
class CTCLoss:
    """The CTC loss, as `mxnet.gluon.loss.CTCLoss` gives it: blank last, labels padded with -1.

    Attributes:
        layout: `"NTC"` for `[B, T, V]` logits, or `"TNC"` for `[T, B, V]`.
        label_layout: `"NT"` for `[B, U]` labels, or `"TN"` for `[U, B]`.
        weight: A factor on every loss.

    Example:
        >>> import jax.numpy as jnp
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
        losses = losses_of(pred, "pred", self.layout, label, pred_lengths, label_lengths, "last")
        if sample_weight is not None:
            weights = _checks.as_array(sample_weight, "sample_weight")
            if weights.size != 1 and weights.shape not in (losses.shape, (*losses.shape, 1)):
                raise ValueError(
                    f"`sample_weight` has shape {list(weights.shape)}, but needs one weight for "
                    f"each of the {losses.size} rows."
                )
            losses *= weights.reshape(-1)
        return losses if self.weight is None else losses * self.weight
