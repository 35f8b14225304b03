#!/usr/bin/env bash
# Builds the sdist and the wheels, and runs the digits example from each in a clean environment
# outside the checkout. Needs python3.11, python3.12 and python3.13 on PATH.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE
export PIP_COMPILE=false UV_PYTHON_DOWNLOADS=never

python3.12 -m venv tools
tools/bin/pip install -q build auditwheel uv
# As cibuildwheel builds on Linux, whose images have no nvcc.
CUDACXX=/no/nvcc JAX_CTC_CUDA=ON JAX_CTC_CUDA_ARCHITECTURES=${JAX_CTC_CUDA_ARCHITECTURES:-all} \
  tools/bin/python -m build --outdir dist "$repository" >build.log || { cat build.log; exit 1; }
wheel=$(echo dist/*abi3*.whl)

echo "=== The wheel ships its types and the CUDA kernels, and needs no CUDA library"
tools/bin/python -m zipfile --list "$wheel" | tee contents.txt | grep -E 'py\.typed|\.so '
grep -q 'py\.typed' contents.txt
grep -q 'jax_ctc_kernels/cuda\.' contents.txt
tools/bin/auditwheel show "$wheel" | tee audit.txt
if grep -E 'libcu|libnv' audit.txt || grep -E 'stand_in|build_backend' contents.txt; then exit 1; fi

try() {  # python, package, jax requirement
  echo "=== $*"
  rm -rf env
  tools/bin/uv venv -q --python "$(command -v "$1")" env
  tools/bin/uv pip install -q --python env "jax-ctc[examples] @ $2" "$3"
  env/bin/python -m jax_ctc
  env/bin/python "$repository/examples/train_digits.py" 2>progress.txt | tail -n 1
}

for python in python3.12 python3.13; do
  try $python "$wheel" jax
  # For Flax's sake, the examples extra allows neither the oldest jax nor the newest.
  for jax in jax==0.10.2 jax; do
    tools/bin/uv pip install -q --python env --upgrade "$jax"
    env/bin/python -m jax_ctc
  done
done
# Python 3.11 is too old for the stable ABI, so it builds its own. 0.10.2 is also its newest jax.
export JAX_CTC_CUDA=OFF
try python3.11 "$(echo dist/*.tar.gz)" jax==0.10.2
try python3.13 "git+file://$repository" jax
