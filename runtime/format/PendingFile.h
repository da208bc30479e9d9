// A file that appears whole or not at all: it is filled under a temporary name
// and then renamed. Whoever has the old file open or mapped keeps reading that.

#ifndef KERF_RUNTIME_FORMAT_PENDINGFILE_H
#define KERF_RUNTIME_FORMAT_PENDINGFILE_H

#include "runtime/format/FileDescriptor.h"

#include <filesystem>
#include <span>

namespace kerf::format {

/// With any missing parents, and so that it outlasts a crash. Throws
/// `InputError`.
void createFolder(const std::filesystem::path &folder);

class PendingFile {
public:
  /// Throws `InputError` if no file can be put at `target`.
  explicit PendingFile(const std::filesystem::path &target);
  /// Opens the file that another process created, to help fill it.
  PendingFile(const std::filesystem::path &target,
              const std::filesystem::path &temporary);
  /// The creator removes a file that was not committed.
  ~PendingFile();

  const std::filesystem::path &temporaryPath() const { return temporary; }

  // These throw `Failure`.
  void write(int64_t offset, std::span<const std::byte> bytes);
  void resize(int64_t bytes);
  /// Returns when this process's writes are on the disk.
  void sync();
  /// Gives the file its name, or another in the same folder. On return, both
  /// its bytes and its name are on the disk.
  void commit(const std::string &otherName = "");

  /// Removes what killed processes have left of files that were to be `target`.
  static void removeLeftovers(const std::filesystem::path &target);

private:
  std::filesystem::path target, temporary;
  FileDescriptor file;
  bool removeAtEnd = false;
};

} // namespace kerf::format

#endif // KERF_RUNTIME_FORMAT_PENDINGFILE_H
