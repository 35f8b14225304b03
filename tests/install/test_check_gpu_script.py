"""How scripts/check_gpu.sh fails, with a stub in place of everything that needs a GPU."""

import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "check_gpu.sh"
PYTHON = """#!/bin/sh
case "$FAULT: $*" in
  "no GPU: -c "*) exit 1 ;;
  "no kernels: -m jax_ctc") echo "cuda:0 (H100): plain JAX" ;;
  *": -m jax_ctc") echo "cuda:0 (H100): CUDA kernels" && [ "$FAULT" != self-check ] ;;
  "tests: -m pytest "*) exit 1 ;;
  "hang: -m pytest "*) trap 'echo interrupted && exit 2' INT && sleep 60 ;;
esac
"""

pytestmark = pytest.mark.skipif(not shutil.which("timeout"), reason="needs GNU coreutils")


@pytest.fixture
def check_gpu(tmp_path):
    for name, text in {"python3": PYTHON, "compute-sanitizer": "#!/bin/sh\n"}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)

    def run(fault, *steps, limit=590):
        settings = {"FAULT": fault, "KERNELS": "built", "LIMIT": str(limit)}
        settings |= {"OUTPUT": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
        return subprocess.run(
            [SCRIPT, *steps], env=os.environ | settings, capture_output=True, text=True
        )

    return run


@pytest.mark.parametrize(
    ("fault", "verdict", "logs"),
    [
        ("none", "", {"self-check", "kernels", "example"}),
        ("no GPU", "JAX finds no GPU", set()),
        ("no kernels", "no CUDA kernels", {"self-check"}),
        ("self-check", "the self-check", {"self-check", "self-check-memcheck"}),
        ("tests", "kernels", {"self-check", "kernels", "example"}),
    ],
)
def test_it_names_what_failed_and_keeps_the_logs(check_gpu, tmp_path, fault, verdict, logs):
    result = check_gpu(fault, "kernels", "example")
    assert result.returncode == bool(verdict)
    assert result.stdout.partition("FAILED:")[2].strip() == verdict
    with tarfile.open(tmp_path / "gpu-logs.tar.gz") as archive:
        kept = {Path(name).stem for name in archive.getnames() if name.endswith(".log")}
    assert kept == {"find-gpu", *logs}


@pytest.mark.slow
def test_a_step_that_hangs_is_interrupted_and_can_still_report(check_gpu):
    result = check_gpu("hang", "kernels", limit=5)
    assert result.returncode == 1
    assert "interrupted" in result.stdout
    assert "kernels (out of time)" in result.stdout


@pytest.mark.parametrize("step", ["kernel", "true", "--help"])
def test_an_unknown_step_is_refused_before_anything_runs(check_gpu, step):
    result = check_gpu("none", "kernels", step)
    assert (result.returncode, result.stdout) == (2, "")
    assert f"There is no step '{step}'" in result.stderr
