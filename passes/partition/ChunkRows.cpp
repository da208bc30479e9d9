#include "dialects/dist/DistDialect.h"
#include "dialects/exec/CommandOps.h"
#include "passes/Passes.h"

#include "passes/partition/Captures.h"
#include "passes/partition/RowLoop.h"
#include "runtime/format/Manifest.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_CHUNKROWS
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

/// Replaces a loop's ops by a call for each chunk of its rows.
class Chunker {
public:
  Chunker(RowLoop found, SymbolTable &symbols)
      : loop(std::move(found)), symbols(symbols),
        function(loop.ops.front()->getParentOfType<func::FuncOp>()),
        builder(loop.ops.back()), location(loop.ops.front()->getLoc()) {}

  void run(int64_t chunkRows) && {
    findEdges();
    postponeUsers();
    auto buffers = llvm::map_to_vector(outputs, [&](Value output) -> Value {
      return builder.create<exec::AllocOp>(
          location, dist::bufferTypeOf(output.getType()));
    });
    std::map<int64_t, func::FuncOp> callees;
    for (int64_t first = 0; first < loop.rows; first += chunkRows) {
      int64_t rows = std::min(chunkRows, loop.rows - first);
      SmallVector<Value> operands;
      for (Value input : inputs)
        operands.push_back(
            loop.rowDims.contains(input) ? chunkOf(input, first, rows) : input);
      for (auto [output, buffer] : llvm::zip(outputs, buffers))
        operands.push_back(builder.create<exec::ViewOp>(
            location, dist::bufferTypeOf(chunkType(output, rows)), buffer,
            dist::bytesOf(output.getType()) / loop.rows * first, nullptr));
      func::FuncOp &callee = callees[rows];
      if (!callee)
        callee = createFunction(rows, ValueRange(operands).getTypes());
      builder.create<func::CallOp>(location, callee, operands);
    }
    for (auto [output, buffer] : llvm::zip(outputs, buffers))
      output.replaceAllUsesWith(
          builder.create<dist::LoadOp>(location, output.getType(), buffer));
    for (Operation *op : llvm::reverse(loop.ops))
      op->erase();
    eraseUnusedOps(function.front());
  }

private:
  void findEdges() {
    for (Operation *op : loop.ops) {
      for (Value operand : op->getOperands())
        if (!loop.ops.contains(operand.getDefiningOp()))
          take(operand);
      for (Value result : op->getResults())
        if (llvm::any_of(result.getUsers(), [&](Operation *user) {
              return !loop.ops.contains(user);
            }))
          outputs.push_back(result);
    }
  }

  /// A chunk computes for itself what costs nothing and has no rows.
  void take(Value value) {
    Operation *op = value.getDefiningOp();
    if (!op || loop.rowDims.contains(value) ||
        !(isa<dist::IndexOp>(op) || isRecomputable(value))) {
      inputs.insert(value);
      return;
    }
    for (Value operand : op->getOperands())
      take(operand);
    copied.insert(op);
  }

  /// The calls will stand where the loop's last op does.
  void postponeUsers() {
    DenseSet<Operation *> late(loop.ops.begin(), loop.ops.end());
    Operation *end = loop.ops.back();
    for (Operation &op : llvm::make_early_inc_range(llvm::make_range(
             loop.ops.front()->getIterator(), end->getIterator())))
      if (llvm::any_of(op.getOperands(),
                       [&](Value operand) {
                         return late.contains(operand.getDefiningOp());
                       }) &&
          late.insert(&op).second)
        op.moveAfter(std::exchange(end, &op));
  }

  RankedTensorType chunkType(Value tensor, int64_t rows) const {
    Shape shape = shapeOf(tensor);
    unsigned dims = loop.rowDims.at(tensor);
    std::fill_n(shape.begin(), dims, 1);
    shape[dims - 1] = rows;
    return typeOf(tensor).clone(shape);
  }

  Value chunkOf(Value tensor, int64_t first, int64_t rows) {
    int64_t width = typeOf(tensor).getNumElements() / loop.rows;
    return builder.create<dist::PartOp>(location, chunkType(tensor, rows),
                                        tensor, 1, first * width);
  }

  /// It takes the inputs, and then the buffers of the outputs.
  func::FuncOp createFunction(int64_t rows, TypeRange arguments) {
    func::FuncOp callee =
        createLaterFunction(symbols, function, function.getName() + "_rows");
    callee.setType(builder.getFunctionType(arguments, {}));
    OpBuilder body = OpBuilder::atBlockEnd(callee.addEntryBlock());
    IRMapping mapping;
    mapping.map(inputs, callee.getArguments());
    for (Operation *op : copied)
      body.clone(*op, mapping);
    for (Operation *op : loop.ops) {
      Operation *copy = body.clone(*op, mapping);
      for (auto [whole, chunk] :
           llvm::zip(op->getResults(), copy->getResults()))
        if (loop.rowDims.contains(whole))
          chunk.setType(chunkType(whole, rows));
      if (auto splat = dyn_cast<ConstantOp>(copy))
        splat.setValueAttr(cast<DenseElementsAttr>(splat.getValue())
                               .resizeSplat(splat.getType()));
    }
    for (auto [output, buffer] :
         llvm::zip(outputs, callee.getArguments().drop_front(inputs.size())))
      body.create<dist::StoreOp>(location, mapping.lookup(output), buffer);
    body.create<func::ReturnOp>(location);
    return callee;
  }

  RowLoop loop;
  SymbolTable &symbols;
  func::FuncOp function;
  OpBuilder builder;
  Location location;
  llvm::SetVector<Value> inputs;
  SmallVector<Value> outputs;
  llvm::SetVector<Operation *> copied;
};

struct ChunkRows : impl::ChunkRowsBase<ChunkRows> {
  void runOnOperation() override {
    SmallVector<EinsumOp> products;
    getOperation().walk([&](EinsumOp product) {
      if (product->hasAttr(dist::kChunkRowsAttr))
        products.push_back(product);
    });
    SymbolTable symbols(getOperation());
    for (EinsumOp product : products) {
      auto rows =
          dyn_cast<IntegerAttr>(product->removeAttr(dist::kChunkRowsAttr));
      // Each chunk of a buffer must start at an aligned byte.
      if (!rows || rows.getInt() < 1 ||
          rows.getInt() % format::kBufferAlignment != 0) {
        product.emitOpError()
            << "needs " << dist::kChunkRowsAttr << " to be a multiple of "
            << format::kBufferAlignment;
        return signalPassFailure();
      }
      std::optional<RowLoop> loop = findRowLoop(product);
      if (!loop) {
        product.emitOpError(
            "cannot be taken in chunks: an op that needs it mixes its rows");
        return signalPassFailure();
      }
      Chunker(std::move(*loop), symbols).run(rows.getInt());
    }
  }
};

} // namespace
} // namespace kerf
