memref.global "private" constant @table : memref<2x3xi32> = dense<[[1, 2, 3], [4, 5, 6]]> {alignment = 64}
memref.global "private" @counter : memref<i32> = dense<10>

func.func @views(%a: memref<6x8xf32>, %b: memref<3x4xf32>, %i: index) -> f32 {
  %part = memref.subview %a[%i, 0] [3, 4] [1, 2] : memref<6x8xf32> to memref<3x4xf32, strided<[8, 2], offset: ?>>
  %old = memref.load %a[%i, %i] {nontemporal = true, alignment = 4} : memref<6x8xf32>
  memref.copy %b, %part : memref<3x4xf32> to memref<3x4xf32, strided<[8, 2], offset: ?>>
  %flat = memref.collapse_shape %a [[0, 1]] : memref<6x8xf32> into memref<48xf32>
  %cube = memref.expand_shape %b [[0], [1, 2]] output_shape [3, 2, 2] : memref<3x4xf32> into memref<3x2x2xf32>
  %turned = memref.transpose %b (i, j) -> (j, i) : memref<3x4xf32> to memref<4x3xf32, strided<[1, 4]>>
  %diagonal = memref.reinterpret_cast %a to offset: [1], sizes: [5], strides: [9]
    : memref<6x8xf32> to memref<5xf32, strided<[9], offset: 1>>
  %c1 = arith.constant 1 : index
  memref.prefetch %a[%i, %i], read, locality<3>, data : memref<6x8xf32>
  memref.store %old, %flat[%i] {nontemporal = true} : memref<48xf32>
  %x = memref.load %diagonal[%i] : memref<5xf32, strided<[9], offset: 1>>
  memref.store %x, %cube[%c1, %c1, %c1] : memref<3x2x2xf32>
  memref.store %old, %turned[%i, %c1] : memref<4x3xf32, strided<[1, 4]>>
  return %old : f32
}

func.func @globals(%out: memref<?x?xi32>) -> (i32, memref<?xi32>, index, index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %table = memref.get_global @table : memref<2x3xi32>
  %counter = memref.get_global @counter : memref<i32>
  %x = memref.load %table[%c1, %c1] : memref<2x3xi32>
  %old = memref.atomic_rmw addi %x, %counter[] : (i32, memref<i32>) -> i32
  %new = memref.load %counter[] : memref<i32>
  %n = memref.dim %out, %c0 : memref<?x?xi32>
  %fresh = memref.alloc(%n) {alignment = 64} : memref<?xi32>
  linalg.fill ins(%new : i32) outs(%fresh : memref<?xi32>)
  %row = memref.subview %out[1, 2] [2, 2] [1, 1] : memref<?x?xi32> to memref<2x2xi32, strided<[?, 1], offset: ?>>
  %base, %offset, %sizes:2, %strides:2 = memref.extract_strided_metadata %row
    : memref<2x2xi32, strided<[?, 1], offset: ?>> -> memref<i32>, index, index, index, index, index
  return %old, %fresh, %offset, %strides#0 : i32, memref<?xi32>, index, index
}

func.func @histogram(%x: memref<200xi32>, %counts: memref<4xi32>, %tops: memref<4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : i32
  %n = arith.constant 200 : index
  scf.parallel (%i) = (%c0) to (%n) step (%c1) {
    %v = memref.load %x[%i] : memref<200xi32>
    %low = arith.andi %v, %c3 : i32
    %bin = arith.index_cast %low : i32 to index
    %f = arith.sitofp %v : i32 to f32
    %0 = memref.atomic_rmw addi %c3, %counts[%bin] : (i32, memref<4xi32>) -> i32
    %1 = memref.atomic_rmw maximumf %f, %tops[%bin] : (f32, memref<4xf32>) -> f32
  }
  return
}

