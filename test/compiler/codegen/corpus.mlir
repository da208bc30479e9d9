// RUN: kerf-opt %s -exec-simplify-loops -exec-lower-to-host -exec-expand-math -o /dev/null
// RUN: kerf-opt %s -exec-simplify-loops -exec-lower-to-gpu -exec-expand-math -o /dev/null

// One kernel of each shape that training needs. CodegenTest.cpp runs them, with
// integers drawn from [0, 10) and reals from [-2, 2).

exec.kernel @scalar loops [] {
^bb0(%in: memref<1xf32>, %out: memref<1xf32>):
  %x = exec.load %in [] : memref<1xf32>
  %y = arith.mulf %x, %x : f32
  exec.store %y, %out [] : memref<1xf32>
}

// Two stores, a broadcast, and a tail.
exec.kernel @bias_gelu loops [37, 1, 1001] {
^bb0(%in: memref<37037xf32>, %bias: memref<1001xf32>, %pre: memref<37037xbf16>,
     %out: memref<37037xf32>):
  %x = exec.load %in [1001, 0, 1] : memref<37037xf32>
  %b = exec.load %bias [0, 0, 1] : memref<1001xf32>
  %h = arith.addf %x, %b : f32
  exec.store %h, %pre [1001, 0, 1] : memref<37037xbf16>
  %t = math.tanh %h : f32
  %e = math.erf %h : f32
  %g = arith.addf %t, %e : f32
  %y = arith.mulf %h, %g : f32
  exec.store %y, %out [1001, 0, 1] : memref<37037xf32>
}

exec.kernel @transpose loops [130, 200] {
^bb0(%in: memref<26000xf32>, %out: memref<26000xf32>):
  %x = exec.load %in [1, 130] : memref<26000xf32>
  exec.store %x, %out [200, 1] : memref<26000xf32>
}

exec.kernel @six_loops loops [2, 3, 5, 2, 11, 8] {
^bb0(%in: memref<5280xbf16>, %out: memref<5280xbf16>):
  %x = exec.load %in [8, 16, 48, 240, 480, 1] : memref<5280xbf16>
  exec.store %x, %out [2640, 880, 176, 88, 8, 1] : memref<5280xbf16>
}

// The lanes past the end must not divide by zero.
exec.kernel @integers loops [5, 11] {
^bb0(%left: memref<55xi32>, %right: memref<55xi32>, %flags: memref<11xi1>,
     %ints: memref<55xi32>, %bits: memref<55xi1>, %reals: memref<55xf32>):
  %a = exec.load %left [11, 1] : memref<55xi32>
  %b = exec.load %right [11, 1] : memref<55xi32>
  %f = exec.load %flags [0, 1] : memref<11xi1>
  %i = exec.index 0
  %one = arith.constant 1 : i32
  %ten = arith.constant 10 : i32
  %divisor = arith.subi %b, %ten : i32
  %wrapped = arith.remsi %a, %divisor : i32
  %nonzero = arith.xori %divisor, %ten : i32
  %product = arith.muli %wrapped, %nonzero : i32
  %j = exec.index 1
  %spare = arith.subi %j, %ten : i32
  %gap = arith.subi %one, %spare : i32
  %q = arith.divsi %product, %gap : i32
  %low = arith.minsi %q, %i : i32
  %high = arith.maxsi %low, %divisor : i32
  %less = arith.cmpi slt, %a, %b : i32
  %both = arith.andi %less, %f : i1
  %differ = arith.xori %less, %f : i1
  %either = arith.ori %both, %differ : i1
  %wide = arith.extui %both : i1 to i32
  %n = arith.addi %high, %wide : i32
  %real = arith.sitofp %n : i32 to f32
  %flag = arith.uitofp %differ : i1 to f32
  %quarter = arith.constant 0.25 : f32
  %part = arith.mulf %real, %quarter : f32
  %whole = arith.fptosi %part : f32 to i32
  %least = arith.minimumf %part, %flag : f32
  %most = arith.maximumf %least, %real : f32
  exec.store %whole, %ints [11, 1] : memref<55xi32>
  exec.store %either, %bits [11, 1] : memref<55xi1>
  exec.store %most, %reals [11, 1] : memref<55xf32>
}

