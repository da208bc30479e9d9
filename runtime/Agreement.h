// Ranks that another launcher started each open their own files and read their
// own flags. A stale copy on one host would hang the run, or corrupt it.

#ifndef KERF_RUNTIME_AGREEMENT_H
#define KERF_RUNTIME_AGREEMENT_H

#include "runtime/Backend.h"
#include "runtime/Job.h"

namespace kerf::runtime {

/// All ranks call it together. All throw the same `InputError` unless each has
/// the executable, the checkpoint and the tokens of rank 0, and its flags, but
/// for those that concern only the rank itself.
void checkAgreement(Backend &backend, const World &world, const Job &job);

/// `rank 3 on node7` or, if all ranks are on one host, `rank 3`.
std::string describeRank(const World &world);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_AGREEMENT_H
