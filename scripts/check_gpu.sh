#!/usr/bin/env bash
# Builds, tests, sanitises and benchmarks the CUDA kernels on a GPU machine, with no network.
#
# Needs nvcc, compute-sanitizer, CMake and a Python with JAX for CUDA, PyTorch, and the build and
# test requirements in pyproject.toml. It stops after ten minutes, so the steps that matter most come
# first; name steps to run only those.
#
# LOGS names a folder for the logs, and LIMIT another number of seconds.
#
#   scripts/check_gpu.sh [checks] [loss] [kernel-time] [decoders] [untuned]
set -uo pipefail
cd "$(dirname "$0")/.."
logs=${LOGS:-build/gpu-logs} limit=${LIMIT:-590}
mkdir -p "$logs" && : >"$logs/failed"
export PYTHONPATH=$PWD/build/gpu:$PWD:${PYTHONPATH:-} PYTHONUNBUFFERED=1
export XLA_PYTHON_CLIENT_PREALLOCATE=false  # Test workers and PyTorch share the card.
[ ! -d ../shared/data ] || export JAX_CTC_TEST_DATA=${JAX_CTC_TEST_DATA:-$PWD/../shared/data}

run() {  # name, lines of output to show, command
  local left=$((limit - SECONDS)) status=0
  timeout $((left > 0 ? left : 1)) "${@:3}" >"$logs/$1.log" 2>&1 || status=$?
  echo "=== $1: status $status at $SECONDS s" && tail -n "$2" "$logs/$1.log"
  [ $status -eq 0 ] || echo "$1 $([ $status -ne 124 ] || echo '(out of time)')" >>"$logs/failed"
  return $status
}

sanitize() {  # tool, options
  # With XLA's pool allocator, an overrun would land inside the pool and go unseen.
  XLA_PYTHON_CLIENT_ALLOCATOR=platform run "$1" 4 \
    compute-sanitizer --tool "$@" --error-exitcode 1 --report-api-errors no \
    python3 -m pytest -q --kernels=cuda -m "kernels and not slow" \
    -k "around or nbest_list or n_best or bad_rows or shared_memory or word_model"
}

checks() {
  sanitize memcheck --kernel-name kns=jax_ctc &
  sanitize racecheck --kernel-name kns=jax_ctc &
  sanitize initcheck &  # Unfiltered, since it must see XLA's kernels write our inputs.
  run tests 20 python3 -m pytest -q --kernels=cuda -n 8 --dist loadfile --ignore tests/manual/test_docs.py
  wait
}
loss() { run loss 200 python3 benchmarks/loss.py full ragged bfloat16; }
kernel-time() { run kernel-time 200 python3 benchmarks/loss.py --kernel-time full bfloat16; }
untuned() { run untuned 200 python3 benchmarks/loss.py untuned; }
decoders() {
  run alignment 200 python3 benchmarks/forced_align.py
  run beam-search 200 python3 benchmarks/beam_search.py --only gpu
}

run configure 4 cmake -S . -B build/gpu -DPython_EXECUTABLE="$(command -v python3)" \
  -DJAX_CTC_CUDA=ON -DJAX_CTC_CUDA_ARCHITECTURES=native -DCMAKE_CUDA_FLAGS=-lineinfo &&
  run build 4 cmake --build build/gpu --parallel "$(nproc)" &&
  run self-check 20 python3 -m jax_ctc || exit 1

[ $# -gt 0 ] || set -- checks loss decoders kernel-time untuned
for step; do "$step"; done
[ ! -s "$logs/failed" ] || { echo "FAILED:" && cat "$logs/failed" && exit 1; }
