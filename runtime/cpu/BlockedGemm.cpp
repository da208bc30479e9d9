// A block of B is packed into panels that stay in the second-level cache, and A
// passes by it a few rows at a time. Unlike in a BLAS, A is read where it lies
// or packed a little at a time, and it and C arrive from memory while earlier
// rows are multiplied. That matters where one side is only a layer's width.

#include "runtime/cpu/BlockedGemm.h"

#include "runtime/cpu/Panels.h"
#include "runtime/cpu/Threads.h"

#include <limits>
#include <unistd.h>

namespace kerf::runtime::cpu {
namespace {

using format::Gemm;

/// Of a block of B. A transposed A is read a few numbers from each row, which
/// compete for the same few sets of the cache.
constexpr int64_t kDepth = 512, kTransposedDepth = 256;
constexpr int64_t kMostColumns = 512;
/// Of A, when it is copied.
constexpr int64_t kSlabRows = 8 * kRegisterRows;
/// Of a task whose sums are kept apart from C.
constexpr int64_t kMostBufferedRows = 24 * kSlabRows;
/// Of an operand, in one call of `load`.
constexpr int64_t kRowsAtOnce = 8;
/// A power of two would put all rows in one set of the cache.
constexpr int64_t kPadding = kColumnMultiple;

/// `c[m, n] = a[m, k] · b[k, n] + bias + addend`, with the last two optional.
struct Product {
  Matrix a, b, c, bias, addend;
  bool transposeA, transposeB;
  int64_t m, n, k;

  Matrix aFrom(int64_t row, int64_t step) const {
    return transposeA ? a.from(step, row) : a.from(row, step);
  }
  Matrix bFrom(int64_t step, int64_t column) const {
    return transposeB ? b.from(column, step) : b.from(step, column);
  }
  /// Whether whole vectors of f32 cannot be added into C.
  bool needsBuffer() const { return !c.isF32() || n % kColumnMultiple != 0; }
};

using Offsets = std::array<int64_t, kDepth / kStepsPerLine>;

/// Lists a byte in each cache line of the first rows of `matrices`, from the
/// start of the first matrix, as far as there is room.
void listLines(Offsets &offsets, std::initializer_list<Matrix> matrices,
               int64_t rows, int64_t columns) {
  offsets.fill(0);
  size_t count = 0;
  for (const Matrix &matrix : matrices) {
    int64_t last = columns * matrix.elementBytes() - 1;
    for (int64_t row = 0; matrix.data && row < rows; ++row) {
      int64_t start = matrix.from(row).data - matrices.begin()->data;
      for (int64_t at = 0; at < last + kLineBytes; at += kLineBytes) {
        if (count == offsets.size())
          return;
        offsets[count++] = start + std::min(at, last);
      }
    }
  }
}

/// Of one thread. Only the pages that it uses become resident.
struct alignas(kLineBytes) Workspace {
  float start[kMostColumns], zeros[kMostColumns];
  Offsets linesOfC, linesOfA;
  float steps[kRowsAtOnce * (kSlabRows + kPadding)];
  float slabs[2][kSlabRows * (kDepth + kPadding)];
  float b[kDepth * kMostColumns];
  float sums[kMostBufferedRows * (kMostColumns + kPadding)];
};

/// All rows of a product of at most `kMostColumns` columns, on one thread.
class Task {
public:
  Task(const Product &product, Workspace &memory)
      : p(product), memory(memory), width(roundUp(p.n, kColumnMultiple)),
        isBuffered(p.needsBuffer()), copiesA(p.transposeA || !p.a.isF32()),
        sums(isBuffered ? Matrix(memory.sums, width + kPadding) : p.c) {}

  void run(int64_t blockDepth) {
    std::fill_n(memory.zeros, width, 0);
    if (p.bias.data)
      load({memory.start, 0}, p.bias, 1, p.n);
    int64_t slabRows = copiesA ? kSlabRows : kRegisterRows;
    for (step = 0; step < p.k; step += blockDepth) {
      depth = std::min(blockDepth, p.k - step);
      packB();
      Slab slab = slabAt(0, slabRows, 0);
      copy(slab, 0, slab.sourceRows);
      share = divideUp(slab.sourceRows, slabRows / kRegisterRows *
                                            divideUp(width, kernels.columns));
      listLines(memory.linesOfA, {slab.source}, share, slab.sourceColumns);
      bool readsAddend = step == 0 && !isBuffered && p.addend.data != p.c.data;
      listLines(memory.linesOfC, {sums, readsAddend ? p.addend : Matrix()},
                kRegisterRows, std::min(width, kernels.columns));
      for (int64_t index = 1; slab.rows > 0; ++index) {
        Slab next = slabAt(index * slabRows, slabRows, index % 2);
        multiply(slab, next);
        slab = next;
      }
    }
  }

private:
  /// Some rows of A, in the present block's depth.
  struct Slab {
    int64_t first, rows;
    /// As A holds them.
    Matrix source;
    int64_t sourceRows, sourceColumns;
    /// As the kernels take them. Those of a transposed A have a row for each
    /// panel.
    Matrix ready;
  };

