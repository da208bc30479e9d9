#include "test/compiler/codegen/RandomKernels.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <random>

using llvm::formatv;

namespace kerf::test {
namespace {

using Numbers = std::vector<int64_t>;

std::string list(const Numbers &numbers) {
  return formatv("[{0}]", llvm::make_range(numbers.begin(), numbers.end()));
}

class KernelWriter {
public:
  explicit KernelWriter(unsigned seed) : seed(seed), random(seed) {}

  std::string write() {
    chooseLoops();
    for (int64_t loads = 1 + below(3); loads > 0; --loads)
      addLoad();
    for (int64_t steps = below(8); steps > 0; --steps)
      addStep();
    addStore(terms.back());
    for (int64_t stores = below(3); stores > 0; --stores)
      addStore(pick(terms));
    return formatv(
        "exec.kernel @seed{0} loops {1} reduce {2} {{\n^bb0({3}):\n{4}", seed,
        list(sizes), list(reduce), llvm::join(arguments, ", "), body + "}\n");
  }

private:
  struct Term {
    std::string name;
    /// No value is larger.
    int64_t bound;
    bool sameAlongReduce = false;
  };
  struct Place {
    std::string address, type;
  };

  int64_t below(size_t limit) { return static_cast<int64_t>(random() % limit); }
  bool oneIn(size_t chances) { return below(chances) == 0; }
  template <typename T>
  T pick(const std::vector<T> &choices) {
    return choices[below(choices.size())];
  }
  std::string define(const std::string &op) {
    std::string name = "%v" + std::to_string(defined++);
    body += "  " + name + " = " + op + "\n";
    return name;
  }

  void chooseLoops() {
    int64_t points = 1;
    for (int64_t loops = below(7); loops > 0; --loops) {
      auto size =
          pick<int64_t>({1, 2, 3, 4, 5, 8, 11, 16, 24, 33, 64, 130, 520});
      if (points * size > 12000)
        continue;
      points *= size;
      if (oneIn(3)) {
        reduce.push_back(std::ssize(sizes));
        reducePoints *= size;
      }
      sizes.push_back(size);
    }
  }

  /// A new buffer, in which the loops that are `kept` lie in some order.
  Place addBuffer(const std::string &element,
                  llvm::function_ref<bool(int64_t)> kept, bool gathered) {
    auto order = llvm::to_vector(llvm::reverse(llvm::seq(std::ssize(sizes))));
    if (oneIn(3))
      for (size_t i = 1; i < order.size(); ++i)
        std::swap(order[i], order[below(i + 1)]);
    Numbers strides(sizes.size());
    int64_t count = 1, offset = oneIn(4) ? below(9) : 0;
    for (int64_t loop : order) {
      if (!kept(loop))
        continue;
      strides[loop] = count;
      if (oneIn(12)) {
        strides[loop] = -count;
        offset += count * (sizes[loop] - 1);
      }
      count = count * sizes[loop] + (oneIn(8) ? below(4) : 0);
    }

    std::string name = "%b" + std::to_string(arguments.size());
    Place place{
        formatv("{0} {1} offset {2}", name, list(strides), offset),
        formatv("memref<{0}x{1}>", count * (gathered ? 10 : 1) + 8, element)};
    arguments.push_back(name + ": " + place.type);
    if (gathered)
      place.address += formatv(" row {0} * {1}", load("i32", false), count);
    return place;
  }

  std::string addMask() {
    if (sizes.empty() || oneIn(3))
      return load("i1", false);
    int64_t loop = below(sizes.size());
    std::string index = define(formatv("exec.index {0}", loop));
    if (oneIn(2))
      index = define(formatv("arith.addi {0}, {1} : i32",
                             define(formatv("arith.constant {0} : i32",
                                            pick<int64_t>({-8, -1, 4}))),
                             index));
    std::string bound =
        define(formatv("arith.constant {0} : i32", sizes[loop] / 2 - below(2)));
    return define(formatv("arith.cmpi {0}, {1}, {2} : i32",
                          pick<std::string>({"slt", "sle", "sgt", "sge", "ne"}),
                          index, bound));
  }

  std::string load(const std::string &element, bool irregular) {
    Place place = addBuffer(
        element, [&](int64_t) { return !oneIn(4); }, irregular && oneIn(5));
    if (irregular && oneIn(4))
      place.address += " if " + addMask();
    return define("exec.load " + place.address + " : " + place.type);
  }

  void addLoad() {
    terms.push_back({load(oneIn(3) ? "bf16" : "f32", true), 9});
  }

  void addStep() {
    Term x = terms.back(), y = pick(terms), result;
    std::string operands = x.name + ", " + y.name;
    bool same = x.sameAlongReduce && y.sameAlongReduce;
    switch (below(6)) {
    case 0:
      result = {"arith.subf " + operands, x.bound + y.bound, same};
      break;
    case 1:
      result = {"arith.mulf " + operands, x.bound * y.bound, same};
      break;
    case 2:
      result = {"arith.select " + addMask() + ", " + operands,
                std::max(x.bound, y.bound)};
      break;
    case 3:
      result = {"exec.reduce max " + y.name, y.bound, true};
      break;
    case 4:
      result = {"exec.reduce sum " + x.name, x.bound * reducePoints, true};
      break;
    default:
      result = {"arith.addf " + operands, x.bound + y.bound, same};
    }
    if (result.bound >= kLargestExact)
      return;
    result.name = define(result.name + " : f32");
    terms.push_back(result);
  }

  void addStore(Term term) {
    bool once = term.sameAlongReduce && !oneIn(4);
    Place place = addBuffer(
        oneIn(3) ? "bf16" : "f32",
        [&](int64_t loop) {
          return !once || !llvm::is_contained(reduce, loop);
        },
        false);
    if (oneIn(3)) {
      std::string old =
          define("exec.load " + place.address + " : " + place.type);
      term.name = define("arith.addf " + term.name + ", " + old + " : f32");
    }
    if (!once && oneIn(5))
      place.address += " if " + addMask();
    body += formatv("  exec.store {0}, {1} : {2}\n", term.name, place.address,
                    place.type);
  }

  static constexpr int64_t kLargestExact = 1 << 23;

  unsigned seed;
  std::mt19937 random;
  Numbers sizes, reduce;
  int64_t reducePoints = 1, defined = 0;
  std::vector<std::string> arguments;
  std::vector<Term> terms;
  std::string body;
};

} // namespace

std::string writeRandomKernels(unsigned firstSeed, unsigned count) {
  std::string text;
  for (unsigned seed = firstSeed; seed < firstSeed + count; ++seed)
    text += KernelWriter(seed).write();
  return text;
}

} // namespace kerf::test
