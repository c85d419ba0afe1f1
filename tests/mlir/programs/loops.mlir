func.func private @next(%n: i32) -> i32 {
  %c1 = arith.constant 1 : i32
  %c3 = arith.constant 3 : i32
  %is_odd = arith.trunci %n : i32 to i1
  %r = scf.if %is_odd -> i32 {
    %0 = arith.muli %n, %c3 overflow<nsw> : i32
    %1 = arith.addi %0, %c1 overflow<nsw, nuw> : i32
    scf.yield %1 : i32
  } else {
    %0 = arith.shrui %n, %c1 exact : i32
    scf.yield %0 : i32
  }
  return %r : i32
}

func.func @collatz(%steps: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %n = memref.dim %steps, %c0 : memref<?xi32>
  scf.parallel (%i) = (%c1) to (%n) step (%c1) {
    %start = arith.index_cast %i : index to i32
    %r:2 = scf.while (%x = %start, %count = %zero) : (i32, i32) -> (i32, i32) {
      %goes_on = arith.cmpi ne, %x, %one : i32
      scf.condition(%goes_on) %x, %count : i32, i32
    } do {
    ^bb0(%x: i32, %count: i32):
      %y = func.call @next(%x) : (i32) -> i32
      %more = arith.addi %count, %one : i32
      scf.yield %y, %more : i32, i32
    }
    memref.store %r#1, %steps[%i] : memref<?xi32>
    scf.reduce
  }
  return
}

func.func @reductions(%x: memref<9x11xf32>, %first: f32, %k: i32) -> (f32, i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c9 = arith.constant 9 : index
  %r:2 = scf.parallel (%i, %j) = (%c0, %c2) to (%c9, %c9) step (%c2, %c1) init (%first, %k) -> (f32, i32) {
    %v = memref.load %x[%i, %j] : memref<9x11xf32>
    %w = arith.fptosi %v : f32 to i32
    scf.reduce(%v, %w : f32, i32) {
    ^bb0(%a: f32, %b: f32):
      %s = arith.addf %a, %b : f32
      scf.reduce.return %s : f32
    }, {
    ^bb0(%a: i32, %b: i32):
      %less = arith.cmpi slt, %a, %b : i32
      %m = arith.select %less, %a, %b : i32
      scf.reduce.return %m : i32
    }
  }
  return %r#0, %r#1 : f32, i32
}

func.func @switches(%x: memref<8xi32>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %stop = arith.addi %n, %n : index
  scf.parallel (%i) = (%c0) to (%stop) step (%c1) {
    %v = memref.load %x[%i] : memref<8xi32>
    %r = scf.index_switch %i -> i32
    case 4 { %0 = arith.muli %v, %v : i32
      scf.yield %0 : i32 }
    case 1 { %0 = arith.constant 77 : i32
      scf.yield %0 : i32 }
    default { %0 = scf.execute_region -> i32 { scf.yield %v : i32 }
      scf.yield %0 : i32 }
    memref.store %r, %x[%i] : memref<8xi32>
  }
  return
}

func.func @narrow_counters(%x: i8) -> (i32, i32) {
  %low = arith.constant -120 : i8
  %high = arith.constant 125 : i8
  %step = arith.constant 7 : i8
  %zero = arith.constant 0 : i32
  %0 = scf.for %i = %low to %x step %step iter_args(%sum = %zero) -> i32 : i8 {
    %v = arith.extsi %i : i8 to i32
    %s = arith.addi %sum, %v : i32
    scf.yield %s : i32
  }
  %1 = scf.for unsigned %i = %high to %low step %step iter_args(%sum = %zero) -> i32 : i8 {
    %v = arith.extui %i : i8 to i32
    %s = arith.addi %sum, %v : i32
    scf.yield %s : i32
  }
  return %0, %1 : i32, i32
}

// The loops over i carry a dependence through memory, so only those over j may be the grid.
func.func @dependences(%x: memref<6x6xi32>, %y: memref<12xi32>) {
  affine.for %i = 1 to 6 {
    affine.for %j = 0 to 6 {
      %above = affine.load %x[%i - 1, %j] : memref<6x6xi32>
      %own = affine.load %x[%i, %j] : memref<6x6xi32>
      %sum = arith.addi %above, %own : i32
      affine.store %sum, %x[%i, %j] : memref<6x6xi32>
    }
  }
  affine.for %i = 0 to 5 {
    affine.for %j = 0 to 3 {
      %v = affine.load %x[%i, %j] : memref<6x6xi32>
      %own = affine.load %y[%i * 2 + %j] : memref<12xi32>
      %new = arith.subi %v, %own : i32
      affine.store %new, %y[%i * 2 + %j] : memref<12xi32>
    }
  }
  return
}

