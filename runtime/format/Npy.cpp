#include "runtime/format/Npy.h"

#include "runtime/format/Error.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>

using std::string_view;
using std::to_string;

namespace kerf::format {
namespace {

constexpr string_view kMagic = "\x93NUMPY";
/// NumPy's own.
constexpr size_t kMaxDimensions = 64;

string_view asText(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char *>(bytes.data()), bytes.size()};
}

/// Reads Python's literals off the front of a header such as
/// `{'descr': '<u2', 'fortran_order': False, 'shape': (1000,), }`.
class Scanner {
public:
  Scanner(string_view text, const std::filesystem::path &path)
      : text(text), path(path) {}

  bool take(string_view token) {
    text.remove_prefix(std::min(text.find_first_not_of(" \n"), text.size()));
    if (!text.starts_with(token))
      return false;
    text.remove_prefix(token.size());
    return true;
  }

  void require(bool holds) const {
    if (!holds)
      throw InputError(path.string() +
                       ": its header is not that of a plain .npy array");
  }

  string_view quoted() {
    string_view quote = take("\"") ? "\"" : "'";
    require(quote == "\"" || take(quote));
    string_view word = text.substr(0, text.find(quote));
    text.remove_prefix(word.size());
    require(take(quote));
    return word;
  }

  bool boolean() {
    bool isTrue = take("True");
    require(isTrue || take("False"));
    return isTrue;
  }

  Shape tuple() {
    Shape sizes;
    items("(", ")", [&] {
      int64_t &size = sizes.emplace_back();
      auto [end, error] = std::from_chars(text.begin(), text.end(), size);
      require(error == std::errc() && size >= 0 &&
              sizes.size() <= kMaxDimensions);
      text.remove_prefix(end - text.begin());
    });
    return sizes;
  }

  /// The last may have a comma too.
  void items(string_view open, string_view close, auto &&readItem) {
    require(take(open));
    for (bool hasComma = true; !take(close); hasComma = take(",")) {
      require(hasComma);
      readItem();
    }
  }

private:
  string_view text;
  const std::filesystem::path &path;
};

struct Header {
  string_view code;
  bool isColumnMajor = false;
  Shape shape;
};

Header parseHeader(string_view text, const std::filesystem::path &path) {
  Header header;
  bool hasShape = false;
  Scanner scanner(text, path);
  scanner.items("{", "}", [&] {
    string_view key = scanner.quoted();
    scanner.require(scanner.take(":"));
    if (key == "descr") {
      header.code = scanner.quoted();
    } else if (key == "fortran_order") {
      header.isColumnMajor = scanner.boolean();
    } else {
      scanner.require(key == "shape");
      header.shape = scanner.tuple();
      hasShape = true;
    }
  });
  scanner.require(hasShape && header.code.size() <= 8 &&
                  std::ranges::all_of(header.code, [](char letter) {
                    return letter > ' ' && letter <= '~';
                  }));
  return header;
}

} // namespace

bool startsLikeNpy(std::span<const std::byte> bytes) {
  return asText(bytes).starts_with(kMagic);
}

TensorView parseNpy(std::span<const std::byte> bytes,
                    const std::filesystem::path &path) {
  auto require = [&](bool holds, const std::string &why) {
    if (!holds)
      throw InputError(path.string() + ": " + why);
  };
  auto take = [&](size_t count) {
    require(count <= bytes.size(), "is cut short within its header");
    return std::exchange(bytes, bytes.subspan(count)).first(count);
  };
  require(startsLikeNpy(bytes), "is not a .npy file");
  auto version = std::to_integer<int>(take(kMagic.size() + 2)[kMagic.size()]);
  require(version >= 1 && version <= 3, "has version " + to_string(version) +
                                            " of .npy, but Kerf reads 1 to 3");
  uint32_t headerBytes = 0;
  std::span length = take(version == 1 ? 2 : 4);
  std::memcpy(&headerBytes, length.data(), length.size());
  Header header = parseHeader(asText(take(headerBytes)), path);

  bool isBigEndian = header.code.starts_with('>');
  std::string code(header.code);
  if (isBigEndian)
    code[0] = '<';
  const auto *type = std::ranges::find(kIntegerTypes, code, &IntegerType::code);
  require(type != kIntegerTypes.end(),
          "has elements of type '" + std::string(header.code) +
              "', but Kerf reads integers, such as uint16");
  require(!header.isColumnMajor || header.shape.size() < 2,
          "is in Fortran order; save numpy.ascontiguousarray of it");
  int64_t needed = type->bytes;
  for (int64_t size : header.shape)
    require(!__builtin_mul_overflow(needed, size, &needed),
            "has an impossible shape");
  require(needed == std::ssize(bytes),
          (needed > std::ssize(bytes) ? "is cut short: it has " : "has ") +
              to_string(bytes.size()) + " bytes of elements, but its shape " +
              "takes " + to_string(needed));
  return {(isBigEndian ? ">" : "") + std::string(type->dtype), header.shape,
          bytes};
}

} // namespace kerf::format
