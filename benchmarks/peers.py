"""Other libraries' ways to do our jobs, each at its best, as calls to time.

Whatever a peer needs done to its input is done before the call. Each peer is imported only when
it is used, so a table needs only its own.
"""

import ctypes
import functools
import importlib
import itertools
import logging
import os
import subprocess
import tempfile
import weakref
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.harness import Call, Unavailable, jitted, summed, with_gradient
from benchmarks.inputs import Batch, time_major
from jax_ctc import Vocabulary
from jax_ctc._lm.arpa import MARKERS, read_arpa
from jax_ctc.compat.paddle import LoDTensor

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
    frames: Any = torch.as_tensor(batch.logit_lengths).long()
    counts: Any = torch.as_tensor(batch.label_lengths).long()
    if cudnn:
        is_label = np.arange(batch.labels.shape[1]) < batch.label_lengths[:, None]
        targets = torch.from_numpy(batch.labels[is_label])
        frames, counts = frames.tolist(), counts.tolist()
        if not torch._use_cudnn_ctc_loss(scores.float(), targets, frames, counts, 0):
            raise Unavailable("cuDNN does not take this batch")  # PyTorch would hide that.

    def call() -> Any:
        # Its CTC takes no 16-bit floats.
        log_probs = scores.log_softmax(-1, dtype=torch.float32) if from_logits else scores
        loss = torch.nn.functional.ctc_loss(log_probs, targets, frames, counts, reduction="sum")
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
    labels, frames, counts = (torch.from_numpy(x).long() for x in batch[1:])
    log_probs = logits.log_softmax(-1).transpose(0, 1)
    loss = torch.nn.functional.ctc_loss(log_probs, labels, frames, counts, reduction="sum")
    return torch.autograd.grad(loss, logits)[0].numpy()


class _WarpOptions(ctypes.Structure):
    _fields_ = (("device", ctypes.c_int), ("threads", ctypes.c_int64), ("blank", ctypes.c_int))


def warpctc_loss(logits: np.ndarray, *integers: np.ndarray) -> Call:
    """The warp-ctc library that Paddle ships, with the arguments of our adapter."""
    paddle_folder = metadata.distribution("paddlepaddle").locate_file("paddle")
    library = ctypes.CDLL(f"{paddle_folder}/libs/libwarpctc.so")
    labels, *lengths = (array.ctypes for array in integers)
    _, clips, classes = logits.shape
    options, size = _WarpOptions(0, os.cpu_count(), 0), ctypes.c_size_t()
    library.get_workspace_size(*lengths, classes, clips, options, ctypes.byref(size))
    workspace, costs = np.empty(size.value, np.uint8), np.empty(clips, np.float32)

    def call() -> Any:
        gradient = np.zeros_like(logits)
        inputs = logits.ctypes, gradient.ctypes, labels, *lengths, classes, clips
        library.compute_ctc_loss(*inputs, costs.ctypes, workspace.ctypes, options)
        return costs.sum(), gradient

    return call


def paddle_operator(name: str, arrays: Sequence[Any], *attributes: Any) -> Call:
    """Its summed result, and the gradient for every input of floats. Other results are bare."""
    import paddle

    def convert(array: Any) -> Any:
        if isinstance(array, LoDTensor):
            tensor = convert(array.data)
            tensor.value().get_tensor().set_lod([np.asarray(array.offsets).tolist()])
            return tensor
        return paddle.to_tensor(array, stop_gradient=array.dtype.kind != "f")

    tensors = [None if array is None else convert(array) for array in arrays]
    leaves = [tensor for tensor in tensors if tensor is not None and not tensor.stop_gradient]
    operator = functools.partial(getattr(paddle._C_ops, name), *tensors, *attributes)

    def call() -> Any:
        total = operator().sum()
        return total.detach(), paddle.grad(total, leaves)

    return call if leaves else operator


def mxnet_loss(*arrays: np.ndarray) -> Call:
    """MXNet needs an older NumPy, so it runs in another process, for as long as the call exists."""
    if "MXNET_PYTHON" not in os.environ:
        raise Unavailable("MXNET_PYTHON must name an interpreter that has MXNet")
    command = os.environ["MXNET_PYTHON"], Path(__file__).with_name("mxnet_server.py")
    server: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def request(line: str) -> Any:
        server.stdin.write(f"{line}\n".encode())
        server.stdin.flush()
        return (float(server.stdout.readline()),)

    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, *arrays)
        request(file.name)
    call = functools.partial(request, "again")
    weakref.finalize(call, server.communicate)
    return call


def tensorflow_loss(loss: Callable[[Any, Any], Any], logits: np.ndarray) -> Call:
    """Of `loss(tf, logits)`, as a graph."""
    import tensorflow as tf

    @tf.function(autograph=False)
    def step(logits: Any) -> Any:
        total = tf.reduce_sum(loss(tf, logits))
        return total, tf.gradients(total, logits)

    return functools.partial(step, tf.constant(logits))


# Other array operations.


