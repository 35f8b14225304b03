"""Which batch axes an operation's operands and results have.

A clip is one array of logits, and a row is one label sequence scored against a clip. An array that
is per clip starts with the clips' batch axes. One that is per row goes on with any further axes
over which rows share a clip, as an n-best list does. A shared one, such as a language model's
table, has no batch axes and is never copied for each row. Only the clips' axes are ever sharded.
"""

import dataclasses
import enum
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.core import ShapedArray
from jax.typing import DTypeLike

from jax_ctc._guards import unguarded
from jax_ctc._xla import sharding


class Kind(enum.IntEnum):
    CLIP = enum.auto()
    ROW = enum.auto()
    SHARED = enum.auto()


CLIP, ROW, SHARED = Kind.CLIP, Kind.ROW, Kind.SHARED


class Shaped(NamedTuple):
    """Like `jax.ShapeDtypeStruct`, but quick enough to make in every call on the host."""

    shape: tuple[int, ...]
    dtype: Any


# Each operand's `Shaped` for one clip, by name. Per-row ones have a leading axis of rows.
Operands = SimpleNamespace


class Result(NamedTuple):
    """A result for one clip or one row."""

    kind: Kind
    shape: tuple[int, ...]
    dtype: DTypeLike
    like_logits: bool = False  # Laid out and sharded as the first operand is.
    reuses: str | None = None  # An operand of the same type, whose buffer XLA may give it.


@dataclasses.dataclass(frozen=True)
class Signature:
    """What an operation takes and gives.

    Attributes:
        operands: Each operand's name and kind, in the handler's order. The first is per clip.
        results: `(options, operands) -> results`, from the shapes for one clip.
        clips_from: The operand whose shape is the clips' batch shape.
        clips_from_own_axes: How many axes of its own that operand has after the batch shape.
        rows_from: The operand whose shape is the rows' batch shape, if there are rows.
        rows_from_own_axes: How many axes of its own that operand has after the batch shape.
        state: Operands that come out again, updated, after `results`. XLA may give the handler one
            buffer for both, so it must copy the operand to the result only where they differ.
        like_logits: Operands that are laid out as the first is.
        sums_rows: Whether a per-clip result depends on the rows, so that `vmap` over rows needs a
            clip for each.
    """

    operands: Mapping[str, Kind]
    results: Callable[[Any, Operands], Sequence[Result]]
    clips_from: str = "logit_lengths"
    clips_from_own_axes: int = 0
    rows_from: str | None = None
    rows_from_own_axes: int = 0
    state: Sequence[str] = ()
    like_logits: Sequence[str] = ()
    sums_rows: bool = False

    @functools.cached_property
    def kinds(self) -> list[Kind]:
        return list(self.operands.values())

    def batch_shapes(self, operands: Sequence[Any]) -> dict[Kind, tuple[int, ...]]:
        shapes = {name: x.shape for name, x in zip(self.operands, operands, strict=True)}
        clips = shapes[self.clips_from]
        clips = clips[: len(clips) - self.clips_from_own_axes]
        rows = shapes[self.rows_from] if self.rows_from else clips
        return {CLIP: clips, ROW: rows[: len(rows) - self.rows_from_own_axes], SHARED: ()}

    def one_clip(self, operands: Sequence[Any]) -> Operands:
        batch = self.batch_shapes(operands)
        rows_per_clip = math.prod(batch[ROW][len(batch[CLIP]) :])

        def one(x: Any, kind: Kind) -> Shaped:
            own = x.shape[len(batch[kind]) :]
            return Shaped((rows_per_clip, *own) if kind is ROW else own, x.dtype)

        return Operands(**dict(zip(self.operands, map(one, operands, self.kinds), strict=True)))

    def describe(self, clip: Operands, options: Any) -> list[Result]:
        """The results, and then the state."""

        def updated(name: str) -> Result:
            kind, old = self.operands[name], getattr(clip, name)
            return Result(kind, old.shape[1:] if kind is ROW else old.shape, old.dtype, reuses=name)

        return [*self.results(options, clip), *map(updated, self.state)]

    def types(self, operands: Sequence[Any], results: Sequence[Result]) -> list[ShapedArray]:
        """The results with their batch axes, sharded as those of the operands' types are."""
        batch = self.batch_shapes(operands)
        batch_spec = sharding.merge_specs(operands, [len(batch[kind]) for kind in self.kinds])
        mesh = sharding.mesh_of(operands)

        def type_of(result: Result) -> ShapedArray:
            shape = batch[result.kind]
            spec = operands[0].sharding.spec if result.like_logits else batch_spec[: len(shape)]
            return operands[0].update(  # Which keeps its varying axes.
                shape=shape + result.shape,
                dtype=jnp.dtype(result.dtype),
                weak_type=False,
                sharding=jax.NamedSharding(mesh, jax.P(*spec)),
            )

        return [type_of(result) for result in results]

    @unguarded  # Lowering and differentiation come after the public function has returned.
    def map_clips(
        self, function: Callable[..., Sequence[Array]], *operands: Array, options: Any
    ) -> list[Array]:
        """Runs `function(options, *operands)`, written for one clip, on a whole batch.

        Its per-row operands and results have one leading axis, over the clip's rows.
        """
        clips, clip = self.batch_shapes(operands)[CLIP], self.one_clip(operands)
        shapes = vars(clip).values()
        types = self.types([jax.typeof(x) for x in operands], self.describe(clip, options))

        def on_clip(*operands: Array) -> list[Array]:
            flat = [x.reshape(like.shape) for x, like in zip(operands, shapes, strict=True)]
            results = zip(function(options, *flat), types, strict=True)
            return [x.reshape(like.shape[len(clips) :]) for x, like in results]

        run: Callable[..., Any] = on_clip
        for _ in clips:
            run = jax.vmap(run, [None if kind is SHARED else 0 for kind in self.kinds])
        shardings = [result.sharding for result in types]
        return sharding.automatically_sharded(run, shardings[0].mesh, shardings)(*operands)


def map_shared_logits(
    function: Callable[..., Any], logits: Array, logit_lengths: Array, *rows: Array
) -> Any:
    """Calls `function` with equal batch shapes, mapping the axes along which logits broadcast.

    Each of `rows` starts with the rows' batch shape.
    """
    for axis, size in enumerate(rows[0].shape[: logit_lengths.ndim]):
        if logit_lengths.shape[axis] != size:
            inner = functools.partial(
                map_shared_logits, function, logits.squeeze(axis), logit_lengths.squeeze(axis)
            )
            alike = sharding.shard_alike(rows, logit_lengths.ndim)
            return jax.vmap(inner, in_axes=axis, out_axes=axis)(*alike)
    return function(logits, logit_lengths, *rows)
