// Indices that pass 32 bits on the way to a result that does not.
func.func @generator() -> tensor<9xi32> {
  %0 = tensor.generate {
  ^bb0(%i: index):
    %r = affine.apply affine_map<(i) -> (((i * 1103515245 + 12345) floordiv 65536) mod 1000)>(%i)
    %v = arith.index_cast %r : index to i32
    tensor.yield %v : i32
  } : tensor<9xi32>
  return %0 : tensor<9xi32>
}

func.func @buckets(%keys: memref<6xi32>, %n: index, %found: memref<6x4xi32>) {
  %c7 = arith.constant 7 : index
  %c32 = arith.constant 32 : index
  %large = arith.constant 3000000001 : i64
  affine.for %i = 0 to 6 {
    %key = affine.load %keys[%i] : memref<6xi32>
    %unsigned = arith.index_castui %key : i32 to index
    %a = arith.remui %unsigned, %c7 : index
    %long = arith.extsi %key : i32 to i64
    %product = arith.muli %long, %large : i64
    %wide = arith.index_cast %product : i64 to index
    %b = arith.shrsi %wide, %c32 : index
    %amount = arith.addi %c32, %i : index
    %shifted = arith.shli %n, %amount : index
    %back = arith.index_cast %shifted : index to i64
    %high = arith.divsi %back, %large : i64
    %is_less = arith.cmpi slt, %wide, %n : index
    %va = arith.index_cast %a : index to i32
    %vb = arith.index_cast %b : index to i32
    %vc = arith.trunci %high : i64 to i32
    %vd = arith.extui %is_less : i1 to i32
    affine.store %va, %found[%i, 0] : memref<6x4xi32>
    affine.store %vb, %found[%i, 1] : memref<6x4xi32>
    affine.store %vc, %found[%i, 2] : memref<6x4xi32>
    affine.store %vd, %found[%i, 3] : memref<6x4xi32>
  }
  return
}
