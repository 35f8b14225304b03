"""Sizes the buffers that only kernels read, from the formulas that the extensions declare.

The formulas are written in C++ (see `binding/buffers.h`), and evaluated here so that they also take
symbolic shapes.
"""

import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax.core import max_dim, min_dim

from jax_ctc._xla import extensions
from jax_ctc._xla.signature import CLIP, ROW, Operands, Result

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "min": min_dim,
    "max": max_dim,
}


def declared_buffers(
    name: str, options: Any, operands: Operands, extension: extensions.Extension | None = None
) -> list[Result]:
    """The buffers that an extension, by default the CPU's, declares under a name.

    They hold 32-bit words. JAX never differentiates integers, whatever the kernels keep in them. No
    buffer is empty: under `shard_map`, what one pass saves is an operand of the next, and an empty
    one crashes the compiler of jaxlib 0.11.2.
    """
    shapes = list(vars(operands).values())

    def evaluate(formula: Any) -> Any:
        match formula:
            case ("constant", value):
                return value
            case ("axis", operand, axis):
                return shapes[operand].shape[axis]
            case ("option", option):
                return int(getattr(options, option))
            case ("clips_per_pack",):
                return shapes[1].shape[-1] if options.is_packed else 1
            case ("is_float64",):
                return int(shapes[0].dtype == jnp.float64)
        symbol, left, right = formula
        return _ARITHMETIC[symbol](evaluate(left), evaluate(right))

    module = (extension or extensions.by_platform["cpu"]).module
    return [
        Result(ROW if per_row else CLIP, (max_dim((evaluate(size) + 3) // 4, 1),), jnp.uint32)
        for per_row, size in module.buffers[name]
    ]
