// A safetensors file that all ranks fill together. Each writes only its own
// pieces, so no rank ever holds a whole tensor.

#ifndef KERF_RUNTIME_SHAREDWRITER_H
#define KERF_RUNTIME_SHAREDWRITER_H

#include "runtime/Backend.h"
#include "runtime/format/PendingFile.h"
#include "runtime/format/Pieces.h"
#include "runtime/format/Safetensors.h"

namespace kerf::runtime {

/// All ranks construct it, and all commit it.
class SharedWriter {
public:
  /// `tensors` gives only types and shapes.
  SharedWriter(Backend &backend, int64_t rank,
               const std::filesystem::path &path,
               const format::TensorViews &tensors,
               const format::Metadata &metadata = {{"format", "pt"}});

  /// `local` holds the box in the tensor's type, with any padding.
  void write(const std::string &tensor, const format::Box &box,
             std::span<const std::byte> local, int64_t elementBytes);

  /// After the last write, fills in the blank checksum that the metadata has,
  /// and returns it.
  std::string seal(const format::Place &place);

  /// When this returns on rank 0, the file is whole and in its place, perhaps
  /// under another name.
  void commit(const std::string &otherName = "");

private:
  /// Returns when all ranks' writes are on the disk.
  void syncAll();

  Backend &backend;
  int64_t rank;
  format::SafetensorsLayout layout;
  std::optional<format::PendingFile> file;
};

} // namespace kerf::runtime

#endif // KERF_RUNTIME_SHAREDWRITER_H
