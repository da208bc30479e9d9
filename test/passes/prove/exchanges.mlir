// RUN: kerf-opt %s --exec-prove-no-races -split-input-file -verify-diagnostics -o /dev/null

// Two sends may share a slot, and a receive may use the other.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, dp:2>} {
dist.variable @a private : !b slots 2 {exec.bytes = 16, exec.offset = 0}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.repeat 9 {
    dist.exchange {
      dist.send @a to 1 micro 0
      dist.send @a to 1 micro 2
      dist.receive @a from 1 micro 1
    }
  }
}
dist.stage 1 attributes {exec.bytes = 0} {
}
}

// -----

!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, dp:2>} {
dist.variable @a private : !b slots 2 {exec.bytes = 16, exec.offset = 0}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.exchange {
    // expected-note @+1 {{it races with the send of @a to stage 1 for micro-batch 0}}
    dist.send @a to 1 micro 0
    // expected-error @+1 {{stage 0 (ranks 0 to 1): the receive of @a from stage 1 for micro-batch 2 writes @a while another message of its exchange reads @a at the same bytes}}
    dist.receive @a from 1 micro 2
  }
}
dist.stage 1 attributes {exec.bytes = 0} {
}
}

// -----

!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, dp:2>} {
dist.variable @a private : !b slots 2 {exec.bytes = 16, exec.offset = 0}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.exchange {
    // expected-note @+1 {{it races with}}
    dist.receive @a from 1 micro 1
    // expected-error @+1 {{writes @a while another message of its exchange writes @a at the same bytes}}
    dist.receive @a from 1 micro 3
  }
}
dist.stage 1 attributes {exec.bytes = 0} {
}
}

// -----

// A run may use any slot but those that travel beside it, and those once it has ended.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, dp:2>} {
dist.variable @a private : !b slots 3 {exec.bytes = 16, exec.offset = 0}
func.func @clear() {
  %a = dist.ref @a : !b
  dist.zero %a : !b
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.repeat 9 {
    dist.exchange beside {
      dist.send @a to 1 micro 0
      dist.receive @a from 1 micro 2
    }
    dist.run @clear micro 1
    dist.run @clear micro 2
  }
}
dist.stage 1 attributes {exec.bytes = 0} {
}
}

// -----

// The second run is the same function, with the sent slot.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, dp:2>} {
dist.variable @a private : !b slots 2 {exec.bytes = 16, exec.offset = 0}
func.func @clear() {
  %a = dist.ref @a : !b
  // expected-error @+1 {{dist.zero in @clear for micro-batch 3 writes @a while a message in flight reads @a at the same bytes}}
  dist.zero %a : !b
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.exchange beside {
    dist.send @a to 1 micro 0
  }
  dist.run @clear micro 1
  dist.exchange beside {
    // expected-note @+1 {{it races with the send of @a to stage 1}}
    dist.send @a to 1 micro 1
  }
  dist.run @clear micro 3
}
dist.stage 1 attributes {exec.bytes = 0} {
}
}

// -----

// Slots that overlap each other are not apart.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, dp:2>} {
dist.variable @a private : !b slots 2 {exec.bytes = 8, exec.offset = 0}
func.func @sum() {
  %a = dist.ref @a : !b
  // expected-error @+1 {{reads @a while a message in flight writes @a at the same bytes}}
  exec.collective "all_reduce" %a into %a over (#dist.axes<dp:2>) : !b, !b
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.exchange beside {
    // expected-note @+1 {{it races with the receive of @a from stage 1}}
    dist.receive @a from 1 micro 1
  }
  dist.run @sum micro 0
}
dist.stage 1 attributes {exec.bytes = 0} {
}
}

// -----

// An exchange has a lane of its own, so it does not follow the foreground's collectives.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, dp:2>} {
dist.variable @a private : !b slots 2 {exec.bytes = 16, exec.offset = 0}
func.func @start() {
  %a = dist.ref @a : !b
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %a into %a over (#dist.axes<dp:2>) token 0 : !b, !b
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @start micro 0
  dist.exchange {
    // expected-error @+1 {{reads @a while a collective in flight writes @a at the same bytes}}
    dist.send @a to 1 micro 0
  }
}
dist.stage 1 attributes {exec.bytes = 0} {
}
}

// -----

// Nor those in the background.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, dp:2>} {
dist.variable @a private : !b slots 2 {exec.bytes = 16, exec.offset = 0}
func.func @start() {
  %a = dist.ref @a : !b
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %a into %a over (#dist.axes<dp:2>) token 0 background : !b, !b
  return
}
func.func @finish() {
  exec.wait 0
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @start micro 0
  dist.repeat 2 {
    dist.exchange {
      // expected-error @+1 {{for micro-batch 2 reads @a while a collective in flight writes @a at the same bytes}}
      dist.send @a to 1 micro 1
    }
  }
  dist.run @finish micro 0
}
dist.stage 1 attributes {exec.bytes = 0} {
}
}
