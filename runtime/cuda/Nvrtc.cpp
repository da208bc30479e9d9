#include "runtime/cuda/Nvrtc.h"

#include "runtime/cuda/Handle.h"
#include "runtime/format/Error.h"

#include <nvrtc.h>

namespace kerf::runtime::cuda {

static void destroyProgram(nvrtcProgram program) {
  nvrtcDestroyProgram(&program);
}

std::string compileCubin(const char *name, const char *source,
                         std::vector<std::string> options, int architecture) {
  std::string target = "sm_" + std::to_string(architecture);
  std::string problem =
      "cannot compile " + std::string(name) + " for " + target + ": ";
  auto check = [&](nvrtcResult status) {
    if (status != NVRTC_SUCCESS)
      throw Failure(problem + nvrtcGetErrorString(status));
  };

  Handle<nvrtcProgram, destroyProgram> program;
  check(nvrtcCreateProgram(program.out(), source, name, 0, nullptr, nullptr));
  options.push_back("--gpu-architecture=" + target);
  std::vector<const char *> words = {"--std=c++17"};
  for (const std::string &option : options)
    words.push_back(option.c_str());

  size_t bytes = 0;
  if (nvrtcCompileProgram(program, static_cast<int>(words.size()),
                          words.data()) != NVRTC_SUCCESS) {
    check(nvrtcGetProgramLogSize(program, &bytes));
    std::vector<char> log(bytes + 1);
    check(nvrtcGetProgramLog(program, log.data()));
    throw Failure(problem + log.data());
  }
  check(nvrtcGetCUBINSize(program, &bytes));
  std::string cubin(bytes, '\0');
  check(nvrtcGetCUBIN(program, cubin.data()));
  return cubin;
}

} // namespace kerf::runtime::cuda
