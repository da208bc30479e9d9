#ifndef KERF_EXEC_DIALECT_TD
#define KERF_EXEC_DIALECT_TD

include "mlir/IR/OpBase.td"

def Exec_Dialect : Dialect {
  let name = "exec";
  let cppNamespace = "::kerf::exec";
  let summary = "Buffers, generated kernels and the commands that use them";
  let description = [{
    One device's program after fusion. Tensors have become flat buffers, and
    each op outside an `exec.kernel` is one command of the executable.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::math::MathDialect"];
  let extraClassDeclaration = [{
    void addKernelOps();
    void addCommandOps();
  }];
}

class Exec_Op<string mnemonic, list<Trait> traits = []>
    : Op<Exec_Dialect, mnemonic, traits>;

def Exec_Buffer : MemRefRankOf<[F32, BF16, I32, I1], [1]>;

#endif // KERF_EXEC_DIALECT_TD
