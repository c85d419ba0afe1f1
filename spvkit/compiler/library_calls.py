"""Lets a pass put a function of the kernel language in place of an op."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

from spvkit.base.location import Location
from spvkit.ir.builder import Builder
from spvkit.ir.core import Op, Region, Value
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
        DeviceArray(v, (0,), (1,), policy="unchecked") if isinstance(v.type, MemoryType) else v for v in body.arguments
    ]
    result: Any = helper.call(Context(Builder(body)), [*arguments, *known], {})
    body.yields = [] if result is None else list(result) if isinstance(result, tuple) else [result]
    return body


def call(builder: Builder, helper: KernelObject, *operands: Value, known: tuple[Any, ...] = ()) -> list[Value]:
    return inline(builder, compiled(helper, tuple(operand.type for operand in operands), *known), operands)


def inline(builder: Builder, body: Region, operands: Sequence[Value]) -> list[Value]:
    """Copies it to where a plain builder stands, as part of the line that the builder is at.

    Most of an emulating kernel's ops come through here. They were checked when the body was built, so they are not
    checked again, and the library's names for them are left out.
    """
    return _copy(body, builder.region, dict(zip(body.arguments, operands, strict=True)), builder.location)


def _copy(source: Region, into: Region, copies: dict[Value, Value], location: Location) -> list[Value]:
    for op in source.ops:
        regions = []
        for region in op.regions:
            regions.append(inner := Region([Value(argument.type) for argument in region.arguments]))
            copies.update(zip(region.arguments, inner.arguments, strict=True))
            inner.yields = _copy(region, inner, copies, location)
        operands = [copies.get(value, value) for value in op.operands]
        copy = Op(op.definition, operands, op.attributes, regions, [value.type for value in op.results], location)
        into.ops.append(copy)
        copies.update(zip(op.results, copy.results, strict=True))
    return [copies.get(value, value) for value in source.yields]
