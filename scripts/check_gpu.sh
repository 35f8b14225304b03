#!/usr/bin/env bash
# Builds, sanitises, tests and benchmarks the CUDA kernels on a GPU machine, with no network.
#
#   scripts/check_gpu.sh [STEP ...]
#
# With no step named it runs them all, in this order, until LIMIT is spent. It then names those that
# are left. Each step also has a limit of its own, of under seven minutes.
#
#   sanitizers   compute-sanitizer, on the self-check and on the kernels' quick tests
#   kernels      All the kernels' tests, and their replay in CUDA graphs
#   gpu.TABLE    A table of benchmarks/gpu.py, such as gpu.loss. It is saved in benchmarks/results.
#   example      The digits example
#   other-tests  The rest of the tests
#
# It needs nvcc, compute-sanitizer, CMake, and a Python with JAX for CUDA, PyTorch, torchaudio and
# the build and test requirements in pyproject.toml.
#
# OUTPUT   The folder for gpu-logs.tar.gz, which holds the logs and results. The default is build/.
# LIMIT    Seconds for everything. The default is 580.
# KERNELS  A folder that holds jax_ctc_kernels, built already.
set -uo pipefail
steps=(
  sanitizers kernels
  gpu.{loss,graphs,value,packed,linear,align,greedy,graph_paths,edits,beam}
  gpu.{ragged,bfloat16,other_shapes}
  example other-tests
)
(($# > 0)) || set -- "${steps[@]}"
for step; do
  if ! printf '%s\n' "${steps[@]}" | grep -xF -- "$step" >/dev/null; then
    echo "There is no step '$step'. The steps are: ${steps[*]}" >&2
    exit 2
  fi
done

cd "$(dirname "$0")/.." || exit
output=${OUTPUT:-build} limit=${LIMIT:-580} logs=$(mktemp -d)
mkdir -p "$output"
export PYTHONPATH=${KERNELS:-$PWD/build/gpu}:$PWD:${PYTHONPATH:-} PYTHONUNBUFFERED=1
export XLA_PYTHON_CLIENT_PREALLOCATE=false # Test workers and PyTorch share the card.
[ ! -d ../shared/data ] || export JAX_CTC_TEST_DATA=${JAX_CTC_TEST_DATA:-$PWD/../shared/data}
# A module that lacks a package then fails alone.
pytest=(python3 -m pytest -q --tb=short -p no:benchmark --continue-on-collection-errors --kernels=cuda)
workers=$(($(nproc) < 15 ? $(nproc) : 15))

# Commands run in the background, since bash takes no signal while it waits for one in front.
running=()
declare -A names deadlines
failures=()

start() { # name, seconds, command
  local seconds=$((limit - SECONDS < $2 ? limit - SECONDS : $2))
  if ((seconds <= 0)); then
    failures+=("$1 (no time left to start)")
    return 1
  fi
  # After SIGINT, pytest still reports what has failed so far.
  timeout --signal=INT --kill-after=10 $seconds "${@:3}" &>"$logs/$1.log" &
  running+=($!)
  names[$!]=$1 deadlines[$!]=$((SECONDS + seconds))
}

# Waits for all that has started, and fails if any of it did.
finish() { # lines of each log to show
  local earlier=${#failures[@]} job status
  for job in "${running[@]}"; do
    wait "$job"
    status=$?
    echo "=== ${names[$job]}: status $status at $SECONDS s"
    tail -n "$1" "$logs/${names[$job]}.log"
    if ((status == 124 || (status == 137 && SECONDS >= deadlines[$job]))); then
      failures+=("${names[$job]} (out of time)")
    elif ((status != 0)); then
      failures+=("${names[$job]}")
    fi
  done
  running=()
  ((${#failures[@]} == earlier))
}

run() { # name, seconds, lines of its log to show, command
  start "$1" "$2" "${@:4}" && finish "$3"
}

fail() {
  printf 'FAILED: %s\n' "$@"
  exit 1
}

# `timeout` takes each command out of the terminal's reach, so Ctrl-C has to be passed on.
interrupt() {
  trap '' INT TERM
  kill -INT "${running[@]}" 2>/dev/null
  finish 5
  echo "Interrupted"
  exit 130
}
trap interrupt INT TERM
trap 'tar -czf "$output/gpu-logs.tar.gz" -C "$logs" . && rm -r "$logs"' EXIT

# A toolkit has it beside nvcc. PyPI has it in a package of its own.
find_sanitizer() {
  local packages folders
  packages=$(python3 -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
  folders=$(printf ':%s' "$(dirname "$(realpath -m "$(command -v "${CUDACXX:-nvcc}")")")" \
    "${CUDA_HOME:-/usr/local/cuda}/bin" "$packages"/nvidia/*/bin)
  PATH=$PATH$folders command -v compute-sanitizer
}

start_sanitizer() { # name, seconds, tool, command
  local only_ours=(--kernel-name kns=jax_ctc)
  [ "$3" != initcheck ] || only_ours=() # It must see XLA's kernels write our inputs.
  # With XLA's pool allocator, an overrun would land inside the pool and go unseen.
  start "$1" "$2" env XLA_PYTHON_CLIENT_ALLOCATOR=platform "$sanitizer" --tool "$3" \
    "${only_ours[@]}" --target-processes all --launch-timeout 120 --error-exitcode 1 \
    --report-api-errors no "${@:4}"
}

sanitizers() {
  if [ -z "$sanitizer" ]; then
    failures+=("sanitizers (no compute-sanitizer: pip install nvidia-cuda-sanitizer-api)")
    return
  fi
  # The self-check reaches every operation, so there is a verdict even if the tests run out of time.
  for tool in memcheck initcheck racecheck synccheck; do
    start_sanitizer $tool-self-check 90 $tool python3 -m jax_ctc
  done
  finish 2
  for tool in memcheck initcheck racecheck; do
    start_sanitizer $tool 300 $tool "${pytest[@]}" -n $(((workers + 2) / 3)) \
      -m "kernels and not slow"
  done
  finish 8
}

kernels() {
  start replay 120 "${pytest[@]}" tests/xla/test_gpu.py
  start kernels 240 "${pytest[@]}" -n $workers -m kernels
  finish 20
}

benchmark() { # gpu.TABLE
  run "$1" 240 30 python3 -m benchmarks gpu "${1#gpu.}" --save &&
    cp "benchmarks/results/$1.json" "$logs"
}

example() { run example 60 1 python3 examples/train_digits.py; }

other-tests() {
  run other-tests 300 20 "${pytest[@]}" -n $workers --dist loadfile -m "not kernels" \
    --ignore tests/xla/test_gpu.py
}

build() {
  run configure 60 4 cmake -S . -B build/gpu -DPython_EXECUTABLE="$(command -v python3)" \
    -DJAX_CTC_CUDA=ON -DJAX_CTC_CUDA_ARCHITECTURES=native -DCMAKE_CUDA_FLAGS=-lineinfo &&
    run build 400 4 cmake --build build/gpu --parallel "$(nproc)"
}

sanitizer=$(find_sanitizer)
run find-gpu 60 4 python3 -c 'import jax; print(jax.devices("cuda"))' || fail "JAX finds no GPU"
[ -n "${KERNELS:-}" ] || build || fail "the build"
if ! run self-check 90 30 python3 -m jax_ctc; then
  [ -z "$sanitizer" ] || start_sanitizer memcheck-self-check 90 memcheck python3 -m jax_ctc
  finish 60
  fail "the self-check"
fi
grep -q ': CUDA kernels$' "$logs/self-check.log" || fail "no CUDA kernels"

while (($# > 0 && SECONDS < limit)); do
  failures_before=${#failures[@]}
  case $1 in
    gpu.*) benchmark "$1" ;;
    *) "$1" ;;
  esac
  # A step that LIMIT cut short is still left to do.
  ((SECONDS >= limit && ${#failures[@]} > failures_before)) || shift
done
(($# == 0)) || failures+=("no time was left for: scripts/check_gpu.sh $*")
((${#failures[@]} == 0)) || fail "${failures[@]}"
