"""The only code that talks to XLA: loading the kernels, and making JAX primitives of them."""

from jax_ctc._xla.buffers import declared_buffers
from jax_ctc._xla.operation import (
    COMPOSED,
    HOST,
    KERNEL,
    PLAIN,
    Operation,
    default_kernels_are_for_cpu,
    default_platform_has_kernels,
)
from jax_ctc._xla.signature import CLIP, ROW, SHARED, Operands, Result, Signature, map_shared_logits

__all__ = [
    "CLIP",
    "COMPOSED",
    "HOST",
    "KERNEL",
    "PLAIN",
    "ROW",
    "SHARED",
    "Operands",
    "Operation",
    "Result",
    "Signature",
    "declared_buffers",
    "default_kernels_are_for_cpu",
    "default_platform_has_kernels",
    "map_shared_logits",
]
