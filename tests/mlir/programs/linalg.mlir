#each = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#column = affine_map<(i, j) -> (j)>

func.func @layer(%x: tensor<?x5xf32>, %w: tensor<5x6xf32>, %bias: tensor<6xf32>) -> tensor<?x6xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %n = tensor.dim %x, %c0 : tensor<?x5xf32>
  %empty = tensor.empty(%n) : tensor<?x6xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x6xf32>) -> tensor<?x6xf32>
  %0 = linalg.matmul ins(%x, %w : tensor<?x5xf32>, tensor<5x6xf32>) outs(%zeros : tensor<?x6xf32>) -> tensor<?x6xf32>
  %1 = linalg.generic {indexing_maps = [#each, #column, #each], iterator_types = ["parallel", "parallel"]}
    ins(%0, %bias : tensor<?x6xf32>, tensor<6xf32>) outs(%empty : tensor<?x6xf32>) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %sum = arith.addf %a, %b : f32
    %relu = arith.maximumf %sum, %zero : f32
    linalg.yield %relu : f32
  } -> tensor<?x6xf32>
  return %1 : tensor<?x6xf32>
}

func.func @softmax(%x: tensor<3x9xf32>) -> tensor<3x9xf32> {
  %0 = linalg.softmax dimension(1) ins(%x : tensor<3x9xf32>) outs(%x : tensor<3x9xf32>) -> tensor<3x9xf32>
  return %0 : tensor<3x9xf32>
}

func.func @argmax(%x: tensor<4x9xf32>, %best: tensor<4xf32>, %at: tensor<4xi32>) -> (tensor<4xf32>, tensor<4xi32>) {
  %0:2 = linalg.generic {indexing_maps = [#each, #row, #row], iterator_types = ["parallel", "reduction"]}
    ins(%x : tensor<4x9xf32>) outs(%best, %at : tensor<4xf32>, tensor<4xi32>) {
  ^bb0(%value: f32, %top: f32, %place: i32):
    %j = linalg.index 1 : index
    %here = arith.index_cast %j : index to i32
    %wins = arith.cmpf ogt, %value, %top : f32
    %new_top = arith.select %wins, %value, %top : f32
    %new_place = arith.select %wins, %here, %place : i32
    linalg.yield %new_top, %new_place : f32, i32
  } -> (tensor<4xf32>, tensor<4xi32>)
  return %0#0, %0#1 : tensor<4xf32>, tensor<4xi32>
}

// Maps that reverse, wrap round and overlap, and a body that branches.
func.func @odd_maps(%x: tensor<4x5xi32>, %y: tensor<8xi32>) -> (tensor<4x5xi32>, tensor<8xi32>) {
  %0 = linalg.generic {
    indexing_maps = [affine_map<(i, j) -> (3 - i, j)>, affine_map<(i, j) -> ((i + j) mod 8)>, #each],
    iterator_types = ["parallel", "parallel"]} ins(%x, %y : tensor<4x5xi32>, tensor<8xi32>) outs(%x : tensor<4x5xi32>) {
  ^bb0(%a: i32, %b: i32, %out: i32):
    %less = arith.cmpi slt, %a, %b : i32
    %r = scf.if %less -> i32 { scf.yield %a : i32 } else { scf.yield %out : i32 }
    linalg.yield %r : i32
  } -> tensor<4x5xi32>
  %1 = linalg.generic {indexing_maps = [#each, affine_map<(i, j) -> (i + j)>], iterator_types = ["reduction", "reduction"]}
    ins(%x : tensor<4x5xi32>) outs(%y : tensor<8xi32>) {
  ^bb0(%a: i32, %out: i32):
    %r = arith.addi %a, %out : i32
    linalg.yield %r : i32
  } -> tensor<8xi32>
  return %0, %1 : tensor<4x5xi32>, tensor<8xi32>
}

func.func @short_forms(%x: tensor<3x7xi32>, %r: tensor<3xi32>, %t: tensor<7x3xi32>) -> (tensor<3xi32>, tensor<7x3xi32>) {
  %0 = linalg.reduce { arith.xori } ins(%x : tensor<3x7xi32>) outs(%r : tensor<3xi32>) dimensions = [1]
  %1 = linalg.transpose ins(%x : tensor<3x7xi32>) outs(%t : tensor<7x3xi32>) permutation = [1, 0]
  %2 = linalg.broadcast ins(%r : tensor<3xi32>) outs(%t : tensor<7x3xi32>) dimensions = [0]
  %3 = linalg.map { arith.subi } ins(%1, %2 : tensor<7x3xi32>, tensor<7x3xi32>) outs(%t : tensor<7x3xi32>)
  %4 = linalg.reduce ins(%3 : tensor<7x3xi32>) outs(%0 : tensor<3xi32>) dimensions = [0]
    (%a: i32, %b: i32) {
      %m = arith.maxui %a, %b : i32
      linalg.yield %m : i32
    }
  return %4, %3 : tensor<3xi32>, tensor<7x3xi32>
}

func.func @convolution(%x: memref<1x7x8x2xf32>, %w: memref<2x3x2x3xf32>, %y: memref<1x3x4x3xf32>) {
  linalg.conv_2d_nhwc_hwcf {strides = dense<[2, 1]> : tensor<2xi64>, dilations = dense<2> : tensor<2xi64>}
    ins(%x, %w : memref<1x7x8x2xf32>, memref<2x3x2x3xf32>) outs(%y : memref<1x3x4x3xf32>)
  return
}

func.func @nothing_to_add(%a: tensor<2x0xf32>, %b: tensor<0x2xf32>, %c: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %0 = linalg.matmul ins(%a, %b : tensor<2x0xf32>, tensor<0x2xf32>) outs(%c : tensor<2x2xf32>) -> tensor<2x2xf32>
  return %0 : tensor<2x2xf32>
}

// A reduction iterator keeps the order of turns that depend on each other through memory.
!later = memref<7xf32, strided<[1], offset: 1>>
func.func @recurrence(%m: memref<8xf32>) {
  %from = memref.subview %m[0][7][1] : memref<8xf32> to memref<7xf32, strided<[1]>>
  %to = memref.subview %m[1][7][1] : memref<8xf32> to !later
  linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["reduction"]}
      ins(%from : memref<7xf32, strided<[1]>>) outs(%to : !later) {
  ^bb0(%x: f32, %old: f32):
    %sum = arith.addf %x, %old : f32
    linalg.yield %sum : f32
  }
  return
}