// In place, with statistics that do not depend on the reduce loop.
exec.kernel @layer_norm loops [11, 768] reduce [1] {
^bb0(%data: memref<8448xf32>, %gain: memref<768xf32>, %scales: memref<11xf32>):
  %x = exec.load %data [768, 1] : memref<8448xf32>
  %n = arith.constant 768.0 : f32
  %total = exec.reduce sum %x : f32
  %mean = arith.divf %total, %n : f32
  %d = arith.subf %x, %mean : f32
  %square = arith.mulf %d, %d : f32
  %squares = exec.reduce sum %square : f32
  %variance = arith.divf %squares, %n : f32
  %scale = math.rsqrt %variance : f32
  exec.store %scale, %scales [1, 0] : memref<11xf32>
  %g = exec.load %gain [0, 1] : memref<768xf32>
  %unit = arith.mulf %d, %scale : f32
  %y = arith.mulf %unit, %g : f32
  exec.store %y, %data [768, 1] : memref<8448xf32>
}

// Three dependent reductions, on rows that share a warp.
exec.kernel @softmax_gradient loops [7, 9, 5] reduce [2] {
^bb0(%in: memref<315xf32>, %dy: memref<315xf32>, %dx: memref<315xf32>):
  %x = exec.load %in [45, 5, 1] : memref<315xf32>
  %top = exec.reduce max %x : f32
  %d = arith.subf %x, %top : f32
  %e = math.exp %d : f32
  %total = exec.reduce sum %e : f32
  %p = arith.divf %e, %total : f32
  %g = exec.load %dy [45, 5, 1] : memref<315xf32>
  %pg = arith.mulf %p, %g : f32
  %dot = exec.reduce sum %pg : f32
  %centered = arith.subf %g, %dot : f32
  %y = arith.mulf %p, %centered : f32
  exec.store %y, %dx [45, 5, 1] : memref<315xf32>
}

// The padding is NaN, and a select hides it.
exec.kernel @cross_entropy loops [2, 50257] reduce [1] {
^bb0(%logits: memref<100514xf32>, %labels: memref<2xi32>,
     %losses: memref<2xf32>, %gradient: memref<100514xf32>):
  %j = exec.index 1
  %words = arith.constant 50250 : i32
  %real = arith.cmpi slt, %j, %words : i32
  %stored = exec.load %logits [50257, 1] : memref<100514xf32>
  %nan = arith.constant 0x7FC00000 : f32
  %padded = arith.select %real, %stored, %nan : f32
  %lowest = arith.constant 0xFF800000 : f32
  %x = arith.select %real, %padded, %lowest : f32
  %top = exec.reduce max %x : f32
  %d = arith.subf %x, %top : f32
  %e = math.exp %d : f32
  %total = exec.reduce sum %e : f32
  %label = exec.load %labels [1, 0] : memref<2xi32>
  %hit = arith.cmpi eq, %j, %label : i32
  %zero = arith.constant 0.0 : f32
  %chosen = arith.select %hit, %d, %zero : f32
  %target = exec.reduce sum %chosen : f32
  %log = math.log %total : f32
  %loss = arith.subf %log, %target : f32
  exec.store %loss, %losses [1, 0] : memref<2xf32>
  %p = arith.divf %e, %total : f32
  %hot = arith.uitofp %hit : i1 to f32
  %g = arith.subf %p, %hot : f32
  exec.store %g, %gradient [50257, 1] : memref<100514xf32>
}

// Every point needs the value that the row then overwrites.
exec.kernel @running_offset loops [5, 4096] reduce [1] {
^bb0(%in: memref<20480xbf16>, %state: memref<5xf32>, %out: memref<20480xbf16>):
  %x = exec.load %in [4096, 1] : memref<20480xbf16>
  %old = exec.load %state [1, 0] : memref<5xf32>
  %y = arith.subf %x, %old : f32
  exec.store %y, %out [4096, 1] : memref<20480xbf16>
  %one = arith.constant 1.0 : f32
  %new = arith.addf %old, %one : f32
  exec.store %new, %state [1, 0] : memref<5xf32>
}