  Slab slabAt(int64_t first, int64_t most, int64_t buffer) const {
    int64_t rows = std::min(most, p.m - first);
    if (rows <= 0)
      return {};
    Matrix source = p.aFrom(first, step);
    float *copy = memory.slabs[buffer];
    if (p.transposeA)
      return {first, rows, source,
              depth, rows, {copy, depth * kRegisterRows + kPadding}};
    return {first, rows,  source,
            rows,  depth, copiesA ? Matrix(copy, kDepth + kPadding) : source};
  }

  /// Makes the source's rows from `begin` to `end` ready.
  void copy(const Slab &slab, int64_t begin, int64_t end) const {
    if (!p.transposeA) {
      if (copiesA)
        loadCached(slab.ready.from(begin), slab.source.from(begin), end - begin,
                   depth);
      return;
    }
    Matrix steps(memory.steps, kSlabRows + kPadding);
    for (int64_t at = begin; at < end; at += kRowsAtOnce) {
      int64_t count = std::min(kRowsAtOnce, end - at);
      loadCached(steps, slab.source.from(at), count, slab.rows);
      kernels.deal(slab.ready.from(0, at * kRegisterRows), steps, count,
                   divideUp(slab.rows, kRegisterRows));
    }
  }

  Matrix panelAt(int64_t column) const {
    return {memory.b + column * depth,
            std::min(kernels.columns, width - column)};
  }

  void packB() const {
    // Whole rows of the source come in turn, as memory serves them best.
    int64_t rows = p.transposeB ? depth : kRowsAtOnce;
    for (int64_t at = 0; at < depth; at += rows)
      for (int64_t column = 0; column < p.n; column += kernels.columns) {
        Matrix source = p.bFrom(step + at, column);
        int64_t columns = std::min(kernels.columns, p.n - column);
        if (p.transposeB)
          loadTransposed(panelAt(column), source, columns, depth);
        else
          load(panelAt(column).from(at), source, std::min(rows, depth - at),
               columns);
      }
  }

  /// Each product of panels requests a share of `next`, and then copies it.
  void multiply(const Slab &slab, const Slab &next) const {
    int64_t copied = 0;
    const float *start = step == 0 && p.bias.data ? memory.start : memory.zeros;
    for (int64_t done = 0; done < slab.rows; done += kRegisterRows) {
      int64_t row = slab.first + done,
              rows = std::min<int64_t>(kRegisterRows, slab.rows - done);
      Matrix a = slab.ready.from(p.transposeA ? done / kRegisterRows : done);
      Matrix c = sums.from(row), addend = step == 0 ? p.addend.from(row) : c;
      if (isBuffered && step == 0 && addend.data) {
        load(c, addend, rows, p.n);
        addend = c;
      }
      const auto &byWidth = kernels.multiply[p.transposeA][rows - 1];

      for (int64_t column = 0; column < width; column += kernels.columns) {
        Matrix b = panelAt(column), target = c.from(0, column);
        int64_t count = std::min(share, next.sourceRows - copied);
        const std::byte *later =
            count > 0 ? next.source.from(copied).data : slab.source.data;
        byWidth[b.stride / kColumnMultiple - 1](
            {a.floats(),
             a.stride,
             b.floats(),
             depth,
             start + column,
             addend.from(0, column),
             target,
             {target.data, memory.linesOfC.data()},
             {later, memory.linesOfA.data()}});
        if (count > 0)
          copy(next, copied, copied + count);
        copied += count;
      }
      if (isBuffered && step + depth == p.k)
        store(p.c.from(row), c, rows, p.n);
    }
  }

