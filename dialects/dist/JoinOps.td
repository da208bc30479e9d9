// Tensors that lie side by side in one buffer.

#ifndef KERF_DIST_JOIN_OPS_TD
#define KERF_DIST_JOIN_OPS_TD

include "dialects/dist/StageOps.td"

def Dist_Rows : ConfinedAttr<I64Attr, [IntPositive]>;
def Dist_Column : ConfinedAttr<I64Attr, [IntNonNegative]>;

def Dist_JoinOp : Dist_Op<"join", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Tensors side by side";
  let description = [{
    Each tensor counts as a matrix of so many `rows`, which its first dimensions make up.
    The result has the columns of one piece after those of another. With one row, the
    pieces follow each other in memory.

    It moves nothing where it can be helped: a bucket holds joined parameters so, and
    kernels and attention write their results right into their columns.
  }];
  let arguments = (ins Variadic<AnyStaticShapeTensor>:$pieces, Dist_Rows:$rows);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = "$pieces `rows` $rows attr-dict `:` functional-type($pieces, $result)";
  let hasVerifier = 1;
}

def Dist_PartOp : Dist_Op<"part", [Pure, SameOperandsAndResultElementType]> {
  let summary = "A view of some columns of a tensor, from `start` on";
  let description = "Rows and columns are as for `dist.join`.";
  let arguments = (ins AnyStaticShapeTensor:$whole, Dist_Rows:$rows, Dist_Column:$start);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = [{
    $whole `rows` $rows `from` $start attr-dict `:` type($whole) `to` type($result)
  }];
  let hasVerifier = 1;
}

def Dist_InsertOp : Dist_Op<"insert", [AllElementTypesMatch<["value", "buffer"]>]> {
  let summary = "Puts a tensor into some columns of a buffer, from `start` on";
  let description = "Rows and columns are as for `dist.join`.";
  let arguments = (ins AnyStaticShapeTensor:$value, Arg<Dist_Buffer, "", [MemWrite]>:$buffer,
      Dist_Rows:$rows, Dist_Column:$start);
  let assemblyFormat = [{
    $value `,` $buffer `rows` $rows `from` $start attr-dict `:` type($value) `,` type($buffer)
  }];
  let hasVerifier = 1;
}

#endif // KERF_DIST_JOIN_OPS_TD
