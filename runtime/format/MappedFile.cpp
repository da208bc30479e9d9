#include "runtime/format/MappedFile.h"

#include "runtime/format/Error.h"
#include "runtime/format/FileDescriptor.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

namespace kerf::format {

MappedFile mapFile(const std::filesystem::path &path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status = {};
  if (!file || fstat(file.get(), &status) != 0)
    throw InputError(path.string() + ": " + systemError());
  if (!S_ISREG(status.st_mode))
    throw InputError(path.string() + (S_ISDIR(status.st_mode)
                                          ? ": is a folder, not a file"
                                          : ": is not a regular file"));
  size_t bytes = status.st_size;
  if (bytes == 0)
    return {};
  void *start = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED)
    throw Failure("cannot map " + path.string() + ": " + systemError());
  return {{static_cast<const std::byte *>(start), bytes},
          {start, [bytes](void *start) { munmap(start, bytes); }}};
}

} // namespace kerf::format
