"""Lowers an operation to a call of its FFI handler, leaving time-major logits where they lie."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray
from jax.interpreters import mlir

from jax_ctc._xla import sharding


class CustomCall(NamedTuple):
    target: str
    options: Any
    results: Sequence[ShapedArray]
    # For each operand and each result, whether it is laid out as the logits are.
    operands_like_logits: Sequence[bool]
    results_like_logits: Sequence[bool]
    aliases: Mapping[int, int]  # From an operand to the result that may reuse its buffer.

    @property
    def time_major(self) -> bool:
        return getattr(self.options, "time_major", False)

    def whole(self, ctx: Any, values: Sequence[Any]) -> list[Any]:
        """A call that XLA will not split between devices.

        Time-major logits were transposed by the caller. They are transposed back, which XLA
        cancels, and reshaped to the batch-major shape that the handler expects. Asking for a
        layout, as `partitionable` does, would make XLA's CPU backend copy them.
        """

        def convert(
            function: Callable[[Array], Array], value: Any, like: ShapedArray, is_like_logits: bool
        ) -> Any:
            if not (self.time_major and is_like_logits):
                return value
            types = [ShapedArray(like.shape, like.dtype)]
            lowering = mlir.lower_fun(lambda x: [function(x)])
            return lowering(ctx.replace(avals_in=types, avals_out=types), value)[0]

        operands = zip(values, ctx.avals_in, self.operands_like_logits, strict=True)
        stored = self._emit(ctx, [convert(_to_time_major_order, *operand) for operand in operands])
        results = zip(stored, self.results, self.results_like_logits, strict=True)
        return [convert(_from_time_major_order, *result) for result in results]

    def partitionable(self, ctx: Any, values: Sequence[Any], batch_rank: int) -> list[Any]:
        """A call that XLA may split along its batch axes, which must then really lead."""
        layout = None
        if self.time_major:
            layout = (batch_rank + 1, *reversed(range(batch_rank)), batch_rank)  # Minor to major.
        return self._emit(
            ctx,
            values,
            operand_layouts=[layout if like else None for like in self.operands_like_logits],
            result_layouts=[layout if like else None for like in self.results_like_logits],
            extra_attributes=sharding.partitioning_attributes(
                ctx.avals_in, self.results, batch_rank
            ),
        )

    def _emit(self, ctx: Any, values: Sequence[Any], **how: Any) -> list[Any]:
        lowering = jax.ffi.ffi_lowering(self.target, operand_output_aliases=self.aliases, **how)
        ctx = ctx.replace(avals_out=self.results)
        return list(lowering(ctx, *values, **self.options._asdict()))


def _to_time_major_order(logits: Array) -> Array:
    return jnp.moveaxis(logits, -2, 0).reshape(logits.shape)


def _from_time_major_order(stored: Array) -> Array:
    *batch, frames, classes = stored.shape
    return jnp.moveaxis(stored.reshape(frames, *batch, classes), 0, -2)