func.func @temporaries(%x: memref<70x5xi32>) {
  affine.parallel (%i) = (0) to (70) {
    %row = memref.alloca() : memref<5xi32>
    %large = memref.alloc() : memref<3000xi32>
    affine.for %j = 0 to 5 {
      %v = affine.load %x[%i, %j] : memref<70x5xi32>
      affine.store %v, %row[4 - %j] : memref<5xi32>
      affine.store %v, %large[%j * 600] : memref<3000xi32>
    }
    affine.for %j = 0 to 5 {
      %a = affine.load %row[%j] : memref<5xi32>
      %b = affine.load %large[%j * 600] : memref<3000xi32>
      %c = arith.muli %a, %b : i32
      affine.store %c, %x[%i, %j] : memref<70x5xi32>
    }
    memref.dealloc %large : memref<3000xi32>
  }
  return
}

func.func @swapped_buffers(%a: memref<5xi32>, %b: memref<5xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %r:2 = scf.for %t = %c0 to %c3 step %c1 iter_args(%from = %a, %to = %b) -> (memref<5xi32>, memref<5xi32>) {
    linalg.add ins(%from, %to : memref<5xi32>, memref<5xi32>) outs(%to : memref<5xi32>)
    scf.yield %to, %from : memref<5xi32>, memref<5xi32>
  }
  return
}

// As bufferization writes an scf.if on tensors.
func.func @chosen_buffers(%a: memref<2x3xi32>, %b: memref<2x3xi32>, %k: i32) -> (memref<6xi32>, memref<2x3xi32>) {
  %zero = arith.constant 0 : i32
  %is_positive = arith.cmpi sgt, %k, %zero : i32
  %is_negative = arith.cmpi slt, %k, %zero : i32
  %either = scf.if %is_positive -> memref<2x3xi32> {
    %new = memref.alloc() : memref<2x3xi32>
    linalg.mul ins(%a, %b : memref<2x3xi32>, memref<2x3xi32>) outs(%new : memref<2x3xi32>)
    scf.yield %new : memref<2x3xi32>
  } else {
    scf.yield %a : memref<2x3xi32>
  }
  %other = arith.select %is_negative, %b, %either : memref<2x3xi32>
  linalg.add ins(%either, %b : memref<2x3xi32>, memref<2x3xi32>) outs(%other : memref<2x3xi32>)
  %flat = memref.collapse_shape %either [[0, 1]] : memref<2x3xi32> into memref<6xi32>
  affine.store %k, %flat[4] : memref<6xi32>
  return %flat, %other : memref<6xi32>, memref<2x3xi32>
}

memref.global "private" constant @shape : memref<2xindex> = dense<[2, 4]>

func.func @other_views(%x: memref<8xi32>, %k: i32) -> (memref<?x?xi32>, memref<4xi32>, index) {
  %aligned = memref.assume_alignment %x, 4 : memref<8xi32>
  %moved = memref.memory_space_cast %aligned : memref<8xi32> to memref<8xi32, 1>
  %v = affine.vector_load %x[1] : memref<8xi32>, vector<2xi32>
  affine.vector_store %v, %x[5] : memref<8xi32>, vector<2xi32>
  %c2 = arith.constant 2 : index
  %old = memref.generic_atomic_rmw %moved[%c2] : memref<8xi32, 1> {
  ^bb0(%current: i32):
    %new = arith.muli %current, %k : i32
    memref.atomic_yield %new : i32
  }
  %inner = memref.alloca_scope -> i32 {
    %t = memref.alloca() : memref<i32>
    memref.store %old, %t[] : memref<i32>
    %r = memref.load %t[] : memref<i32>
    memref.alloca_scope.return %r : i32
  }
  %small = memref.alloc() : memref<2xi32>
  %pair = vector.from_elements %inner, %k : vector<2xi32>
  affine.vector_store %pair, %small[0] : memref<2xi32>, vector<2xi32>
  %grown = memref.realloc %small : memref<2xi32> to memref<4xi32>
  affine.vector_store %v, %grown[2] : memref<4xi32>, vector<2xi32>
  %shape = memref.get_global @shape : memref<2xindex>
  %matrix = memref.reshape %x(%shape) : (memref<8xi32>, memref<2xindex>) -> memref<?x?xi32>
  %unranked = memref.cast %matrix : memref<?x?xi32> to memref<*xi32>
  %rank = memref.rank %unranked : memref<*xi32>
  return %matrix, %grown, %rank : memref<?x?xi32>, memref<4xi32>, index
}
