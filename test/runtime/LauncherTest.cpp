// How runs fail: with one message, the right status, and nothing left behind.

#include "runtime/Process.h"
#include "runtime/cpu/FreeMemory.h"
#include "test/runtime/RunTest.h"

#include <sys/wait.h>

using namespace kerf::test;
using namespace std::chrono_literals;
namespace fs = std::filesystem;

namespace {

class Launcher : public RunTest {
protected:
  /// The processes that have this test's executable among their arguments.
  int64_t survivors() const {
    int64_t count = 0;
    for (const fs::directory_entry &process : fs::directory_iterator("/proc"))
      count += readText(process.path() / "cmdline").find(options.executable) !=
               std::string::npos;
    return count;
  }

  /// Runs kerf-run without the launcher, and returns its exit status.
  int runDirectly(std::vector<std::string> command) {
    compile();
    command.push_back(
        fs::read_symlink("/proc/self/exe").replace_filename("kerf-run"));
    for (const std::string &argument : toArguments(options))
      command.push_back(argument);
    testing::internal::CaptureStderr();
    std::optional<int> status =
        kerf::runtime::Process(command, {}, STDERR_FILENO, STDERR_FILENO)
            .wait(120s);
    errors = testing::internal::GetCapturedStderr();
    return WEXITSTATUS(status.value_or(-1));
  }

  const std::vector<std::string> mpirun = {KERF_MPIEXEC, "-n",
                                           "3",          "--allow-run-as-root",
                                           "--map-by",   ":OVERSUBSCRIBE",
                                           "--bind-to",  "none",
                                           "--mca",      "pml",
                                           "ob1",        "--mca",
                                           "btl",        "self,sm"};
};

TEST_F(Launcher, ARankThatDiesIsNamedAndTheRestStop) {
  for (auto [ranks, victim] : {std::pair{1, 0}, {3, 0}, {3, 2}}) {
    setMesh(1, ranks);
    Buffer index = addScalar(Scalar::Kind::Index, tpAxes), chosen = allocate(1);
    manifest.stages[0].constants = {
        {chosen.offset, {static_cast<uint8_t>(victim)}}};
    commands() = {{launch("dieIfEqual", 1, {ref(index), ref(chosen)})}};
    addOutput("index", shard({1}, {{}}), index);

    EXPECT_EQ(run(), 1);
    EXPECT_EQ(errors,
              "error: rank " + std::to_string(victim) +
                  " died of signal 9 (Killed)" +
                  (ranks > 1 ? "; the other ranks were stopped\n" : "\n"));
    EXPECT_EQ(survivors(), 0);
    // The executable and the standard output, and no part of the outputs.
    EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 2);
  }
}

TEST_F(Launcher, AFaultThatEveryRankFindsIsPrintedOnce) {
  setMesh(1, 3);
  manifest.requirements = {"avx4096"};
  EXPECT_EQ(run(), 2);
  EXPECT_EQ(errors,
            "error: the executable needs a processor with avx4096, which "
            "this one lacks; compile it on this machine, without --cpu\n");
  EXPECT_EQ(survivors(), 0);
}

TEST_F(Launcher, ArenasThatOverfillTheHostTogetherAreRefused) {
  int64_t freeBytes = kerf::runtime::cpu::freeMemory().bytes;
  // These programs never touch their arenas.
  auto runWith = [&](int64_t ranks, int64_t bytes) {
    setMesh(1, ranks);
    arenaBytes = bytes;
    return run();
  };
  EXPECT_EQ(runWith(1, freeBytes / 2), 0) << errors;
  EXPECT_EQ(runWith(4, freeBytes / 2), 1);
  EXPECT_NE(errors.find("the arenas of this host's 4 ranks take"),
            std::string::npos)
      << errors;
  EXPECT_EQ(readText(at("stdout")), "");
  EXPECT_EQ(runWith(1, int64_t{1} << 50), 1);
  EXPECT_TRUE(errors.starts_with("error: the arena takes 1073741824 MiB, but"))
      << errors;
}

TEST_F(Launcher, CodeThatLacksAKernelIsRefused) {
  setMesh(1, 1);
  commands() = {{launch("absent", 1, {})}};
  EXPECT_EQ(run(), 2);
  EXPECT_NE(errors.find("lacks the kernel 'absent'"), std::string::npos);
  executable.code = "not a shared object";
  EXPECT_EQ(run(), 2);
  EXPECT_NE(errors.find("cannot load"), std::string::npos);
}

TEST_F(Launcher, ARankThatNeverStartsEndsTheRun) {
  std::ofstream(at("runner")) << "#!/bin/sh\nexit 7\n";
  fs::permissions(at("runner"), fs::perms::owner_all);
  for (int64_t ranks : {1, 2}) {
    setMesh(1, ranks);
    compile();
    testing::internal::CaptureStderr();
    EXPECT_EQ(kerf::runtime::launch(options, {at("runner"), {}}), 1);
    errors = testing::internal::GetCapturedStderr();
    EXPECT_TRUE(
        errors.ends_with("error: rank 0 died with status 7 while starting\n"))
        << errors;
  }
}

TEST_F(Launcher, BadFlagsAreRefused) {
  setMesh(1, 1);
  options.steps = -1;
  EXPECT_TRUE(refusesToRun("--steps is -1"));
  options.steps = 1;
  options.timeoutSeconds = 0;
  EXPECT_TRUE(refusesToRun("--timeout is 0"));
  options.timeoutSeconds = 1;
  options.learningRate = -0.5;
  EXPECT_TRUE(refusesToRun("--lr is -0.5"));
  options.learningRate = 0.5;
  options.outputs = at("outputs");
  EXPECT_TRUE(refusesToRun("compile the model with --mode forward"));
  manifest.mode = Mode::Forward;
  EXPECT_TRUE(refusesToRun("--lr is for training"));
}

TEST_F(Launcher, KerfRunNeedsNoLauncherOfOurs) {
  setMesh(1, 3);
  addOutput("index", shard({3}, {tpAxes}),
            addScalar(Scalar::Kind::Index, tpAxes));
  EXPECT_EQ(runDirectly(mpirun), 0) << errors;
  EXPECT_EQ(output("index"), (Floats{0, 1, 2}));

  EXPECT_EQ(runDirectly({}), 2);
  EXPECT_NE(errors.find("compiled for 3 ranks, not 1"), std::string::npos);

  options.inputs = at("none");
  EXPECT_EQ(runDirectly(mpirun), 2);
  size_t message = errors.find("error: " + at("none") + ": No such file");
  EXPECT_NE(message, std::string::npos) << errors;
  EXPECT_EQ(errors.find("error: "), errors.rfind("error: ")) << errors;
}

} // namespace
