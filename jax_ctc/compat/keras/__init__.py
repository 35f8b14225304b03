"""The CTC functions of Keras 3, for models on its JAX backend.

The module also has two classes. `CTC` is a replacement for `keras.losses.CTC`, and `CTCLayer` for
the layer of that name in Keras's text recognition tutorials. Only these two need Keras to be
installed, and importing either of them imports Keras.

The submodule `backend` has the two older functions of `keras.backend`, which take probabilities.
"""

from typing import TYPE_CHECKING, Any

from jax_ctc.compat.keras import _bridge, _functions, backend

if TYPE_CHECKING:
    from jax_ctc.compat.keras._functions import ctc, ctc_decode, ctc_loss
    from jax_ctc.compat.keras._objects import CTC as CTC
    from jax_ctc.compat.keras._objects import CTCLayer as CTCLayer
    from jax_ctc.compat.keras.backend import ctc_batch_cost

__all__ = ["backend", "ctc", "ctc_batch_cost", "ctc_decode", "ctc_loss"]


def __getattr__(name: str) -> Any:
    """Importing any of our names tells Keras of them all, so that it can load a saved model."""
    if name in ("CTC", "CTCLayer"):
        return getattr(_bridge.import_objects(), name)
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _bridge.register_with_keras()
    return getattr(backend if name == "ctc_batch_cost" else _functions, name)
