#product = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}

func.func @transfers(%a: memref<5x6xf32>, %t: tensor<4x5xf32>, %i: index, %pad: f32, %mask: vector<4xi1>) -> tensor<4x5xf32> {
  %c1 = arith.constant 1 : index
  %0 = vector.transfer_read %a[%i, %i], %pad {permutation_map = affine_map<(i, j) -> (j, i)>}
    : memref<5x6xf32>, vector<4x3xf32>
  %1 = vector.transfer_read %a[%c1, %i], %pad, %mask
    {in_bounds = [false, true], permutation_map = affine_map<(i, j) -> (j, 0)>} : memref<5x6xf32>, vector<4x3xf32>
  %2 = arith.addf %0, %1 : vector<4x3xf32>
  %3 = vector.transfer_write %2, %t[%c1, %i] : vector<4x3xf32>, tensor<4x5xf32>
  vector.transfer_write %2, %a[%c1, %c1] {in_bounds = [true, true], permutation_map = affine_map<(i, j) -> (j, i)>}
    : vector<4x3xf32>, memref<5x6xf32>
  return %3 : tensor<4x5xf32>
}

func.func @strips(%x: memref<?xf32>, %y: memref<8xf32>) -> (f32, f32) {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %n = memref.dim %x, %c0 : memref<?xf32>
  %zeros = arith.constant dense<0.0> : vector<4xf32>
  %sums = scf.for %i = %c0 to %n step %c4 iter_args(%sum = %zeros) -> vector<4xf32> {
    %left = arith.subi %n, %i : index
    %mask = vector.create_mask %left : vector<4xi1>
    %v = vector.maskedload %x[%i], %mask, %zeros : memref<?xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
    %w = vector.load %y[%i] {nontemporal = true} : memref<8xf32>, vector<4xf32>
    %new = vector.fma %v, %w, %sum : vector<4xf32>
    vector.store %new, %y[%i] {alignment = 4} : memref<8xf32>, vector<4xf32>
    vector.maskedstore %x[%i], %mask, %w : memref<?xf32>, vector<4xi1>, vector<4xf32>
    scf.yield %new : vector<4xf32>
  }
  %total = vector.reduction <add>, %sums fastmath<reassoc> : vector<4xf32> into f32
  %half = vector.constant_mask [2] : vector<4xi1>
  %top = vector.mask %half { vector.reduction <maxnumf>, %sums : vector<4xf32> into f32 } : vector<4xi1> -> f32
  return %total, %top : f32, f32
}

func.func @products(%a: vector<2x3xi8>, %b: vector<4x3xi8>, %c: vector<2x4xi32>, %r: vector<4xi32>) -> vector<2x4xi32> {
  %0 = vector.contract #product %a, %b, %c : vector<2x3xi8>, vector<4x3xi8> into vector<2x4xi32>
  %1 = vector.multi_reduction <minsi>, %0, %r [0] : vector<2x4xi32> to vector<4xi32>
  %2 = vector.extract_strided_slice %r {offsets = [1], sizes = [2], strides = [1]} : vector<4xi32> to vector<2xi32>
  %3 = vector.outerproduct %2, %1, %0 : vector<2xi32>, vector<4xi32>
  return %3 : vector<2x4xi32>
}

func.func @moves(%a: vector<2x3xi32>, %b: vector<3xi32>, %m: memref<12xi32>, %i: index) -> (vector<6xi32>, vector<12xi8>) {
  %0 = vector.extract %a[1] : vector<3xi32> from vector<2x3xi32>
  %1 = vector.shuffle %0, %b [5, 0, 3] : vector<3xi32>, vector<3xi32>
  %2 = vector.insert %1, %a[0] : vector<3xi32> into vector<2x3xi32>
  %3 = vector.transpose %2, [1, 0] : vector<2x3xi32> to vector<3x2xi32>
  %4 = vector.shape_cast %3 : vector<3x2xi32> to vector<6xi32>
  %x = vector.extract %4[%i] : i32 from vector<6xi32>
  %5 = vector.broadcast %x : i32 to vector<3xi32>
  %steps = vector.step : vector<3xindex>
  %mask = vector.constant_mask [2] : vector<3xi1>
  %6 = vector.gather %m[%i][%steps], %mask, %5 : memref<12xi32>, vector<3xindex>, vector<3xi1>, vector<3xi32> into vector<3xi32>
  %7 = vector.insert_strided_slice %6, %4 {offsets = [2], strides = [1]} : vector<3xi32> into vector<6xi32>
  vector.scatter %m[%i][%steps], %mask, %b : memref<12xi32>, vector<3xindex>, vector<3xi1>, vector<3xi32>
  %8 = vector.bitcast %6 : vector<3xi32> to vector<12xi8>
  return %7, %8 : vector<6xi32>, vector<12xi8>
}

func.func @past_a_row(%m: memref<4x4xf32>, %i: index) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %v = vector.load %m[%c0, %i] {nontemporal = true} : memref<4x4xf32>, vector<6xf32>
  vector.store %v, %m[%c2, %c2] : memref<4x4xf32>, vector<6xf32>
  return
}

func.func @masked_past_a_row(%m: memref<3x4xf32>, %out: memref<3x4xf32>, %n: index) -> (vector<6xf32>, vector<6xf32>) {
  %c1 = arith.constant 1 : index
  %all = vector.constant_mask [6] : vector<6xi1>
  %some = vector.create_mask %n : vector<6xi1>
  %fill = arith.constant dense<-1.0> : vector<6xf32>
  %a = vector.maskedload %m[%c1, %c1], %all, %fill : memref<3x4xf32>, vector<6xi1>, vector<6xf32> into vector<6xf32>
  %b = vector.maskedload %m[%c1, %n], %some, %fill : memref<3x4xf32>, vector<6xi1>, vector<6xf32> into vector<6xf32>
  vector.maskedstore %out[%c1, %n], %some, %a : memref<3x4xf32>, vector<6xi1>, vector<6xf32>
  affine.for %i = 0 to 1 {
    vector.maskedstore %m[%i, %n], %all, %b : memref<3x4xf32>, vector<6xi1>, vector<6xf32>
  }
  return %a, %b : vector<6xf32>, vector<6xf32>
}
