#!/usr/bin/env bash
# Runs the native code, the CUDA kernels' stand-in included, under AddressSanitizer and UBSan.
# Needs a Python with the test requirements and uv. Arguments replace the choice of tests.
set -euo pipefail
cd "$(dirname "$0")/.."
kernels=$(mktemp -d)
trap 'rm -rf "$kernels"' EXIT

# Emulation lets the 16-lane code be checked on any processor with AVX2.
JAX_CTC_CUDA=OFF uv pip install -q --no-deps --python python --target "$kernels" --reinstall . \
  -C cmake.define.JAX_CTC_SANITIZE=ON -C cmake.define.JAX_CTC_STAND_IN=ON \
  -C cmake.define.JAX_CTC_EMULATE_AVX512=ON -C install.strip=false

# Python is not built with the sanitizer, so its runtime must be loaded first. It leaks by design.
export LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)"
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONPATH=$kernels
# XLA's compiler allocates and compares strings all the time, and watching it closely is slow.
ASAN_OPTIONS+=:malloc_context_size=2:quarantine_size_mb=16:intercept_strlen=0:intercept_memcmp=0
[ $# -gt 0 ] || set -- -m "stand_in or kernels and not slow" --kernels=avx512,stand-in
python -m pytest -q -p no:cacheprovider --capture=sys "$@"
