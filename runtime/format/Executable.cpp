// An executable is stored as a safetensors file whose tensors are plain bytes.

#include "runtime/format/Executable.h"

#include "runtime/format/Error.h"
#include "runtime/format/ManifestJson.h"
#include "runtime/format/Safetensors.h"
#include "runtime/format/Validate.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <charconv>

namespace kerf::format {
namespace {

constexpr const char *kFormat = "kerf-executable";
constexpr std::string_view kFilePrefix = "files/";

/// Each name and each section is hashed with the hash so far as its seed.
std::string checksum(const TensorViews &sections) {
  XXH64_hash_t hash = 0;
  for (const auto &[name, section] : sections) {
    hash = XXH64(name.data(), name.size(), hash);
    hash = XXH64(section.bytes.data(), section.bytes.size(), hash);
  }
  return std::to_string(hash);
}

TensorView toSection(const std::string &text) {
  return {"U8", {std::ssize(text)}, std::as_bytes(std::span(text))};
}

std::string readSection(const SafetensorsFile &file, const std::string &name) {
  const TensorView *section = file.find(name);
  if (!section)
    throw InputError("it has no section '" + name + "'");
  return {reinterpret_cast<const char *>(section->bytes.data()),
          section->bytes.size()};
}

void checkVersion(const std::string &text) {
  int64_t version = 0;
  const char *end = text.data() + text.size();
  if (std::from_chars(text.data(), end, version).ptr != end || version < 1)
    throw InputError("its version, '" + text + "', is not valid");
  if (version != kExecutableVersion)
    throw InputError("it has version " + text +
                     ", but this Kerf reads version " +
                     std::to_string(kExecutableVersion) +
                     "; use a newer Kerf, or compile the model again");
}

/// `--save` writes these files, which must stay inside its folder.
void checkFileName(const std::string &name) {
  if (name.empty() || name.starts_with('.') ||
      name.find_first_of(std::string_view("/\0", 2)) != std::string::npos)
    throw InputError("'" + name + "' is not a plain file name");
}

void checkIntact(SafetensorsFile &file) {
  auto require = [](bool holds, const std::string &damage) {
    if (!holds)
      throw InputError("it is damaged: " + damage +
                       "; copy or compile it again");
  };
  require(file.metadata["checksum"] == checksum(file.tensors),
          "its checksum does not match");
  // The checksum covers all the rest.
  require(file.unusedBytes == 0,
          std::to_string(file.unusedBytes) + " bytes belong to no section");
  for (const auto &[name, section] : file.tensors)
    require(section.dtype == "U8",
            "the section '" + name + "' is not of bytes");
}

Executable unpack(SafetensorsFile &file) {
  if (file.metadata["format"] != kFormat)
    throw InputError("it holds tensors, not a compiled model; make an "
                     "executable with `kerf compile`");
  checkVersion(file.metadata["version"]);
  checkIntact(file);

  Executable executable;
  executable.checksum = file.metadata["checksum"];
  executable.manifest = parseManifest(readSection(file, "manifest"));
  validate(executable.manifest);
  executable.code = readSection(file, "code");
  executable.plan = readSection(file, "plan");
  for (const auto &[section, bytes] : file.tensors)
    if (section.starts_with(kFilePrefix)) {
      std::string name = section.substr(kFilePrefix.size());
      checkFileName(name);
      executable.files[name] = readSection(file, section);
    }
  return executable;
}

} // namespace

Executable readExecutable(const std::filesystem::path &path) {
  SafetensorsFile file;
  try {
    file = readSafetensors(path);
  } catch (const InputError &error) {
    throw InputError(std::string(error.what()) +
                     "; expected an executable that `kerf compile` wrote");
  }
  try {
    return unpack(file);
  } catch (const InputError &error) {
    throw InputError(path.string() + ": " + error.what());
  }
}

void writeExecutable(const Executable &executable,
                     const std::filesystem::path &path) {
  std::string manifest = printManifest(executable.manifest);
  TensorViews sections = {{"manifest", toSection(manifest)},
                          {"code", toSection(executable.code)},
                          {"plan", toSection(executable.plan)}};
  try {
    validate(executable.manifest);
    for (const auto &[name, text] : executable.files) {
      checkFileName(name);
      sections[std::string(kFilePrefix) + name] = toSection(text);
    }
  } catch (const InputError &error) {
    throw Failure(std::string("the compiler made an invalid executable: ") +
                  error.what());
  }
  writeSafetensors(path, sections,
                   {{"format", kFormat},
                    {"version", std::to_string(kExecutableVersion)},
                    {"checksum", checksum(sections)}});
}

} // namespace kerf::format
