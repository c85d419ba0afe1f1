"""Replaces what SPIR-V lacks, or defines otherwise than NumPy, by code from the library in `kernels`."""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.base import dtypes
from spvkit.compiler.library_calls import compiled
from spvkit.compiler.options import Options
from spvkit.ir import memory_ops
from spvkit.ir import scalar_ops as ops
from spvkit.ir.builder import Builder
from spvkit.ir.core import Constant, Function, Op, Value
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import memory_type
from spvkit.kernels import bool_buffers
from spvkit.kernels.library import implementation
from spvkit.lang.objects import KernelObject

_BOOL_BUFFER = memory_type("buffer", dtypes.bool)


def legalize(function: Function, options: Options) -> Function:
    return _Legalize(options).function(function)


class _Legalize(Rewriter):
    def __init__(self, options: Options, builder: Builder | None = None, use: Op | None = None) -> None:
        super().__init__(builder)
        self.options = options
        self.use = use

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        definition = op.definition
        if self.use:
            self.builder.location = self.use.location
        if definition in ops.KINDS:
            has_zero = any(isinstance(operand, Constant) and operand.number == 0 for operand in operands)
            if helper := implementation(definition.name, operands[0].dtype, self.options.fast_math, has_zero):
                return self._call(helper, op, operands)
        elif definition in memory_ops.ACCESSES and operands[0].type is _BOOL_BUFFER:
            return self._bool_access(op, *operands)
        return super().rewrite(op, operands)

    def _call(self, helper: KernelObject, op: Op, operands: Sequence[Value]) -> list[Value]:
        body = compiled(helper, tuple(operand.type for operand in operands))
        return _Legalize(self.options, self.builder, self.use or op).inline(body, operands)

    def _bool_access(self, op: Op, buffer: Value, address: Value, *stored: Value) -> Sequence[Value]:
        builder = self.builder
        place = [builder(memory_ops.WORDS, buffer), address]
        if op.definition is memory_ops.LOAD_WIDE:
            return [builder(ops.VECTOR, *self._call(bool_buffers.load_word, op, place))]
        if op.definition is memory_ops.STORE_WIDE:
            lanes = [builder(ops.EXTRACT, *stored, lane=lane) for lane in range(memory_ops.WIDE)]
            return self._call(bool_buffers.store_word, op, place + lanes)
        return self._call(bool_buffers.store if stored else bool_buffers.load, op, [*place, *stored])
