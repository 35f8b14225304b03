"""Chooses the CUDA compiler and the architectures to build for.

The machine's own nvcc is used if it works and suits the driver and the cards. Otherwise the
backend has pip fetch NVIDIA's packages. CMake then runs this file, and reads its choice as JSON.
"""

import argparse
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import cuda_driver
import nvidia_packages
from cuda_driver import Driver

# Machine code also runs on later cards of its family, and sm_90's PTX on any card newer than it.
ALL_ARCHITECTURES = ["60-real", "70-real", "75-real", "80-real", "90", "100-real", "120-real"]
# Without a driver to go by, build what every driver runs.
ANY_DRIVER = Driver(12, 0, [])


class Request(NamedTuple):
    mode: str = "AUTO"
    nvcc: str = ""
    host_compiler: str = ""

    @property
    def optional(self) -> bool:
        return self.mode.upper() in ("AUTO", "")

    @property
    def declined(self) -> bool:
        return self.mode.upper() in ("OFF", "0", "NO", "N", "FALSE")  # As CMake reads them.


class Unusable(Exception):
    """Says why a compiler, or a choice of architectures, cannot build the kernels."""


def requirements(request: Request) -> list[str]:
    """What pip must add to the build's environment."""
    driver = cuda_driver.find()
    if request.declined or (request.optional and not driver):
        return []
    try:
        _system_nvcc(request, driver)
    except Unusable:
        try:
            return _packages_for(driver or ANY_DRIVER)
        except Unusable:
            pass  # CMake reports it.
    return []


def find_nvcc(request: Request, driver: Driver | None, folder: Path) -> str:
    try:
        return _system_nvcc(request, driver)
    except Unusable as first:
        if request.optional and not driver:
            raise
        try:
            return _packaged_nvcc(request, driver or ANY_DRIVER, folder)
        except Unusable as second:
            raise Unusable(f"{first}\n{second}") from None


def choose_architectures(asked: str, known: list[int], cards: list[int]) -> list[str]:
    """The architectures to build for, in CMake's notation. The compiler supports `known`."""
    if asked not in ("", "native", "all"):
        return re.split("[,;]", asked)
    if asked == "native" and not cards:
        raise Unusable("JAX_CTC_CUDA_ARCHITECTURES is native, but no card is visible.")
    if asked == "all" or not cards:
        return [name for name in ALL_ARCHITECTURES if int(name.removesuffix("-real")) in known]
    # A card that is newer than the compiler runs the PTX of the nearest older one.
    nearest = {max((each for each in known if each <= card), default=0) for card in cards}
    return [str(each) for each in sorted(nearest - {0})]


def _system_nvcc(request: Request, driver: Driver | None) -> str:
    nvcc = shutil.which(request.nvcc or "nvcc")
    if not (nvcc or request.nvcc) and (root := os.environ.get("CUDA_PATH")):
        nvcc = shutil.which(f"{root}/bin/nvcc")
    if not nvcc:
        raise Unusable(f"There is no {request.nvcc}." if request.nvcc else "No nvcc is on PATH.")
    _check(nvcc, request, driver, _major_version(nvcc))
    if driver and driver.cards and (card := max(driver.cards)) not in _known_architectures(nvcc):
        raise Unusable(f"{nvcc} cannot compile for this machine's sm_{card} card.")
    return nvcc


def _packages_for(driver: Driver) -> list[str]:
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        raise Unusable("NVIDIA's packages are for Linux on x86-64 and aarch64.")
    if driver.major < 12:
        raise Unusable(
            f"The driver supports only CUDA {driver.major}.{driver.minor}, and jax_ctc needs 12. "
            "Upgrade it to version 525 or newer."
        )
    if driver.cards and (card := max(driver.cards)) < nvidia_packages.OLDEST_CARD:
        raise Unusable(
            f"The nvcc on PyPI cannot compile for this machine's sm_{card} card. Install the CUDA "
            "12 toolkit, and put its nvcc on PATH."
        )
    return nvidia_packages.requirements(driver.major, driver.minor)


def _packaged_nvcc(request: Request, driver: Driver, folder: Path) -> str:
    packages = _packages_for(driver)
    try:
        nvcc = str(nvidia_packages.assemble(driver.major, folder))
    except metadata.PackageNotFoundError as error:
        raise Unusable(
            f"{error.name} is not installed. A build without pip's isolation first needs "
            f"`pip install {shlex.join(packages)}`."
        ) from None
    _check(nvcc, request, driver, min(driver.major, 13))
    return nvcc


def _check(nvcc: str, request: Request, driver: Driver | None, major: int) -> None:
    """Raises Unusable unless `nvcc` works here. Its kernels need a driver for CUDA `major`."""
    if major < 12:
        raise Unusable(f"{nvcc} is from CUDA {major}, and jax_ctc needs 12 or newer.")
    if driver and major > driver.major:
        raise Unusable(f"{nvcc} is from CUDA {major}, and the driver supports only {driver.major}.")
    # Each CUDA refuses C++ compilers and C libraries that are much newer than itself.
    flags = shlex.split(os.environ.get("CUDAFLAGS", ""))
    flags += ["-ccbin", request.host_compiler] if request.host_compiler else []
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probe.cu")
        source.write_text("#include <string>\n__global__ void Probe() {}\nint main() {}\n")
        try:
            _run(nvcc, *flags, "-std=c++20", str(source), "-o", f"{folder}/probe")
        except Unusable as error:
            remedy = "To give nvcc another C++ compiler, set CUDAHOSTCXX."
            raise Unusable(f"{error}\n{remedy}") from None


def _major_version(nvcc: str) -> int:
    if release := re.search(r"release (\d+)", _run(nvcc, "--version")):
        return int(release[1])
    raise Unusable(f"{nvcc} is not nvcc.")


def _known_architectures(nvcc: str) -> list[int]:
    return [int(number) for number in re.findall(r"sm_(\d+)", _run(nvcc, "--list-gpu-code"))]


def _run(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise Unusable(f"{command[0]} does not work here:\n{result.stdout}{result.stderr}".strip())
    return result.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="for NVIDIA's packages")
    parser.add_argument("--mode", default="AUTO")
    parser.add_argument("--architectures", default="")
    parser.add_argument("--nvcc", default="")
    parser.add_argument("--host-compiler", default="")
    arguments = parser.parse_args()
    request = Request(
        arguments.mode,
        arguments.nvcc or os.environ.get("CUDACXX", ""),
        arguments.host_compiler or os.environ.get("CUDAHOSTCXX", ""),
    )
    driver = cuda_driver.find()
    try:
        nvcc = find_nvcc(request, driver, arguments.folder.absolute())
        architectures = choose_architectures(
            arguments.architectures, _known_architectures(nvcc), (driver or ANY_DRIVER).cards
        )
    except Unusable as error:
        choice = {"nvcc": "", "architectures": "", "problem": str(error)}
    else:
        choice = {"nvcc": nvcc, "architectures": ";".join(architectures), "problem": ""}
    print(json.dumps(choice))


if __name__ == "__main__":
    main()
