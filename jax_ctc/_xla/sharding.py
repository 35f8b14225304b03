"""How operations tell JAX and XLA that their rows are independent."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import ShapedArray
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, AxisType


def vary_together(*arrays: Array) -> list[Array]:
    """Under `shard_map`, makes every array vary over the mesh axes that any of them does.

    Differentiating the cast is what sums the gradient of replicated logits over devices.
    """
    varying = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    missing = [tuple(sorted(frozenset().union(*varying) - axes)) for axes in varying]
    return [
        lax.pcast(array, axes, to="varying") if axes else array
        for array, axes in zip(arrays, missing, strict=True)
    ]


def mesh_of(operands: Sequence[ShapedArray]) -> Any:
    """The operands' abstract mesh, which is empty if none of them has one."""
    return next((x for x in operands if not x.sharding.mesh.empty), operands[0]).sharding.mesh


def _axis_names(spec_entry: Any) -> set[str]:
    return set(spec_entry if isinstance(spec_entry, tuple) else [spec_entry]) - {None}


def explicit_devices(array: ShapedArray, axis: int) -> int:
    """How many ways an array's type says that an axis is split."""
    placement = array.sharding
    return math.prod(placement.mesh.shape[name] for name in _axis_names(placement.spec[axis]))


def automatic_devices(mesh: AbstractMesh) -> int:
    """How many ways the compiler may split an array on its own."""
    return math.prod(mesh.shape[name] for name in mesh.auto_axes)


def automatically_sharded(function: Callable[..., Any], mesh: Any, out_sharding: Any) -> Any:
    """On an explicit mesh, leaves the sharding of a function's insides to the compiler."""
    if not mesh.explicit_axes:
        return function
    return jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=out_sharding)


def merge_specs(operands: Sequence[ShapedArray], ranks: Sequence[int]) -> list[Any]:
    """On an explicit mesh, how the leading axes are sharded: each as its first sharded operand."""
    spec: list[Any] = [None] * max(ranks)
    used: set[str] = set()
    for operand, rank in zip(operands, ranks, strict=True):
        for axis, entry in enumerate(tuple(operand.sharding.spec)[:rank]):
            names = _axis_names(entry)
            if spec[axis] is None and not names & used:
                spec[axis] = entry
                used |= names
    return spec


def shard_alike(arrays: Sequence[Array], rank: int) -> list[Array]:
    """On an explicit mesh, gives the arrays' leading axes the same sharding, as `vmap` needs."""
    types = [jax.typeof(array) for array in arrays]
    if not any(spec := merge_specs(types, [rank] * len(types))):
        return list(arrays)
    return jax.sharding.reshard(list(arrays), jax.NamedSharding(mesh_of(types), jax.P(*spec)))


def may_be_partitioned(ctx: Any) -> bool:
    """Whether XLA may still split the operation that is being lowered between devices."""
    axes = ctx.module_context.axis_context
    if isinstance(axes, mlir.SPMDAxisContext):
        return set(axes.mesh.axis_names) != set(axes.manual_axes)
    return axes.num_devices > 1


def partitioning_attributes(
    operands: Sequence[ShapedArray], results: Sequence[ShapedArray], batch_rank: int
) -> dict[str, Any]:
    """The two attributes that XLA needs to split a custom call along its batch axes.

    Shardy's rule reads like an einsum, with a letter (a "factor") for each axis. All the arrays
    share the batch's letters. It lists their sizes, so a symbolic shape can have no rule.
    """
    sizes = list(operands[0].shape[:batch_rank])

    def factor(index: int) -> str:
        """Shardy's names run from i to z, and then z_1, z_2 and so on."""
        return chr(ord("i") + index) if index < 18 else f"z_{index - 17}"

    def factors(array: ShapedArray) -> str:
        own = range(len(sizes), len(sizes) + array.ndim - batch_rank)
        sizes.extend(array.shape[batch_rank:])
        return f"[{', '.join(map(factor, itertools.chain(range(batch_rank), own)))}]"

    inputs, outputs = (", ".join(map(factors, arrays)) for arrays in (operands, results))
    if any(map(jax.export.is_symbolic_dim, sizes)):
        return {}
    known = ", ".join(f"{factor(index)}={size}" for index, size in enumerate(sizes))
    return {
        "mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": str(batch_rank)}),
        "sdy.sharding_rule": mlir.ir.Attribute.parse(
            f"#sdy.op_sharding_rule<({inputs})->({outputs}) {{{known}}}, custom>"
        ),
    }