def tensorflow_decoder(name: str, logits: np.ndarray, lengths: np.ndarray, **options: Any) -> Call:
    """From batch-major logits."""
    import tensorflow as tf

    tensors = tf.constant(time_major(logits)), tf.constant(lengths, tf.int32)
    return functools.partial(getattr(tf.nn, name), *tensors, **options)


def torchaudio_aligner(batch: Batch, from_logits: bool = True, device: str = "cpu") -> Call:
    """It takes one clip at a time. The call returns each clip's path."""
    import torch
    from torchaudio.functional import forced_align

    scores, labels = (torch.as_tensor(x, device=device) for x in (batch.logits, batch.labels))
    scores = scores if from_logits else scores.log_softmax(-1)
    lengths = enumerate(zip(batch.logit_lengths, batch.label_lengths, strict=True))
    clips = [(scores[b, None, :t], labels[b, None, :u]) for b, (t, u) in lengths]

    def call() -> Any:
        paths = [forced_align(x.log_softmax(-1) if from_logits else x, y)[0][0] for x, y in clips]
        if device != "cpu":
            torch.cuda.synchronize()
        return paths

    return call


def torchaudio_cuda_decoder(logits: np.ndarray, lengths: np.ndarray, width: int) -> Call:
    """Its beam search on a GPU, whose call returns the hypotheses on the host."""
    import torch
    from torchaudio.models.decoder import cuda_ctc_decoder

    decoder = cuda_ctc_decoder(list(map(str, range(logits.shape[-1]))), beam_size=width)
    log_probs = torch.as_tensor(logits, device="cuda").log_softmax(-1)
    return functools.partial(decoder, log_probs, torch.as_tensor(lengths, device="cuda"))


def ctc_segmentation(
    logits: np.ndarray, texts: list[str], vocabulary: Vocabulary, seconds_per_frame: float
) -> Call:
    """The call returns each text's start and end."""
    import ctc_segmentation as peer

    config = peer.CtcSegmentationParameters(
        char_list=list(vocabulary.tokens),
        blank=vocabulary.blank_id,
        index_duration=seconds_per_frame,
    )
    truth, begins = peer.prepare_token_list(config, list(map(vocabulary.encode, texts)))
    log_probs = np.array(jax.nn.log_softmax(logits.astype(np.float32)))

    def call() -> Any:
        timings, probabilities, _ = peer.ctc_segmentation(config, log_probs, truth)
        found = peer.determine_utterance_segments(config, begins, probabilities, timings, texts)
        return [(start, end) for start, end, _ in found]

    return call


def rapidfuzz(hypotheses: np.ndarray, references: np.ndarray) -> dict[str, Call]:
    """Its list of edits, and its distance alone, on one core and on all."""
    from rapidfuzz.distance import Levenshtein
    from rapidfuzz.process import cpdist

    pair = [["".join(map(chr, row)) for row in x.tolist()] for x in (references, hypotheses)]
    distances = functools.partial(cpdist, *pair, scorer=Levenshtein.distance)
    return {
        "editops": lambda: len(list(map(Levenshtein.editops, *pair))),
        "distance": distances,
        "distance, threaded": functools.partial(distances, workers=-1),
    }


