// RUN: kerf-opt %s --dist-form-stages -split-input-file -verify-diagnostics

// expected-error @below {{there is no schedule "2f2b"; use 1f1b, gpipe, interleaved or zero-bubble}}
module attributes {dist.schedule = "2f2b"} {
  func.func @main() {
    return
  }
}

// -----

// expected-error @below {{2 chunks need the interleaved schedule and at least two stages}}
module attributes {dist.mesh = #dist.axes<pp:2>, dist.schedule = "gpipe", dist.chunks = 2} {
  func.func @main() {
    return
  }
}

// -----

module attributes {dist.mesh = #dist.axes<pp:2>} {
  func.func private @block()
  func.func @main() {
    // expected-error @below {{is in part 2, but the pipeline has parts 0 to 1}}
    call @block() {dist.stage = 2} : () -> ()
    return
  }
}

// -----

func.func private @block()
func.func @main() {
  // expected-error @below {{has dist.weights, which needs the zero-bubble schedule}}
  call @block() {dist.backward, dist.weights} : () -> ()
  return
}
