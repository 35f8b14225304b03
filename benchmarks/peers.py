"""Other libraries' ways to do our jobs, each at its best, as calls to time.

Whatever a peer needs done to its input is done before the call. Each peer is imported only when
it is used, so a table needs only its own.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from benchmarks.harness import Call, Unavailable, jitted, summed, with_gradient
from benchmarks.inputs import Batch

# Losses. Each call returns the summed loss first.


def optax_loss(logits: Any, labels: Any, logit_lengths: Any, label_lengths: Any) -> Any:
    import optax

    logit_paddings = jnp.arange(logits.shape[1]) >= logit_lengths[:, None]
    label_paddings = jnp.arange(labels.shape[1]) >= label_lengths[:, None]
    return optax.ctc_loss(logits, 1.0 * logit_paddings, labels, 1.0 * label_paddings)


def torch_loss(
    batch: Batch,
    gradient: bool = True,
    from_logits: bool = True,
    device: str = "cpu",
    cudnn: bool = False,
) -> Call:
    """It gets time-major logits, and its labels and lengths where each of its paths wants them.

    The logits may be a tensor already. On a GPU, the call waits for the card.
    """
    import torch

    scores = torch.as_tensor(batch.logits, device=device).transpose(0, 1).contiguous().detach()
    scores = (scores if from_logits else scores.log_softmax(-1)).requires_grad_(gradient)
    targets = torch.as_tensor(batch.labels, dtype=torch.long, device=device)
    lengths = [torch.as_tensor(x).long() for x in (batch.logit_lengths, batch.label_lengths)]
    if cudnn:
        is_label = np.arange(batch.labels.shape[1]) < batch.label_lengths[:, None]
        targets = torch.from_numpy(batch.labels[is_label])
        lengths = [batch.logit_lengths.tolist(), batch.label_lengths.tolist()]
        if not torch._use_cudnn_ctc_loss(scores.float(), targets, *lengths, 0):
            raise Unavailable("cuDNN does not take this batch")  # PyTorch would hide that.

    def call() -> Any:
        # Its CTC takes no 16-bit floats.
        log_probs = scores.log_softmax(-1, dtype=torch.float32) if from_logits else scores
        loss = torch.nn.functional.ctc_loss(log_probs, targets, *lengths, reduction="sum")
        gradients = torch.autograd.grad(loss, scores) if gradient else ()
        if device != "cpu":
            torch.cuda.synchronize()
        return loss.detach(), *gradients

    return call


def losses(batch: Batch, gradient: bool = True) -> dict[str, Call]:
    """The two that the loss is compared with."""
    step = with_gradient(optax_loss) if gradient else summed(optax_loss)
    return {"optax": jitted(step, *batch), "PyTorch": torch_loss(batch, gradient)}


def exact_gradient(batch: Batch) -> np.ndarray:
    """PyTorch's, in float64."""
    import torch

    logits = torch.tensor(batch.logits, dtype=torch.float64, requires_grad=True)
    rows = (torch.from_numpy(x).long() for x in batch[1:])
    log_probs = logits.log_softmax(-1).transpose(0, 1)
    loss = torch.nn.functional.ctc_loss(log_probs, *rows, reduction="sum")
    return torch.autograd.grad(loss, logits)[0].numpy()
