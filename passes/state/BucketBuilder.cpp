#include "passes/state/BucketBuilder.h"
#include "dialects/exec/CommandOps.h"
#include "passes/state/PaddedGradient.h"

using namespace mlir;

namespace kerf {

Value BucketBuilder::ref(dist::VariableOp variable) {
  return dist::createRef(*this, variable);
}

Value BucketBuilder::view(Value buffer, int64_t offsetBytes, Type type) {
  return create<exec::ViewOp>(getUnknownLoc(), type, buffer, offsetBytes,
                              Attribute());
}

Value BucketBuilder::chunkOf(const Bucket &bucket, Value buffer) {
  auto type = cast<MemRefType>(buffer.getType());
  if (type.getNumElements() == bucket.chunk)
    return buffer;
  if (bucket.owners.empty())
    return view(buffer, 0, type.clone({bucket.chunk}));
  return create<exec::ViewOp>(getUnknownLoc(), type.clone({bucket.chunk}),
                              buffer, 0,
                              getAttr<dist::AxesAttr>(bucket.owners));
}

int64_t BucketBuilder::start(StringRef kind, Value source, Value target,
                             const Axes &axes) {
  auto collective =
      create<exec::CollectiveOp>(getUnknownLoc(), kind, /*max=*/false, source,
                                 target, getAttr<dist::AxesAttr>(axes));
  collective.setToken(nextToken);
  collective.setBackground(true);
  return nextToken++;
}

void BucketBuilder::clearPadding(const Bucket &bucket, Value gradients) {
  for (Bucket::Member member : bucket.members) {
    auto global = cast<RankedTensorType>(*member.gradient.getGlobal());
    Sharding sharding = dist::shardingOf(global);
    if (llvm::any_of(llvm::seq(sharding.dims.size()), [&](size_t dim) {
          return sharding.isPadded(global.getShape(), dim);
        }))
      clearPadding(view(gradients, 4 * member.start, member.gradient.getType()),
                   global.clone(getF32Type()));
  }
}

int64_t BucketBuilder::startScatter(const Bucket &bucket, Value gradients) {
  // A chunk no longer shows where the padding is.
  clearPadding(bucket, gradients);
  return start("reduce_scatter", gradients, chunkOf(bucket, gradients),
               bucket.owners);
}

void BucketBuilder::wait(SmallVectorImpl<int64_t> &tokens) {
  for (int64_t token : tokens)
    create<exec::WaitOp>(getUnknownLoc(), token);
  tokens.clear();
}

void BucketBuilder::zero(Value buffer) {
  create<dist::ZeroOp>(getUnknownLoc(), buffer);
}

void BucketBuilder::add(Value source, Value target) {
  Type flat = RankedTensorType::get(
      cast<MemRefType>(source.getType()).getShape(), getF32Type());
  call("add_chunk", flat, {source, target}, [&](ValueRange buffers) {
    create<dist::AccumulateOp>(
        getUnknownLoc(),
        create<dist::LoadOp>(getUnknownLoc(), flat, buffers[0]), buffers[1]);
  });
}

void BucketBuilder::clearPadding(Value buffer, RankedTensorType global) {
  call("clear_padding", global, buffer, [&](ValueRange buffers) {
    graph::Formula f(*this, getUnknownLoc());
    Value local = f.create<dist::LoadOp>(dist::localTypeOf(global), buffers[0]);
    f.create<dist::StoreOp>(zeroPadding(f, graph::indexed(local), global).value,
                            buffers[0]);
  });
}

void BucketBuilder::call(StringRef name, Type key, ValueRange buffers,
                         function_ref<void(ValueRange)> writeBody) {
  func::FuncOp &function = functions[{name, key}];
  if (!function) {
    function = func::FuncOp::create(getUnknownLoc(), name,
                                    getFunctionType(buffers.getTypes(), {}));
    function.setPrivate();
    symbols.insert(function);
    InsertionGuard guard(*this);
    setInsertionPointToEnd(function.addEntryBlock());
    writeBody(function.getArguments());
    create<func::ReturnOp>(getUnknownLoc());
  }
  create<func::CallOp>(getUnknownLoc(), function, buffers);
}

} // namespace kerf
