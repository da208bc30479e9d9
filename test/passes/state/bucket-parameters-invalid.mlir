// RUN: kerf-opt %s --dist-bucket-parameters --split-input-file --verify-diagnostics

func.func @main() {
  return
}
// expected-error @+1 {{needs a parameter, its type and a stage}}
dist.variable @w weight : memref<4xf32> stage 0 {global = tensor<4xf32>, source = 0}

// -----

// expected-error @+1 {{the parameters of a bucket must have one type}}
module {
  func.func @main() {
    %0 = graph.parameter "v" normal(1.0) {dist.bucket = 0} : tensor<4xf32>
    %1 = graph.parameter "w" normal(1.0) {dist.bucket = 0} : tensor<4xbf16>
    return
  }
  dist.variable @v weight : memref<4xf32> stage 0 {global = tensor<4xf32>, source = 0}
  dist.variable @w weight : memref<4xbf16> stage 0 {global = tensor<4xbf16>, source = 1}
  dist.stage 0 {
    dist.run @main micro 0
  }
}

// -----

// expected-error @+1 {{and be trained and reduced alike}}
module {
  func.func @main() {
    %0 = graph.parameter "v" normal(1.0) {dist.bucket = 0} : tensor<4xf32>
    %1 = graph.parameter "w" normal(1.0) {dist.bucket = 0} : tensor<4xf32>
    return
  }
  func.func @end() {
    dist.update "sgd" @v, @dv over <dp:2>
    dist.update "sgd" @w, @dw
    return
  }
  dist.variable @v weight : memref<4xf32> stage 0 {global = tensor<4xf32>, source = 0}
  dist.variable @w weight : memref<4xf32> stage 0 {global = tensor<4xf32>, source = 1}
  dist.variable @dv gradient : memref<4xf32> stage 0 {global = tensor<4xf32>, source = 0}
  dist.variable @dw gradient : memref<4xf32> stage 0 {global = tensor<4xf32>, source = 1}
  dist.stage 0 {
    dist.run @end micro 0
  }
}

// -----

func.func @main() {
  return
}
// expected-error @+1 {{needs a run that begins it, and one that ends it}}
dist.stage 0 {
  dist.run @main micro 0
}

// -----

func.func @main() {
  %0 = graph.parameter "w" normal(1.0) : tensor<4xf32>
  return
}
func.func @begin() {
  return
}
func.func @backward() {
  %one = graph.constant dense<1.0> : tensor<4xf32>
  %0 = dist.ref @dw : memref<4xf32>
  dist.accumulate %one, %0 : tensor<4xf32>, memref<4xf32>
  return
}
func.func @end() {
  dist.update "sgd" @w, @dw over <dp:2>
  return
}
dist.variable @w weight : memref<4xf32> stage 0 {global = tensor<4xf32>, source = 0}
dist.variable @dw gradient : memref<4xf32> stage 0 {global = tensor<4xf32>, source = 0}
dist.stage 0 {
  dist.run @begin micro 0
  dist.repeat 2 {
    // expected-error @+1 {{completes a gradient, so it cannot be in a loop}}
    dist.run @backward micro 0
  }
  dist.run @end micro 0
}
