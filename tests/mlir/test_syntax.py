"""xDSL reads only the common forms of some ops, so the others are compared with the generic form."""

import pytest
from mlir_oracle import opt

from spvkit.mlir.dialects.scalars import MEANINGS
from spvkit.mlir.reading.symbols import Symbols

FAST = "fastmath<nnan>"
FORMS = {
    "arith.addf arith.subf arith.mulf arith.divf arith.remf arith.maximumf arith.minimumf arith.maxnumf arith.minnumf "
    "math.atan2 math.copysign math.powf": f"%x, %x {FAST} : !f",
    "arith.addi arith.subi arith.muli arith.shli": "%k, %k overflow<nsw, nuw> : !i",
    "arith.divsi arith.divui arith.shrsi arith.shrui": "%k, %k exact : !i",
    "arith.floordivsi arith.ceildivsi arith.ceildivui arith.remsi arith.remui arith.minsi arith.maxsi arith.minui "
    "arith.maxui arith.andi arith.ori arith.xori math.ipowi arith.mului_extended arith.mulsi_extended": "%k, %k : !i",
    "math.absi math.ctpop math.ctlz math.cttz": "%k : !i",
    "math.isnan math.isinf math.isfinite math.isnormal": "%x {fastmath = #arith.fastmath<nsz>} : !f",
    "arith.addui_extended": "%k, %k : !i, !b",
    "arith.cmpi": "ult, %k, %k : !i",
    "arith.cmpf": f"une, %x, %x {FAST} : !f",
    "arith.select": "%b, %x, %x : !b, !f",
    "arith.sitofp arith.uitofp arith.bitcast": "%k : !i to !f",
    "arith.fptosi arith.fptoui": "%x : !f to !i",
    "arith.extsi arith.extui": "%b : !b to !i",
    "arith.trunci": "%k overflow<nuw> : !i to !b",
    "arith.index_cast arith.index_castui": "%k : !i to !index",
    "arith.extf": f"%h {FAST} : !h to !f",
    "arith.truncf": f"%x upward {FAST} : !f to !h",
    "math.fma": f"%x, %x, %x {FAST} : !f",
    "math.fpowi": f"%x, %k {FAST} : !f, !i",
    "math.clampf": f"%x to [%x, %x] {FAST} : !f",
}
RARE = r"""func.func @f(%m: memref<4xf32>, %c: i1, %i: index) {
  cf.assert %c, "café \22{}\22"
  %0:2 = memref.distinct_objects %m, %m : memref<4xf32>, memref<4xf32>
  %1 = arith.select %c, %m, %0#1 : memref<4xf32>
  %any = memref.cast %m : memref<4xf32> to memref<*xf32>
  %square = memref.reinterpret_cast %any to offset: [0], sizes: [2, 2], strides: [2, 1]
    : memref<*xf32> to memref<2x2xf32>
  %mask = vector.create_mask %i, %i : vector<2x2xi1>
  %rest = ub.poison : vector<2x2xf32>
  %v = vector.maskedload %square[%i, %i], %mask, %rest
    : memref<2x2xf32>, vector<2x2xi1>, vector<2x2xf32> into vector<2x2xf32>
  vector.maskedstore %square[%i, %i], %mask, %v : memref<2x2xf32>, vector<2x2xi1>, vector<2x2xf32>
  %t = tensor.empty() {note} : tensor<4xf32>
  %sizes = arith.constant dense<2> : tensor<2xindex>
  %u = tensor.reshape %t(%sizes) : (tensor<4xf32>, tensor<2xindex>) -> tensor<*xf32>
  %sum = arith.addf %u, %u : tensor<*xf32>
  %is_less = arith.cmpf olt, %u, %sum : tensor<*xf32>
  scf.while : () -> () { scf.condition(%c) } do { scf.yield } attributes {note}
  scf.index_switch %i case 2 { scf.yield } default { scf.yield }
  scf.index_switch %i default { scf.yield }
  memref.alloca_scope { }
  scf.for %j = %i to %i step %i { }
  scf.parallel (%j) = (%i) to (%i) step (%i) { }
  scf.forall (%j) in (%i) { }
  affine.for %j = 0 to 2 { }
  affine.parallel (%j) = (0) to (2) { }
  scf.if %c { } else { }
  cf.cond_br %c weights([1, 2]), ^a(%i : index), ^end
^b:
  %is_same = arith.cmpi eq, %early, %early : i32
  cf.cond_br %is_same, ^end, ^end
^a(%n: index):
  %early = arith.index_cast %n : index to i32
  cf.br ^b
^end:
  return
}"""


def ops_of(text):
    ops = [
        op for op in Symbols(text, "f.mlir")["f"].region.walk() if not op.name.endswith(("yield", "parallel", "reduce"))
    ]
    return [(op.name, [value.type for value in (*op.operands, *op.results)], op.attributes) for op in ops]


@pytest.mark.parametrize("shape", ["{}", "tensor<2x?x{}>", "vector<2x3x{}>"])
def test_every_elementwise_op_takes_every_shape(shape):
    forms = {name: form for names, form in FORMS.items() for name in names.split()}
    names = [name for name in MEANINGS if name.startswith(("arith", "math"))]
    elements = {"f": "f32", "h": "f16", "i": "i32", "b": "i1", "index": "index"}
    text = "".join(f"!{alias} = {shape.format(element)}\n" for alias, element in elements.items())
    body = "".join(f"{name} {forms.get(name, f'%x {FAST} : !f')}\n" for name in names)
    text += f"func.func @f(%x: !f, %h: !h, %k: !i, %b: !b) {{\n{body}return }}"
    assert ops_of(text) == ops_of(opt(text, "--mlir-print-op-generic"))


def test_rare_forms_and_empty_regions(load):
    printed, generic = opt(RARE), opt(RARE, "--mlir-print-op-generic")
    for text in (RARE, printed, generic):
        messages = [attributes["msg"] for name, _, attributes in ops_of(text) if name == "cf.assert"]
        assert messages == ['café "{}"']
        assert "kernel" in str(load(text, is_valid=False).lower())


INDICES = """func.func @f(%i: index, %v: vector<2xf32>) {
  %0 = index.constant -3
  %1 = index.ceildivs %i, %0
  %2 = index.xor %1, %i
  %3 = index.cmp sle(%2, %i)
  %4 = index.casts %2 : index to i32
  %5 = index.sizeof
  %6 = index.bool.constant true
  %7 = vector.reduction <add>, %v, fastmath<reassoc> : vector<2xf32> into f32
  %8 = vector.interleave %v, %v : vector<2xf32> -> vector<4xf32>
  return
}"""


def test_index_ops_and_a_comma_before_flags():
    assert ops_of(INDICES) == ops_of(opt(INDICES, "--mlir-print-op-generic"))
