"""Loads the compiled extensions, refuses ones that do not match, and registers their handlers."""

import contextlib
import ctypes
import functools
import importlib
import re
import warnings
from dataclasses import dataclass
from types import ModuleType

import jax
import jaxlib

from jax_ctc._version import __version__, source_digest

_PIP_REINSTALL = "pip install --force-reinstall --no-deps --no-cache-dir ."
_UV_REINSTALL = "uv sync --inexact --reinstall-package jax-ctc"
CPU_REMEDY = (
    f"Run `{_PIP_REINSTALL}` in the jax_ctc checkout, or `{_UV_REINSTALL}` in a uv project."
)
CUDA_REMEDY = (
    f"On this machine, run `JAX_CTC_CUDA=ON {_PIP_REINSTALL}` in the jax_ctc checkout, or "
    f"`JAX_CTC_CUDA=ON {_UV_REINSTALL}` in a uv project. The build needs no CUDA toolkit, and "
    "reports the reason if it cannot compile the kernels."
)


@dataclass(frozen=True)
class Extension:
    """The kernels for one kind of device."""

    name: str
    module: ModuleType

    def target(self, operation: str) -> str:
        return f"jax_ctc_{self.name}_{operation}"

    def register(self, platform: str) -> None:
        for operation, handler in self.module.handlers.items():
            jax.ffi.register_ffi_target(self.target(operation), handler, platform=platform)
            jax.ffi.register_ffi_target_as_batch_partitionable(self.target(operation))


def _driver_version() -> int:
    """The CUDA version of the driver, or 0 if there is none.

    Asking the CUDA runtime would start the driver, after which `CUDA_VISIBLE_DEVICES` has no effect
    and forked processes cannot use a GPU.
    """
    version = ctypes.c_int()
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value


def _release(version: str) -> list[int]:
    """The three numbers of a version such as "0.10.2.dev20260101"."""
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _load(name: str, platform: str) -> Extension:
    """Checks before registering, since a handler that XLA rejects stops JAX from starting."""
    module = importlib.import_module(f"jax_ctc_kernels.{name}")
    if module.version != __version__:
        raise ImportError(f"they are from jax_ctc {module.version}, and this is {__version__}")
    if source_digest() not in (None, module.source_digest):
        raise ImportError("they were built from other sources than those in this checkout")
    if _release(jaxlib.__version__) < _release(module.jaxlib_version):
        raise ImportError(
            f"they need jaxlib {module.jaxlib_version} or newer, and this is {jaxlib.__version__} "
            "(upgrading jax also fixes that)"
        )
    if name == "cuda" and 0 < (driver := _driver_version() // 1000) < module.cuda_version // 1000:
        raise ImportError(
            f"they were built with CUDA {module.cuda_version // 1000}, and the driver supports "
            f"only CUDA {driver}"
        )
    extension = Extension(name, module)
    extension.register(platform)
    return extension


by_platform: dict[str, Extension] = {}
cuda_problem = ""

try:
    by_platform["cpu"] = _load("cpu", "cpu")
except ImportError as error:
    raise ImportError(f"jax_ctc cannot load its CPU kernels: {error}. {CPU_REMEDY}") from error

try:
    by_platform["cuda"] = _load("cuda", "CUDA")  # Targets under "cuda" would never be registered.
except ModuleNotFoundError:
    cuda_problem = "jax_ctc was built without its CUDA kernels"
except ImportError as error:
    cuda_problem = f"jax_ctc cannot load its CUDA kernels: {error}"


# What callbacks run, on any platform.
host = by_platform["cpu"]


def why_missing(platform: str, operation: str | None = None) -> str:
    """Why a platform lacks its extension or an operation's handler, and what to do; else empty."""
    if platform not in ("cpu", "cuda"):
        return "jax_ctc has kernels for CPU and CUDA, and none for this platform."
    remedy = CUDA_REMEDY if platform == "cuda" else CPU_REMEDY
    if platform not in by_platform:
        return f"{cuda_problem}. {remedy}"
    if operation and operation not in by_platform[platform].module.handlers:
        return f"jax_ctc's {platform.upper()} kernels have no `{operation}` handler. {remedy}"
    return ""


@functools.cache
def warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=2)
