# A conda package of this checkout: rattler-build build --recipe conda/recipe.yaml
#
# It plans and compiles for CPUs and GPUs, and runs on CPUs. docs/install.md says how to add the
# CUDA runtime.

context:
  llvm: "21.1.8"

package:
  name: kerf-mlir
  version: "0.1.0"

source:
  path: ..

build:
  number: 0
  skip: not (linux and x86_64)
  script:
    - >-
      cmake -S . -B build -G Ninja -DCMAKE_BUILD_TYPE=Release
      -DCMAKE_INSTALL_PREFIX="$PREFIX" -DCMAKE_PREFIX_PATH="$PREFIX"
      -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_LINKER_TYPE=LLD
      -DPython_EXECUTABLE="$PYTHON" -DBUILD_TESTING=OFF -DKERF_WITH_CUDA=OFF
    - cmake --build build --target tools --parallel "$CPU_COUNT"
    - cmake --install build --strip

requirements:
  # One environment holds the compiler and the libraries, as in environment.yml.
  host:
    - clangxx ${{ llvm }}.*
    - lld ${{ llvm }}.*
    - llvmdev ${{ llvm }}.*
    - mlir ${{ llvm }}.*
    - llvm-openmp
    - sysroot_linux-64 2.28.*
    - libgcc
    - libstdcxx
    - cmake
    - ninja
    - cli11
    - nlohmann_json
    - xxhash
    - zlib
    - zstd
    - onednn * omp_*
    - openmpi
    - python 3.12.*
    - nanobind >=2.12,<3
  run:
    - ${{ pin_compatible('libgcc', upper_bound=None) }}
    - ${{ pin_compatible('libstdcxx', upper_bound=None) }}
    - libllvm21 ${{ llvm }}.*
    - libmlir21 ${{ llvm }}.*
    - onednn * omp_*
    - numpy

tests:
  - script:
      - kerf plan llama3-8b --cluster h100:8 --batch 8
      - kerf verify tiny-llama --cluster cpu:2 --batch 2 --seq 8 --layout tp=2
      - kerf-opt --help > /dev/null
      - kerf compile tiny-llama --cluster cpu:1 --batch 1 --seq 4 -o model.kerf
      - python -c "import kerf; print(kerf.load('model.kerf').step({'input_ids':[[1, 2, 3, 4]]}))"

about:
  summary: Finds the fastest way to cut a model across a cluster, compiles that cut, and runs it
