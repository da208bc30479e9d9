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

#endif // KERF_DIST_SHARDING_OPS_TD
