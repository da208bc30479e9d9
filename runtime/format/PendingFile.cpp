#include "runtime/format/PendingFile.h"

#include "runtime/format/Error.h"

#include <fcntl.h>
#include <random>

namespace fs = std::filesystem;

namespace kerf::format {

static std::string cannotWrite(const fs::path &path, const std::string &why) {
  return "cannot write " + path.string() + ": " + why;
}

PendingFile::PendingFile(const fs::path &target) : target(target) {
  // Renaming would replace a device or a pipe rather than write to it.
  std::error_code ignored;
  fs::file_status status = fs::status(target, ignored);
  if (fs::is_directory(status) || !target.has_filename())
    throw InputError(cannotWrite(target, "it is a folder; name a file"));
  if (fs::exists(status) && !fs::is_regular_file(status))
    throw InputError(cannotWrite(target, "it is not a regular file"));

  std::random_device random;
  do {
    temporary =
        target.parent_path() / (".kerf-partial-" + std::to_string(random()));
    file = FileDescriptor(
        open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  } while (!file && errno == EEXIST);
  if (!file)
    throw InputError(cannotWrite(target, systemError()));
  removeAtEnd = true;
}

PendingFile::PendingFile(const fs::path &target, const fs::path &temporary)
    : target(target), temporary(temporary),
      file(open(temporary.c_str(), O_WRONLY | O_CLOEXEC)) {
  if (!file)
    throw Failure(cannotWrite(target, systemError() +
                                          "; all ranks must share its folder"));
}

PendingFile::~PendingFile() {
  if (removeAtEnd)
    unlink(temporary.c_str());
}

void PendingFile::write(int64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    ssize_t written = pwrite(file.get(), bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR)
      continue;
    if (written < 0)
      throw Failure(cannotWrite(target, systemError()));
    bytes = bytes.subspan(written);
    offset += written;
  }
}

void PendingFile::resize(int64_t bytes) {
  if (ftruncate(file.get(), bytes) != 0)
    throw Failure(cannotWrite(target, systemError()));
}

void PendingFile::sync() {
  if (fsync(file.get()) != 0)
    throw Failure(cannotWrite(target, systemError()));
}

void PendingFile::commit() {
  sync();
  if (rename(temporary.c_str(), target.c_str()) != 0)
    throw Failure(cannotWrite(target, systemError()));
  removeAtEnd = false;
}

} // namespace kerf::format
