#!/usr/bin/env bash
# Cross-compiles the CPU kernels for aarch64 and runs their tests under qemu, with aarch64's own
# Python and JAX. For Debian 12, as root. Arguments replace the default choice of tests.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$PWD/build/aarch64
root=$work/root
unset PYTHONDONTWRITEBYTECODE  # Under qemu, compiling jax's sources takes a minute.

if [ ! -e "$work/python" ]; then
  apt-get update -qq
  apt-get install -y -qq g++-aarch64-linux-gnu qemu-user mmdebstrap >/dev/null
  rm -rf "$work" && mkdir -p "$work"
  python3 -m venv "$work/tools" && "$work/tools/bin/pip" install -q cmake ninja uv
  cat /etc/apt/sources.list.d/*.sources |
    mmdebstrap --quiet --variant=extract --arch=arm64 \
      --include=python3.11,libpython3.11-dev,libstdc++6 "" "$root" -
  "$work/tools/bin/uv" pip install -q --target "$work/site" --python-version 3.11 \
    --python-platform aarch64-manylinux_2_28 -r pyproject.toml --extra test jax==0.10.2 nanobind
  printf '#!/bin/sh\nexec qemu-aarch64 -cpu neoverse-n1 -L "%s" "%s" "$@"\n' \
    "$root" "$root/usr/bin/python3.11" >"$work/python"
  chmod +x "$work/python"
fi

export PATH=$work/tools/bin:$PATH PYTHONPATH=$work/site:$work/kernels
cmake -S . -B "$work/kernels" -G Ninja -DJAX_CTC_CUDA=OFF -DPython_EXECUTABLE="$work/python" \
  -DPython_INCLUDE_DIR="$root/usr/include/python3.11" -DCMAKE_CROSSCOMPILING_EMULATOR=env \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS="-idirafter $root/usr/include"
cmake --build "$work/kernels"

[ $# -gt 0 ] || set -- -m "kernels and not slow"
"$work/python" -m pytest -q --kernels=baseline "$@"
