#!/usr/bin/env bash
# Checks Kerf on a GPU machine that has CUDA, CMake and PyTorch, but no MLIR.
set -euo pipefail

usage() {
  cat >&2 <<'END'
usage: ./dev exec tools/gpu/check.sh pack FOLDER
         Compiles the executables, and gathers what building the runtime needs.
       tools/gpu/check.sh run FOLDER
         On the GPU machine, in a copy of the checkout, with that FOLDER: builds the
         runtime, then runs its op suite, every graph op and whole models against
         PyTorch on one to four NCCL ranks, and the benchmark.
       tools/gpu/check.sh bench FOLDER
         Likewise, but builds only kerf-run, and runs only the benchmark.
END
  exit 2
}

[[ $# -eq 2 ]] || usage
root=$(realpath "$(dirname "$0")/../..")
folder=$(realpath -m "$2")
export PYTHONPATH=$root/test/e2e

build_runtime() {
  build=$(mktemp -d)
  trap 'rm -rf "$build"' EXIT
  "$root/tools/gpu/build-runtime.sh" build "$folder/libraries" "$build" "$1" >"$build/log" ||
    { cat "$build/log"; exit 1; }
  export PATH=$build/bin:$PATH KERF_EXECUTABLES=$folder/executables PYTHONUNBUFFERED=1
}

benchmark() {
  python3 "$root/tools/bench/gpu_step.py" --profile "$KERF_EXECUTABLES"
}

case $1 in
  pack)
    "$root/tools/gpu/build-runtime.sh" pack "$folder/libraries"
    python "$root/test/gpu/cases.py" "$folder/executables"
    ;;
  bench)
    build_runtime kerf-run
    benchmark
    ;;
  run)
    build_runtime all
    status=0
    ctest --test-dir "$build" --parallel 4 --output-on-failure || status=1
    # Each process spends seconds setting up CUDA, so several run at once where they can.
    workers=$(python3 -c 'import xdist; print("-n6")' 2>/dev/null || true)
    python3 -m pytest -q --tb=short -p no:benchmark $workers "$root/test/gpu" || status=1
    benchmark || status=1
    exit $status
    ;;
  *) usage ;;
esac
