// Two exits from an inner loop, one of them from the function, and a value of the loop that is used after it.
func.func @search(%x: memref<5x6xi32>, %wanted: i32) -> (index, i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c5 = arith.constant 5 : index
  %zero = arith.constant 0 : i32
  cf.br ^row(%c1, %zero : index, i32)
^row(%i: index, %sum: i32):
  %has_rows = arith.cmpi slt, %i, %c5 : index
  cf.cond_br %has_rows, ^column(%c0, %sum : index, i32), ^missing
^column(%j: index, %partial: i32):
  %v = memref.load %x[%i, %j] : memref<5x6xi32>
  %total = arith.addi %partial, %v : i32
  memref.store %total, %x[%i, %j] : memref<5x6xi32>
  %is_found = arith.cmpi eq, %v, %wanted : i32
  cf.cond_br %is_found, ^found, ^step
^step:
  %next = arith.addi %j, %c1 : index
  %is_last = arith.cmpi eq, %j, %c5 : index
  cf.cond_br %is_last, ^next_row, ^column(%next, %total : index, i32)
^next_row:
  %below = arith.addi %i, %c1 : index
  cf.br ^row(%below, %total : index, i32)
^found:
  return %j, %total : index, i32
^missing:
  return %i, %sum : index, i32
}

func.func private @classify(%v: i32) -> i32 {
  %ten = arith.constant 10 : i32
  %is_small = arith.cmpi slt, %v, %ten : i32
  cf.assert %is_small, "too large"
  cf.switch %v : i32, [
    default: ^join(%v : i32),
    -3: ^join(%ten : i32),
    2: ^double,
    5: ^square(%v : i32),
    10: ^never
  ]
^double:
  %twice = arith.addi %v, %v : i32
  cf.br ^square(%twice : i32)
^square(%s: i32):
  %squared = arith.muli %s, %s : i32
  cf.br ^join(%squared : i32)
^never:
  ub.unreachable
^join(%r: i32):
  return %r : i32
}

func.func @cases(%x: memref<60xi32>) {
  linalg.map ins(%x : memref<60xi32>) outs(%x : memref<60xi32>) (%v: i32, %old: i32) {
    %r = func.call @classify(%v) : (i32) -> i32
    linalg.yield %r : i32
  }
  return
}

func.func @unused_poison(%c: i1, %x: f32) -> f32 {
  %poison = ub.poison : f32
  cf.cond_br %c, ^join(%x, %poison : f32, f32), ^join(%poison, %x : f32, f32)
^join(%a: f32, %b: f32):
  %r = arith.select %c, %a, %b : f32
  return %r : f32
}
