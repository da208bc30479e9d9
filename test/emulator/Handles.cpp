#include "test/emulator/Handles.h"

#include "test/emulator/Fault.h"

#include <bit>
#include <cxxabi.h>
#include <map>
#include <mutex>

namespace kerf::emulator {
namespace {

struct Entry {
  std::shared_ptr<void> object;
  const std::type_info *type;
};

std::string nameOf(const std::type_info &type) {
  std::string name =
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr);
  return name.substr(name.rfind(':') + 1);
}

struct Table {
  ~Table() {
    if (!entries.empty())
      fault("a " + nameOf(*entries.begin()->second.type) +
            " was never destroyed");
  }

  std::mutex mutex;
  std::map<const void *, Entry> entries;
  /// Past those that CUDA gives a meaning, such as `cudaStreamPerThread`.
  uintptr_t next = 16;
} table;

} // namespace

void *addObject(std::shared_ptr<void> object, const std::type_info &type) {
  std::lock_guard lock(table.mutex);
  void *handle = std::bit_cast<void *>(table.next++);
  table.entries[handle] = {std::move(object), &type};
  return handle;
}

std::shared_ptr<void> findObject(const void *handle, const std::type_info &type,
                                 bool remove) {
  std::lock_guard lock(table.mutex);
  auto found = table.entries.find(handle);
  if (found == table.entries.end() || *found->second.type != type)
    fault("the handle of a " + nameOf(type) +
          " is null, destroyed or of another kind");
  std::shared_ptr<void> object = found->second.object;
  if (remove)
    table.entries.erase(found);
  return object;
}

} // namespace kerf::emulator
