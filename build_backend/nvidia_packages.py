"""Makes a CUDA toolkit out of NVIDIA's packages on PyPI.

CUDA 13's packages hold a whole compiler. CUDA 12's hold the assembler (`ptxas`), the headers and
the runtime, but no `nvcc`. So for a CUDA 12 driver, the `nvcc` of CUDA 13.0 translates our source
to PTX. Everything that the driver sees, which is the machine code and the runtime, comes from CUDA
12.9.

glibc 2.42 added `rsqrt`, and declares it `noexcept`. CUDA's headers do so only from 13.2, and
earlier ones do not compile beside it.
"""

import platform
import re
import shlex
import shutil
from importlib import metadata
from pathlib import Path

OLDEST_CARD = 75  # CUDA 13's nvcc dropped the P100 and V100.

# PTX 9.0 is 8.8 and some new instructions, and ptxas refuses any that the stated version lacks.
_PTXAS_12 = """#!/bin/sh
for argument; do
  case $argument in *.ptx) sed -i 's/^\\.version 9\\.0$/.version 8.8/' "$argument" ;; esac
done
exec {} "$@"
"""
# Drivers before CUDA 12.4 cannot read what CUDA 13 compresses.
_FATBINARY_12 = """#!/bin/sh
exec {} "$@" --compress=false
"""


def requirements(major: int, minor: int) -> list[str]:
    """The packages whose kernels run on a driver for that CUDA version."""
    if major == 12:  # Any CUDA 12 driver runs the machine code of any other CUDA 12.
        return [
            "cuda-toolkit[nvcc,crt,nvvm]==13.0.*",
            "nvidia-cuda-nvcc-cu12==12.9.*",
            "nvidia-cuda-runtime-cu12==12.9.*",
            "nvidia-cuda-cccl-cu12==12.9.*",
        ]
    # Any CUDA 13 driver runs the machine code of a later 13 too, but not its PTX. So the compiler
    # is newer than the driver only where glibc needs that.
    oldest = 2 if _glibc_has_rsqrt() else 0
    limit = f"13.{max(minor, oldest) + 1}" if major == 13 else "14"
    return [f"cuda-toolkit[nvcc,crt,nvvm,cudart,cccl]>=13.{oldest},<{limit}"]


def assemble(major: int, folder: Path) -> Path:
    """Links the installed packages into `folder`, as nvcc expects them, and returns its nvcc."""
    shutil.rmtree(folder, ignore_errors=True)

    def link(package: str, source: str, destination: str) -> None:
        (folder / destination).mkdir(parents=True, exist_ok=True)
        for path in _locate(package, source).iterdir():
            (folder / destination / path.name).symlink_to(path)

    def wrap(tool: str, script: str, real: Path) -> None:
        path = folder / "bin" / tool
        path.unlink()
        path.write_text(script.format(shlex.quote(str(real))))
        path.chmod(0o755)

    # All of CUDA 13's packages install into one folder.
    link("nvidia-cuda-nvcc", "cu13/bin", "bin")
    link("nvidia-nvvm", "cu13/nvvm", "nvvm")
    if major == 12:
        # These headers are copied, because one may be edited below. GCC would follow a link, and
        # then include the unedited header from beside the original.
        shutil.copytree(_locate("nvidia-cuda-crt", "cu13/include/crt"), folder / "include" / "crt")
        link("nvidia-cuda-cccl-cu12", "cuda_cccl/include", "include/cccl")
        link("nvidia-cuda-runtime-cu12", "cuda_runtime/include", "include")
        link("nvidia-cuda-runtime-cu12", "cuda_runtime/lib", "lib")
        tools = _locate("nvidia-cuda-nvcc-cu12", "cuda_nvcc")
        shutil.copy(tools / "include" / "fatbinary_section.h", folder / "include")
        wrap("ptxas", _PTXAS_12, tools / "bin" / "ptxas")
        wrap("fatbinary", _FATBINARY_12, _locate("nvidia-cuda-nvcc", "cu13/bin/fatbinary"))
        if _glibc_has_rsqrt():  # CUDA 13.0's nvcc does not work with 13.2's headers.
            _declare_rsqrt_noexcept(folder / "include" / "crt" / "math_functions.h")
    else:
        link("nvidia-cuda-runtime", "cu13/include", "include")
        link("nvidia-cuda-runtime", "cu13/lib", "lib")
    (folder / "lib64").symlink_to("lib")  # Releases of nvcc differ in which they search.
    return folder / "bin" / "nvcc"


def _glibc_has_rsqrt() -> bool:
    library, version = platform.libc_ver()
    return library == "glibc" and [int(part) for part in version.split(".")[:2]] >= [2, 42]


def _declare_rsqrt_noexcept(header: Path) -> None:
    declaration = r"\b(rsqrt\(double \w\)|rsqrtf\(float \w\))"
    edited = re.sub(declaration, r"\1 noexcept(true)", header.read_text("utf-8"))
    header.write_text(edited, "utf-8")


def _locate(package: str, path: str) -> Path:
    return Path(str(metadata.distribution(package).locate_file(f"nvidia/{path}")))
