"""Other systems' CTC functions, under their own names, arguments, layouts and result shapes.

Only `keras.CTC` and `keras.CTCLayer` need the original library to be installed.
"""

from jax_ctc.compat import keras, mxnet, optax, paddle, tensorflow, torch, warpctc

__all__ = ["keras", "mxnet", "optax", "paddle", "tensorflow", "torch", "warpctc"]
