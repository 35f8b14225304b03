"""scikit-build-core's backend, which also asks for NVIDIA's compiler where the build needs it."""

import os
from collections.abc import Mapping
from typing import Any

import cuda_toolkit
from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403

Settings = dict[str, Any] | None


def _cuda_requirements(config_settings: Settings) -> list[str]:
    """`-C cmake.define.NAME=VALUE` overrides the environment, as it does for CMake."""
    settings: Mapping[str, Any] = config_settings or {}

    def defined(name: str, variable: str) -> str:
        return settings.get(f"cmake.define.{name}", os.environ.get(variable, ""))

    request = cuda_toolkit.Request(
        mode=defined("JAX_CTC_CUDA", "JAX_CTC_CUDA"),
        nvcc=defined("CMAKE_CUDA_COMPILER", "CUDACXX"),
        host_compiler=defined("CMAKE_CUDA_HOST_COMPILER", "CUDAHOSTCXX"),
    )
    return cuda_toolkit.requirements(request)


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:  # type: ignore[no-redef]
    return build.get_requires_for_build_wheel(config_settings) + _cuda_requirements(config_settings)


def get_requires_for_build_editable(config_settings: Settings = None) -> list[str]:  # type: ignore[no-redef]
    required = build.get_requires_for_build_editable(config_settings)
    return required + _cuda_requirements(config_settings)
