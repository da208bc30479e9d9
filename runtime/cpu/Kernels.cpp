#include "runtime/cpu/Kernels.h"

#include "runtime/cpu/Threads.h"
#include "runtime/format/Error.h"

#include <algorithm>
#include <dlfcn.h>
#include <fstream>
#include <map>
#include <set>
#include <sstream>
#include <sys/mman.h>

namespace kerf::runtime::cpu {
namespace {

/// Enough pieces for each thread that one which is held up delays little.
constexpr int64_t kChunksPerThread = 8;

/// LLVM and Linux mostly differ in punctuation: `sse4.1` and `sse4_1`.
std::string withoutPunctuation(std::string name) {
  std::erase_if(name, [](unsigned char c) { return !std::isalnum(c); });
  return name;
}

std::string linuxName(const std::string &feature) {
  static const std::map<std::string, std::string> kRenamed = {
      {"64bit", "lm"},         {"bmi", "bmi1"},     {"crc32", "sse4_2"},
      {"fullfp16", "asimdhp"}, {"lzcnt", "abm"},    {"neon", "asimd"},
      {"pclmul", "pclmulqdq"}, {"sahf", "lahf_lm"}, {"sse3", "pni"}};
  auto renamed = kRenamed.find(feature);
  return withoutPunctuation(renamed == kRenamed.end() ? feature
                                                      : renamed->second);
}

std::set<std::string> processorFeatures() {
  std::set<std::string> features;
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; features.empty() && std::getline(file, line);)
    if (line.starts_with("flags") || line.starts_with("Features")) {
      std::istringstream words(line.substr(line.find(':') + 1));
      for (std::string word; words >> word;)
        features.insert(withoutPunctuation(word));
    }
  return features;
}

} // namespace

void requireFeatures(std::span<const std::string> features) {
  std::set<std::string> present = processorFeatures();
  std::string missing;
  for (const std::string &feature : features)
    if (!present.contains(linuxName(feature)))
      missing += (missing.empty() ? "" : ", ") + feature;
  if (!missing.empty())
    throw InputError(
        "the executable needs a processor with " + missing +
        ", which this one lacks; compile it on this machine, without --cpu");
}

Kernels::Kernels(std::string_view code,
                 std::span<const format::Kernel> kernels) {
  if (kernels.empty())
    return;
  file = format::FileDescriptor(memfd_create("kerf-kernels", MFD_CLOEXEC));
  if (!file || write(file.get(), code.data(), code.size()) != std::ssize(code))
    throw Failure("cannot hold the kernels in memory: " +
                  format::systemError());
  std::string path = "/proc/self/fd/" + std::to_string(file.get());
  void *handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle)
    throw InputError(std::string("cannot load the executable's kernels (") +
                     dlerror() + "); compile it on this machine");
  library = {handle, dlclose};

  for (const format::Kernel &kernel : kernels) {
    void *symbol = dlsym(handle, kernel.name.c_str());
    if (!symbol)
      throw InputError("the executable's code lacks the kernel '" +
                       kernel.name + "'; compile it again");
    entries.push_back(
        {reinterpret_cast<decltype(Entry::function)>(symbol), kernel.grid[0]});
  }
}

void Kernels::launch(int64_t kernel, std::span<void *const> arguments) const {
  const Entry &entry = entries[kernel];
  int64_t chunks = std::min(entry.tasks, threadCount() * kChunksPerThread);
  forEachTask(chunks, [&](int64_t chunk, int64_t) {
    entry.function(arguments.data(), entry.tasks * chunk / chunks,
                   entry.tasks * (chunk + 1) / chunks);
  });
}

} // namespace kerf::runtime::cpu
