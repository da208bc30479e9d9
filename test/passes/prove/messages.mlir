// RUN: kerf-opt %s --exec-prove-collectives -split-input-file -verify-diagnostics -o /dev/null

// 1F1B. The two ends need not agree on where their loops begin.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, tp:4>} {
dist.variable @x private : !b
dist.variable @y private : !b
dist.stage 0 {
  dist.exchange {
    dist.send @x to 1 micro 0
  }
  dist.repeat 999 {
    dist.exchange {
      dist.send @x to 1 micro 1
      dist.receive @y from 1 micro 0
    }
  }
  dist.exchange {
    dist.receive @y from 1 micro 999
  }
}
dist.stage 1 {
  dist.exchange {
    dist.receive @x from 0 micro 0
  }
  dist.repeat 333 stride 3 {
    dist.repeat 3 {
      dist.exchange {
        dist.send @y to 0 micro 0
        dist.receive @x from 0 micro 1
      }
    }
  }
  dist.exchange {
    dist.send @y to 0 micro 999
  }
}
}

// -----

// Nor on which messages share an exchange.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2>} {
dist.variable @x private : !b
dist.variable @y private : !b
dist.stage 0 {
  dist.exchange {
    dist.send @x to 1 micro 0
    dist.receive @y from 1 micro 0
  }
}
dist.stage 1 {
  dist.exchange {
    dist.send @y to 0 micro 0
  }
  dist.exchange {
    dist.receive @x from 0 micro 0
  }
}
}

// -----

// Both send first.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, tp:4>} {
dist.variable @x private : !b
dist.variable @y private : !b
dist.stage 0 {
  dist.exchange {
    // expected-note @+2 {{stage 0 is blocked in the send of @x to stage 1 for micro-batch 0}}
    // expected-error @+1 {{deadlock: stage 0 (ranks 0 to 3) waits for stage 1 (ranks 4 to 7), which waits for stage 0}}
    dist.send @x to 1 micro 0
  }
  dist.exchange {
    dist.receive @y from 1 micro 0
  }
}
dist.stage 1 {
  dist.exchange {
    // expected-note @+1 {{stage 1 is blocked in the send of @y to stage 0 for micro-batch 0}}
    dist.send @y to 0 micro 0
  }
  dist.exchange {
    dist.receive @x from 0 micro 0
  }
}
}

// -----

// Stage 0 is stuck too, but is no part of the cycle, which closes only in the
// last turn of a loop.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:3>} {
dist.variable @x private : !b
dist.variable @y private : !b
dist.stage 0 {
  dist.exchange {
    dist.receive @y from 1 micro 0
  }
}
dist.stage 1 {
  dist.repeat 5 {
    dist.exchange {
      // expected-note @+2 {{stage 1 is blocked in the send of @x to stage 2 for micro-batch 4}}
      // expected-error @+1 {{deadlock: stage 1 (rank 1) waits for stage 2 (rank 2), which waits for stage 1}}
      dist.send @x to 2 micro 0
    }
    dist.exchange {
      dist.receive @y from 2 micro 0
    }
  }
  dist.exchange {
    dist.send @y to 0 micro 0
  }
}
dist.stage 2 {
  dist.repeat 4 {
    dist.exchange {
      dist.receive @x from 1 micro 0
    }
    dist.exchange {
      dist.send @y to 1 micro 0
    }
  }
  dist.exchange {
    // expected-note @+1 {{stage 2 is blocked in the send of @y to stage 1 for micro-batch 4}}
    dist.send @y to 1 micro 4
  }
  dist.exchange {
    dist.receive @x from 1 micro 4
  }
}
}

// -----

// A message and a collective, in one order.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2>} {
dist.variable @x private : !b
dist.variable @y private : !b
func.func @f() {
  %0 = exec.alloc : !b
  exec.collective "all_reduce" %0 into %0 stages [0, 1] over (#dist.axes<>) token 0 background : !b, !b
  exec.wait 0
  return
}
dist.stage 0 {
  dist.run @f micro 0
  dist.exchange {
    dist.send @x to 1 micro 0
  }
}
dist.stage 1 {
  dist.run @f micro 0
  dist.exchange {
    dist.receive @x from 0 micro 0
  }
}
}

