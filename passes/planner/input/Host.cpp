#include "passes/planner/input/Host.h"

#include "passes/planner/input/Words.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include <sched.h>
#include <unistd.h>

namespace kerf {

/// One row for each GPU: index, UUID, name, compute capability, MiB.
static std::vector<Words> queryDriver() {
  FILE *pipe =
      popen("nvidia-smi --format=csv,noheader,nounits "
            "--query-gpu=index,uuid,name,compute_cap,memory.total 2>/dev/null",
            "r");
  if (!pipe)
    return {};
  std::vector<Words> rows;
  std::array<char, 512> line{};
  while (std::fgets(line.data(), line.size(), pipe))
    if (Words row = split(line.data(), ','); row.size() == 5)
      rows.push_back(row);
  return pclose(pipe) == 0 ? rows : std::vector<Words>();
}

static bool isVisible(const std::string &index, const std::string &uuid) {
  const char *visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return !visible ||
         std::ranges::any_of(split(visible, ','), [&](const std::string &id) {
           return id == index ||
                  (id.starts_with("GPU-") && uuid.starts_with(id));
         });
}

std::vector<HostGpu> hostGpus() {
  std::vector<HostGpu> gpus;
  for (Words &row : queryDriver()) {
    std::erase(row[3], '.');
    if (isVisible(row[0], row[1]))
      gpus.push_back({row[2], parseInteger(row[3]).value_or(0),
                      parseInteger(row[4]).value_or(0) << 20});
  }
  return gpus;
}

int64_t hostCores() {
  cpu_set_t usable;
  int64_t cores = sched_getaffinity(0, sizeof usable, &usable) == 0
                      ? CPU_COUNT(&usable)
                      : sysconf(_SC_NPROCESSORS_ONLN);
  int64_t quota = 0, period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0)
    cores = std::min(cores, quota / period);
  return std::max<int64_t>(cores, 1);
}

int64_t hostMemoryBytes() {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), limit = 0;
  if (std::ifstream("/sys/fs/cgroup/memory.max") >> limit)
    return std::min(bytes, limit);
  return bytes;
}

} // namespace kerf
