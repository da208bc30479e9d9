// Owns an open file or socket.

#ifndef KERF_RUNTIME_FORMAT_FILEDESCRIPTOR_H
#define KERF_RUNTIME_FORMAT_FILEDESCRIPTOR_H

#include <cerrno>
#include <string>
#include <system_error>
#include <unistd.h>
#include <utility>

namespace kerf::format {

class FileDescriptor {
public:
  explicit FileDescriptor(int number = -1) : number(number) {}
  FileDescriptor(FileDescriptor &&other) noexcept
      : number(std::exchange(other.number, -1)) {}
  FileDescriptor &operator=(FileDescriptor other) noexcept {
    std::swap(number, other.number);
    return *this;
  }
  ~FileDescriptor() {
    if (number >= 0)
      close(number);
  }

  int get() const { return number; }
  explicit operator bool() const { return number >= 0; }

private:
  int number;
};

/// Why the last system call failed.
inline std::string systemError() {
  return std::generic_category().message(errno);
}

} // namespace kerf::format

#endif // KERF_RUNTIME_FORMAT_FILEDESCRIPTOR_H
