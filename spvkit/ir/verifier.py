"""Checks the invariants that every pass may rely on."""

from __future__ import annotations

from collections.abc import Iterable

from spvkit.base.errors import CompileError
from spvkit.base.location import Location
from spvkit.ir.core import Constant, Function, LengthValue, Op, Region, Value
from spvkit.ir.opdef import IllFormed


def verify(function: Function) -> None:
    """Raises CompileError unless each value is defined once and before its uses, and each op fits its definition."""
    _Verifier().region(function.body, function.location)


class _Verifier:
    def __init__(self) -> None:
        self.defined: set[Value] = set()
        self.visible: set[Value] = set()

    def region(self, region: Region, location: Location) -> None:
        self.define(region.arguments, location)
        for op in region.ops:
            self.op(op)
        self.use(region.yields, "yield", location)
        self.visible.difference_update(region.arguments, *(op.results for op in region.ops))

    def op(self, op: Op) -> None:
        name = op.definition.name
        self.use(op.operands, name, op.location)
        for region in op.regions:
            self.region(region, op.location)
        try:
            types = op.definition.result_types([value.type for value in op.operands], op.attributes, op.regions)
        except IllFormed as problem:
            raise CompileError(f"invalid IR: {name} {problem}", op.location) from None
        if list(types) != [result.type for result in op.results]:
            raise CompileError(f"invalid IR: {name} must give ({', '.join(map(str, types))})", op.location)
        self.define(op.results, op.location)

    def define(self, values: Iterable[Value], location: Location) -> None:
        for value in values:
            if value in self.defined:
                raise CompileError(f"invalid IR: {value!r} is defined twice", location)
            self.defined.add(value)
            self.visible.add(value)

    def use(self, values: Iterable[Value], user: str, location: Location) -> None:
        for value in values:
            if value not in self.visible and not isinstance(value, Constant | LengthValue):
                raise CompileError(f"invalid IR: {user} uses {value!r} where it is not defined", location)
