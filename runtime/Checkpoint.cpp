#include "runtime/Checkpoint.h"

#include "runtime/FileChecksum.h"
#include "runtime/OptimizerState.h"
#include "runtime/Results.h"
#include "runtime/format/Error.h"

#include <charconv>
#include <cstring>
#include <fcntl.h>
#include <sys/file.h>

namespace fs = std::filesystem;
using std::to_string;

namespace kerf::runtime {

using namespace format;

template <typename Number>
std::optional<Number> readNumber(const SafetensorsFile &file,
                                 const std::string &key) {
  auto found = file.metadata.find(key);
  if (found == file.metadata.end())
    return std::nullopt;
  const std::string &text = found->second;
  const char *end = text.data() + text.size();
  Number number = 0;
  if (auto [last, error] = std::from_chars(text.data(), end, number);
      last != end || error != std::errc() || !(number >= 0))
    throw InputError(file.path.string() + ": is damaged: its '" + key +
                     "' is no number that Kerf writes");
  return number;
}
template std::optional<int64_t> readNumber(const SafetensorsFile &,
                                           const std::string &);
template std::optional<uint64_t> readNumber(const SafetensorsFile &,
                                            const std::string &);
template std::optional<double> readNumber(const SafetensorsFile &,
                                          const std::string &);

namespace {

constexpr const char *kVersionKey = "version", *kStateKey = "state",
                     *kStepKey = "step", *kOptimizerKey = "optimizer_state";
constexpr const char *kStatePrefix = "training-", *kStateSuffix = ".state";
/// A state file's name until its checksum is known.
constexpr const char *kUnnamedState = "training.state";

/// `training-STEP-CHECKSUM.state`
bool isStateName(std::string_view name) {
  std::string_view prefix = kStatePrefix;
  if (!name.starts_with(prefix) || !name.ends_with(kStateSuffix))
    return false;
  size_t dash = name.find_first_not_of("0123456789", prefix.size());
  size_t dot = name.find_first_not_of("0123456789abcdef", dash + 1);
  return name[dash] == '-' && dot == dash + 1 + kBlankChecksum.size() &&
         name.substr(dot) == kStateSuffix;
}

std::string listStates(const Manifest &manifest) {
  std::string names;
  for (const std::string &name : manifest.states)
    names += (names.empty() ? "" : ", ") + name;
  return names.empty() ? "nothing" : names;
}

void checkVersion(const SafetensorsFile &file) {
  std::optional version = readNumber<int64_t>(file, kVersionKey);
  if (!version)
    throw InputError(file.path.string() +
                     ": is no part of a checkpoint that `kerf run --save` "
                     "wrote; to start from weights alone, use --weights");
  if (*version != kCheckpointVersion)
    throw InputError(file.path.string() + ": has version " +
                     to_string(*version) + ", but this Kerf reads version " +
                     to_string(kCheckpointVersion) + "; use a newer Kerf");
}

void checkIntact(Backend &backend, const Place &place, SafetensorsFile file) {
  if (computeChecksum(backend, place, file.path) != file.metadata[kChecksumKey])
    throw InputError(file.path.string() +
                     ": is damaged: its checksum does not match; resume from "
                     "a copy");
}

void removeStatesBut(const fs::path &folder, const std::string &kept) {
  std::error_code ignored;
  for (const fs::path &path : fs::directory_iterator(folder, ignored))
    if (std::string name = path.filename(); name != kept && isStateName(name))
      fs::remove(path, ignored);
}

/// Nothing if the folder has no model that can be read.
std::optional<std::string> findStateInUse(const fs::path &folder) {
  try {
    return readSafetensors(folder / kWeightsFile).metadata[kStateKey];
  } catch (const InputError &) {
    return std::nullopt;
  }
}

/// While it lives, other runs wait to save in the folder, so that neither takes
/// the other's files for leftovers. A file system may have no such locks.
FileDescriptor claimFolder(const fs::path &folder,
                           const Executable &executable) {
  createFolder(folder);
  FileDescriptor lock(open(folder.c_str(), O_RDONLY | O_CLOEXEC));
  flock(lock.get(), LOCK_EX);
  // What killed runs have left may be what fills the disk.
  for (const char *name : {kWeightsFile, kUnnamedState})
    PendingFile::removeLeftovers(folder / name);
  for (const auto &[name, text] : executable.files)
    PendingFile::removeLeftovers(folder / name);
  // A kill just before the model's rename, or just after, leaves two states.
  // The sync keeps a crash from bringing back the model that names the other.
  if (std::optional<std::string> state = findStateInUse(folder);
      state && fsync(lock.get()) == 0)
    removeStatesBut(folder, *state);
  return lock;
}

} // namespace

Checkpoint openCheckpoint(const fs::path &folder, const Manifest &manifest) {
  std::error_code ignored;
  if (!fs::exists(folder / kWeightsFile, ignored))
    throw InputError("--resume: there is no checkpoint in " + folder.string() +
                     ", as it lacks " + kWeightsFile +
                     "; name the folder of an earlier --save");
  SafetensorsFile model = readSafetensors(folder / kWeightsFile);
  checkVersion(model);
  std::string name = model.metadata[kStateKey];
  if (!isStateName(name) || !fs::exists(folder / name, ignored))
    throw InputError(model.path.string() + ": its state, '" + name +
                     "', is not beside it; to start from weights alone, use "
                     "--weights");
  SafetensorsFile state = readSafetensors(folder / name);
  checkVersion(state);
  if (!name.ends_with(state.metadata[kChecksumKey] + kStateSuffix))
    throw InputError(state.path.string() + ": is damaged, or belongs to "
                                           "another checkpoint");
  if (state.metadata[kOptimizerKey] != listStates(manifest))
    throw InputError(state.path.string() + ": its optimizer keeps " +
                     state.metadata[kOptimizerKey] +
                     ", but the executable's keeps " + listStates(manifest) +
                     "; compile with the same --optimizer, or use --weights");
  return {findWeights({model}, model.path, manifest),
          findWeights({state}, state.path, stateAsWeights(manifest)),
          readNumber<int64_t>(state, kStepKey).value_or(0)};
}

int64_t findSavedStep(const fs::path &folder) {
  std::string name = findStateInUse(folder).value_or("");
  return isStateName(name)
             ? std::strtoll(&name[std::strlen(kStatePrefix)], nullptr, 10)
             : 0;
}

void loadCheckpoint(Backend &backend, const Place &place, const Arena &arena,
                    const Checkpoint &checkpoint) {
  checkIntact(backend, place, checkpoint.weights.files[0]);
  checkIntact(backend, place, checkpoint.stateFile());
  loadParameters(place, arena, &checkpoint.weights);
  loadParameters({stateAsWeights(place.manifest), place.rank}, arena,
                 &checkpoint.state);
}

void saveCheckpoint(Backend &backend, const Place &place, const Arena &arena,
                    const Executable &executable, int64_t step, Metadata notes,
                    const fs::path &folder) {
  FileDescriptor lock;
  if (place.rank == 0)
    lock = claimFolder(folder, executable);

  Metadata metadata = {{"format", "pt"},
                       {kChecksumKey, std::string(kBlankChecksum)}};
  std::unique_ptr<SharedWriter> state;
  std::string stateName;
  if (place.manifest.mode == Mode::Train) {
    metadata[kVersionKey] = to_string(kCheckpointVersion);
    for (const auto &[key, value] : metadata)
      notes[key] = value;
    notes["format"] = "kerf-checkpoint";
    notes[kStepKey] = to_string(step);
    notes[kOptimizerKey] = listStates(place.manifest);
    state = writeWeights(backend, {stateAsWeights(place.manifest), place.rank},
                         arena, folder / kUnnamedState, notes);
    stateName = metadata[kStateKey] = kStatePrefix + to_string(step) + "-" +
                                      state->seal(place) + kStateSuffix;
  }
  std::unique_ptr<SharedWriter> model =
      writeWeights(backend, place, arena, folder / kWeightsFile, metadata);
  model->seal(place);

  if (place.rank == 0)
    for (const auto &[name, text] : executable.files) {
      PendingFile file(folder / name);
      file.write(0, std::as_bytes(std::span(text)));
      file.commit();
    }
  if (state)
    state->commit(stateName);
  model->commit();
  if (place.rank == 0)
    removeStatesBut(folder, stateName);
  backend.minimum(0);
}

} // namespace kerf::runtime
