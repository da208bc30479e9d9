#include "runtime/SharedWriter.h"

#include "runtime/FileChecksum.h"
#include "runtime/Lifeline.h"

#include <climits>
#include <cstring>

namespace kerf::runtime {

/// Adjacent runs are collected into writes of about this size.
static constexpr int64_t kWriteBytes = int64_t{1} << 20;

SharedWriter::SharedWriter(Backend &backend, int64_t rank,
                           const std::filesystem::path &path,
                           const format::TensorViews &tensors,
                           const format::Metadata &metadata)
    : backend(backend), rank(rank),
      layout(format::layOutSafetensors(tensors, metadata)) {
  std::array<char, NAME_MAX + 1> name = {};
  if (rank == 0) {
    file.emplace(path);
    lifeline::removeOnFailure(file->temporaryPath());
    file->write(0, std::as_bytes(std::span(layout.header)));
    file->resize(layout.fileBytes);
    file->temporaryPath().filename().string().copy(name.data(), NAME_MAX);
  }
  backend.broadcast(std::as_writable_bytes(std::span(name)), 0);
  if (rank != 0)
    file.emplace(path, path.parent_path() / name.data());
}

void SharedWriter::write(const std::string &tensor, const format::Box &box,
                         std::span<const std::byte> local,
                         int64_t elementBytes) {
  int64_t base = layout.offsets.at(tensor), start = 0;
  std::vector<std::byte> pending;
  auto flush = [&] {
    file->write(start, pending);
    pending.clear();
  };
  auto append = [&](const format::Run &run) {
    int64_t offset = base + run.first * elementBytes;
    if (offset != start + std::ssize(pending) ||
        std::ssize(pending) >= kWriteBytes) {
      flush();
      start = offset;
    }
    pending.resize(pending.size() + run.count * elementBytes);
    std::byte *target = &pending[offset - start];
    const std::byte *source = &local[run.localFirst * elementBytes];
    int64_t together = run.localStride == 1 ? run.count : 1;
    for (int64_t i = 0; i < run.count; i += together)
      std::memcpy(target + i * elementBytes,
                  source + i * run.localStride * elementBytes,
                  together * elementBytes);
  };
  format::forEachRun(box, kWriteBytes / elementBytes,
                     [&](const format::Run &run) {
                       if (run.stride == 1)
                         return append(run);
                       // What lies between these elements is someone else's to
                       // write.
                       for (int64_t i = 0; i < run.count; ++i)
                         append({run.first + i * run.stride, 1,
                                 run.localFirst + i * run.localStride, 1, 1});
                     });
  flush();
}

void SharedWriter::syncAll() {
  file->sync();
  backend.minimum(0);
}

std::string SharedWriter::seal(const format::Place &place) {
  syncAll();
  std::string checksum = computeChecksum(backend, place, file->temporaryPath());
  if (rank == 0)
    file->write(static_cast<int64_t>(findChecksum(layout.header)),
                std::as_bytes(std::span(checksum)));
  return checksum;
}

void SharedWriter::commit(const std::string &otherName) {
  syncAll();
  if (rank == 0)
    file->commit(otherName);
}

} // namespace kerf::runtime
