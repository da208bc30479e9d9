// A folder for a test's files, and short ways to fill and check it.

#ifndef KERF_TEST_RUNTIME_TESTFILES_H
#define KERF_TEST_RUNTIME_TESTFILES_H

#include "runtime/format/Error.h"
#include "runtime/format/Safetensors.h"

#include <gtest/gtest.h>

#include <fstream>
#include <sstream>

namespace kerf::test {

class FolderTest : public testing::Test {
protected:
  FolderTest() {
    std::string name = testing::TempDir() + "kerf-test-XXXXXX";
    folder = mkdtemp(name.data());
  }
  ~FolderTest() override { std::filesystem::remove_all(folder); }

  std::string at(const std::string &name) const { return folder / name; }

  std::filesystem::path folder;
};

template <typename T>
format::TensorView view(const std::string &dtype, const format::Shape &shape,
                        const std::vector<T> &values) {
  return {dtype, shape, std::as_bytes(std::span(values))};
}

inline std::string readText(const std::filesystem::path &path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

inline std::vector<float> readTensor(const std::filesystem::path &path,
                                     const std::string &name) {
  return format::toFloats(format::readSafetensors(path).tensors.at(name));
}

/// Whether `action` throws an `InputError` that says `part`.
testing::AssertionResult refuses(auto &&action, const std::string &part) {
  try {
    action();
  } catch (const InputError &error) {
    if (std::string(error.what()).find(part) != std::string::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure()
           << "expected \"" << part << "\" in: " << error.what();
  }
  return testing::AssertionFailure() << "nothing said \"" << part << "\"";
}

} // namespace kerf::test

#endif // KERF_TEST_RUNTIME_TESTFILES_H
