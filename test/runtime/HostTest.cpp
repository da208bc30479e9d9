// What a rank learns from its host and from its launcher.

#include "runtime/World.h"
#include "runtime/cpu/FreeMemory.h"
#include "test/runtime/TestFiles.h"

#include <array>

using namespace kerf::runtime;
using namespace kerf::test;
namespace fs = std::filesystem;

namespace {

class Host : public FolderTest {
protected:
  void write(const std::string &name, const std::string &text) const {
    fs::create_directories((folder / name).parent_path());
    std::ofstream(at(name)) << text << "\n";
  }
  std::pair<int64_t, bool> free() const {
    cpu::FreeMemory found = cpu::freeMemory(at(""));
    return {found.bytes, found.isControlGroup};
  }
};

TEST_F(Host, TheTightestLimitBindsAndCachedFilesAreFree) {
  write("proc/meminfo", "MemTotal: 900 kB\nMemFree: 1 kB\nMemAvailable: 8 kB");
  write("proc/self/cgroup", "0::/job/step/task");
  write("sys/fs/cgroup/job/step/task/memory.max", "max");
  write("sys/fs/cgroup/job/step/memory.max", "9000");
  EXPECT_EQ(free(), std::pair(int64_t{8192}, false));

  write("sys/fs/cgroup/job/memory.max", "5000");
  write("sys/fs/cgroup/job/memory.current", "4000");
  write("sys/fs/cgroup/job/memory.stat",
        "anon 1000\ninactive_file 2000\nactive_file 500");
  EXPECT_EQ(free(), std::pair(int64_t{3500}, true));
}

TEST_F(Host, AContainerSeesItsOwnGroupOfVersionOneAtTheRoot) {
  write("proc/self/cgroup", "5:cpu:/docker/a\n4:memory:/docker/a\n0::/");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "4000");
  write("sys/fs/cgroup/memory/memory.stat", "total_inactive_file 2000");
  EXPECT_EQ(free(), std::pair(int64_t{3000}, true));
}

using Variables = std::map<std::string, std::string>;

/// Rank, size, local rank and local size.
std::array<int64_t, 4> worldIn(const Variables &variables) {
  for (const auto &[name, value] : variables)
    setenv(name.c_str(), value.c_str(), 1);
  World world = worldFromEnvironment();
  for (const auto &[name, value] : variables)
    unsetenv(name.c_str());
  return {world.rank, world.size, world.localRank, world.localSize};
}

TEST(World, IsReadFromSlurmOnUnevenHostsUnlessTorchrunIsInside) {
  Variables variables = {{"SLURM_PROCID", "5"},
                         {"SLURM_STEP_NUM_TASKS", "15"},
                         {"SLURM_LOCALID", "1"},
                         {"SLURM_STEP_TASKS_PER_NODE", "4(x2),3,2(x2)"}};
  int node = 0;
  for (int64_t tasks : {4, 4, 3, 2, 2}) {
    variables["SLURM_NODEID"] = std::to_string(node++);
    EXPECT_EQ(worldIn(variables), (std::array<int64_t, 4>{5, 15, 1, tasks}));
  }
  variables.insert({{"RANK", "11"},
                    {"WORLD_SIZE", "16"},
                    {"LOCAL_RANK", "3"},
                    {"LOCAL_WORLD_SIZE", "8"}});
  EXPECT_EQ(worldIn(variables), (std::array<int64_t, 4>{11, 16, 3, 8}));
}

} // namespace
