"""Builds ops, refusing any that break their definition."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from spvkit.base.errors import CompileError
from spvkit.base.location import UNKNOWN, Location
from spvkit.ir.core import Attributes, Op, Region, Value
from spvkit.ir.opdef import IllFormed, OpDef


class Builder:
    """Appends ops to `region`, marked with `location`. A subclass may override `create` to build something equal."""

    def __init__(self, region: Region | None = None, location: Location = UNKNOWN) -> None:
        self.region = region or Region()
        self.location = location

    def __call__(self, definition: OpDef, /, *operands: Value, **attributes: Any) -> Value:
        """Builds an op that has one result."""
        return self.create(definition, operands, attributes)[0]

    def do(self, definition: OpDef, /, *operands: Value, **attributes: Any) -> None:
        """Builds an op that has no result."""
        self.create(definition, operands, attributes)

    def create(
        self, definition: OpDef, operands: Sequence[Value], attributes: Attributes, regions: Sequence[Region] = ()
    ) -> Sequence[Value]:
        op = self.make(definition, operands, attributes, regions)
        self.region.ops.append(op)
        return op.results

    def make(
        self, definition: OpDef, operands: Sequence[Value], attributes: Attributes, regions: Sequence[Region] = ()
    ) -> Op:
        """A checked op that is not yet in any region."""
        try:
            types = definition.result_types([operand.type for operand in operands], attributes, regions)
        except IllFormed as problem:
            raise self.error(f"{definition.name} {problem}") from None
        return Op(definition, operands, attributes, regions, types, self.location)

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        outer, location = self.region, self.location
        self.region = region
        try:
            yield region
        finally:
            self.region, self.location = outer, location

    def error(self, message: str) -> CompileError:
        return CompileError(message, self.location)
