#ifndef KERF_EXEC_KERNEL_OPS_TD
#define KERF_EXEC_KERNEL_OPS_TD

include "dialects/exec/ExecDialect.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Exec_Scalar : AnyTypeOf<[F32, I32, I1]>;

def Exec_Combiner : I32EnumAttr<"Combiner", "how values are combined", [
  I32EnumAttrCase<"Sum", 0, "sum">, I32EnumAttrCase<"Max", 1, "max">]> {
  let cppNamespace = "::kerf::exec";
}

def Exec_KernelOp : Exec_Op<"kernel", [
    Symbol, IsolatedFromAbove, SingleBlock, NoTerminator]> {
  let summary = "A fused loop nest over flat buffers";
  let description = [{
    The body is scalar `arith` and `math` code for one point of the nest
    `loops`, in f32, i32 and i1. Each value is a function of the loop indices.
    The loops listed in `reduce` are those that `exec.reduce` combines over; all
    others are parallel. The body says what is computed, not in which order: the
    code generator chooses passes, vectors and threads.

    ```mlir
    exec.kernel @center loops [8, 128] reduce [1] {
    ^bb0(%x: memref<1024xf32>, %y: memref<1024xf32>):
      %v = exec.load %x [128, 1] : memref<1024xf32>
      %top = exec.reduce max %v : f32
      %d = arith.subf %v, %top : f32
      exec.store %d, %y [128, 1] : memref<1024xf32>
    }
    ```

    Different arguments do not overlap unless both are only read. A buffer may
    be both loaded and stored if each point stores where it loads; the load then
    gives the value from before the kernel.

    In a `serial` kernel one thread runs the `reduce` loops in order, and each
    point sees the stores of the earlier ones. That makes a scatter, whose points
    may collide, deterministic. It holds no `exec.reduce`.
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, DenseI64ArrayAttr:$loops,
      DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$reduce,
      UnitAttr:$serial);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $sym_name `loops` $loops (`reduce` $reduce^)? (`serial` $serial^)?
    attr-dict-with-keyword $region
  }];
  let hasVerifier = 1;
}

def Exec_IndexOp : Exec_Op<"index", [Pure, HasParent<"KernelOp">]> {
  let summary = "The index of one of the kernel's loops";
  let arguments = (ins I64Attr:$loop);
  let results = (outs I32:$result);
  let assemblyFormat = "$loop attr-dict";
  let hasVerifier = 1;
}

def Exec_LoadOp : Exec_Op<"load", [
    AttrSizedOperandSegments, HasParent<"KernelOp">,
    TypesMatchWith<"the result is the buffer's element, widened", "buffer",
                   "result", "getScalarType($_self)">]> {
  let summary = "Reads one element";
  let description = [{
    Reads element `offset + Σ index[l]·strides[l] + row·rowStride`, computed in
    64 bits; bf16 is widened to f32. Where `mask` is false, nothing is read and
    the result is zero.
  }];
  let arguments = (ins Arg<Exec_Buffer, "", [MemRead]>:$buffer,
      DenseI64ArrayAttr:$strides, DefaultValuedOptionalAttr<I64Attr, "0">:$offset,
      Optional<I32>:$row, OptionalAttr<I64Attr>:$rowStride, Optional<I1>:$mask);
  let results = (outs Exec_Scalar:$result);
  let assemblyFormat = [{
    $buffer $strides (`offset` $offset^)? (`row` $row^ `*` $rowStride)?
    (`if` $mask^)? attr-dict `:` type($buffer)
  }];
  let hasVerifier = 1;
}

def Exec_StoreOp : Exec_Op<"store", [
    AttrSizedOperandSegments, HasParent<"KernelOp">,
    TypesMatchWith<"the value is the buffer's element, widened", "buffer",
                   "value", "getScalarType($_self)">]> {
  let summary = "Writes one element";
  let description = [{
    Addresses like `exec.load`, and rounds to the nearest bf16 where the buffer
    has that type. A store that depends on none of the `reduce` loops happens
    once for each point of the parallel loops.
  }];
  let arguments = (ins Exec_Scalar:$value,
      Arg<Exec_Buffer, "", [MemWrite]>:$buffer,
      DenseI64ArrayAttr:$strides, DefaultValuedOptionalAttr<I64Attr, "0">:$offset,
      Optional<I32>:$row, OptionalAttr<I64Attr>:$rowStride, Optional<I1>:$mask);
  let assemblyFormat = [{
    $value `,` $buffer $strides (`offset` $offset^)? (`row` $row^ `*` $rowStride)?
    (`if` $mask^)? attr-dict `:` type($buffer)
  }];
  let hasVerifier = 1;
}

def Exec_ReduceOp : Exec_Op<"reduce", [
    Pure, HasParent<"KernelOp">, AllTypesMatch<["value", "result"]>]> {
  let summary = "Combines a value over the kernel's `reduce` loops";
  let description = [{
    The result is the same at every point of those loops, and may feed another
    reduction.
  }];
  let arguments = (ins Exec_Combiner:$combiner, F32:$value);
  let results = (outs F32:$result);
  let assemblyFormat = "$combiner $value attr-dict `:` type($value)";
  let hasVerifier = 1;
}

#endif // KERF_EXEC_KERNEL_OPS_TD