exec.kernel @nan_maximum loops [3, 100] reduce [1] {
^bb0(%in: memref<300xf32>, %out: memref<3xf32>):
  %x = exec.load %in [100, 1] : memref<300xf32>
  %edge = arith.constant -1.98 : f32
  %shifted = arith.subf %x, %edge : f32
  %root = math.sqrt %shifted : f32
  %top = exec.reduce max %root : f32
  exec.store %top, %out [1, 0] : memref<3xf32>
}

// Column sums that accumulate in place.
exec.kernel @norm_weight_gradient loops [300, 200] reduce [0] {
^bb0(%in: memref<60000xf32>, %dy: memref<60000xbf16>, %scales: memref<300xf32>,
     %dgain: memref<200xf32>, %dbias: memref<200xf32>):
  %x = exec.load %in [200, 1] : memref<60000xf32>
  %g = exec.load %dy [200, 1] : memref<60000xbf16>
  %s = exec.load %scales [1, 0] : memref<300xf32>
  %unit = arith.mulf %x, %s : f32
  %term = arith.mulf %unit, %g : f32
  %gain = exec.reduce sum %term : f32
  %bias = exec.reduce sum %g : f32
  %old = exec.load %dgain [0, 1] : memref<200xf32>
  %new = arith.addf %old, %gain : f32
  exec.store %new, %dgain [0, 1] : memref<200xf32>
  exec.store %bias, %dbias [0, 1] : memref<200xf32>
}

exec.kernel @wide_columns loops [20, 4099] reduce [0] {
^bb0(%in: memref<81980xf32>, %out: memref<4099xf32>):
  %x = exec.load %in [4099, 1] : memref<81980xf32>
  %total = exec.reduce sum %x : f32
  exec.store %total, %out [0, 1] : memref<4099xf32>
}

exec.kernel @loss loops [9, 4001] reduce [0, 1] {
^bb0(%in: memref<36009xf32>, %out: memref<1xf32>):
  %x = exec.load %in [4001, 1] : memref<36009xf32>
  %size = math.absf %x : f32
  %total = exec.reduce sum %size : f32
  exec.store %total, %out [0, 0] : memref<1xf32>
}

exec.kernel @alternate_loops loops [6, 5, 11, 24] reduce [0, 2] {
^bb0(%in: memref<7920xf32>, %out: memref<7920xf32>):
  %x = exec.load %in [1320, 264, 24, 1] : memref<7920xf32>
  %top = exec.reduce max %x : f32
  %y = arith.subf %x, %top : f32
  exec.store %y, %out [1320, 264, 24, 1] : memref<7920xf32>
}

// The table holds the rows 2 to 6.
exec.kernel @embedding loops [33, 72] {
^bb0(%ids: memref<33xi32>, %table: memref<360xf32>, %out: memref<2376xf32>):
  %id = exec.load %ids [1, 0] : memref<33xi32>
  %first = arith.constant 2 : i32
  %rows = arith.constant 5 : i32
  %row = arith.subi %id, %first : i32
  %mine = arith.cmpi ult, %row, %rows : i32
  %x = exec.load %table [0, 1] row %row * 72 if %mine : memref<360xf32>
  exec.store %x, %out [72, 1] : memref<2376xf32>
}

exec.kernel @pick_shifted_label loops [4, 37] {
^bb0(%labels: memref<148xi32>, %logits: memref<1480xf32>,
     %out: memref<148xf32>):
  %t = exec.index 1
  %last = arith.constant 36 : i32
  %inside = arith.cmpi slt, %t, %last : i32
  %label = exec.load %labels [37, 1] offset 1 if %inside : memref<148xi32>
  %x = exec.load %logits [370, 10] row %label * 1 if %inside : memref<1480xf32>
  exec.store %x, %out [37, 1] : memref<148xf32>
}

