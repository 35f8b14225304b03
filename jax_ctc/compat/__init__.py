"""Other systems' CTC functions, under their own names, arguments, layouts and result shapes.

None of these modules imports the system that it is named after.
"""

from jax_ctc.compat import keras, mxnet, optax, paddle, tensorflow, torch, warpctc

__all__ = ["keras", "mxnet", "optax", "paddle", "tensorflow", "torch", "warpctc"]