def mesh_to_divide(ctx: Any) -> AbstractMesh | None:
    """The devices that the operation being lowered is spread over, if there are several."""
    mesh = mesh_of(ctx.avals_in)
    if mesh.empty:  # Types name no mesh when only a `jit`'s own `in_shardings` do.
        devices = getattr(ctx.module_context.axis_context, "num_devices", 1)
        mesh = AbstractMesh((devices,), ("clips",), (AxisType.Auto,))
    return None if mesh.size == 1 or mesh.are_all_axes_manual else mesh


def divide_batch(
    function: Callable[..., Sequence[Array]],
    mesh: AbstractMesh,
    clips: tuple[int, ...],
    is_shared: Sequence[bool],
    result_types: Sequence[ShapedArray],
    *operands: Array,
) -> list[Array]:
    """Runs `function` on each device's share of the clips, with whole shared operands.

    XLA can split a custom call only if every operand has the batch axes. On an explicit mesh the
    clips stay where they are. An automatic mesh does not show where the clips are, so they are
    spread over all its devices. That moves no data if the batch is sharded over the mesh's leading
    axes.
    """
    spec = list(result_types[0].sharding.spec)[: len(clips)]
    if mesh.explicit_axes:
        placements = [jax.NamedSharding(mesh, jax.P() if x else jax.P(*spec)) for x in is_shared]
        operands = tuple(jax.sharding.reshard(list(operands), placements))

    padded_clips = list(clips)
    devices = automatic_devices(mesh)
    if clips and devices > 1 and not any(spec):
        # The divided axis is padded to a multiple of the devices, so take the one that grows least.
        rounded_up = [(size + devices - 1) // devices * devices for size in clips]
        axis = min(range(len(clips)), key=lambda i: rounded_up[i] / max(clips[i], 1))
        spec, padded_clips[axis] = [None] * axis + [mesh.auto_axes], rounded_up[axis]

    def on_device(*shares: Array | None) -> Sequence[Array]:
        pairs = zip(shares, operands, strict=True)
        return function(
            *(jnp.zeros(like.shape, like.dtype) if x is None else x for x, like in pairs)
        )

    def prepare(x: Array, shared: bool) -> Array | None:
        if shared:  # An empty operand of a `shard_map` crashes the compiler of jaxlib 0.11.2.
            return x if x.size else None
        return _resize_batch(x, padded_clips)

    results = jax.shard_map(
        on_device,
        mesh=mesh,
        in_specs=tuple(jax.P() if shared else jax.P(*spec) for shared in is_shared),
        out_specs=jax.P(*spec),
        axis_names={*mesh.auto_axes, *mesh.explicit_axes},
        check_vma=False,
    )(*map(prepare, operands, is_shared))
    results = [_resize_batch(x, clips) for x in results]
    if mesh.explicit_axes:
        return jax.sharding.reshard(results, [x.sharding for x in result_types])
    return results


def _resize_batch(x: Array, batch: Sequence[int]) -> Array:
    """Pads the leading axes with zeros, or crops them."""
    widths = [(0, new - old, 0) for new, old in zip(batch, x.shape, strict=False)]
    return lax.pad(x, jnp.zeros((), x.dtype), widths + [(0, 0, 0)] * (x.ndim - len(batch)))
