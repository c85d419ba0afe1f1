"""An index has 64 bits, and hints reach the module."""

import re

import numpy as np
import pytest

import spvkit as sk

EDGES = [0, 1, -1, 7, 2**31 - 1, -(2**31), 2**32 + 1, -(2**40) - 3, 2**63 - 1, -(2**63)]
ON_INDICES = {
    "%r = arith.addi %a, %one : index": lambda a: a + 1,
    "%r = arith.muli %a, %a : index": lambda a: a * a,
    "%r = arith.shrui %a, %one : index": lambda a: a % 2**64 >> 1,
    "%r = arith.remui %a, %large : index": lambda a: a % 2**64 % 6364136223846793005,
    "%r = math.ctlz %a : index": lambda a: 64 - (a % 2**64).bit_length(),
    '%r = "index.sizeof"() : () -> index': lambda a: 64,
    """%low = arith.index_cast %a : index to i32 %back = arith.index_cast %low : i32 to index
    %r = arith.addi %back, %one : index""": lambda a: (a + 2**31) % 2**32 - 2**31 + 1,
    """%r = affine.for %i = 0 to 3 iter_args(%sum = %a) -> index {
      %next = arith.addi %sum, %one : index
      affine.yield %next : index }""": lambda a: a + 3,
    """%r = affine.for %i = 0 to 4 iter_args(%last = %a) -> index {
      %hash = arith.muli %i, %large : index
      %next = arith.minsi %hash, %last : index
      affine.yield %next : index }""": lambda a: min(a, 2 * 6364136223846793005 - 2**64),
    """%v = vector.broadcast %a : index to vector<3xindex>
    %r = vector.reduction <add>, %v : vector<3xindex> into index""": lambda a: 3 * a,
}


@pytest.mark.device
@pytest.mark.parametrize("code", ON_INDICES, ids=range(len(ON_INDICES)))
def test_an_index_has_64_bits(load, code):
    constants = "%one = arith.constant 1 : index %large = arith.constant 6364136223846793005 : index"
    function = load(f"func.func @f(%a: index) -> index {{ {constants}\n{code}\nreturn %r : index }}")
    for a in EDGES:
        assert function(a).item() == (ON_INDICES[code](a) + 2**63) % 2**64 - 2**63


@pytest.mark.device
def test_a_tensor_of_indices_takes_either_width(load):
    function = load("!t = tensor<1xindex> func.func @f(%t: !t) -> !t { %r = arith.addi %t, %t : !t return %r : !t }")
    assert [function(np.array([2**31 - 1], dtype)).item() for dtype in ("int32", "int64")] == [2**32 - 2] * 2


def test_a_loop_too_long_to_count_is_refused(load):
    text = """func.func @f(%m: memref<f32>, %x: f32) {
      affine.for %i = 0 to 4294967296 { affine.store %x, %m[] : memref<f32> }
      return }"""
    with pytest.raises(sk.CompileError, match="runs more than 2,147,483,647 iterations"):
        load(text).compile(target="vulkan1.1")


HINTS = "{nontemporal = true, alignment = 16}"
ACCESSES = {
    "memref": f"%v = memref.load %a[%i] {HINTS} : !m memref.store %v, %b[%i] {HINTS} : !m",
    "vector": f"%v = vector.load %a[%i] {HINTS} : !m, !v vector.store %v, %b[%i] {HINTS} : !m, !v",
}


@pytest.mark.parametrize(
    ("dialect", "element", "target", "operands"),
    [
        ("memref", "f32", "vulkan1.1", "Aligned 4"),
        ("memref", "i64", "vulkan1.2", "Aligned|Nontemporal 4"),
        ("vector", "f32", "vulkan1.2", "Aligned|Nontemporal 4"),
    ],
)
def test_hints_become_memory_operands(load, dialect, element, target, operands):
    types = f"!m = memref<16x{element}>\n!v = vector<2x{element}>\n"
    program = load(f"{types}func.func @f(%a: !m, %b: !m, %i: index) {{ {ACCESSES[dialect]} return }}").compile(
        target=target
    )
    text = "".join(module.disassemble() for module in program.modules)
    assert set(re.findall(r"(OpLoad|OpStore) .* (Aligned.*)", text)) == {("OpLoad", operands), ("OpStore", operands)}
