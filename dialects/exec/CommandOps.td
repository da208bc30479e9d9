// The commands of an executable. Sizes and layouts are those of the structs with
// the same names in runtime/format/Manifest.h.

#ifndef KERF_EXEC_COMMAND_OPS_TD
#define KERF_EXEC_COMMAND_OPS_TD

include "dialects/exec/ExecDialect.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Exec_ApplyOp : Exec_Op<"apply", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "A kernel on tensors, before they have buffers";
  let description = [{
    The kernel's arguments are the operands and then the results. An operand that is
    a buffer already may be written too.
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel,
      Variadic<AnyTypeOf<[AnyStaticShapeTensor, Exec_Buffer]>>:$inputs);
  let results = (outs Variadic<AnyStaticShapeTensor>:$outputs);
  let assemblyFormat = [{
    $kernel `(` $inputs `)` attr-dict `:` functional-type($inputs, $outputs)
  }];
}

def Exec_AllocOp : Exec_Op<"alloc"> {
  let summary = "A buffer in the function's frame, which lives until its last use";
  let results = (outs Exec_Buffer:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Exec_LaunchOp : Exec_Op<"launch", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a kernel";
  let arguments = (ins FlatSymbolRefAttr:$kernel, Variadic<Exec_Buffer>:$buffers);
  let assemblyFormat = "$kernel `(` $buffers `)` attr-dict `:` type($buffers)";
}

def Exec_GemmOp : Exec_Op<"gemm", [AllElementTypesMatch<["a", "b"]>, AttrSizedOperandSegments]> {
  let summary = "c = a·b, or c += a·b, for `sizes` [batch, m, n, k]";
  let description = [{
    On its way out it may add a `bias` to each row, and an `addend` that is like `c`.
  }];
  let arguments = (ins Exec_Buffer:$a, Exec_Buffer:$b, Exec_Buffer:$c,
      Optional<Exec_Buffer>:$bias, Optional<Exec_Buffer>:$addend,
      ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<4>]>:$sizes,
      UnitAttr:$transpose_a, UnitAttr:$transpose_b, UnitAttr:$accumulate);
  let builders = [OpBuilder<(ins "::mlir::Value":$a, "::mlir::Value":$b, "::mlir::Value":$c,
      "::llvm::ArrayRef<int64_t>":$sizes, "bool":$transposeA, "bool":$transposeB,
      "bool":$accumulate),
    [{ build($_builder, $_state, a, b, c, {}, {}, sizes, transposeA, transposeB, accumulate); }]>];
  let assemblyFormat = [{
    $sizes $a (`transposed` $transpose_a^)? `,` $b (`transposed` $transpose_b^)?
    (`onto` $accumulate^):(`into`)? $c (`bias` $bias^)? (`addend` $addend^)?
    attr-dict `:` type(operands)
  }];
  let hasVerifier = 1;
}

def Exec_GroupedGemmOp : Exec_Op<"grouped_gemm", [AllElementTypesMatch<["a", "b"]>]> {
  let summary = "A GEMM for each of `batch` groups of rows, whose sizes `counts` holds";
  let description = [{
    `sizes` is [batch, m, n, k], and `counts` is [runs, batch]. The rows are m, or k if `a`
    is transposed, in each of the runs. `load` is the share of them that even groups use.
  }];
  let arguments = (ins Exec_Buffer:$a, Exec_Buffer:$b, Exec_Buffer:$c,
      MemRefRankOf<[I32], [1]>:$counts,
      ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<4>]>:$sizes, F64Attr:$load,
      UnitAttr:$transpose_a, UnitAttr:$transpose_b, UnitAttr:$accumulate);
  let assemblyFormat = [{
    $sizes $a (`transposed` $transpose_a^)? `,` $b (`transposed` $transpose_b^)?
    (`onto` $accumulate^):(`into`)? $c `counts` $counts `load` $load attr-dict `:` type(operands)
  }];
  let extraClassDeclaration = [{
    int64_t getRuns() { return getCounts().getType().getNumElements() / getSizes()[0]; }
  }];
  let hasVerifier = 1;
}