exec.kernel @rope loops [9, 3, 64] {
^bb0(%in: memref<1728xbf16>, %angles: memref<576xf32>,
     %out: memref<1728xbf16>):
  %j = exec.index 2
  %half = arith.constant 32 : i32
  %lower = arith.cmpi slt, %j, %half : i32
  %upper = arith.cmpi sge, %j, %half : i32
  %x = exec.load %in [192, 64, 1] : memref<1728xbf16>
  %next = exec.load %in [192, 64, 1] offset 32 if %lower : memref<1728xbf16>
  %previous = exec.load %in [192, 64, 1] offset -32 if %upper : memref<1728xbf16>
  %minus = arith.negf %next : f32
  %turned = arith.select %lower, %minus, %previous : f32
  %angle = exec.load %angles [64, 0, 1] : memref<576xf32>
  %cos = math.cos %angle : f32
  %sin = math.sin %angle : f32
  %a = arith.mulf %x, %cos : f32
  %b = arith.mulf %turned, %sin : f32
  %y = arith.addf %a, %b : f32
  exec.store %y, %out [192, 64, 1] : memref<1728xbf16>
}

exec.kernel @embedding_gradient loops [70, 136] reduce [0] serial {
^bb0(%ids: memref<70xi32>, %dy: memref<9520xf32>, %table: memref<1224xf32>):
  %id = exec.load %ids [1, 0] : memref<70xi32>
  %rows = arith.constant 9 : i32
  %mine = arith.cmpi slt, %id, %rows : i32
  %g = exec.load %dy [136, 1] : memref<9520xf32>
  %old = exec.load %table [0, 1] row %id * 136 if %mine : memref<1224xf32>
  %new = arith.addf %old, %g : f32
  exec.store %new, %table [0, 1] row %id * 136 if %mine : memref<1224xf32>
}

// Each column names its own rows.
exec.kernel @scatter_by_element loops [3, 12, 21] reduce [1] serial {
^bb0(%ids: memref<756xi32>, %dy: memref<756xf32>, %sums: memref<630xf32>):
  %id = exec.load %ids [252, 21, 1] : memref<756xi32>
  %g = exec.load %dy [252, 21, 1] : memref<756xf32>
  %old = exec.load %sums [210, 0, 1] row %id * 21 : memref<630xf32>
  %new = arith.addf %old, %g : f32
  exec.store %new, %sums [210, 0, 1] row %id * 21 : memref<630xf32>
}

exec.kernel @scatter_without_collisions loops [5, 21] serial {
^bb0(%ids: memref<5xi32>, %dy: memref<105xf32>, %sums: memref<1050xf32>):
  %id = exec.load %ids [1, 0] : memref<5xi32>
  %g = exec.load %dy [21, 1] : memref<105xf32>
  %old = exec.load %sums [210, 1] row %id * 21 : memref<1050xf32>
  %new = arith.addf %old, %g : f32
  exec.store %new, %sums [210, 1] row %id * 21 : memref<1050xf32>
}

exec.kernel @rotate loops [37] {
^bb0(%in: memref<37xi32>, %out: memref<37xi32>):
  %x = exec.load %in [1] : memref<37xi32>
  %left = arith.constant 29 : i32
  %right = arith.constant 3 : i32
  %high = arith.shli %x, %left : i32
  %low = arith.shrui %high, %right : i32
  %y = arith.ori %high, %low : i32
  exec.store %y, %out [1] : memref<37xi32>
}

// The order shows in the result.
exec.kernel @serial_without_lanes loops [6, 7] reduce [0, 1] serial {
^bb0(%ids: memref<42xi32>, %in: memref<42xf32>, %last: memref<10xf32>):
  %id = exec.load %ids [1, 6] : memref<42xi32>
  %x = exec.load %in [7, 1] : memref<42xf32>
  exec.store %x, %last [0, 0] row %id * 1 : memref<10xf32>
}

