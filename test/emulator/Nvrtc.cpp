// NVRTC's stand-in gives the same source and macros to the host's compiler, and
// keeps the results in the build folder.

#include "test/emulator/Fault.h"
#include "test/emulator/Handles.h"
#include "test/emulator/Kernel.h"

#include <fcntl.h>
#include <fstream>
#include <nvrtc.h>
#include <spawn.h>
#include <sstream>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

using namespace kerf::emulator;

namespace {

struct Program {
  std::string source, code;
};

std::string readFile(const std::string &path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

/// Puts a `Kernel` after each `__global__` function, whose closing brace must
/// start a line.
std::string addKernels(std::string source) {
  constexpr std::string_view kBounds = "__launch_bounds__";
  for (size_t at = 0;
       (at = source.find("__global__", at)) != std::string::npos;) {
    std::string head = source.substr(at, source.find('{', at) - at);
    head.resize(head.rfind('('));
    std::string name = head.substr(head.rfind(' ') + 1), threads = "(1024)";
    if (size_t bounds = head.find(kBounds); bounds != std::string::npos) {
      bounds += kBounds.size();
      threads = head.substr(bounds, head.rfind(')') + 1 - bounds);
    }
    at = source.find("\n}", at) + 2;
    source.insert(at, " extern \"C\" const auto " + name + kKernelSuffix +
                          " = kerf::emulator::Entry<" + name + ">::describe" +
                          threads + ";");
  }
  return source;
}

void run(std::vector<std::string> command) {
  std::vector<char *> words(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i)
    words[i] = command[i].data();
  pid_t child = 0;
  int status = -1;
  if (posix_spawn(&child, words[0], nullptr, nullptr, words.data(), environ) ==
      0)
    waitpid(child, &status, 0);
  require(status == 0, command[0] + " failed on " + command.back());
}

std::string compile(const std::string &source) {
  std::string headers = KERF_ROOT "/test/emulator/";
  std::string stem =
      KERF_KERNEL_CACHE "/" + std::to_string(std::hash<std::string>()(
                                  readFile(headers + "Kernel.h") +
                                  readFile(headers + "CudaOnHost.h") + source));
  // Ranks ask for the same kernels at once.
  int lock = open((stem + ".cpp").c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0666);
  require(flock(lock, LOCK_EX) == 0, "cannot write in " KERF_KERNEL_CACHE);
  if (access((stem + ".so").c_str(), F_OK) != 0) {
    std::ofstream(stem + ".cpp") << source;
    run({KERF_HOST_COMPILER, "-std=c++17", "-O0", "-w", "-fPIC", "-shared",
         "-nostdlib", "-I", KERF_ROOT, "-include", headers + "CudaOnHost.h",
         "-o", stem + ".part", stem + ".cpp"});
    std::rename((stem + ".part").c_str(), (stem + ".so").c_str());
  }
  close(lock);
  return readFile(stem + ".so");
}

} // namespace

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source,
                               const char * /*name*/, int headerCount,
                               const char *const * /*headers*/,
                               const char *const * /*headerNames*/) {
  require(headerCount == 0, "NVRTC's headers are not emulated");
  create<Program>(program)->source = source;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) {
  destroy<Program>(*program);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram handle, int count,
                                const char *const *options) {
  std::string macros;
  bool givesCubin = false;
  for (int i = 0; i < count; ++i) {
    std::string option = options[i];
    if (option.starts_with("-D"))
      macros += "#define " +
                option.replace(option.find('='), 1, " ").substr(2) + "\n";
    else if (option == "--gpu-architecture=sm_80")
      givesCubin = true;
    else
      require(option == "--std=c++17",
              "NVRTC's " + option + " is not emulated");
  }
  require(givesCubin, "a cubin needs the GPU's own architecture");
  auto program = lookUp<Program>(handle);
  program->code = compile(macros + addKernels(program->source));
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *bytes) {
  *bytes = lookUp<Program>(program)->code.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *cubin) {
  lookUp<Program>(program)->code.copy(cubin, std::string::npos);
  return NVRTC_SUCCESS;
}
