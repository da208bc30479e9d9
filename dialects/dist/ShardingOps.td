// Ops that change how a tensor lies on the mesh.

#ifndef KERF_DIST_SHARDING_OPS_TD
#define KERF_DIST_SHARDING_OPS_TD

include "dialects/dist/DistDialect.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Dist_Reduction : Dist_Enum<"Reduction", "how partial values combine",
    ["sum", "max"], ["Sum", "Max"]>;

def Dist_ShardOp : Dist_Op<"shard", [Pure]> {
  let summary = "A device's piece of an input or parameter, which the runtime loads";
  let description = [{
    The partial axes of `sharding` are those of the parameter's gradient.
  }];
  let arguments = (ins AnyStaticShapeTensor:$declaration, Dist_ShardingAttr:$sharding);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = [{
    $declaration $sharding attr-dict `:` type($declaration) `to` type($result)
  }];
}

def Dist_IndexOp : Dist_Op<"index", [Pure]> {
  let summary = "This device's index on some axes";
  let arguments = (ins Dist_AxesAttr:$axes);
  let results = (outs 0DTensorOf<[I32]>:$result);
  let assemblyFormat = "$axes attr-dict `:` type($result)";
}

class Dist_MoveOp<string mnemonic, dag attributes, string format>
    : Dist_Op<mnemonic, [Pure, SameOperandsAndResultElementType]> {
  let arguments = !con((ins AnyStaticShapeTensor:$input), attributes);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = format # " attr-dict `:` type($input) `to` type($result)";
  let hasVerifier = 1;
}

def Dist_ReshardOp : Dist_MoveOp<"reshard", (ins), "$input"> {
  let summary = "The same global tensor in another sharding";
}

def Dist_SliceOp : Dist_MoveOp<"slice", (ins I64Attr:$dim, Dist_AxesAttr:$axes),
    "$input `dim` $dim `over` $axes"> {
  let summary = "Each device keeps its own chunk of a dimension";
}

def Dist_MakePartialOp : Dist_MoveOp<"make_partial", (ins Dist_AxesAttr:$axes),
    "$input `over` $axes"> {
  let summary = "Copies become a sum: all devices but the first take zeros";
}

def Dist_AllReduceOp : Dist_MoveOp<"all_reduce",
    (ins Dist_Reduction:$reduction, Dist_AxesAttr:$axes,
         OptionalAttr<DenseI64ArrayAttr>:$stages),
    "$reduction $input `over` $axes (`stages` $stages^)?"> {
  let summary = "Combines a partial value";
  let description = [{
    With `stages`, the devices of those stages take part together, as they do for
    the gradient of a parameter that several stages hold.

    Like the other collectives, it stands both between sharded global tensors and,
    after `--dist-localize`, between one device's tensors.
  }];
}

def Dist_AllGatherOp : Dist_MoveOp<"all_gather",
    (ins I64Attr:$dim, Dist_AxesAttr:$axes), "$input `dim` $dim `over` $axes"> {
  let summary = "Joins the chunks of a dimension";
}

def Dist_ReduceScatterOp : Dist_MoveOp<"reduce_scatter",
    (ins Dist_Reduction:$reduction, I64Attr:$dim, Dist_AxesAttr:$axes),
    "$reduction $input `dim` $dim `over` $axes"> {
  let summary = "Combines a partial value and leaves each device one chunk";
}

def Dist_AllToAllOp : Dist_MoveOp<"all_to_all",
    (ins I64Attr:$gather_dim, I64Attr:$split_dim, Dist_AxesAttr:$axes),
    "$input `gather` $gather_dim `split` $split_dim `over` $axes"> {
  let summary = "Moves a split from one dimension to another";
}

def Dist_PermuteOp : Dist_MoveOp<"permute", (ins Dist_AxesAttr:$from, Dist_AxesAttr:$to),
    "$input `from` $from `to` $to"> {
  let summary = "Devices trade whole pieces";
  let description = [{
    `from` and `to` are the same digits in two orders. The piece of the device whose
    index on `from` is i goes to the device whose index on `to` is i.
  }];
}

def Dist_SummaOp : Dist_Op<"summa", [Pure]> {
  let summary = "An einsum of blocks on a grid, in steps of broadcast and GEMM";
  let description = [{
    Two of its three tensors move, each along its own axes. In step t, the device
    whose index on those axes is t broadcasts its block of an operand, or receives the
    sum of the others' products as its block of the result. A result that stays adds
    up the products of all steps.

    ```mlir
    %y = dist.summa "mk,kn->mn" %x along <tp:(2)2>, %a along <tp:2>
        : (tensor<8x128xf32>, tensor<128x512xf32>) -> tensor<8x512xf32>
    %dx = dist.summa "mn,kn->mk" %dy, %a along <tp:2> reduced along <tp:(2)2>
        : (tensor<8x512xf32>, tensor<128x512xf32>) -> tensor<8x128xf32>
    ```
  }];
  let arguments = (ins StrAttr:$spec, AnyStaticShapeTensor:$lhs, AnyStaticShapeTensor:$rhs,
      OptionalAttr<Dist_AxesAttr>:$lhs_axes, OptionalAttr<Dist_AxesAttr>:$rhs_axes,
      OptionalAttr<Dist_AxesAttr>:$result_axes);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = [{
    $spec $lhs (`along` $lhs_axes^)? `,` $rhs (`along` $rhs_axes^)?
    (`reduced` `along` $result_axes^)? attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

#endif // KERF_DIST_SHARDING_OPS_TD
