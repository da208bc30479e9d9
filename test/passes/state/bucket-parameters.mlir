// DEFINE: %{pass} = kerf-opt --dist-bucket-parameters
// DEFINE: %{check} = FileCheck %s --implicit-check-not=exec.collective \
// DEFINE:   --implicit-check-not=exec.wait
// RUN: sed '/^  dist.zero = /d' %s | %{pass} | %{check} --check-prefixes=ALL,WHOLE,ZERO0
// RUN: %{pass} %s | %{check} --check-prefixes=ALL,WHOLE,ZERO1
// RUN: sed 's/zero = 1/zero = 2/' %s | %{pass} \
// RUN:   | %{check} --check-prefixes=ALL,SCATTERED,ZERO2
// RUN: sed 's/zero = 1/zero = 3/' %s | %{pass} \
// RUN:   | %{check} --check-prefixes=ALL,SCATTERED,ZERO3
// RUN: sed 's/axes<dp:4>/axes<dp:(2)2>/' %s | %{pass} \
// RUN:   | FileCheck %s --check-prefix=HSDP

!w = tensor<200xf32>
!m = memref<200xf32>
module attributes {
  dist.zero = 1, dist.zero_axes = #dist.axes<dp:4>,
  dist.mesh = #dist.axes<pp:1, dp:4, cp:1, tp:1, micro:2>
} {
  // Three blocks, of which the first has two parameters.
  func.func @main() {
    %0 = graph.parameter "a" normal(1.0) {dist.bucket = 0} : !w
    %1 = graph.parameter "b" normal(1.0) {dist.bucket = 0} : !w
    %2 = graph.parameter "c" normal(1.0) {dist.bucket = 1} : !w
    %3 = graph.parameter "d" normal(1.0) {dist.bucket = 2} : !w
    return
  }
  func.func private @first(!w, !w)
  func.func private @second(!w)
  func.func private @third(!w)
  func.func private @first_backward(!m, !m)
  func.func private @second_backward(!m)
  func.func private @third_backward(!m)

  func.func @begin() {
    %0 = dist.ref @da : !m
    dist.zero %0 : !m
    return
  }

  func.func @forward() {
    %0 = dist.ref @a : !m
    %a = dist.load %0 : !m to !w
    %1 = dist.ref @b : !m
    %b = dist.load %1 : !m to !w
    call @first(%a, %b) : (!w, !w) -> ()
    %2 = dist.ref @c : !m
    %c = dist.load %2 : !m to !w
    call @second(%c) : (!w) -> ()
    %3 = dist.ref @d : !m
    %d = dist.load %3 : !m to !w
    call @third(%d) : (!w) -> ()
    return
  }

  func.func @backward() {
    %dd = dist.ref @dd : !m
    call @third_backward(%dd) : (!m) -> ()
    %dc = dist.ref @dc : !m
    call @second_backward(%dc) : (!m) -> ()
    %da = dist.ref @da : !m
    %db = dist.ref @db : !m
    call @first_backward(%da, %db) : (!m, !m) -> ()
    return
  }

  func.func @end() {
    dist.update "sgd" @a, @da over <dp:4>
    dist.update "sgd" @b, @db over <dp:4>
    dist.update "sgd" @c, @dc over <dp:4>
    dist.update "sgd" @d, @dd over <dp:4>
    return
  }

  dist.variable @a weight : !m stage 0 {global = !w, source = 0}
  dist.variable @b weight : !m stage 0 {global = !w, source = 1}
  dist.variable @c weight : !m stage 0 {global = !w, source = 2}
  dist.variable @d weight : !m stage 0 {global = !w, source = 3}
  dist.variable @da gradient : !m stage 0 {global = !w, source = 0}
  dist.variable @db gradient : !m stage 0 {global = !w, source = 1}
  dist.variable @dc gradient : !m stage 0 {global = !w, source = 2}
  dist.variable @dd gradient : !m stage 0 {global = !w, source = 3}

  dist.stage 0 {
    dist.run @begin micro 0
    dist.run @forward micro 0
    dist.run @backward micro 0
    dist.run @forward micro 1
    dist.run @backward micro 1
    dist.run @end micro 0
  }
}

// Each bucket is zeroed as one.
// ALL-LABEL: func.func @begin()
// ALL-NEXT: %[[BUCKET:.*]] = dist.ref @da.bucket
// ALL-NEXT: dist.zero %[[BUCKET]]

// Under ZeRO 3 a block's weights are on their way while the block before it runs. Blocks take
// the two ends of one buffer in turn.
// ALL-LABEL: func.func @forward()
// ZERO3: exec.view %{{.*}} at 0 : memref<1024xf32> to memref<512xf32>
// ZERO3-NEXT: dist.ref @a.bucket : memref<128xf32>
// ZERO3-NEXT: exec.collective "all_gather" {{.*}} token [[A:[0-9]+]] background
// ZERO3: exec.view %{{.*}} at 2048 : memref<1024xf32> to memref<512xf32>
// ZERO3-NEXT: dist.ref @c.bucket
// ZERO3-NEXT: exec.collective "all_gather" {{.*}} token [[C:[0-9]+]] background
// ZERO3-NEXT: exec.wait [[A]]
// ALL: call @first(
// ZERO3: exec.view %{{.*}} at 0 : memref<1024xf32> to memref<512xf32>
// ZERO3-NEXT: dist.ref @d.bucket
// ZERO3-NEXT: exec.collective "all_gather" {{.*}} token [[D:[0-9]+]] background
// ZERO3-NEXT: exec.wait [[C]]
// ALL: call @second(
// ZERO3-NEXT: exec.wait [[D]]
// ALL: call @third(

