"""Exempts this package from JAX's strict modes, which users turn on to check their own code."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_config: Any = jax.config


def unguarded(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Runs a function with JAX's default rules for promoting dtypes and ranks, and for transfers.

    Every public array function has this decorator. Those functions check labels and lengths on the
    host, which a transfer guard would refuse. They also mix arrays of different dtypes and ranks,
    which strict promotion would refuse.
    """

    @functools.wraps(function)
    def run(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        if not _any_guard_is_on():  # Entering the contexts would slow small eager calls.
            return function(*args, **kwargs)
        with (
            jax.numpy_dtype_promotion("standard"),
            jax.numpy_rank_promotion("allow"),
            jax.transfer_guard("allow"),
        ):
            return function(*args, **kwargs)

    return run


def _any_guard_is_on() -> bool:
    return (
        _config.jax_numpy_dtype_promotion != "standard"
        or _config.jax_numpy_rank_promotion != "allow"
        or _config.jax_transfer_guard_host_to_device not in (None, "allow")
        or _config.jax_transfer_guard_device_to_host not in (None, "allow")
        or _config.jax_transfer_guard_device_to_device not in (None, "allow")
    )
