#ifndef KERF_DIST_DIALECT_TD
#define KERF_DIST_DIALECT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Dist_Dialect : Dialect {
  let name = "dist";
  let cppNamespace = "::kerf::dist";
  let summary = "A model on a mesh: shardings, collectives and pipeline stages";
  let description = [{
    A planned module has a `dist.mesh`, a `dist.strategy` on each op and a
    `dist.stage` on each block's call. Partitioning first puts a sharding on each
    tensor's type, and then leaves one device's program, with local shapes.
  }];
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
}

class Dist_Attr<string name, string keyword, string type>
    : AttrDef<Dist_Dialect, name> {
  let mnemonic = keyword;
  let parameters = (ins AttrParameter<type, "", "const " # type # " &">:$value);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

def Dist_AxesAttr : Dist_Attr<"Axes", "axes", "::kerf::Axes"> {
  let summary = "Parts of mesh axes, most significant first";
  let description = [{
    `tp:4` is the axis `tp` of four devices, or the leading four-way part of a
    longer one. `tp:(4)2` is the two-way part that follows it.

    ```mlir
    #dist.axes<dp:2, tp:(4)2>
    ```
  }];
}

def Dist_ShardingAttr : Dist_Attr<"Sharding", "sharding", "::kerf::Sharding"> {
  let summary = "The axes that split each dimension, and those of a partial value";
  let description = [{
    It is the encoding of a global tensor's type. A type without one is replicated.

    ```mlir
    tensor<16x256xf32, #dist.sharding<[{dp:2}, {}}] # [{], sum {tp:4}>>
    ```
  }];
}

def Dist_StrategyAttr : Dist_Attr<"Strategy", "strategy", "::kerf::Strategy"> {
  let summary = "The axes that split each of an op's factors";
  let description = [{
    After `sum` come the axes over which a partial sum passes through the op, and
    after `in` the group of linear operands that it passes through, if not the first.
    After `grid` come the two parts over which factors on the `step` axis lie.

    ```mlir
    #dist.strategy<b {dp:2, micro:4}, h {tp:4}>
    #dist.strategy<sum {dp:2} in 1>
    #dist.strategy<m {tp:2}, k {step:2}, n {tp:(2)2}, grid {tp:2, tp:(2)2}>
    ```
  }];
}

class Dist_Enum<string name, string summary, list<string> keywords,
                list<string> names>
    : I32EnumAttr<name, summary, !foreach(i, !range(names),
        I32EnumAttrCase<names[i], i, keywords[i]>)> {
  let cppNamespace = "::kerf::dist";
}

class Dist_Op<string mnemonic, list<Trait> traits = []>
    : Op<Dist_Dialect, mnemonic, traits>;

#endif // KERF_DIST_DIALECT_TD