exec.kernel @recurrence loops [40, 19] reduce [0] serial {
^bb0(%in: memref<760xf32>, %state: memref<19xf32>, %out: memref<760xf32>):
  %x = exec.load %in [19, 1] : memref<760xf32>
  %old = exec.load %state [0, 1] : memref<19xf32>
  %decay = arith.constant 0.5 : f32
  %kept = arith.mulf %old, %decay : f32
  %new = arith.addf %kept, %x : f32
  exec.store %new, %state [0, 1] : memref<19xf32>
  exec.store %old, %out [19, 1] : memref<760xf32>
}

exec.kernel @adamw loops [20004] {
^bb0(%ps: memref<20004xf32>, %ms: memref<20004xf32>, %vs: memref<20004xf32>,
     %gs: memref<20004xf32>, %rate: memref<1xf32>, %copy: memref<20004xbf16>):
  %p = exec.load %ps [1] : memref<20004xf32>
  %m = exec.load %ms [1] : memref<20004xf32>
  %signed = exec.load %vs [1] : memref<20004xf32>
  %v = math.absf %signed : f32
  %g = exec.load %gs [1] : memref<20004xf32>
  %lr = exec.load %rate [0] : memref<1xf32>
  %beta = arith.constant 0.9 : f32
  %rest = arith.constant 0.1 : f32
  %m0 = arith.mulf %m, %beta : f32
  %m1 = arith.mulf %g, %rest : f32
  %m2 = arith.addf %m0, %m1 : f32
  %gg = arith.mulf %g, %g : f32
  %v0 = arith.mulf %v, %beta : f32
  %v1 = arith.mulf %gg, %rest : f32
  %v2 = arith.addf %v0, %v1 : f32
  %root = math.sqrt %v2 : f32
  %denominator = arith.addf %root, %rest : f32
  %direction = arith.divf %m2, %denominator : f32
  %step = arith.mulf %direction, %lr : f32
  %p2 = arith.subf %p, %step : f32
  exec.store %p2, %ps [1] : memref<20004xf32>
  exec.store %m2, %ms [1] : memref<20004xf32>
  exec.store %v2, %vs [1] : memref<20004xf32>
  exec.store %p2, %copy [1] : memref<20004xbf16>
}

// A name that PTX would not accept.
exec.kernel @"fill.1" loops [3] {
^bb0(%out: memref<3xi32>):
  %i = exec.index 0
  exec.store %i, %out [1] : memref<3xi32>
}

// On a GPU, blocks share these sums. The result also replaces an input.
exec.kernel @long_norm loops [40003] reduce [0] {
^bb0(%in: memref<40003xf32>, %sum: memref<1xf32>, %top: memref<1xf32>):
  %x = exec.load %in [1] : memref<40003xf32>
  %scale = exec.load %sum [0] : memref<1xf32>
  %scaled = arith.mulf %x, %scale : f32
  %square = arith.mulf %scaled, %scaled : f32
  %total = exec.reduce sum %square : f32
  %most = exec.reduce max %x : f32
  exec.store %total, %sum [0] : memref<1xf32>
  exec.store %most, %top [0] : memref<1xf32>
}

exec.kernel @tall_columns loops [72, 1100] reduce [1] {
^bb0(%dy: memref<79200xbf16>, %sums: memref<72xf32>):
  %x = exec.load %dy [1, 72] : memref<79200xbf16>
  %square = arith.mulf %x, %x : f32
  %sum = exec.reduce sum %square : f32
  %old = exec.load %sums [1, 0] : memref<72xf32>
  %new = arith.addf %old, %sum : f32
  exec.store %square, %dy [1, 72] : memref<79200xbf16>
  exec.store %new, %sums [1, 0] : memref<72xf32>
}

// Each row starts at another place in a vector, and the bias at none of them.
exec.kernel @odd_rows loops [9, 203] {
^bb0(%logits: memref<1830xbf16>, %bias: memref<203xbf16>):
  %j = exec.index 1
  %words = arith.constant 200 : i32
  %real = arith.cmpi slt, %j, %words : i32
  %x = exec.load %logits [203, 1] offset 3 : memref<1830xbf16>
  %b = exec.load %bias [0, 1] if %real : memref<203xbf16>
  %y = arith.addf %x, %b : f32
  exec.store %y, %logits [203, 1] offset 3 : memref<1830xbf16>
}
