#!/usr/bin/env bash
# Builds kerf-run with its CUDA backend on a machine that has no MLIR: only CMake,
# ninja, a C++20 compiler and CUDA. cuDNN and NCCL may be those of PyTorch's
# Python packages.
set -euo pipefail

usage() {
  cat >&2 <<'END'
usage: build-runtime.sh pack FOLDER
         Run under ./dev exec. Copies the header-only libraries that the runtime
         needs, and GoogleTest's sources if they are at hand, into FOLDER.
       build-runtime.sh build FOLDER BUILD [TARGET...]
         Run on the GPU machine, with that FOLDER. Leaves kerf-run in BUILD/bin,
         and the runtime's tests if FOLDER has GoogleTest.
END
  exit 2
}

fail() {
  echo "error: $1" >&2
  exit "${2:-1}"
}

pack() {
  local folder=$1 gtest=${KERF_GTEST_SOURCE:-/usr/src/googletest}
  [[ -f ${CONDA_PREFIX:-}/include/xxhash.h ]] ||
    fail "Kerf's environment is not active; run this under ./dev exec" 2
  mkdir -p "$folder/include"
  cp -RL "$CONDA_PREFIX"/include/{CLI,nlohmann,xxhash.h} "$folder/include"
  local frontends=("$CONDA_PREFIX"/lib/python3*/site-packages/include)
  cp -RL "${frontends[0]}"/cudnn_* "$folder/include"
  if [[ -f $gtest/CMakeLists.txt ]]; then
    cp -RLT "$gtest" "$folder/googletest"
  else
    echo "note: the tests are left out; install Debian's googletest, or set" \
      "KERF_GTEST_SOURCE to its sources" >&2
  fi
}

# Prints the folders of NVIDIA's Python packages that hold cuDNN and NCCL.
python_packages() {
  command -v python3 >/dev/null || return 0
  python3 -c '
import pathlib, sys
folders = (pathlib.Path(p, "nvidia", name) for p in sys.path for name in ("cudnn", "nccl"))
print(";".join(str(folder) for folder in folders if folder.is_dir()))'
}

build() {
  local root folder build=$2 tests=()
  root=$(realpath "$(dirname "$0")/../..")
  [[ -f $1/include/cudnn_frontend.h ]] ||
    fail "$1 lacks the headers; make it with: ./dev exec $0 pack $1" 2
  folder=$(realpath "$1")
  if [[ -d $folder/googletest ]]; then
    tests=(-DBUILD_TESTING=ON -DBUILD_GMOCK=OFF "-DKERF_GTEST_SOURCE=$folder/googletest")
  fi
  cmake -S "$root/runtime" -B "$build" -G Ninja -DKERF_WITH_CPU=OFF \
    "-DCMAKE_PREFIX_PATH=$folder;$(python_packages)" "${tests[@]}"
  cmake --build "$build" -- "${@:3}"
  [[ -f $build/lib/libkerf-cuda.so ]] ||
    fail "the CUDA backend was not built; CMake's output above says what it lacks"
}

if [[ $# -eq 2 && $1 == pack ]]; then
  pack "$2"
elif [[ $# -ge 3 && $1 == build ]]; then
  build "${@:2}"
else
  usage
fi
