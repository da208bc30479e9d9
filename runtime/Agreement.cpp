#include "runtime/Agreement.h"

#include "runtime/ShareText.h"
#include "runtime/format/Error.h"

#include <algorithm>
#include <set>
#include <sstream>
#include <unistd.h>

namespace kerf::runtime {
namespace {

using Flags = std::set<std::string>;

/// A flag must agree unless it is listed here.
constexpr std::array kOwnFlags = {"--threads", "--timeout", "--json"};

Flags sharedFlags(const RunOptions &options) {
  Flags flags;
  for (const std::string &word : toArguments(options))
    if (word.starts_with("--") &&
        std::ranges::count(kOwnFlags, word.substr(0, word.find('='))) == 0)
      flags.insert(word);
  return flags;
}

Flags flagsOfRankZero(Backend &backend, const Flags &own) {
  std::string joined;
  for (const std::string &flag : own)
    joined += flag + '\0';
  std::istringstream text(shareText(backend, joined, 0));
  Flags flags;
  for (std::string flag; std::getline(text, flag, '\0');)
    flags.insert(flag);
  return flags;
}

std::string onlyIn(const Flags &flags, const Flags &others) {
  std::string list;
  for (const std::string &flag : flags)
    if (!others.contains(flag))
      list += (list.empty() ? "" : " ") + flag;
  return list.empty() ? "nothing" : list;
}

/// The path of a token file that is not what rank 0 has there, or nothing.
std::string findOtherTokens(Backend &backend, const Job &job) {
  std::string path;
  for (const std::optional<Tokens> *tokens : {&job.evalData, &job.data}) {
    std::string own = *tokens ? (*tokens)->fingerprint : "";
    if (shareText(backend, own, 0) != own && *tokens)
      path = (*tokens)->inputs.file.path;
  }
  return path;
}

} // namespace

std::string describeRank(const World &world) {
  std::string name = "rank " + std::to_string(world.rank);
  std::array<char, 256> host = {};
  if (world.localSize < world.size &&
      gethostname(host.data(), host.size() - 1) == 0)
    name += std::string(" on ") + host.data();
  return name;
}

void checkAgreement(Backend &backend, const World &world, const Job &job) {
  if (world.size == 1)
    return;
  Flags flags = sharedFlags(job.options);
  Flags firstFlags = flagsOfRankZero(backend, flags);
  std::string firstPath = shareText(backend, job.options.executable, 0);
  std::string firstChecksum = shareText(backend, job.executable.checksum, 0);

  std::string step = std::to_string(job.checkpoint ? job.checkpoint->step : 0);
  std::string firstStep = shareText(backend, step, 0);
  std::string otherTokens = findOtherTokens(backend, job);

  std::string complaint;
  if (job.executable.checksum != firstChecksum)
    complaint = " holds another executable in " + job.options.executable +
                " than rank 0 in " + firstPath +
                "; copy the same file to every host";
  else if (flags != firstFlags)
    complaint = " was given " + onlyIn(flags, firstFlags) +
                " where rank 0 was given " + onlyIn(firstFlags, flags) +
                "; give all ranks the same flags";
  else if (step != firstStep)
    complaint = " would resume after step " + step +
                ", and rank 0 after step " + firstStep +
                "; all ranks must share the folder " + job.options.resume;
  else if (!otherTokens.empty())
    complaint = " has other tokens in " + otherTokens +
                " than rank 0; copy the same file to every host";
  int64_t first = backend.minimum(complaint.empty() ? world.size : world.rank);
  if (first < world.size)
    throw InputError(
        shareText(backend, describeRank(world) + complaint, first));
}

} // namespace kerf::runtime