// -----

// In opposite orders, they count as a deadlock even in different lanes.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2>} {
dist.variable @x private : !b
dist.variable @y private : !b
func.func @start() {
  %0 = exec.alloc : !b
  // expected-note @+2 {{stage 0 is blocked in the background all_reduce}}
  // expected-error @+1 {{deadlock: stage 0 (rank 0) waits for stage 1 (rank 1), which waits for stage 0}}
  exec.collective "all_reduce" %0 into %0 stages [0, 1] over (#dist.axes<>) token 0 background : !b, !b
  return
}
func.func @finish() {
  exec.wait 0
  return
}
dist.stage 0 {
  dist.run @start micro 0
  dist.exchange {
    dist.send @x to 1 micro 0
  }
  dist.run @finish micro 0
}
dist.stage 1 {
  dist.exchange {
    // expected-note @+1 {{stage 1 is blocked in the receive of @x from stage 0}}
    dist.receive @x from 0 micro 0
  }
  dist.run @start micro 0
  dist.run @finish micro 0
}
}

// -----

// A receive too few.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, tp:4>} {
dist.variable @x private : !b
dist.variable @y private : !b
dist.stage 0 {
  dist.repeat 4 {
    dist.exchange {
      // expected-error @+1 {{stage 1 (ranks 4 to 7) has no match for the send of @x to stage 1 for micro-batch 3, which stage 0 (ranks 0 to 3) issues}}
      dist.send @x to 1 micro 0
    }
  }
}
// expected-note @+1 {{stage 1 takes part in 3 of 4 such operations}}
dist.stage 1 {
  dist.repeat 3 {
    dist.exchange {
      dist.receive @x from 0 micro 0
    }
  }
}
}

// -----

// No send at all.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2>} {
dist.variable @x private : !b
dist.variable @y private : !b
// expected-note @+1 {{stage 0 takes part in 0 of 1}}
dist.stage 0 {
}
dist.stage 1 {
  dist.exchange {
    // expected-error @+1 {{stage 0 (rank 0) has no match for the receive of @x from stage 0}}
    dist.receive @x from 0 micro 0
  }
}
}

// -----

// Within an exchange too, messages match in order.
!b = memref<4xf32>
!w = memref<8xf32>
module attributes {dist.mesh = #dist.axes<pp:2>} {
dist.variable @x private : !b
dist.variable @y private : !w
dist.stage 0 {
  dist.exchange {
    // expected-error @+1 {{stage 0 (rank 0) issues the send of @x to stage 1 for micro-batch 0, where stage 1 (rank 1) issues the receive of @y from stage 0 for micro-batch 0; one has 4xf32 and the other 8xf32}}
    dist.send @x to 1 micro 0
    dist.send @y to 1 micro 0
  }
}
dist.stage 1 {
  dist.exchange {
    // expected-note @+1 {{the other end}}
    dist.receive @y from 0 micro 0
    dist.receive @x from 0 micro 0
  }
}
}

// -----

// As many bytes, of another type.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2>} {
dist.variable @x private : !b
dist.variable @y private : memref<8xbf16>
dist.stage 0 {
  dist.exchange {
    // expected-error @+1 {{one has 4xf32 and the other 8xbf16}}
    dist.send @x to 1 micro 0
  }
}
dist.stage 1 {
  dist.exchange {
    // expected-note @+1 {{the other end}}
    dist.receive @y from 0 micro 0
  }
}
}

// -----

!b = memref<4xf32>
dist.variable @x private : !b
dist.stage 0 {
  dist.exchange {
    // expected-error @+1 {{stage 0 (rank 0) issues the send of @x to stage 1, but there is no stage 1}}
    dist.send @x to 1 micro 0
  }
}

// -----

!b = memref<4xf32>
dist.variable @x private : !b
dist.variable @y private : !b
dist.stage 0 {
  dist.exchange {
    // expected-error @+1 {{but a message needs another stage at its far end}}
    dist.send @x to 0 micro 0
    dist.receive @y from 0 micro 0
  }
}
