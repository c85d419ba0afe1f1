"""The shape of every pass: build a new function from the old one, op by op."""

from __future__ import annotations

from collections.abc import Sequence

from spvkit.ir.builder import Builder
from spvkit.ir.core import Function, Op, Region, Value


class Rewriter:
    """Copies IR through a builder. A pass overrides `rewrite` for the ops that it changes."""

    def __init__(self, builder: Builder | None = None) -> None:
        self.builder = builder or Builder()
        self.replaced: dict[Value, Value] = {}

    def function(self, function: Function) -> Function:
        return function.with_body(self.region(function.body))

    def region(self, region: Region) -> Region:
        with self.builder.inside(region.empty_copy()) as copy:
            copy.yields = self.inline(region, copy.arguments)
        return copy

    def inline(self, region: Region, arguments: Sequence[Value]) -> list[Value]:
        """Copies the region's ops to where the builder stands, and gives what the region yields."""
        self.replaced.update(zip(region.arguments, arguments, strict=True))
        for op in region.ops:
            self.copy(op)
        return [self.current(value) for value in region.yields]

    def copy(self, op: Op) -> None:
        self.builder.location = op.location
        results = self.rewrite(op, list(map(self.current, op.operands)))
        for old, new in zip(op.results, results, strict=True):
            self.replaced[old] = new
            if old.name and new.op and not new.name:
                new.name = old.name

    def current(self, value: Value) -> Value:
        return self.replaced.get(value, value)

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        """The values that stand for the op's results. `operands` are already the new ones."""
        regions = [self.region(region) for region in op.regions]
        return self.builder.create(op.definition, operands, op.attributes, regions)
