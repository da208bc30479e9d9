// A libFuzzer target for each reader that Kerf has written itself:
//
//   kerf-fuzz --reader=manifest -max_total_time=60 CORPUS SEEDS
//
// A reader may throw `InputError` and nothing else. What it accepts must be
// safe to use, or must read back from what Kerf writes for it.

#include "passes/planner/Layout.h"
#include "runtime/format/Error.h"
#include "runtime/format/ManifestJson.h"
#include "runtime/format/Npy.h"
#include "runtime/format/Pieces.h"
#include "runtime/format/Validate.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <optional>

using namespace kerf;
using namespace kerf::format;
using std::string_view;

namespace {

void expect(bool holds) {
  if (!holds)
    std::abort();
}

/// Nothing if it is refused.
template <typename Read>
auto attempt(Read read) -> std::optional<decltype(read())> {
  try {
    return read();
  } catch (const InputError &) {
    return std::nullopt;
  }
}

void readElementsOf(const TensorView &tensor) {
  rowMajorStrides(tensor.shape);
  if (classify(tensor.dtype) != ElementClass::Other)
    toFloats(tensor);
}

/// Tries `text` as a whole file, and as the header of one: chance would seldom
/// keep a length in step with its header.
template <typename Length>
void withAndWithoutFrame(string_view magic, string_view text, auto &&read) {
  auto length = static_cast<Length>(text.size());
  std::string framed(magic);
  framed.append(reinterpret_cast<const char *>(&length), sizeof length);
  framed.append(text).append(48, '\1');
  for (string_view file : {text, string_view(framed)}) {
    // A copy of the exact size, so that a read past its end is seen.
    std::vector<char> copy(file.begin(), file.end());
    read(std::as_bytes(std::span(copy)));
  }
}

void fuzzSafetensors(string_view text) {
  withAndWithoutFrame<uint64_t>("", text, [](std::span<const std::byte> bytes) {
    if (auto file = attempt([&] { return parseSafetensors(bytes, "file"); }))
      for (const auto &[name, tensor] : file->tensors)
        readElementsOf(tensor);
  });
}

void fuzzNpy(string_view text) {
  withAndWithoutFrame<uint16_t>(
      {"\x93NUMPY\1\0", 8}, text, [](std::span<const std::byte> bytes) {
        if (auto tensor = attempt([&] { return parseNpy(bytes); }))
          readElementsOf(*tensor);
      });
}

/// Where the last rank would load its parameters: inside its arena.
void placeParameters(const Manifest &manifest) {
  Place place{manifest, rankCount(manifest) - 1};
  const Stage &stage = manifest.stages[place.stage()];
  for (const Parameter &parameter : stage.parameters)
    for (const Buffer &copy : parameter.copies) {
      Holding holding = holdingAt(place, parameter.shard, copy);
      expect(copy.offset + (holding.bufferFirst + holding.count) *
                               elementBytes(copy.type) <=
             stage.arenaBytes);
      boxesAt(place, parameter.shard, holding, parameter.strides,
              parameter.offset);
    }
}

void fuzzManifest(string_view text) {
  auto manifest = attempt([&] {
    Manifest parsed = parseManifest(text);
    validate(parsed);
    return parsed;
  });
  if (!manifest)
    return;
  placeParameters(*manifest);
  std::string printed = printManifest(*manifest);
  expect(printManifest(parseManifest(printed)) == printed);
}

void fuzzLayout(string_view text) {
  auto pins = attempt([&] { return planner::parsePins(text); });
  if (!pins)
    return;
  planner::Layout layout = planner::layoutOf(*pins);
  // A single stage's layers go without saying.
  if (layout.pp == 1)
    layout.stages.clear();
  expect(planner::layoutOf(planner::parsePins(toString(layout))) == layout);
}

struct Reader {
  string_view flag;
  void (*fuzz)(string_view);
};
constexpr std::array<Reader, 4> kReaders = {
    {{"--reader=safetensors", fuzzSafetensors},
     {"--reader=npy", fuzzNpy},
     {"--reader=manifest", fuzzManifest},
     {"--reader=layout", fuzzLayout}}};
const Reader *chosen = nullptr;

constexpr std::array<string_view, 14> kEdges = {"0",
                                                "1",
                                                "-1",
                                                "2",
                                                "256",
                                                "16777216",
                                                "2147483648",
                                                "4294967296",
                                                "72057594037927936",
                                                "4611686018427387904",
                                                "9223372036854775807",
                                                "18446744073709551615",
                                                "1e39",
                                                "1e-50"};

} // namespace

// NOLINTBEGIN(readability-identifier-naming)

extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

extern "C" int LLVMFuzzerInitialize(const int *argc, char ***argv) {
  for (const Reader &reader : kReaders)
    if (std::count(*argv, *argv + *argc, reader.flag))
      chosen = &reader;
  if (!chosen) {
    std::fputs("give --reader=safetensors, npy, manifest or layout\n", stderr);
    std::exit(InputError::kExitStatus);
  }
  return 0;
}

/// Most changes of bytes only break the syntax. So every other change replaces
/// a whole number with one at an edge, which reaches the arithmetic behind it.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size,
                                          size_t capacity, unsigned seed) {
  constexpr string_view kDigits = "0123456789";
  std::string text(data, data + size);
  size_t digit = text.find_first_of(kDigits, seed / 64 % (size + 1));
  if (seed % 2 == 0 || digit == std::string::npos)
    return LLVMFuzzerMutate(data, size, capacity);
  size_t begin = text.find_last_not_of(kDigits, digit) + 1;
  text.replace(begin, text.find_first_not_of(kDigits, digit) - begin,
               kEdges[seed / 2 % kEdges.size()]);
  return text.copy(reinterpret_cast<char *>(data), capacity);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  chosen->fuzz({reinterpret_cast<const char *>(data), size});
  return 0;
}

// NOLINTEND(readability-identifier-naming)
