"""Puts other lengths into a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from spvkit.ir.core import Function, LengthValue, Op, Region, Value, integer
from spvkit.ir.lengths import Length, mapped
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import TensorType, Type, tensor_type
from spvkit.tensor.movement import UPDATE_SLICE
from spvkit.tensor.opaque_ops import LAUNCHES
from spvkit.tensor.primitives import EMPTY, UPDATE, tensor_of


def with_lengths(function: Function, new: Callable[[Length], Any]) -> Function:
    return _Substitution(new).function(function)


class _Substitution(Rewriter):
    def __init__(self, new: Callable[[Length], Any]) -> None:
        super().__init__()
        self._new = new

    def region(self, region: Region) -> Region:
        arguments = [Value(self._type(value.type), name=value.name) for value in region.arguments]
        with self.builder.inside(Region(arguments)) as copy:
            copy.yields = self.inline(region, arguments)
        return copy

    def current(self, value: Value) -> Value:
        return integer(self._new(value.number)) if isinstance(value, LengthValue) else super().current(value)

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        # What an op says of elements that it does not have, such as the bounds of a slice, may be anything.
        if len(op.results) == 1 and not op.regions and op.definition not in LAUNCHES:
            made = self._type(op.results[0].type)
            if isinstance(made, TensorType) and not (made.size or made.format):
                return [self.builder(EMPTY, dtype=made.element, shape=made.shape)]
        if op.definition in (UPDATE, UPDATE_SLICE) and not tensor_of(operands[1]).size:
            return operands[:1]
        regions = [self.region(region) for region in op.regions]
        return self.builder.create(op.definition, operands, mapped(self._new, dict(op.attributes)), regions)

    def _type(self, type: Type) -> Type:
        if not isinstance(type, TensorType):
            return type
        return tensor_type(type.element, mapped(self._new, type.shape), type.format)
