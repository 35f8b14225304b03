"""The CTC loss of `torch.nn` and `torch.nn.functional`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from jax import Array
from jax.typing import ArrayLike

from jax_ctc import _checks
from jax_ctc._guards import unguarded
from jax_ctc._ops import loss as _loss
from jax_ctc.compat import _arguments, _ragged
from jax_ctc.compat._reduction import REDUCTIONS, reduced_loss

__all__ = ["CTCLoss", "ctc_loss"]


@unguarded
def ctc_loss(
    log_probs: ArrayLike,
    targets: ArrayLike,
    input_lengths: ArrayLike | Sequence[int],
    target_lengths: ArrayLike | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
    *,
    normalize: bool = False,
    max_label_length: int | None = None,
) -> Array:
    """The CTC loss, as `torch.nn.functional.ctc_loss` gives it.

    The gradient with respect to `log_probs` is the true derivative, `-posteriors`. PyTorch returns
    `exp(log_probs) - posteriors` instead. The extra term cancels in the backward pass of
    log-softmax, so both give the same gradient with respect to the logits.

    Args:
        log_probs: `[T, B, V]` log-probabilities, or `[T, V]` for one row.
        targets: `[B, U]` padded labels, or `[N]` labels of all rows end to end. Negative padding
            may follow the last row.
        input_lengths: `[B]` frames in each row.
        target_lengths: `[B]` labels in each row.
        blank: The blank's class.
        reduction: `"none"`, `"sum"`, or `"mean"`, which first divides each loss by its number of
            labels, or by 1 if it has none.
        zero_infinity: Whether a row with no alignment has loss 0 instead of `+inf`.
        normalize: Whether to apply log-softmax, so that `log_probs` may be logits. That is far
            faster than calling `jax.nn.log_softmax` first.
        max_label_length: The most labels in any row of concatenated `targets`. It is static, and
            saves memory under `jit`. A longer row raises an error, or under `jit` gets a NaN loss.

    Returns:
        A scalar, or with `reduction="none"` a loss for each row.

    Example:
        >>> import jax.numpy as jnp
        >>> log_probs = jnp.log(jnp.ones((4, 2, 3)) / 3)
        >>> print(f"{ctc_loss(log_probs, [1, 2, 2], (4, 2), (2, 1)):.3f}")
        0.971
    """
    reduction = _arguments.one_of(reduction, "reduction", *REDUCTIONS)
    log_probs = _checks.as_array(log_probs, "log_probs")
    targets = _checks.as_array(targets, "targets")
    if log_probs.ndim == 2:
        log_probs = log_probs[:, None]
        targets = targets[None] if targets.ndim == 1 else targets
        reduction = "sum" if reduction == "none" else reduction
    log_probs = _arguments.floats(log_probs, "log_probs", "T, B, V")
    frames, batch, _ = log_probs.shape
    input_lengths = _flat(input_lengths, "input_lengths")
    target_lengths = _flat(target_lengths, "target_lengths")
    input_lengths = _arguments.lengths(input_lengths, "input_lengths", "log_probs", batch, frames)
    if targets.ndim == 1:
        names = ("targets", "target_lengths")
        targets, target_lengths = _ragged.pad_concatenated_labels(
            targets, target_lengths, names, log_probs.shape, max_label_length
        )
    _arguments.same_rows(targets, "targets", batch, "log_probs")
    checked = _loss.check_arguments(
        log_probs, targets, input_lengths, target_lengths, blank, normalize, time_major=True
    )
    return reduced_loss(*checked, _checks.check_flag(zero_infinity, "zero_infinity"), reduction)


@dataclass(frozen=True)
class CTCLoss:
    """`ctc_loss` with its options bound, as `torch.nn.CTCLoss` is.

    Example:
        >>> import jax.numpy as jnp
        >>> print(f"{CTCLoss()(jnp.log(jnp.ones((4, 2, 3)) / 3), [1, 2, 2], (4, 2), (2, 1)):.3f}")
        0.971
    """

    blank: int = 0
    reduction: str = "mean"
    zero_infinity: bool = False
    normalize: bool = field(default=False, kw_only=True)

    def __call__(
        self,
        log_probs: ArrayLike,
        targets: ArrayLike,
        input_lengths: ArrayLike | Sequence[int],
        target_lengths: ArrayLike | Sequence[int],
        *,
        max_label_length: int | None = None,
    ) -> Array:
        batch = log_probs, targets, input_lengths, target_lengths
        options = self.blank, self.reduction, self.zero_infinity
        return ctc_loss(
            *batch, *options, normalize=self.normalize, max_label_length=max_label_length
        )


def _flat(lengths: ArrayLike | Sequence[int], name: str) -> Array:
    """PyTorch takes lengths of any shape."""
    values = _checks.as_array(lengths, name)
    return values if values.ndim == 1 else values.reshape(-1)
