"""What a build downloads and compiles with, on machines made of a mock driver and a mock nvcc."""

import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="CUDA needs Linux")

BACKEND = Path(__file__).parents[2] / "build_backend"
KNOWN = {
    11: [60, 70, 75, 80, 86, 89, 90],
    12: [60, 70, 75, 80, 86, 89, 90],
    13: [75, 80, 86, 89, 90, 100, 120],
}
MOCK_NVCC = """#!/bin/sh
case $1 in
  --version) echo "Cuda compilation tools, release {major}.4" ;;
  --list-gpu-code) printf 'sm_%s\\n' {known} ;;
  *) echo "unsupported GNU version"; exit {status} ;;
esac
"""
MATH_HEADER_WITH_RSQRT = """#include_next <math.h>
extern "C" double rsqrt(double) noexcept(true);
extern "C" float rsqrtf(float) noexcept(true);
"""


@pytest.fixture(scope="module")
def libcuda(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("mock_libcuda.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1"], check=True)
    return folder


def mock_driver(libcuda, version, card):
    return {
        "LD_LIBRARY_PATH": f"{libcuda}:{os.environ.get('LD_LIBRARY_PATH', '')}",
        "MOCK_CUDA_VERSION": str(version),
        "MOCK_CUDA_CARD": str(card),
    }


def pretend_glibc(version):
    return f"import platform; platform.libc_ver = lambda: ('glibc', {version!r}); "


@pytest.fixture
def build(libcuda, tmp_path):
    """The packages that a build asks for, and what it tells CMake if none of them is installed."""

    def run(
        driver=0, card=0, nvcc=None, nvcc_works=True, mode="AUTO", architectures="", glibc="2.36"
    ):
        if nvcc:
            known = " ".join(map(str, KNOWN[nvcc]))
            script = MOCK_NVCC.format(major=nvcc, known=known, status=int(not nvcc_works))
            (tmp_path / "nvcc").write_text(script)
            (tmp_path / "nvcc").chmod(0o755)
        machine = mock_driver(libcuda, driver, card) | {"PATH": str(tmp_path)}
        code = pretend_glibc(glibc)
        code += f"import cuda_toolkit as t; print(*t.requirements(t.Request({mode!r}))); t.main()"
        options = [f"--folder={tmp_path}/toolkit", f"--mode={mode}"]
        options += [f"--architectures={architectures}"]
        command = [sys.executable, "-S", "-B", "-c", code, *options]  # -S hides every package.
        output = subprocess.check_output(command, env=machine, cwd=BACKEND, text=True)
        packages, choice = output.splitlines()
        wanted = {each.name: each.specifier for each in map(Requirement, packages.split())}
        return wanted, json.loads(choice)

    return run


@pytest.mark.parametrize("machine", [{}, {"nvcc": 11}, {"driver": 13000, "mode": "OFF"}])
def test_nothing_is_downloaded_without_a_driver_or_when_declined(build, machine):
    packages, choice = build(**machine)
    assert not packages
    assert not choice["nvcc"]


@pytest.mark.parametrize(
    "machine",
    [
        {"driver": 12000, "card": 75},
        {"driver": 12040},
        {"mode": "ON"},
        {"driver": 12040, "card": 75, "nvcc": 13},
        {"driver": 12040, "card": 75, "nvcc": 11},
        {"driver": 12080, "card": 120, "nvcc": 12},
        {"driver": 12040, "card": 75, "nvcc": 12, "nvcc_works": False},
    ],
    ids=str,
)
def test_cuda_12_comes_from_pypi_when_no_nvcc_suits(build, machine):
    packages, choice = build(**machine)
    assert {"nvidia-cuda-nvcc-cu12", "nvidia-cuda-runtime-cu12"} <= packages.keys()
    assert not choice["nvcc"]
    assert "pip install 'cuda-toolkit[" in choice["problem"]


