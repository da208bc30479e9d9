// An all-to-all that sends only the used rows of each chunk, as messages whose
// sizes are known at run time.

#ifndef KERF_RUNTIME_ROWEXCHANGE_H
#define KERF_RUNTIME_ROWEXCHANGE_H

#include "runtime/Backend.h"
#include "runtime/format/Placement.h"

namespace kerf::runtime {

class RowExchange {
public:
  /// Each chunk of `collective` holds so many `rows`.
  RowExchange(Backend &backend, const format::Place &place,
              const format::Collective &collective, int64_t rows);

  /// Waits for the counts, starts the messages under the collective's token,
  /// and returns the bytes that it sends.
  int64_t start(std::byte *source, std::byte *target, const void *sentRows,
                const void *receivedRows);

private:
  Backend &backend;
  int64_t token, rows, rowBytes;
  /// The group's ranks in the world, and this one's index among them.
  std::vector<int64_t> peers;
  int64_t self = 0;
  std::vector<int32_t> sent, received;
  std::vector<Transfer> transfers;
};

} // namespace kerf::runtime

#endif // KERF_RUNTIME_ROWEXCHANGE_H