  const Product &p;
  Workspace &memory;
  const PanelKernels &kernels = panelKernels();
  /// With padding.
  int64_t width;
  bool isBuffered, copiesA;
  Matrix sums;
  /// Where the present block of B starts in k, and its rows.
  int64_t step = 0, depth = 0;
  /// How many of the next slab's source rows go with a product of panels.
  int64_t share = 0;
};

/// The sizes of a task, and of its blocks of B.
struct Blocks {
  int64_t rows, columns, depth;
};

/// The size of each of `parts` that are about equal.
int64_t partSize(int64_t size, int64_t parts, int64_t multiple) {
  return roundUp(divideUp(size, parts), multiple);
}

/// The tasks with which the last thread finishes soonest.
Blocks chooseBlocks(const Gemm &op) {
  // Packing B takes as long as multiplying it by so many rows, reading A as
  // long as so many columns, and starting a thread as so many products.
  constexpr int64_t kPackRows = 32, kReadColumns = 16, kStartProducts = 200'000;
  static const int64_t kCacheBytes =
      std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10);

  int64_t depth = op.transposeA ? kTransposedDepth : kDepth;
  depth = partSize(op.k, divideUp(op.k, depth), kColumnMultiple);
  int64_t panel = panelKernels().columns;
  int64_t fitting = kCacheBytes / 2 / (depth * int64_t{sizeof(float)});
  int64_t fewest =
      divideUp(op.n, std::min(kMostColumns, fitting / panel * panel));

  int64_t threads = threadCount();
  Blocks best{};
  int64_t least = std::numeric_limits<int64_t>::max();
  for (int64_t across = fewest; across < fewest + threads; ++across)
    for (int64_t down = 1; down <= threads; ++down) {
      Blocks blocks{partSize(op.m, down, kRegisterRows),
                    partSize(op.n, across, panel), depth};
      int64_t tasks = op.batch * divideUp(op.m, blocks.rows) *
                      divideUp(op.n, blocks.columns);
      int64_t cost = divideUp(tasks, threads) * (blocks.rows + kPackRows) *
                         (blocks.columns + kReadColumns) * op.k +
                     (tasks > 1 ? kStartProducts : 0);
      if (cost < least) {
        least = cost;
        best = blocks;
      }
    }
  return best;
}

void run(const Gemm &op, Blocks blocks, const GemmOperands &at,
         Workspace *workspaces) {
  Matrix c(at.c, op.outputType, op.n);
  Product whole{{at.a, op.inputType, op.transposeA ? op.m : op.k},
                {at.b, op.inputType, op.transposeB ? op.k : op.n},
                c,
                {at.bias, op.outputType, 0},
                op.accumulate ? c : Matrix(at.addend, op.outputType, op.n),
                op.transposeA,
                op.transposeB,
                op.m,
                op.n,
                op.k};
  int64_t down = divideUp(op.m, blocks.rows),
          across = divideUp(op.n, blocks.columns);
  forEachTask(op.batch * across * down, [&](int64_t task, int64_t thread) {
    int64_t matrix = task / down / across,
            column = task / down % across * blocks.columns,
            first = task % down * blocks.rows,
            end = std::min(op.m, first + blocks.rows);
    Product part = whole;
    part.n = std::min(blocks.columns, op.n - column);
    part.b = whole.bFrom(0, column).from(0, matrix * op.k * op.n);
    part.bias = whole.bias.from(0, column);
    int64_t rows = end - first;
    if (part.needsBuffer())
      rows = partSize(rows, divideUp(rows, kMostBufferedRows), kRegisterRows);
    for (int64_t row = first; row < end; row += rows) {
      part.m = std::min(rows, end - row);
      part.a = whole.aFrom(row, 0).from(0, matrix * op.m * op.k);
      part.c = whole.c.from(matrix * op.m + row, column);
      part.addend = whole.addend.from(matrix * op.m + row, column);
      Task(part, workspaces[thread]).run(blocks.depth);
    }
  });
}

} // namespace

Prepared<GemmOperands> prepareBlockedGemm(const Gemm &gemm, Scratch &scratch) {
  scratch.reserve(threadCount() * int64_t{sizeof(Workspace)});
  if (!gemm.groups)
    return
        [gemm, blocks = chooseBlocks(gemm), &scratch](const GemmOperands &at) {
          run(gemm, blocks, at, reinterpret_cast<Workspace *>(scratch.data()));
        };

  Gemm group = gemm;
  group.batch = 1;
  return [group, &scratch](const GemmOperands &at) mutable {
    (group.transposeA ? group.k : group.m) = at.rows;
    group.accumulate = at.accumulate;
    run(group, chooseBlocks(group), at,
        reinterpret_cast<Workspace *>(scratch.data()));
  };
}

} // namespace kerf::runtime::cpu
