#!/usr/bin/env bash
# Builds, tests, sanitises and benchmarks the CUDA kernels on a GPU machine, with no network.
#
# Needs nvcc, compute-sanitizer, CMake and a Python with JAX for CUDA, PyTorch, and the build and
# test requirements in pyproject.toml. Each step has a time limit, and so has the whole, so the steps
# that matter most come first. Name steps to run only those:
#
#   scripts/check_gpu.sh [kernels] [example] [benchmarks] [sanitizers] [other-tests]
#
# OUTPUT   The folder for gpu-logs.tar.gz. The default is build/.
# LIMIT    Seconds for everything. The default is 590.
# KERNELS  A folder that holds jax_ctc_kernels, built already.
set -uo pipefail
steps=(kernels example benchmarks sanitizers other-tests)
(($# > 0)) || set -- "${steps[@]}"
for step; do
  printf '%s\n' "${steps[@]}" | grep -xF -- "$step" >/dev/null ||
    { echo "There is no step '$step'. The steps are: ${steps[*]}" >&2 && exit 2; }
done

cd "$(dirname "$0")/.."
output=${OUTPUT:-build} limit=${LIMIT:-590} logs=$(mktemp -d)
mkdir -p "$output"
trap 'tar -czf "$output/gpu-logs.tar.gz" -C "$logs" . && rm -r "$logs"' EXIT
export PYTHONPATH=${KERNELS:-$PWD/build/gpu}:$PWD:${PYTHONPATH:-} PYTHONUNBUFFERED=1
export XLA_PYTHON_CLIENT_PREALLOCATE=false  # Test workers and PyTorch share the card.
[ ! -d ../shared/data ] || export JAX_CTC_TEST_DATA=${JAX_CTC_TEST_DATA:-$PWD/../shared/data}
pytest=(python3 -m pytest -q --tb=short -p no:benchmark --kernels=cuda)
workers=$(($(nproc) < 12 ? $(nproc) : 12))

run() {  # name, seconds, lines of output to show, command
  local left=$((limit - SECONDS < $2 ? limit - SECONDS : $2)) status=124
  local deadline=$((SECONDS + left))
  : >"$logs/$1.log"
  if ((left > 0)); then
    # After SIGINT, pytest still reports what has failed so far.
    timeout --signal=INT --kill-after=10 $left "${@:4}" &>"$logs/$1.log"
    status=$?
    ((status != 137 || SECONDS < deadline)) || status=124  # It ignored SIGINT, and was killed.
  fi
  echo "=== $1: status $status at $SECONDS s" && tail -n "$3" "$logs/$1.log"
  ((status == 0)) || echo "$1 $( ((status != 124)) || echo '(out of time)')" >>"$logs/failed"
  return $status
}

sanitize() {  # name, tool, lines of output to show, command
  local only_ours=(--kernel-name kns=jax_ctc)
  [ "$2" != initcheck ] || only_ours=()  # It must see XLA's kernels write our inputs.
  # With XLA's pool allocator, an overrun would land inside the pool and go unseen.
  XLA_PYTHON_CLIENT_ALLOCATOR=platform run "$1" 150 "$3" compute-sanitizer --tool "$2" \
    "${only_ours[@]}" --error-exitcode 1 --report-api-errors no "${@:4}"
}

kernels() { run kernels 150 20 "${pytest[@]}" -n $workers -m kernels; }
other-tests() { run other-tests 150 20 "${pytest[@]}" -n $workers --dist loadfile -m "not kernels"; }
example() { run example 60 1 python3 examples/train_digits.py; }
benchmarks() { run benchmarks 270 200 python3 benchmarks/gpu.py; }
sanitizers() {
  local edges="around or nbest_list or n_best or bad_row or shared_memory or word_model or in_memory"
  for tool in memcheck initcheck racecheck; do
    sanitize $tool-self-check $tool 1 python3 -m jax_ctc &
    for tests in loss "align or greedy or edit" "not (loss or align or greedy or edit)"; do
      sanitize "$tool-${tests%% *}" $tool 2 "${pytest[@]}" -m "kernels and not slow" \
        -k "($tests) and ($edges)" &
    done
  done
  wait
}

build() {
  run configure 60 4 cmake -S . -B build/gpu -DPython_EXECUTABLE="$(command -v python3)" \
    -DJAX_CTC_CUDA=ON -DJAX_CTC_CUDA_ARCHITECTURES=native -DCMAKE_CUDA_FLAGS=-lineinfo &&
    run build 300 4 cmake --build build/gpu --parallel "$(nproc)"
}

fail() { echo "FAILED: $*" && exit 1; }

run find-gpu 60 4 python3 -c 'import jax; print(jax.devices("cuda"))' || fail "JAX finds no GPU"
[ -n "${KERNELS:-}" ] || build || fail "the build"
if ! run self-check 90 30 python3 -m jax_ctc; then
  sanitize self-check-memcheck memcheck 60 python3 -m jax_ctc
  fail "the self-check"
fi
grep -q ': CUDA kernels$' "$logs/self-check.log" || fail "no CUDA kernels"

for step; do "$step"; done
[ ! -s "$logs/failed" ] || fail "$(echo && cat "$logs/failed")"
