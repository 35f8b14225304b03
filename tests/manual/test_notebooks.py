"""The committed notebooks and their install cell. `scripts/notebooks.py check` executes them."""

import importlib.util
import os
import re
import runpy
import shutil
import subprocess
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[2]
script = SimpleNamespace(**runpy.run_path(ROOT / "scripts" / "notebooks.py"))
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
each_notebook = pytest.mark.parametrize("path", script.NOTEBOOKS, ids=lambda path: path.stem)


def test_there_are_notebooks():
    assert len(script.NOTEBOOKS) >= 3


@each_notebook
def test_install_cell_agrees_with_pyproject(path):
    assert script.is_in_step(path), "run `python scripts/notebooks.py sync`"
    assert f'"{PROJECT["urls"]["Repository"]}"' in script.install_cell()


@each_notebook
def test_committed_with_pictures_and_clean_outputs(path):
    cells = [cell for cell in script.read(path)["cells"] if cell["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2
    for output in outputs:
        assert output["output_type"] != "error"
        assert output.get("name") != "stderr"
        text = "".join(output.get("text") or output["data"].get("text/plain", ""))
        assert not re.search(r"Warning|\r|%\||(?<![\w/])/\w+/", text), "a warning, bar or path"


def test_sync_restores_the_install_cell_and_nothing_else(tmp_path):
    original = script.NOTEBOOKS[0].read_text("utf-8")
    copy = tmp_path / "copy.ipynb"
    copy.write_text(original.replace(PROJECT["urls"]["Repository"], "elsewhere"), "utf-8")
    assert not script.is_in_step(copy)
    script.sync(copy)
    assert copy.read_text("utf-8") == original


@pytest.fixture
def install(monkeypatch):
    """Runs the install cell on a pretended machine, and returns its calls of pip."""

    def run(environment, installed=False, nvcc=None, pip_status=0):
        calls = []

        def pip(command, env, **_):
            calls.append((command[-1], {name: env[name] for name in env if "CUDA" in name}))
            return subprocess.CompletedProcess(command, pip_status, "", "no compiler")

        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", dict(environment))
            patch.setattr(importlib.util, "find_spec", lambda _: installed or None)
            patch.setattr(shutil, "which", lambda _: nvcc)
            patch.setattr(subprocess, "getstatusoutput", lambda _, **__: (0, nvcc))
            patch.setattr(subprocess, "run", pip)
            exec(script.INSTALL_CELL.substitute(repository="https://example.org/jax_ctc.git"), {})
        return calls

    return run


ADDRESS = {"JAX_CTC_REPOSITORY": "file:///checkout"}


def test_an_installed_package_is_left_alone(install):
    assert install({}, installed=True) == []


def test_the_placeholder_stops_the_cell(install):
    with pytest.raises(RuntimeError, match="Set JAX_CTC_REPOSITORY"):
        install({})


def test_a_failed_install_stops_the_cell(install):
    with pytest.raises(RuntimeError, match="no compiler"):
        install(ADDRESS, pip_status=1)


@pytest.mark.parametrize(
    ("nvcc", "extras", "build"),
    [
        (None, "notebooks", {"JAX_CTC_CUDA": "OFF"}),
        ("release 12.5", "notebooks,cuda12", {"JAX_CTC_CUDA_ARCHITECTURES": "native"}),
        ("release 13.0", "notebooks,cuda13", {"JAX_CTC_CUDA_ARCHITECTURES": "native"}),
    ],
)
def test_the_build_suits_the_machine(install, nvcc, extras, build):
    assert install(ADDRESS, nvcc=nvcc) == [(f"jax-ctc[{extras}] @ git+file:///checkout", build)]
    assert set(extras.split(",")) <= set(PROJECT["optional-dependencies"])
