#include "compiler/codegen/Processor.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/Triple.h"
#include "llvm/TargetParser/X86TargetParser.h"

namespace kerf {

constexpr const char *kHostName = "native";
constexpr std::array kMainFeatures = {"sse4.2",   "avx",     "avx2",
                                      "fma",      "avx512f", "avx512vl",
                                      "avx512bw", "avx512dq"};
constexpr std::array kFurtherFeatures = {
    "sse4a",       "fma4",       "xop",        "gfni",      "avx512vbmi",
    "avx512vbmi2", "avx512vnni", "avx512bf16", "avx512fp16"};

Processor hostProcessor() {
  Processor host{llvm::sys::getHostCPUName().str(), {}};
  llvm::StringMap<bool> present = llvm::sys::getHostCPUFeatures();
  for (const char *feature : kMainFeatures)
    if (present.lookup(feature))
      host.features.emplace_back(feature);
  return host;
}

std::optional<Processor> findProcessor(const std::string &name) {
  if (name == kHostName)
    return hostProcessor();
  if (!llvm::is_contained(processorNames(), name))
    return std::nullopt;
  llvm::SmallVector<llvm::StringRef> present;
  llvm::X86::getFeaturesForCPU(name, present);
  Processor processor{name, {}};
  for (const char *feature :
       llvm::concat<const char *const>(kMainFeatures, kFurtherFeatures))
    if (llvm::is_contained(present, feature))
      processor.features.emplace_back(feature);
  return processor;
}

std::vector<std::string> processorNames() {
  llvm::SmallVector<llvm::StringRef> names = {kHostName};
  if (llvm::Triple(llvm::sys::getProcessTriple()).isX86())
    llvm::X86::fillValidCPUArchList(names, /*Only64Bit=*/true);
  return {names.begin(), names.end()};
}

} // namespace kerf
