func.func @slices(%a: tensor<6x8xf32>, %b: tensor<?xf32>, %i: index) -> (tensor<3x2xf32>, tensor<8xf32>, tensor<6x8xf32>, f32) {
  %0 = tensor.extract_slice %a[1, 2] [3, 2] [2, 3] : tensor<6x8xf32> to tensor<3x2xf32>
  %1 = tensor.extract_slice %a[%i, 0] [1, 8] [1, 1] : tensor<6x8xf32> to tensor<8xf32>
  %c0 = arith.constant 0 : index
  %n = tensor.dim %b, %c0 : tensor<?xf32>
  %2 = tensor.insert_slice %b into %a[%i, 1] [1, %n] [1, 1] : tensor<?xf32> into tensor<6x8xf32>
  %3 = tensor.extract %a[%i, %i] : tensor<6x8xf32>
  %4 = tensor.insert %3 into %2[%c0, %i] : tensor<6x8xf32>
  return %0, %1, %4, %3 : tensor<3x2xf32>, tensor<8xf32>, tensor<6x8xf32>, f32
}

func.func @padding(%a: tensor<?x3xi32>, %b: tensor<2x6xi32>) -> tensor<?x6xi32> {
  %c2 = arith.constant 2 : index
  %0 = tensor.pad %a nofold low[%c2, 1] high[1, 2] {
  ^bb0(%i: index, %j: index):
    %s = arith.addi %i, %j : index
    %v = arith.index_cast %s : index to i32
    tensor.yield %v : i32
  } : tensor<?x3xi32> to tensor<?x6xi32>
  %1 = tensor.concat dim(0) %0, %b : (tensor<?x6xi32>, tensor<2x6xi32>) -> tensor<?x6xi32>
  return %1 : tensor<?x6xi32>
}

func.func @reshapes(%a: tensor<4x6xf32>, %b: tensor<?x4xf32>) -> (tensor<12xf32>, tensor<?x2x2xf32>, tensor<?x?xf32>) {
  %part = tensor.extract_slice %a[0, 1] [4, 3] [1, 1] : tensor<4x6xf32> to tensor<4x3xf32>
  %0 = tensor.collapse_shape %part [[0, 1]] : tensor<4x3xf32> into tensor<12xf32>
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %n = tensor.dim %b, %c0 : tensor<?x4xf32>
  %1 = tensor.expand_shape %b [[0], [1, 2]] output_shape [%n, 2, 2] : tensor<?x4xf32> into tensor<?x2x2xf32>
  %shape = tensor.from_elements %c4, %n : tensor<2xindex>
  %2 = tensor.reshape %b(%shape) : (tensor<?x4xf32>, tensor<2xindex>) -> tensor<?x?xf32>
  return %0, %1, %2 : tensor<12xf32>, tensor<?x2x2xf32>, tensor<?x?xf32>
}

func.func @made(%x: f32, %n: index) -> (tensor<?x2xf32>, tensor<2x2xf32>, index) {
  %table = arith.constant dense<[[1.5, 0x7F800000], [-0.0, 2.0]]> : tensor<2x2xf32>
  %0 = tensor.generate %n {
  ^bb0(%i: index, %j: index):
    %k = arith.index_cast %i : index to i32
    %f = arith.sitofp %k : i32 to f32
    %t = tensor.extract %table[%j, %j] : tensor<2x2xf32>
    %v = arith.mulf %f, %t : f32
    tensor.yield %v : f32
  } : tensor<?x2xf32>
  %1 = tensor.splat %x : tensor<2x2xf32>
  %2 = arith.addf %1, %table : tensor<2x2xf32>
  %3 = tensor.rank %0 : tensor<?x2xf32>
  return %0, %2, %3 : tensor<?x2xf32>, tensor<2x2xf32>, index
}

func.func @packing(%a: tensor<5x7xf32>, %x: f32) -> (tensor<2x3x4x2xf32>, tensor<5x7xf32>) {
  %e = tensor.empty() : tensor<2x3x4x2xf32>
  %0 = linalg.pack %a padding_value(%x : f32) outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [4, 2]
    into %e : tensor<5x7xf32> -> tensor<2x3x4x2xf32>
  %1 = arith.addf %0, %0 : tensor<2x3x4x2xf32>
  %2 = linalg.unpack %1 outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [4, 2]
    into %a : tensor<2x3x4x2xf32> -> tensor<5x7xf32>
  return %0, %2 : tensor<2x3x4x2xf32>, tensor<5x7xf32>
}

// Each turn reads what the turn before left, and the tensor from which the loop started.
func.func @old_values(%a: tensor<6xi32>, %b: tensor<6xi32>) -> (tensor<6xi32>, tensor<6xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c5 = arith.constant 5 : index
  %r:2 = scf.for %i = %c0 to %c5 step %c1 iter_args(%x = %a, %y = %b) -> (tensor<6xi32>, tensor<6xi32>) {
    %j = arith.addi %i, %c1 : index
    %first = tensor.extract %a[%i] : tensor<6xi32>
    %new = tensor.insert %first into %x[%j] : tensor<6xi32>
    %old = tensor.extract %x[%j] : tensor<6xi32>
    %zero = arith.constant 0 : i32
    %is_positive = arith.cmpi sgt, %old, %zero : i32
    %other = scf.if %is_positive -> tensor<6xi32> {
      %t = tensor.insert %old into %y[%i] : tensor<6xi32>
      scf.yield %t : tensor<6xi32>
    } else {
      scf.yield %y : tensor<6xi32>
    }
    %head = tensor.extract_slice %new[0] [4] [1] : tensor<6xi32> to tensor<4xi32>
    %moved = tensor.insert_slice %head into %new[1] [4] [1] : tensor<4xi32> into tensor<6xi32>
    scf.yield %other, %moved : tensor<6xi32>, tensor<6xi32>
  }
  return %r#0, %r#1 : tensor<6xi32>, tensor<6xi32>
}
