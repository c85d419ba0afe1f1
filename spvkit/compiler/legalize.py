"""Replaces what SPIR-V lacks, or defines otherwise than NumPy, by code from the library in `kernels`.

Library code may use any op on a simpler type, and is legalized in its turn. In the end a value of an emulated type is
only moved, or taken apart into words and put together again; `split` then removes it.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from spvkit.base import dtypes
from spvkit.base.dtypes import DType
from spvkit.compiler.library_calls import compiled, inline
from spvkit.compiler.limits import check_size, size_of
from spvkit.compiler.natives import Natives
from spvkit.compiler.rolling import roll
from spvkit.compiler.simplify import simplify
from spvkit.ir import scalar_ops as ops
from spvkit.ir.conversion_ops import BITCAST, CAST, FROM_WORDS, NATIVE_CAST, SATURATE, WORD
from spvkit.ir.core import Constant, Function, Op, Region, Value, constant
from spvkit.ir.opdef import REGISTRY, OpDef
from spvkit.ir.parallel_ops import SUBGROUP_REDUCE, SUBGROUP_SCAN
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import Type
from spvkit.kernels import library
from spvkit.kernels.subgroups import combine_lanes
from spvkit.lang.objects import KernelObject

_RELAXED = (ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.NEGATIVE, ops.FMA)
"""What a device does itself in flex32 or its own float16."""
_WRAPPING = (ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.NEGATIVE, ops.AND, ops.OR, ops.XOR, ops.INVERT, *ops.COMPARISONS)
"""What a device does itself in its own narrow integers."""


class Setting(NamedTuple):
    natives: Natives
    fast_math: bool


def legalize(function: Function, natives: Natives, fast_math: bool) -> Function:
    is_native = natives.has(dtypes.float64)
    if not natives.counts_iterations and not (is_native and (fast_math or natives.keeps_subnormals)):
        function = roll(function, is_native)
    return Legalizer(Setting(natives, fast_math)).function(function)


@lru_cache(maxsize=2048)
def _legal_body(
    helper: KernelObject, types: tuple[Type, ...], known: tuple[Any, ...], setting: Setting
) -> tuple[Region, int]:
    """With its size. Emulation nests several levels deep, so each level is made legal and simple once, then copied."""
    body = simplify(legalize(Function("", compiled(helper, types, *known)), *setting)).body
    return body, size_of(body)


class Legalizer(Rewriter):
    def __init__(self, setting: Setting) -> None:
        super().__init__()
        self.setting = setting

    def function(self, function: Function) -> Function:
        self._kernel, self._size = function, 0
        return super().function(function)

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        definition, results = op.definition, None
        if definition in ops.KINDS:
            results = self._arithmetic(op, operands)
        elif definition in (SUBGROUP_REDUCE, SUBGROUP_SCAN) and not operands[0].dtype.is_basic:
            results = self.call(combine_lanes, operands, op.attributes["combine"], op.attributes.get("exclusive"))
        elif definition in (CAST, SATURATE, BITCAST):
            results = self._conversion(definition, operands[0], op.attributes["to"])
        elif definition is WORD and (dtype := operands[0].dtype).is_basic:
            results = [self.builder(CAST if dtype.is_bool else BITCAST, *operands, to=dtypes.uint32)]
        elif definition is FROM_WORDS and (dtype := op.attributes["to"]).is_basic:
            results = [self.builder(CAST if dtype.is_bool else BITCAST, *operands, to=dtype)]
        return results or super().rewrite(op, operands)

    def _legal(self, definition: OpDef, *operands: Value, **attributes: Any) -> Value:
        return self.rewrite(self.builder.make(definition, operands, attributes), list(operands))[0]

    def call(self, helper: KernelObject, operands: Sequence[Value], *known: Any) -> list[Value]:
        body, size = _legal_body(helper, tuple(operand.type for operand in operands), known, self.setting)
        self._size += size
        check_size(self._kernel, self._size, self.builder.location)
        return inline(self.builder, body, operands)

    def _arithmetic(self, op: Op, operands: list[Value]) -> list[Value] | None:
        name, dtype, last = op.definition.name, operands[0].dtype, operands[-1]
        is_native, rounds = self.setting.natives.has(dtype), self.setting.natives.rounds_quotients
        has_zero = any(isinstance(operand, Constant) and operand.number == 0 for operand in operands)
        if is_native and dtype.accumulator is not dtype:
            # Drivers drop a product with a constant zero, which float32's code knows to avoid.
            must_widen = has_zero and dtype is dtypes.float16 and not self.setting.fast_math
            if op.definition in (_RELAXED if dtype.is_float else _WRAPPING) and not must_widen:
                return None
        if self.setting.fast_math and dtype is dtypes.float32:
            if op.definition is ops.POW and operands[0] is constant(2, dtype):
                return [self.builder(REGISTRY["native.exp2"], last)]
            if op.definition is ops.DIVIDE and isinstance(last, Constant) and 2.0**-126 < abs(last.number) < 2.0**126:
                return [self.builder(ops.MULTIPLY, operands[0], constant(1 / last.number, dtype))]
        if op.definition is ops.FMA and is_native and self.setting.natives.keeps_subnormals:
            return None
        if isinstance(last, Constant) and (helper := library.with_known_last(name, dtype, is_native, rounds, has_zero)):
            return self.call(helper, operands[:-1], last.number)
        if helper := library.implementation(name, dtype, self.setting.fast_math, has_zero, is_native, rounds):
            return self.call(helper, operands)
        return self._widened(op, operands)

    def _widened(self, op: Op, operands: list[Value]) -> list[Value] | None:
        """Computes a narrow type's op in its accumulator, and rounds or wraps the result."""
        wide = operands[0].dtype.accumulator
        if wide is operands[0].dtype:
            return None
        result = self._legal(op.definition, *(self._legal(CAST, v, to=wide) for v in operands), **op.attributes)
        return [self._legal(CAST, result, to=op.results[0].dtype)]

    def _conversion(self, definition: OpDef, value: Value, to: DType) -> list[Value] | None:
        source, natives = value.dtype, self.setting.natives
        if source is to and definition is not SATURATE:
            return [value]
        if definition is CAST and {source, to} == {dtypes.float16, dtypes.float32} and natives.has(dtypes.float16):
            return None
        if definition is CAST and (source, to) == (dtypes.float16, dtypes.float32) and natives.unpacks_halves:
            return [self.builder(ops.UNPACK_HALF, self.builder(WORD, value, index=0))]
        if definition is CAST and self.setting.fast_math and {source, to} == {dtypes.uint32, dtypes.float32}:
            return [self.builder(NATIVE_CAST, value, to=to)]
        if definition is not BITCAST:
            helper = library.conversion(source, to, definition is SATURATE)
            known = to, definition is SATURATE, natives.registers, natives.rounds_conversions
            return self.call(helper, [value], *known) if helper else None
        if natives.has(source) and natives.has(to):
            return None
        return [self._legal(FROM_WORDS, *(self._legal(WORD, value, index=k) for k in range(to.words)), to=to)]
