"""A pytree whose NumPy arrays stay on the host until JAX first needs them.

Putting the arrays on a device starts XLA, and a process that forks after that hangs in its workers.
But if the leaves stayed NumPy arrays, JAX would copy them to the device at every call. So they are
copied once, when the pytree is first flattened.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any, Self, TypeVar

import jax

from jax_ctc._guards import unguarded

_Class = TypeVar("_Class", bound=type)


class HostPytree:
    """The base of such a dataclass. Its fields are arrays, unless marked static as JAX's are."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_leaves"}

    def _on_device(self) -> Self:
        return jax.tree.map(lambda leaf: leaf, self)


def register_host_pytree(cls: _Class) -> _Class:
    """Takes the place of `jax.tree_util.register_dataclass`."""
    fields = dataclasses.fields(cls)
    static = [field.name for field in fields if field.metadata.get("static")]
    arrays = [field.name for field in fields if field.name not in static]

    def flatten(tree: HostPytree) -> tuple[list[Any], tuple[Any, ...]]:
        values = vars(tree)
        if "_leaves" not in values:
            values["_leaves"] = _put_on_device([values[name] for name in arrays])
        return values["_leaves"], tuple(values[name] for name in static)

    def flatten_with_keys(tree: HostPytree) -> tuple[list[Any], tuple[Any, ...]]:
        leaves, constants = flatten(tree)
        return list(zip(map(jax.tree_util.GetAttrKey, arrays), leaves, strict=True)), constants

    def unflatten(constants: Any, leaves: Iterable[Any]) -> HostPytree:
        leaves = list(leaves)
        tree = cls(**dict(zip(arrays + static, [*leaves, *constants], strict=True)))
        vars(tree)["_leaves"] = leaves  # Whatever JAX put in must come out again.
        return tree

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls


@unguarded
def _put_on_device(arrays: list[Any]) -> list[Any]:
    with jax.ensure_compile_time_eval():  # The first use may be in a traced function.
        return jax.device_put(arrays)
