// The commands of an executable. Sizes and layouts are those of the structs with
// the same names in runtime/format/Manifest.h.

#ifndef KERF_EXEC_COMMAND_OPS_TD
#define KERF_EXEC_COMMAND_OPS_TD

include "dialects/exec/ExecDialect.td"
include "mlir/IR/SymbolInterfaces.td"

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

def Exec_GemmOp : Exec_Op<"gemm", [AllElementTypesMatch<["a", "b"]>]> {
  let summary = "c = a·b, or c += a·b, for `sizes` [batch, m, n, k]";
  let arguments = (ins Exec_Buffer:$a, Exec_Buffer:$b, Exec_Buffer:$c,
      ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<4>]>:$sizes,
      UnitAttr:$transpose_a, UnitAttr:$transpose_b, UnitAttr:$accumulate);
  let assemblyFormat = [{
    $sizes $a (`transposed` $transpose_a^)? `,` $b (`transposed` $transpose_b^)?
    (`onto` $accumulate^):(`into`)? $c attr-dict `:` type($a) `,` type($b) `,` type($c)
  }];
  let hasVerifier = 1;
}

def Exec_AttentionOp : Exec_Op<"attention", [AttrSizedOperandSegments]> {
  let summary = "Attention, or with `gradients` its derivative";
  let description = [{
    `sizes` is [batch, queries, keys, key heads, group, head size]. `gradients` are
    that of `out`, which is read, and those of `q`, `k` and `v`, which are written.
  }];
  let arguments = (ins Exec_Buffer:$q, Exec_Buffer:$k, Exec_Buffer:$v, Exec_Buffer:$out,
      Exec_Buffer:$statistic, Optional<Exec_Buffer>:$mask,
      Variadic<Exec_Buffer>:$gradients,
      ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<6>]>:$sizes, F64Attr:$scale,
      UnitAttr:$causal);
  let assemblyFormat = [{
    $sizes (`causal` $causal^)? $q `,` $k `,` $v `,` $out `,` $statistic
    (`mask` $mask^)? (`gradients` $gradients^)? `scale` $scale attr-dict `:` type(operands)
  }];
  let hasVerifier = 1;
}

def Exec_CopyOp : Exec_Op<"copy", [AllTypesMatch<["source", "target"]>]> {
  let summary = "Copies a buffer";
  let arguments = (ins Exec_Buffer:$source, Exec_Buffer:$target);
  let assemblyFormat = "$source `into` $target attr-dict `:` type($source)";
}

def Exec_CollectiveOp : Exec_Op<"collective", [AllElementTypesMatch<["source", "target"]>]> {
  let summary = "A collective on flat buffers, whose chunks are in the order of ranks";
  let description = [{
    `kind` is the name of a `dist` collective, and `axes` is `#dist.axes`. It sums,
    unless it has `max`.
  }];
  let arguments = (ins StrAttr:$kind, UnitAttr:$max, Exec_Buffer:$source,
      Exec_Buffer:$target, AnyAttr:$axes, OptionalAttr<DenseI64ArrayAttr>:$stages);
  let assemblyFormat = [{
    $kind (`max` $max^)? $source `into` $target (`stages` $stages^)? `over` `(` $axes `)`
    attr-dict `:` type($source) `,` type($target)
  }];
  let hasVerifier = 1;
}

#endif // KERF_EXEC_COMMAND_OPS_TD
