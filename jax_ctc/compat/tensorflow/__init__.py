"""TensorFlow's CTC functions. `nn` is TensorFlow 2's `tf.nn`, and `ctc_loss` is TensorFlow 1's."""

from jax_ctc.compat._sparse import SparseTensor
from jax_ctc.compat.tensorflow import nn
from jax_ctc.compat.tensorflow._decoders import ctc_beam_search_decoder, ctc_greedy_decoder
from jax_ctc.compat.tensorflow._v1_loss import ctc_loss

__all__ = ["SparseTensor", "ctc_beam_search_decoder", "ctc_greedy_decoder", "ctc_loss", "nn"]
