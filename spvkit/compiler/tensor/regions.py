"""Readies the regions of a tensor function for being planned one by one. Both steps work in place."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from spvkit.base.location import UNKNOWN
from spvkit.ir.builder import Builder
from spvkit.ir.core import Region, Value
from spvkit.tensor.layout import contiguous
from spvkit.tensor.primitives import GENERATED, VIEW, tensor_of


def localize(region: Region) -> None:
    """Has each branch and loop make its own views and splats, which the code around it would have to store."""
    for op in region.ops:
        for inner in op.regions:
            localize(inner)
            _take_in(inner)


def _take_in(region: Region) -> None:
    own, builder, copies = set(region.ops), Builder(), dict[Value, Value]()

    def local(value: Value) -> Value:
        if not (op := value.op) or op in own or op.definition not in (VIEW, *GENERATED):
            return value
        if value not in copies:
            operands, builder.location = list(map(local, op.operands)), op.location
            copies[value] = builder(op.definition, *operands, **op.attributes)
        return copies[value]

    for op in region.ops:
        op.operands = tuple(map(local, op.operands))
    region.yields = list(map(local, region.yields))
    region.ops[:0] = builder.region.ops


def separated(region: Region, results: Iterable[Value], taken: Collection[Value]) -> list[Value]:
    """Each result gets memory of its own, so one that is also `taken`, or another result, becomes a copy."""
    seen, separate = set(taken), []
    for result in results:
        if result in seen:
            builder = Builder(region, result.op.location if result.op else UNKNOWN)
            result = builder(VIEW, result, **contiguous(tensor_of(result).shape)._asdict())
        seen.add(result)
        separate.append(result)
    return separate
