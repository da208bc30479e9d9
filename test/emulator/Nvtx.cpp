// A profiler's side of NVTX. If NVTX_INJECTION64_PATH names the emulator, each
// range is printed on standard error, indented by its depth.

#include "test/emulator/Fault.h"

#include <nvtx3/nvToolsExt.h>

using namespace kerf::emulator;

static int depth = 0;

static int push(const char *name) {
  std::fprintf(stderr, "NVTX %*s%s\n", 2 * depth, "", name);
  return depth++;
}

static int pop() {
  require(depth > 0, "an NVTX range ends that has not begun");
  return --depth;
}

// NOLINTNEXTLINE(readability-identifier-naming): NVTX looks for this name.
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t getTable) {
  NvtxFunctionTable functions = nullptr;
  unsigned count = 0;
  static_cast<const NvtxExportTableCallbacks *>(getTable(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &functions, &count);
  *functions[NVTX_CBID_CORE_RangePushA] =
      reinterpret_cast<NvtxFunctionPointer>(push);
  *functions[NVTX_CBID_CORE_RangePop] =
      reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}