def torch_convolution(
    inputs: np.ndarray, kernel: np.ndarray, lengths: np.ndarray | None, stride: int, cotangent: Any
) -> Call:
    """`conv1d`, masked if there are `lengths`, and with its gradients if there is a `cotangent`."""
    import torch

    gradient = cotangent is not None
    x = torch.tensor(inputs.swapaxes(1, 2).copy(), requires_grad=gradient)
    weights = torch.tensor(kernel.T.copy(), requires_grad=gradient)
    if gradient:
        cotangent = torch.tensor(cotangent.swapaxes(1, 2).copy())
    convolve = functools.partial(torch.conv1d, stride=stride, padding=len(kernel) // 2)
    if lengths is not None:
        counted = torch.tensor(np.arange(inputs.shape[1]) < lengths[:, None, None])

    def call() -> Any:
        if lengths is None:
            outputs = convolve(x, weights)
        else:
            outputs = convolve(x * counted, weights) * counted[..., ::stride]
        return torch.autograd.grad(outputs, (x, weights), cotangent) if gradient else outputs

    return call


def espnet_prefix_scores(logits: np.ndarray, candidates: Any, parents: Any, labels: Any) -> Call:
    """Scores and extends for each token in turn. The call returns the last token's scores."""
    import torch
    from espnet.nets.ctc_prefix_score import CTCPrefixScoreTH

    (clips, frames, classes), tokens = logits.shape, len(labels)
    scorer = CTCPrefixScoreTH(torch.tensor(logits).log_softmax(-1), [frames] * clips, 0, 0)
    chosen = torch.tensor(parents * classes + labels)
    ids: Any = [None] * tokens if candidates is None else torch.tensor(candidates).flatten(1, 2)
    last_labels = [[0] * labels[0].size, *labels.reshape(tokens, -1).tolist()]

    @torch.no_grad()
    def call() -> Any:
        state = None
        for i in range(tokens):
            prefixes = [[0] * i + [label] for label in last_labels[i]]  # It reads no other label.
            _, scored = scorer(prefixes, state, ids[i])
            state = scorer.index_select_state(scored, chosen[i])
        return scored[1] if candidates is None else scored[1].gather(1, ids[-1])

    return call


# Beam searches. Each takes a list of clips' log-probabilities, and its call returns their texts.


@functools.cache
def _words(arpa: Path) -> list[str]:
    return list(read_arpa(arpa, encoding="utf-8", progress=False).words[len(MARKERS) :])


def ctcdecoder(module: str, vocabulary: Vocabulary, arpa: Path) -> Any:
    """The decoder of pyctcdecode or of ctc_beam_decoder, which have the same interface."""
    logging.getLogger("pyctcdecode").setLevel(logging.ERROR)
    names = {vocabulary.tokens[vocabulary.blank_id]: "", "|": " "}
    tokens = [names.get(token, token) for token in vocabulary.tokens]
    if "".join(_words(arpa)).islower():  # They match words exactly.
        tokens = [token.lower() for token in tokens]
    build = importlib.import_module(module).build_ctcdecoder
    return build(tokens, str(arpa), unigrams=_words(arpa))


def each_clip(decode: Callable[..., Any], clips: Sequence[np.ndarray], **options: Any) -> Call:
    return lambda: [decode(clip, **options) for clip in clips]


def fast_ctc_decode(clips: Sequence[np.ndarray], vocabulary: Vocabulary, width: int) -> Call:
    from fast_ctc_decode import beam_search

    cutoff = min(1e-3, 0.99 / len(vocabulary))  # It must lie below the uniform probability.
    pieces = zip(vocabulary.texts, vocabulary.ends_word, strict=True)
    alphabet = [f"{text} " if ends_word else text for text, ends_word in pieces]
    probabilities = [np.exp(clip) for clip in clips]
    return each_clip(lambda clip: beam_search(clip, alphabet, width, cutoff)[0], probabilities)


def flashlight(
    clips: Sequence[np.ndarray],
    vocabulary: Vocabulary,
    width: int,
    arpa: Path | None = None,
    threshold: float = 50.0,
    tokens: int | None = None,
) -> Call:
    """The defaults are torchaudio's. With a model, it can only say the model's words."""
    from flashlight.lib.text import decoder as fl
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    # It needs a silence token, which a vocabulary with no delimiter can fill with any label.
    silence = vocabulary.tokens.index(vocabulary.word_delimiter or vocabulary.tokens[1])
    shared = {
        "beam_size": width,
        "beam_size_token": tokens or len(vocabulary),
        "beam_threshold": threshold,
        "lm_weight": 1.15 if arpa else 0.0,  # Our 0.5, for base-10 logarithms.
        "sil_score": 0.0,
        "log_add": True,
        "criterion_type": fl.CriterionType.CTC,
    }
    if arpa:
        words = _words(arpa)
        lm = KenLM(str(arpa), Dictionary([*words, "<unk>"]))
        trie = fl.Trie(len(vocabulary), silence)
        for index, word in enumerate(words):
            _, score = lm.score(lm.start(False), index)
            trie.insert([*vocabulary.encode(word).tolist(), silence], index, score)
        trie.smear(fl.SmearingMode.MAX)
        options = fl.LexiconDecoderOptions(word_score=0.5, unk_score=-np.inf, **shared)
        decoder = fl.LexiconDecoder(options, trie, lm, silence, 0, len(words), [], False)
    else:
        options = fl.LexiconFreeDecoderOptions(**shared)
        decoder = fl.LexiconFreeDecoder(options, fl.ZeroLM(), silence, 0, [])

    def transcript(clip: np.ndarray) -> str:
        path = decoder.decode(clip.ctypes.data, *clip.shape)[0].tokens[1:-1]
        return "".join(vocabulary.texts[c] or " " for c, _ in itertools.groupby(path) if c > 0)

    return each_clip(transcript, clips)


def saved_processor(folder: Path, tokenizer_folder: Path, arpa: Path, **weights: float) -> Any:
    """transformers' `Wav2Vec2ProcessorWithLM`, which is also saved in `folder`."""
    import pyctcdecode
    import transformers

    logging.getLogger("pyctcdecode").setLevel(logging.ERROR)
    tokenizer = transformers.Wav2Vec2CTCTokenizer.from_pretrained(tokenizer_folder)
    tokens = sorted(tokenizer.get_vocab(), key=tokenizer.get_vocab().get)
    processor = transformers.Wav2Vec2ProcessorWithLM(
        feature_extractor=transformers.Wav2Vec2FeatureExtractor(),
        tokenizer=tokenizer,
        decoder=pyctcdecode.build_ctcdecoder(tokens, str(arpa), **weights),
    )
    processor.save_pretrained(folder)
    return processor
