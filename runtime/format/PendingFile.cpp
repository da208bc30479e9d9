#include "runtime/format/PendingFile.h"

#include "runtime/format/Error.h"

#include <fcntl.h>
#include <random>

namespace fs = std::filesystem;

namespace kerf::format {

static std::string cannotWrite(const fs::path &path, const std::string &why) {
  return "cannot write " + path.string() + ": " + why;
}

static fs::path folderOf(const fs::path &path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

/// It does not spell the target's name out, which may be as long as names can.
static std::string temporaryPrefix(const fs::path &target) {
  size_t hash = std::hash<std::string>()(target.filename());
  return ".kerf-partial-" + std::to_string(hash % 1'000'000'007) + "-";
}

/// Puts the entry of `path` in its folder on the disk. Some folders cannot be
/// read, and some file systems need no such call and refuse it.
static void syncName(const fs::path &path) {
  FileDescriptor folder(open(folderOf(path).c_str(), O_RDONLY | O_CLOEXEC));
  if (folder && fsync(folder.get()) != 0 && errno != EINVAL)
    throw Failure(cannotWrite(path, systemError()));
}

void createFolder(const fs::path &folder) {
  fs::path path;
  for (const fs::path &part : folder) {
    std::error_code error;
    if (fs::is_directory(path /= part, error))
      continue;
    fs::create_directory(path, error);
    if (error)
      throw InputError("cannot create the folder " + folder.string() + ": " +
                       error.message());
    syncName(path);
  }
}

void PendingFile::removeLeftovers(const fs::path &target) {
  std::string prefix = temporaryPrefix(target);
  std::error_code ignored;
  for (const fs::path &path : fs::directory_iterator(folderOf(target), ignored))
    if (path.filename().string().starts_with(prefix))
      fs::remove(path, ignored);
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
    temporary = target.parent_path() /
                (temporaryPrefix(target) + std::to_string(random()));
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

void PendingFile::commit(const std::string &otherName) {
  sync();
  if (!otherName.empty())
    target.replace_filename(otherName);
  if (rename(temporary.c_str(), target.c_str()) != 0)
    throw Failure(cannotWrite(target, systemError()));
  removeAtEnd = false;
  syncName(target);
}

} // namespace kerf::format