// From ZeRO 2 on, each micro-batch's gradients are scattered while the next block runs.
// ALL-LABEL: func.func @backward()
// ALL: call @third_backward(
// SCATTERED: exec.collective "reduce_scatter" {{.*}} token [[D:[0-9]+]] background
// ALL: call @second_backward(
// SCATTERED: exec.collective "reduce_scatter" {{.*}} token [[C:[0-9]+]] background
// SCATTERED-NEXT: exec.wait [[D]]
// SCATTERED: dist.ref @dd.bucket : memref<128xf32>
// SCATTERED-NEXT: call @add_chunk(
// ALL: call @first_backward(
// SCATTERED: exec.collective "reduce_scatter" {{.*}} token [[A:[0-9]+]] background
// SCATTERED-NEXT: exec.wait [[C]]
// SCATTERED: exec.wait [[A]]

// Before that, only the last backward pass reduces, each bucket as soon as it is complete.
// WHOLE-LABEL: func.func @backward_last()
// WHOLE: call @third_backward(
// WHOLE-NEXT: dist.ref @dd.bucket
// ZERO0-NEXT: exec.view {{.*}} memref<256xf32> to memref<200xf32>
// ZERO0-NEXT: exec.collective "all_reduce" {{.*}}<dp:4>) token [[D:[0-9]+]] background
// ZERO1: exec.collective "reduce_scatter" {{.*}}<dp:4>) token [[D:[0-9]+]] background
// WHOLE: call @second_backward(
// WHOLE: exec.collective {{.*}} token [[C:[0-9]+]] background
// WHOLE: call @first_backward(
// WHOLE: exec.collective {{.*}} token [[A:[0-9]+]] background

// The norm takes them in that order, and then each is updated as one. Under ZeRO 1 and 2 the new
// weights are gathered meanwhile.
// ALL-LABEL: func.func @end()
// WHOLE-NEXT: exec.wait [[D]]
// WHOLE-NEXT: dist.measure @dd.bucket
// WHOLE-NEXT: exec.wait [[C]]
// WHOLE-NEXT: dist.measure @dc.bucket
// WHOLE-NEXT: exec.wait [[A]]
// WHOLE-NEXT: dist.measure @da.bucket
// SCATTERED-COUNT-3: dist.measure @d{{.}}.bucket
// ZERO0-NEXT: dist.update "sgd" @a.bucket, @da.bucket{{$}}
// ZERO1-NEXT: dist.update "sgd" @a.bucket, @da.bucket owners <dp:4>
// ZERO1-COUNT-3: exec.collective "all_gather" {{.*}} background
// ZERO1-COUNT-3: exec.wait
// ZERO2-COUNT-3: exec.collective "all_gather" {{.*}} background
// ZERO2-COUNT-3: exec.wait
// ZERO3-COUNT-3: dist.update "sgd" @{{.}}.bucket, @d{{.}}.bucket owners <dp:4>

// Members start at aligned places.
// ZERO0: @b weight : memref<200xf32> stage 0 within @a.bucket at 256 {
// ZERO1: @b weight : memref<200xf32> stage 0 within @a.bucket at 256 {
// ZERO2: @b weight : memref<200xf32> stage 0 within @a.bucket at 256 {
// ZERO3: @b weight : memref<200xf32> stage 0 within @a.bucket at 256 owners <dp:4> {
// ZERO0: @db gradient : memref<200xf32> stage 0 within @da.bucket at 256 {
// ZERO1: @db gradient : memref<200xf32> stage 0 within @da.bucket at 256 owners <dp:4> in_place {
// SCATTERED: @db gradient : memref<200xf32> stage 0 within @da.bucket at 256 owners <dp:4> {

// ALL: dist.run @backward micro 0
// WHOLE: dist.run @backward_last micro 1
// SCATTERED: dist.run @backward micro 1

// What a device holds of the first bucket's gradients, and of its weights.
// WHOLE: @da.bucket private : memref<512xf32>
// SCATTERED: @da.bucket private : memref<128xf32>
// WHOLE-NEXT: @a.bucket private : memref<512xf32>
// ZERO2-NEXT: @a.bucket private : memref<512xf32>
// ZERO3-NEXT: @a.bucket private : memref<128xf32>

// With replicas, neighbours scatter a bucket, and only the chunk is summed over the rest.
// HSDP: exec.collective "reduce_scatter" {{.*}}<dp:(2)2>) {{.*}} : memref<256xf32>, memref<128xf32>
// HSDP: exec.collective "all_reduce" {{.*}}<dp:2>) {{.*}} : memref<128xf32>, memref<128xf32>
