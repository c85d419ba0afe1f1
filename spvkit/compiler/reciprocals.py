"""Replaces shifts and divisions by constants with products, on SwiftShader, which does the former lane by lane."""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.base.dtypes import float32, int32, uint32
from spvkit.compiler.indices import IndexBuilder
from spvkit.ir import scalar_ops as ops
from spvkit.ir.conversion_ops import BITCAST, CAST
from spvkit.ir.core import Attributes, Constant, Value, constant
from spvkit.ir.opdef import OpDef

_EXACT_BITS = 24
"""A float32 holds every whole number of this many significant bits."""
_LEAST_INEXACT = 1 << 22
"""Below this, two roundings move (x + 1/2) / d by less than its distance from a whole number, which is 1 / 2d."""
_EXACT_ADD, _, _EXACT_MULTIPLY, _ = ops.EXACT_OPS


class ReciprocalBuilder(IndexBuilder):
    def shared(self, definition: OpDef, operands: Sequence[Value], attributes: Attributes) -> Value:
        is_word = len(operands) == 2 and operands[0].type in (int32, uint32)
        number = operands[1].number if is_word and isinstance(operands[1], Constant) else 0
        if number > 0 and (product := self._as_product(definition, operands[0], number)):
            return product
        return super().shared(definition, operands, attributes)

    def _as_product(self, definition: OpDef, value: Value, number: int) -> Value | None:
        if definition is ops.NATIVE_SHIFT_LEFT and number < 31:
            return self._plain(ops.MULTIPLY, value, constant(1 << number, value.dtype))
        if definition is ops.NATIVE_SHIFT_RIGHT and number < 31:
            return self._shifted(value, number)
        if definition in (ops.NATIVE_DIVIDE, ops.NATIVE_MODULO) and self._is_below(value, _LEAST_INEXACT):
            middle = self._plain(_EXACT_ADD, self._plain(CAST, value, to=float32), constant(0.5, float32))
            quotient = self._scaled(middle, 1 / number)
            if definition is ops.NATIVE_DIVIDE:
                return quotient
            return self._plain(ops.SUBTRACT, value, self._plain(ops.MULTIPLY, quotient, constant(number, int32)))
        return None

    def _shifted(self, value: Value, bits: int) -> Value | None:
        if self._is_below(value, 1 << _EXACT_BITS):
            return self._scaled(self._plain(CAST, value, to=float32), 2.0**-bits)
        if 32 - bits > _EXACT_BITS:
            return None
        signed = value if value.type is int32 else self._plain(BITCAST, value, to=int32)
        kept = self._plain(ops.AND, signed, constant(-1 << bits, int32))
        shifted = self._scaled(self._plain(CAST, kept, to=float32), 2.0**-bits)
        if value.type is int32:
            return shifted
        return self._plain(ops.AND, self._plain(BITCAST, shifted, to=uint32), constant((1 << 32 - bits) - 1, uint32))

    def _is_below(self, value: Value, limit: int) -> bool:
        return value.type is int32 and self.range(value)[0] >= 0 and self.range(value)[1] < limit

    def _scaled(self, number: Value, factor: float) -> Value:
        return self._plain(CAST, self._plain(_EXACT_MULTIPLY, number, constant(factor, float32)), to=int32)

    def _plain(self, definition: OpDef, *operands: Value, **attributes: object) -> Value:
        """As given, since simplifying it would bring the shift back."""
        return super().shared(definition, operands, attributes)
