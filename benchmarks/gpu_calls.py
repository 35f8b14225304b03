"""The inputs that gpu.py times, and each contender's call on them."""

import functools

import jax
import jax.numpy as jnp
import torch
from loss import optax_loss, summed
from workloads import random_labels

import jax_ctc


@functools.lru_cache(1)
def random_rows(clips, frames, width, classes, ragged=False, dtype=torch.float32):
    """As `workloads.random_batch`, but the logits are drawn on the card."""
    torch.manual_seed(0)
    logits = torch.randn(clips, frames, classes, device="cuda").to(dtype)
    return logits, *random_labels(clips, frames, width, classes, ragged)


@functools.lru_cache(1)
def confident_rows(clips, frames, _, classes):
    """Each frame has a likely class and a runner-up, both of them usually the blank."""
    logits, _, lengths, _ = random_rows.__wrapped__(clips, frames, 0, classes)
    for margin in (3, 7):
        noise = torch.randn(clips, frames, 1, device="cuda")
        raised = torch.randint_like(noise, classes).long() * (torch.rand_like(noise) < 0.3)
        logits.scatter_(-1, raised, noise + margin + torch.tensor(classes).log())
    return logits, lengths


def token_pairs(rows, width):
    """Our kernel's time does not depend on how alike they are, and nor does plain JAX's."""
    tokens = random_labels(2 * rows, width, width, 30)[0]
    return tokens[:rows], tokens[rows:]


def in_jax(function, **options):
    jitted = jax.jit(functools.partial(function, **options))

    def prepare(*inputs):
        arrays = [jax.dlpack.from_dlpack(x) if torch.is_tensor(x) else x for x in inputs]
        return functools.partial(jitted, *map(jnp.array, arrays))

    return prepare


def waiting(call):
    """A PyTorch call that waits for the card."""
    return lambda: (call(), torch.cuda.synchronize())[1]


def torch_loss(logits, labels, logit_lengths, label_lengths, cudnn=False):
    """PyTorch at its best: time-major logits, and labels and lengths where each path wants them."""
    logits = logits.transpose(0, 1).contiguous().detach().requires_grad_()
    lengths = logit_lengths.tolist(), label_lengths.tolist()
    targets = torch.from_numpy(labels).to("cuda", torch.long)
    if cudnn:
        targets = torch.cat(
            [torch.from_numpy(row[:n]) for row, n in zip(labels, lengths[1], strict=True)]
        )
        # Otherwise PyTorch quietly runs its own kernel.
        if not torch._use_cudnn_ctc_loss(logits.float(), targets, *lengths, 0):
            return None

    def call():
        log_probs = logits.log_softmax(-1, dtype=torch.float32)  # Its CTC takes no 16-bit floats.
        loss = torch.nn.functional.ctc_loss(log_probs, targets, *lengths, reduction="sum")
        torch.autograd.grad(loss, logits)

    return waiting(call)


def torchaudio_aligner(logits, labels, *_):
    """It takes one clip at a time."""
    from torchaudio.functional import forced_align

    labels = torch.from_numpy(labels).cuda()
    rows = list(zip(logits[:, None], labels[:, None], strict=True))
    return waiting(lambda: [forced_align(clip.log_softmax(-1), row) for clip, row in rows])


def torchaudio_decoder(logits, lengths):
    from torchaudio.models.decoder import cuda_ctc_decoder

    decoder = cuda_ctc_decoder(list(map(str, range(logits.shape[-1]))), beam_size=16)
    log_probs, lengths = logits.log_softmax(-1), torch.from_numpy(lengths).cuda()
    return waiting(lambda: decoder(log_probs, lengths))


def beside_plain_jax(function):
    backends = {"jax_ctc": "native", "Plain JAX": "jax"}
    return {name: in_jax(function, backend=backend) for name, backend in backends.items()}


def rows_as_graphs(logits, labels, logit_lengths, label_lengths):
    graph = jax_ctc.LabelGraph.from_labels(labels, label_lengths)
    return jax_ctc.graph_loss(logits, graph, logit_lengths, backend="native")


GRAPH_LOSSES = {"jax_ctc": in_jax(summed(rows_as_graphs)), "PyTorch": torch_loss}
LOSSES = {
    "jax_ctc": in_jax(summed(functools.partial(jax_ctc.ctc_loss, backend="native"))),
    "optax": in_jax(summed(optax_loss)),
    "PyTorch": torch_loss,
    "cuDNN": functools.partial(torch_loss, cudnn=True),
}
ALIGNERS = {
    "jax_ctc": in_jax(jax_ctc.forced_align, backend="native"),
    "torchaudio": torchaudio_aligner,
}
GREEDY_DECODERS = beside_plain_jax(jax_ctc.greedy_decode)
EDIT_COUNTERS = beside_plain_jax(jax_ctc.edit_distance)
BEAM_DECODERS = {
    "jax_ctc": in_jax(jax_ctc.beam_search, backend="native"),
    "torchaudio": torchaudio_decoder,
}