func.func @affine_forms(%x: memref<8x8xi32>, %n: index) -> (i32, i32, index, index) {
  %r:2 = affine.parallel (%i, %j) = (0, max(1, symbol(%n) - 4)) to (min(8, symbol(%n) * 2), 8) step (2, 1)
    reduce ("addi", "ori") -> (i32, i32) {
    %v = affine.load %x[%i, (%j * 3) mod 8] : memref<8x8xi32>
    affine.yield %v, %v : i32, i32
  }
  affine.for %i = max affine_map<()[s] -> (s - 2, 0)>()[%n] to 8 step 2 {
    affine.for %j = 0 to affine_map<(i) -> (i)>(%i) {
      affine.prefetch %x[%i, %j], write, locality<1>, data : memref<8x8xi32>
      affine.if affine_set<(i, j)[s] : (i - j - s >= 0, j mod 2 == 0)>(%i, %j)[%n] {
        affine.store %r#0, %x[%i, %j] : memref<8x8xi32>
      } else {
        affine.store %r#1, %x[(%j - 3) floordiv 2 + 2, %i ceildiv 3] : memref<8x8xi32>
      }
    }
  }
  %p = affine.max affine_map<(d)[s] -> (d * s + 20, -d)>(%n)[%n]
  %parts:3 = affine.delinearize_index %p into (%n, 4) : index, index, index
  %back = affine.linearize_index disjoint [%parts#1, %parts#2] by (3, 5) : index
  return %r#0, %r#1, %parts#0, %back : i32, i32, index, index
}

func.func @forall(%a: tensor<8x6xf32>, %b: tensor<8x6xf32>) -> tensor<8x6xf32> {
  %0 = scf.forall (%i, %j) = (0, 0) to (8, 6) step (2, 3) shared_outs(%out = %b) -> (tensor<8x6xf32>) {
    %x = tensor.extract_slice %a[%i, %j] [2, 3] [1, 1] : tensor<8x6xf32> to tensor<2x3xf32>
    %y = tensor.extract_slice %out[%i, %j] [2, 3] [1, 1] : tensor<8x6xf32> to tensor<2x3xf32>
    %z = arith.mulf %x, %y : tensor<2x3xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %z into %out[%i, %j] [2, 3] [1, 1] : tensor<2x3xf32> into tensor<8x6xf32>
    }
  } {mapping = [#gpu.block<y>, #gpu.block<x>]}
  return %0 : tensor<8x6xf32>
}

// Each step needs all of the one before, so the host steps, and each parallel loop is a grid.
func.func @time_steps(%a: memref<400xi32>, %b: memref<400xi32>, %n: index) -> i32 {
  %zero = arith.constant 0 : i32
  %last = affine.for %t = 0 to %n iter_args(%total = %zero) -> i32 {
    affine.parallel (%i) = (1) to (399) {
      %left = affine.load %a[%i - 1] : memref<400xi32>
      %right = affine.load %a[%i + 1] : memref<400xi32>
      %v = arith.subi %left, %right : i32
      affine.store %v, %b[%i] : memref<400xi32>
    }
    %v = affine.load %b[%t + 1] : memref<400xi32>
    %is_negative = arith.cmpi slt, %v, %zero : i32
    scf.if %is_negative {
      linalg.add ins(%a, %b : memref<400xi32>, memref<400xi32>) outs(%b : memref<400xi32>)
      memref.copy %b, %a : memref<400xi32> to memref<400xi32>
    } else {
      memref.copy %b, %a : memref<400xi32> to memref<400xi32>
    }
    %sum = arith.addi %total, %v : i32
    affine.yield %sum : i32
  }
  return %last : i32
}

func.func @until_large(%a: tensor<600xi32>) -> tensor<600xi32> {
  %c7 = arith.constant 7 : index
  %limit = arith.constant 500 : i32
  %one = arith.constant dense<1> : tensor<600xi32>
  %0 = scf.while (%x = %a) : (tensor<600xi32>) -> tensor<600xi32> {
    %v = tensor.extract %x[%c7] : tensor<600xi32>
    %goes_on = arith.cmpi slt, %v, %limit : i32
    scf.condition(%goes_on) %x : tensor<600xi32>
  } do {
  ^bb0(%x: tensor<600xi32>):
    %square = arith.muli %x, %x : tensor<600xi32>
    %y = arith.addi %square, %one : tensor<600xi32>
    scf.yield %y : tensor<600xi32>
  }
  return %0 : tensor<600xi32>
}

// More turns than Mesa 22 lets one invocation make.
func.func @long_loop() -> i32 {
  %zero = arith.constant 0 : i32
  %seven = arith.constant 7 : i32
  %0 = affine.for %i = 0 to 100000 iter_args(%sum = %zero) -> i32 {
    %v = arith.index_cast %i : index to i32
    %r = arith.remsi %v, %seven : i32
    %s = arith.addi %sum, %r : i32
    affine.yield %s : i32
  }
  return %0 : i32
}
