#include "runtime/cpu/FreeMemory.h"

#include <array>
#include <fstream>
#include <sstream>

namespace kerf::runtime::cpu {
namespace {

/// The names in one version of control groups.
struct Hierarchy {
  /// What comes before a group's path in `/proc/self/cgroup`.
  std::string_view marker;
  const char *mount, *limit, *usage;
  std::array<const char *, 2> cached;
};

constexpr std::array<Hierarchy, 2> kHierarchies = {{
    {"0::",
     "sys/fs/cgroup",
     "/memory.max",
     "/memory.current",
     {"active_file", "inactive_file"}},
    {":memory:",
     "sys/fs/cgroup/memory",
     "/memory.limit_in_bytes",
     "/memory.usage_in_bytes",
     {"total_active_file", "total_inactive_file"}},
}};

/// The number after `key` in a file of such lines.
int64_t readField(const std::string &path, const std::string &key,
                  int64_t ifAbsent) {
  std::ifstream file(path);
  std::string name;
  int64_t value = 0;
  for (std::string line; std::getline(file, line);)
    if (std::istringstream(line) >> name >> value && name == key)
      return value;
  return ifAbsent;
}

int64_t roomInGroup(const Hierarchy &names, const std::string &folder) {
  int64_t limit = 0, usage = 0;
  // Without a limit the file is absent, or says `max`.
  if (!(std::ifstream(folder + names.limit) >> limit))
    return INT64_MAX;
  std::ifstream(folder + names.usage) >> usage;
  for (const char *key : names.cached)
    usage -= readField(folder + "/memory.stat", key, 0);
  return std::max<int64_t>(limit - std::max<int64_t>(usage, 0), 0);
}

} // namespace

FreeMemory freeMemory(const std::string &root) {
  FreeMemory least;
  if (int64_t kib = readField(root + "proc/meminfo", "MemAvailable:", 0))
    least.bytes = kib << 10;
  std::ifstream groups(root + "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);)
    for (const Hierarchy &names : kHierarchies) {
      size_t marker = line.find(names.marker);
      if (marker == std::string::npos)
        continue;
      // The limits of the groups above it bind too.
      std::string path = line.substr(marker + names.marker.size()) + "/";
      for (size_t end = 0; (end = path.find('/', end)) != std::string::npos;
           ++end) {
        int64_t room =
            roomInGroup(names, root + names.mount + path.substr(0, end));
        if (room < least.bytes)
          least = {room, true};
      }
    }
  return least;
}

} // namespace kerf::runtime::cpu
