"""Makes a kernel behave like a built-in JAX operation under `jit`, `vmap` and sharding."""

import enum
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.interpreters import batching, mlir

from jax_ctc._xla import custom_call, extensions, sharding
from jax_ctc._xla.buffers import declared_buffers
from jax_ctc._xla.signature import CLIP, ROW, SHARED, Kind, Shaped, Signature


class Implementation(enum.Enum):
    KERNEL = enum.auto()  # The handler in the platform's extension.
    PLAIN = enum.auto()  # Plain JAX.
    HOST = enum.auto()  # The CPU's handler, through a callback.
    COMPOSED = enum.auto()  # Other operations, which each choose for themselves.


KERNEL, PLAIN, HOST = Implementation.KERNEL, Implementation.PLAIN, Implementation.HOST
COMPOSED = Implementation.COMPOSED


class Operation:
    """A JAX primitive with an implementation for each platform.

    Call it as `operation(*arrays, options=..., backend=...)`. `options` is a named tuple whose
    fields reach the handler as attributes. If its `time_major` is set, the handler gets logits with
    time as their outermost axis in memory, which makes a transposition before the call free.

    Args:
        name: The handler's name in the extensions, which also declare its workspace.
        signature: Its operands and results.
        platforms: What runs on `"cpu"`, on `"cuda"` and on any `"other"` platform. The last also
            stands in for a missing kernel, unless the backend is `"native"`.
        plain: `(options, *operands) -> arrays`: the operation on one clip, in plain JAX.
        composed: `(*operands, options, backend) -> arrays`: the whole batch, by other operations.
    """

    def __init__(
        self,
        name: str,
        signature: Signature,
        *,
        platforms: Mapping[str, Implementation],
        plain: Callable[..., Sequence[Array]] | None = None,
        composed: Callable[..., Sequence[Array]] | None = None,
    ) -> None:
        self.name, self.signature, self.platforms, self._plain = name, signature, platforms, plain
        self._composed = composed
        self.primitive = jax.extend.core.Primitive(f"ctc_{name}")
        self.primitive.multiple_results = True
        jitted = jax.jit(self.primitive.bind, static_argnames=("options", "backend"))
        # An eager call compiles, even under `disable_jit`, where it would call itself forever.
        self.primitive.def_impl(jax.disable_jit(False)(jitted))
        self.primitive.def_abstract_eval(self._types)
        batching.fancy_primitive_batchers[self.primitive] = self._batch
        # JAX would reuse a lowered callback, and on a TPU each needs a channel of its own.
        cacheable = HOST not in platforms.values()
        for platform in platforms:
            mlir.register_lowering(
                self.primitive,
                functools.partial(self._lower, platform),
                platform=None if platform == "other" else platform,
                cacheable=cacheable,
            )

    def __call__(self, *operands: Array, options: Any, backend: str = "auto") -> list[Array]:
        operands = tuple(sharding.vary_together(*operands))
        return self.primitive.bind(*operands, options=options, backend=backend)

    def plain(self, *operands: Array, options: Any) -> list[Array]:
        """The plain-JAX kernel on a whole batch."""
        if self._plain is None:
            raise ValueError(f'`{self.name}` has no plain-JAX kernel; use backend="host".')
        return self.signature.map_clips(self._plain, *operands, options=options)

    def on_host(self, *operands: Any, options: Any) -> list[np.ndarray]:
        """Runs the CPU kernel on NumPy arrays, with no JAX, no compilation and no GIL."""
        arrays = [np.asarray(x, order="C") for x in operands]
        batch, clip = self.signature.batch_shapes(arrays), self.signature.one_clip(arrays)
        results = self.signature.describe(clip, options)
        workspace = declared_buffers(self.name, options, clip, extensions.host)
        outputs = [np.empty(batch[x.kind] + x.shape, x.dtype) for x in results + workspace]
        self.fill_on_host(arrays, outputs, options)
        return outputs[: len(results)]

    def fill_on_host(self, arrays: list[Any], outputs: list[np.ndarray], options: Any) -> None:
        """`on_host` in half the time, for a caller that has made the results and workspace."""
        attributes = options._asdict() | {"time_major": False}
        extensions.host.module.call(self.name, arrays, outputs, attributes)

    def _types(self, *operands: ShapedArray, options: Any, **_: Any) -> list[ShapedArray]:
        results = self.signature.describe(self.signature.one_clip(operands), options)
        return self.signature.types(operands, results)

    def _batch(
        self, axis: Any, operands: Sequence[Array], dims: Sequence[int | None], **params: Any
    ) -> tuple[list[Array], list[int | None]]:
        """Folds the mapped axis into the clips, or into the rows if only those are mapped."""
        kinds = self.signature.kinds
        unmapped = [_without_axis(x, dim) for x, dim in zip(operands, dims, strict=True)]
        results = self.signature.describe(self.signature.one_clip(unmapped), params["options"])
        mapped = {kind for kind, dim in zip(kinds, dims, strict=True) if dim is not None}
        if not mapped:
            return self.primitive.bind(*operands, **params), [None] * len(results)
        if SHARED in mapped:
            return self._call_for_each(axis, operands, dims, **params), [0] * len(results)
        new_axis: dict[Kind, int | None] = {CLIP: 0, ROW: 0, SHARED: None}
        if mapped == {ROW} and not self.signature.sums_rows:
            # The rows share their clip. Giving the logits a new axis of size 1 would do that too,
            # but XLA computes wrong values when it shards such an axis.
            new_axis |= {CLIP: None, ROW: len(self.signature.batch_shapes(unmapped)[CLIP])}

        def place(x: Array, dim: int | None, destination: int | None) -> Array:
            if destination is None:
                return x
            x = batching.bdim_at_front(x, dim, axis.size, axis.explicit_mesh_axis)
            return jnp.moveaxis(x, 0, destination)

        placed = map(place, operands, dims, [new_axis[kind] for kind in kinds])
        return self(*placed, **params), [new_axis[result.kind] for result in results]

    def _call_for_each(
        self, axis: Any, operands: Sequence[Array], dims: Sequence[int | None], **params: Any
    ) -> list[Array]:
        """Loops over the mapped axis, since one call takes one value of each shared operand."""
        stacks = [
            None if dim is None else batching.bdim_at_front(x, dim, axis.size)
            for x, dim in zip(operands, dims, strict=True)
        ]

        def call(slices: Sequence[Array | None]) -> list[Array]:
            pairs = zip(operands, slices, strict=True)
            return self(*(whole if part is None else part for whole, part in pairs), **params)

        return lax.map(call, stacks)

    def _choose(self, platform: str, backend: str) -> Implementation:
        if backend == "jax":
            return PLAIN
        if backend == "host":
            # On a CPU, run the kernel directly. JAX copies a callback's arguments on the CPU's
            # thread pool, which deadlocks if callbacks occupy that pool.
            return KERNEL if platform == "cpu" else HOST
        if platform != "other" and self.platforms[platform] is not KERNEL:
            return self.platforms[platform]
        if not (problem := extensions.why_missing(platform, self.name)):
            return KERNEL
        if backend == "native":
            raise RuntimeError(f'backend="native" cannot run: {problem}')
        if platform != "other":
            extensions.warn_once(f"Using a slower fallback on this device: {problem}")
        return self.platforms["other"]

    def _lower(
        self,
        platform: str,
        ctx: Any,
        *values: Any,
        options: Any,
        backend: str,
        divided: bool = False,
    ) -> Any:
        """`divided` says that the operands are already one device's share of the batch."""
        implementation = self._choose(platform, backend)
        if implementation is PLAIN:
            return _lower_traced(functools.partial(self.plain, options=options), ctx, values)
        if implementation is COMPOSED and self._composed:
            composed = functools.partial(self._composed, options=options, backend=backend)
            return _lower_traced(composed, ctx, values)
        xla_can_divide = implementation is KERNEL and SHARED not in self.signature.kinds
        if not (xla_can_divide or divided) and (mesh := sharding.mesh_to_divide(ctx)):
            divide = functools.partial(
                sharding.divide_batch,
                functools.partial(
                    self.primitive.bind, options=options, backend=backend, divided=True
                ),
                mesh,
                self.signature.batch_shapes(ctx.avals_in)[CLIP],
                [kind is SHARED for kind in self.signature.kinds],
                ctx.avals_out,
            )
            return _lower_traced(divide, ctx, values)
        if implementation is HOST:
            run = functools.partial(self.on_host, options=options)
            shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in ctx.avals_out]
            return _lower_traced(functools.partial(jax.pure_callback, run, shapes), ctx, values)
        extension = extensions.by_platform[platform]
        return self._lower_kernel(extension, ctx, values, options, xla_can_divide)

    def _lower_kernel(
        self,
        extension: extensions.Extension,
        ctx: Any,
        values: Sequence[Any],
        options: Any,
        xla_can_divide: bool,
    ) -> list[Any]:
        clip = self.signature.one_clip(ctx.avals_in)
        results = self.signature.describe(clip, options)
        results += declared_buffers(self.name, options, clip, extension)
        call = custom_call.CustomCall(
            extension.target(self.name),
            options,
            self.signature.types(ctx.avals_in, results),
            operands_like_logits=[
                i == 0 or name in self.signature.like_logits
                for i, name in enumerate(self.signature.operands)
            ],
            results_like_logits=[result.like_logits for result in results],
            aliases={
                list(self.signature.operands).index(result.reuses): index
                for index, result in enumerate(results)
                if result.reuses
            },
        )
        if xla_can_divide and sharding.may_be_partitioned(ctx):
            batch_rank = len(self.signature.batch_shapes(ctx.avals_in)[CLIP])
            return call.partitionable(ctx, values, batch_rank)[: len(ctx.avals_out)]
        return call.whole(ctx, values)[: len(ctx.avals_out)]


def default_platform_has_kernels() -> bool:
    """Whether the platform on which JAX runs programs, unless told otherwise, has an extension."""
    platform = jax.default_backend()
    return not extensions.why_missing("cuda" if platform == "gpu" else platform)


def default_kernels_are_for_cpu() -> bool:
    """Whether programs reach the CPU's kernels, unless JAX is told to run them elsewhere."""
    return jax.default_backend() == "cpu" and extensions.by_platform["cpu"].name == "cpu"


def _without_axis(x: Array, axis: int | None) -> Shaped:
    return Shaped(tuple(size for i, size in enumerate(x.shape) if i != axis), x.dtype)


def _lower_traced(function: Callable[..., Any], ctx: Any, values: Sequence[Any]) -> Any:
    # Drops `shard_map`'s varying axes. They no longer matter at lowering, and the carry of every
    # loop in plain JAX would have to match them.
    types = [ShapedArray(x.shape, x.dtype, sharding=x.sharding) for x in ctx.avals_in]
    return mlir.lower_fun(function)(ctx.replace(avals_in=types), *values)
