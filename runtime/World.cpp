#include "runtime/World.h"

#include "runtime/format/Error.h"

#include <array>
#include <charconv>
#include <cstdlib>
#include <string>

namespace kerf::runtime {
namespace {

struct Variables {
  const char *rank, *size, *localRank, *localSize;
};

/// Slurm comes last, as the others may run inside one of its jobs.
constexpr std::array<Variables, 3> kLaunchers = {{
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID",
     "SLURM_STEP_TASKS_PER_NODE"},
}};

/// Slurm lists the tasks of all hosts: `4(x2),3` is 4, 4 and 3. This is the
/// list from this host's entry on.
std::string fromThisHost(std::string list) {
  const char *node = std::getenv("SLURM_NODEID");
  int64_t ahead = node ? std::strtoll(node, nullptr, 10) : 0;
  for (size_t comma; (comma = list.find(',')) != std::string::npos;) {
    size_t times = list.find('x');
    int64_t hosts =
        times < comma ? std::strtoll(&list[times + 1], nullptr, 10) : 1;
    if (hosts < 1 || ahead < hosts)
      break;
    ahead -= hosts;
    list.erase(0, comma + 1);
  }
  return list;
}

int64_t readNumber(const char *name, int64_t least, int64_t end,
                   int64_t ifUnset) {
  const char *found = std::getenv(name);
  if (!found)
    return ifUnset;
  std::string text = fromThisHost(found);
  int64_t value = -1;
  std::from_chars(text.data(), text.data() + text.size(), value);
  if (value < least || value >= end)
    throw InputError("the environment has " + std::string(name) + "=" + found +
                     "; it should be a number from " + std::to_string(least) +
                     " to " + std::to_string(end - 1));
  return value;
}

} // namespace

World worldFromEnvironment() {
  World world;
  for (const Variables &names : kLaunchers) {
    if (!std::getenv(names.rank) || !std::getenv(names.size))
      continue;
    world.size = readNumber(names.size, 1, INT32_MAX, 1);
    world.rank = readNumber(names.rank, 0, world.size, 0);
    world.localSize = readNumber(names.localSize, 1, INT32_MAX, world.size);
    world.localRank = readNumber(names.localRank, 0, world.size, world.rank);
    break;
  }
  return world;
}

} // namespace kerf::runtime
