"""Lets a pass put a function of the kernel language in place of an op."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

from spvkit.ir.builder import Builder
from spvkit.ir.core import Op, Region, Value
from spvkit.ir.rewriter import Rewriter
from spvkit.ir.types import MemoryType, Type
from spvkit.lang.arrays import DeviceArray
from spvkit.lang.objects import Context, KernelObject


@cache
def compiled(helper: KernelObject, types: tuple[Type, ...], *known: Any) -> Region:
    """A library function is compiled once for each list of types, and copied to each use.

    `known` are further arguments, known at compile time.
    """
    body = Region([Value(type) for type in types])
    arguments = [
        DeviceArray(v, (0,), (1,), checked=False) if isinstance(v.type, MemoryType) else v for v in body.arguments
    ]
    result: Any = helper.call(Context(Builder(body)), [*arguments, *known], {})
    body.yields = [] if result is None else list(result) if isinstance(result, tuple) else [result]
    return body


def call(builder: Builder, helper: KernelObject, *operands: Value, known: tuple[Any, ...] = ()) -> list[Value]:
    return inline(builder, compiled(helper, tuple(operand.type for operand in operands), *known), operands)


def inline(builder: Builder, body: Region, operands: Sequence[Value]) -> list[Value]:
    """Copies it to where the builder stands, as part of the line that the builder is at."""
    return _AtOneLine(builder).inline(body, operands)


class _AtOneLine(Rewriter):
    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self.location = builder.location

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        self.builder.location = self.location
        return super().rewrite(op, operands)