def Exec_AttentionOp : Exec_Op<"attention", [AttrSizedOperandSegments]> {
  let summary = "Attention, or with `gradients` its derivative";
  let description = [{
    `sizes` is [batch, queries, keys, key heads, group, head size]. `gradients` are
    that of `out`, which is read, and those of `q`, `k` and `v`, which are written.
    `value_size` is the head size of `v` and `out`, if it is another. The other options
    are those of `graph.attention`. With `folded`, the queries are a chunk of a sequence
    that lies on a `cp` axis of that size.

    `strides` are the elements from one position to the next in `q`, `k` and `v`, and then in
    their gradients, where those are columns of wider matrices. A stride of 0 means dense.
  }];
  let arguments = (ins Exec_Buffer:$q, Exec_Buffer:$k, Exec_Buffer:$v, Exec_Buffer:$out,
      Exec_Buffer:$statistic, Optional<Exec_Buffer>:$mask, Optional<Exec_Buffer>:$seeds,
      Variadic<Exec_Buffer>:$gradients,
      ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<6>]>:$sizes, F64Attr:$scale,
      UnitAttr:$causal, OptionalAttr<I64Attr>:$value_size, OptionalAttr<I64Attr>:$window,
      OptionalAttr<F64Attr>:$softcap, OptionalAttr<F64Attr>:$dropout,
      OptionalAttr<I64Attr>:$folded, OptionalAttr<DenseI64ArrayAttr>:$strides);
  let assemblyFormat = [{
    $sizes (`causal` $causal^)? $q `,` $k `,` $v `,` $out `,` $statistic
    (`mask` $mask^)? (`seeds` $seeds^)? (`gradients` $gradients^)? `scale` $scale
    oilist(`value_size` $value_size | `window` $window | `softcap` $softcap
           | `dropout` $dropout | `folded` $folded)
    (`strides` $strides^)? attr-dict `:` type(operands)
  }];
  let hasVerifier = 1;
}

def Exec_CopyOp : Exec_Op<"copy", [AllTypesMatch<["source", "target"]>]> {
  let summary = "Copies a buffer";
  let arguments = (ins Exec_Buffer:$source, Exec_Buffer:$target);
  let assemblyFormat = "$source `into` $target attr-dict `:` type($source)";
}

def Exec_ViewOp : Exec_Op<"view", [Pure]> {
  let summary = "A part of a buffer";
  let description = [{
    It starts `offset` bytes in. With `chunk`, which is `#dist.axes`, it lies further on
    by its own length times the device's index on those axes.
  }];
  let arguments = (ins Exec_Buffer:$buffer, I64Attr:$offset, OptionalAttr<AnyAttr>:$chunk);
  let results = (outs Exec_Buffer:$result);
  let assemblyFormat = [{
    $buffer `at` $offset (`chunk` `(` $chunk^ `)`)? attr-dict `:` type($buffer) `to` type($result)
  }];
  let hasVerifier = 1;
}

def Exec_CollectiveOp : Exec_Op<"collective", [AllElementTypesMatch<["source", "target"]>]> {
  let summary = "A collective on flat buffers, whose chunks are in the order of ranks";
  let description = [{
    `kind` is `all_reduce`, `all_gather`, `reduce_scatter`, `all_to_all`, `permute`
    (with `to`), `broadcast` or `reduce` (both with a `root`). `axes` and `to` are
    `#dist.axes`. It sums, unless it has `max`.

    With a `token`, it runs beside the commands that follow, until an `exec.wait`. Those
    in the `background` have a lane of their own, and do not hold up the others.

    An all-to-all with `used` has chunks of so many `rows`, and moves only the first of
    each: as many as its first counts say are sent, and its second received.
  }];
  let arguments = (ins StrAttr:$kind, UnitAttr:$max, Exec_Buffer:$source,
      Exec_Buffer:$target, AnyAttr:$axes, OptionalAttr<DenseI64ArrayAttr>:$stages,
      OptionalAttr<AnyAttr>:$to, OptionalAttr<I64Attr>:$root,
      OptionalAttr<I64Attr>:$token, UnitAttr:$background,
      Variadic<MemRefRankOf<[I32], [1]>>:$used, OptionalAttr<I64Attr>:$rows);
  let builders = [OpBuilder<(ins "::llvm::StringRef":$kind, "bool":$max,
      "::mlir::Value":$source, "::mlir::Value":$target, "::mlir::Attribute":$axes,
      CArg<"::mlir::DenseI64ArrayAttr", "{}">:$stages),
    [{ build($_builder, $_state, kind, max, source, target, axes, stages, {}, {}, {},
               false, {}, {}); }]>];
  let assemblyFormat = [{
    $kind (`max` $max^)? $source `into` $target (`stages` $stages^)? `over` `(` $axes `)`
    (`to` `(` $to^ `)`)? (`root` $root^)? (`token` $token^)? (`background` $background^)?
    (`used` `(` $used^ `:` type($used) `)` `of` $rows)?
    attr-dict `:` type($source) `,` type($target)
  }];
  let hasVerifier = 1;
}

def Exec_WaitOp : Exec_Op<"wait"> {
  let summary = "Waits for the collective that has this token, which is then free again";
  let description = [{
    The collective may be in another function. If it is in this one, its buffers live
    until here.
  }];
  let arguments = (ins I64Attr:$token);
  let assemblyFormat = "$token attr-dict";
}

#endif // KERF_EXEC_COMMAND_OPS_TD
