#ifndef KERF_TEST_COMPILER_CODEGEN_BUFFER_H
#define KERF_TEST_COMPILER_CODEGEN_BUFFER_H

#include "mlir/IR/BuiltinTypes.h"
#include "llvm/ADT/APFloat.h"

#include <bit>
#include <sys/mman.h>
#include <unistd.h>

namespace kerf::test {

/// Zeros that end where an unmapped page begins, so that an overrun faults.
/// Pages take memory only once they are touched.
class Buffer {
public:
  Buffer(mlir::MemRefType type, size_t alignmentBytes)
      : element(type.getElementType()), count(type.getNumElements()) {
    size_t page = getpagesize();
    size_t bytes = llvm::alignTo(
        count * llvm::divideCeil(element.getIntOrFloatBitWidth(), 8),
        alignmentBytes);
    size_t usable = llvm::alignTo(bytes, page), total = usable + 2 * page;
    auto *first = static_cast<char *>(
        mmap(nullptr, total, PROT_NONE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    if (first == MAP_FAILED ||
        mprotect(first + page, usable, PROT_READ | PROT_WRITE) != 0)
      llvm::report_fatal_error("cannot map a test buffer");
    memory.reset(first + page + usable - bytes,
                 [=](void *) { munmap(first, total); });
  }

  void *data() const { return memory.get(); }

  double get(int64_t position) const {
    if (element.isF32())
      return at<float>(position);
    if (element.isBF16())
      return std::bit_cast<float>(uint32_t{at<uint16_t>(position)} << 16);
    return element.isInteger(1) ? at<uint8_t>(position) : at<int32_t>(position);
  }

  void set(int64_t position, double value) {
    if (element.isF32()) {
      at<float>(position) = static_cast<float>(value);
    } else if (element.isBF16()) {
      llvm::APFloat rounded(static_cast<float>(value));
      bool inexact = false;
      rounded.convert(llvm::APFloat::BFloat(),
                      llvm::APFloat::rmNearestTiesToEven, &inexact);
      at<uint16_t>(position) = rounded.bitcastToAPInt().getZExtValue();
    } else if (element.isInteger(1)) {
      at<uint8_t>(position) = value != 0;
    } else {
      at<int32_t>(position) = static_cast<int32_t>(value);
    }
  }

  mlir::Type element;
  int64_t count;

private:
  template <typename T>
  T &at(int64_t position) const {
    assert(position >= 0 && position < count);
    return static_cast<T *>(data())[position];
  }

  std::shared_ptr<void> memory;
};

} // namespace kerf::test

#endif // KERF_TEST_COMPILER_CODEGEN_BUFFER_H