@pytest.mark.parametrize(
    ("driver", "glibc", "allowed"),
    [
        (13000, "2.41", ["13.0.2"]),
        (13020, "2.41", ["13.0.2", "13.2.1"]),
        (13000, "2.42", ["13.2.1"]),
        (13010, "2.43.9000", ["13.2.1"]),
        (13030, "2.42", ["13.2.1", "13.3"]),
    ],
)
def test_cuda_13_from_pypi_suits_the_driver_and_glibc(build, driver, glibc, allowed):
    packages, _ = build(driver, card=90, glibc=glibc)
    assert list(packages) == ["cuda-toolkit"]
    assert list(packages["cuda-toolkit"].filter(["12.9.1", "13.0.2", "13.2.1", "13.3"])) == allowed


@pytest.mark.parametrize(
    ("machine", "architectures"),
    [
        ({"driver": 12000, "card": 70, "nvcc": 12}, "70"),
        ({"driver": 13000, "card": 89, "nvcc": 12, "architectures": "native"}, "89"),
        ({"driver": 13000, "card": 90, "nvcc": 13, "architectures": "75-real,80"}, "75-real;80"),
        ({"nvcc": 13}, "75-real;80-real;90;100-real;120-real"),
        ({"driver": 12040, "nvcc": 12}, "60-real;70-real;75-real;80-real;90"),
        (
            {"driver": 12040, "card": 75, "nvcc": 12, "architectures": "all"},
            "60-real;70-real;75-real;80-real;90",
        ),
    ],
    ids=str,
)
def test_an_nvcc_that_suits_is_used_for_the_cards_present(build, tmp_path, machine, architectures):
    packages, choice = build(**machine)
    assert not packages
    assert choice == {"nvcc": f"{tmp_path}/nvcc", "architectures": architectures, "problem": ""}


@pytest.mark.parametrize(
    ("machine", "problem"),
    [
        ({"driver": 11080, "card": 75, "nvcc": 12}, "supports only CUDA 11.8"),
        ({"driver": 13000, "card": 70, "nvcc": 13}, "sm_70 card. Install the CUDA 12 toolkit"),
        ({"nvcc": 13, "architectures": "native"}, "no card is visible"),
    ],
    ids=str,
)
def test_a_machine_that_cannot_have_kernels_is_told_why(build, machine, problem):
    packages, choice = build(**machine, mode="ON")
    assert not packages
    assert problem in choice["problem"]


@pytest.mark.slow
@pytest.mark.nvidia
def test_the_real_cuda_13_packages_make_a_working_compiler(libcuda, tmp_path):
    if not any(metadata.distributions(name="nvidia-cuda-nvcc")):
        pytest.skip("needs cuda-toolkit[nvcc,crt,nvvm,cudart,cccl]")
    command = [sys.executable, "-B", "cuda_toolkit.py", f"--folder={tmp_path}", "--nvcc=hidden"]
    machine = os.environ | mock_driver(libcuda, 13000, card=89)
    choice = json.loads(subprocess.check_output(command, env=machine, cwd=BACKEND))
    assert choice == {"nvcc": f"{tmp_path}/bin/nvcc", "architectures": "89", "problem": ""}
    # From sm_80 on, the kernels convert bfloat16 in another way. CI's own build is for sm_75.
    sources = BACKEND.parent / "xla_ffi"
    flags = ["-std=c++20", "-arch=sm_89", f"-I{sources}", "-c", "-o", tmp_path / "gradient.o"]
    subprocess.run([choice["nvcc"], *flags, sources / "cuda/loss/gradient.cu"], check=True)


@pytest.mark.slow
@pytest.mark.nvidia
def test_the_real_cuda_12_packages_compile_beside_a_glibc_that_has_rsqrt(libcuda, tmp_path):
    if not any(metadata.distributions(name="nvidia-cuda-nvcc-cu12")):
        pytest.skip("needs the packages that nvidia_packages.py lists for CUDA 12")
    (tmp_path / "math.h").write_text(MATH_HEADER_WITH_RSQRT)
    machine = os.environ | mock_driver(libcuda, 12040, card=75) | {"CPATH": str(tmp_path)}

    def problem(glibc):
        code = pretend_glibc(glibc) + "import cuda_toolkit; cuda_toolkit.main()"
        command = [sys.executable, "-Bc", code, f"--folder={tmp_path}/toolkit", "--nvcc=hidden"]
        return json.loads(subprocess.check_output(command, env=machine, cwd=BACKEND))["problem"]

    assert problem("2.42") == ""
    assert "rsqrt" in problem("2.41")  # So the package's own header has not been changed.
