"""An index that outgrows its 32 bits is reported, and hints reach the module."""

import re

import numpy as np
import pytest

import spvkit as sk

TOO_LARGE = {
    "cast": "%r = arith.index_cast %long : i64 to index",
    "carried": """%r = affine.for %i = 0 to 2 iter_args(%sum = %n) -> index {
      %next = arith.addi %sum, %n : index
      affine.yield %next : index }""",
    "element": "%c0 = arith.constant 0 : index %r = tensor.extract %t[%c0] : tensor<2xindex>",
}


@pytest.mark.device
@pytest.mark.parametrize("kind", TOO_LARGE)
def test_an_index_that_must_be_held_fits_or_is_reported(load, kind):
    function = load(
        f"func.func @f(%long: i64, %n: index, %t: tensor<2xindex>) -> index {{\n{TOO_LARGE[kind]}\nreturn %r : index }}"
    )
    small, large = (np.int64([first, 0]) for first in (-(2**31), 2**31 if kind == "element" else 0))
    assert function(-(2**31), -5, small).item() == (-15 if kind == "carried" else -(2**31))
    with pytest.raises(sk.KernelError, match=r"(?s)f.mlir:\d.*an index does not fit in 32 bits"):
        function(2**32 + 1, 2**30, large).item()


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
